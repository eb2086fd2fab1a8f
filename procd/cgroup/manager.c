/* The beginning and end of the daemon's use of cgroups: the probe, taking up what a predecessor has
 * left, and removing every cgroup of ours that no family has. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/cgroup/family-cgroup.h"

#define STALL_DEADLINE (200 * MSEC)
/* The daemon ends within a second of its master. Otherwise it has time to clean up. */
#define CLEAN_UP_UNDER_MASTER (500 * MSEC)
#define CLEAN_UP_STANDALONE (5 * SEC)
#define READS_AHEAD 16
/* Unasked, this many cgroups are read at each tick. */
#define READS_PER_TICK 6
#define MAX_KEPT_IDS 4096

typedef struct {
    CgroupLayout layout;
    CgroupError error;
} ProbeResult;

typedef struct {
    const CgroupLayout *layout;
    int64_t first, last;
    int64_t kept[];
} StaleWork;

static int remove_stale_work(const void *request, size_t size, UNUSED WorkResult *result)
{
    const StaleWork *work = request;
    size_t count = (size - sizeof(*work)) / sizeof(int64_t);
    bool in_use = cgroups_remove_stale(work->layout, work->first, work->last, work->kept, count);

    if (count == 0)
        cgroups_remove_tops(work->layout, false);
    return in_use;
}

static void on_stale_removed(void *data, int in_use, UNUSED const WorkResult *result)
{
    CgroupManager *manager = data;

    manager->removing_stale--;
    if (in_use)
        manager_plan_stale_removal(manager);
}

/* It goes through the pool of moves, so every cgroup that is being made is on its list. */
static void remove_stale(CgroupManager *manager)
{
    CLEANUP(buffer_deinit) Buffer ids = {0};
    StaleWork head = {manager->layout, .last = -1};

    manager->remove_stale_at = 0;
    FAMILY_FOREACH (manager->tracker, (Family *)NULL, family)
        if (family->cgroup.state != CGROUP_NONE && !family->cgroup.named)
            BUFFER_PUSH(&ids, family->id);
    qsort(buffer_reserve(&ids, 0) - ids.size, BUFFER_COUNT(&ids, int64_t), sizeof(int64_t),
          compare_numbers);
    while (head.last != INT64_MAX && *cgroups_top(manager->layout)) {
        CLEANUP(buffer_deinit) Buffer work = {0};
        size_t size = MIN(ids.size, MAX_KEPT_IDS * sizeof(int64_t));

        head.first = head.last + 1;
        head.last = size < ids.size ? BUFFER_AT(&ids, int64_t, MAX_KEPT_IDS - 1) : INT64_MAX;
        BUFFER_PUSH(&work, head);
        buffer_append(&work, ids.data, size);
        buffer_drop_front(&ids, size);
        manager->removing_stale++;
        pool_submit(manager->move_pool, &(Work){remove_stale_work, work.data, work.size,
                                                .done = on_stale_removed, .data = manager});
    }
}

static int probe_work(const void *config, UNUSED size_t size, WorkResult *result)
{
    ProbeResult *probe = (void *)result->bytes;
    int status = cgroups_discover(&probe->layout, &probe->error);

    result->size = sizeof(*probe);
    return status < 0 ? status : cgroups_prepare(&probe->layout, config, &probe->error);
}

static void report_feature(const CgroupManager *manager)
{
    const CgroupLayout *layout = manager->layout;
    const Settings *settings = manager->monitor->settings;
    unsigned missing = CGROUP_LIMITING & ~cgroups_controllers(layout);
    const char *advice = "run procd as root or in a delegated cgroup, or set cgroup_parent to a "
                         "cgroup that it may write and that holds no process";
    const char *kind = layout->hierarchies[0].version == 1           ? "v1"
                       : layout->count > 1 || layout->unsupported_v1 ? "hybrid"
                                                                     : "v2";

    if (!settings->cgroups)
        feature_set("cgroup", FEATURE_OFF, "set cgroups = yes", "%s", manager->reason);
    /* What the admin has asked for must work. */
    else if (!manager->available)
        feature_set("cgroup",
                    settings->cgroup_parent || settings->cgroup_jobs ? FEATURE_FAILING
                                                                     : FEATURE_OFF,
                    advice, "%s", manager->reason);
    else if (!missing)
        feature_set("cgroup", FEATURE_OK, NULL, "%s, beneath %s", kind, cgroups_top(layout));
    else
        feature_set("cgroup", FEATURE_OK,
                    layout->unsupported_v1 ? "build procd with libcgroup" : advice,
                    "%s, beneath %s; no limits without the controllers%s%s%s: %s", kind,
                    cgroups_top(layout), missing & CGROUP_MEMORY ? " memory" : "",
                    missing & CGROUP_CPU ? " cpu" : "", missing & CGROUP_PIDS ? " pids" : "",
                    layout->lacking.text);
}

