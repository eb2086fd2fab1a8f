/* Families, their members and their totals: plain data, with no system calls.
 *
 * A process is in at most one family, and families form a forest. Whoever feeds the tracker
 * vouches for each process's identity; the tracker keeps what is needed to check it later. */
#pragma once

#include <uthash.h>
#include <utlist.h>

#include "procd/base/buffer.h"
#include "procd/model/notice.h"
#include "procd/model/usage.h"

/* Each step along a chain is a cache miss, and uthash would let chains grow to 10. */
#undef HASH_BKT_CAPACITY_THRESH
#define HASH_BKT_CAPACITY_THRESH 6U

#define COMMAND_SIZE 16
#define MAX_FAMILIES 16384
#define MAX_FAMILY_DEPTH 64
#define MAX_HISTORY 1000
/* The history grows to this while the database cannot take it. */
#define MAX_UNWRITTEN_HISTORY 8000
#define WAIT_CHANNEL_SIZE 48
#define MAX_NAME_BYTES 255
#define MAX_LABELS 16
#define MAX_LABEL_BYTES 255
#define MAX_MARKERS 32
#define MAX_MARKER_BYTES 255
#define MAX_RULES 16
#define MAX_CHILD_FAMILIES 3
/* cgroup v2, and each v1 controller on its own. */
#define MAX_HIERARCHIES 7

typedef struct Family Family;
typedef struct JobInfo JobInfo;
typedef struct Process Process;
typedef struct Rule Rule;
typedef struct ShortJob ShortJob;

/* Names a process across turns of the loop. */
typedef struct {
    pid_t pid;
    int64_t serial;
} ProcessRef;

typedef enum {
    MEMORY_ANON,
    MEMORY_SHARED,
    MEMORY_HUGETLB,
    MEMORY_KINDS,
} MemoryKind;

/* A process's proportional sizes, and its plain ones at that time; see memory.c. */
typedef struct {
    int64_t proportional[MEMORY_KINDS], size[MEMORY_KINDS];
    /* It runs in the address space of another process, as after vfork. */
    bool borrowed;
} MemoryShare;

/* The last look at a living process. */
typedef struct {
    char command[COMMAND_SIZE];
    char state;
    pid_t parent_pid;
    uid_t uid;
    int32_t threads;
    /* memory is the sum of by_kind. */
    int64_t memory, by_kind[MEMORY_KINDS], cache, swap, image, resident;
} Sample;

/* Another family, some of whose dead a process has yet to show in its children's time. */
typedef struct {
    int64_t family_id;
    int64_t deaths;
} ChildFamily;

/* A look through a process's children that is under way; see identity.c. */
typedef struct {
    int64_t sequence;
    /* Where it is among the threads, and whether it has been through them all. */
    int64_t position;
    bool listed;
    /* Pids, as uint64_t, that have been listed and not yet looked at. */
    Buffer children;
    int error;
} Walk;

/* See io.c. ended is that of its dead threads and children. */
typedef struct {
    Io total, foreign, ended;
} ProcessIo;

/* What is read only when an admin asks. The command line may be NULL; uid is its owner. */
typedef struct {
    int64_t read_at;
    uid_t uid;
    char *command_line;
    char wait_channel[WAIT_CHANNEL_SIZE];
} ProcessDetails;

struct Process {
    pid_t pid;
    /* The wait status that its threads' exit events have given so far, or UNKNOWN. */
    int32_t exit_status;
    /* The tracker's sequence number when it was added, when it became a member, when it came to
     * its present family, and when the last complete walk of its children began. */
    int64_t serial, joined, moved, walked;
    Walk *walk;
    /* NULL for a nonmember: a watcher, or a process that a rule might claim. */
    Family *family;
    /* The registered family of which it is the root, and those that it watches. */
    Family *roots, *watched;
    /* The nearest tracked ancestor. */
    Process *parent, *children;

    /* Identity. Whatever has this pid and started no later than seen is this process. */
    int64_t seen;
    /* When it was last found not to have been reaped. */
    int64_t unreaped_at;
    /* Clock ticks after boot, or UNKNOWN. */
    int64_t start_ticks;
    /* The inode of its /proc directory, or 0. It changes with the process, and now and then
     * without. */
    uint32_t proc_inode;
    /* While this equals the tracker's epoch, no event about the process has been missed, and
     * nothing has put its identity in doubt. */
    uint32_t epoch;

