/* Each record is gone through twice. First, among the kernel's events and at its own time, for what
 * it says has happened: so a late registration holds from its root's birth. Then a task carries out
 * the orders. Both positions are saved with the families, so a successor repeats nothing. */
#include "procd/jobs/replay.h"

#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/driver/queue.h"
#include "procd/jobs/lifecycle.h"
#include "procd/jobs/rebuild.h"
#include "procd/jobs/register.h"
#include "procd/store/store.h"
#include "procd/track/identity.h"
#include "procd/track/marks.h"
#include "procd/track/proc-events.h"
#include "procd/track/rule-scan.h"

/* Being woken for each record would take the processor from its sender. */
#define REST (10 * MSEC)
/* Nobody waits for usage that was asked for this long ago. */
#define USAGE_EXPIRES (100 * MSEC)
#define READ_RECORDS 128

typedef struct Replay {
    Service *service;
    Publisher *publisher;
    Task task;
    Timer *timer;
    /* QueueRecord, of which the first has that number; and the next for the first pass. */
    Buffer records;
    int64_t first, seen;
    /* What had been seen when the timer was armed. */
    int64_t seen_before_rest;
    /* What is not saved with its family has to be done before its record counts as done. */
    bool awaits_operation;
    bool takes_snapshot, committing;
    int64_t committed;
} Replay;

static const QueueRecord *record_at(const Replay *replay, int64_t number)
{
    size_t index = (size_t)(number - replay->first);

    return index < BUFFER_COUNT(&replay->records, QueueRecord)
               ? &BUFFER_AT(&replay->records, QueueRecord, index)
               : NULL;
}

static bool is_well_formed(const QueueRecord *record)
{
    if (record->kind < QUEUE_REGISTER || record->kind >= QUEUE_KINDS || record->time <= 0 ||
        record->time > clock_now() || (uint64_t)(record->reaped.user | record->reaped.system) >> 53)
        return false;
    if (record->kind == QUEUE_ENVIRONMENT && (record->value < 1 || record->value > QUEUE_MARKERS))
        return false;
    if (record->kind == QUEUE_LOGIN && !memchr(record->login, '\0', sizeof(record->login)))
        return false;
    return record->kind == QUEUE_SNAPSHOT || mark_is_valid(record->mark);
}

/* If no event has been missed, whatever has the pid at this point among them is the root. */
static Process *find_followed_root(Replay *replay, const QueueRecord *record)
{
    Monitor *monitor = replay->service->monitor;
    Process *root = tracker_find(monitor->tracker, mark_root_pid(record->mark));

    return root && root->family && root->forked && !root->exited && !root->ending &&
                   root->seen <= record->time && !monitor->tracker->queue_behind &&
                   identity_knows_children(monitor, root)
               ? root
               : NULL;
}

/* By now the pid may be a stranger's. That only keeps the family registered for longer. */
static void find_watcher(Service *service, Family *family, pid_t pid)
{
    const Family *parent = family->parent;
    Search search = {0};
    Process *watcher = parent && parent->root_pid == pid ? parent->root
                       : pid > 0 ? identity_search(service->monitor, pid, &search)
                                 : NULL;

    if (search.unsure.pid == pid)
        watcher = tracker_resolve(&service->tracker, search.unsure);
    if (pid <= 0 || (!watcher && (search.error || search.unsure.pid)))
        return;
    family->watcher_pid = pid;
    family_set_watcher(&service->tracker, family, watcher);
}

