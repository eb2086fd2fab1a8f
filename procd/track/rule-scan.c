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

struct RuleScan {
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

static bool needs_listing(const RuleScan *scan)
{
    const Service *service = scan->service;

    if (scan->repair > scan->finished)
        return true;
    return !service->follower && (service->tracker.rules || !scan->can_walk);
}

static void list_one(RuleScan *scan, const struct dirent *entry)
{
    pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
    Process *known = tracker_find(&scan->service->tracker, pid);

    if (known && (known->family || known->proc_inode == (uint32_t)entry->d_ino))
        known->listed = true;
    else if (pid > 0)
        identity_pid(scan->service, pid);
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
        if (process->is_daemon || process->candidate) {
            if (!listed)
                identity_verify(service, process);
        } else if (!listed || service->follower) {
            tracker_dismiss(&service->tracker, process);
        }
    }
}

static void on_inputs(void *data, Process *process, const ProcReading *answer)
{
    RuleScan *scan = data;
    Service *service = scan->service;

    if (--scan->reads == 0 || scan->reads == MAX_READS_AT_ONCE / 2)
        task_wake(&service->scheduler, &scan->task);
    if (!process || service->stopping)
        return;

    process->examined_clock = answer->clock;
    process->examined_mature = clock_now() - process->seen >= YOUTH;

    int64_t tick = procfs_tick_usec();
    RuleInputs inputs = {.born = process->forked ? process->seen : answer->stat.start_ticks * tick,
                         .slack = process->forked ? 0 : tick,
                         .real_uid = answer->real_uid,
                         .effective_uid = answer->effective_uid,
                         .groups = answer->values,
                         .n_groups = answer->n_groups,
                         .markers = answer->values + answer->n_groups,
                         .n_markers = answer->n_markers};
    Family *family = rules_match(&service->tracker, process, &inputs);
    if (family == process->family)
        return;
    log_debug("a rule of family %d claims process %d", family->root_pid, process->pid);
    tracker_move_tree(&service->tracker, process, family);

    ProcessRef ref = process_ref(process);
    refresh_processes(service, &ref, 1, complete_nothing, NULL);
}

static void examine(RuleScan *scan, Process *process)
{
    Service *service = scan->service;
    Tracker *tracker = &service->tracker;
    int64_t clock = procfs_clock(process->pid);
    bool claimable = clock >= 0 && rules_could_claim(tracker, process);
    bool due = clock != process->examined_clock && !process->examined_mature;

    process->candidate = false;
    if (claimable && due && !process->stuck_since) {
        scan->reads++;
        proc_read(service, process, READ_RULE_INPUTS, on_inputs, scan);
    }
    /* It stays a candidate until the read has succeeded. */
    if (claimable && (due || clock_now() - process->seen < YOUTH))
        tracker_nominate(tracker, process);
    else if (service->follower || clock < 0)
        tracker_dismiss(tracker, process);
}

static void complete_waiters(RuleScan *scan, int error)
{
    while (scan->waiters) {
        Waiter *waiter = scan->waiters;

        /* They are in order, but for those who wait for a sweep that was asked for earlier. */
        while (waiter && !error && waiter->number > scan->finished)
            waiter = waiter->next;
        if (!waiter)
            return;
        DL_DELETE(scan->waiters, waiter);
        waiter->done(waiter->data, error, NULL);
        free(waiter);
    }
}

static void rule_scan_begin(RuleScan *scan)
{
    scan->begun++;
    scan->cursor = 0;
    scan->deadline = 0;
    if (!needs_listing(scan))
        return;
    scan->listing = opendir(procfs_root());
    if (!scan->listing)
        log_warning("cannot list %s: %m", procfs_root());
}

static void rule_scan_finish(RuleScan *scan)
{
    Service *service = scan->service;

    if (scan->reads == 0)
        scan->thorough = scan->begun;
    /* What the deadline cut off waits for the next one. */
    for (; scan->cursor < BUFFER_COUNT(&scan->candidates, ProcessRef); scan->cursor++)
        BUFFER_PUSH(&service->tracker.candidates,
                    BUFFER_AT(&scan->candidates, ProcessRef, scan->cursor));
    buffer_deinit(&scan->candidates);
    scan->finished = scan->begun;
    if (scan->wanted > scan->begun)
        task_wake(&service->scheduler, &scan->task);
    complete_waiters(scan, 0);
}

