#include "procd/track/identity.h"

#include <errno.h>
#include <string.h>

#include "procd/model/account.h"
#include "procd/track/proc-events.h"

/* Events vouch for a pid only so long: the daemon may have been stopped since it read them. */
#define FRESH_EVENTS (5 * MSEC)
/* No node goes through all of its pids in this time. */
#define REUSE_TIME (100 * MSEC)
/* By this long after its registration, a root has become its user's. */
#define EXEC_TIME SEC
/* By this long after its start, a job that nobody registers has been given its family. */
#define FAMILY_DELAY (5 * SEC)
#define EXIT_EVENT_DELAY (100 * MSEC)
/* This also ends a cycle of parents, which recycled pids can make of a slow climb. */
#define MAX_ANCESTORS 8192

typedef struct {
    pid_t pid;
    uint32_t proc_inode;
    Sample sample;
    bool leader_exited;
} Ancestor;

bool identity_is_followed(const Monitor *monitor, const Process *process)
{
    return monitor->source->reports_forks && process->epoch == monitor->tracker->epoch;
}

bool identity_events_are_stale(const Monitor *monitor)
{
    return monitor->source->reports_forks && clock_now() - monitor->synced_at > REUSE_TIME;
}

bool identity_knows_children(const Monitor *monitor, const Process *process)
{
    return identity_is_followed(monitor, process) && !process->unwalked && !process->walk;
}

/* It is the same process; but if events were missed, so were its forks and its children's ends. */
static void accept_identity(Monitor *monitor, Process *process)
{
    if (process->epoch == monitor->tracker->epoch)
        return;
    process->epoch = monitor->tracker->epoch;
    process->unwalked = process->overdue = true;
    process->walked = 0;
    process_end_walk(process);
    process->reaped_news++;
    process->sampled_clock = UNKNOWN;
}

static Identity report_gone(Monitor *monitor, Process *process)
{
    tracker_gone(monitor->tracker, process);
    return IDENTITY_GONE;
}

Identity identity_verify_handle(Monitor *monitor, Process *process, uint32_t proc_inode)
{
    if (process->gone)
        return IDENTITY_GONE;
    if (!identity_is_followed(monitor, process) && proc_inode != process->proc_inode) {
        process->epoch = 0;
        return IDENTITY_UNSURE;
    }
    accept_identity(monitor, process);
    return IDENTITY_SURE;
}

Identity identity_verify(Monitor *monitor, Process *process)
{
    uint32_t proc_inode = ~process->proc_inode;

    /* A watcher that is merely hidden from us must not cost a family its registration. */
    if (!process->gone && !identity_is_followed(monitor, process) &&
        procfs_inode(process->pid, &proc_inode) == -ESRCH &&
        (process->family || procfs_clock(process->pid) < 0))
        return report_gone(monitor, process);
    return identity_verify_handle(monitor, process, proc_inode);
}

static void set_inode(Monitor *monitor, Process *process, uint32_t proc_inode)
{
    if (process->proc_inode != proc_inode)
        process_changed(monitor->tracker, process);
    process->proc_inode = proc_inode;
}

bool identity_confirm(Monitor *monitor, Process *process, int64_t start_ticks, uint32_t proc_inode)
{
    int64_t tick = procfs_tick_usec();

    if (!process_started_at(process, start_ticks, tick)) {
        report_gone(monitor, process);
        return false;
    }
    process->start_ticks = start_ticks;
    /* A descendant has its root's mark, and after a long stall it can have its pid too. */
    if (process->roots && process->roots->queued &&
        start_ticks * tick > process->roots->registered_at)
        family_drop_root(monitor->tracker, process->roots);
    if (process->seen > (start_ticks + 2) * tick)
        process->seen = (start_ticks + 1) * tick - 1;
    set_inode(monitor, process, proc_inode);
    /* The reading may be from before the gap in the events, and the pid a stranger's by now. */
    return process->epoch == monitor->tracker->epoch ||
           identity_verify(monitor, process) != IDENTITY_GONE;
}

