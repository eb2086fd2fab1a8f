/* The operations on a family that exists, apart from the orders in enforce.c. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/cgroup/manager.h"
#include "procd/driver/lookup.h"
#include "procd/jobs/enforce.h"
#include "procd/jobs/lifecycle.h"
#include "procd/jobs/outcome.h"
#include "procd/track/identity.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"
#include "procd/track/signal-batch.h"

#define LOOKUP_TIMEOUT (400 * MSEC)
#define LOOKUP_RECHECK (100 * MSEC)

typedef struct {
    Service *service;
    int64_t family_id;
    uid_t caller;
    Completion *done;
    void *data;
    int signal;
    Timer *timer;
    int64_t deadline;
    char *login;
    int tries;
} Request;

static Request *request_new(Request request)
{
    return memcpy(xcalloc(sizeof(request)), &request, sizeof(request));
}

int operation_add_rule(Service *service, Family *family, RuleKind kind, const uint64_t *values,
                       size_t n_values)
{
    if (!rule_add(&service->tracker, family, kind, values, n_values))
        return -E2BIG;
    if (orders_kill_members(family))
        rules_set_until(family, RULE_LOGIN, clock_now());
    rule_scan_after_new_rule(service->monitor, family);
    return 0;
}

int operation_track_environment(Service *service, Family *family, const char *const *markers,
                                size_t n_markers)
{
    uint64_t hashes[MAX_MARKERS];

    if (n_markers == 0)
        return 0;
    for (size_t i = 0; i < n_markers; i++)
        hashes[i] = text_hash(markers[i]);
    return operation_add_rule(service, family, RULE_ENVIRONMENT, hashes, n_markers);
}

static void on_account_overdue(void *data)
{
    Request *request = data;

    if (!pools_overdue(request->deadline) &&
        !pool_is_hung(request->service->account_pool, LOOKUP_TIMEOUT)) {
        timer_arm(request->timer, LOOKUP_RECHECK);
        return;
    }
    log_warning("looking up an account hangs; its processes will be tracked once that has ended");
    complete(request->done, request->data, 0, NULL);
    request->done = NULL;
}

static WorkCallback on_account;

static void look_up_account(Request *request)
{
    pool_submit(request->service->account_pool,
                &(Work){account_look_up, request->login, strlen(request->login) + 1,
                        .done = on_account, .late = on_account, .data = request,
                        .user = request->caller});
}

static void on_account(void *data, int status, const WorkResult *result)
{
    Request *request = data;
    Family *family = family_find(&request->service->tracker, request->family_id);

    if (status == -ETIME)
        return;
    if (status == -EPIPE && ++request->tries < POOL_MAX_WORKERS) {
        look_up_account(request);
        return;
    }
    free(request->login);
    timer_free(request->timer);
    if (status == 0) {
        const uint64_t *uid = (const void *)result->bytes;

        if (request->caller != 0 && request->caller != *uid)
            status = -EPERM;
        else if (!family || family->end_reason)
            status = -ENOENT;
        else
            status = operation_add_rule(request->service, family, RULE_LOGIN, uid, 1);
    }
    complete(request->done, request->data, status, NULL);
    free(request);
}

void operation_track_login(Service *service, Family *family, const char *login, uid_t caller,
                           Completion *done, void *data)
{
    Request *request = request_new((Request){service, family->id, caller, done, .data = data});

    request->timer = timer_new(on_account_overdue, request);
    request->deadline = clock_now() + LOOKUP_TIMEOUT;
    timer_arm(request->timer, LOOKUP_TIMEOUT);
    string_set(&request->login, login);
    look_up_account(request);
}

int operation_track_group(Service *service, Family *family, gid_t *gid)
{
    const Settings *settings = service->settings;

    if (settings->gid_min == 0 || (*gid == 0 && settings->clients_choose_gids))
        return -EADDRNOTAVAIL;
    if (*gid == 0) {
        *gid = settings->gid_min;
        while (*gid < settings->gid_max && rules_use_group(&service->tracker, *gid))
            (*gid)++;
    }
    if (*gid < settings->gid_min || *gid > settings->gid_max ||
        rules_use_group(&service->tracker, *gid))
        return -EADDRNOTAVAIL;
    return operation_add_rule(service, family, RULE_GROUP, &(uint64_t){*gid}, 1);
}

void operation_track_cgroup(Service *service, Family *family, const Placement *placement,
                            Completion *done, void *data)
{
    cgroup_manager_place(service->cgroups, family, placement, done, data);
}

void operation_set_limits(Service *service, Family *family, const Limits *limits, uid_t caller,
                          Completion *done, void *data)
{
    cgroup_manager_set_limits(service->cgroups, family, limits, caller, done, data);
}

static void signal_refreshed(void *data, int error, UNUSED const char *reason)
{
    CLEANUP(freep) Request *request = data;
    Family *family = family_find(&request->service->tracker, request->family_id);

    if (family && !error)
        signal_batch_send(request->service->monitor, family, request->signal, false,
                          request->caller, request->done, request->data);
    else
        complete(request->done, request->data, error, NULL);
}

void operation_signal(Service *service, Family *family, int signal, bool root_only, uid_t sender,
                      Completion *done, void *data)
{
    CLEANUP(freep)
    char *verb = xasprintf("sending signal %d to%s", signal, root_only ? " the root of" : "");

    outcome_log_order(service, family, verb);
    outcome_note_signal(service, family, signal);
    if (root_only && (family->root ? family->root->exited : !family_awaits_root(family)))
        complete(done, data, -ESRCH, NULL);
    /* Its cgroup may hold processes that are not known yet. */
    else if (!root_only && family->cgroup.path)
        refresh_start(
            service->monitor, family->id, REFRESH_MEMBERS_ONLY, signal_refreshed,
            request_new((Request){service, family->id, sender, done, data, .signal = signal}));
    else
        signal_batch_send(service->monitor, family, signal, root_only, sender, done, data);
}

