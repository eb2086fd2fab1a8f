/* A cgroup's state and name, and how it stands to those of other families. */
#include "procd/cgroup/family-cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BACKOFF_MIN (2 * MSEC)
#define BACKOFF_MAX (4 * SEC)
#define STALE_REMOVAL_DELAY SEC

void cgroup_wake(Cgroup *cgroup)
{
    task_wake(&cgroup->task);
}

void cgroup_read_soon(Cgroup *cgroup)
{
    cgroup->read_wanted = READ_SOON;
    cgroup_wake(cgroup);
}

static void on_retry(void *data)
{
    Cgroup *cgroup = data;

    cgroup->may_remove = true;
    cgroup_read_soon(cgroup);
}

void cgroup_retry_later(Cgroup *cgroup)
{
    cgroup->backoff = MIN(MAX(2 * cgroup->backoff, BACKOFF_MIN), BACKOFF_MAX);
    timer_arm(cgroup->timer, cgroup->backoff);
}

void manager_plan_stale_removal(CgroupManager *manager)
{
    if (!manager->remove_stale_at)
        manager->remove_stale_at = clock_now() + STALE_REMOVAL_DELAY;
}

Cgroup *cgroup_obtain(CgroupManager *manager, Family *family)
{
    if (family->cgroup.work)
        return family->cgroup.work;

    Cgroup *cgroup = family->cgroup.work = xcalloc(sizeof(*cgroup));
    *cgroup = (Cgroup){.manager = manager,
                       .family = family,
                       .task = {.step = manager->step, .data = cgroup},
                       .timer = timer_new(on_retry, cgroup),
                       .may_remove = true,
                       .sampled_cpu = UNKNOWN};
    DL_APPEND(manager->cgroups, cgroup);
    manager->count++;
    return cgroup;
}

void family_cgroup_free(Cgroup *cgroup)
{
    DL_DELETE(cgroup->manager->cgroups, cgroup);
    cgroup->manager->count--;
    task_cancel(&cgroup->task);
    timer_free(cgroup->timer);
    buffer_deinit(&cgroup->unplaced);
    buffer_deinit(&cgroup->signals);
    buffer_deinit(&cgroup->others);
    free(cgroup);
}

Cgroup *cgroup_around(const Family *family)
{
    while (family && family->cgroup.state != CGROUP_ACTIVE)
        family = family->parent;
    return family ? family->cgroup.work : NULL;
}

void cgroup_set_state(Cgroup *cgroup, CgroupState state, const char *reason)
{
    FamilyCgroup *shown = &cgroup->family->cgroup;

    /* The figures of one that is being removed stay, for the history. */
    if (shown->state == CGROUP_ACTIVE && state != CGROUP_ACTIVE && state != CGROUP_REMOVING) {
        string_set(&shown->path, NULL);
        shown->limits = (Limits){0};
        shown->usage = usage_unknown();
        shown->drifted = 0;
        family_clear_cgroup_views(&shown->views);
    }
    if (state == CGROUP_NONE) {
        if (!shown->named)
            manager_plan_stale_removal(cgroup->manager);
        cgroup_set_name(cgroup, NULL, false);
    }
    if (reason || state == CGROUP_ACTIVE)
        string_set(&shown->reason, reason);
    shown->state = state;
    shown->populated = state == CGROUP_ACTIVE;
    family_changed(cgroup->manager->tracker, cgroup->family);
    if (state != CGROUP_PLACING && state != CGROUP_REMOVING)
        family_request_update(cgroup->manager->tracker, cgroup->family);
    cgroup_wake(cgroup);
}

static const char *given_name(const Cgroup *cgroup)
{
    return cgroup->family && cgroup->family->cgroup.named ? cgroup->family->cgroup.name : NULL;
}

void cgroup_set_name(Cgroup *cgroup, const char *name, bool named)
{
    Cgroup *other;

    string_set(&cgroup->family->cgroup.name, name);
    cgroup->family->cgroup.named = named;
    DL_FOREACH (named ? cgroup->manager->cgroups : NULL, other)
        if (other != cgroup && given_name(other) &&
            (cgroups_path_within(given_name(other), given_name(cgroup)) ||
             cgroups_path_within(given_name(cgroup), given_name(other))))
            cgroup->overlaps = other->overlaps = true;
}

Cgroup *cgroup_next_namesake(const Cgroup *cgroup, const Cgroup *after)
{
    Cgroup *other = after ? after->next : cgroup->manager->cgroups;

    for (; other && cgroup->overlaps && given_name(cgroup); other = other->next)
        if (other != cgroup && given_name(other) && !strcmp(given_name(other), given_name(cgroup)))
            return other;
    return NULL;
}

bool cgroup_is_contested(const Cgroup *cgroup)
{
    for (const Cgroup *other = NULL; (other = cgroup_next_namesake(cgroup, other));)
        if (other->family->root && !other->family->root->exited &&
            !orders_kill_members(other->family))
            return true;
    return false;
}

bool cgroup_has_subfamily_outside(const Cgroup *cgroup)
{
    const FamilyCgroup *own = &cgroup->family->cgroup;

    FAMILY_FOREACH (cgroup->manager->tracker, cgroup->family, family)
        if (family->id < cgroup->family->id ||
            (family->cgroup.named &&
             !(own->named && cgroups_path_within(family->cgroup.name, own->name))))
            return true;
    return false;
}

CgroupRef cgroup_ref(const Cgroup *cgroup, bool exclude_subfamilies)
{
    CgroupRef ref = {cgroup->manager->layout, .named = cgroup->family->cgroup.named};
    const Cgroup *other;
    size_t used = 0;

    snprintf(ref.name, sizeof(ref.name), "%s", cgroup->family->cgroup.name);
    DL_FOREACH (cgroup->overlaps &&ref.named ? cgroup->manager->cgroups : NULL, other) {
        const char *name = given_name(other);

        if (!name || strcmp(name, ref.name) == 0)
            continue;
        ref.inside_another |= cgroups_path_within(ref.name, name);
        if (cgroups_path_within(name, ref.name) && used + strlen(name) + 1 < sizeof(ref.excluded) &&
            (exclude_subfamilies || !family_contains(cgroup->family, other->family)))
            used += (size_t)sprintf(ref.excluded + used, "%s", name) + 1;
    }
    return ref;
}
