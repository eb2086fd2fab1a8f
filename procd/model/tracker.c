/* Processes: how they enter the tracker, move between families and leave. */
#include "procd/model/tracker.h"

#include <stdlib.h>
#include <string.h>

#include "procd/model/account.h"
#include "procd/model/orders.h"
#include "procd/model/rules.h"

/* A new process shows in /proc a moment before the kernel announces its fork. */
#define FORK_EVENT_DELAY (50 * MSEC)

void tracker_init(Tracker *tracker)
{
    *tracker = (Tracker){.next_family_id = 1, .epoch = 1, .history_written = SIZE_MAX};
}

void process_end_walk(Process *process)
{
    if (process->walk)
        buffer_deinit(&process->walk->children);
    free(process->walk);
    process->walk = NULL;
}

void process_drop_details(Process *process)
{
    if (process->details)
        free(process->details->command_line);
    free(process->details);
    process->details = NULL;
}

static void process_free(Process *process)
{
    process_drop_details(process);
    free(process->io);
    process_end_walk(process);
    free(process->child_families);
    free(process->share);
    free(process);
}

void tracker_deinit(Tracker *tracker)
{
    Process *process = tracker->processes;
    Family *family = tracker->by_id, *next;

    tracker->subscribers = NULL;
    FAMILY_FOREACH (tracker, (Family *)NULL, ruled)
        rules_drop(tracker, ruled);
    HASH_CLEAR(hh, tracker->processes);
    while (process) {
        Process *following = process->hh.next;

        process_free(process);
        process = following;
    }
    HASH_CLEAR(by_mark, tracker->by_mark);
    HASH_CLEAR(by_root, tracker->by_root);
    HASH_CLEAR(by_id, tracker->by_id);
    for (; family; family = next) {
        next = family->by_id.next;
        family_free(family);
    }
    DL_FOREACH_SAFE (tracker->history, family, next)
        family_free(family);
    for (size_t i = 0; i < MAX_HIERARCHIES; i++)
        free(tracker->cgroup_tops[i]);
    buffer_deinit(&tracker->gone);
    buffer_deinit(&tracker->candidates);
}

Process *tracker_find(const Tracker *tracker, pid_t pid)
{
    Process *process;

    HASH_FIND_INT(tracker->processes, &pid, process);
    return process;
}

Process *tracker_resolve(const Tracker *tracker, ProcessRef ref)
{
    Process *process = tracker_find(tracker, ref.pid);

    return process && process->serial == ref.serial ? process : NULL;
}

void process_set_parent(Process *process, Process *parent)
{
    process->reparented = false;
    if (parent == process->parent || parent == process)
        return;
    if (process->parent)
        DL_DELETE2(process->parent->children, process, sibling_prev, sibling_next);
    process->parent = parent;
    if (parent)
        DL_APPEND2(parent->children, process, sibling_prev, sibling_next);
}

bool process_started_at(const Process *process, int64_t start_ticks, int64_t tick_usec)
{
    if (process->start_ticks != UNKNOWN)
        return process->start_ticks == start_ticks;
    return start_ticks <= process->seen / tick_usec;
}

static void count_alive(Tracker *tracker, const Process *process, int change)
{
    if (process->exited || process->is_daemon)
        return;
    for (Family *family = process->family; family; family = family->parent) {
        family->alive += change;
        if (change > 0 && family->state == FAMILY_EMPTY)
            family_set_state(tracker, family, family_active_state(family));
    }
}

void tracker_set_family(Tracker *tracker, Process *process, Family *family)
{
    count_alive(tracker, process, -1);
    process->moved = ++tracker->sequence;
    if (process->family)
        DL_DELETE(process->family->members, process);
    else
        process->joined = process->moved;
    process->family = family;
    if (family)
        DL_APPEND(family->members, process);
    count_alive(tracker, process, +1);
    process_changed(tracker, process);
}

static void join(Tracker *tracker, Process *process, Family *family, bool born)
{
    Notice notice = {born ? NOTICE_FORK : NOTICE_JOINED, family, process, .pid = process->pid,
                     .parent_pid = born ? process->parent->pid : 0};

    /* A nonmember's children were of no interest until now. */
    if (!process->family && !born) {
        process->unwalked = true;
        tracker->last_found = tracker->sequence + 1;
    }
    if (!process->family && family && !process->roots)
        family->finished_usage.forks = MAX(family->finished_usage.forks, 0) + 1;
    tracker_set_family(tracker, process, family);
    if (family && !process->exited)
        tracker_notify(tracker, notice);
}

void tracker_move(Tracker *tracker, Process *process, Family *family)
{
    join(tracker, process, family, false);
}

void tracker_move_tree(Tracker *tracker, Process *process, Family *family)
{
    CLEANUP(buffer_deinit) Buffer queue = {0};
    Family *from = process->family;

    if (from == family)
        return;
    tracker_move(tracker, process, family);
    BUFFER_PUSH(&queue, process);
    /* Each process is moved as it is queued, so not even a cycle queues one twice. */
    for (size_t i = 0; i < BUFFER_COUNT(&queue, Process *); i++) {
        Process *child;

        DL_FOREACH2 (BUFFER_AT(&queue, Process *, i)->children, child, sibling_next) {
            if (child->family != from || child->is_daemon || child->roots)
                continue;
            tracker_move(tracker, child, family);
            BUFFER_PUSH(&queue, child);
        }
    }
}

