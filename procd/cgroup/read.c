/* Reads families' cgroups: for whoever asks, after a kill, and in turn at a bounded rate. A reading
 * brings the counters, and the members that descent has missed or that have been moved out. */
#include <errno.h>
#include <string.h>

#include "procd/cgroup/family-cgroup.h"
#include "procd/model/account.h"
#include "procd/track/identity.h"
#include "procd/track/refresh.h"

enum {
    READINGS_AT_ONCE = 16,
    /* With more cgroups than this to read, one that has used no CPU is not read further. */
    MANY_READINGS = 32,
    PATROL_PER_SECOND = 64,
    /* A worker's answer to a glance. */
    UNCHANGED = 1,
};

typedef struct {
    const struct cgroups_layout *layout;
    struct cgroups_group group;
    int64_t unless_cpu;
    pid_t known[];
} ReadRequest;

static int read_in_worker(const void *bytes, size_t size, WorkResult *result)
{
    const ReadRequest *request = bytes;
    struct cgroups_sample *sample = (void *)result->bytes;

    if (request->unless_cpu != UNKNOWN &&
        cgroups_cpu_usec(request->layout, &request->group) == request->unless_cpu)
        return UNCHANGED;

    int status = cgroups_sample(request->layout, &request->group, request->known,
                                (size - sizeof(*request)) / sizeof(pid_t), sample);

    if (status == 0)
        result->size = (size_t)((char *)&sample->strangers[sample->stranger_count] - result->bytes);
    return status;
}

Limits limits_from_kernel(const struct cgroups_limits *limits)
{
    return (Limits){limits->memory_bytes, limits->cpu_usec_per_sec, limits->pids};
}

Usage usage_from_counters(const struct cgroups_counters *counters)
{
    Usage usage = usage_unknown();

    usage.cpu_user = counters->cpu_user_usec;
    usage.cpu_system = counters->cpu_system_usec;
    if (counters->anon_bytes != UNKNOWN)
        usage.memory = counters->anon_bytes + MAX(counters->shared_bytes, 0);
    usage.cache = counters->cache_bytes;
    usage.swap = counters->swap_bytes;
    usage.kernel_peak = counters->kernel_peak_bytes;
    usage.io_read_bytes = counters->io_read_bytes;
    usage.io_write_bytes = counters->io_write_bytes;
    usage.io_reads = counters->io_reads;
    usage.io_writes = counters->io_writes;
    usage.io_wait = counters->io_wait_usec;
    usage.throttled = counters->throttled_usec;
    usage.cpu_pressure = counters->cpu_pressure_usec;
    usage.memory_pressure = counters->memory_pressure_usec;
    usage.io_pressure = counters->io_pressure_usec;
    return usage;
}

static void cell_note_counters(Cell *cell, const struct cgroups_sample *sample)
{
    FamilyCgroup *cgroup = &cell->family->cgroup;
    struct cgroups_counters counters = sample->counters;
    const Process *member;

    cell->read_cpu = counters.cpu_user_usec == UNKNOWN
                         ? UNKNOWN
                         : counters.cpu_user_usec + counters.cpu_system_usec;
    cgroups_counters_rebase(&counters, &cell->baseline);

    Usage usage = usage_from_counters(&counters);

    usage.oom_kills = cgroup->usage.oom_kills;
    if (usage.cpu_user != UNKNOWN) {
        usage.cpu_user += cell->cpu_before.user;
        usage.cpu_system += cell->cpu_before.system;
    }
    /* What a process had touched before it was moved stays charged to its old cgroup. */
    DL_FOREACH (usage.memory != UNKNOWN ? cell->family->members : NULL, member)
        if (!member->exited)
            usage.memory = MAX(usage.memory, member->sample.memory);
    /* The starter that asks for a cgroup expects the stock daemon's sizes from it. */
    if (cell->named && usage.memory != UNKNOWN) {
        usage.resident = counters.anon_bytes;
        usage.image = usage.memory + MAX(counters.mapped_bytes, 0);
    }
    /* The cgroup does not count those who have left it; the sums over processes do. */
    if (sample->drifted)
        usage.cpu_user = usage.cpu_system = usage.memory = usage.resident = usage.image = UNKNOWN;
    cgroup->usage = usage;
    cgroup->limits = limits_from_kernel(&sample->limits);
    cgroup->drifted = sample->drifted;
    cell->divided = sample->divided;
}

