/* Everything that the daemon offers to its clients, whichever protocol they speak.
 *
 * Call service_sync before looking a family up, and service_commit before acknowledging a request.
 * A caller or sender of 0 is privileged. Whether a caller may touch a family at all is for the
 * protocol to decide. When a completion runs, the family may have finished. */
#pragma once

#include "procd/base/settings.h"
#include "procd/base/task.h"
#include "procd/driver/state-file.h"
#include "procd/model/orders.h"
#include "procd/model/request.h"
#include "procd/model/rules.h"

typedef struct {
    const Settings *settings;
    /* The protocols read it, and subscribe to its notices. */
    Tracker tracker;
    int64_t started_at;
    /* The parent, if its death ends the daemon; else 0. */
    pid_t master_pid;
    /* HTCondor's family 0; 0 if standalone. */
    int64_t root_family_id;
    /* The loop has ended: start nothing new. */
    bool stopping;
    /* HandoverRecord; it may be filled before service_start. */
    Buffer handover;
    /* A protocol sets it before each operation. */
    Caller caller;

    /* The rest is private to jobs/. */
    struct Monitor *monitor;
    struct Store *store;
    struct CgroupManager *cgroups;
    struct Lifecycle *lifecycle;
    struct Enforcer *enforcer;
    struct Naming *naming;
    struct Replay *replay;
    struct Rebuild *rebuild;
    struct Starters *starters;
    Subscriber outcomes;
    /* For accounts, and for HTCondor's files. */
    Pool *account_pool, *file_pool;
    bool counts_instructions;
} Service;

/* service.c */

/* Starts to follow the kernel. On failure *error is a message for the caller to free. */
int service_init(Service *service, const Settings *settings, char **error);
/* Loads the saved state, if state_path is not NULL, and begins to track. root_start is the start
 * time of the root family's process, or UNKNOWN. */
int service_start(Service *service, const char *state_path, const Lock *lock, int64_t root_start,
                  char **error);
/* Call it every SERVICE_TICK, or every SERVICE_QUIET_TICK while the service is quiet. */
void service_tick(Service *service);
#define SERVICE_TICK (100 * MSEC)
#define SERVICE_QUIET_TICK (5 * SEC)
/* Whether it polls, and for a while has had no request and seen its families do next to nothing. */
bool service_is_quiet(const Service *service);
/* Completes whatever is under way, with -ECANCELED. With discard, no successor will come. */
void service_stop(Service *service, bool discard);
void service_deinit(Service *service);

/* Takes in every event so far. Pointers to processes do not outlive this; pointers to families
 * last until a task or a completion runs. */
void service_sync(Service *service);
/* Completes when every change so far has been saved, or saving has been given up on. */
void service_commit(Service *service, Completion *done, void *data);
/* For a NULL family, the best that a new one can get. */
Tracking service_tracking(const Service *service, const Family *family);
/* Whether acknowledged signals have yet to be sent. */
bool service_is_signalling(const Service *service);
/* Whether a cgroup is being written or removed. */
bool service_is_writing_cgroups(const Service *service);

/* rebuild.c */

/* Completes once the families that the saved state lacks have been made. */
void service_await_rebuild(Service *service, Completion *done, void *data);

/* For a root that no family has: makes one if it is a living child of one of HTCondor's daemons.
 * The startd would end if it were told that there is none. May return NULL. */
Family *service_rebuild_family(Service *service, pid_t root_pid);

/* replay.c */

/* The records in the adapter's queue that have yet to be carried out, and the age of the oldest.
 * Both are UNKNOWN if there is no queue. */
typedef struct {
    int64_t depth, age;
} QueueBacklog;

QueueBacklog service_queue_backlog(const Service *service);

/* register.c */

/* The registration must last until done. Errors: ESRCH, ECHILD (the stock protocol's root is in no
 * family), EPERM, EEXIST, EDQUOT (the caller's limit), ENOSPC, ELOOP, ETIMEDOUT (the deadline)
 * and EOPNOTSUPP (no cgroup). */
void operation_register(Service *service, Registration *registration, Completion *done, void *data);

/* operations.c */

/* The rules fail with E2BIG if the family has too many. */
int operation_add_rule(Service *service, Family *family, RuleKind kind, const uint64_t *values,
                       size_t n_values);
int operation_track_environment(Service *service, Family *family, const char *const *markers,
                                size_t n_markers);
/* Fails with ENODATA if there is no such account, and EPERM if it is not the caller's. If the
 * look-up hangs, it succeeds, and the rule follows when the answer does. */
void operation_track_login(Service *service, Family *family, const char *login, uid_t caller,
                           Completion *done, void *data);
/* With *gid 0, takes one from the pool. Fails with EADDRNOTAVAIL. */
int operation_track_group(Service *service, Family *family, gid_t *gid);
/* These two fail with EOPNOTSUPP and a reason. */
void operation_track_cgroup(Service *service, Family *family, const Placement *placement,
                            Completion *done, void *data);
void operation_set_limits(Service *service, Family *family, const Limits *limits, uid_t caller,
                          Completion *done, void *data);
/* The signal is sent before done, or if that is impossible for now, as soon as it can be. */
void operation_signal(Service *service, Family *family, int signal, bool root_only, uid_t sender,
                      Completion *done, void *data);
/* Makes a last refresh, whose result goes to ret_usage unless that is NULL. */
void operation_unregister(Service *service, Family *family, Usage *ret_usage, Completion *done,
                          void *data);
/* Brings the members and the usage of a family and its subfamilies up to date. Family 0 is all that
 * the viewer may see. flags are RefreshFlags. */
void operation_refresh(Service *service, uid_t viewer, int64_t family_id, unsigned flags,
                       Completion *done, void *data);
/* Brings the membership of all families up to date. */
void operation_snapshot(Service *service, Completion *done, void *data);
/* Gives the family of a living process, or NULL for none. Fails with ESRCH. */
int operation_which(Service *service, pid_t pid, const Family **ret);
/* The length of the clock tick in which start times are given. */
int64_t operation_tick_usec(void);

/* enforce.c: orders that last, and reach whatever joins the family later. */

/* Lasts until the family is empty, and does not wait for any process to die. With after_rules, it
 * completes only when the rules have been tried once more. */
void operation_kill(Service *service, Family *family, uid_t sender, bool after_rules,
                    Completion *done, void *data);
void operation_suspend(Service *service, Family *family, uid_t sender, Completion *done,
                       void *data);
/* Lifts the sender's own suspension, or for a privileged sender everybody's. Fails with EPERM. */
void operation_continue(Service *service, Family *family, uid_t sender, Completion *done,
                        void *data);
