/* The monitor keeps the tracker true to the kernel. The files of track/ are its parts. */
#pragma once

#include "procd/base/task.h"
#include "procd/driver/events.h"
#include "procd/driver/worker.h"

typedef struct Refresh Refresh;
typedef struct SignalBatch SignalBatch;

typedef struct Monitor {
    const Settings *settings;
    Tracker *tracker;
    const EventSource *source;
    /* When the events were last taken in. */
    int64_t synced_at;
    /* When there was last a request, or a family was seen to be busy. */
    int64_t active_at;
    /* Events have been missed, and not every family has been walked since. */
    bool rescan_pending;
    /* The loop has ended: start nothing new. */
    bool stopping;
    /* For reads that requests wait for, reads for the rules, and reads that are slow by nature. */
    Pool *stat_pool, *rule_pool, *slow_pool;

    /* Optional. Called between events, when all up to that time have been taken in and none later.
     * It must not take in events itself. */
    void (*before_events)(void *data, int64_t time);
    void *before_events_data;

    struct UnknownMark *unknown_marks;
    struct EventReader *reader;
    struct RuleScan *scan;
    struct MemoryScan *memory_scan;
    /* What REFRESH_SAMPLE_ONLY has cost. */
    int64_t sampling_time;
    Refresh *refreshes;
    SignalBatch *batches;

    Subscriber subscriber;
    /* The periodic refresh: when it is due, and whether it is running and has to run again. */
    Timer *timer;
    bool refreshing, refresh_again;
} Monitor;

/* On failure it returns NULL and a message for the caller to free. */
Monitor *monitor_new(const Settings *settings, Tracker *tracker, char **error);
/* Call when the saved families are back. Nothing is known of what happened before. */
void monitor_start(Monitor *monitor);
void monitor_tick(Monitor *monitor, int64_t now);
/* Completes whatever is under way, with -ECANCELED. */
void monitor_stop(Monitor *monitor);
void monitor_free(Monitor *monitor);

/* Asks to hear at once when the process ends, which polling can do for only a few. */
void monitor_watch_exit(Monitor *monitor, Process *process);
void monitor_unwatch_exit(Monitor *monitor, const Process *process);
Tracking monitor_tracking(const Monitor *monitor);

/* Whether events have told of every member of every family, but for what rules might claim. */
static inline bool monitor_is_current(const Monitor *monitor)
{
    return monitor->source->reports_forks && !monitor->rescan_pending;
}