/* A CLONE_PARENT child, or one that polling has missed. */
static void cell_adopt(Cell *cell, const struct cgroups_stranger *stranger)
{
    CgroupManager *confine = cell->confine;
    const Process *known = tracker_find(confine->monitor->tracker, stranger->pid);
    uint32_t proc_inode;

    if (known && known->family && !known->exited && family_contains(cell->family, known->family))
        return;

    Process *process = identity_find(confine->monitor, stranger->pid);

    if (!process || process->is_daemon || process->family == cell->family)
        return;
    if (procfs_inode(stranger->pid, &proc_inode) < 0 || proc_inode != stranger->inode)
        return;
    if (!process->family || (family_contains(process->family, cell->family) && !process->roots))
        tracker_move(confine->monitor->tracker, process, cell->family);
}

static void cell_note_sample(Cell *cell, const struct cgroups_sample *sample)
{
    CgroupManager *confine = cell->confine;
    Family *family = cell->family;

    proc_events_sync(confine->monitor);
    confine->adopting = true;
    for (unsigned i = 0; i < sample->stranger_count; i++)
        cell_adopt(cell, &sample->strangers[i]);
    confine->adopting = false;

    cell_note_counters(cell, sample);
    cell_note_oom_kills(cell, sample);
    /* Nobody is told that the family is empty before being told why. */
    bool populated = sample->populated || cell->oom_pending_since;

    if (family->cgroup.populated != populated)
        family_request_update(confine->monitor->tracker, family);
    family->cgroup.populated = populated;
    /* So that a peak counts even if nobody is asking. */
    if (family->cgroup.usage.memory > family->usage.memory_peak)
        account_tally(confine->monitor->tracker, family, clock_now());
}

/* A cgroup can empty a moment after its last member has ended, and nothing reports that. */
static void cell_plan_next(Cell *cell)
{
    if (cell->oom_pending_since || (cell->family->cgroup.populated && !cell->family->alive))
        cell_revisit_later(cell);
    else if (cell->family->cgroup.populated)
        cell->backoff = 0;
}

void refreshes_release(Buffer *surveys)
{
    CLEANUP(buffer_deinit) Buffer held = buffer_take(surveys);

    for (size_t i = 0; i < BUFFER_COUNT(&held, Refresh *); i++)
        refresh_release(BUFFER_AT(&held, Refresh *, i));
}

static void cell_enqueue(Cell *cell, bool urgent)
{
    CgroupManager *confine = cell->confine;

    if (urgent)
        DL_PREPEND2(confine->queue, cell, queue_prev, queue_next);
    else
        DL_APPEND2(confine->queue, cell, queue_prev, queue_next);
    confine->queue_length++;
}

static void cell_on_reading(void *data, int status, const WorkResult *result)
{
    Cell *cell = data;
    CgroupManager *confine = cell->confine;

    if (cell->family && cell->placed && !cell->removing && !confine->monitor->stopping) {
        if (status == 0)
            cell_note_sample(cell, (const void *)result->bytes);
        if (status == -ENOENT)
            cell_unplace(cell, "its cgroup has been removed");
        cell_plan_next(cell);
    }
    cell_hand_over_viewers(cell);
    refreshes_release(&cell->attending);
    confine->readings--;
    cell->reading = false;
    if (cell->queued)
        cell_enqueue(cell, true);
    cell_settle(cell);
    confine_start_readings(confine);
}

