/* Translates the stock commands into operations, and their outcomes into statuses. */
#include <errno.h>

#include "procd/base/log.h"
#include "procd/frontend/stock/exchange.h"

static void log_failure(const Exchange *exchange, StockStatus status)
{
    static const char *const REASONS[] = {
        [STATUS_BAD_ROOT_PID] = "the root's pid is not valid",
        [STATUS_BAD_WATCHER_PID] = "the watcher's pid is not valid",
        [STATUS_BAD_SNAPSHOT_INTERVAL] = "the snapshot interval is not valid",
        [STATUS_ALREADY_REGISTERED] = "the family is registered already",
        [STATUS_FAMILY_NOT_FOUND] = "there is no such family",
        [STATUS_PROCESS_NOT_FOUND] = "the request cannot be understood",
        [STATUS_PROCESS_NOT_FAMILY] = "the process is in no family",
        [STATUS_UNREGISTER_ROOT] = "the master's family cannot be unregistered",
        [STATUS_BAD_ENVIRONMENT_INFO] = "the environment markers cannot be used",
        [STATUS_BAD_LOGIN_INFO] = "the account cannot be tracked",
        [STATUS_BAD_GLEXEC_INFO] = "the glexec request is not valid",
        [STATUS_NO_GROUP_ID_AVAILABLE] = "no tracking gid is available",
        [STATUS_NO_GLEXEC] = "glexec is not supported",
        [STATUS_NO_CGROUP_ID_AVAILABLE] = "the cgroup cannot be had",
    };
    const Family *family = family_find(&exchange->service->tracker, exchange->family_id);
    /* A starter that transfers files unregisters its job twice. */
    bool is_usual =
        exchange->command == STOCK_UNREGISTER_FAMILY && status == STATUS_FAMILY_NOT_FOUND;

    log_line(is_usual ? LOG_INFO : LOG_WARNING,
             "%s of family %d (%s) from client %d fails: %s (status %d)",
             stock_command_name(exchange->command), exchange->root_pid,
             family ? family_name(family) : "unknown", exchange->client_pid, REASONS[status],
             status);
}

static void answer(Exchange *exchange, StockStatus status)
{
    /* What the server's end cuts short is not answered, but left for the next. */
    if (status && !exchange->service->stopping)
        log_failure(exchange, status);
    stock_put_number(&exchange->reply, status);
    exchange_send(exchange);
}

static StockStatus status_of(StockCommand command, int error)
{
    if (!error)
        return STATUS_SUCCESS;
    switch (command) {
    case STOCK_REGISTER_SUBFAMILY:
        if (error == -ESRCH || error == -ECHILD)
            return STATUS_PROCESS_NOT_FAMILY;
        return error == -EEXIST ? STATUS_ALREADY_REGISTERED : STATUS_BAD_ROOT_PID;
    case STOCK_TRACK_VIA_ENVIRONMENT:
        return STATUS_BAD_ENVIRONMENT_INFO;
    case STOCK_TRACK_VIA_LOGIN:
        /* As under condor_procd, an unknown account is no error, and matches nothing. */
        return error == -ENODATA || error == -ENOENT ? STATUS_SUCCESS : STATUS_BAD_LOGIN_INFO;
    case STOCK_TRACK_VIA_ALLOCATED_GID:
    case STOCK_TRACK_VIA_ASSOCIATED_GID:
        return STATUS_NO_GROUP_ID_AVAILABLE;
    case STOCK_TRACK_VIA_CGROUP:
        return STATUS_NO_CGROUP_ID_AVAILABLE;
    default:
        return STATUS_SUCCESS;
    }
}

static void on_done(void *data, int error, const char *reason)
{
    Exchange *exchange = data;

    if (exchange->is_repeat && error == -EEXIST)
        error = 0;
    if (error && reason)
        log_warning("%s: %s", stock_command_name(exchange->command), reason);
    answer(exchange, status_of(exchange->command, error));
}

static void on_refreshed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Exchange *exchange = data;
    const Service *service = exchange->service;
    const Family *family = family_find(&service->tracker, exchange->family_id);

    if (!family) {
        answer(exchange, STATUS_FAMILY_NOT_FOUND);
        return;
    }
    Usage usage = family_usage_for_htcondor(family);

    stock_put_number(&exchange->reply, STATUS_SUCCESS);
    if (exchange->command == STOCK_GET_USAGE)
        stock_put_usage(&exchange->reply, exchange->dialect, &usage);
    else
        stock_put_dump(&exchange->reply, family, service->master_pid, operation_tick_usec());
    exchange_send(exchange);
}

static void run_register(Exchange *exchange, const StockRequest *request)
{
    Service *service = exchange->service;

    exchange->registration = (Registration){
        .origin = ORIGIN_STOCK,
        .pid = request->family,
        .watcher_pid = request->value,
        .snapshot_seconds = request->interval,
        .wants_cgroup = service->settings->cgroup_jobs,
        .placement.limits = {UNKNOWN, UNKNOWN, UNKNOWN},
    };
    if (request->family <= 0)
        answer(exchange, STATUS_BAD_ROOT_PID);
    else if (request->value < 0)
        answer(exchange, STATUS_BAD_WATCHER_PID);
    else if (request->interval < -1)
        answer(exchange, STATUS_BAD_SNAPSHOT_INTERVAL);
    else
        operation_register(service, &exchange->registration, on_done, exchange);
}

