#include "procd/jobs/lifecycle.h"

#include <stdlib.h>

#include "procd/base/log.h"
#include "procd/cgroup/manager.h"
#include "procd/driver/process.h"
#include "procd/jobs/enforce.h"
#include "procd/jobs/outcome.h"
#include "procd/track/marks.h"
#include "procd/track/proc-events.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"
#include "procd/track/signal-batch.h"

typedef struct Lifecycle {
    Subscriber subscriber;
    /* The ids of the families that are due for an update. */
    Buffer updates;
    Task task;
} Lifecycle;

typedef struct {
    Service *service;
    Family *family;
    Usage *ret_usage;
    Completion *done;
    void *data;
} FinalRefresh;

static void finish(Service *service, Family *family)
{
    family->final_tracking =
        family->cgroup.path ? TRACKING_CGROUP : monitor_tracking(service->monitor);
    handle_close(&family->counter_fd);
    marks_pass_to_parent(service->monitor, family);
    family_finish(&service->tracker, family, clock_now());
}

static void try_finish(Service *service, Family *family)
{
    Tracker *tracker = &service->tracker;

    family->rule_scan_needed =
        MAX(family->rule_scan_needed, rule_scan_after_last_gap(service->monitor));
    if (!rule_scan_is_done(service->monitor, family->rule_scan_needed)) {
        family_request_update(tracker, family);
        return;
    }
    if (family->alive == 0 && !family->cgroup.populated && !enforce_is_searching(service, family)) {
        family_set_state(tracker, family, FAMILY_EMPTY);
        if (orders_find(family, SIGKILL, ANY_SENDER))
            enforce_end_kill(service, family);
        if (family->orphaned && !family->end_reason)
            family_release(tracker, family, END_EMPTIED);
    }
    if (!family->end_reason || orders_find(family, SIGKILL, ANY_SENDER) ||
        orders_find(family, SIGCONT, ANY_SENDER) || signal_batches_need(service->monitor, family))
        return;
    rules_drop(tracker, family);
    if (cgroup_manager_release(family) && !outcome_is_pending(service, family))
        finish(service, family);
}

static void on_refreshed(void *data, int error, UNUSED const char *reason)
{
    CLEANUP(freep) FinalRefresh *final = data;
    Service *service = final->service;
    Family *family = final->family;

    if (final->ret_usage)
        *final->ret_usage = family->usage;
    family_end_op(&service->tracker, family);
    if (family->pending_ops) {
        family_request_update(&service->tracker, family);
    } else if (!error) {
        /* A fork that is still queued must not find its family finished. */
        proc_events_sync(service->monitor);
        try_finish(service, family);
    }
    complete(final->done, final->data, error, NULL);
}

static void on_scanned(void *data, UNUSED int error, UNUSED const char *reason)
{
    FinalRefresh *final = data;

    refresh_start(final->service->monitor, final->family->id, 0, on_refreshed, final);
}

static void final_refresh(FinalRefresh request)
{
    FinalRefresh *final = xcalloc(sizeof(*final));

    *final = request;
    final->family->pending_ops++;
    rule_scan_await(final->service->monitor, final->family->rule_scan_needed, on_scanned, final);
}

void lifecycle_release(Service *service, Family *family, EndReason reason, Usage *ret_usage,
                       Completion *done, void *data)
{
    Process *watcher = family->watcher;

    if (!family->end_reason)
        family_release(&service->tracker, family, reason);
    enforce_close_rules(service, family);
    if (watcher && !watcher->watched && !watcher->roots)
        monitor_unwatch_exit(service->monitor, watcher);
    if (watcher && !watcher->candidate)
        tracker_dismiss(&service->tracker, watcher);
    final_refresh((FinalRefresh){service, family, ret_usage, done, data});
}

void lifecycle_make_way(Service *service, pid_t root_pid)
{
    Family *family = family_find_by_root(&service->tracker, root_pid);

    if (!family || !family->guessed)
        return;
    family_release(&service->tracker, family, END_REFUSED);
    rules_drop(&service->tracker, family);
    family_request_update(&service->tracker, family);
}

static bool has_lost_watcher(const Family *family)
{
    return family->watcher_pid && !family->end_reason && !family->orphaned &&
           (!family->watcher || family->watcher->exited);
}

