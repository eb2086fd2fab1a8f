#include "procd/jobs/outcome.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/driver/lookup.h"
#include "procd/driver/process.h"
#include "procd/model/job.h"

#define NAMED_LEFTOVERS 5
#define CALLER_SIZE 64

typedef struct {
    Tracker *tracker;
    int64_t family_id;
} LogSearch;

static void describe_caller(const Service *service, char text[CALLER_SIZE])
{
    Caller caller = service->caller;
    const Process *known = tracker_find(&service->tracker, caller.pid);
    ProcStatus status = {0};

    if (known)
        status.sample = known->sample;
    /* HTCondor's daemons are known, and ask too often for a look each time. */
    if (caller.uid != NO_UID && caller.pid > 0)
        procfs_status_of(caller.pid, &status);
    const char *command = *status.sample.command ? status.sample.command : "a process";
    if (caller.has_died)
        snprintf(text, CALLER_SIZE, "the death of its watcher (pid %d)", caller.pid);
    else if (caller.uid == NO_UID)
        snprintf(text, CALLER_SIZE, "%s (pid %d)", command, caller.pid);
    else
        snprintf(text, CALLER_SIZE, "%s (pid %d, uid %u)", command, caller.pid, caller.uid);
}

void outcome_log_order(const Service *service, const Family *family, const char *verb)
{
    char caller[CALLER_SIZE];

    describe_caller(service, caller);
    log_info("%s family %d (%s) for %s", verb, family->root_pid, family_name(family), caller);
}

static void note_killer(Service *service, Family *top, bool whole)
{
    char caller[CALLER_SIZE];

    FAMILY_FOREACH (&service->tracker, top, family) {
        JobInfo *job = family->job;

        if (!job || !family->root || !process_is_living(family->root) ||
            procfs_clock(family->root_pid) < 0)
            continue;
        describe_caller(service, caller);
        /* A kill counts for more than a signal that the job has survived. */
        if (!job->killed_whole)
            string_set(&job->killed_by, caller);
        job->killed_whole |= whole;
        family_changed(&service->tracker, family);
    }
}

void outcome_note_signal(Service *service, Family *family, int signal)
{
    if (signal == SIGKILL || signal == SIGTERM)
        note_killer(service, family, false);
}

/* A starter that has its own cgroup kills the leftovers itself. */
static bool is_leftover(const Family *family, const Process *process, int64_t status)
{
    if (process == family->root || family->job->killed_whole)
        return false;
    return process->killed || (status == SIGKILL && family->root_status != SIGKILL &&
                               (!family->root || family->root->exited));
}

static void note_exit(Service *service, const Process *process, int64_t status)
{
    Family *family = process->family;

    while (family && !family->job)
        family = family->parent;
    if (!family || !is_leftover(family, process, status))
        return;

    JobInfo *job = family->job;
    if (job->leftovers++ < NAMED_LEFTOVERS) {
        CLEANUP(freep) char *earlier = job->leftover_commands;

        job->leftover_commands = xasprintf("%s%s%s", earlier ? earlier : "", earlier ? ", " : "",
                                           process->sample.command);
    }
    family_changed(&service->tracker, family);
}

static void on_notice(void *data, const Notice *notice)
{
    if (notice->kind == NOTICE_KILLED)
        note_killer(data, notice->family, true);
    else if (notice->process->killed || notice->value == SIGKILL)
        note_exit(data, notice->process, notice->value);
}

/* A job whose exec has failed is not logged either, but still has the starter's name. */
static void take_log_entry(Family *family, const StarterLogEntry *entry)
{
    FamilyCgroup *cgroup = &family->cgroup;

    if (family->root_status == UNKNOWN)
        family->root_status = entry->status;
    if (entry->lacked_memory && !cgroup->oom.time)
        cgroup->oom = (Oom){clock_wall(), .limit = cgroup->limits.memory};
    if (!entry->is_helper || strcmp(family->command, "condor_starter") == 0)
        return;
    job_free(family->job);
    family->job = NULL;
    string_set(&family->name, NULL);
    family_set_label(family, "helper", family->command);
}

static void on_log_read(void *data, int status, const WorkResult *result)
{
    CLEANUP(freep) LogSearch *search = data;
    Family *family = family_find(search->tracker, search->family_id);

    if (!family)
        return;
    if (status == 0)
        take_log_entry(family, (const void *)result->bytes);
    family->awaited_reads--;
    family_request_update(search->tracker, family);
}

/* Only the starter knows which of its children was the job, and what its own cgroup has done to it.
 * Without events, the adapter or Linux 6.15, that goes for the exit status too. */
static void read_starter_log(Service *service, Family *family)
{
    const char *log = service->settings->log_target, *slash = log ? strrchr(log, '/') : NULL;
    const char *slot = family_label(family, "slot");
    StarterLogRequest request = {.starter = family->watcher_pid, .pid = family->root_pid};

    family->job->log_read = true;
    if (!slash || !slot || strchr(slot, '/'))
        return;
    snprintf(request.path, sizeof(request.path), "%.*s/StarterLog.%s", (int)(slash - log), log,
             slot);

    LogSearch *search = xcalloc(sizeof(*search));
    *search = (LogSearch){&service->tracker, family->id};
    family->awaited_reads++;
    pool_submit(service->file_pool, &(Work){starter_log_read, &request, sizeof(request), -1,
                                            on_log_read, .data = search});
}

bool outcome_is_pending(Service *service, Family *family)
{
    if (!family->awaited_reads && family->job && !family->job->log_read &&
        family->origin == ORIGIN_STOCK && !(family->root && !family->root->exited) &&
        !service->stopping)
        read_starter_log(service, family);
    return family->awaited_reads > 0;
}

void outcome_init(Service *service)
{
    service->outcomes = (Subscriber){NOTICE_BIT(NOTICE_KILLED) | NOTICE_BIT(NOTICE_EXIT), on_notice,
                                     .data = service};
    tracker_subscribe(&service->tracker, &service->outcomes);
}

void outcome_deinit(Service *service)
{
    tracker_unsubscribe(&service->tracker, &service->outcomes);
}
