/* What a client can ask for, whichever protocol it speaks. Call service_sync before looking the
 * family up, and service_commit before acknowledging. A caller or sender of 0 is privileged;
 * whether a caller may touch a family at all is for the protocol to decide. */
#pragma once

#include "procd/cgroup/manager.h"
#include "procd/jobs/service.h"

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

/* The registration must last until done. Errors: ESRCH, ECHILD (the stock protocol's root is in no
 * family), EPERM, EEXIST, EDQUOT (the caller's limit), ENOSPC, ELOOP, ETIMEDOUT (the deadline)
 * and EOPNOTSUPP (no cgroup). */
void operation_register(Service *service, Registration *registration, Completion *done, void *data);
/* Makes HTCondor's family 0, or takes up the saved one. Saved families of another master are
 * orphaned. */
int operation_adopt_master(Service *service, pid_t pid, int64_t start_ticks);
/* Has the family's root and watcher watched and its instructions counted. */
void operation_attend(Service *service, Family *family);

/* The rules fail with E2BIG if the family has too many. */
int operation_track_environment(Service *service, Family *family, const char *const *markers,
                                size_t n_markers);
/* Fails with ENODATA if there is no such account, and EPERM if it is not the caller's. If the
 * look-up hangs, it succeeds, and the rule follows when the answer does. */
void operation_track_login(Service *service, Family *family, const char *login, uid_t caller,
                           Completion *done, void *data);
/* With *gid 0, takes one from the pool. Fails with EADDRNOTAVAIL. */
int operation_track_group(Service *service, Family *family, gid_t *gid);

void operation_signal(Service *service, Family *family, int signal, bool root_only, uid_t sender,
                      Completion *done, void *data);
void operation_suspend(Service *service, Family *family, uid_t sender, Completion *done,
                       void *data);
void operation_continue(Service *service, Family *family, uid_t sender, Completion *done,
                        void *data);
void operation_kill(Service *service, Family *family, uid_t sender);
void operation_unregister(Service *service, Family *family, Usage *ret_usage, Completion *done,
                          void *data);
/* Brings the membership of all families up to date. */
void operation_snapshot(Service *service, Completion *done, void *data);
