#include "procd/track/rule-scan.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "procd/base/log.h"
#include "procd/model/rules.h"
#include "procd/track/identity.h"
#include "procd/track/proc-read.h"
#include "procd/track/refresh.h"

#define SWEEP_DEADLINE (300 * MSEC)
/* A process this young may have yet to change its user or to exec, so it stays a candidate. */
#define YOUTH (2 * SEC)
enum {
    MAX_READS_AT_ONCE = 128
};

typedef struct Waiter Waiter;
struct Waiter {
    int64_t number;
    Completion *done;
    void *data;
    Waiter *prev, *next;
};

struct Sweeper {
    Service *service;
    Task task;
    /* Numbers of sweeps. One is running while begun exceeds finished. */
    int64_t wanted, begun, finished;
    /* The last one that its deadline did not cut short. */
    int64_t thorough;
    /* The sweep that must list /proc, events or not. */
    int64_t repair;
    bool can_walk;
    DIR *listing;
    /* ProcessRef */
    Buffer candidates;
    size_t cursor;
    int reads;
    int64_t deadline;
    Waiter *waiters;
};

static bool needs_listing(const Sweeper *sweeper)
{
    const Service *service = sweeper->service;

    if (sweeper->repair > sweeper->finished)
        return true;
    return !service->follower && (service->tracker.rules || !sweeper->can_walk);
}

static void list_one(Sweeper *sweeper, const struct dirent *entry)
{
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    Process *known = tracker_find(&sweeper->service->tracker, pid);

    if (known && (known->family || known->stamp == (uint32_t)entry->d_ino))
        known->listed = true;
    else if (pid > 0)
        discover_pid(sweeper->service, pid);
}

/* When polling, outsiders are remembered so that each is read only once. A listing can omit a
 * living process, which then is merely found again. */
static void prune_outsiders(Service *service)
{
    Process *process, *next;

    HASH_ITER (hh, service->tracker.processes, process, next) {
        bool listed = process->listed;

        process->listed = false;
        if (process->family || process->watched)
            continue;
        if (process->untouchable || process->candidate) {
            if (!listed)
                discover_verify(service, process);
        } else if (!listed || service->follower) {
            tracker_dismiss(&service->tracker, process);
        }
    }
}

static void on_traits(void *data, Process *process, const Inspection *inspection)
{
    Sweeper *sweeper = data;
    Service *service = sweeper->service;

    if (--sweeper->reads == 0 || sweeper->reads == MAX_READS_AT_ONCE / 2)
        task_wake(&service->scheduler, &sweeper->task);
    if (!process || service->stopping)
        return;

    process->examined_clock = inspection->clock;
    process->examined_mature = clock_now() - process->seen >= YOUTH;

    int64_t tick = procfs_tick_usec();
    Traits traits = {.born = process->forked ? process->seen : inspection->stat.start_ticks * tick,
                     .slack = process->forked ? 0 : tick,
                     .real_uid = inspection->real_uid,
                     .effective_uid = inspection->effective_uid,
                     .groups = inspection->values,
                     .n_groups = inspection->n_groups,
                     .markers = inspection->values + inspection->n_groups,
                     .n_markers = inspection->n_markers};
    Family *family = rules_match(&service->tracker, process, &traits);
    if (family == process->family)
        return;
    log_debug("a rule of family %d claims process %d", family->root_pid, process->pid);
    tracker_move_tree(&service->tracker, process, family);

    ProcessRef ref = process_ref(process);
    survey_processes(service, &ref, 1, complete_nothing, NULL);
}

static void examine(Sweeper *sweeper, Process *process)
{
    Service *service = sweeper->service;
    Tracker *tracker = &service->tracker;
    int64_t clock = procfs_clock(process->pid);
    bool claimable = clock >= 0 && rules_could_claim(tracker, process);
    bool due = clock != process->examined_clock && !process->examined_mature;

    process->candidate = false;
    if (claimable && due && !process->stuck_since) {
        sweeper->reads++;
        inspect(service, process, INSPECT_TRAITS, on_traits, sweeper);
    }
    /* It stays a candidate until the read has succeeded. */
    if (claimable && (due || clock_now() - process->seen < YOUTH))
        tracker_nominate(tracker, process);
    else if (service->follower || clock < 0)
        tracker_dismiss(tracker, process);
}

static void complete_waiters(Sweeper *sweeper, int error)
{
    while (sweeper->waiters) {
        Waiter *waiter = sweeper->waiters;

        /* They are in order, but for those who wait for a sweep that was asked for earlier. */
        while (waiter && !error && waiter->number > sweeper->finished)
            waiter = waiter->next;
        if (!waiter)
            return;
        DL_DELETE(sweeper->waiters, waiter);
        waiter->done(waiter->data, error, NULL);
        free(waiter);
    }
}

static void sweep_begin(Sweeper *sweeper)
{
    sweeper->begun++;
    sweeper->cursor = 0;
    sweeper->deadline = 0;
    if (!needs_listing(sweeper))
        return;
    sweeper->listing = opendir(procfs_root());
    if (!sweeper->listing)
        log_warning("cannot list %s: %m", procfs_root());
}