/* Takes a dead process, or a nonmember, out of everything. */
static void forget(Tracker *tracker, Process *process)
{
    Family *family = process->family;
    Process *child, *next;

    /* Its dead children go first, or its own parent would be taken for their reaper. */
    DL_FOREACH_SAFE2 (process->exited ? process->children : NULL, child, next, sibling_next) {
        if (!child->exited)
            continue;
        account_pass_up(tracker, child);
        process_set_parent(child, NULL);
    }
    if (family) {
        account_pass_up(tracker, process);
        family->exited_cpu = cpu_add(family->exited_cpu, process->cpu);
        family_changed(tracker, family);
        tracker_set_family(tracker, process, NULL);
    }
    if (process->roots)
        process->roots->root = NULL;
    while (process->watched)
        family_set_watcher(tracker, process->watched, NULL);
    while (process->children) {
        child = process->children;
        /* Its real new parent shows at the next sample. */
        child->sampled_clock = UNKNOWN;
        process_set_parent(child, process->parent == child ? NULL : process->parent);
        child->reparented = true;
    }
    process_set_parent(process, NULL);
    process_unchanged(tracker, process);
    tracker_notify(tracker, (Notice){NOTICE_FORGOTTEN, .process = process});
    HASH_DEL(tracker->processes, process);
    process_free(process);
}

static void evict(Tracker *tracker, Process *process)
{
    if (!process)
        return;
    tracker_exit(tracker, process, UNKNOWN);
    forget(tracker, process);
}

Process *tracker_add(Tracker *tracker, pid_t pid, int64_t seen)
{
    Process *process = xcalloc(sizeof(*process));

    evict(tracker, tracker_find(tracker, pid));
    process->pid = pid;
    process->serial = ++tracker->sequence;
    process->exit_status = UNKNOWN;
    process->seen = seen;
    process->epoch = tracker->epoch;
    process->start_ticks = UNKNOWN;
    process->sampled_clock = UNKNOWN;
    process->examined_clock = UNKNOWN;
    process->proportional = UNKNOWN;
    process->sample.uid = NO_UID;
    process->sample.threads = 1;
    HASH_ADD_INT(tracker->processes, pid, process);
    return process;
}

void tracker_nominate(Tracker *tracker, Process *process)
{
    ProcessRef ref = process_ref(process);

    if (process->candidate || !rules_could_claim(tracker, process))
        return;
    process->candidate = true;
    BUFFER_PUSH(&tracker->candidates, ref);
}

static void descend(Tracker *tracker, Process *process, Process *parent, bool born)
{
    process_set_parent(process, parent);
    /* As the first process of a container, the daemon is also handed jobs' orphans. */
    if (parent && parent->is_daemon && (born || process->is_daemon))
        process->is_daemon = true;
    else if (parent && parent->family)
        join(tracker, process, parent->family, born);
    tracker_nominate(tracker, process);
}

void tracker_adopt(Tracker *tracker, Process *process, Process *parent)
{
    descend(tracker, process, parent, false);
}

Process *tracker_fork(Tracker *tracker, Process *parent, pid_t pid, int64_t seen)
{
    Process *process = tracker_find(tracker, pid);

    if (process && seen <= process->seen + (process->exited ? 0 : FORK_EVENT_DELAY)) {
        if (!process->family)
            descend(tracker, process, parent, true);
        return process;
    }
    if (parent == process)
        parent = NULL;
    evict(tracker, process);
    if (!tracker->rules && !(parent && (parent->family || parent->is_daemon))) {
        tracker->untracked_birth = MAX(tracker->untracked_birth, seen);
        return NULL;
    }

    process = tracker_add(tracker, pid, seen);
    process->forked = process->reaped_known = true;
    if (parent)
        memcpy(process->sample.command, parent->sample.command, COMMAND_SIZE);
    descend(tracker, process, parent, true);
    return process;
}

void tracker_exit(Tracker *tracker, Process *process, int64_t status)
{
    Notice notice = {NOTICE_EXIT, process->family, process, .pid = process->pid, .value = status};
    Family *family;

    if (process->exited)
        return;
    count_alive(tracker, process, -1);
    process->exited = true;
    process->stuck_since = 0;
    tracker->missed_parents += !process->family && process->candidate &&
                               process->examined_clock == UNKNOWN && process->children;
    account_cpu(tracker, process, process->exited_threads);
    process_changed(tracker, process);
    if (process->family)
        tracker_notify(tracker, notice);
    if (process->roots) {
        /* The adapter may have told it already. */
        notice.value = status == UNKNOWN ? process->roots->root_status : status;
        process->roots->root_status = notice.value;
        family_changed(tracker, process->roots);
        notice.kind = NOTICE_ROOT_EXITED;
        notice.family = process->roots;
        tracker_notify(tracker, notice);
    }
    DL_FOREACH2 (process->watched, family, watched_next)
        family_request_update(tracker, family);
    for (family = process->family; family && family->alive == 0; family = family->parent)
        family_request_update(tracker, family);
}

void tracker_gone(Tracker *tracker, Process *process)
{
    ProcessRef ref = process_ref(process);

    if (process->gone)
        return;
    tracker_exit(tracker, process, UNKNOWN);
    process->gone = true;
    BUFFER_PUSH(&tracker->gone, ref);
}

void tracker_settle(Tracker *tracker)
{
    for (size_t i = 0; i < BUFFER_COUNT(&tracker->gone, ProcessRef); i++) {
        Process *process = tracker_resolve(tracker, BUFFER_AT(&tracker->gone, ProcessRef, i));

        if (process)
            forget(tracker, process);
    }
    tracker->gone.size = 0;
}

void tracker_dismiss(Tracker *tracker, Process *process)
{
    if (process->family || process->watched || process->is_daemon)
        return;
    tracker->untracked_birth = MAX(tracker->untracked_birth, process->seen);
    forget(tracker, process);
}
