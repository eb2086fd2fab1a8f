/* What the files of this folder share.
 *
 * Each family's cgroup has at most one write, one signal and one read with the workers, so a write
 * that hangs holds up neither kills nor figures. Whoever wants something done notes it here and
 * calls cgroup_wake; the cgroup's task then starts what can be started. */
#pragma once

#include "procd/cgroup/manager.h"
#include "procd/driver/cgroups.h"
#include "procd/model/orders.h"

typedef struct Cgroup Cgroup;

/* A placement or a change of limits. The caller waits for a bounded time; the write itself is
 * followed for as long as it takes, since the kernel may yet carry it out. */
typedef struct WriteRequest WriteRequest;
struct WriteRequest {
    enum {
        WRITE_LIMITS,
        /* The steps of a placement. */
        WRITE_NAME,
        WRITE_ROOT,
        WRITE_MEMBERS,
    } step;
    char *name;
    Limits limits;
    uid_t caller;
    bool required;
    int tries;
    /* overdue_at is 0 while a worker is making progress with it. */
    int64_t began, overdue_at;
    Completion *done;
    void *data;
    WriteRequest *next;
};

typedef struct {
    /* 0 thaws the cgroup. */
    int number;
    uid_t sender;
    int tries;
} QueuedSignal;

struct Cgroup {
    CgroupManager *manager;
    /* NULL once it has finished. The rest lasts until the workers have answered. */
    Family *family;
    Task task;
    Timer *timer;
    int64_t backoff;
    bool writing, signalling, reading;

    /* The first is the one that is being written, if it is a request that is. */
    WriteRequest *requests;
    bool writing_request;
    /* CgroupProcess: members that may be outside; and how often to look for more after a move. */
    Buffer unplaced;
    int move_rounds;
    bool may_remove;

    /* QueuedSignal, and the one that is being sent. */
    Buffer signals;
    QueuedSignal sending;
    bool was_signalled;
    /* pid_t: processes inside that are other families' members. */
    Buffer others;

    enum {
        READ_UNWANTED,
        READ_IN_TURN,
        READ_SOON,
    } read_wanted;
    /* When the last read began and when the last that has ended did, and the CPU time it found. */
    int64_t read_at, sampled_at, sampled_cpu;
    /* It is new, and the family's image size is still a sum over processes. */
    bool awaits_memory;
    int64_t excluded_id;
    /* The refreshes that wait for the next read, and for this one. */
    Buffer waiting, attending;

    /* The OOM kills that have been reported, by cgroup. */
    struct {
        uint64_t path_hash;
        int64_t kills;
    } reported_ooms[MAX_OOM_CGROUPS];
    /* When a kill was first seen whose victim has yet to be seen dying, or 0. */
    int64_t oom_pending_since;
    /* The likeliest victim among the members that have lately ended. */
    Victim suspect;

    /* Whether another family's name has ever been the same, above this one, or beneath it. */
    bool overlaps;
    Cgroup *prev, *next;
};

struct CgroupManager {
    Monitor *monitor;
    Tracker *tracker;
    Store *store;
    Subscriber subscriber;
    TaskStep *step;
    bool probing, available;
    int probes_left;
    /* Why there are no cgroups of our own. */
    char *reason;
    /* Fixed by the probe, before the other pools get work, so their workers inherit it. */
    CgroupLayout *layout;
    /* Kills and reads do not queue behind moves, which take milliseconds each. */
    Pool *probe_pool, *move_pool, *control_pool, *read_pool;

    /* The longest unread comes first. */
    Cgroup *cgroups;
    size_t count, n_requests, n_reading;
    /* The tracker is being told of a process that a read has found inside. */
    bool adopting;
    /* When to look for cgroups that no family has, or 0; and how many workers are at it. */
    int64_t remove_stale_at;
    unsigned removing_stale;
};

/* family-cgroup.c */

Cgroup *cgroup_obtain(CgroupManager *manager, Family *family);
/* The active cgroup of the family or of its nearest ancestor that has one. */
Cgroup *cgroup_around(const Family *family);
void family_cgroup_free(Cgroup *cgroup);
/* reason is for a family that has to do without its cgroup. */
void cgroup_set_state(Cgroup *cgroup, CgroupState state, const char *reason);
void cgroup_set_name(Cgroup *cgroup, const char *name, bool named);
/* The next other family whose cgroup has the same name. after starts as NULL. */
Cgroup *cgroup_next_namesake(const Cgroup *cgroup, const Cgroup *after);
/* Whether another running job has the name, so that an unknown process may be either's. */
bool cgroup_is_contested(const Cgroup *cgroup);
/* Whether a subfamily has a cgroup from HTCondor elsewhere, or is older and so was never moved. */
bool cgroup_has_subfamily_outside(const Cgroup *cgroup);
/* Describes it for a worker. The named cgroups of subfamilies are left out only if so asked. */
CgroupRef cgroup_ref(const Cgroup *cgroup, bool exclude_subfamilies);
void cgroup_wake(Cgroup *cgroup);
/* Reads it again, or tries its removal again, after a pause that grows each time. */
void cgroup_retry_later(Cgroup *cgroup);
void cgroup_read_soon(Cgroup *cgroup);
void manager_plan_stale_removal(CgroupManager *manager);

/* write.c */

void cgroup_start_write(Cgroup *cgroup);
/* Answers the callers who have waited long enough, or all if the family has finished. */
void cgroup_expire_requests(Cgroup *cgroup);
void cgroup_note_joined(CgroupManager *manager, const Process *process);

/* signal.c */

void cgroup_queue_signal(Cgroup *cgroup, int number, uid_t sender);
void cgroup_start_signal(Cgroup *cgroup);

/* read.c */

void cgroup_start_read(Cgroup *cgroup);
void cgroup_join_refresh(CgroupManager *manager, Family *family, Refresh *refresh, unsigned flags);

/* list.c */

/* Describes the cgroups that HTCondor has made for the family, and if so asked, those beneath its
 * own. The refresh waits for that. */
void cgroup_list(CgroupManager *manager, Family *family, bool beneath, Refresh *refresh);
bool cgroup_freezer_may_have_changed(const Family *family);

/* oom.c */

void cgroup_note_exit(const Process *process, int64_t status);
void cgroup_note_oom_kills(Cgroup *cgroup, const CgroupSample *sample);