    /* ending: its last thread is on the way out. gone: it has been reaped too. */
    bool ending : 1, exited : 1, gone : 1;
    /* Its main thread has exited. */
    bool leader_exited : 1;
    /* The daemon or a helper: never signalled, claimed or waited for. */
    bool is_daemon : 1;
    /* It may have children that are not tracked. */
    bool unwalked : 1;
    /* The rules have yet to be tried on it; they were tried when it had settled down. */
    bool candidate : 1, examined_mature : 1;
    /* Its marks have been read, and have nothing more to say. */
    bool mark_checked : 1;
    /* It may be stuck in the kernel; a worker will find out. */
    bool suspect : 1;
    /* found_dead: its exit event is still to come. overdue: none is to be waited for. */
    bool found_dead : 1, overdue : 1;
    /* It was in the last listing of /proc. */
    bool listed : 1;
    /* Its fork was seen, so seen is the moment of its birth. */
    bool forked : 1;
    /* Its parent has been forgotten, and the one that it has here is only an ancestor. */
    bool reparented : 1;
    bool reaped_known : 1;
    /* At the last reading of its memory, it had not called exec. */
    bool is_copy : 1;
    /* It has run since its I/O was read; its I/O has gone to its parent or its family. */
    bool io_stale : 1, io_passed : 1;
    /* We have sent it SIGKILL. */
    bool killed : 1;
    bool changed : 1, saved : 1;
    /* The number of the last refresh to look at it. */
    uint16_t refreshed_by;

    /* Accounting: see account.c. */
    Cpu cpu, exited_threads, reaped;
    int64_t expected_child_cpu, passed_up, deaths;
    ChildFamily *child_families;
    /* Counts the reasons to read reaped again, and those that a reading has answered. */
    uint32_t reaped_news, reaped_booked;

    Sample sample;
    int64_t sampled_at;
    /* The most that any sample has shown; the last may be of a zombie. */
    int64_t largest_memory, largest_cache;
    /* The kernel's mark of its highest resident size, and the last one that was looked into. */
    int64_t resident_peak, judged_peak;
    MemoryShare *share;
    /* Its CPU clock at the last sample, and when the rules were last tried. */
    int64_t sampled_clock, examined_clock;
    int64_t proportional;
    /* When a read of its files began to hang, or 0. */
    int64_t stuck_since;
    /* Since when it has been seen in state D, or 0. */
    int64_t blocked_since;
    /* Either may be NULL. */
    ProcessIo *io;
    ProcessDetails *details;

    Process *prev, *next;
    Process *sibling_prev, *sibling_next;
    Process *changed_prev, *changed_next;
    UT_hash_handle hh;
};

/* The values of these three are stored in the state file. */
typedef enum {
    ORIGIN_MASTER,
    ORIGIN_STOCK,
    ORIGIN_NATIVE,
} Origin;

typedef enum {
    END_NONE,
    END_UNREGISTERED,
    END_WATCHER_DIED,
    END_EMPTIED,
    END_REFUSED,
} EndReason;

typedef enum {
    TRACKING_POLLING,
    TRACKING_EVENTS,
    TRACKING_CGROUP,
} Tracking;

/* What clients see as a family's state. Only family_set_state changes it. */
typedef enum {
    FAMILY_RUNNING,
    FAMILY_SUSPENDED,
    FAMILY_KILLING,
    /* It was killed a while ago, and is not empty yet. */
    FAMILY_LINGERING,
    /* It has been found empty, and nobody has joined since. */
    FAMILY_EMPTY,
    /* It is in the history. */
    FAMILY_FINISHED,
} FamilyState;

typedef struct {
    char *key, *value;
} Label;

/* A process that the kernel may have killed for lack of memory. */
typedef struct {
    pid_t pid;
    char command[COMMAND_SIZE];
    int64_t memory, at;
    /* It is known to have died of a SIGKILL that was not ours. */
    bool killed;
} Victim;

typedef struct {
    /* Since 1970; 0 if there has been none. */
    int64_t time;
    char *cgroup;
    int64_t limit, peak;
    /* 0 if the victim is not known. */
    pid_t pid;
    char command[COMMAND_SIZE];
} Oom;

typedef struct {
    char *path;
    Usage usage;
    Limits limits;
    int64_t read_at;
} CgroupView;

