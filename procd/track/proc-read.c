#include "procd/track/proc-read.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/linux/handle.h"
#include "procd/track/identity.h"

/* Groups and environment strings beyond these are not matched against the rules. */
enum {
    MAX_GROUPS = 2048,
    MAX_VALUES = 8000
};
_Static_assert(sizeof(Inspection) + MAX_VALUES * sizeof(uint64_t) <= WORK_MAX_BYTES, "too many");

typedef struct {
    pid_t pid;
    InspectKind kind;
    uint32_t reaped_news;
} Request;

typedef struct {
    Service *service;
    ProcessRef ref;
    InspectKind kind;
    InspectCallback *done;
    void *data;
} Pending;

static int read_traits(int directory, Inspection *inspection)
{
    CLEANUP(buffer_deinit) Buffer groups = {0};
    ProcStatus status;
    const char *text;
    size_t size, count = 0;
    int error = procfs_status(directory, &status);

    if (error)
        return error;
    inspection->real_uid = status.sample.uid;
    inspection->effective_uid = status.effective_uid;
    procfs_parse_numbers(status.groups, &groups);
    for (; count < MIN(BUFFER_COUNT(&groups, uint64_t), MAX_GROUPS); count++)
        inspection->values[count] = BUFFER_AT(&groups, uint64_t, count);
    inspection->n_groups = count;

    if (procfs_environment(directory, &text, &size) < 0)
        return 0;
    for (const char *end = text + size; text < end && count < MAX_VALUES; text += strlen(text) + 1)
        inspection->values[count++] = text_hash(text);
    inspection->n_markers = count - inspection->n_groups;
    return 0;
}

static int inspect_work(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const Request *request = bytes;
    Inspection *inspection = memset(result->bytes, 0, sizeof(*inspection));
    CLEANUP(closep) int directory = procfs_open(request->pid, &inspection->stamp);

    if (directory < 0)
        return directory;
    inspection->reaped_news = request->reaped_news;
    inspection->clock = procfs_clock(request->pid);
    /* Opened first, so that reading the start time proves whose counter it is. */
    if (request->kind == INSPECT_COUNTER)
        result->fd = inspection->counter = handle_open_counter(request->pid);
    int error = procfs_stat(directory, &inspection->stat);
    if (!error && request->kind == INSPECT_TRAITS)
        error = read_traits(directory, inspection);
    if (!error && request->kind == INSPECT_PROPORTIONAL)
        inspection->proportional = procfs_proportional(directory);
    if (!error && request->kind == INSPECT_PROBE)
        procfs_probe(directory);
    result->size =
        sizeof(*inspection) + (inspection->n_groups + inspection->n_markers) * sizeof(uint64_t);
    return error;
}

static void inspect_late(void *data, UNUSED int status, const WorkResult *result)
{
    CLEANUP(freep) Pending *pending = data;
    Process *process = tracker_resolve(&pending->service->tracker, pending->ref);

    if (result && result->fd >= 0)
        close(result->fd);
    if (process && result)
        process->stuck_since = 0;
}

static void mark_stuck(Service *service, Process *process)
{
    service->counters.stuck_reads++;
    if (!process || process->stuck_since || process->exited)
        return;
    process->stuck_since = clock_now();
    log_warning("process %d (%s) is stuck in the kernel: reading its files hangs", process->pid,
                process->sample.command);
}

static void inspect_done(void *data, int status, const WorkResult *result)
{
    Pending *pending = data;
    Service *service = pending->service;
    Process *process = tracker_resolve(&service->tracker, pending->ref);
    const Inspection *inspection = result ? (const void *)result->bytes : NULL;
    CLEANUP(closep) int counter = result ? result->fd : -1;

    if (status == -ETIME)
        mark_stuck(service, process);
    if (status == 0 && inspection && process && !process->gone &&
        discover_confirm(service, process, inspection->stat.start_ticks, inspection->stamp)) {
        Inspection with_counter = *inspection;

        if (pending->kind == INSPECT_PROBE)
            process->stuck_since = 0;
        if (counter >= 0) {
            with_counter.counter = fd_take(&counter);
            inspection = &with_counter;
        }
        pending->done(pending->data, process, inspection);
    } else {
        if (status == -ESRCH && process)
            discover_verify(service, process);
        pending->done(pending->data, NULL, NULL);
    }
    if (status != -ETIME)
        free(pending);
}

void inspect(Service *service, Process *process, InspectKind kind, InspectCallback *done,
             void *data)
{
    Request request = {process->pid, kind, process->reaped_news};
    Pending *pending = xcalloc(sizeof(*pending));
    Pool *pool = kind == INSPECT_STAT     ? service->stat_pool
                 : kind == INSPECT_TRAITS ? service->rule_pool
                                          : service->slow_pool;

    *pending = (Pending){service, process_ref(process), kind, done, data};
    pool_submit(pool, &(Work){.function = inspect_work,
                              .request = &request,
                              .size = sizeof(request),
                              .key = process->pid,
                              .done = inspect_done,
                              .late = inspect_late,
                              .data = pending});
}
