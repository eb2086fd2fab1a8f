/* The ads are read as soon as the job is registered, and through the starter's working directory,
 * so that even a job that fails at once has its name in the history.
 *
 * A starter that makes its own cgroup registers no job. rebuild.c makes a family for one that lives
 * long enough to be seen, and this file makes one afterwards for a job that did not. */
#include "procd/jobs/starter.h"

#include <stdlib.h>
#include <string.h>

#include "procd/jobs/naming.h"
#include "procd/track/identity.h"
#include "procd/track/proc-events.h"

typedef struct Starters {
    Subscriber subscriber;
    Task task;
    /* The ids of families, each of which waits for this with one of its awaited_reads. */
    Buffer due;
} Starters;

/* A starter's children that ended with no family of their own, and the last of them. */
struct ShortJob {
    int count;
    pid_t pid;
    char command[COMMAND_SIZE];
    int64_t born, age, status;
    Cpu cpu;
    JobAd ad;
};

typedef struct {
    Service *service;
    int64_t family_id;
} Reading;

static void end_wait(Service *service, Family *family)
{
    if (--family->awaited_reads == 0 && family->end_reason)
        family_request_update(&service->tracker, family);
}

static void on_ad(void *data, int status, const WorkResult *result)
{
    CLEANUP(freep) Reading *reading = data;
    Family *family = family_find(&reading->service->tracker, reading->family_id);
    const JobAd *ad = status == 0 ? (const void *)result->bytes : NULL;

    if (!family)
        return;
    if (ad)
        naming_apply_ad(reading->service, family, ad);
    /* A root that has ended unseen is still known by the account of its starter. */
    if (ad && family->job && family->owner_unsure)
        family->uid = ad->uid;
    if (ad && family->short_job)
        family->short_job->ad = *ad;
    end_wait(reading->service, family);
}

static void read_ads(Service *service, Family *family, const Process *starter)
{
    JobAdRequest request = {starter->pid, starter->proc_inode};
    Reading *reading = xcalloc(sizeof(*reading));

    *reading = (Reading){service, family->id};
    family->awaited_reads++;
    pool_submit(service->file_pool, &(Work){sandbox_ads_read, &request, sizeof(request),
                                            starter->pid, on_ad, .data = reading});
}

static bool is_starter(Service *service, const Family *family)
{
    if (family && family->root && !family->root->exited)
        identity_sample(service->monitor, family->root, INT64_MAX);
    return family && strcmp(family->command, "condor_starter") == 0;
}

/* A family beside a job that is running is a hook, or a session of condor_ssh_to_job. */
static void consider_subfamily(Service *service, Family *family)
{
    Family *starter = family->parent;
    Family *sibling;

    if (!is_starter(service, starter) || family_label(family, "helper"))
        return;
    DL_FOREACH (starter->children, sibling)
        if (sibling->job && sibling->alive && !sibling->end_reason)
            return;
    /* Nobody will unregister a script that ran before the job. */
    DL_FOREACH (starter->children, sibling)
        if (sibling->job && sibling->guessed && !sibling->end_reason) {
            family_release(&service->tracker, sibling, END_EMPTIED);
            family_request_update(&service->tracker, sibling);
        }
    job_begin(family, service->started_at, clock_now());
    starter->had_job = true;
    family_changed(&service->tracker, family);
    if (starter->root && !starter->root->exited)
        read_ads(service, family, starter->root);
}

/* If there were several, it cannot be told which was the job and which a plugin. */
static void add_short_job(Service *service, Family *starter)
{
    Tracker *tracker = &service->tracker;
    const ShortJob *child = starter->short_job;
    Family *family = family_new();

    family->id = tracker->next_family_id++;
    family->origin = ORIGIN_STOCK;
    family->guessed = starter->had_job = true;
    family->job = job_new();
    family->root_pid = child->pid;
    family->root_status = child->count == 1 ? child->status : UNKNOWN;
    family->uid = child->ad.uid;
    family->registered_at = clock_now() - child->age;
    family->registered_wall = clock_to_wall(child->born);
    memcpy(family->command, child->command, COMMAND_SIZE);
    family->exited_cpu = (Cpu){MIN(child->cpu.user, MAX(starter->exited_cpu.user, 0)),
                               MIN(child->cpu.system, MAX(starter->exited_cpu.system, 0))};
    starter->exited_cpu = cpu_subtract(starter->exited_cpu, family->exited_cpu);
    family_insert(tracker, family, starter);
    naming_apply_ad(service, family, &child->ad);
    family_release(tracker, family, END_EMPTIED);
    family_request_update(tracker, family);
}