/* Only cgroup_set_state changes it. */
typedef enum {
    CGROUP_NONE,
    /* It is being made, and the root is being moved in. */
    CGROUP_PLACING,
    /* The family is counted and signalled through it. */
    CGROUP_ACTIVE,
    /* The family has a name from HTCondor, but not the use of that cgroup. */
    CGROUP_INACTIVE,
    CGROUP_REMOVING,
} CgroupState;

/* The usage is what the family had used before, plus what the cgroup counts beyond baseline. */
typedef struct {
    Usage before, baseline;
} CgroupOffsets;

/* Filled in by cgroup/. Down to oom it is saved. */
typedef struct {
    CgroupState state;
    /* Within the hierarchy if HTCondor named it, else within our top. The family cannot finish
     * before this is NULL. */
    char *name;
    /* reused: an earlier run's processes were inside when the family came. */
    bool named, reused;
    /* See cgroup_offsets. */
    CgroupOffsets *offsets;
    bool needs_baseline;
    int64_t oom_kills_seen;
    /* For showing: where it is, or else why there is none. */
    char *path, *reason;
    /* ceiling: the limits that a privileged caller has set, which others cannot raise. */
    Limits limits, ceiling;
    /* Each known figure replaces the one derived from processes, subfamilies included. */
    Usage usage;
    Oom oom;

    bool populated;
    int64_t drifted;
    /* CgroupView; the paths are freed with the family. */
    Buffer views;
    /* Whether the starter had frozen its own cgroup for the job, at that much CPU time. */
    bool frozen;
    int64_t listed_cpu;
    struct Cgroup *work;
} FamilyCgroup;

struct Family {
    int64_t id;
    Origin origin;
    pid_t root_pid, watcher_pid;
    /* NULL once the process is gone. */
    Process *root, *watcher;
    /* A wait status, or UNKNOWN. */
    int64_t root_status;
    char command[COMMAND_SIZE];
    char *name;
    /* Label */
    Buffer labels;
    /* The root's real user, and the caller who registered it (0 for any privileged one). */
    uid_t uid, registrant;
    int snapshot_seconds;
    bool kill_on_watcher_death;
    int64_t registered_at, registered_wall;
    /* The tracker's sequence number at its registration; 0 if it was loaded. */
    int64_t sequence;
    /* See mark.h; 0 if it has none. */
    uint64_t mark;
    /* It was registered through the adapter's queue. */
    bool queued;
    /* It was rebuilt from the process tree, and may never have been registered. */
    bool guessed;
    /* HTCondor registers a job before it becomes its user's, and the root has not been seen since.
     */
    bool owner_unsure;
    /* When the adapter last answered its kill or its unregistration, or 0. */
    int64_t ended_at;

    Family *parent, *children;
    Process *members;
    Rule *rules;
    /* Of living members and of rules, over the subfamilies too; rules_below without its own. */
    int64_t alive, rules_below;

    FamilyState state;
    /* SignalOrder */
    Buffer orders;
    /* RootSignal: those that were acknowledged and could not be sent yet, oldest first. */
    Buffer postponed_signals;
    /* Its master has been replaced, so HTCondor no longer knows of it. */
    bool orphaned;
    /* Set when it is released. It is finished once it has nothing left to do. */
    EndReason end_reason;
    int64_t finished_at;
    Tracking final_tracking;

    /* CPU time of its own dead, and of finished subfamilies. */
    Cpu exited_cpu;
    /* Counted CPU time that no parent has shown, by age; see account.c. */
    int64_t unclaimed[2];
    /* The last process outside the family to be owed one of its dead. */
    ProcessRef reaper;
    /* What the kernel had given the root's parent for the family's dead at that time, as told by
     * the adapter; and by how much that has raised usage above our own count. The time is
     * INT64_MAX if the figure also covers those that had yet to die. */
    Cpu parent_reaped, uncounted;
    int64_t parent_reaped_at;
    /* The counters of finished subfamilies and of its own dead, but for CPU time. */
    Usage finished_usage;
    /* The last tally, over the subfamilies too. */
    Usage usage;
    int64_t rate_since, rate_cpu;
    /* What its own hardware counter says, subfamilies included, or UNKNOWN. */
    int64_t instructions;
    FamilyCgroup cgroup;
    /* NULL unless it is a job. */
    JobInfo *job;

