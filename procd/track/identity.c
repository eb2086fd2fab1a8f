#include "procd/track/identity.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "procd/linux/helper.h"
#include "procd/model/account.h"

/* Events vouch for a pid only so long: the daemon may have been stopped since it read them. */
#define FRESH_EVENTS (5 * MSEC)
/* This also ends a cycle of parents, which recycled pids can make of a slow walk. */
enum {
    MAX_ANCESTORS = 8192
};

typedef struct {
    pid_t pid;
    uint32_t proc_inode;
    Sample sample;
} Sighting;

bool identity_is_followed(const Service *service, const Process *process)
{
    return service->follower && process->epoch == service->tracker.epoch;
}

/* It is the same process; but if events were missed, so were its forks and its children's ends. */
static void accept_identity(Service *service, Process *process)
{
    if (process->epoch == service->tracker.epoch)
        return;
    process->epoch = service->tracker.epoch;
    process->unwalked = process->overdue = true;
    process->reaped_news++;
    process->sampled_clock = UNKNOWN;
}

static Identity report_gone(Service *service, Process *process)
{
    tracker_gone(&service->tracker, process);
    return IDENTITY_GONE;
}

static Identity report_unsure(Process *process)
{
    process->epoch = 0;
    return IDENTITY_UNSURE;
}

Identity identity_verify(Service *service, Process *process)
{
    uint32_t proc_inode = 0;

    if (process->gone)
        return IDENTITY_GONE;
    if (identity_is_followed(service, process))
        return IDENTITY_SURE;
    int error = procfs_inode(process->pid, &proc_inode);
    /* A watcher that is merely hidden from us must not cost a family its registration. */
    if (error == -ESRCH && (process->family || procfs_clock(process->pid) < 0))
        return report_gone(service, process);
    if (error || proc_inode != process->proc_inode)
        return report_unsure(process);
    accept_identity(service, process);
    return IDENTITY_SURE;
}

static void set_inode(Service *service, Process *process, uint32_t proc_inode)
{
    if (process->proc_inode != proc_inode)
        process_changed(&service->tracker, process);
    process->proc_inode = proc_inode;
}

bool identity_confirm(Service *service, Process *process, int64_t start_ticks, uint32_t proc_inode)
{
    int64_t tick = procfs_tick_usec();

    if (!process_started_at(process, start_ticks, tick)) {
        report_gone(service, process);
        return false;
    }
    process->start_ticks = start_ticks;
    if (process->seen > (start_ticks + 2) * tick)
        process->seen = (start_ticks + 1) * tick - 1;
    set_inode(service, process, proc_inode);
    accept_identity(service, process);
    return true;
}

/* For a process that is found dead. If it ended after the last drain, its event will bring more
 * than we could say; but that is waited for only until the next look. */
static bool awaits_exit_event(const Service *service, Process *process)
{
    if (process->exited || process->overdue || !identity_is_followed(service, process))
        return false;
    process->found_dead = process->overdue = true;
    process->sampled_clock = UNKNOWN;
    return true;
}

static void take_sample(Service *service, Process *process, const ProcStatus *status)
{
    Tracker *tracker = &service->tracker;
    Family *rooted = process->roots;

    process->sample = status->sample;
    process->largest_memory = MAX(process->largest_memory, status->sample.memory);
    process->suspect = status->sample.state == 'D' || status->sample.threads > 1;
    process_set_parent(process, tracker_find(tracker, status->sample.parent_pid));
    account_peak(tracker, process, status->memory_peak, status->image_peak);
    if (rooted && (rooted->uid != status->sample.uid ||
                   strcmp(rooted->command, status->sample.command) != 0)) {
        rooted->uid = status->sample.uid;
        memcpy(rooted->command, status->sample.command, COMMAND_SIZE);
        family_changed(tracker, rooted);
    }
    if (!procfs_is_dead(status))
        process->overdue = false;
    else if (!awaits_exit_event(service, process))
        tracker_exit(tracker, process, UNKNOWN);
}

Identity identity_sample(Service *service, Process *process, int64_t max_age)
{
    int64_t clock = procfs_clock(process->pid), now = clock_now();
    ProcStatus status;
    uint32_t proc_inode;

    if (clock < 0 && awaits_exit_event(service, process))
        return IDENTITY_SURE;
    Identity identity =
        clock < 0 ? report_gone(service, process) : identity_verify(service, process);
    bool has_run = clock != process->sampled_clock;
    if (identity != IDENTITY_SURE || (!has_run && now - process->sampled_at < max_age))
        return identity;

    CLEANUP(closep) int directory = procfs_open(process->pid, &proc_inode);
    if (directory < 0 || procfs_status(directory, &status) < 0)
        return identity;
    if (!identity_is_followed(service, process) && proc_inode != process->proc_inode)
        return report_unsure(process);
    if (proc_inode != process->proc_inode && clock_now() - service->synced_at > FRESH_EVENTS)
        return IDENTITY_AFTER_SYNC;
    set_inode(service, process, proc_inode);
    process->sampled_clock = clock;
    process->sampled_at = now;
    if (has_run) {
        account_cpu(&service->tracker, process, procfs_split_clock(process->pid, clock));
        process->unwalked |= !service->follower;
        process->reaped_news += !service->tracker.exit_records;
    }
    take_sample(service, process, &status);
    return identity;
}

