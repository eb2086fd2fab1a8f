/* Starts and stops the monitor's parts, and refreshes all families from time to time. */
#include "procd/track/monitor.h"

#include <stdlib.h>

#include "procd/base/health.h"
#include "procd/model/account.h"
#include "procd/track/identity.h"
#include "procd/track/marks.h"
#include "procd/track/memory-scan.h"
#include "procd/track/proc-events.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"
#include "procd/track/signal-batch.h"

/* With exit records, the periodic refresh is only for the jobs' series and for stuck processes. On
 * a crowded node it rests this long for each process, which bounds its share of a core. */
#define REST_PER_PROCESS (2 * MSEC)
#define BUSY_RATE (10 * MSEC)
#define READ_TIMEOUT (100 * MSEC)
#define READS_AHEAD 32

static void on_scanned(void *data, int error, UNUSED const char *reason)
{
    Monitor *monitor = data;
    Tracker *tracker = monitor->tracker;
    int64_t period = monitor->settings->poll_interval;

    if (error)
        return;
    if (tracker->exit_records)
        period = MAX(period, HASH_COUNT(tracker->processes) * REST_PER_PROCESS);
    FAMILY_FOREACH (tracker, (Family *)NULL, family) {
        if (family->snapshot_seconds > 0)
            period = MIN(period, family->snapshot_seconds * SEC);
        if (family->usage.cpu_rate > BUSY_RATE)
            monitor->active_at = clock_now();
        family_request_update(tracker, family);
    }
    monitor->refreshing = false;
    monitor->rescan_pending = monitor->refresh_again;
    timer_arm(monitor->timer, monitor->refresh_again ? 0 : period);
}

static void on_refreshed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Monitor *monitor = data;

    if (!monitor->tracker->exit_records)
        account_age(monitor->tracker);
    rule_scan_await(monitor, rule_scan_request(monitor), on_scanned, monitor);
}

static void on_timer(void *data)
{
    Monitor *monitor = data;

    proc_events_sync(monitor);
    if (monitor->refreshing)
        return;
    monitor->refreshing = true;
    monitor->refresh_again = false;
    refresh_start(monitor, 0, REFRESH_PERIODIC, on_refreshed, monitor);
}

void monitor_start(Monitor *monitor)
{
    monitor->rescan_pending = monitor->refresh_again = true;
    monitor->tracker->untracked_birth = monitor->active_at = clock_now();
    rule_scan_after_gap(monitor);
    timer_arm(monitor->timer, 0);
}

static void note_root_status(Monitor *monitor, const Process *process)
{
    Family *family = process->roots;

    if (!family || family->root_status != UNKNOWN || !monitor->source->exit_status)
        return;
    family->root_status = monitor->source->exit_status(process->pid);
    family_changed(monitor->tracker, family);
}

static void on_notice(void *data, const Notice *notice)
{
    if (notice->kind == NOTICE_FORGOTTEN) {
        note_root_status(data, notice->process);
        monitor_unwatch_exit(data, notice->process);
        return;
    }
    health.rescans++;
    monitor_start(data);
}

void monitor_watch_exit(Monitor *monitor, Process *process)
{
    if (!monitor->source->watch_exit || !process || process->exited)
        return;
    monitor->source->watch_exit(process->pid, true);
    if (identity_verify(monitor, process) != IDENTITY_SURE)
        monitor_unwatch_exit(monitor, process);
}

void monitor_unwatch_exit(Monitor *monitor, const Process *process)
{
    if (monitor->source->watch_exit)
        monitor->source->watch_exit(process->pid, false);
}

Tracking monitor_tracking(const Monitor *monitor)
{
    return monitor->source->reports_forks ? TRACKING_EVENTS : TRACKING_POLLING;
}

void monitor_tick(Monitor *monitor, int64_t now)
{
    refreshes_tick(monitor, now);
    rule_scan_tick(monitor, now);
    signal_batches_tick(monitor);
    memory_scan_tick(monitor);
}

Monitor *monitor_new(const Settings *settings, Tracker *tracker, char **error)
{
    Monitor *monitor = xcalloc(sizeof(*monitor));

    *monitor = (Monitor){
        .settings = settings,
        .tracker = tracker,
        .subscriber = {NOTICE_BIT(NOTICE_OVERFLOW) | NOTICE_BIT(NOTICE_FORGOTTEN), on_notice,
                       .data = monitor},
    };
    if (proc_events_open(monitor, error) < 0) {
        free(monitor);
        return NULL;
    }
    tracker->counts_io = procfs_has_io();
    monitor->stat_pool = pool_new(READ_TIMEOUT, READS_AHEAD);
    monitor->rule_pool = pool_new(READ_TIMEOUT, READS_AHEAD);
    monitor->slow_pool = pool_new(READ_TIMEOUT, READS_AHEAD);
    monitor->timer = timer_new(on_timer, monitor);
    rule_scan_init(monitor);
    marks_init(monitor);
    memory_scan_init(monitor);
    tracker_subscribe(tracker, &monitor->subscriber);
    return monitor;
}

void monitor_stop(Monitor *monitor)
{
    monitor->stopping = true;
    rule_scan_cancel(monitor);
    completions_run();
    refreshes_cancel(monitor);
    completions_run();
    signal_batches_cancel(monitor);
    completions_run();
    pool_free(monitor->stat_pool);
    pool_free(monitor->rule_pool);
    pool_free(monitor->slow_pool);
}

void monitor_free(Monitor *monitor)
{
    tracker_unsubscribe(monitor->tracker, &monitor->subscriber);
    rule_scan_deinit(monitor);
    memory_scan_deinit(monitor);
    marks_forget_noted(monitor);
    proc_events_close(monitor);
    timer_free(monitor->timer);
    free(monitor);
}