/* For a process that is found dead. Its event will bring more than we could say. */
static bool awaits_exit_event(const Monitor *monitor, Process *process)
{
    if (process->exited || process->overdue || !identity_is_followed(monitor, process))
        return false;
    if (!process->found_dead)
        process->sampled_at = clock_now();
    process->found_dead = true;
    process->sampled_clock = UNKNOWN;
    account_cpu(monitor->tracker, process, process->exited_threads);
    process->overdue = clock_now() - process->sampled_at > EXIT_EVENT_DELAY;
    return !process->overdue;
}

/* A young orphan keeps its ancestor, whose family may have yet to be made; see jobs/rebuild.c. The
 * event of its exit will name its real parent. */
static void set_parent(const Monitor *monitor, Process *process, Process *parent)
{
    if (parent || !process->reparented || !identity_is_followed(monitor, process) ||
        clock_now() - process->seen > FAMILY_DELAY)
        process_set_parent(process, parent);
}

static void take_sample(Monitor *monitor, Process *process, const ProcStatus *status)
{
    Tracker *tracker = monitor->tracker;
    Family *rooted = process->roots;

    process->sample = status->sample;
    if (status->sample.state != 'D' || !process->blocked_since)
        process->blocked_since = status->sample.state == 'D' ? clock_now() : 0;
    process->largest_memory = MAX(process->largest_memory, status->sample.memory);
    process->suspect = status->sample.state == 'D' || status->sample.threads > 1;
    set_parent(monitor, process, tracker_find(tracker, status->sample.parent_pid));
    process->largest_cache = MAX(process->largest_cache, status->sample.cache);
    if (process->family && status->sample.cache > process->family->usage.mapped_peak)
        process->family->usage.mapped_peak = status->sample.cache;
    if (status->resident_peak)
        account_resident_peak(tracker, process, status->resident_peak);
    if (rooted &&
        ((rooted->uid != NO_UID && rooted->uid != status->sample.uid) || procfs_is_dead(status) ||
         process->sampled_at - rooted->registered_at > EXEC_TIME))
        rooted->owner_unsure = false;
    if (rooted && (rooted->uid != status->sample.uid ||
                   strcmp(rooted->command, status->sample.command) != 0)) {
        rooted->uid = status->sample.uid;
        memcpy(rooted->command, status->sample.command, COMMAND_SIZE);
        family_changed(tracker, rooted);
    }
    if (!procfs_is_dead(status)) {
        process->overdue = false;
        process->leader_exited = status->leader_exited;
    } else if (!awaits_exit_event(monitor, process)) {
        tracker_exit(tracker, process, UNKNOWN);
    }
}

Identity identity_sample(Monitor *monitor, Process *process, int64_t max_age)
{
    int64_t now = clock_now(), clock = procfs_clock(process->pid);
    ProcessRef ref = process_ref(process);
    ProcStatus status;
    uint32_t proc_inode = 0;

    if (clock < 0 && awaits_exit_event(monitor, process))
        return IDENTITY_SURE;
    bool has_run = clock != process->sampled_clock;
    bool is_unchanged = clock > 0 && !has_run && now - process->sampled_at < max_age &&
                        process->epoch == monitor->tracker->epoch && !process->gone;
    /* Nothing is read from one whose clock stands still, so it need not be checked. */
    Identity identity = clock < 0                              ? report_gone(monitor, process)
                        : is_unchanged && max_age != INT64_MAX ? IDENTITY_SURE
                                                               : identity_verify(monitor, process);
    if (identity == IDENTITY_SURE)
        process->unreaped_at = now;
    has_run = clock != process->sampled_clock;
    if (identity != IDENTITY_SURE || (!has_run && now - process->sampled_at < max_age))
        return identity;

    /* One that has run may have forked, even if it cannot be read now. */
    process->unwalked |= has_run && !monitor->source->reports_forks;
    CLEANUP(handle_close) int directory = procfs_open(process->pid, &proc_inode);
    if (directory < 0)
        return identity;
    /* If the pid changed hands before the handle was opened, this brings the news. */
    if (monitor->source->reports_forks && proc_inode != process->proc_inode &&
        clock_now() - monitor->synced_at > FRESH_EVENTS)
        proc_events_sync(monitor);
    process = tracker_resolve(monitor->tracker, ref);
    identity = process ? identity_verify_handle(monitor, process, proc_inode) : IDENTITY_GONE;
    if (identity != IDENTITY_SURE || procfs_status(directory, &status) < 0)
        return identity;
    /* A new process has the pid, and its fork event is on the way. */
    if (process->exited && !procfs_is_dead(&status) && status.sample.image)
        return report_gone(monitor, process);

    set_inode(monitor, process, proc_inode);
    process->sampled_clock = clock;
    process->sampled_at = process->found_dead ? process->sampled_at : now;
    /* It has left state D meanwhile, unless it was another thread that ran. */
    if (has_run && clock != cpu_total(process->cpu) && status.sample.threads <= 1)
        process->blocked_since = 0;
    if (has_run) {
        account_clock(monitor->tracker, process, procfs_split_clock(process->pid, clock));
        process->reaped_news += !monitor->tracker->exit_records && !process->is_daemon;
        process->io_stale = monitor->tracker->counts_io;
    }
    take_sample(monitor, process, &status);
    return identity;
}

