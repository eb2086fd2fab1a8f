/* The cgroups that are shown to an admin and never changed: those that a job has made beneath its
 * family's, and those that HTCondor's starter has made for its job. */
#include <string.h>

#include "procd/cgroup/family-cgroup.h"

typedef struct {
    const struct cgroups_layout *layout;
    /* Beneath this, if it has a name. */
    struct cgroups_group group;
    pid_t starter;
    unsigned witness_count;
    pid_t witnesses[CGROUPS_WITNESSES_MAX];
} ViewRequest;

static int view_in_worker(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const ViewRequest *request = bytes;
    struct cgroups_survey *survey = (void *)result->bytes;

    survey->count = 0;
    if (request->group.name[0])
        cgroups_survey(request->layout, &request->group, survey);
    cgroups_survey_jobs(request->layout, request->starter, request->witnesses,
                        request->witness_count, survey);
    result->size = (size_t)((char *)&survey->entries[survey->count] - result->bytes);
    return 0;
}

bool family_may_hold_job_cgroups(const Family *family)
{
    return family->origin == ORIGIN_STOCK && family->root && family->members &&
           family->members->next;
}

static void family_add_view(Family *family, const struct cgroups_entry *entry)
{
    CgroupView view = {.usage = usage_from_counters(&entry->counters),
                       .limits = limits_from_kernel(&entry->limits)};

    view.usage.processes = entry->processes;
    view.usage.threads = entry->threads;
    view.usage.oom_kills = entry->oom_kills;
    view.usage.memory_peak = view.usage.memory;
    string_set(&view.path, entry->path);
    BUFFER_PUSH(&family->cgroup.views, view);
}

/* The kernel keeps no peak without page cache, and no rate: they come from the last look. */
static void view_carry_over(CgroupView *view, const Buffer *earlier, int64_t elapsed)
{
    for (size_t i = 0; i < BUFFER_COUNT(earlier, CgroupView); i++) {
        const CgroupView *old = &BUFFER_AT(earlier, CgroupView, i);
        int64_t used = view->usage.cpu_user + view->usage.cpu_system - old->usage.cpu_user -
                       old->usage.cpu_system;

        if (strcmp(old->path, view->path) != 0 || used < 0)
            continue;
        view->usage.memory_peak = MAX(view->usage.memory, old->usage.memory_peak);
        view->usage.cpu_rate = elapsed < SEC / 2 ? old->usage.cpu_rate
                                                 : (int64_t)((double)used * SEC / (double)elapsed);
    }
}

static void cell_note_views(Cell *cell, const struct cgroups_survey *survey)
{
    Family *family = cell->family;
    Buffer earlier = buffer_take(&family->cgroup.views);
    int64_t now = clock_now();

    for (unsigned i = 0; i < survey->count; i++) {
        family_add_view(family, &survey->entries[i]);
        view_carry_over(&BUFFER_AT(&family->cgroup.views, CgroupView, i), &earlier,
                        now - cell->viewed_at);
    }
    cell->viewed_at = now;

    Buffer fresh = buffer_take(&family->cgroup.views);

    family->cgroup.views = earlier;
    family_clear_cgroup_views(family);
    buffer_deinit(&family->cgroup.views);
    family->cgroup.views = fresh;
}

static void cell_on_view(void *data, int status, const WorkResult *result)
{
    Cell *cell = data;

    if (status == 0 && cell->family)
        cell_note_views(cell, (const void *)result->bytes);
    refreshes_release(&cell->viewers);
    cell->viewing = false;
    cell_settle(cell);
}

static bool cell_describe_view(const Cell *cell, ViewRequest *request)
{
    const Family *family = cell->family;
    const Process *member;

    request->layout = &cell->confine->layout;
    if (cell->placed && cell->divided)
        cell_get_group(cell, &request->group);
    if (!family_may_hold_job_cgroups(family) || (cell->placed && !family->cgroup.drifted))
        return request->group.name[0];
    request->starter = family->root_pid;
    DL_FOREACH (family->members, member)
        if (member != family->root && request->witness_count < CGROUPS_WITNESSES_MAX)
            request->witnesses[request->witness_count++] = member->pid;
    return true;
}

void cell_hand_over_viewers(Cell *cell)
{
    CgroupManager *confine = cell->confine;
    ViewRequest request = {0};

    if (!cell->viewers.size || cell->viewing)
        return;
    if (!cell->family || confine->probing || confine->monitor->stopping ||
        !cell_describe_view(cell, &request)) {
        if (cell->family)
            family_clear_cgroup_views(cell->family);
        refreshes_release(&cell->viewers);
        return;
    }
    cell->viewing = true;
    pool_submit(confine->read_pool, &(Work){.function = view_in_worker,
                                            .request = &request,
                                            .size = sizeof(request),
                                            .key = cell->family->id,
                                            .done = cell_on_view,
                                            .data = cell});
}