static void register_family(Replay *replay, const QueueRecord *record)
{
    Service *service = replay->service;
    Tracker *tracker = &service->tracker;

    lifecycle_make_way(service, mark_root_pid(record->mark));
    Process *followed = find_followed_root(replay, record);
    Process *root = followed ? followed : marks_find_root(service->monitor, record->mark);
    Family *parent = family_find_by_mark(tracker, record->parent_mark);

    /* A family between the two may have no mark. */
    if (root && root->family && (!parent || family_contains(parent, root->family)))
        parent = root->family;
    if (!parent)
        parent = family_find(tracker, service->root_family_id);
    if (family_depth(parent) >= MAX_FAMILY_DEPTH) {
        log_warning("the adapter has registered a family that is nested too deeply");
        return;
    }
    Family *family = family_create(tracker, parent, mark_root_pid(record->mark),
                                   root ? root->sample.uid : NO_UID, ORIGIN_STOCK, 0, record->time);
    family->queued = true;
    family->snapshot_seconds = record->value;
    family_set_mark(tracker, family, record->mark);
    if (root && (!root->roots || root->roots->end_reason) && !root->is_daemon) {
        tracker_move_tree(tracker, root, family);
        family_set_root(tracker, family, root);
    }
    /* Only their marks can tell which processes are the family's. A root that could not be
     * identified may be in the part of /proc that polling has listed already. */
    if (!followed &&
        (service->monitor->source->reports_forks || (!root && procfs_clock(family->root_pid) >= 0)))
        monitor_start(service->monitor);
    else if (!followed)
        rule_scan_after_new_rule(service->monitor, family);
    marks_claim_noted(service->monitor, family);
    find_watcher(service, family, record->watcher);
    register_attach(service, family);
    register_announce(service, family);
}

/* Behind a backlog, an account's rule claims nothing until the family's end is known. */
static void retry_login_rule(Service *service, const Family *family)
{
    const Rule *rule;

    LL_FOREACH (family->rules, rule)
        if (rule->key.kind == RULE_LOGIN && service->tracker.queue_behind)
            rule_scan_after_new_rule(service->monitor, family);
}

static void note_end(Service *service, Family *family, int64_t time)
{
    family->ended_at = time;
    family_changed(&service->tracker, family);
    retry_login_rule(service, family);
}

/* A successor can have found the root by its mark before it came to the registration. */
static void confirm_family(Service *service, Family *family, const QueueRecord *record)
{
    family->guessed = false;
    family->queued = true;
    family->watcher_pid = 0;
    family_set_watcher(&service->tracker, family, NULL);
    find_watcher(service, family, record->watcher);
    monitor_watch_exit(service->monitor, family->watcher);
    family_changed(&service->tracker, family);
}

static void note_record(Replay *replay, const QueueRecord *record, bool is_new)
{
    Tracker *tracker = &replay->service->tracker;

    if (record->kind == QUEUE_REGISTER && is_new && !family_find_by_mark(tracker, record->mark))
        register_family(replay, record);
    Family *top = family_find_by_mark(tracker, record->mark);
    if (!top)
        return;
    if (record->kind == QUEUE_REGISTER && top->guessed && !top->end_reason)
        confirm_family(replay->service, top, record);
    top->queued_records++;
    if (cpu_advance(&top->parent_reaped, record->reaped)) {
        top->parent_reaped_at = record->counts_all ? INT64_MAX : record->time;
        family_changed(tracker, top);
    }
    if (record->kind == QUEUE_REAPED) {
        /* Whatever has the pid now has only inherited the mark. */
        if (top->root && !top->root->forked && !top->root->exited &&
            procfs_clock(top->root_pid) >= 0)
            family_drop_root(tracker, top);
        top->root_status = record->value;
        top->uid = record->uid;
        top->owner_unsure = false;
        family_changed(tracker, top);
    }
    /* The account's next job may have started by the time that this is carried out. */
    if (record->kind == QUEUE_KILL)
        FAMILY_FOREACH (tracker, top, family)
            if (!family->end_reason || !family->ended_at)
                note_end(replay->service, family, record->time);
    if (record->kind == QUEUE_UNREGISTER && !top->ended_at)
        note_end(replay->service, top, record->time);
}

static void catch_up(Service *service)
{
    Tracker *tracker = &service->tracker;

    if (!tracker->queue_behind)
        return;
    FAMILY_FOREACH (tracker, (Family *)NULL, family) {
        retry_login_rule(service, family);
        if (family->update == UPDATE_POSTPONED)
            family_request_update(tracker, family);
    }
    tracker->queue_behind = false;
}