static void release_unwatched(Service *service, Family *family)
{
    if (family->guessed && !family->alive) {
        lifecycle_release(service, family, END_EMPTIED, NULL, NULL, NULL);
        return;
    }
    log_info("the watcher %d of family %d (%s) has died", family->watcher_pid, family->root_pid,
             family_name(family));
    service->caller = (Caller){family->watcher_pid, NO_UID, true};
    tracker_notify(&service->tracker,
                   (Notice){NOTICE_WATCHER_DIED, family, .pid = family->watcher_pid});
    if (family->kill_on_watcher_death)
        enforce_kill(service, family, family->registrant);
    else
        family->rule_scan_needed = rule_scan_for_family(service->monitor, family);
    lifecycle_release(service, family, END_WATCHER_DIED, NULL, NULL, NULL);
}

static void update(Service *service, Family *family)
{
    family->update = UPDATE_NONE;
    /* What the watcher has left in the adapter's queue comes first. */
    if (has_lost_watcher(family) &&
        (family->queued_records || (family->mark && service->tracker.queue_behind))) {
        family->update = UPDATE_POSTPONED;
        return;
    }
    if (has_lost_watcher(family)) {
        release_unwatched(service, family);
        return;
    }
    if (family->pending_ops) {
        family->update = UPDATE_POSTPONED;
        return;
    }
    if (!orders_are_delivered(family))
        enforce_watch(service, family);

    bool killed = orders_find(family, SIGKILL, ANY_SENDER);
    bool emptying = family->alive == 0 && (family->state != FAMILY_EMPTY || killed);
    bool leaving = family->end_reason ? !killed : family->orphaned && !family->alive;
    if (!emptying && !leaving)
        return;
    /* The last refresh is for the clients who watch, the history and the cgroup. */
    if (family->end_reason || family->orphaned || family->cgroup.path ||
        tracker_has_subscriber(&service->tracker, NOTICE_EMPTY) ||
        !rule_scan_is_done(service->monitor, family->rule_scan_needed))
        final_refresh((FinalRefresh){service, .family = family});
    else
        try_finish(service, family);
}

void lifecycle_update_families(Service *service, int64_t until)
{
    Lifecycle *lifecycle = service->lifecycle;
    size_t done = 0;

    proc_events_sync(service->monitor);
    for (size_t count = BUFFER_COUNT(&lifecycle->updates, int64_t);
         done < count && (done == 0 || clock_now() < until);) {
        Family *family =
            family_find(&service->tracker, BUFFER_AT(&lifecycle->updates, int64_t, done++));

        if (family)
            update(service, family);
    }
    buffer_drop_front(&lifecycle->updates, done * sizeof(int64_t));
    if (lifecycle->updates.size)
        task_wake(&lifecycle->task);
}

static void update_step(void *data, int64_t until)
{
    lifecycle_update_families(data, until);
}

static void on_notice(void *data, const Notice *notice)
{
    Service *service = data;

    if (notice->kind == NOTICE_UPDATE_REQUESTED) {
        BUFFER_PUSH(&service->lifecycle->updates, notice->family->id);
        task_wake(&service->lifecycle->task);
        return;
    }
    if (monitor_is_current(service->monitor))
        return;
    /* A child that has daemonized unseen can be all that is left. */
    for (Family *family = notice->family; family && family->alive == 0; family = family->parent) {
        int64_t scan = rule_scan_for_family(service->monitor, family);

        family->rule_scan_needed = MAX(family->rule_scan_needed, scan);
    }
}

void lifecycle_init(Service *service)
{
    Lifecycle *lifecycle = service->lifecycle = xcalloc(sizeof(*lifecycle));

    *lifecycle = (Lifecycle){
        .subscriber = {.kinds = NOTICE_BIT(NOTICE_UPDATE_REQUESTED) | NOTICE_BIT(NOTICE_EXIT),
                       .handler = on_notice,
                       .data = service},
        .task = {.step = update_step, .data = service},
    };
    tracker_subscribe(&service->tracker, &lifecycle->subscriber);
}

void lifecycle_deinit(Service *service)
{
    Lifecycle *lifecycle = service->lifecycle;

    tracker_unsubscribe(&service->tracker, &lifecycle->subscriber);
    task_cancel(&lifecycle->task);
    buffer_deinit(&lifecycle->updates);
    free(lifecycle);
}
