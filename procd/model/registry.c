/* A family's way from its registration to the history. */
#include <errno.h>
#include <string.h>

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
    family_clear_cgroup_views(&family->cgroup.views);
    family->parent = NULL;
    /* Saved in the order of their ends. */
    family_unchanged(tracker, family);
    family_insert(tracker, family, NULL);
}