static void probe(CgroupManager *manager);

static void on_probed(void *data, int status, const WorkResult *result)
{
    CgroupManager *manager = data;
    const ProbeResult *found = result ? (const void *)result->bytes : NULL;
    Cgroup *cgroup;

    if (found)
        *manager->layout = found->layout;
    if (manager->monitor->stopping)
        return;
    if (status == -EPIPE && manager->probes_left-- > 0) {
        probe(manager);
        return;
    }
    manager->probing = false;
    manager->available = status == 0 && manager->monitor->settings->cgroups;
    if (status < 0 && manager->monitor->settings->cgroups)
        string_set(&manager->reason, found ? found->error.text : "no worker could try cgroups");
    for (size_t i = 0; i < MAX_HIERARCHIES; i++) {
        const CgroupHierarchy *hierarchy = &manager->layout->hierarchies[i];

        free(manager->tracker->cgroup_tops[i]);
        manager->tracker->cgroup_tops[i] =
            *hierarchy->top ? xasprintf("%s%s", hierarchy->mount, hierarchy->top) : NULL;
    }
    manager->tracker->cgroup_tops_changed = true;
    report_feature(manager);
    DL_FOREACH (manager->cgroups, cgroup)
        cgroup_read_soon(cgroup);
    remove_stale(manager);
}

static void probe(CgroupManager *manager)
{
    CgroupConfig config;

    cgroups_configure(&config, manager->monitor->settings, manager->tracker->cgroup_tops);
    manager->probing = true;
    feature_set("cgroup", FEATURE_OFF, NULL,
                "procd is still finding out whether it can make cgroups");
    pool_submit(manager->probe_pool,
                &(Work){probe_work, &config, sizeof(config), .done = on_probed, .data = manager});
}

static void cgroup_step(void *data, UNUSED int64_t until)
{
    Cgroup *cgroup = data;

    if (!cgroup->family) {
        cgroup_expire_requests(cgroup);
        cgroup_start_read(cgroup);
        if (!cgroup->writing && !cgroup->signalling && !cgroup->reading)
            family_cgroup_free(cgroup);
    } else if (!cgroup->manager->probing) {
        cgroup_start_signal(cgroup);
        cgroup_start_write(cgroup);
        cgroup_start_read(cgroup);
    }
}

static void on_notice(void *data, const Notice *notice)
{
    Cgroup *cgroup = notice->family->cgroup.work;

    if (notice->kind == NOTICE_JOINED) {
        cgroup_note_joined(data, notice->process);
    } else if (notice->kind == NOTICE_EXIT) {
        cgroup_note_exit(notice->process, notice->value);
    } else if (notice->kind == NOTICE_REFRESH) {
        cgroup_join_refresh(data, notice->family, notice->refresh, (unsigned)notice->value);
    } else if (cgroup) {
        cgroup->family = NULL;
        notice->family->cgroup.work = NULL;
        cgroup_wake(cgroup);
    }
}

