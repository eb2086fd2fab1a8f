/* Reads families' cgroups. A read brings the counters, and the members that descent has missed or
 * that have been moved out. */
#include <errno.h>

#include "procd/cgroup/family-cgroup.h"
#include "procd/model/account.h"
#include "procd/track/identity.h"
#include "procd/track/proc-events.h"
#include "procd/track/refresh.h"

/* With more cgroups than this to read, one that has used no CPU is not read further. */
#define MANY_READS 32
#define MAX_KNOWN_PIDS 12288
/* The worker's status for a cgroup that has used no CPU. */
#define UNCHANGED 1

typedef struct {
    CgroupRef cgroup;
    int64_t unless_cpu;
    pid_t known[];
} ReadWork;

typedef struct {
    Refresh *refresh;
    bool details;
} WaitingRefresh;

static int read_work(const void *request, size_t size, WorkResult *result)
{
    const ReadWork *work = request;
    CgroupSample *sample = (void *)result->bytes;

    if (work->unless_cpu != UNKNOWN && cgroups_cpu_time(&work->cgroup) == work->unless_cpu)
        return UNCHANGED;

    int status =
        cgroups_sample(&work->cgroup, work->known, (size - sizeof(*work)) / sizeof(pid_t), sample);
    if (status == 0)
        result->size = (size_t)((char *)&sample->unknown[sample->n_unknown] - result->bytes);
    return status;
}

/* A CLONE_PARENT child, or one that polling has missed, joins the family. Returns false for a
 * process that is another family's, or may be. */
static bool adopt(Cgroup *cgroup, const UnknownPid *unknown, bool contested)
{
    CgroupManager *manager = cgroup->manager;
    Family *family = cgroup->family;
    Process *process = tracker_find(manager->tracker, unknown->pid);
    uint32_t proc_inode;

    if (!process || process->exited || !family_contains(family, process->family))
        process = identity_find(manager->monitor, unknown->pid);
    if (!process || process->is_daemon || family_contains(family, process->family) ||
        procfs_inode(unknown->pid, &proc_inode) < 0 || proc_inode != unknown->proc_inode)
        return true;
    /* What an earlier run has left passes to an outer family, and is not the new run's. */
    if (contested || (process->family && (!family_contains(process->family, family) ||
                                          process->roots || family->cgroup.reused)))
        return false;
    tracker_move(manager->tracker, process, family);
    return true;
}

/* While the cgroup holds other than the family's processes, the sums over processes count. After
 * that it counts on from a new baseline, which has to be taken just after those sums. */
static void note_usage(Cgroup *cgroup, const CgroupSample *sample)
{
    Family *family = cgroup->family;
    FamilyCgroup *shown = &family->cgroup;
    Usage usage = sample->usage;
    bool exact = !sample->drifted && !cgroup->others.size && sample->excluded_id != UNKNOWN &&
                 !cgroup_has_subfamily_outside(cgroup);
    int64_t oom_kills = shown->usage.oom_kills;

    shown->needs_baseline |= !exact || sample->excluded_id != cgroup->excluded_id;
    cgroup->excluded_id = sample->excluded_id;
    /* The first exact sample can still hold the memory of a stranger that ended while it was read.
     */
    bool has_own_memory = !shown->needs_baseline;
    if (shown->needs_baseline && exact && cgroup->attending.size) {
        shown->usage.cpu_user = shown->usage.cpu_system = UNKNOWN;
        account_tally(cgroup->manager->tracker, family, clock_now());
        cgroup_offsets(shown)->before = family->usage;
        cgroup_offsets(shown)->baseline = usage;
        shown->needs_baseline = false;
        family_changed(cgroup->manager->tracker, family);
    }
    usage_rebase(&usage, &cgroup_offsets(shown)->baseline, &cgroup_offsets(shown)->before);
    if (shown->needs_baseline)
        usage.cpu_user = usage.cpu_system = UNKNOWN;
    if (!has_own_memory)
        usage.memory = usage.resident = usage.image = UNKNOWN;
    /* Sums over processes count shared pages many times, and must not stay HTCondor's peak. */
    if (cgroup->awaits_memory && usage.image != UNKNOWN) {
        family->usage.image_peak = 0;
        cgroup->awaits_memory = false;
    }
    usage.oom_kills = oom_kills;
    shown->usage = usage;
    shown->drifted = sample->drifted;
}

static void note_sample(Cgroup *cgroup, const CgroupSample *sample)
{
    CgroupManager *manager = cgroup->manager;
    FamilyCgroup *shown = &cgroup->family->cgroup;
    bool contested = cgroup_is_contested(cgroup);

    proc_events_sync(manager->monitor);
    cgroup->others.size = 0;
    manager->adopting = true;
    for (const UnknownPid *each = sample->unknown; each < sample->unknown + sample->n_unknown;
         each++)
        if (!adopt(cgroup, each, contested))
            BUFFER_PUSH(&cgroup->others, each->pid);
    manager->adopting = false;

    cgroup->sampled_cpu = sample->usage.cpu_user == UNKNOWN
                              ? UNKNOWN
                              : sample->usage.cpu_user + sample->usage.cpu_system;
    /* Members that are on their way in have not drifted. */
    if (!sample->drifted || !(cgroup->writing || cgroup->unplaced.size))
        note_usage(cgroup, sample);
    if (!cgroup->requests)
        shown->limits = sample->limits;
    cgroup_note_oom_kills(cgroup, sample);

    /* Nobody is told that the family is empty before being told why. */
    bool populated = (sample->populated && (!cgroup->others.size || cgroup->family->alive)) ||
                     cgroup->oom_pending_since;
    if (shown->populated != populated)
        family_request_update(manager->tracker, cgroup->family);
    shown->populated = populated;
    /* So that a peak counts even if nobody is asking. */
    if (shown->usage.memory > cgroup->family->usage.memory_peak)
        account_tally(manager->tracker, cgroup->family, clock_now());
}

