/* The cgroups that are shown to an admin and never changed: those that a job has made beneath its
 * family's, and those that HTCondor's starter has made for its job. */
#include <stdlib.h>
#include <string.h>

#include "procd/cgroup/family-cgroup.h"
#include "procd/track/refresh.h"

#define MAX_JOB_PIDS 64
/* CPU time in each second. */
#define FROZEN_RATE MSEC

typedef struct {
    /* Beneath this, if it has a name. */
    CgroupRef cgroup;
    pid_t starter;
    size_t count;
    pid_t pids[MAX_JOB_PIDS];
} ListWork;

typedef struct {
    Tracker *tracker;
    int64_t family_id;
    Refresh *refresh;
} ListRequest;

static int list_work(const void *request, UNUSED size_t size, WorkResult *result)
{
    const ListWork *work = request;
    CgroupListing *listing = (void *)result->bytes;

    listing->count = 0;
    if (*work->cgroup.name)
        cgroups_list(&work->cgroup, listing);
    cgroups_list_jobs(work->cgroup.layout, work->starter, work->pids, work->count, listing);
    result->size = (size_t)((char *)&listing->entries[listing->count] - result->bytes);
    return 0;
}

/* The kernel keeps no peak without page cache, and no rate: they come from the last look. */
static CgroupView make_view(const CgroupEntry *entry, const Buffer *earlier)
{
    CgroupView view = {xasprintf("%s", entry->path), entry->usage, entry->limits, clock_now()};

    view.usage.memory_peak = view.usage.memory;
    BUFFER_FOREACH (earlier, CgroupView, old) {
        int64_t elapsed = view.read_at - old->read_at;
        int64_t used = view.usage.cpu_user + view.usage.cpu_system - old->usage.cpu_user -
                       old->usage.cpu_system;

        if (strcmp(old->path, view.path) != 0 || used < 0)
            continue;
        view.usage.memory_peak = MAX(view.usage.memory, old->usage.memory_peak);
        view.usage.cpu_rate = elapsed < SEC / 2 ? old->usage.cpu_rate
                                                : (int64_t)((double)used * SEC / (double)elapsed);
    }
    return view;
}

static bool may_have_starters_cgroup(const Family *family)
{
    return family->guessed && family->job && family->cgroup.state == CGROUP_NONE;
}

static void note_starters_cgroup(Tracker *tracker, Family *family, const CgroupEntry *entry)
{
    family->cgroup.frozen = entry->frozen;
    if (memcmp(&family->cgroup.limits, &entry->limits, sizeof(Limits)) == 0)
        return;
    family->cgroup.limits = entry->limits;
    family_changed(tracker, family);
}

/* Freezing and thawing both wake the processes, so their CPU time moves. */
bool cgroup_freezer_may_have_changed(const Family *family)
{
    return may_have_starters_cgroup(family) &&
           (family->cgroup.frozen || family->usage.cpu_rate < FROZEN_RATE) &&
           family->usage.cpu_user + family->usage.cpu_system != family->cgroup.listed_cpu;
}

static void on_listed(void *data, int status, const WorkResult *result)
{
    CLEANUP(freep) ListRequest *request = data;
    Family *family = family_find(request->tracker, request->family_id);

    if (status == 0 && family) {
        const CgroupListing *listing = (const void *)result->bytes;
        Buffer earlier = buffer_take(&family->cgroup.views);

        for (unsigned i = 0; i < listing->count; i++) {
            CgroupView view = make_view(&listing->entries[i], &earlier);

            BUFFER_PUSH(&family->cgroup.views, view);
        }
        family_clear_cgroup_views(&earlier);
        if (listing->count && may_have_starters_cgroup(family))
            note_starters_cgroup(request->tracker, family, listing->entries);
    }
    refresh_release(request->refresh);
}

void cgroup_list(CgroupManager *manager, Family *family, bool beneath, Refresh *refresh)
{
    bool active = family->cgroup.state == CGROUP_ACTIVE;
    /* The family that we have made for such a job shows its cgroup too. */
    const Family *starter = family->guessed && family->job ? family->parent : family;
    const Family *job = family->children && family->children->guessed && family->children->job
                            ? family->children
                            : family;
    bool may_be_starter = family->origin == ORIGIN_STOCK && starter && starter->root &&
                          job->members && (job != starter || job->members->next) &&
                          (!active || family->cgroup.drifted);
    const Process *member;

    beneath &= active;
    if (manager->probing || manager->monitor->stopping || !(beneath || may_be_starter)) {
        family_clear_cgroup_views(&family->cgroup.views);
        family->cgroup.frozen = false;
        return;
    }
    family->cgroup.listed_cpu = family->usage.cpu_user + family->usage.cpu_system;
    ListWork work = {.cgroup.layout = manager->layout, .starter = starter ? starter->root_pid : 0};
    if (beneath)
        work.cgroup = cgroup_ref(family->cgroup.work, false);
    DL_FOREACH (may_be_starter ? job->members : NULL, member)
        if (member != starter->root && work.count < MAX_JOB_PIDS)
            work.pids[work.count++] = member->pid;

    ListRequest *request = xcalloc(sizeof(*request));
    *request = (ListRequest){manager->tracker, family->id, refresh};
    refresh_hold(refresh);
    pool_submit(manager->read_pool,
                &(Work){list_work, &work, sizeof(work), family->id, on_listed, .data = request});
}