CgroupManager *cgroup_manager_new(Monitor *monitor, Store *store)
{
    CgroupManager *manager = xcalloc(sizeof(*manager));

    *manager = (CgroupManager){
        .monitor = monitor,
        .tracker = monitor->tracker,
        .store = store,
        .subscriber = {.kinds = NOTICE_BIT(NOTICE_JOINED) | NOTICE_BIT(NOTICE_EXIT) |
                                NOTICE_BIT(NOTICE_REFRESH) | NOTICE_BIT(NOTICE_FINISHED),
                       .handler = on_notice,
                       .data = manager},
        .step = cgroup_step,
        .probes_left = POOL_MAX_WORKERS,
        .reason = xasprintf("the setting cgroups is off"),
        .layout = memset(pools_shared_memory(), 0, sizeof(CgroupLayout)),
        .probe_pool = pool_new(0, 1),
        .move_pool = pool_new(STALL_DEADLINE, 1),
        .control_pool = pool_new(STALL_DEADLINE, 1),
        .read_pool = pool_new(STALL_DEADLINE, READS_AHEAD),
    };
    tracker_subscribe(manager->tracker, &manager->subscriber);
    FAMILY_FOREACH (manager->tracker, (Family *)NULL, family) {
        if (!family->cgroup.name)
            continue;
        Cgroup *cgroup = cgroup_obtain(manager, family);
        cgroup_set_name(cgroup, family->cgroup.name, family->cgroup.named);
        /* A predecessor may have died with it frozen. */
        cgroup_queue_signal(cgroup, 0, 0);
    }
    /* Even with cgroups off, those that families have are seen through to their end. */
    if (monitor->settings->cgroups || manager->cgroups)
        probe(manager);
    else
        report_feature(manager);
    return manager;
}

void cgroup_manager_tick(CgroupManager *manager)
{
    int64_t now = clock_now();
    Cgroup *cgroup;

    DL_FOREACH (manager->n_requests ? manager->cgroups : NULL, cgroup)
        cgroup_expire_requests(cgroup);
    if (manager->probing)
        return;
    /* Its worker is needed no more. */
    pool_free(manager->probe_pool);
    manager->probe_pool = NULL;
    for (size_t i = 0; i < MIN(manager->count, READS_PER_TICK); i++) {
        cgroup = manager->cgroups;
        if (now - cgroup->read_at < manager->monitor->settings->poll_interval)
            break;
        DL_DELETE(manager->cgroups, cgroup);
        DL_APPEND(manager->cgroups, cgroup);
        cgroup->read_wanted = MAX(cgroup->read_wanted, READ_IN_TURN);
        cgroup_start_read(cgroup);
    }
    if (manager->remove_stale_at && manager->remove_stale_at <= now && !manager->removing_stale)
        remove_stale(manager);
}

bool cgroup_manager_is_available(const CgroupManager *manager)
{
    return manager && (manager->probing ? manager->monitor->settings->cgroups : manager->available);
}

bool cgroup_manager_is_idle(const CgroupManager *manager)
{
    const Cgroup *cgroup;

    DL_FOREACH (manager->cgroups, cgroup)
        if (cgroup->writing || cgroup->signalling || cgroup->task.prev)
            return false;
    return !manager->probing;
}

/* Runs in a child that has a fresh copy of the daemon's memory. The workers have been killed. */
static void clean_up(const void *data, bool discard)
{
    const CgroupManager *manager = data;
    const Cgroup *cgroup;
    bool needed = false;

    DL_FOREACH (manager->cgroups, cgroup) {
        if (!cgroup->family || !cgroup->family->cgroup.name)
            continue;
        CgroupRef ref = cgroup_ref(cgroup, false);
        if (cgroup->was_signalled)
            cgroups_thaw(&ref);
        ref.inside_another = false;
        if (discard && ref.named)
            cgroups_remove(&ref);
        needed |= !discard && !ref.named;
    }
    if (needed)
        return;
    cgroups_remove_stale(manager->layout, 0, INT64_MAX, NULL, 0);
    cgroups_remove_tops(manager->layout, true);
}

void cgroup_manager_free(CgroupManager *manager, bool discard)
{
    Cgroup *cgroup, *next;

    if (!manager)
        return;
    tracker_unsubscribe(manager->tracker, &manager->subscriber);
    pool_free(manager->probe_pool);
    pool_free(manager->move_pool);
    pool_free(manager->control_pool);
    pool_free(manager->read_pool);
    if (manager->layout->count)
        worker_run_last(clean_up, manager, discard,
                        manager->monitor->settings->address ? CLEAN_UP_UNDER_MASTER
                                                            : CLEAN_UP_STANDALONE);
    DL_FOREACH_SAFE (manager->cgroups, cgroup, next) {
        if (cgroup->family)
            cgroup->family->cgroup.work = NULL;
        cgroup->family = NULL;
        cgroup_step(cgroup, 0);
    }
    free(manager->reason);
    free(manager);
}