static void sweep_finish(Sweeper *sweeper)
{
    Service *service = sweeper->service;

    if (sweeper->reads == 0)
        sweeper->thorough = sweeper->begun;
    /* What the deadline cut off waits for the next one. */
    for (; sweeper->cursor < BUFFER_COUNT(&sweeper->candidates, ProcessRef); sweeper->cursor++)
        BUFFER_PUSH(&service->tracker.candidates,
                    BUFFER_AT(&sweeper->candidates, ProcessRef, sweeper->cursor));
    buffer_deinit(&sweeper->candidates);
    sweeper->finished = sweeper->begun;
    if (sweeper->wanted > sweeper->begun)
        task_wake(&service->scheduler, &sweeper->task);
    complete_waiters(sweeper, 0);
}

static bool list_until(Sweeper *sweeper, int64_t until)
{
    while (sweeper->listing && clock_now() < until) {
        const struct dirent *entry = readdir(sweeper->listing);

        if (entry) {
            list_one(sweeper, entry);
            continue;
        }
        closedir(sweeper->listing);
        sweeper->listing = NULL;
        prune_outsiders(sweeper->service);
    }
    return !sweeper->listing;
}

static bool examine_until(Sweeper *sweeper, int64_t until)
{
    while (sweeper->cursor < BUFFER_COUNT(&sweeper->candidates, ProcessRef) &&
           sweeper->reads < MAX_READS_AT_ONCE) {
        if (clock_now() >= until)
            return false;
        Process *process =
            tracker_resolve(&sweeper->service->tracker,
                            BUFFER_AT(&sweeper->candidates, ProcessRef, sweeper->cursor++));
        if (process)
            examine(sweeper, process);
    }
    return true;
}

static void sweep_step(void *data, int64_t until)
{
    Sweeper *sweeper = data;
    Service *service = sweeper->service;

    if (sweeper->finished == sweeper->wanted)
        return;
    service_sync(service);
    if (sweeper->begun == sweeper->finished)
        sweep_begin(sweeper);
    if (list_until(sweeper, until) && !sweeper->deadline) {
        sweeper->deadline = clock_now() + SWEEP_DEADLINE;
        sweeper->candidates = buffer_take(&service->tracker.candidates);
    }
    if (sweeper->listing || !examine_until(sweeper, until))
        task_wake(&service->scheduler, &sweeper->task);
    else if (sweeper->reads == 0 || pools_overdue(sweeper->deadline))
        sweep_finish(sweeper);
}

int64_t sweep_request(Service *service)
{
    Sweeper *sweeper = service->sweeper;
    bool running = sweeper->begun > sweeper->finished;

    if (!running && !needs_listing(sweeper) && service->tracker.candidates.size == 0)
        return 0;
    if (!running)
        task_wake(&service->scheduler, &sweeper->task);
    return sweeper->wanted = sweeper->begun + 1;
}

int64_t sweep_for_survey(Service *service)
{
    Sweeper *sweeper = service->sweeper;

    if (!sweeper->can_walk)
        return needs_listing(sweeper) ? sweep_request(service) : 0;
    return sweeper->repair;
}

void sweep_repair(Service *service)
{
    Sweeper *sweeper = service->sweeper;

    if (!service->tracker.rules && sweeper->can_walk)
        return;
    sweeper->repair = sweeper->begun + 1;
    sweep_request(service);
}

bool sweep_is_done(const Service *service, int64_t number)
{
    return number <= service->sweeper->finished;
}

bool sweep_was_thorough(const Service *service, int64_t number)
{
    return number <= service->sweeper->thorough;
}

void sweep_await(Service *service, int64_t number, Completion *done, void *data)
{
    if (service->stopping || sweep_is_done(service, number)) {
        done(data, service->stopping ? -ECANCELED : 0, NULL);
        return;
    }
    Waiter *waiter = xcalloc(sizeof(*waiter));
    *waiter = (Waiter){.number = number, .done = done, .data = data};
    DL_APPEND(service->sweeper->waiters, waiter);
}

void sweep_tick(Service *service, int64_t now)
{
    Sweeper *sweeper = service->sweeper;

    if (sweeper->begun > sweeper->finished && now >= sweeper->deadline)
        task_wake(&service->scheduler, &sweeper->task);
}

void sweep_init(Service *service)
{
    Sweeper *sweeper = service->sweeper = xcalloc(sizeof(*sweeper));

    sweeper->service = service;
    sweeper->task = (Task){.step = sweep_step, .data = sweeper};
    sweeper->can_walk = procfs_has_children();
}

void sweep_cancel(Service *service)
{
    complete_waiters(service->sweeper, -ECANCELED);
}

void sweep_deinit(Service *service)
{
    Sweeper *sweeper = service->sweeper;

    if (!sweeper)
        return;
    task_cancel(&service->scheduler, &sweeper->task);
    if (sweeper->listing)
        closedir(sweeper->listing);
    buffer_deinit(&sweeper->candidates);
    free(sweeper);
}
