#include "procd/track/rule-scan.h"

#include <errno.h>
#include <stdlib.h>

#include "procd/base/log.h"
#include "procd/model/rules.h"
#include "procd/track/identity.h"
#include "procd/track/listing.h"
#include "procd/track/marks.h"
#include "procd/track/proc-events.h"
#include "procd/track/proc-read.h"
#include "procd/track/refresh.h"

#define SCAN_DEADLINE (300 * MSEC)
/* A process this young may have yet to change its user or to exec, so it stays a candidate. */
#define YOUTH (2 * SEC)
#define MAX_READS_AT_ONCE 128

typedef struct RuleScan {
    Monitor *monitor;
    Task task;
    /* Numbers of scans. One is running while begun exceeds finished. */
    int64_t wanted, begun, finished, thorough;
    /* The scan that follows the last gap in the events. */
    int64_t after_gap;
    /* The earliest registration of a family with a new rule, by time and by sequence number; or
     * INT64_MAX. */
    int64_t new_rule_time, new_rule_sequence;
    /* The next listing has to cover what was born since this time. */
    int64_t list_since;
    bool can_walk;
    Waiters waiters;

    /* Of the scan that is running. */
    Listing listing;
    /* ProcessRef; the ids of the families that have claimed any. */
    Buffer candidates, claimants;
    size_t cursor;
    int reads;
    int64_t deadline, missed_parents;
    bool failed, listing_failed;
} RuleScan;

static bool needs_listing(const RuleScan *scan)
{
    const Tracker *tracker = scan->monitor->tracker;

    if (scan->after_gap > scan->thorough || scan->listing_failed ||
        scan->new_rule_time <= tracker->untracked_birth)
        return true;
    return !scan->monitor->source->reports_forks &&
           (tracker->rules || tracker->by_mark || !scan->can_walk);
}

/* When polling, nonmembers are remembered so that each is read only once. A listing can omit a
 * living process, which then is merely found again. */
static void prune_nonmembers(Monitor *monitor)
{
    Process *process, *next;

    HASH_ITER (hh, monitor->tracker->processes, process, next) {
        bool listed = process->listed;

        process->listed = false;
        if (process->family || process->watched)
            continue;
        if (process->is_daemon || process->candidate) {
            if (!listed)
                identity_verify(monitor, process);
        } else if (!listed || monitor->source->reports_forks) {
            tracker_dismiss(monitor->tracker, process);
        }
    }
}

static void note_claimant(RuleScan *scan, const Family *family)
{
    BUFFER_FOREACH (&scan->claimants, int64_t, id)
        if (*id == family->id)
            return;
    BUFFER_PUSH(&scan->claimants, family->id);
}

static void on_inputs(void *data, Process *process, const ProcReading *answer)
{
    RuleScan *scan = data;

    if (scan->monitor->stopping)
        return;
    if (--scan->reads == 0 || scan->reads == MAX_READS_AT_ONCE / 2)
        task_wake(&scan->task);
    if (!process)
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
    Family *family = rules_match(scan->monitor->tracker, process, &inputs);
    if (family == process->family)
        return;
    log_debug("a rule of family %d claims process %d", family->root_pid, process->pid);
    tracker_move_tree(scan->monitor->tracker, process, family);
    /* It may have the mark of a subfamily as well. */
    marks_examine(scan->monitor, process);
    note_claimant(scan, family);
}

static void examine(RuleScan *scan, Process *process)
{
    Monitor *monitor = scan->monitor;
    int64_t clock = procfs_clock(process->pid);
    bool claimable = clock >= 0 && rules_could_claim(monitor->tracker, process);
    bool due = clock != process->examined_clock && !process->examined_mature;

    process->candidate = false;
    if (claimable && due && !process->stuck_since) {
        scan->reads++;
        proc_read(monitor, process, READ_RULE_INPUTS, on_inputs, scan);
    }
    /* It stays a candidate until the read has succeeded. */
    if (claimable && (due || clock_now() - process->seen < YOUTH))
        tracker_nominate(monitor->tracker, process);
    else if (monitor->source->reports_forks || clock < 0)
        tracker_dismiss(monitor->tracker, process);
}

