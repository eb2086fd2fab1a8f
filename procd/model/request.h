/* What a client's request says, as plain data. */
#pragma once

#include "procd/model/tracker.h"

typedef enum {
    /* Also find each member's exact start time. */
    REFRESH_START_TIMES = 1 << 0,
    REFRESH_PROPORTIONAL = 1 << 1,
    /* For an admin to look at: also HTCondor's names, and cgroups that are not ours. */
    REFRESH_DETAILS = 1 << 2,
    /* The periodic one, for which nobody waits. */
    REFRESH_PERIODIC = 1 << 3,
    /* Only who is there matters: ask workers for no more than identities. */
    REFRESH_MEMBERS_ONLY = 1 << 4,
    /* Nobody will see its figures, so those of a process that has not run may be old. */
    REFRESH_UNSEEN = 1 << 5,
    /* Only for the memory figures: ask workers for nothing. */
    REFRESH_SAMPLE_ONLY = 1 << 6,
    /* Its memory will be shown, so new members are read first if that is quick. */
    REFRESH_MEMORY = 1 << 7,
    /* Also read each member's command line and wait channel. */
    REFRESH_COMMANDS = 1 << 8,
} RefreshFlags;

/* Who has made a request, for the log and the history. */
typedef struct {
    pid_t pid;
    /* NO_UID for one of HTCondor's daemons. */
    uid_t uid;
    /* It is a watcher, and its death is the request. */
    bool has_died;
} Caller;

typedef struct {
    /* The name given with TRACK_VIA_CGROUP; NULL for a cgroup of our own naming. */
    const char *name;
    /* UNKNOWN where none is asked for. */
    Limits limits;
    /* Fail, and not merely note the reason, if there can be no cgroup. */
    bool required;
    /* 0 for any privileged caller. */
    uid_t caller;
} Placement;

typedef struct {
    Origin origin;
    uid_t caller;
    pid_t pid, watcher_pid;
    bool kill_on_watcher_death;
    /* Since 1970, or 0. Afterwards the caller no longer vouches for the pids. */
    int64_t deadline;
    int snapshot_seconds;
    const char *name;
    const Label *labels;
    size_t n_labels;
    bool wants_cgroup;
    Placement placement;

    /* The new family, or with -EEXIST the one in the way. */
    int64_t family_id;
    /* With -ESRCH. */
    pid_t missing_pid;
} Registration;