    /* The rest is not saved, and is for track/ and jobs/. */
    int counter_fd;
    int64_t counter_base;
    /* The rule scan that has to end before the family can be called empty. */
    int64_t rule_scan_needed;
    int64_t named_at, named_clock;
    int naming_tries;
    /* See jobs/starter.c. */
    bool considered, had_job;
    ShortJob *short_job;
    /* Reads for its record in the history, which it does not finish without. */
    int awaited_reads;
    int64_t scanned_activity;
    bool scan_queued;
    struct OrderCheck *order_check;
    /* Its records in the adapter's queue that have been seen and not yet carried out. */
    int queued_records;
    /* One more than its place in the adapter's table of usage, or 0. */
    int usage_slot;
    bool publication_due;
    /* Operations that keep it from finishing. An update is postponed while there are any. */
    int pending_ops;
    enum {
        UPDATE_NONE,
        UPDATE_QUEUED,
        UPDATE_POSTPONED,
    } update;

    bool changed, findable;
    Family *prev, *next;
    Family *watched_prev, *watched_next;
    Family *changed_prev, *changed_next;
    UT_hash_handle by_id, by_root, by_mark;
};

typedef struct {
    Subscriber *subscribers;
    Process *processes;
    /* tops: families without a parent. history: finished ones, oldest first. */
    Family *by_id, *by_root, *by_mark, *tops, *history;
    /* A position in the history counts from 1, the dropped included. Those up to history_written
     * are in the database; without one it is SIZE_MAX. */
    size_t history_size, history_dropped, history_written;
    Rule *rules;
    /* ProcessRef of the gone, and of candidates for the rules; some may be out of date. */
    Buffer gone, candidates;
    Process *changed_processes;
    Family *changed_families;
    int64_t next_family_id, next_rule_order;
    /* Counts changes, to tell which came first; and its value when a process last joined a family
     * other than by a fork that was seen. */
    int64_t sequence, last_found;
    /* No process that was born later than this has been passed over or dismissed. */
    int64_t untracked_birth;
    /* Counts the candidates that have ended before the rules were tried, and have left children. */
    int64_t missed_parents;
    /* Goes up whenever events have been lost. */
    uint32_t epoch;
    /* Each death comes with a record of its CPU time. */
    bool exit_records;
    /* The kernel counts each process's I/O. */
    bool counts_io;
    /* Which queue of the adapter's, and how many of its records have been looked at for
     * registrations, and carried out. */
    int64_t queue_id, queue_registered, queue_done;
    /* The look at its records has had to stop, and the events have gone on without it. */
    bool queue_behind;
    /* Where our own cgroups lie in each hierarchy, with its mount point; or NULL. */
    char *cgroup_tops[MAX_HIERARCHIES];
    bool cgroup_tops_changed;
} Tracker;

/* notice.c */

void tracker_subscribe(Tracker *tracker, Subscriber *subscriber);
void tracker_unsubscribe(Tracker *tracker, Subscriber *subscriber);
bool tracker_has_subscriber(const Tracker *tracker, NoticeKind kind);
void tracker_notify(const Tracker *tracker, Notice notice);
/* These put things on the lists of what must be saved, and take them off. */
void process_changed(Tracker *tracker, Process *process);
void process_unchanged(Tracker *tracker, Process *process);
void family_changed(Tracker *tracker, Family *family);
void family_unchanged(Tracker *tracker, Family *family);

/* tracker.c */

void tracker_init(Tracker *tracker);
void tracker_deinit(Tracker *tracker);
Process *tracker_find(const Tracker *tracker, pid_t pid);
Process *tracker_resolve(const Tracker *tracker, ProcessRef ref);
/* Adds a nonmember, in place of whatever had the pid. */
Process *tracker_add(Tracker *tracker, pid_t pid, int64_t seen);
/* A new process, whose parent is NULL if it is not tracked. Returns NULL if it is of no interest.
 */
Process *tracker_fork(Tracker *tracker, Process *parent, pid_t pid, int64_t seen);
/* Makes a nonmember a member of its parent's family. */
void tracker_adopt(Tracker *tracker, Process *process, Process *parent);
void tracker_move(Tracker *tracker, Process *process, Family *family);
/* The same without a notice, as for a saved process. */
void tracker_set_family(Tracker *tracker, Process *process, Family *family);
/* Moves the descendants that share its family with it. */
void tracker_move_tree(Tracker *tracker, Process *process, Family *family);
/* The process has ended, but may be a zombie yet. */
void tracker_exit(Tracker *tracker, Process *process, int64_t status);
/* The process will not be looked at again. Forks may name it until the next tracker_settle. */
void tracker_gone(Tracker *tracker, Process *process);
/* Call when every event so far has been fed. */
void tracker_settle(Tracker *tracker);
/* Drops a nonmember, unless it is a watcher or one of the daemon's own. */
void tracker_dismiss(Tracker *tracker, Process *process);
/* Has the next rule scan look at the process, if a rule could claim it. */
void tracker_nominate(Tracker *tracker, Process *process);

