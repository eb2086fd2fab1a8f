/* Starting and stopping the service, and its heartbeat. */
#include "procd/jobs/service.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/jobs/lifecycle.h"
#include "procd/jobs/naming.h"
#include "procd/jobs/operations.h"
#include "procd/linux/handle.h"
#include "procd/linux/helper.h"
#include "procd/model/account.h"
#include "procd/store/store.h"
#include "procd/track/exit-watch.h"
#include "procd/track/identity.h"
#include "procd/track/proc-events.h"
#include "procd/track/proc-read.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"
#include "procd/track/signal-batch.h"

#define TICK (100 * MSEC)
/* With events, the patrol only samples memory and looks for stuck processes. */
#define EVENTS_PATROL (5 * SEC)
/* On a crowded node it rests this long for each process, which bounds its share of a core. */
#define PATROL_REST (2 * MSEC)
#define READ_DEADLINE (100 * MSEC)
#define LOOKUP_DEADLINE (30 * SEC)
enum {
    READS_AHEAD = 32,
    WANTED_DESCRIPTORS = 65536
};

const int64_t LATENCY_BOUNDS[LATENCY_BUCKETS] = {25,   50,    100,    250,    1000,
                                                 2500, 10000, 100000, 500000, 1000000};

void latency_record(Latency *latency, int64_t began)
{
    int64_t elapsed = clock_now() - began;
    size_t bucket = 0;

    while (bucket < LATENCY_BUCKETS && elapsed > LATENCY_BOUNDS[bucket])
        bucket++;
    if (bucket < LATENCY_BUCKETS)
        latency->buckets[bucket]++;
    latency->count++;
    latency->sum += elapsed;
}

const Feature *service_feature(const Service *service, const char *name)
{
    for (size_t i = 0; i < BUFFER_COUNT(&service->features, Feature); i++)
        if (strcmp(BUFFER_AT(&service->features, Feature, i).name, name) == 0)
            return &BUFFER_AT(&service->features, Feature, i);
    return NULL;
}

void service_set_feature(Service *service, const char *name, FeatureState state, const char *advice,
                         const char *format, ...)
{
    char detail[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(detail, sizeof(detail), format, arguments);
    va_end(arguments);
    if (!service_feature(service, name))
        BUFFER_PUSH(&service->features, (Feature){.name = name});

    Feature *feature = (Feature *)service_feature(service, name);
    if (!feature->detail || strcmp(feature->detail, detail) != 0)
        log_line(state == FEATURE_FAILING ? LOG_WARNING : LOG_INFO, "%s%s: %s", name,
                 state == FEATURE_OFF ? " off" : "", detail);
    feature->state = state;
    string_set(&feature->detail, detail);
    string_set(&feature->advice, advice);
}

void service_sync(Service *service)
{
    service->synced_at = clock_now();
    if (service->follower)
        proc_events_drain(service);
    tracker_settle(&service->tracker);
    store_soon(service);
}

void service_notify(Service *service, Notice notice)
{
    if (service->observer)
        service->observer(service->observer_data, &notice);
}

Tracking service_tracking(const Service *service, const Family *family)
{
    if (family && family->finished_at)
        return family->final_tracking;
    if (family ? family->cgroup.path != NULL : confine_is_available(service))
        return TRACKING_CGROUP;
    return service->follower ? TRACKING_EVENTS : TRACKING_POLLING;
}

bool service_can_spare(const Service *service, int fd)
{
    /* The kernel hands out the lowest number that is free. */
    return fd >= 0 && fd < service->descriptor_limit / 2;
}

static void patrol_swept(void *data, int error, UNUSED const char *reason)
{
    Service *service = data;
    int64_t period = service->settings->poll_interval;

    if (service->tracker.exit_records)
        period =
            MAX(period, MAX(EVENTS_PATROL, HASH_COUNT(service->tracker.processes) * PATROL_REST));
    service->patrolling = false;
    if (error)
        return;
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family) {
        if (family->snapshot_seconds > 0)
            period = MIN(period, family->snapshot_seconds * SEC);
        service_review(service, family);
    }
    /* A rescan that was asked for meanwhile has set it to 0. */
    if (service->next_patrol != 0) {
        service->next_patrol = clock_now() + period;
        service->rescan_pending = false;
    }
}

static void patrol_refreshed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Service *service = data;

    if (!service->tracker.exit_records)
        account_age(&service->tracker);
    rule_scan_await(service, rule_scan_request(service), patrol_swept, service);
}

static void patrol(Service *service)
{
    service->patrolling = true;
    service->next_patrol = INT64_MAX;
    service_sync(service);
    refresh_start(service, 0, REFRESH_PERIODIC, patrol_refreshed, service);
}

void service_rescan(Service *service)
{
    service->counters.rescans++;
    service->rescan_pending = true;
    service->next_patrol = 0;
    rule_scan_repair(service);
    timer_arm(service->tick, 0);
}

static int on_tick(sd_event_source *source, UNUSED uint64_t time, void *data)
{
    Service *service = data;
    int64_t now = clock_now();

    timer_arm(source, TICK);
    helpers_reap();
    pools_tick();
    refreshes_tick(service, now);
    rule_scan_tick(service, now);
    store_tick(service, now);
    confine_tick(service, now);
    naming_tick(service, clock_now());
    if (now >= service->next_patrol && !service->patrolling)
        patrol(service);
    service->on_tick(service->on_tick_data, now);
    return 0;
}

static int raise_descriptor_limit(void)
{
    struct rlimit limit;

    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, WANTED_DESCRIPTORS));
    setrlimit(RLIMIT_NOFILE, &limit);
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)MIN(limit.rlim_cur, INT32_MAX);
}

