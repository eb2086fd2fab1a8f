#include "procd/track/marks.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/track/identity.h"

typedef struct UnknownMark {
    uint64_t value;
    /* ProcessRef */
    Buffer processes;
    UT_hash_handle hh;
} UnknownMark;

/* Another procd's mark has to stay, or that one would lose the process. */
static bool may_lower(const Tracker *tracker, pid_t pid, uint64_t limit)
{
    return limit == RLIM_INFINITY ||
           (mark_is_valid(limit) &&
            (family_find_by_mark(tracker, limit) || mark_root_pid(limit) == pid));
}

void marks_init(const Monitor *monitor)
{
    if (monitor->settings->marks)
        feature_set("marks", FEATURE_OK, NULL, "a process that daemonizes stays in its family");
    else
        feature_set("marks", monitor->source->reports_forks ? FEATURE_OFF : FEATURE_FAILING,
                    "Set marks = yes. Without marks, a job can escape unless its forks are seen.",
                    "the setting marks is off");
}

static void report_unmarked(const Monitor *monitor)
{
    static const char DETAIL[] = "procd could not set a job's mark, which is a resource limit";

    if (strcmp(feature_find("marks")->detail, DETAIL) != 0)
        feature_set("marks", monitor->source->reports_forks ? FEATURE_OFF : FEATURE_FAILING,
                    "Give procd CAP_SYS_RESOURCE, or load the adapter into HTCondor. Without "
                    "marks, a job can escape unless its forks are seen.",
                    DETAIL);
}

void marks_give(Monitor *monitor, Family *family)
{
    const Process *root = family->root, *member;

    if (!root || !monitor->settings->marks)
        return;
    for (int i = 0; !family->mark && i < N_MARK_LIMITS; i++) {
        uint64_t limit = procfs_mark_limit(root->pid, i);
        Mark mark = mark_new(limit, clock_now(), root->pid);

        if (!may_lower(monitor->tracker, root->pid, limit) ||
            procfs_set_mark(root->pid, i, mark) < 0)
            continue;
        family_set_mark(monitor->tracker, family, mark.own);
        DL_FOREACH (family->members, member)
            if (member != root && process_is_living(member) &&
                member->epoch == monitor->tracker->epoch &&
                procfs_mark_limit(member->pid, i) == limit)
                procfs_set_mark(member->pid, i, mark);
    }
    if (!family->mark && procfs_clock(root->pid) >= 0)
        report_unmarked(monitor);
}

void marks_give_missing(Monitor *monitor)
{
    Process *member;

    FAMILY_FOREACH (monitor->tracker, (Family *)NULL, family) {
        if (!monitor->settings->marks || family->mark || family->origin == ORIGIN_MASTER ||
            family->end_reason || !family->root || !process_is_living(family->root))
            continue;
        DL_FOREACH (family->members, member)
            identity_verify(monitor, member);
        Identity identity = identity_verify(monitor, family->root);
        if (identity == IDENTITY_SURE)
            marks_give(monitor, family);
        else if (identity == IDENTITY_UNSURE)
            report_unmarked(monitor);
    }
}

/* Much quicker than reading its limits, but it takes the right to change them. */
static bool has_familys_mark(const Process *process)
{
    for (int i = 0; process->family && process->family->mark && i < N_MARK_LIMITS; i++)
        if (procfs_mark_limit(process->pid, i) == process->family->mark)
            return true;
    return false;
}

bool marks_cover_children(const Monitor *monitor, const Process *process)
{
    return monitor->settings->marks && process->sample.uid == process->family->uid &&
           has_familys_mark(process);
}

void marks_pass_to_parent(Monitor *monitor, const Family *family)
{
    const Family *outer = family->parent;
    Process *member;

    while (outer && !outer->mark)
        outer = outer->parent;
    DL_FOREACH (outer && family->mark ? family->members : NULL, member) {
        Mark marks[N_MARK_LIMITS];
        uint32_t proc_inode;
        CLEANUP(handle_close) int directory = procfs_open(member->pid, &proc_inode);

        if (directory < 0 || procfs_marks(directory, marks) < 0 ||
            identity_verify_handle(monitor, member, proc_inode) != IDENTITY_SURE)
            continue;
        for (int i = 0; i < N_MARK_LIMITS; i++)
            if (marks[i].parent == family->mark ||
                (marks[i].own == family->mark && marks[i].parent != outer->mark))
                procfs_set_mark(member->pid, i, (Mark){marks[i].own, outer->mark});
    }
}

/* Anybody can read a mark and copy it, so it counts only for the family's own users. */
static bool has_user(const Family *family, uid_t uid)
{
    const Process *member;
    ProcStatus status;

    if (uid == family->uid)
        return true;
    if (family->registrant != 0)
        return false;
    DL_FOREACH (family->members, member)
        if (member->sample.uid == uid)
            return true;
    if (family->root && procfs_status_of(family->root_pid, &status) == 0)
        return status.sample.uid == uid;
    return family->owner_unsure;
}

