/* The kernel's process events and exit records. libnl sets the sockets up; they are read
 * directly, which costs less than half as much. */
#pragma once

#include "procd/model/tracker.h"

enum {
    NETLINK_BATCH = 64
};

typedef struct nl_sock Netlink;

typedef struct {
    enum {
        EVENT_FORK,
        EVENT_EXIT
    } kind;
    pid_t pid, thread;
    /* 0 if the kernel did not say. */
    pid_t parent;
    /* Of a fork, on the clock of clock_now. */
    int64_t time;
    /* Of an exit, as wait would give it. */
    int status;
} ProcEvent;

/* Of one thread. */
typedef struct {
    /* pid is 0, and last is false, before Linux 5.19. */
    pid_t thread, pid, parent;
    bool last;
    Cpu cpu;
    int64_t resident_peak, image_peak;
    char command[COMMAND_SIZE];
} ExitRecord;

/* On failure these return NULL and a message for the caller to free. */
Netlink *connector_open(int64_t buffer_bytes, char **error);
Netlink *taskstats_open(int64_t buffer_bytes, char **error);
void connector_close(Netlink *connector);
void taskstats_close(Netlink *taskstats);

/* Each fills in up to NETLINK_BATCH entries and says how many. They return 1 if there may be more,
 * 0 if the socket was found empty, and -ENOBUFS if the kernel dropped something. */
int connector_read(Netlink *connector, ProcEvent *events, size_t *ret_count);
/* -EPROTO for a version of the record that cannot be read. */
int taskstats_read(Netlink *taskstats, ExitRecord *records, size_t *ret_count);

int netlink_fd(const Netlink *netlink);
/* How many messages the kernel has dropped; the count wraps. */
uint32_t netlink_drops(const Netlink *netlink);
