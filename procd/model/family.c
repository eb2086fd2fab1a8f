/* One family: its place among the others, its names and its state. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "procd/model/job.h"

Family *family_find(const Tracker *tracker, int64_t id)
{
    Family *family;

    HASH_FIND(by_id, tracker->by_id, &id, sizeof(id), family);
    return family;
}

Family *family_find_by_root(const Tracker *tracker, pid_t root_pid)
{
    Family *family;

    HASH_FIND(by_root, tracker->by_root, &root_pid, sizeof(root_pid), family);
    return family;
}

Family *family_find_by_mark(const Tracker *tracker, uint64_t mark)
{
    Family *family;

    HASH_FIND(by_mark, tracker->by_mark, &mark, sizeof(mark), family);
    return family;
}

Family *family_new(void)
{
    Family *family = xcalloc(sizeof(*family));

    family->root_status = UNKNOWN;
    family->uid = NO_UID;
    family->snapshot_seconds = -1;
    family->counter_fd = -1;
    family->instructions = UNKNOWN;
    family->finished_usage = usage_unknown();
    family->cgroup.usage = usage_unknown();
    family->usage = usage_of_nobody();
    return family;
}

CgroupOffsets *cgroup_offsets(FamilyCgroup *cgroup)
{
    if (!cgroup->offsets) {
        cgroup->offsets = xcalloc(sizeof(CgroupOffsets));
        cgroup->offsets->before = cgroup->offsets->baseline = usage_unknown();
    }
    return cgroup->offsets;
}

void family_clear_cgroup_views(Buffer *views)
{
    BUFFER_FOREACH (views, CgroupView, view)
        free(view->path);
    buffer_deinit(views);
}

void family_free(Family *family)
{
    BUFFER_FOREACH (&family->labels, Label, label) {
        free(label->key);
        free(label->value);
    }
    buffer_deinit(&family->labels);
    buffer_deinit(&family->orders);
    buffer_deinit(&family->postponed_signals);
    family_clear_cgroup_views(&family->cgroup.views);
    free(family->cgroup.offsets);
    free(family->cgroup.name);
    free(family->cgroup.path);
    free(family->cgroup.reason);
    free(family->cgroup.oom.cgroup);
    free(family->name);
    free(family->short_job);
    job_free(family->job);
    free(family);
}

int family_depth(const Family *family)
{
    int depth = 0;

    for (; family; family = family->parent)
        depth++;
    return depth;
}

void family_set_watcher(Tracker *tracker, Family *family, Process *watcher)
{
    if (family->watcher)
        DL_DELETE2(family->watcher->watched, family, watched_prev, watched_next);
    family->watcher = watcher;
    family_changed(tracker, family);
    if (!watcher)
        return;
    family->watcher_pid = watcher->pid;
    DL_APPEND2(watcher->watched, family, watched_prev, watched_next);
    if (!watcher->saved)
        process_changed(tracker, watcher);
}

bool family_awaits_root(const Family *family)
{
    /* The command is the root's, and outlasts it. */
    return family->queued && !family->root && !*family->command && family->root_status == UNKNOWN;
}

bool family_is_visible(const Family *family, uid_t user)
{
    return user == 0 || family->uid == user || family->registrant == user;
}

void family_set_state(Tracker *tracker, Family *family, FamilyState state)
{
    static const NoticeKind NOTICES[] = {[FAMILY_LINGERING] = NOTICE_LINGERING,
                                         [FAMILY_EMPTY] = NOTICE_EMPTY,
                                         [FAMILY_FINISHED] = NOTICE_FINISHED};

    if (state == family->state)
        return;
    assert(family->state != FAMILY_FINISHED);
    family->state = state;
    if (state >= FAMILY_LINGERING)
        tracker_notify(tracker, (Notice){NOTICES[state], .family = family});
}

void family_request_update(Tracker *tracker, Family *family)
{
    if (family->update == UPDATE_QUEUED)
        return;
    family->update = UPDATE_QUEUED;
    tracker_notify(tracker, (Notice){NOTICE_UPDATE_REQUESTED, .family = family});
}

void family_end_op(Tracker *tracker, Family *family)
{
    if (--family->pending_ops == 0 && family->update == UPDATE_POSTPONED)
        family_request_update(tracker, family);
}

void family_collect_members(const Tracker *tracker, Family *top, int64_t since, Buffer *refs)
{
    FAMILY_FOREACH (tracker, top, family) {
        const Process *first = NULL, *member = family->members;

        /* They are in the order of their arrival, and the head leads back to the tail. */
        if (member && member->moved > since)
            first = member;
        else
            for (; member && member->prev->moved > since; member = member->prev)
                first = member->prev;
        for (member = first; member; member = member->next) {
            ProcessRef ref = process_ref(member);

            if (member->joined > since)
                BUFFER_PUSH(refs, ref);
        }
    }
}

bool family_contains(const Family *ancestor, const Family *family)
{
    while (family && family != ancestor)
        family = family->parent;
    return family != NULL;
}

Family *family_next(const Family *family, const Family *top)
{
    if (family->children)
        return family->children;
    for (; family && family != top; family = family->parent)
        if (family->next)
            return family->next;
    return NULL;
}

static Label *find_label(const Family *family, const char *key)
{
    BUFFER_FOREACH (&family->labels, Label, label)
        if (strcmp(label->key, key) == 0)
            return label;
    return NULL;
}

const char *family_label(const Family *family, const char *key)
{
    const Label *label = find_label(family, key);

    return label ? label->value : NULL;
}

void family_set_label(Family *family, const char *key, const char *value)
{
    Label *known = find_label(family, key), label = {0};

    if (known) {
        string_set(&known->value, value);
        return;
    }
    string_set(&label.key, key);
    string_set(&label.value, value);
    BUFFER_PUSH(&family->labels, label);
}

const char *family_name(const Family *family)
{
    return family->name ? family->name : family->command;
}

/* Starters that ask for a cgroup have always been told its threads. */
Usage family_usage_for_htcondor(const Family *family)
{
    Usage usage = family->usage;

    if (family->cgroup.named && family->cgroup.state == CGROUP_ACTIVE)
        usage.processes = usage.threads;
    /* condor_procd knows I/O only from a cgroup, and jobs' ads must not change. */
    if (usage.io_reads == UNKNOWN)
        usage.io_read_bytes = usage.io_write_bytes = UNKNOWN;
    return usage;
}
