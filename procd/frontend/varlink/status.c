/* The methods that concern the daemon itself. */
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/render.h"
#include "procd/linux/supervision.h"

static json_t *render_features(void)
{
    static const char *const STATES[] = {"ok", "off", "failing"};
    json_t *list = json_array();

    BUFFER_FOREACH (&health.features, Feature, feature) {
        json_t *json = json_object();

        put_text(json, "name", feature->name);
        put_text(json, "state", STATES[feature->state]);
        put_text(json, "detail", feature->detail);
        put_text(json, "advice", feature->advice);
        json_array_append_new(list, json);
    }
    return list;
}

static json_t *render_latency(const char *protocol, const Latency *latency)
{
    json_t *json = json_object(), *bounds = json_array(), *counts = json_array();

    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        json_array_append_new(bounds, json_integer(LATENCY_BOUNDS[i]));
        json_array_append_new(counts, json_integer(latency->buckets[i]));
    }
    put_text(json, "protocol", protocol);
    put_number(json, "count", latency->count);
    put_number(json, "sum_usec", latency->sum);
    put_json(json, "bounds_usec", bounds);
    put_json(json, "counts", counts);
    return json;
}

/* Of the families that the caller may see. */
static void put_totals(json_t *json, const Call *call)
{
    int64_t families = 0, lingering = 0, orphaned = 0, processes = 0, stuck = 0;

    for (const Process *process = call->service->tracker.processes; process;
         process = process->hh.next) {
        if (process->family ? !call_may_see(call, process->family) : call->caller != 0)
            continue;
        processes += process->family && !process->exited;
        stuck += process->stuck_since != 0;
    }
    FAMILY_FOREACH (&call->service->tracker, (Family *)NULL, family) {
        if (!call_may_see(call, family))
            continue;
        families++;
        lingering += family->state == FAMILY_LINGERING;
        orphaned += family->orphaned;
    }
    put_number(json, "families", families);
    put_number(json, "processes", processes);
    put_number(json, "stuck_processes", stuck);
    put_number(json, "lingering_families", lingering);
    put_number(json, "orphaned_families", orphaned);
}

static void reply_status(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;
    const VarlinkServer *server = call->connection->server;
    const Service *service = call->service;
    QueueBacklog backlog = service_queue_backlog(service);
    json_t *json = json_object();

    put_text(json, "version", PACKAGE_VERSION);
    put_number(json, "pid", supervision->supervisor ? supervision->supervisor : getpid());
    put_number(json, "server_pid", getpid());
    put_number(json, "restarts", supervision->restarts);
    put_number(json, "upgrades", supervision->upgrades);
    put_number(json, "failed_upgrades", health.failed_upgrades);
    put_number(json, "uid", geteuid());
    put_text(json, "mode",
             service->settings->address ? "htcondor"
             : service->master_pid      ? "observer"
                                        : "standalone");
    put_number(json, "master_pid", service->master_pid ? service->master_pid : UNKNOWN);
    put_text(json, "address", service->settings->address);
    put_text(json, "dialect", server->dialect);
    put_text(json, "socket", server->path);
    put_number(json, "uptime_usec", clock_now() - service->started_at);
    put_text(json, "tracking", tracking_name(service_tracking(service, NULL)));
    put_totals(json, call);
    put_number(json, "connections", (int64_t)server->n_connections);
    put_number(json, "workers", (int64_t)pools_count_workers());
    put_number(json, "events", health.events);
    put_number(json, "events_lost", health.events_lost);
    put_number(json, "rescans", health.rescans);
    put_number(json, "stuck_reads", health.stuck_reads);
    put_number(json, "bad_requests", health.bad_requests);
    put_number(json, "connections_refused", health.connections_refused);
    put_number(json, "log_lines_dropped", log_dropped_lines());
    put_number(json, "log_lines_suppressed", log_suppressed_lines());
    put_number(json, "adapter_queue_depth", backlog.depth);
    put_number(json, "adapter_queue_age_usec", backlog.age);
    put_json(json, "features", render_features());
    put_json(json, "latencies",
             json_pack("[oo]", render_latency("stock", &health.stock),
                       render_latency("native", &health.native)));
    call_acknowledge(call, json_pack("{so}", "status", json));
}

/* Until the families have been taken over, their number and their marks are not known. */
void method_get_status(Call *call, UNUSED Family *family)
{
    service_await_rebuild(call->service, reply_status, call);
}

void method_upgrade(Call *call, UNUSED Family *family)
{
    if (call->caller != 0 || !supervision->supervisor) {
        call_fail_reason(call, INTERFACE ".NotPermitted",
                         call->caller ? "only root and the daemon's own user may upgrade it"
                                      : "this procd has no supervisor; restart it");
        return;
    }
    supervision_signal(SIGNAL_UPGRADE);
    call_reply(call, NULL);
}