static void note_unknown(Monitor *monitor, uint64_t value, const Process *process)
{
    ProcessRef ref = process_ref(process);
    UnknownMark *unknown;

    HASH_FIND(hh, monitor->unknown_marks, &value, sizeof(value), unknown);
    if (!unknown) {
        unknown = xcalloc(sizeof(*unknown));
        unknown->value = value;
        HASH_ADD(hh, monitor->unknown_marks, value, sizeof(value), unknown);
    }
    BUFFER_PUSH(&unknown->processes, ref);
}

static int claim(Monitor *monitor, Process *process, int directory, Family *family)
{
    bool is_root = family_awaits_root(family) && family->root_pid == process->pid;
    ProcStatus status;

    if (process->family == family || (process->family && !family_contains(process->family, family)))
        return 0;
    int error = procfs_status(directory, &status);
    if (error || !has_user(family, status.sample.uid))
        return error ? error : -EPERM;
    log_debug("process %d has the mark of family %d", process->pid, family->root_pid);
    tracker_move_tree(monitor->tracker, process, family);
    if (is_root)
        family_set_root(monitor->tracker, family, process);
    return 0;
}

int marks_examine(Monitor *monitor, Process *process)
{
    Mark marks[N_MARK_LIMITS];
    uint32_t proc_inode;

    if (!monitor->settings->marks || process->mark_checked || process->roots ||
        process->is_daemon || process->exited)
        return 0;
    process->mark_checked = has_familys_mark(process) && !process->family->children;
    if (process->mark_checked)
        return 0;
    CLEANUP(handle_close) int directory = procfs_open(process->pid, &proc_inode);
    int error = directory < 0 ? directory : procfs_marks(directory, marks);
    if (!error && identity_events_are_stale(monitor))
        return -EAGAIN;
    if (!error && identity_verify_handle(monitor, process, proc_inode) != IDENTITY_SURE)
        return process->gone || process->stuck_since ? 0 : -EAGAIN;
    for (int i = 0; !error && i < N_MARK_LIMITS; i++) {
        Family *family = family_find_by_mark(monitor->tracker, marks[i].own);

        if (!family && marks[i].own && monitor->before_events)
            note_unknown(monitor, marks[i].own, process);
        family = family ? family : family_find_by_mark(monitor->tracker, marks[i].parent);
        error = family ? claim(monitor, process, directory, family) : 0;
    }
    process->mark_checked = !error;
    return error == -ESRCH || error == -EPERM ? 0 : error;
}

uint64_t marks_find_inner(const Monitor *monitor, pid_t pid)
{
    Mark marks[N_MARK_LIMITS];
    int index = marks_first_free_limit();

    if (!monitor->settings->marks || index < 0)
        return 0;
    CLEANUP(handle_close) int directory = procfs_open(pid, NULL);
    if (directory < 0 || procfs_marks(directory, marks) < 0)
        return 0;
    return family_find_by_mark(monitor->tracker, marks[index].own) ? 0 : marks[index].own;
}

bool marks_lead_below(const Monitor *monitor, pid_t pid, const Family *outer)
{
    Mark marks[N_MARK_LIMITS] = {0};
    CLEANUP(handle_close) int directory = procfs_open(pid, NULL);
    int error = directory < 0 ? directory : procfs_marks(directory, marks);

    for (int i = 0; !error && i < N_MARK_LIMITS; i++) {
        const Family *family = family_find_by_mark(monitor->tracker, marks[i].own);

        if (family && family != outer && family_awaits_root(family) &&
            family_contains(outer, family))
            return true;
    }
    return error && error != -ESRCH && error != -EPERM;
}

Process *marks_find_root(Monitor *monitor, uint64_t mark)
{
    pid_t pid = mark_root_pid(mark);
    Process *known = tracker_find(monitor->tracker, pid);

    /* It may have been examined before it marked itself. */
    if (known)
        known->mark_checked = false;

    /* If events have told of a zombie's end, it has been counted already. */
    bool even_dead = !monitor->tracker->queue_behind && !monitor_is_current(monitor);
    Process *process = identity_search(monitor, pid, &(Search){.even_dead = even_dead});
    Mark marks[N_MARK_LIMITS];
    uint32_t proc_inode;
    CLEANUP(handle_close) int directory = process ? procfs_open(pid, &proc_inode) : -1;

    if (directory < 0 || procfs_marks(directory, marks) < 0 || proc_inode != process->proc_inode)
        return NULL;
    for (int i = 0; i < N_MARK_LIMITS; i++)
        if (marks[i].own == mark)
            return process;
    return NULL;
}

static void unknown_free(Monitor *monitor, UnknownMark *unknown)
{
    HASH_DEL(monitor->unknown_marks, unknown);
    buffer_deinit(&unknown->processes);
    free(unknown);
}

void marks_claim_noted(Monitor *monitor, Family *family)
{
    UnknownMark *unknown;

    HASH_FIND(hh, monitor->unknown_marks, &family->mark, sizeof(family->mark), unknown);
    if (!unknown)
        return;
    BUFFER_FOREACH (&unknown->processes, ProcessRef, ref) {
        Process *process = tracker_resolve(monitor->tracker, *ref);

        if (process) {
            process->mark_checked = false;
            marks_examine(monitor, process);
        }
    }
    unknown_free(monitor, unknown);
}

void marks_forget_noted(Monitor *monitor)
{
    while (monitor->unknown_marks)
        unknown_free(monitor, monitor->unknown_marks);
}