static int choose_tracking(Service *service, char **error)
{
    int choice = service->settings->events;

    CLEANUP(freep)
    char *why_not =
        choice == EVENTS_OFF ? xasprintf("the setting events is off") : proc_events_start(service);
    if (!why_not) {
        service_set_feature(service, "events", FEATURE_OK, NULL,
                            "the kernel reports each fork and exit");
        return 0;
    }
    if (choice == EVENTS_ON) {
        *error = xasprintf("events = on, but %s", why_not);
        return -EOPNOTSUPP;
    }
    service_set_feature(service, "events", FEATURE_OFF,
                        choice == EVENTS_OFF
                            ? "Set events = auto. Polling loses a process that daemonizes between "
                              "two polls and matches no rule."
                            : "Run procd as root outside a container. Polling loses a process that "
                              "daemonizes between two polls and matches no rule.",
                        "%s; polling every %g s", why_not,
                        (double)service->settings->poll_interval / SEC);
    service_set_feature(service, "taskstats", FEATURE_OFF, NULL,
                        "it needs events; children that nobody waits for count only while seen");
    return 0;
}

int service_init(Service *service, const Settings *settings, sd_event *event, char **error)
{
    service->settings = settings;
    service->event = event;
    service->started_at = clock_now();
    service->descriptor_limit = raise_descriptor_limit();
    service->tick = timer_new(event, on_tick, service);
    service->stat_pool = pool_new(event, READ_DEADLINE, READS_AHEAD);
    service->rule_pool = pool_new(event, READ_DEADLINE, READS_AHEAD);
    service->slow_pool = pool_new(event, READ_DEADLINE, READS_AHEAD);
    service->lookup_pool = pool_new(event, READ_DEADLINE, READS_AHEAD);
    service->account_pool = pool_new(event, LOOKUP_DEADLINE, 1);
    tracker_init(&service->tracker, lifecycle_init(service));
    rule_scan_init(service);

    int result = scheduler_init(&service->scheduler, event);
    if (result >= 0)
        result = exit_watches_init(service);
    if (result < 0) {
        *error = xasprintf("cannot set up the event loop: %s", strerror(-result));
        return result;
    }
    result = choose_tracking(service, error);
    if (handle_is_supported())
        service_set_feature(service, "pidfd", FEATURE_OK, NULL, "signals go through handles");
    else
        service_set_feature(service, "pidfd", FEATURE_OFF, "Use Linux 5.1 or later.",
                            "signals go to a pid that was checked a moment before");
    return result;
}

static void on_counter_tested(void *data, Process *process, const ProcReading *answer)
{
    Service *service = data;
    CLEANUP(closep) int counter = process ? answer->counter : -ESRCH;

    if (counter >= 0) {
        service_set_feature(service, "instructions", FEATURE_OK, NULL, "counted for each family");
        return;
    }
    service->counts_instructions = false;
    service_set_feature(service, "instructions", FEATURE_OFF, NULL, "%s",
                        counter == -ENOENT ? "this machine has no hardware counters"
                                           : strerror(-counter));
}

int service_start(Service *service, const char *state_path, int64_t root_start, char **error)
{
    const Settings *settings = service->settings;
    pid_t root = settings->root_pid ? settings->root_pid : service->master_pid;

    /* The first process of a pid namespace has no parent. */
    root = root ? root : getpid();
    if (state_path)
        store_open(service, state_path);
    else
        service_set_feature(service, "state", FEATURE_OFF, "Set state = yes to survive a restart.",
                            "nothing is saved");
    /* Registering takes longer than this unit, so no earlier daemon got as far. */
    service->tracker.next_family_id = MAX(service->tracker.next_family_id, clock_now() / 10);
    if (settings->address && operation_adopt_master(service, root, root_start) < 0) {
        *error = xasprintf("the root family's process %d does not exist", root);
        return -ESRCH;
    }
    confine_start(service);

    Process *self = identity_pid(service, getpid());
    service->counts_instructions = settings->instructions && self;
    if (service->counts_instructions)
        proc_read(service, self, READ_COUNTER, on_counter_tested, service);
    else
        service_set_feature(service, "instructions", FEATURE_OFF, NULL, "the setting is off");

    service_rescan(service);
    service->counters.rescans = 0;
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family) {
        operation_attend(service, family);
        lifecycle_resume(service, family);
        /* HTCondor does not ask twice. */
        if (family->continuing && !family->suspended_at)
            operation_continue(service, family, family->suspended_by, complete_nothing, NULL);
    }
    return 0;
}

void service_stop(Service *service, bool discard)
{
    service->stopping = true;
    if (!service->event)
        return;
    rule_scan_cancel(service);
    refreshes_cancel(service);
    signal_batches_cancel(service);
    lifecycle_cancel(service);
    if (service->confine)
        confine_stop(service, discard);
    pool_free(service->stat_pool);
    pool_free(service->rule_pool);
    pool_free(service->slow_pool);
    pool_free(service->lookup_pool);
    pool_free(service->account_pool);
    store_close(service, discard);
}

void service_deinit(Service *service)
{
    if (!service->event)
        return;
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        closep(&family->counter_fd);
    for (size_t i = 0; i < BUFFER_COUNT(&service->features, Feature); i++) {
        free(BUFFER_AT(&service->features, Feature, i).detail);
        free(BUFFER_AT(&service->features, Feature, i).advice);
    }
    buffer_deinit(&service->features);
    buffer_deinit(&service->unnamed);
    proc_events_stop(service);
    exit_watches_deinit(service);
    rule_scan_deinit(service);
    lifecycle_deinit(service);
    tracker_deinit(&service->tracker);
    scheduler_deinit(&service->scheduler);
    sd_event_source_unref(service->tick);
}