static void consider_starter(Service *service, Family *starter)
{
    if (starter->had_job || !is_starter(service, starter))
        return;
    if (starter->root && !starter->root->exited)
        read_ads(service, starter, starter->root);
    else if (*starter->short_job->ad.job_id)
        add_short_job(service, starter);
}

static void step(void *data, int64_t until)
{
    Service *service = data;
    Buffer *due = &service->starters->due;
    size_t done = 0;

    proc_events_sync(service->monitor);
    while (done < BUFFER_COUNT(due, int64_t) && (done == 0 || clock_now() < until)) {
        Family *family = family_find(&service->tracker, BUFFER_AT(due, int64_t, done++));

        if (family->short_job)
            consider_starter(service, family);
        else if (!family->job)
            consider_subfamily(service, family);
        end_wait(service, family);
    }
    buffer_drop_front(due, done * sizeof(int64_t));
    if (due->size)
        task_wake(&service->starters->task);
}

static void make_due(Starters *starters, Family *family)
{
    family->awaited_reads++;
    BUFFER_PUSH(&starters->due, family->id);
    task_wake(&starters->task);
}

/* No job runs as root, and a child that still has a daemon's name has only transferred files. */
static void note_exit(Starters *starters, Family *starter, const Process *process, int64_t status)
{
    if (starter->had_job || !family_may_be_starter(starter))
        return;
    if (process == starter->root && starter->short_job)
        make_due(starters, starter);
    if (!process->parent || process->parent != starter->root || process->sample.uid == 0 ||
        strncmp(process->sample.command, "condor_start", strlen("condor_start")) == 0)
        return;
    if (!starter->short_job)
        starter->short_job = xcalloc(sizeof(ShortJob));

    ShortJob *child = starter->short_job;
    child->pid = process->pid;
    child->born = process->seen;
    child->age = clock_now() - process->seen;
    child->status = status;
    child->cpu = cpu_add(process->cpu, cpu_split(process->expected_child_cpu, process->cpu));
    memcpy(child->command, process->sample.command, COMMAND_SIZE);
    if (child->count++ == 0 || !*child->ad.job_id)
        make_due(starters, starter);
}

static void on_notice(void *data, const Notice *notice)
{
    const Service *service = data;
    Starters *starters = service->starters;
    Family *family = notice->family;

    if (notice->kind == NOTICE_EXIT) {
        note_exit(starters, family, notice->process, notice->value);
    } else if (!family->job && family->origin == ORIGIN_NATIVE) {
        job_begin(family, service->started_at, clock_now());
    } else if (!family->job && !family->considered && family_may_be_starter(family->parent)) {
        family->considered = true;
        make_due(starters, family);
    }
    if (family->job && family->parent)
        family->parent->had_job = true;
}

void starters_init(Service *service)
{
    Starters *starters = service->starters = xcalloc(sizeof(*starters));
    /* A refresh brings the families that were loaded, and those whose starter has got its name. */
    unsigned kinds =
        NOTICE_BIT(NOTICE_REGISTERED) | NOTICE_BIT(NOTICE_REFRESH) | NOTICE_BIT(NOTICE_EXIT);

    *starters = (Starters){{kinds, on_notice, .data = service}, .task = {step, .data = service}};
    tracker_subscribe(&service->tracker, &starters->subscriber);
}

void starters_deinit(Service *service)
{
    tracker_unsubscribe(&service->tracker, &service->starters->subscriber);
    task_cancel(&service->starters->task);
    buffer_deinit(&service->starters->due);
    free(service->starters);
}
