/* The operations on a family that exists. */
#include "procd/jobs/operations.h"

#include <errno.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/jobs/lifecycle.h"
#include "procd/model/rules.h"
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
    sd_event_source *timer;
    int64_t deadline;
} Errand;

static Errand *errand_new(Errand errand)
{
    return memcpy(xcalloc(sizeof(errand)), &errand, sizeof(errand));
}

static int add_rule(Service *service, Family *family, RuleKind kind, const uint64_t *values,
                    size_t n_values)
{
    return rule_add(&service->tracker, family, kind, values, n_values) ? 0 : -E2BIG;
}

int operation_track_environment(Service *service, Family *family, const char *const *markers,
                                size_t n_markers)
{
    uint64_t hashes[MAX_MARKERS];

    if (n_markers == 0)
        return 0;
    for (size_t i = 0; i < n_markers; i++)
        hashes[i] = text_hash(markers[i]);
    return add_rule(service, family, RULE_ENVIRONMENT, hashes, n_markers);
}

static int look_up_account(const void *login, UNUSED size_t size, WorkResult *result)
{
    const struct passwd *account = getpwnam(login);

    if (!account)
        return -ENODATA;
    result->size = sizeof(uint64_t);
    memcpy(result->bytes, &(uint64_t){account->pw_uid}, result->size);
    return 0;
}

static int on_account_overdue(sd_event_source *source, UNUSED uint64_t time, void *data)
{
    Errand *errand = data;

    if (!pools_overdue(errand->deadline) &&
        !pool_is_hung(errand->service->account_pool, LOOKUP_TIMEOUT)) {
        timer_arm(source, LOOKUP_RECHECK);
        return 0;
    }
    log_warning("an account look-up hangs; its rule will follow when it ends");
    errand->done(errand->data, 0, NULL);
    errand->done = complete_nothing;
    return 0;
}

static void on_account(void *data, int status, const WorkResult *result)
{
    Errand *errand = data;
    Family *family = family_find(&errand->service->tracker, errand->family_id);

    if (status == -ETIME)
        return;
    sd_event_source_unref(errand->timer);
    if (status == 0) {
        const uint64_t *uid = (const void *)result->bytes;

        if (errand->caller != 0 && errand->caller != *uid)
            status = -EPERM;
        else
            status = family ? add_rule(errand->service, family, RULE_LOGIN, uid, 1) : -ENOENT;
    }
    /* The job went ahead without the rule, and the forks of strangers were passed over. */
    if (status == 0 && errand->done == complete_nothing)
        rule_scan_repair(errand->service);
    errand->done(errand->data, status, NULL);
    free(errand);
}

void operation_track_login(Service *service, Family *family, const char *login, uid_t caller,
                           Completion *done, void *data)
{
    Errand *errand = errand_new((Errand){service, family->id, caller, done, .data = data});

    errand->timer = timer_new(service->event, on_account_overdue, errand);
    errand->deadline = clock_now() + LOOKUP_TIMEOUT;
    timer_arm(errand->timer, LOOKUP_TIMEOUT);
    pool_submit(service->account_pool, &(Work){.function = look_up_account,
                                               .request = login,
                                               .size = strlen(login) + 1,
                                               .done = on_account,
                                               .late = on_account,
                                               .data = errand});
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
    return add_rule(service, family, RULE_GROUP, &(uint64_t){*gid}, 1);
}

static void signal_refreshed(void *data, int error, UNUSED const char *reason)
{
    CLEANUP(freep) Errand *errand = data;
    Family *family = family_find(&errand->service->tracker, errand->family_id);
    SignalOrder order = {SIGNAL_PLAIN, errand->signal, errand->caller, false};

    if (family && !error)
        signal_batch_family(errand->service, order, family, errand->done, errand->data);
    else
        errand->done(errand->data, error, NULL);
}

