/* Where news of processes comes from: the kernel's proc connector, or polling. */
#pragma once

#include "procd/base/settings.h"
#include "procd/model/tracker.h"

#define EVENT_BATCH 64

typedef struct {
    enum {
        /* Of a process. It is queued before the child runs. */
        EVENT_FORK,
        /* Of one thread. It is queued after the parent has been woken, who may have reaped it. */
        EVENT_EXIT,
        /* A process given to watch_exit has ended. Only the pid is set. */
        EVENT_WATCHED_EXIT,
    } kind;
    pid_t pid, thread;
    /* 0 if the kernel did not say. */
    pid_t parent;
    /* On the clock of clock_now. */
    int64_t time;
    /* Of an exit, as wait would give it. */
    int status;
} ProcEvent;

/* Of one thread. It is queued before the parent is woken. */
typedef struct {
    /* pid is 0, and last is false, before Linux 5.19. */
    pid_t thread, pid, parent;
    bool last;
    uid_t uid;
    Cpu cpu;
    Io io;
    int64_t resident_peak, faults;
    char command[COMMAND_SIZE];
} ExitRecord;

typedef struct {
    /* Every fork and exit is reported, or else the loss of some is. A source that cannot do this
     * leaves it to walks of /proc to find processes, and to their inodes to identify them. */
    bool reports_forks;
    /* Every exit comes with a record of its CPU time. */
    bool exit_records;

    /* Each fills in up to EVENT_BATCH entries and says how many. They return 1 if there may be
     * more, 0 if the queue was found empty, and -ENOBUFS if the kernel has dropped something. The
     * older entries then follow, and nothing new is queued until the queue is empty. */
    int (*read_events)(ProcEvent *events, size_t *ret_count);
    void (*close)(void);

    /* The rest are NULL where the source has no such ability, or no need of it. */
    int (*read_records)(ExitRecord *records, size_t *ret_count);
    /* How many events have been dropped since the last call. */
    int64_t (*count_dropped)(void);
    /* For a while, reports each event at once and not several together. */
    void (*follow_closely)(void);
    /* Starts or stops watching whatever has the pid now. It may fail without a word. */
    void (*watch_exit)(pid_t pid, bool watch);
    /* The wait status of a watched process that has been reaped, or UNKNOWN. */
    int64_t (*exit_status)(pid_t pid);
} EventSource;

/* Opens the best source that the settings allow. The event loop calls ready when there is
 * something to read. On failure it returns NULL and a message for the caller to free. */
const EventSource *event_source_open(const Settings *settings, void (*ready)(void *data),
                                     void *data, char **error);
