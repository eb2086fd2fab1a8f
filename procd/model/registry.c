/* A family's way from its registration to the history. */
#include <errno.h>
#include <string.h>

#include "procd/base/clock.h"
#include "procd/model/account.h"
#include "procd/model/orders.h"
#include "procd/model/rules.h"

static Family **siblings(Tracker *tracker, Family *parent)
{
    return parent ? &parent->children : &tracker->tops;
}

static void remember(Tracker *tracker, Family *family)
{
    DL_APPEND(tracker->history, family);
    tracker->history_size++;
    while (tracker->history_size > (tracker->history_dropped < tracker->history_written
                                        ? MAX_HISTORY
                                        : MAX_UNWRITTEN_HISTORY)) {
        Family *oldest = tracker->history;

        DL_DELETE(tracker->history, oldest);
        tracker->history_size--;
        tracker->history_dropped++;
        family_unchanged(tracker, oldest);
        family_free(oldest);
    }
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

Family *family_create(Tracker *tracker, Family *parent, pid_t root_pid, uid_t uid, Origin origin,
                      uid_t registrant, int64_t now)
{
    Family *family = family_new(), *namesake = family_find_by_root(tracker, root_pid);

    if (namesake && (namesake->origin == ORIGIN_NATIVE || origin != ORIGIN_NATIVE))
        family_disown(tracker, namesake);
    family->id = tracker->next_family_id++;
    family->origin = origin;
    family->owner_unsure = origin == ORIGIN_STOCK;
    family->root_pid = root_pid;
    family->findable = true;
    family->registered_at = now;
    family->registered_wall = clock_to_wall(now);
    family->sequence = ++tracker->sequence;
    family->registrant = registrant;
    family->uid = uid;
    family_insert(tracker, family, parent);
    if (parent)
        orders_inherit(tracker, family);
    return family;
}

static void count_in_ancestors(Tracker *tracker, const Family *family, int sign)
{
    const Rule *rule;
    int64_t n_rules;

    LL_COUNT(family->rules, rule, n_rules);
    for (Family *outer = family->parent; outer; outer = outer->parent) {
        outer->alive += sign * family->alive;
        outer->rules_below += sign * (family->rules_below + n_rules);
        if (outer->alive && outer->state == FAMILY_EMPTY)
            family_set_state(tracker, outer, family_active_state(outer));
    }
}

void family_nest(Tracker *tracker, Family *family, Family *parent)
{
    int deeper = family_depth(parent) - family_depth(family->parent);

    FAMILY_FOREACH (tracker, family, inner)
        if (inner == parent || family_depth(inner) + deeper > MAX_FAMILY_DEPTH)
            return;
    count_in_ancestors(tracker, family, -1);
    DL_DELETE(*siblings(tracker, family->parent), family);
    family->parent = parent;
    DL_APPEND(parent->children, family);
    count_in_ancestors(tracker, family, +1);
    family_changed(tracker, family);
}

void family_set_root(Tracker *tracker, Family *family, Process *root)
{
    family->uid = root->sample.uid;
    memcpy(family->command, root->sample.command, COMMAND_SIZE);
    if (root->roots)
        root->roots->root = NULL;
    root->roots = family;
    family->root = root;
    family_changed(tracker, family);
    tracker_move(tracker, root, family);
}

void family_drop_root(Tracker *tracker, Family *family)
{
    if (family->root)
        family->root->roots = NULL;
    family->root = NULL;
    family_changed(tracker, family);
}

int family_register(Tracker *tracker, Process *root, Origin origin, uid_t registrant, int64_t now,
                    Family **ret)
{
    const Family *namesake = family_find_by_root(tracker, root->pid);

    if (root->roots && !root->roots->end_reason)
        return -EEXIST;
    /* HTCondor may yet kill its family by that pid, and must not hit the newcomer. */
    if (namesake && namesake->origin != ORIGIN_NATIVE && origin != ORIGIN_NATIVE)
        return -EEXIST;
    if (family_depth(root->family) >= MAX_FAMILY_DEPTH)
        return -ELOOP;
    if (HASH_CNT(by_id, tracker->by_id) >= MAX_FAMILIES)
        return -ENOSPC;
    *ret =
        family_create(tracker, root->family, root->pid, root->sample.uid, origin, registrant, now);
    family_set_root(tracker, *ret, root);
    return 0;
}

void family_set_mark(Tracker *tracker, Family *family, uint64_t mark)
{
    if (!mark || family->finished_at || family_find_by_mark(tracker, mark))
        return;
    family->mark = mark;
    HASH_ADD(by_mark, tracker->by_mark, mark, sizeof(family->mark), family);
    family_changed(tracker, family);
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
    family_drop_root(tracker, family);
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
    if (family->mark)
        HASH_DELETE(by_mark, tracker->by_mark, family);
    family_clear_cgroup_views(&family->cgroup.views);
    family->parent = NULL;
    /* Saved in the order of their ends. */
    family_unchanged(tracker, family);
    family_insert(tracker, family, NULL);
}