static void run_track_group(Exchange *exchange, Family *family, const StockRequest *request)
{
    bool allocate = request->command == STOCK_TRACK_VIA_ALLOCATED_GID;
    gid_t gid = (gid_t)request->value;

    if (exchange->is_repeat && rules_group_of(family) != UNKNOWN) {
        gid = (gid_t)rules_group_of(family);
    } else if ((!allocate && gid == 0) ||
               operation_track_group(exchange->service, family, &gid) < 0) {
        answer(exchange, STATUS_NO_GROUP_ID_AVAILABLE);
        return;
    }
    stock_put_number(&exchange->reply, STATUS_SUCCESS);
    if (allocate)
        stock_put_number(&exchange->reply, (int32_t)gid);
    exchange_send(exchange);
}

static void run_track_cgroup(Exchange *exchange, Family *family, const StockRequest *request)
{
    Placement *placement = &exchange->registration.placement;

    exchange->cgroup_name = xasprintf("%.*s", (int)request->text_size, request->text);
    *placement = (Placement){
        .name = exchange->cgroup_name, .limits = {UNKNOWN, UNKNOWN, UNKNOWN}, .required = true};
    if (exchange->is_repeat && family->cgroup.named)
        answer(exchange, STATUS_SUCCESS);
    else
        operation_track_cgroup(exchange->service, family, placement, on_done, exchange);
}

static void run_on_family(Exchange *exchange, Family *family, const StockRequest *request)
{
    Service *service = exchange->service;

    exchange->family_id = family->id;
    switch (request->command) {
    case STOCK_TRACK_VIA_ENVIRONMENT:
        on_done(exchange,
                operation_track_environment(service, family, request->markers, request->n_markers),
                NULL);
        break;
    case STOCK_TRACK_VIA_LOGIN:
        operation_track_login(service, family, request->text, 0, on_done, exchange);
        break;
    case STOCK_TRACK_VIA_ALLOCATED_GID:
    case STOCK_TRACK_VIA_ASSOCIATED_GID:
        run_track_group(exchange, family, request);
        break;
    case STOCK_TRACK_VIA_CGROUP:
        run_track_cgroup(exchange, family, request);
        break;
    case STOCK_SIGNAL_PROCESS:
        operation_signal(service, family, request->value, true, 0, on_done, exchange);
        break;
    case STOCK_SUSPEND_FAMILY:
        operation_suspend(service, family, 0, on_done, exchange);
        break;
    case STOCK_CONTINUE_FAMILY:
        operation_continue(service, family, 0, on_done, exchange);
        break;
    case STOCK_KILL_FAMILY:
        operation_kill(service, family, 0, false, on_done, exchange);
        break;
    case STOCK_UNREGISTER_FAMILY:
        if (family->id == service->root_family_id)
            answer(exchange, STATUS_UNREGISTER_ROOT);
        else
            operation_unregister(service, family, NULL, on_done, exchange);
        break;
    case STOCK_GET_USAGE:
        operation_refresh(service, 0, family->id,
                          service->settings->use_pss ? REFRESH_PROPORTIONAL : 0, on_refreshed,
                          exchange);
        break;
    default:
        operation_refresh(service, 0, family->id, REFRESH_START_TIMES, on_refreshed, exchange);
    }
}

void exchange_run(Exchange *exchange, const StockRequest *request)
{
    Service *service = exchange->service;
    StockCommand command = request->command;
    bool for_group =
        command == STOCK_TRACK_VIA_ALLOCATED_GID || command == STOCK_TRACK_VIA_ASSOCIATED_GID;
    Family *family = request->family == 0 && command != STOCK_UNREGISTER_FAMILY
                         ? family_find(&service->tracker, service->root_family_id)
                         : family_find_by_root(&service->tracker, request->family);

    exchange->root_pid = request->family;
    exchange->client_pid = request->client_pid;
    service->caller = (Caller){request->client_pid, .uid = NO_UID};
    log_debug("%s %d from client %d", stock_command_name(command), request->family,
              request->client_pid);
    if (request->refusal)
        answer(exchange, request->refusal);
    else if (command == STOCK_REGISTER_SUBFAMILY)
        run_register(exchange, request);
    else if (command == STOCK_TAKE_SNAPSHOT)
        operation_snapshot(service, on_done, exchange);
    else if (command == STOCK_QUIT ||
             (command == STOCK_UNREGISTER_FAMILY && exchange->is_repeat && !family))
        answer(exchange, STATUS_SUCCESS);
    else if (command == STOCK_USE_GLEXEC)
        answer(exchange, STATUS_NO_GLEXEC);
    else if (for_group && service->settings->gid_min == 0)
        answer(exchange, STATUS_NO_GROUP_ID_AVAILABLE);
    else if (!family && !(family = service_rebuild_family(service, request->family)))
        answer(exchange, STATUS_FAMILY_NOT_FOUND);
    else
        run_on_family(exchange, family, request);
}