void operation_unregister(Service *service, Family *family, Usage *ret_usage, Completion *done,
                          void *data)
{
    outcome_log_order(service, family, "unregistering");
    lifecycle_release(service, family, END_UNREGISTERED, ret_usage, done, data);
}

void operation_refresh(Service *service, uid_t viewer, int64_t family_id, unsigned flags,
                       Completion *done, void *data)
{
    refresh_start_for(service->monitor, viewer, family_id, flags, done, data);
}

static void snapshot_scanned(void *data, int error, UNUSED const char *reason)
{
    CLEANUP(freep) Request *request = data;
    Service *service = request->service;

    if (error) {
        complete(request->done, request->data, error, NULL);
        return;
    }
    /* Watchers that never existed have had no exit event. */
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        if (family->watcher_pid && !family->watcher)
            family_request_update(&service->tracker, family);
    lifecycle_update_families(service, clock_now() + TASK_SLICE);
    enforce_await_kills(service, request->done, request->data);
}

static void snapshot_refreshed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Monitor *monitor = ((Request *)data)->service->monitor;

    rule_scan_await(monitor, rule_scan_request(monitor), snapshot_scanned, data);
}

void operation_snapshot(Service *service, Completion *done, void *data)
{
    Request *request = request_new((Request){.service = service, .done = done, .data = data});

    if (monitor_is_current(service->monitor))
        snapshot_refreshed(request, 0, NULL);
    else
        refresh_start(service->monitor, 0, REFRESH_MEMBERS_ONLY, snapshot_refreshed, request);
}

int operation_which(Service *service, pid_t pid, const Family **ret)
{
    Process *process = identity_find(service->monitor, pid);

    if (!process)
        return -ESRCH;
    *ret = process->family;
    if (!process->candidate)
        tracker_dismiss(&service->tracker, process);
    return 0;
}

int64_t operation_tick_usec(void)
{
    return procfs_tick_usec();
}
