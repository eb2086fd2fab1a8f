/* Families: their forest, their names, and their way from registration to the history. */
#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/model/account.h"
#include "procd/model/orders.h"
#include "procd/model/rules.h"
#include "procd/model/tracker.h"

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

void family_changed(Tracker *tracker, Family *family)
{
    if (!tracker->changed_families)
        tracker_notify(tracker, (Notice){.kind = NOTICE_UNSAVED});
    if (!family->changed)
        DL_APPEND2(tracker->changed_families, family, changed_prev, changed_next);
    family->changed = true;
}

void family_unchanged(Tracker *tracker, Family *family)
{
    assert(!family->changed || family->changed_next || family->changed_prev == family ||
           family != tracker->changed_families);
    if (family->changed)
        DL_DELETE2(tracker->changed_families, family, changed_prev, changed_next);
    family->changed = false;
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

void family_clear_cgroup_views(Family *family)
{
    for (size_t i = 0; i < BUFFER_COUNT(&family->cgroup.views, CgroupView); i++)
        free(BUFFER_AT(&family->cgroup.views, CgroupView, i).path);
    buffer_deinit(&family->cgroup.views);
}

void family_free(Family *family)
{
    for (size_t i = 0; i < BUFFER_COUNT(&family->labels, Label); i++) {
        free(BUFFER_AT(&family->labels, Label, i).key);
        free(BUFFER_AT(&family->labels, Label, i).value);
    }
    buffer_deinit(&family->labels);
    buffer_deinit(&family->orders);
    family_clear_cgroup_views(family);
    buffer_deinit(&family->cgroup.location);
    free(family->cgroup.path);
    free(family->cgroup.reason);
    free(family->cgroup.oom.cgroup);
    free(family->name);
    free(family);
}

static Family **siblings(Tracker *tracker, Family *parent)
{
    return parent ? &parent->children : &tracker->tops;
}

static void remember(Tracker *tracker, Family *family)
{
    DL_APPEND(tracker->history, family);
    if (++tracker->history_size <= MAX_HISTORY)
        return;

    Family *oldest = tracker->history;
    DL_DELETE(tracker->history, oldest);
    tracker->history_size--;
    tracker->history_dropped++;
    family_unchanged(tracker, oldest);
    family_free(oldest);
}

void family_insert(Tracker *tracker, Family *family, Family *parent)
{
    family_changed(tracker, family);
    if (family->finished_at) {
        remember(tracker, family);
        return;
    }
    family->parent = parent;
    DL_APPEND(*siblings(tracker, parent), family);
    HASH_ADD(by_id, tracker->by_id, id, sizeof(family->id), family);
    family->findable = family->findable && !family_find_by_root(tracker, family->root_pid);
    if (family->findable)
        HASH_ADD(by_root, tracker->by_root, root_pid, sizeof(family->root_pid), family);
}

void family_disown(Tracker *tracker, Family *family)
{
    if (family->findable)
        HASH_DELETE(by_root, tracker->by_root, family);
    family->findable = false;
    family_changed(tracker, family);
}

int family_depth(const Family *family)
{
    int depth = 0;

    for (; family; family = family->parent)
        depth++;
    return depth;
}

int family_register(Tracker *tracker, Process *root, Origin origin, uid_t registrant, int64_t now,
                    Family **ret)
{
    Family *parent = root->family, *namesake = family_find_by_root(tracker, root->pid);

    if (root->roots && !root->roots->end_reason)
        return -EEXIST;
    /* HTCondor may yet kill its family by that pid, and must not hit the newcomer. */
    if (namesake && namesake->origin != ORIGIN_NATIVE && origin != ORIGIN_NATIVE)
        return -EEXIST;
    if (family_depth(parent) >= MAX_FAMILY_DEPTH)
        return -ELOOP;
    if (HASH_CNT(by_id, tracker->by_id) >= MAX_FAMILIES)
        return -ENOSPC;
    if (namesake && namesake->origin == ORIGIN_NATIVE)
        family_disown(tracker, namesake);

    Family *family = family_new();
    family->id = tracker->next_family_id++;
    family->origin = origin;
    family->root_pid = root->pid;
    family->findable = true;
    family->registered_at = now;
    family->sequence = ++tracker->sequence;
    family->uid = root->sample.uid;
    family->registrant = registrant;
    memcpy(family->command, root->sample.command, COMMAND_SIZE);
    family_insert(tracker, family, parent);
    if (parent)
        orders_inherit(tracker, family);

    if (root->roots)
        root->roots->root = NULL;
    root->roots = family;
    family->root = root;
    tracker_move(tracker, root, family);
    *ret = family;
    return 0;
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

void family_release(Tracker *tracker, Family *family, EndReason reason)
{
    family->end_reason = reason;
    family_disown(tracker, family);
    family_set_watcher(tracker, family, NULL);
}

void family_finish(Tracker *tracker, Family *family, int64_t now)
{
    Family *parent = family->parent;

    account_tally(tracker, family, now);
    /* Those who watch the families around it are told while it is still among them. */
    family->finished_at = now;
    buffer_deinit(&family->orders);
    family_set_state(tracker, family, FAMILY_FINISHED);
    account_pass_to_parent(tracker, family);
    rules_drop(tracker, family);
    if (family->root)
        family->root->roots = NULL;
    family->root = NULL;
    while (family->members) {
        Process *member = family->members;

        tracker_move(tracker, member, parent);
        if (!parent)
            tracker_dismiss(tracker, member);
    }
    while (family->children) {
        Family *child = family->children;

        DL_DELETE(family->children, child);
        child->parent = parent;
        DL_APPEND(*siblings(tracker, parent), child);
        family_changed(tracker, child);
    }
    DL_DELETE(*siblings(tracker, parent), family);
    HASH_DELETE(by_id, tracker->by_id, family);
    family_clear_cgroup_views(family);
    family->parent = NULL;
    /* Saved in the order of their ends. */
    family_unchanged(tracker, family);
    family_insert(tracker, family, NULL);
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

FamilyState family_active_state(const Family *family)
{
    if (orders_given_at(family, SIGKILL))
        return family->state == FAMILY_LINGERING ? FAMILY_LINGERING : FAMILY_KILLING;
    /* A suspension that has been lifted shows until the members have been told. */
    return orders_given_at(family, SIGSTOP) || orders_given_at(family, SIGCONT) ? FAMILY_SUSPENDED
                                                                                : FAMILY_RUNNING;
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
    for (size_t i = 0; i < BUFFER_COUNT(&family->labels, Label); i++)
        if (strcmp(BUFFER_AT(&family->labels, Label, i).key, key) == 0)
            return &BUFFER_AT(&family->labels, Label, i);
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
