/* What the confine*.c files share. A cell is a family's cgroup, as the event loop sees it. */
#pragma once

#include "procd/cgroup/manager.h"
#include "procd/driver/cgroups.h"
#include "procd/model/orders.h"
#include "procd/track/proc-events.h"

typedef struct Cell Cell;
typedef struct Claim Claim;
typedef struct Order Order;

/* The OOM kills that have been reported in one cgroup. */
typedef struct {
    uint64_t path_hash;
    int64_t kills;
} OomMark;

struct Cell {
    CgroupManager *confine;
    /* NULL once it has finished. The cell lasts until its work has come back. */
    Family *family;
    unsigned orders;

    /* These are saved. A named cgroup has its name before it is placed, lest it be lost. */
    char *name;
    bool named, placed;
    /* What the family had used before, and what an adopted cgroup had counted before. */
    Cpu cpu_before;
    struct cgroups_counters baseline;
    int64_t oom_kills_seen;
    /* The limits that a privileged caller has set, which others cannot raise. */
    Limits ceiling;

    bool placing, removing;
    /* One change of limits at a time, so that each meets the ceiling that the last has set. */
    const Order *limiting;
    /* Whether a signal is under way, and whether there has ever been one. */
    bool signalling, signalled;
    /* Of those that were asked for meanwhile, the one that still matters; or 0. */
    int next_signal;
    uid_t next_sender;
    /* struct cgroups_process: members that may be outside. */
    Buffer strays;
    Claim *claim;

    bool reading, queued;
    /* Nobody waits for the next reading. */
    bool patrolled;
    int64_t read_at, read_cpu;
    /* Refresh *, each with a hold: those that wait for the next reading, and for this one. */
    Buffer waiting, attending;
    bool divided, viewing;
    int64_t viewed_at;
    Buffer viewers;

    OomMark oom_marks[CGROUPS_OOMS_MAX];
    /* When a kill was first seen whose victim has yet to be seen dying, or 0. */
    int64_t oom_pending_since;
    /* The likeliest victim among the members that have lately ended. */
    Victim suspect;

    /* 0 unless it is on the list of revisits. */
    int64_t revisit_at;
    int64_t backoff;

    Cell *prev, *next;
    Cell *queue_prev, *queue_next;
    Cell *revisit_prev, *revisit_next;
    Cell *namesake;
};

struct CgroupManager {
    Monitor *monitor;
    Store *store;
    Subscriber subscriber;
    bool probing, available;
    int probes_left;
    /* Why there are no cgroups of our own. */
    char *reason;
    /* Fixed by the probe, before the other pools get work, so their workers inherit it. */
    struct cgroups_layout layout;
    char *tops;
    /* Kills and readings do not queue behind moves, which take milliseconds each. */
    Pool *probe_pool, *move_pool, *control_pool, *read_pool;

    /* cells: longest unread first. */
    Cell *cells, *queue, *revisits;
    size_t cell_count, queue_length;
    unsigned readings;
    Claim *claims;
    Order *orders;
    Timer *revisit_timer;
    /* The tracker is being told of a process that a reading has found inside. */
    bool adopting;
    int64_t patrolled_at;

    /* When to look for cgroups that no family has, or 0. */
    int64_t sweep_at;
    unsigned sweeps;
};

/* confine.c */

void confine_plan_sweep(CgroupManager *confine);

/* confine-cell.c */

Cell *cell_of(const Family *family);
/* The placed cell of the family or of its nearest ancestor that has one. */
Cell *cell_around(const Family *family);
Cell *cell_obtain(CgroupManager *confine, Family *family);
/* Frees it if its family has finished and its work has come back. */
void cell_settle(Cell *cell);
void cell_set_name(Cell *cell, const char *name, bool named);
void cell_get_group(const Cell *cell, struct cgroups_group *group);
/* The next cell with the same named cgroup, other than this one. after starts as NULL. */
Cell *cell_next_namesake(const Cell *cell, const Cell *after);
/* The family goes on without its cgroup. */
void cell_unplace(Cell *cell, const char *reason);
void cell_save(Cell *cell);
/* Returns the tops that were saved with it, within the family's location. */
const char *cell_load(Cell *cell);

/* Has the cell seen to at once, or after a pause that grows each time. */
void cell_revisit(Cell *cell);
void cell_revisit_later(Cell *cell);
void confine_on_revisit(void *data);
void confine_forget(Family *family);
void confine_refresh(CgroupManager *confine, Family *family, Refresh *survey, unsigned flags);
void confine_joined(CgroupManager *confine, Process *process);
void confine_exited(Process *process, int64_t status);

/* confine-place.c */

void cell_gather_strays(Cell *cell);

/* confine-control.c */

void cell_thaw(Cell *cell);
void cell_remove(Cell *cell);
void cell_note_limits(Cell *cell, const Limits *limits, uid_t caller);
struct cgroups_limits limits_for_kernel(const Limits *limits);

/* confine-read.c */

void cell_read(Cell *cell, bool urgent);
void confine_start_readings(CgroupManager *confine);
void confine_patrol(CgroupManager *confine, int64_t now);
void refreshes_release(Buffer *surveys);
Usage usage_from_counters(const struct cgroups_counters *counters);
Limits limits_from_kernel(const struct cgroups_limits *limits);

/* confine-oom.c */

void cell_note_oom_kills(Cell *cell, const struct cgroups_sample *sample);

/* confine-view.c */

/* Looks at the cgroups beneath the family's, and HTCondor's own, then releases the viewers. */
void cell_hand_over_viewers(Cell *cell);
bool family_may_hold_job_cgroups(const Family *family);

/* confine-order.c */

/* What one kind of write does. blocked and overdue may be NULL. */
typedef struct {
    /* While this is true the order waits. */
    bool (*blocked)(const Order *order);
    /* Calls order_submit or order_end. */
    void (*start)(Order *order);
    /* Takes the worker's answer, however late, and calls order_submit or order_end. The family
     * may be gone. result is NULL if the work did not finish. */
    void (*finish)(Order *order, int status, const WorkResult *result);
    /* Answers the caller, who will wait no longer for a write that hangs. */
    void (*overdue)(Order *order);
} OrderKind;

struct Order {
    const OrderKind *kind;
    Cell *cell;
    Completion *done;
    void *data;
    /* How long the caller waits for an order that is blocked or stalled, and until when. */
    int64_t patience, overdue_at;
    bool waiting;

    /* For the kinds to use. */
    Limits limits;
    uid_t caller;
    bool required;
    int signal, rounds;
    /* Set to NULL when the order ends, for a callback that may come later still. */
    Order **ticket;

    Order *prev, *next;
};

Order *order_new(Cell *cell, const OrderKind *kind, Completion *done, void *data);
/* Starts it, or has it wait. */
void order_begin(Order *order);
void order_submit(Order *order, Pool *pool, WorkFunction *function, const void *request,
                  size_t size);
/* Answers the caller, unless that has been done. */
void order_answer(Order *order, int error, const char *reason);
/* Answers and frees. */
void order_end(Order *order, int error, const char *reason);
/* What a worker has said of a failure, or why it has said nothing. */
const char *order_reason(int status, const WorkResult *result);
/* Starts those that need wait no longer, and gives up on those that are overdue. */
void orders_review(CgroupManager *confine);
void orders_cancel(CgroupManager *confine);
