#include "procd/track/proc-read.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/model/rules.h"
#include "procd/track/identity.h"

/* Groups and environment strings beyond these are not matched against the rules. */
#define MAX_GROUPS 2048
#define MAX_VALUES 8000
#define ANCESTOR "_CONDOR_ANCESTOR_"
_Static_assert(sizeof(ProcReading) + MAX_VALUES * sizeof(uint64_t) <= WORK_MAX_BYTES, "too many");

typedef struct {
    pid_t pid;
    ProcReadKind kind;
    uint32_t reaped_news;
    bool unsure;
    /* Older processes whose address space it may share, or 0. */
    pid_t relatives[3];
} Request;

typedef struct {
    Monitor *monitor;
    ProcessRef ref;
    ProcReadKind kind;
    ProcReadCallback *done;
    void *data;
} Pending;

static int read_inputs(int directory, ProcReading *answer)
{
    CLEANUP(buffer_deinit) Buffer groups = {0};
    ProcStatus status;
    const char *text;
    size_t size, count = 0;
    int error = procfs_status(directory, &status);

    if (error)
        return error;
    answer->real_uid = status.sample.uid;
    answer->effective_uid = status.effective_uid;
    procfs_parse_numbers(status.groups, &groups);
    for (; count < MIN(BUFFER_COUNT(&groups, uint64_t), MAX_GROUPS); count++)
        answer->values[count] = BUFFER_AT(&groups, uint64_t, count);
    answer->n_groups = count;

    if (procfs_environment(directory, &text, &size) < 0)
        return 0;
    CLEANUP(freep) char *prefix = xasprintf(ANCESTOR "%d=", status.sample.parent_pid);
    for (const char *end = text + size; text < end && count < MAX_VALUES;
         text += strlen(text) + 1) {
        answer->values[count++] = text_hash(text);
        answer->has_ancestors |= strncmp(text, ANCESTOR, strlen(ANCESTOR)) == 0;
        if (strncmp(text, prefix, strlen(prefix)) == 0) {
            answer->ancestor_marker = answer->values[count - 1];
            answer->ancestor_pid = (pid_t)strtol(text + strlen(prefix), NULL, 10);
        }
    }

    /* Sorted and without repeats, they cost the loop little whatever the job has put there. */
    uint64_t *markers = answer->values + answer->n_groups;
    qsort(markers, count - answer->n_groups, sizeof(*markers), compare_numbers);
    for (size_t i = 0; i < count - answer->n_groups; i++)
        if (i == 0 || markers[i] != markers[answer->n_markers - 1])
            markers[answer->n_markers++] = markers[i];
    return 0;
}

static int proc_read_work(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const Request *request = bytes;
    ProcReading *answer = memset(result->bytes, 0, sizeof(*answer));
    CLEANUP(handle_close) int directory = procfs_open(request->pid, &answer->proc_inode);

    if (directory < 0)
        return directory;
    answer->reaped_news = request->reaped_news;
    answer->identified = request->unsure;
    answer->clock = procfs_clock(request->pid);
    /* Opened first, so that reading the start time proves whose counter it is. */
    if (request->kind == READ_COUNTER)
        result->fd = answer->counter = handle_open_counter(request->pid);
    int error = procfs_stat(directory, &answer->stat);
    if (!error && request->kind == READ_STAT_AND_IO)
        answer->io = procfs_io(directory);
    if (!error && request->kind == READ_RULE_INPUTS)
        error = read_inputs(directory, answer);
    if (!error && request->kind == READ_MEMORY) {
        int64_t began = clock_now();

        for (size_t i = 0; i < ARRAY_SIZE(request->relatives) && !answer->borrows_memory; i++)
            answer->borrows_memory = procfs_same_memory(request->pid, request->relatives[i]);
        procfs_memory(directory, &answer->memory);
        answer->cost = clock_now() - began;
    }
    if (!error && request->kind == READ_PROBE)
        procfs_probe(directory);
    result->size = sizeof(*answer) + (answer->n_groups + answer->n_markers) * sizeof(uint64_t);
    return error;
}

static void proc_read_late(void *data, UNUSED int status, const WorkResult *result)
{
    CLEANUP(freep) Pending *pending = data;
    Process *process = tracker_resolve(pending->monitor->tracker, pending->ref);
    CLEANUP(handle_close) UNUSED int counter = result ? result->fd : -1;

    if (process && result)
        process->stuck_since = 0;
}

static void mark_stuck(Process *process)
{
    health.stuck_reads++;
    if (!process || process->stuck_since || process->exited)
        return;
    process->stuck_since = clock_now();
    log_warning("process %d (%s) is stuck in the kernel: reading its files hangs", process->pid,
                process->sample.command);
}

static void proc_read_done(void *data, int status, const WorkResult *result)
{
    Pending *pending = data;
    Monitor *monitor = pending->monitor;
    Process *process = tracker_resolve(monitor->tracker, pending->ref);
    const ProcReading *answer = result ? (const void *)result->bytes : NULL;
    CLEANUP(handle_close) int counter = result ? result->fd : -1;

    if (status == -ETIME)
        mark_stuck(process);
    if (status == 0 && answer && process && !process->gone &&
        identity_confirm(monitor, process, answer->stat.start_ticks, answer->proc_inode)) {
        ProcReading with_counter = *answer;

        if (pending->kind == READ_PROBE)
            process->stuck_since = 0;
        /* The worker's own number for it means nothing here. */
        if (pending->kind == READ_COUNTER && answer->counter >= 0) {
            with_counter.counter = counter >= 0 ? fd_take(&counter) : -EMFILE;
            answer = &with_counter;
        }
        pending->done(pending->data, process, answer);
    } else {
        if (status == -ESRCH && process)
            identity_verify(monitor, process);
        pending->done(pending->data, NULL, NULL);
    }
    if (status != -ETIME)
        free(pending);
}

static pid_t pid_if_older(const Process *other, const Process *process)
{
    return other && other->serial < process->serial ? other->pid : 0;
}

void proc_read(Monitor *monitor, Process *process, ProcReadKind kind, ProcReadCallback *done,
               void *data)
{
    const Process *parent = process->parent, *sibling = parent ? process->sibling_prev : NULL;
    /* Orphans lose their order as siblings, but often follow one another in their family. */
    const Process *member = process->family && process->prev != parent && process->prev != sibling
                                ? process->prev
                                : NULL;
    Request request = {
        process->pid,
        kind,
        process->reaped_news,
        process->epoch != monitor->tracker->epoch,
        {parent ? parent->pid : 0, pid_if_older(sibling, process), pid_if_older(member, process)}};
    Pending *pending = xcalloc(sizeof(*pending));
    Pool *pool = kind <= READ_STAT_AND_IO   ? monitor->stat_pool
                 : kind == READ_RULE_INPUTS ? monitor->rule_pool
                                            : monitor->slow_pool;

    *pending = (Pending){monitor, process_ref(process), kind, done, data};
    pool_submit(pool, &(Work){.function = proc_read_work,
                              .request = &request,
                              .size = sizeof(request),
                              .key = process->pid,
                              .done = proc_read_done,
                              .late = proc_read_late,
                              .data = pending,
                              .user = task_current_user()});
}