static bool sight(pid_t pid, bool even_dead, Sighting *ret)
{
    CLEANUP(closep) int directory = procfs_open(pid, &ret->proc_inode);
    ProcStatus status;

    if (directory < 0 || procfs_status(directory, &status) < 0 || status.tgid != pid)
        return false;
    ret->pid = pid;
    ret->sample = status.sample;
    return even_dead || !procfs_is_dead(&status);
}

/* Climbs from pid to the first process whose place is known, and returns that one. */
static Process *climb(Service *service, pid_t pid, bool even_dead, Buffer *sightings,
                      ProcessRef *ret_unsure)
{
    for (size_t depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++) {
        Process *known = tracker_find(&service->tracker, pid);
        Identity identity = known ? identity_verify(service, known) : IDENTITY_GONE;
        Sighting sighting;

        if (identity == IDENTITY_UNSURE && (known->family || known->watched)) {
            *ret_unsure = process_ref(known);
            return NULL;
        }
        /* When polling, an outsider's ancestors were looked at when it was found. */
        if (identity == IDENTITY_SURE &&
            (known->family || known->is_daemon || (depth > 0 && !service->follower)))
            return known;
        /* With events and no gap in them, the child of a stranger is a stranger. */
        if (depth > 0 && service->follower && !service->rescan_pending)
            return identity == IDENTITY_SURE ? known : NULL;
        if (!sight(pid, even_dead, &sighting))
            return NULL;
        BUFFER_PUSH(sightings, sighting);
        pid = sighting.sample.parent_pid;
    }
    return NULL;
}

static Process *admit(Service *service, const Sighting *sighting, Process *parent)
{
    Tracker *tracker = &service->tracker;
    Process *process = tracker_find(tracker, sighting->pid);

    if (!process || identity_verify(service, process) != IDENTITY_SURE) {
        process = tracker_add(tracker, sighting->pid, clock_now());
        process->is_daemon = sighting->pid == getpid() || helper_exists(sighting->pid);
        process->overdue = true;
        process->reaped_news++;
    }
    process->proc_inode = sighting->proc_inode;
    process->sample = sighting->sample;
    process->listed = true;
    if (!process->family)
        tracker_adopt(tracker, process, parent);
    return process;
}

static Process *discover(Service *service, pid_t pid, bool even_dead, ProcessRef *ret_unsure)
{
    CLEANUP(buffer_deinit) Buffer sightings = {0};

    *ret_unsure = (ProcessRef){0};
    Process *process = climb(service, pid, even_dead, &sightings, ret_unsure);
    for (size_t i = BUFFER_COUNT(&sightings, Sighting); i-- > 0;)
        process = admit(service, &BUFFER_AT(&sightings, Sighting, i), process);
    return process;
}

Process *identity_pid(Service *service, pid_t pid)
{
    ProcessRef unsure;
    Process *process = discover(service, pid, false, &unsure);

    return process && process_is_living(process) ? process : NULL;
}

Process *identity_root(Service *service, pid_t pid, ProcessRef *ret_unsure)
{
    return discover(service, pid, true, ret_unsure);
}

/* An outer family's rule takes a child whose parent has yet to be found; descent says more. */
static bool was_claimed_too_soon(const Process *child, const Process *parent)
{
    return child->family && parent->family && child->family != parent->family && !child->roots &&
           !child->gone && child->seen > parent->family->registered_at &&
           family_contains(child->family, parent->family);
}

void identity_children(Service *service, Process *process, Buffer *refs)
{
    CLEANUP(buffer_deinit) Buffer children = {0};
    uint32_t proc_inode;
    CLEANUP(closep) int directory = procfs_open(process->pid, &proc_inode);

    if (directory < 0)
        return;
    process->unwalked = false;
    procfs_children(directory, process->pid, &children);
    for (size_t i = 0; i < BUFFER_COUNT(&children, uint64_t); i++) {
        ProcessRef ref = {.pid = (pid_t)BUFFER_AT(&children, uint64_t, i)};
        Process *known = tracker_find(&service->tracker, ref.pid);

        if (known && was_claimed_too_soon(known, process))
            tracker_move_tree(&service->tracker, known, process->family);
        if (!known || known->gone || !(known->family || known->is_daemon))
            BUFFER_PUSH(refs, ref);
    }
}

Process *identity_ref(Service *service, ProcessRef *ref)
{
    if (ref->serial != 0)
        return tracker_resolve(&service->tracker, *ref);

    Process *process = identity_pid(service, ref->pid);
    if (!process || !process->family) {
        ref->pid = 0;
        return NULL;
    }
    *ref = process_ref(process);
    return process;
}

void identity_members(const Service *service, Family *top, Buffer *refs)
{
    FAMILY_FOREACH (&service->tracker, top, family) {
        const Process *member;

        DL_FOREACH (family->members, member) {
            ProcessRef ref = process_ref(member);

            BUFFER_PUSH(refs, ref);
        }
    }
}
