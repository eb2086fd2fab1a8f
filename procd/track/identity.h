/* Checks who a pid is, and finds processes whose fork was not seen. Nothing here blocks. */
#pragma once

#include "procd/driver/process.h"
#include "procd/track/monitor.h"

typedef enum {
    IDENTITY_SURE,
    /* Only its start time can tell, and that takes a worker. */
    IDENTITY_UNSURE,
    IDENTITY_GONE,
} Identity;

typedef struct {
    /* Whether a zombie will do. */
    bool even_dead;
    /* Whether the caller will try again after EAGAIN. */
    bool is_repeatable;
    /* Ancestor: the pid itself, and then those above it whose place is not known. */
    Buffer ancestors;
    /* A process that the answer depends on, and that only a worker can identify; or pid 0. */
    ProcessRef unsure;
    /* Why the search may have missed its goal, or 0. */
    int error;
} Search;

/* Whether events have told all there is to tell about the process since it was last checked. */
bool identity_is_followed(const Monitor *monitor, const Process *process);
/* Whether, besides, all of its children are known. */
bool identity_knows_children(const Monitor *monitor, const Process *process);
/* Whether the daemon has been held up since it read the events. If so, /proc may show the next
 * owner of a pid whose earlier owner's forks are still queued. */
bool identity_events_are_stale(const Monitor *monitor);
/* Whether the pid is still this process. One that is gone is reported to the tracker. */
Identity identity_verify(Monitor *monitor, Process *process);
/* The same for a handle with this inode, which must be older than the last proc_events_sync. */
Identity identity_verify_handle(Monitor *monitor, Process *process, uint32_t proc_inode);
/* Judges by a worker's reading of the start time and the inode. Returns whether it is the same. */
bool identity_confirm(Monitor *monitor, Process *process, int64_t start_ticks, uint32_t proc_inode);
/* Verifies the process, and reads its figures if it has run or they are older than max_age. It may
 * take in events, so afterwards the process must be looked up again. */
Identity identity_sample(Monitor *monitor, Process *process, int64_t max_age);

/* Returns the living process that has this pid, as a member if it descends from one, else as a
 * nonmember; or NULL. */
Process *identity_find(Monitor *monitor, pid_t pid);
/* The same, with the reason why it may have failed. */
Process *identity_search(Monitor *monitor, pid_t pid, Search *search);

/* Makes members of the children of a member that may have unknown ones. Whoever comes to a walk
 * that is under way carries it on, so it is never taken for done before it is. Returns 0 when
 * there is no need, or a walk that began after the sequence number since has ended; -EINPROGRESS
 * if the time was up; or another error if some child may have been missed. */
int identity_walk(Monitor *monitor, ProcessRef ref, int64_t since, int64_t until);