static int read_ancestor(pid_t pid, bool even_dead, Ancestor *ret)
{
    CLEANUP(handle_close) int directory = procfs_open(pid, &ret->proc_inode);
    ProcStatus status;
    int error = directory < 0 ? directory : procfs_status(directory, &status);

    if (error)
        return error;
    ret->pid = pid;
    ret->sample = status.sample;
    ret->leader_exited = status.leader_exited;
    return status.tgid == pid && (even_dead || !procfs_is_dead(&status)) ? 0 : -ESRCH;
}

/* Climbs from pid to the first process whose place is known, and returns that one. */
static Process *climb(Monitor *monitor, pid_t pid, Search *search)
{
    bool followed = monitor->source->reports_forks;

    for (size_t depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++) {
        Process *known = tracker_find(monitor->tracker, pid);
        Identity identity = known ? identity_verify(monitor, known) : IDENTITY_GONE;
        Ancestor ancestor;

        if (identity == IDENTITY_UNSURE && (known->family || known->watched)) {
            search->unsure = process_ref(known);
            /* A stuck process may stay unidentified for good, and must not hold up the others. */
            search->error = known->stuck_since ? 0 : -EAGAIN;
            return NULL;
        }
        /* The dead have no children, so its pid has a new owner, whose fork is still queued. */
        if (identity == IDENTITY_SURE && depth > 0 && known->exited && known->family) {
            search->error = -EAGAIN;
            return NULL;
        }
        /* When polling, a nonmember's ancestors were looked at when it was found. */
        if (identity == IDENTITY_SURE &&
            (known->family || known->is_daemon || (depth > 0 && !followed)))
            return known;
        /* With events and no gap in them, the child of an unknown process is no member. */
        if (depth > 0 && followed && !monitor->rescan_pending)
            return identity == IDENTITY_SURE ? known : NULL;
        int error = read_ancestor(pid, search->even_dead, &ancestor);
        if (error) {
            search->error = error == -ESRCH ? 0 : error;
            return NULL;
        }
        BUFFER_PUSH(&search->ancestors, ancestor);
        pid = ancestor.sample.parent_pid;
    }
    return NULL;
}

static Process *admit(Monitor *monitor, const Ancestor *ancestor, Process *parent)
{
    Tracker *tracker = monitor->tracker;
    Process *process = tracker_find(tracker, ancestor->pid);

    /* The dead have no address space, so that is a new process whose fork is still queued. */
    if (!process || (process->exited && ancestor->sample.image) ||
        identity_verify(monitor, process) != IDENTITY_SURE) {
        /* Recycled pids can make a process seem its own ancestor. */
        parent = parent == process ? NULL : parent;
        process = tracker_add(tracker, ancestor->pid, clock_now());
        process->is_daemon = procfs_is_daemon(ancestor->pid);
        process->overdue = true;
        process->reaped_news++;
    }
    process->proc_inode = ancestor->proc_inode;
    process->sample = ancestor->sample;
    process->leader_exited = ancestor->leader_exited;
    process->listed = true;
    if (!process->family)
        tracker_adopt(tracker, process, parent);
    return process;
}