static bool list_until(RuleScan *scan, int64_t until)
{
    while (scan->listing && clock_now() < until) {
        const struct dirent *entry = readdir(scan->listing);

        if (entry) {
            list_one(scan, entry);
            continue;
        }
        closedir(scan->listing);
        scan->listing = NULL;
        prune_outsiders(scan->service);
    }
    return !scan->listing;
}

static bool examine_until(RuleScan *scan, int64_t until)
{
    while (scan->cursor < BUFFER_COUNT(&scan->candidates, ProcessRef) &&
           scan->reads < MAX_READS_AT_ONCE) {
        if (clock_now() >= until)
            return false;
        Process *process = tracker_resolve(
            &scan->service->tracker, BUFFER_AT(&scan->candidates, ProcessRef, scan->cursor++));
        if (process)
            examine(scan, process);
    }
    return true;
}

static void rule_scan_step(void *data, int64_t until)
{
    RuleScan *scan = data;
    Service *service = scan->service;

    if (scan->finished == scan->wanted)
        return;
    service_sync(service);
    if (scan->begun == scan->finished)
        rule_scan_begin(scan);
    if (list_until(scan, until) && !scan->deadline) {
        scan->deadline = clock_now() + SWEEP_DEADLINE;
        scan->candidates = buffer_take(&service->tracker.candidates);
    }
    if (scan->listing || !examine_until(scan, until))
        task_wake(&service->scheduler, &scan->task);
    else if (scan->reads == 0 || pools_overdue(scan->deadline))
        rule_scan_finish(scan);
}

int64_t rule_scan_request(Service *service)
{
    RuleScan *scan = service->scan;
    bool running = scan->begun > scan->finished;

    if (!running && !needs_listing(scan) && service->tracker.candidates.size == 0)
        return 0;
    if (!running)
        task_wake(&service->scheduler, &scan->task);
    return scan->wanted = scan->begun + 1;
}

int64_t rule_scan_for_refresh(Service *service)
{
    RuleScan *scan = service->scan;

    if (!scan->can_walk)
        return needs_listing(scan) ? rule_scan_request(service) : 0;
    return scan->repair;
}

void rule_scan_repair(Service *service)
{
    RuleScan *scan = service->scan;

    if (!service->tracker.rules && scan->can_walk)
        return;
    scan->repair = scan->begun + 1;
    rule_scan_request(service);
}

bool rule_scan_is_done(const Service *service, int64_t number)
{
    return number <= service->scan->finished;
}

bool rule_scan_was_thorough(const Service *service, int64_t number)
{
    return number <= service->scan->thorough;
}

void rule_scan_await(Service *service, int64_t number, Completion *done, void *data)
{
    if (service->stopping || rule_scan_is_done(service, number)) {
        done(data, service->stopping ? -ECANCELED : 0, NULL);
        return;
    }
    Waiter *waiter = xcalloc(sizeof(*waiter));
    *waiter = (Waiter){.number = number, .done = done, .data = data};
    DL_APPEND(service->scan->waiters, waiter);
}

void rule_scan_tick(Service *service, int64_t now)
{
    RuleScan *scan = service->scan;

    if (scan->begun > scan->finished && now >= scan->deadline)
        task_wake(&service->scheduler, &scan->task);
}

void rule_scan_init(Service *service)
{
    RuleScan *scan = service->scan = xcalloc(sizeof(*scan));

    scan->service = service;
    scan->task = (Task){.step = rule_scan_step, .data = scan};
    scan->can_walk = procfs_has_children();
}

void rule_scan_cancel(Service *service)
{
    complete_waiters(service->scan, -ECANCELED);
}

void rule_scan_deinit(Service *service)
{
    RuleScan *scan = service->scan;

    if (!scan)
        return;
    task_cancel(&service->scheduler, &scan->task);
    if (scan->listing)
        closedir(scan->listing);
    buffer_deinit(&scan->candidates);
    free(scan);
}
