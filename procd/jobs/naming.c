#include "procd/jobs/naming.h"

#include <stdlib.h>
#include <string.h>

#include "procd/track/inspect.h"
#include "procd/track/refresh.h"

#define EXEC_DELAY (100 * MSEC)
#define RETRY_DELAY SEC
#define MAX_TRIES 5

#define STARTER "condor_starter"

typedef struct {
    int64_t family_id, due;
} Unnamed;

typedef struct Naming {
    Subscriber subscriber;
    /* New families, which are refreshed once their roots have had time to exec. */
    Buffer unnamed;
} Naming;

typedef struct {
    Service *service;
    int64_t family_id;
    Refresh *refresh;
} AdRequest;

/* The kernel keeps 15 characters of a command's name. */
static const char *full_daemon_name(const char *command)
{
    static const char *const LONG_NAMES[] = {"condor_collector",   "condor_negotiator",
                                             "condor_shared_port", "condor_job_router",
                                             "condor_gridmanager", "condor_replication"};

    for (size_t i = 0; i < ARRAY_SIZE(LONG_NAMES); i++)
        if (strncmp(command, LONG_NAMES[i], COMMAND_SIZE - 1) == 0)
            return LONG_NAMES[i];
    return command;
}

static bool runs(const Family *family, const char *command)
{
    return family && family->origin != ORIGIN_NATIVE && strcmp(family->command, command) == 0;
}

/* A job may call itself anything, so what a starter or a schedd starts is no daemon. */
static bool is_daemon(const Family *family)
{
    return strncmp(family->command, "condor_", strlen("condor_")) == 0 &&
           !runs(family->parent, STARTER) &&
           (!runs(family->parent, "condor_schedd") || runs(family, STARTER));
}

static bool differs(const char *old, const char *value)
{
    return value && *value && (!old || strcmp(old, value) != 0);
}

static void set_label(Service *service, Family *family, const char *key, const char *value)
{
    if (!differs(family_label(family, key), value))
        return;
    family_set_label(family, key, value);
    family_changed(&service->tracker, family);
}

static void choose_name(Service *service, Family *family)
{
    const char *name = family_label(family, is_daemon(family) ? "slot" : "job_id");

    if (family_label(family, "helper"))
        return;
    if (is_daemon(family)) {
        set_label(service, family, "daemon", full_daemon_name(family->command));
        name = name ? name : family_label(family, "daemon");
    }
    if (!differs(family->name, name))
        return;
    string_set(&family->name, name);
    family_changed(&service->tracker, family);
}

static void apply_labels(Service *service, Family *family, const JobAd *ad)
{
    set_label(service, family, "slot", ad->slot);
    set_label(service, family, "owner", ad->owner);
    set_label(service, family, "job_id", ad->job_id);
    choose_name(service, family);
}

void naming_apply_ad(Service *service, Family *family, const JobAd *ad)
{
    bool has_starter = runs(family->parent, STARTER);

    apply_labels(service, family, ad);
    if (has_starter && !family_label(family->parent, "job_id"))
        apply_labels(service, family->parent, ad);
    /* A job of the scheduler universe has no starter. */
    if (*ad->job_id && !family->job && !is_daemon(family) && !has_starter)
        job_begin(family, service->started_at, clock_now());
    if (!family->job || !*ad->job_id)
        return;
    family->job->has_ad = true;
    family->job->request = ad->request;
    string_set(&family->job->command_line, *ad->command_line ? ad->command_line : NULL);
    family_changed(&service->tracker, family);
}

static void on_ad(void *data, int status, const WorkResult *result)
{
    CLEANUP(freep) AdRequest *pending = data;
    Family *family = family_find(&pending->service->tracker, pending->family_id);

    if (status == 0 && family)
        naming_apply_ad(pending->service, family, (const void *)result->bytes);
    refresh_release(pending->refresh);
}

/* A starter that makes its own cgroup registers no job, which is then among its own members. */
static const Process *choose_job_process(const Family *family)
{
    bool starter = is_daemon(family);
    const Process *member;

    if (starter
            ? !runs(family, STARTER) || family->children
            : !family->parent || !is_daemon(family->parent) || family->naming_tries >= MAX_TRIES)
        return NULL;
    DL_FOREACH (family->members, member)
        if (!member->exited && !member->stuck_since && member->proc_inode &&
            !(starter && member == family->root))
            return member;
    return NULL;
}

static void name_family(Service *service, Family *family, Refresh *refresh)
{
    int64_t now = clock_now();

    choose_name(service, family);
    if ((family->job ? family->job->has_ad : family_label(family, "job_id") != NULL) ||
        now - family->named_at < RETRY_DELAY)
        return;
    const Process *job_process = choose_job_process(family);
    /* One that has not run since the last try has nothing new to say. */
    if (!job_process || job_process->sampled_clock == family->named_clock)
        return;
    family->named_at = now;
    family->named_clock = job_process->sampled_clock;
    family->naming_tries++;

    JobAdRequest request = {job_process->pid, job_process->proc_inode};
    AdRequest *pending = xcalloc(sizeof(*pending));
    *pending = (AdRequest){service, family->id, refresh};
    refresh_hold(refresh);
    pool_submit(service->file_pool, &(Work){.function = job_ad_read,
                                            .request = &request,
                                            .size = sizeof(request),
                                            .key = job_process->pid,
                                            .done = on_ad,
                                            .data = pending});
}

static void on_notice(void *data, const Notice *notice)
{
    Service *service = data;
    Unnamed unnamed = {notice->family->id, clock_now() + EXEC_DELAY};

    if (notice->kind == NOTICE_REGISTERED)
        BUFFER_PUSH(&service->naming->unnamed, unnamed);
    else if (notice->family->origin != ORIGIN_NATIVE &&
             notice->value & (REFRESH_DETAILS | REFRESH_PERIODIC))
        name_family(service, notice->family, notice->refresh);
}

static void look_at(Service *service, const Family *family)
{
    if (family && family->origin != ORIGIN_NATIVE)
        refresh_start(service->monitor, family->id, REFRESH_DETAILS | REFRESH_UNSEEN, NULL, NULL);
    else if (family && family->root && !family->root->exited)
        inspect_process(service->monitor, family->root, NULL, NULL);
}

void naming_tick(Service *service)
{
    Buffer *unnamed = &service->naming->unnamed;
    int64_t now = clock_now();
    size_t due = 0;

    for (; due < BUFFER_COUNT(unnamed, Unnamed) && BUFFER_AT(unnamed, Unnamed, due).due <= now;
         due++)
        look_at(service,
                family_find(&service->tracker, BUFFER_AT(unnamed, Unnamed, due).family_id));
    buffer_drop_front(unnamed, due * sizeof(Unnamed));
}

void naming_init(Service *service)
{
    Naming *naming = service->naming = xcalloc(sizeof(*naming));

    *naming = (Naming){
        .subscriber = {.kinds = NOTICE_BIT(NOTICE_REGISTERED) | NOTICE_BIT(NOTICE_REFRESH),
                       .handler = on_notice,
                       .data = service},
    };
    tracker_subscribe(&service->tracker, &naming->subscriber);
}

void naming_deinit(Service *service)
{
    tracker_unsubscribe(&service->tracker, &service->naming->subscriber);
    buffer_deinit(&service->naming->unnamed);
    free(service->naming);
}
