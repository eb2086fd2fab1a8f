/* A family's usage is published when the adapter asks, and also whenever a member has ended or a
 * refresh has passed, so that a job's last figures are there without any wait. */
#include <stdlib.h>

#include "procd/driver/queue.h"
#include "procd/jobs/replay.h"
#include "procd/model/account.h"
#include "procd/track/refresh.h"

struct Publisher {
    Service *service;
    Subscriber subscriber;
    Task task;
    /* The ids of the families that are due. */
    Buffer due;
};

typedef struct {
    Service *service;
    int64_t family_id, began;
} Measurement;

static bool needs_daemon(const Tracker *tracker, Family *top)
{
    const Rule *rule;

    FAMILY_FOREACH (tracker, top, family) {
        if (!family->queued || family->cgroup.name)
            return true;
        LL_FOREACH (family->rules, rule)
            if (rule->key.kind != RULE_ENVIRONMENT)
                return true;
    }
    return false;
}

static void publish(const Tracker *tracker, Family *family, int64_t measured_at)
{
    Usage usage = family_usage_for_htcondor(family);

    queue_publish(&family->usage_slot, family->mark,
                  (QueueUsage){measured_at,
                               {usage.cpu_user, usage.cpu_system},
                               needs_daemon(tracker, family),
                               stock_usage_of(&usage)});
}

static void on_measured(void *data, int error, UNUSED const char *reason)
{
    CLEANUP(freep) Measurement *measurement = data;
    Family *family = family_find(&measurement->service->tracker, measurement->family_id);

    if (family && !error)
        publish(&measurement->service->tracker, family, measurement->began);
}

void publisher_measure(Publisher *publisher, Family *family)
{
    Service *service = publisher->service;
    Measurement *measurement = xcalloc(sizeof(*measurement));

    *measurement = (Measurement){service, family->id, clock_now()};
    refresh_start(service->monitor, family->id,
                  service->settings->use_pss ? REFRESH_PROPORTIONAL : 0, on_measured, measurement);
}

static void publish_due(void *data, int64_t until)
{
    Publisher *publisher = data;
    Tracker *tracker = &publisher->service->tracker;
    size_t done = 0;

    while (done < BUFFER_COUNT(&publisher->due, int64_t) && (done == 0 || clock_now() < until)) {
        Family *family = family_find(tracker, BUFFER_AT(&publisher->due, int64_t, done++));

        if (!family)
            continue;
        family->publication_due = false;
        account_tally(tracker, family, clock_now());
        publish(tracker, family, 0);
    }
    buffer_drop_front(&publisher->due, done * sizeof(int64_t));
    if (publisher->due.size)
        task_wake(&publisher->task);
}

void publisher_tick(Publisher *publisher)
{
    if (publisher->due.size)
        task_wake(&publisher->task);
}

static void on_notice(void *data, const Notice *notice)
{
    Publisher *publisher = data;
    Family *family = notice->family;

    if (notice->kind == NOTICE_FINISHED) {
        queue_unpublish(&family->usage_slot);
    } else if (family->queued && !family->publication_due && !family->end_reason &&
               (notice->kind == NOTICE_EXIT || notice->value & REFRESH_PERIODIC)) {
        family->publication_due = true;
        BUFFER_PUSH(&publisher->due, family->id);
    }
}

Publisher *publisher_new(Service *service)
{
    Publisher *publisher = xcalloc(sizeof(*publisher));
    unsigned kinds =
        NOTICE_BIT(NOTICE_EXIT) | NOTICE_BIT(NOTICE_REFRESH) | NOTICE_BIT(NOTICE_FINISHED);

    *publisher = (Publisher){
        service, {kinds, on_notice, .data = publisher}, .task = {publish_due, .data = publisher}};
    tracker_subscribe(&service->tracker, &publisher->subscriber);
    return publisher;
}

void publisher_free(Publisher *publisher)
{
    tracker_unsubscribe(&publisher->service->tracker, &publisher->subscriber);
    task_cancel(&publisher->task);
    buffer_deinit(&publisher->due);
    free(publisher);
}