static void note_records(void *data, int64_t time)
{
    Replay *replay = data;
    Tracker *tracker = &replay->service->tracker;

    while (replay->seen - tracker->queue_done < queue_most_ahead()) {
        if (!record_at(replay, replay->seen) && queue_has_news())
            queue_read(replay->seen, READ_RECORDS, &replay->records);
        const QueueRecord *record = record_at(replay, replay->seen);
        if (!record) {
            catch_up(replay->service);
            marks_forget_noted(replay->service->monitor);
            return;
        }
        if (!is_well_formed(record))
            ((QueueRecord *)record)->kind = 0;
        else if (record->time > time)
            return;
        else
            note_record(replay, record, replay->seen >= tracker->queue_registered);
        replay->seen++;
        tracker->queue_registered = MAX(tracker->queue_registered, replay->seen);
        task_wake(&replay->task);
    }
    tracker->queue_behind = true;
}

static void end_record(Replay *replay)
{
    Tracker *tracker = &replay->service->tracker;
    const QueueRecord *record = record_at(replay, tracker->queue_done++);
    Family *family = record->kind ? family_find_by_mark(tracker, record->mark) : NULL;

    if (family && family->queued_records > 0 && --family->queued_records == 0 &&
        (family->update == UPDATE_POSTPONED || !family->alive))
        family_request_update(tracker, family);
}

static void on_carried_out(void *data, UNUSED int error, UNUSED const char *reason)
{
    Replay *replay = data;

    if (replay->service->stopping)
        return;
    replay->awaits_operation = false;
    end_record(replay);
    task_wake(&replay->task);
}

static void on_snapshot(void *data, UNUSED int error, UNUSED const char *reason)
{
    ((Replay *)data)->takes_snapshot = false;
}

static void carry_out(Replay *replay, Family *family, const QueueRecord *record)
{
    Service *service = replay->service;

    /* Only the daemon that registered a family knows its mark. */
    service->caller = (Caller){family->watcher_pid, .uid = NO_UID};
    switch (record->kind) {
    case QUEUE_REGISTER:
        if (service->settings->cgroup_jobs)
            operation_track_cgroup(service, family,
                                   &(Placement){.limits = {UNKNOWN, UNKNOWN, UNKNOWN}}, NULL, NULL);
        break;
    case QUEUE_ENVIRONMENT:
        operation_add_rule(service, family, RULE_ENVIRONMENT, record->markers,
                           (size_t)record->value);
        break;
    case QUEUE_LOGIN:
        replay->awaits_operation = true;
        operation_track_login(service, family, record->login, 0, on_carried_out, replay);
        break;
    case QUEUE_SIGNAL:
        replay->awaits_operation = true;
        operation_signal(service, family, record->value, true, 0, on_carried_out, replay);
        break;
    case QUEUE_SUSPEND:
        operation_suspend(service, family, 0, NULL, NULL);
        break;
    case QUEUE_CONTINUE:
        operation_continue(service, family, 0, NULL, NULL);
        break;
    case QUEUE_KILL:
        operation_kill(service, family, 0, false, NULL, NULL);
        break;
    case QUEUE_UNREGISTER:
        operation_unregister(service, family, NULL, NULL, NULL);
        break;
    case QUEUE_USAGE:
        if (clock_now() - record->time < USAGE_EXPIRES)
            publisher_measure(replay->publisher, family);
        break;
    default:
        break;
    }
}

static void carry_out_next(Replay *replay)
{
    Tracker *tracker = &replay->service->tracker;
    /* A copy, since an operation may take in events, and with them more records. */
    QueueRecord record = *record_at(replay, tracker->queue_done);
    Family *family = family_find_by_mark(tracker, record.mark);

    replay->service->monitor->active_at = clock_now();
    if (!record.kind) {
        health.bad_requests++;
        log_warning("the adapter's queue has a record that makes no sense");
    } else if (record.kind == QUEUE_SNAPSHOT && !replay->takes_snapshot) {
        replay->takes_snapshot = true;
        operation_snapshot(replay->service, on_snapshot, replay);
    } else if (family && !family->end_reason) {
        carry_out(replay, family, &record);
    }
    if (!replay->awaits_operation)
        end_record(replay);
}