static void cell_start_reading(Cell *cell)
{
    CgroupManager *confine = cell->confine;
    CLEANUP(buffer_deinit) Buffer request = {0};
    bool crowded = confine->queue_length > MANY_READINGS ||
                   (cell->patrolled && confine->cell_count > MANY_READINGS);
    bool calm = cell->family->alive && !cell->backoff;
    ReadRequest head = {.layout = &confine->layout,
                        .unless_cpu = crowded && calm ? cell->read_cpu : UNKNOWN};
    const Process *member;

    cell_get_group(cell, &head.group);
    BUFFER_PUSH(&request, head);
    DL_FOREACH (cell->family->members, member)
        if (!member->exited && request.size < sizeof(head) + CGROUPS_KNOWN_MAX * sizeof(pid_t))
            BUFFER_PUSH(&request, member->pid);

    cell->attending = buffer_take(&cell->waiting);
    cell->reading = true;
    cell->read_at = clock_now();
    confine->readings++;
    DL_DELETE(confine->cells, cell);
    DL_APPEND(confine->cells, cell);
    pool_submit(confine->read_pool, &(Work){.function = read_in_worker,
                                            .request = request.data,
                                            .size = request.size,
                                            .key = cell->family->id,
                                            .done = cell_on_reading,
                                            .data = cell});
}

void confine_start_readings(CgroupManager *confine)
{
    bool stopping = confine->monitor->stopping;

    while (confine->queue &&
           (stopping || (!confine->probing && confine->readings < READINGS_AT_ONCE))) {
        Cell *cell = confine->queue;

        DL_DELETE2(confine->queue, cell, queue_prev, queue_next);
        confine->queue_length--;
        cell->queued = false;
        if (cell->family && cell->placed && !stopping) {
            cell_start_reading(cell);
            continue;
        }

        Buffer waiting = buffer_take(&cell->waiting);

        cell_hand_over_viewers(cell);
        cell_settle(cell);
        refreshes_release(&waiting);
    }
}

/* A reading that has begun is too old for whoever asks now, so another follows it. */
void cell_read(Cell *cell, bool urgent)
{
    cell->patrolled = !urgent && (cell->patrolled || !cell->queued);
    if (!cell->queued && !cell->reading)
        cell_enqueue(cell, urgent);
    cell->queued = true;
    confine_start_readings(cell->confine);
}

void confine_patrol(CgroupManager *confine, int64_t now)
{
    int64_t budget = MIN(now - confine->patrolled_at, SEC) * PATROL_PER_SECOND / SEC;

    if (budget > 0)
        confine->patrolled_at = now;
    for (budget = MIN(budget, (int64_t)confine->cell_count); budget > 0; budget--) {
        Cell *cell = confine->cells;

        if (!cell || now - cell->read_at < confine->monitor->settings->poll_interval)
            break;
        cell->read_at = now;
        DL_DELETE(confine->cells, cell);
        DL_APPEND(confine->cells, cell);
        if (cell->family && cell->placed)
            cell_read(cell, false);
    }
}

/* A job's end takes several surveys, and most would learn nothing from its cgroup. */
static bool cell_needs_no_reading(const Cell *cell)
{
    const Family *family = cell->family;

    if (family->alive)
        return orders_given_at(family, SIGKILL) &&
               cell->read_at > orders_given_at(family, SIGKILL) && !cell->reading && !cell->queued;
    return family->end_reason != END_NONE && !family->cgroup.populated;
}

void confine_refresh(CgroupManager *confine, Family *family, Refresh *survey, unsigned flags)
{
    Cell *cell = cell_of(family);
    bool details = (flags & REFRESH_DETAILS) && confine->monitor->settings->cgroups;

    if ((flags & REFRESH_PERIODIC) || (!details && cell && cell_needs_no_reading(cell)))
        return;
    if (details && ((cell && cell->placed) || family_may_hold_job_cgroups(family))) {
        cell = cell_obtain(confine, family);
        refresh_hold(survey);
        BUFFER_PUSH(&cell->viewers, survey);
        if (!cell->placed)
            cell_hand_over_viewers(cell);
    } else if (details) {
        family_clear_cgroup_views(family);
    }
    if (cell && cell->placed) {
        refresh_hold(survey);
        BUFFER_PUSH(&cell->waiting, survey);
        cell_read(cell, true);
    }
}