void operation_signal(Service *service, Family *family, int signal, bool root_only, uid_t sender,
                      Completion *done, void *data)
{
    SignalOrder order = {SIGNAL_PLAIN, signal, sender, root_only};

    log_info("sending signal %d to %sfamily %d", signal, root_only ? "the root of " : "",
             family->root_pid);
    if (!root_only && family->cgroup.path) {
        /* Its cgroup may hold processes that are not known yet. */
        refresh_start(
            service, family->id, REFRESH_MEMBERS_ONLY, signal_refreshed,
            errand_new((Errand){service, family->id, sender, done, data, .signal = signal}));
    } else if (!root_only) {
        signal_batch_family(service, order, family, done, data);
    } else if (family->root && !family->root->exited) {
        ProcessRef ref = process_ref(family->root);
        Buffer refs = {0};

        BUFFER_PUSH(&refs, ref);
        signal_batch_start(service, order, refs, done, data);
    } else {
        done(data, -ESRCH, NULL);
    }
}

void operation_suspend(Service *service, Family *top, uid_t sender, Completion *done, void *data)
{
    log_info("suspending family %d", top->root_pid);
    FAMILY_FOREACH (&service->tracker, top, family) {
        if (!family_is_visible(family, sender))
            continue;
        if (!family->suspended_at || sender == 0)
            family->suspended_by = sender;
        family->suspended_at = family->suspended_at ? family->suspended_at : clock_now();
        family_changed(&service->tracker, family);
    }
    service_notify(service, (Notice){.kind = NOTICE_SUSPENDED, .family = top});
    rule_scan_request(service);
    confine_signal(service, top, SIGSTOP, sender);
    signal_batch_family(service, (SignalOrder){.kind = SIGNAL_ENFORCE}, top, done, data);
}

static void on_continued(void *data, int error, UNUSED const char *reason)
{
    CLEANUP(freep) Errand *errand = data;
    Family *family = family_find(&errand->service->tracker, errand->family_id);

    if (family && !error) {
        family->continuing = false;
        family_changed(&errand->service->tracker, family);
    }
    errand->done(errand->data, error, NULL);
}

void operation_continue(Service *service, Family *top, uid_t sender, Completion *done, void *data)
{
    log_info("continuing family %d", top->root_pid);
    FAMILY_FOREACH (&service->tracker, top, family) {
        if (sender != 0 && family->suspended_by != sender)
            continue;
        family->suspended_at = 0;
        family_changed(&service->tracker, family);
    }
    service_notify(service, (Notice){.kind = NOTICE_CONTINUED, .family = top});
    confine_signal(service, top, SIGCONT, sender);
    top->continuing = true;
    top->suspended_by = top->suspended_at ? top->suspended_by : sender;
    signal_batch_family(service, (SignalOrder){.kind = SIGNAL_CONTINUE, .sender = sender}, top,
                        on_continued,
                        errand_new((Errand){service, top->id, .done = done, .data = data}));
}

void operation_kill(Service *service, Family *family, uid_t sender)
{
    log_info("killing family %d", family->root_pid);
    lifecycle_doom(service, family, sender);
}

void operation_unregister(Service *service, Family *family, Usage *ret_usage, Completion *done,
                          void *data)
{
    log_info("unregistering family %d", family->root_pid);
    lifecycle_release(service, family, END_UNREGISTERED, ret_usage, done, data);
}

static void snapshot_swept(void *data, UNUSED int error, UNUSED const char *reason)
{
    CLEANUP(freep) Errand *errand = data;

    /* Watchers that never existed have had no exit event. */
    FAMILY_FOREACH (&errand->service->tracker, (Family *)NULL, family)
        if (family->watcher_pid && !family->watcher)
            service_review(errand->service, family);
    lifecycle_await_kills(errand->service, errand->done, errand->data);
}

static void snapshot_refreshed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Service *service = ((Errand *)data)->service;

    rule_scan_await(service, rule_scan_request(service), snapshot_swept, data);
}

void operation_snapshot(Service *service, Completion *done, void *data)
{
    Errand *errand = errand_new((Errand){.service = service, .done = done, .data = data});

    if (service->follower && !service->rescan_pending)
        snapshot_refreshed(errand, 0, NULL);
    else
        refresh_start(service, 0, REFRESH_MEMBERS_ONLY, snapshot_refreshed, errand);
}