static void on_committed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Replay *replay = data;

    replay->committing = false;
    if (replay->service->stopping)
        return;
    queue_report_done(replay->committed);
    /* While saving fails, the queue holds the only record, for as long as it has room to spare. */
    if (!store_has_given_up(replay->service->store) ||
        replay->committed - queue_first_unreleased() > QUEUE_MAX_RECORDS / 2)
        queue_release(replay->committed);
    if (replay->committed < replay->service->tracker.queue_done)
        task_wake(&replay->task);
}

static void replay_step(void *data, int64_t until)
{
    Replay *replay = data;
    Tracker *tracker = &replay->service->tracker;

    proc_events_sync(replay->service->monitor);
    task_cancel(&replay->task);
    if (rebuild_is_running(replay->service))
        return;
    while (!replay->awaits_operation && tracker->queue_done < replay->seen) {
        carry_out_next(replay);
        if (clock_now() >= until) {
            task_wake(&replay->task);
            break;
        }
    }
    buffer_drop_front(&replay->records,
                      (size_t)(tracker->queue_done - replay->first) * sizeof(QueueRecord));
    replay->first = tracker->queue_done;
    if (tracker->queue_behind && !replay->awaits_operation)
        task_wake(&replay->task);
    if (replay->committing || replay->committed == tracker->queue_done)
        return;
    replay->committing = true;
    replay->committed = tracker->queue_done;
    service_commit(replay->service, on_committed, replay);
}

/* While records keep coming, the timer is the only wake-up. */
static void on_ready(void *data)
{
    Replay *replay = data;

    if (queue_has_news() || record_at(replay, replay->seen))
        proc_events_sync(replay->service->monitor);
    if (replay->seen > replay->seen_before_rest || record_at(replay, replay->seen) ||
        !queue_sleep())
        timer_arm(replay->timer, REST);
    replay->seen_before_rest = replay->seen;
}

static void on_rebuilt(void *data, int error, UNUSED const char *reason)
{
    if (!error)
        task_wake(&((Replay *)data)->task);
}

void replay_init(Service *service)
{
    Tracker *tracker = &service->tracker;
    Replay *replay = xcalloc(sizeof(*replay));
    int64_t id = queue_attach(on_ready, replay);

    if (!id) {
        free(replay);
        return;
    }
    if (id != tracker->queue_id || tracker->queue_done > queue_count_records())
        tracker->queue_done = tracker->queue_registered = 0;
    tracker->queue_id = id;
    tracker->queue_done = MAX(tracker->queue_done, queue_first_unreleased());
    *replay = (Replay){service,
                       publisher_new(service),
                       {replay_step, .data = replay},
                       timer_new(on_ready, replay),
                       .first = tracker->queue_done,
                       .seen = tracker->queue_done,
                       .committed = queue_first_unreleased()};
    service->replay = service->monitor->before_events_data = replay;
    service->monitor->before_events = note_records;
    timer_arm(replay->timer, 0);
    service_await_rebuild(service, on_rebuilt, replay);
}

void replay_tick(Service *service)
{
    if (!service->replay)
        return;
    queue_tick(service_is_quiet(service) ? SERVICE_QUIET_TICK : 0);
    on_ready(service->replay);
    publisher_tick(service->replay->publisher);
}

QueueBacklog service_queue_backlog(const Service *service)
{
    int64_t done = service->tracker.queue_done;
    const QueueRecord *oldest = service->replay ? record_at(service->replay, done) : NULL;

    if (!service->replay)
        return (QueueBacklog){UNKNOWN, UNKNOWN};
    return (QueueBacklog){MAX(queue_count_records() - done, 0),
                          oldest && is_well_formed(oldest) ? clock_now() - oldest->time : 0};
}

void replay_stop(Service *service)
{
    service->monitor->before_events = NULL;
}

void replay_deinit(Service *service)
{
    Replay *replay = service->replay;

    if (!replay)
        return;
    publisher_free(replay->publisher);
    task_cancel(&replay->task);
    timer_free(replay->timer);
    buffer_deinit(&replay->records);
    free(replay);
}