static void release_refreshes(Cgroup *cgroup, Buffer *refreshes, bool divided)
{
    BUFFER_FOREACH (refreshes, WaitingRefresh, waiting) {
        if (waiting->details && cgroup->family)
            cgroup_list(cgroup->manager, cgroup->family, divided, waiting->refresh);
        refresh_release(waiting->refresh);
    }
    buffer_deinit(refreshes);
}

static void on_read(void *data, int status, const WorkResult *result)
{
    Cgroup *cgroup = data;
    Family *family = cgroup->family;
    const CgroupSample *sample = status == 0 ? (const void *)result->bytes : NULL;

    if (family && family->cgroup.state == CGROUP_ACTIVE && !cgroup->manager->monitor->stopping) {
        if (sample)
            note_sample(cgroup, sample);
        if (status == -ENOENT)
            cgroup_set_state(cgroup, family->cgroup.named ? CGROUP_INACTIVE : CGROUP_NONE,
                             "its cgroup has been removed");
        /* When polling, it takes a refresh to see a victim's death. */
        if (cgroup->oom_pending_since && !cgroup->attending.size)
            refresh_start(cgroup->manager->monitor, family->id, REFRESH_SAMPLE_ONLY, NULL, NULL);
        /* A cgroup can empty a moment after its last member has ended, and nothing reports that. */
        if (cgroup->oom_pending_since || (family->cgroup.populated && !family->alive))
            cgroup_retry_later(cgroup);
        else
            cgroup->backoff = 0;
    }
    release_refreshes(cgroup, &cgroup->attending,
                      sample ? sample->divided : family && family->cgroup.views.size);
    cgroup->sampled_at = cgroup->read_at;
    cgroup->reading = false;
    cgroup->manager->n_reading--;
    if (!family || cgroup->read_wanted || family->end_reason)
        cgroup_wake(cgroup);
}

void cgroup_start_read(Cgroup *cgroup)
{
    CgroupManager *manager = cgroup->manager;
    const Family *family = cgroup->family;
    bool in_turn = cgroup->read_wanted == READ_IN_TURN;

    if (cgroup->reading || !cgroup->read_wanted)
        return;
    cgroup->read_wanted = READ_UNWANTED;
    if (!family || family->cgroup.state != CGROUP_ACTIVE) {
        release_refreshes(cgroup, &cgroup->waiting, false);
        return;
    }
    CLEANUP(buffer_deinit) Buffer work = {0};
    bool many = (in_turn ? manager->count : manager->n_reading) > MANY_READS;
    bool calm = family->alive && !cgroup->backoff && !family->cgroup.needs_baseline;
    ReadWork head = {cgroup_ref(cgroup, false), many && calm ? cgroup->sampled_cpu : UNKNOWN};
    const Process *member;

    BUFFER_PUSH(&work, head);
    DL_FOREACH (family->members, member)
        if (!member->exited && work.size < sizeof(head) + MAX_KNOWN_PIDS * sizeof(pid_t))
            BUFFER_PUSH(&work, member->pid);
    cgroup->attending = buffer_take(&cgroup->waiting);
    cgroup->reading = true;
    cgroup->read_at = clock_now();
    manager->n_reading++;
    DL_DELETE(manager->cgroups, cgroup);
    DL_APPEND(manager->cgroups, cgroup);
    pool_submit(manager->read_pool, &(Work){read_work, work.data, work.size, family->id, on_read,
                                            .data = cgroup, .user = in_turn ? NO_UID : 0});
}

/* A job's end takes several refreshes, and most would learn nothing from its cgroup. */
static bool needs_no_read(const Cgroup *cgroup)
{
    const Family *family = cgroup->family;
    int64_t killed_at = orders_given_at(family, SIGKILL);

    if (family->alive)
        return killed_at && cgroup->sampled_at > killed_at && !cgroup->reading;
    return family->end_reason && !family->cgroup.populated;
}

void cgroup_join_refresh(CgroupManager *manager, Family *family, Refresh *refresh, unsigned flags)
{
    Cgroup *cgroup = family->cgroup.work;
    WaitingRefresh waiting = {refresh,
                              flags & REFRESH_DETAILS && manager->monitor->settings->cgroups};

    if (family->cgroup.state != CGROUP_ACTIVE) {
        /* Only an admin's queries have that flag. */
        if (waiting.details || (flags & REFRESH_MEMORY && manager->monitor->settings->cgroups &&
                                cgroup_freezer_may_have_changed(family)))
            cgroup_list(manager, family, false, refresh);
        return;
    }
    if (flags & (REFRESH_PERIODIC | REFRESH_SAMPLE_ONLY)
            ? !family->cgroup.needs_baseline && !(family->job && flags & REFRESH_PERIODIC)
            : !waiting.details && needs_no_read(cgroup))
        return;
    refresh_hold(refresh);
    BUFFER_PUSH(&cgroup->waiting, waiting);
    cgroup->read_wanted = READ_SOON;
    if (!manager->probing)
        cgroup_start_read(cgroup);
}