void process_end_walk(Process *process);
void process_drop_details(Process *process);
void process_set_parent(Process *process, Process *parent);
bool process_started_at(const Process *process, int64_t start_ticks, int64_t tick_usec);

static inline ProcessRef process_ref(const Process *process)
{
    return (ProcessRef){process->pid, process->serial};
}

static inline bool process_is_living(const Process *process)
{
    return !process->exited && !process->found_dead;
}

static inline bool process_reaped_is_stale(const Process *process)
{
    return process->reaped_news != process->reaped_booked;
}

/* registry.c */

/* Puts a family that has its id into the forest, or with finished_at set, into the history. */
void family_insert(Tracker *tracker, Family *family, Family *parent);
/* Makes a family of root alone, inside the family that root was in. Fails with EEXIST, ELOOP
 * (too deep) or ENOSPC (too many). */
int family_register(Tracker *tracker, Process *root, Origin origin, uid_t registrant, int64_t now,
                    Family **ret);
/* The two halves of that, for a root that may have gone. The first takes the pid from any family
 * that has it, and inherits the parent's orders. */
Family *family_create(Tracker *tracker, Family *parent, pid_t root_pid, uid_t uid, Origin origin,
                      uid_t registrant, int64_t now);
/* Moves a family into a younger one, unless that would make a cycle or nest too deep. */
void family_nest(Tracker *tracker, Family *family, Family *parent);
void family_set_root(Tracker *tracker, Family *family, Process *root);
void family_drop_root(Tracker *tracker, Family *family);
void family_set_mark(Tracker *tracker, Family *family, uint64_t mark);
/* Takes away its claim on its root's pid. */
void family_disown(Tracker *tracker, Family *family);
void family_release(Tracker *tracker, Family *family, EndReason reason);
/* Passes members, subfamilies and totals to the parent, and moves the family to the history. */
void family_finish(Tracker *tracker, Family *family, int64_t now);

/* family.c */

Family *family_find(const Tracker *tracker, int64_t id);
/* The registered family that HTCondor knows by this pid. */
Family *family_find_by_root(const Tracker *tracker, pid_t root_pid);
Family *family_find_by_mark(const Tracker *tracker, uint64_t mark);
Family *family_new(void);
void family_free(Family *family);
void family_set_watcher(Tracker *tracker, Family *family, Process *watcher);
/* Whether it was registered late, and its root has neither been found nor is known to have ended.
 */
bool family_awaits_root(const Family *family);
/* Whether the user may see it; 0 may see all. */
bool family_is_visible(const Family *family, uid_t user);
/* Notifies of those states that clients can watch for. */
void family_set_state(Tracker *tracker, Family *family, FamilyState state);
/* Has the family looked at soon: it may be empty, be free to finish or have lost its watcher. */
void family_request_update(Tracker *tracker, Family *family);
/* Ends one of its pending_ops. */
void family_end_op(Tracker *tracker, Family *family);
/* Appends a ProcessRef for each member of a family and of its subfamilies that became a member
 * after that sequence number. A NULL top is all families. */
void family_collect_members(const Tracker *tracker, Family *top, int64_t since, Buffer *refs);
/* 0 for NULL. */
int family_depth(const Family *family);
bool family_contains(const Family *ancestor, const Family *family);
/* Parents first, within top; a NULL top is the whole forest. */
Family *family_next(const Family *family, const Family *top);
const char *family_label(const Family *family, const char *key);
void family_set_label(Family *family, const char *key, const char *value);
const char *family_name(const Family *family);
Usage family_usage_for_htcondor(const Family *family);
/* Made when first needed, since most families have no cgroup. */
CgroupOffsets *cgroup_offsets(FamilyCgroup *cgroup);
void family_clear_cgroup_views(Buffer *views);

#define FAMILY_FOREACH(tracker, top, family)                            \
    for (Family * (family) = (top) ? (top) : (tracker)->tops; (family); \
         (family) = family_next(family, top))
