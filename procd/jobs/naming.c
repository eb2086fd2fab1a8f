#include "procd/jobs/naming.h"

#include <stdlib.h>
#include <string.h>

#include "procd/linux/job-ad.h"
#include "procd/track/refresh.h"

#define EXEC_DELAY (300 * MSEC)
#define RETRY_DELAY SEC
enum {
    MAX_TRIES = 5
};

#define STARTER "condor_starter"

typedef struct {
    Service *service;
    int64_t family_id;
    Refresh *survey;
} Inquiry;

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

    if (is_daemon(family)) {
        set_label(service, family, "daemon", full_daemon_name(family->command));
        name = name ? name : family_label(family, "daemon");
    }
    if (!differs(family->name, name))
        return;
    string_set(&family->name, name);
    family_changed(&service->tracker, family);
}

static void apply_ad(Service *service, Family *family, const JobAd *ad)
{
    set_label(service, family, "slot", ad->slot);
    set_label(service, family, "owner", ad->owner);
    set_label(service, family, "job_id", ad->job_id);
    choose_name(service, family);
}

static void on_ad(void *data, int status, const WorkResult *result)
{
    CLEANUP(freep) Inquiry *inquiry = data;
    Family *family = family_find(&inquiry->service->tracker, inquiry->family_id);

    if (status == 0 && family) {
        apply_ad(inquiry->service, family, (const void *)result->bytes);
        if (runs(family->parent, STARTER) && !family_label(family->parent, "job_id"))
            apply_ad(inquiry->service, family->parent, (const void *)result->bytes);
    }
    refresh_release(inquiry->survey);
}

/* A starter that makes its own cgroup registers no job, which is then among its own members. */
static const Process *choose_witness(const Family *family)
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

void naming_visit(Service *service, Family *family, Refresh *survey)
{
    int64_t now = clock_now();

    if (family->origin == ORIGIN_NATIVE)
        return;
    choose_name(service, family);
    if (family_label(family, "job_id") || now - family->named_at < RETRY_DELAY)
        return;
    const Process *witness = choose_witness(family);
    /* One that has not run since the last try has nothing new to say. */
    if (!witness || witness->sampled_clock == family->named_clock)
        return;
    family->named_at = now;
    family->named_clock = witness->sampled_clock;
    family->naming_tries++;

    JobAdRequest request = {witness->pid, witness->proc_inode};
    Inquiry *inquiry = xcalloc(sizeof(*inquiry));
    *inquiry = (Inquiry){service, family->id, survey};
    refresh_hold(survey);
    pool_submit(service->lookup_pool, &(Work){.function = job_ad_read,
                                              .request = &request,
                                              .size = sizeof(request),
                                              .key = witness->pid,
                                              .done = on_ad,
                                              .data = inquiry});
}

void naming_expect(Service *service, const Family *family)
{
    Appointment appointment = {family->id, clock_now() + EXEC_DELAY};

    BUFFER_PUSH(&service->unnamed, appointment);
}

void naming_tick(Service *service, int64_t now)
{
    size_t due = 0;

    for (; due < BUFFER_COUNT(&service->unnamed, Appointment); due++) {
        Appointment appointment = BUFFER_AT(&service->unnamed, Appointment, due);

        if (appointment.due > now || clock_now() - now > 2 * TASK_SLICE)
            break;
        refresh_start(service, appointment.family_id, REFRESH_DETAILS | REFRESH_UNSEEN,
                      complete_nothing, NULL);
    }
    buffer_drop_front(&service->unnamed, due * sizeof(Appointment));
}