static bool has_other_inode(const Process *process)
{
    uint32_t proc_inode;

    return process && process->proc_inode && procfs_inode(process->pid, &proc_inode) == 0 &&
           proc_inode != process->proc_inode;
}

Process *identity_search(Monitor *monitor, pid_t pid, Search *search)
{
    Process *process = climb(monitor, pid, search);

    /* After a stall, the known ancestor's pid may be a stranger's. */
    if (search->ancestors.size && identity_events_are_stale(monitor) &&
        (search->is_repeatable || has_other_inode(process))) {
        search->ancestors.size = 0;
        search->error = -EAGAIN;
        process = NULL;
    }
    for (size_t i = BUFFER_COUNT(&search->ancestors, Ancestor); i-- > 0;)
        process = admit(monitor, &BUFFER_AT(&search->ancestors, Ancestor, i), process);
    buffer_deinit(&search->ancestors);
    return process;
}

Process *identity_find(Monitor *monitor, pid_t pid)
{
    Process *process = identity_search(monitor, pid, &(Search){0});

    return process && process_is_living(process) ? process : NULL;
}

/* An outer family's rule takes a child whose parent has yet to be found; descent says more. */
static bool was_claimed_too_soon(const Process *child, const Process *parent)
{
    return child->family && parent->family && child->family != parent->family && !child->roots &&
           !child->gone && child->seen > parent->family->registered_at &&
           family_contains(child->family, parent->family);
}

static int walk_child(Monitor *monitor, Process *parent, pid_t pid)
{
    Process *known = tracker_find(monitor->tracker, pid);
    Search search = {.is_repeatable = true};

    if (known && known->family && !known->gone && known->parent == parent &&
        known->epoch == monitor->tracker->epoch && !was_claimed_too_soon(known, parent))
        return 0;
    ProcessRef ref = process_ref(parent);
    Process *child = identity_search(monitor, pid, &search);
    if (!child || !tracker_resolve(monitor->tracker, ref))
        return search.error;
    if (was_claimed_too_soon(child, parent))
        tracker_move_tree(monitor->tracker, child, parent->family);
    /* It was registered when its parent was of no interest. */
    if (child->roots && !child->parent)
        process_set_parent(child, parent);
    return search.error;
}

static void walk_threads(Process *process)
{
    Walk *walk = process->walk;
    CLEANUP(handle_close) int directory = procfs_open(process->pid, NULL);
    int more = directory < 0
                   ? directory
                   : procfs_children(directory, process->pid, &walk->position, &walk->children);

    walk->listed = more <= 0;
    if (more < 0 && more != -ESRCH)
        walk->error = more;
}

int identity_walk(Monitor *monitor, ProcessRef ref, int64_t since, int64_t until)
{
    for (bool first = true;; first = false) {
        Process *process = tracker_resolve(monitor->tracker, ref);

        if (!process || process->walked > since || !(process->unwalked || process->walk))
            return 0;
        if (!first && clock_now() >= until)
            return -EINPROGRESS;
        if (!process->walk) {
            process->walk = xcalloc(sizeof(Walk));
            process->walk->sequence = ++monitor->tracker->sequence;
            process->unwalked = false;
        }

        Walk *walk = process->walk;
        if (walk->children.size) {
            walk->children.size -= sizeof(uint64_t);
            uint64_t pid =
                BUFFER_AT(&walk->children, uint64_t, BUFFER_COUNT(&walk->children, uint64_t));
            int error = walk_child(monitor, process, (pid_t)pid);
            process = tracker_resolve(monitor->tracker, ref);
            if (error && process && process->walk)
                process->walk->error = error;
        } else if (!walk->listed) {
            walk_threads(process);
        } else {
            int error = walk->error;

            process->walked = error ? 0 : walk->sequence;
            process->unwalked |= error != 0;
            process_end_walk(process);
            if (error)
                return error;
        }
    }
}