/* The table of processes is in the order of their sequence numbers. */
static void nominate_again(Tracker *tracker, int64_t since)
{
    const UT_hash_table *table = tracker->processes ? tracker->processes->hh.tbl : NULL;

    for (Process *process = table ? ELMT_FROM_HH(table, table->tail) : NULL;
         process && process->serial > since; process = process->hh.prev) {
        process->examined_clock = UNKNOWN;
        process->examined_mature = false;
        tracker_nominate(tracker, process);
    }
}

static void rule_scan_begin(RuleScan *scan)
{
    bool lists = needs_listing(scan);

    scan->begun++;
    scan->cursor = 0;
    scan->deadline = 0;
    scan->missed_parents = scan->monitor->tracker->missed_parents;
    scan->failed = false;
    if (!scan->listing_failed)
        scan->list_since = INT64_MAX;
    if (scan->after_gap > scan->thorough)
        scan->list_since = 0;
    if (scan->new_rule_time <= scan->monitor->tracker->untracked_birth)
        scan->list_since = MIN(scan->list_since, scan->new_rule_time);
    scan->listing_failed = lists && !listing_begin(&scan->listing, scan->list_since);
    if (scan->listing_failed) {
        log_warning("cannot list /proc: %m");
        return;
    }
    nominate_again(scan->monitor->tracker, scan->new_rule_sequence);
    scan->new_rule_time = scan->new_rule_sequence = INT64_MAX;
}

static void rule_scan_finish(RuleScan *scan)
{
    Tracker *tracker = scan->monitor->tracker;

    for (size_t i = 0; i < BUFFER_COUNT(&scan->candidates, ProcessRef); i++) {
        ProcessRef ref = BUFFER_AT(&scan->candidates, ProcessRef, i);
        const Process *process = tracker_resolve(tracker, ref);

        /* What the deadline cut off waits for the next scan. */
        if (i >= scan->cursor)
            BUFFER_PUSH(&tracker->candidates, ref);
        else if (process && process->candidate && process->examined_clock == UNKNOWN &&
                 !process->stuck_since && !process->exited && procfs_clock(ref.pid) >= 0)
            scan->failed = true;
    }
    scan->failed |= tracker->missed_parents != scan->missed_parents;
    if (scan->reads == 0 && !scan->failed && !scan->listing_failed)
        scan->thorough = scan->begun;
    buffer_deinit(&scan->candidates);
    scan->finished = scan->begun;
    if (scan->wanted > scan->begun)
        task_wake(&scan->task);
    waiters_complete(&scan->waiters, scan->finished, 0);
}

static bool list_until(RuleScan *scan, int64_t until)
{
    while (scan->listing.open && clock_now() < until) {
        pid_t pid;
        uint32_t proc_inode;

        if (!listing_next(&scan->listing, &pid, &proc_inode)) {
            listing_end(&scan->listing, !scan->listing_failed);
            if (scan->listing.is_whole || scan->monitor->source->reports_forks)
                prune_nonmembers(scan->monitor);
            break;
        }
        Process *known = tracker_find(scan->monitor->tracker, pid);
        Search search = {.is_repeatable = true};
        if (!known || known->proc_inode != proc_inode)
            known = identity_search(scan->monitor, pid, &search);
        /* A stuck process holds up the scan only if it hides a whole family. */
        const Process *stuck =
            search.error ? NULL : tracker_resolve(scan->monitor->tracker, search.unsure);
        scan->listing_failed |=
            search.error || (stuck && marks_lead_below(scan->monitor, pid, stuck->family));
        if (!known)
            continue;
        const Family *before = known->family;
        known->listed = true;
        scan->listing_failed |= marks_examine(scan->monitor, known) < 0;
        if (known->family != before)
            note_claimant(scan, known->family);
    }
    return !scan->listing.open;
}

static bool examine_until(RuleScan *scan, int64_t until)
{
    while (scan->cursor < BUFFER_COUNT(&scan->candidates, ProcessRef) &&
           scan->reads < MAX_READS_AT_ONCE) {
        if (clock_now() >= until)
            return false;
        Process *process = tracker_resolve(
            scan->monitor->tracker, BUFFER_AT(&scan->candidates, ProcessRef, scan->cursor++));
        if (process)
            examine(scan, process);
    }
    return true;
}

/* Those that were claimed may have children that nobody has met. */
static void walk_claimants(RuleScan *scan)
{
    CLEANUP(buffer_deinit) Buffer claimants = buffer_take(&scan->claimants);

    BUFFER_FOREACH (&claimants, int64_t, id)
        refresh_start(scan->monitor, *id, REFRESH_MEMBERS_ONLY | REFRESH_UNSEEN, NULL, NULL);
}

static void rule_scan_step(void *data, int64_t until)
{
    RuleScan *scan = data;

    proc_events_sync(scan->monitor);
    if (scan->finished < scan->wanted && scan->begun == scan->finished)
        rule_scan_begin(scan);
    if (scan->begun > scan->finished) {
        if (list_until(scan, until) && !scan->deadline) {
            scan->deadline = clock_now() + SCAN_DEADLINE;
            scan->candidates = buffer_take(&scan->monitor->tracker->candidates);
        }
        if (scan->listing.open || !examine_until(scan, until))
            task_wake(&scan->task);
        else if (scan->reads == 0 || pools_overdue(scan->deadline))
            rule_scan_finish(scan);
    }
    if (scan->begun == scan->finished)
        walk_claimants(scan);
}

int64_t rule_scan_request(Monitor *monitor)
{
    RuleScan *scan = monitor->scan;
    bool running = scan->begun > scan->finished;

    if (monitor->stopping ||
        (!running && !needs_listing(scan) && !monitor->tracker->candidates.size &&
         scan->new_rule_sequence >= monitor->tracker->sequence))
        return 0;
    if (!running)
        task_wake(&scan->task);
    return scan->wanted = scan->begun + 1;
}

int64_t rule_scan_for_family(Monitor *monitor, const Family *family)
{
    bool could_add = family->rules || family->rules_below || needs_listing(monitor->scan);

    return could_add ? rule_scan_request(monitor) : 0;
}

int64_t rule_scan_after_last_gap(const Monitor *monitor)
{
    return monitor->scan->after_gap;
}

int64_t rule_scan_for_refresh(Monitor *monitor)
{
    if (monitor->scan->can_walk)
        return monitor->scan->after_gap;
    return needs_listing(monitor->scan) ? rule_scan_request(monitor) : 0;
}

void rule_scan_after_gap(Monitor *monitor)
{
    RuleScan *scan = monitor->scan;

    if (!monitor->tracker->rules && !monitor->tracker->by_mark && scan->can_walk)
        return;
    scan->after_gap = scan->begun + 1;
    rule_scan_request(monitor);
}

void rule_scan_after_new_rule(Monitor *monitor, const Family *family)
{
    RuleScan *scan = monitor->scan;

    scan->new_rule_time = MIN(scan->new_rule_time, family->registered_at);
    scan->new_rule_sequence = MIN(scan->new_rule_sequence, family->sequence);
    /* Otherwise the process is in the table, and can wait for the next scan that is asked for. */
    if (monitor->source->reports_forks && needs_listing(scan))
        rule_scan_request(monitor);
}

bool rule_scan_is_done(const Monitor *monitor, int64_t number)
{
    return number <= monitor->scan->finished;
}

bool rule_scan_was_thorough(const Monitor *monitor, int64_t number)
{
    return number <= monitor->scan->thorough;
}

void rule_scan_await(Monitor *monitor, int64_t number, Completion *done, void *data)
{
    if (monitor->stopping || rule_scan_is_done(monitor, number))
        complete(done, data, monitor->stopping ? -ECANCELED : 0, NULL);
    else
        waiters_add(&monitor->scan->waiters, number, done, data);
}

void rule_scan_tick(Monitor *monitor, int64_t now)
{
    RuleScan *scan = monitor->scan;

    if (scan->begun > scan->finished && now >= scan->deadline)
        task_wake(&scan->task);
}

void rule_scan_init(Monitor *monitor)
{
    RuleScan *scan = monitor->scan = xcalloc(sizeof(*scan));

    *scan = (RuleScan){.monitor = monitor,
                       .task = {.step = rule_scan_step, .data = scan},
                       .new_rule_time = INT64_MAX,
                       .new_rule_sequence = INT64_MAX,
                       .can_walk = procfs_has_children()};
    listing_init(&scan->listing);
}

void rule_scan_cancel(Monitor *monitor)
{
    waiters_complete(&monitor->scan->waiters, INT64_MAX, -ECANCELED);
}

void rule_scan_deinit(Monitor *monitor)
{
    RuleScan *scan = monitor->scan;

    task_cancel(&scan->task);
    if (scan->listing.open)
        listing_end(&scan->listing, false);
    buffer_deinit(&scan->candidates);
    buffer_deinit(&scan->claimants);
    free(scan);
}
