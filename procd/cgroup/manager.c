/* The beginning and end of the daemon's use of cgroups: the probe, taking up what a predecessor has
 * left, and the sweeps that remove every cgroup of ours that no family has. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"
#include "procd/linux/helper.h"

#define STALL_DEADLINE (200 * MSEC)
#define SWEEP_DELAY SEC
/* The daemon ends within a second of its master. Otherwise it has time to clean up. */
#define FAREWELL_UNDER_MASTER (500 * MSEC)
#define FAREWELL (5 * SEC)

enum {
    READ_DEPTH = 16
};

typedef struct {
    struct cgroups_layout layout;
    struct cgroups_reason reason;
} ProbeResult;

typedef struct {
    const struct cgroups_layout *layout;
    bool tidy;
    struct cgroups_sweep sweep;
} SweepRequest;

static int sweep_in_worker(const void *bytes, UNUSED size_t size, UNUSED WorkResult *result)
{
    const SweepRequest *request = bytes;
    int remaining = cgroups_sweep(request->layout, &request->sweep);

    if (request->tidy)
        cgroups_tidy(request->layout);
    return remaining;
}

static void confine_on_swept(void *data, int remaining, UNUSED const WorkResult *result)
{
    CgroupManager *confine = data;

    confine->sweeps--;
    if (remaining != 0)
        confine_plan_sweep(confine);
}

void confine_plan_sweep(CgroupManager *confine)
{
    if (!confine->sweep_at)
        confine->sweep_at = clock_now() + SWEEP_DELAY;
}

/* It goes through the pool of moves, so every cgroup that is being made is on its list. */
static void confine_sweep(CgroupManager *confine)
{
    CLEANUP(buffer_deinit) Buffer ids = {0};
    CLEANUP(freep) SweepRequest *request = xcalloc(sizeof(*request));
    const Cell *cell;

    confine->sweep_at = 0;
    DL_FOREACH (confine->cells, cell)
        if (cell->family && !cell->named && (cell->name || cell->placing))
            BUFFER_PUSH(&ids, cell->family->id);

    size_t count = BUFFER_COUNT(&ids, uint64_t);
    struct cgroups_sweep *sweep = &request->sweep;

    if (count)
        qsort(ids.data, count, sizeof(uint64_t), cgroups_compare_ids);
    request->layout = &confine->layout;
    request->tidy = count == 0;
    for (size_t done = 0; sweep->to != UINT64_MAX;) {
        for (sweep->keep_count = 0; done < count && sweep->keep_count < CGROUPS_KEEP_MAX;)
            sweep->keep[sweep->keep_count++] = BUFFER_AT(&ids, uint64_t, done++);
        sweep->from = sweep->to;
        sweep->to = done < count ? BUFFER_AT(&ids, uint64_t, done) : UINT64_MAX;
        confine->sweeps++;
        pool_submit(confine->move_pool, &(Work){.function = sweep_in_worker,
                                                .request = request,
                                                .size = sizeof(*request),
                                                .done = confine_on_swept,
                                                .data = confine});
    }
}

static int probe_in_worker(const void *config, UNUSED size_t size, WorkResult *result)
{
    ProbeResult *probe = (void *)result->bytes;
    int status = cgroups_discover(&probe->layout, &probe->reason);

    result->size = sizeof(*probe);
    return status < 0 ? status : cgroups_prepare(&probe->layout, config, &probe->reason);
}

static const char *layout_kind(const struct cgroups_layout *layout)
{
    if (layout->hierarchies[0].version == 1)
        return "v1";
    return layout->count > 1 || layout->unsupported_v1 ? "hybrid" : "v2";
}

static void confine_report(CgroupManager *confine)
{
    const struct cgroups_layout *layout = &confine->layout;
    unsigned missing = CGROUPS_LIMITING & ~cgroups_controllers(layout);
    /* What the admin has asked for must work. */
    const Settings *settings = confine->monitor->settings;
    bool asked = (settings->cgroup_parent && *settings->cgroup_parent) || settings->cgroup_jobs;
    const char *advice = "run procd as root or in a delegated cgroup, or set cgroup_parent to a "
                         "cgroup that it may write and that holds no process";
    char top[CGROUPS_BASE_MAX];

    cgroups_describe(layout, &(struct cgroups_group){0}, top, sizeof(top));
    if (!settings->cgroups)
        feature_set("cgroup", FEATURE_OFF, "set cgroups = yes", "%s", confine->reason);
    else if (!confine->available)
        feature_set("cgroup", asked ? FEATURE_FAILING : FEATURE_OFF, advice, "%s", confine->reason);
    else if (!missing)
        feature_set("cgroup", FEATURE_OK, NULL, "%s, beneath %s", layout_kind(layout), top);
    else
        feature_set(
            "cgroup", FEATURE_OK, layout->unsupported_v1 ? "build procd with libcgroup" : advice,
            "%s, beneath %s; no limits without the controllers%s%s%s: %s", layout_kind(layout), top,
            missing & CGROUPS_MEMORY ? " memory" : "", missing & CGROUPS_CPU ? " cpu" : "",
            missing & CGROUPS_PIDS ? " pids" : "", layout->lacking.text);
}

/* A predecessor may have died with a cgroup frozen, or in the middle of a kill. */
static void confine_take_up(CgroupManager *confine)
{
    Cell *cell;

    DL_FOREACH (confine->cells, cell) {
        if (!cell->family || !cell->name || cell->placing)
            continue;
        if (cell->placed)
            cell_thaw(cell);
        cell_revisit(cell);
    }
    if (confine->tops[0])
        confine_sweep(confine);
}

static void confine_probe(CgroupManager *confine);

static void confine_on_probe(void *data, int status, const WorkResult *result)
{
    CgroupManager *confine = data;
    const ProbeResult *probe = result ? (const void *)result->bytes : NULL;
    char tops[sizeof(((struct cgroups_config *)NULL)->earlier_tops)];

    if (probe)
        confine->layout = probe->layout;
    if (confine->monitor->stopping)
        return;
    if (status == -EPIPE && confine->probes_left-- > 0) {
        confine_probe(confine);
        return;
    }
    confine->probing = false;
    confine->available = status == 0 && confine->monitor->settings->cgroups;
    if (status < 0 && confine->monitor->settings->cgroups)
        string_set(&confine->reason, probe ? probe->reason.text : order_reason(status, NULL));
    cgroups_describe_tops(&confine->layout, tops, sizeof(tops));
    string_set(&confine->tops, tops);
    confine_report(confine);
    confine_take_up(confine);
    orders_review(confine);
    confine_start_readings(confine);
}

/* A daemon finds its predecessor's cgroups by its address. A private one has no predecessor. */
static void config_set_tag(struct cgroups_config *config, const Settings *settings)
{
    const char *address = settings->address ? settings->address : settings->socket;
    struct stat space = {0};

    if (settings->private_daemon) {
        stat("/proc/self/ns/pid", &space);
        snprintf(config->tag, sizeof(config->tag), "run-%ju-%d", (uintmax_t)space.st_ino, getpid());
        return;
    }

    CLEANUP(freep) char *here = address && *address == '/' ? NULL : get_current_dir_name();
    CLEANUP(freep)
    char *text = xasprintf("%u:%s/%s", geteuid(), here ? here : "", address ? address : "");

    snprintf(config->tag, sizeof(config->tag), "%08" PRIx32, (uint32_t)text_hash(text));
}

static void confine_probe(CgroupManager *confine)
{
    const Settings *settings = confine->monitor->settings;
    const char *parent = settings->cgroup_parent ? settings->cgroup_parent : "";
    struct cgroups_config config = {
        .leader = settings->address          ? 0
                  : settings->private_daemon ? getppid()
                                             : getpid(),
    };

    config_set_tag(&config, settings);
    snprintf(config.parent, sizeof(config.parent), "%s", parent);
    snprintf(config.earlier_tops, sizeof(config.earlier_tops), "%s", confine->tops);
    confine->probing = true;
    feature_set("cgroup", FEATURE_OFF, NULL, "being tried");
    pool_submit(confine->probe_pool, &(Work){.function = probe_in_worker,
                                             .request = &config,
                                             .size = sizeof(config),
                                             .done = confine_on_probe,
                                             .data = confine});
}

static void on_notice(void *data, const Notice *notice)
{
    if (notice->kind == NOTICE_JOINED)
        confine_joined(data, notice->process);
    else if (notice->kind == NOTICE_EXIT)
        confine_exited(notice->process, notice->value);
    else if (notice->kind == NOTICE_REFRESH)
        confine_refresh(data, notice->family, notice->refresh, (unsigned)notice->value);
    else
        confine_forget(notice->family);
}

CgroupManager *cgroup_manager_new(Monitor *monitor, Store *store)
{
    CgroupManager *confine = xcalloc(sizeof(*confine));

    confine->monitor = monitor;
    confine->store = store;
    confine->subscriber =
        (Subscriber){.kinds = NOTICE_BIT(NOTICE_JOINED) | NOTICE_BIT(NOTICE_EXIT) |
                              NOTICE_BIT(NOTICE_REFRESH) | NOTICE_BIT(NOTICE_FINISHED),
                     .handler = on_notice,
                     .data = confine};
    tracker_subscribe(monitor->tracker, &confine->subscriber);
    confine->probes_left = POOL_MAX_WORKERS;
    confine->probe_pool = pool_new(0, 1);
    confine->move_pool = pool_new(STALL_DEADLINE, 1);
    confine->control_pool = pool_new(STALL_DEADLINE, 1);
    confine->read_pool = pool_new(STALL_DEADLINE, READ_DEPTH);
    confine->revisit_timer = timer_new(confine_on_revisit, confine);
    string_set(&confine->reason, "the setting cgroups is off");
    string_set(&confine->tops, "");

    FAMILY_FOREACH (confine->monitor->tracker, (Family *)NULL, family) {
        const char *tops =
            family->cgroup.location.size ? cell_load(cell_obtain(confine, family)) : "";

        if (*tops)
            string_set(&confine->tops, tops);
    }
    /* Even with cgroups off, those that families have are seen through to their end. */
    if (confine->monitor->settings->cgroups || confine->cells)
        confine_probe(confine);
    else
        confine_report(confine);
    return confine;
}

void cgroup_manager_tick(CgroupManager *confine)
{
    int64_t now = clock_now();

    orders_review(confine);
    if (confine->probing)
        return;
    /* Its worker is needed no more. */
    pool_free(confine->probe_pool);
    confine->probe_pool = NULL;
    confine_patrol(confine, now);
    if (confine->sweep_at && confine->sweep_at <= now && !confine->sweeps) {
        if (confine->tops[0])
            confine_sweep(confine);
        confine->sweep_at = 0;
    }
}

bool cgroup_manager_is_available(const CgroupManager *confine)
{
    return confine && (confine->probing ? confine->monitor->settings->cgroups : confine->available);
}

bool cgroup_manager_is_idle(const CgroupManager *confine)
{
    return !confine->probing && !confine->orders;
}

/* Runs in a child that has a fresh copy of the cells. The workers have been killed. */
static void confine_clean_up(const CgroupManager *confine, bool discard)
{
    static const struct cgroups_sweep everything = {.to = UINT64_MAX};
    struct cgroups_group group;
    bool needed = false;
    const Cell *cell;

    DL_FOREACH (confine->cells, cell) {
        if (!cell->name)
            continue;
        cell_get_group(cell, &group);
        if (cell->signalled)
            cgroups_thaw(&confine->layout, &group);
        if (discard && cell->named)
            cgroups_remove(&confine->layout, &group);
        needed |= !discard && !cell->named;
    }
    if (needed)
        return;
    cgroups_sweep(&confine->layout, &everything);
    cgroups_release(&confine->layout);
}

static void confine_say_farewell(const CgroupManager *confine, bool discard)
{
    int64_t patience = confine->monitor->settings->address ? FAREWELL_UNDER_MASTER : FAREWELL;
    int ends[2];

    if (confine->layout.count == 0 || pipe2(ends, O_CLOEXEC) < 0)
        return;

    pid_t pid = helper_fork("procd-worker", ends[1], false);

    if (pid == 0) {
        confine_clean_up(confine, discard);
        _exit(0);
    }
    close(ends[1]);
    if (pid > 0) {
        poll(&(struct pollfd){.fd = ends[0]}, 1, (int)(patience / MSEC));
        helper_kill(pid);
    }
    close(ends[0]);
}

void cgroup_manager_free(CgroupManager *confine, bool discard)
{
    Cell *cell, *next;

    if (!confine)
        return;
    tracker_unsubscribe(confine->monitor->tracker, &confine->subscriber);
    pool_free(confine->probe_pool);
    pool_free(confine->move_pool);
    pool_free(confine->control_pool);
    pool_free(confine->read_pool);
    orders_cancel(confine);
    confine_start_readings(confine);
    confine_say_farewell(confine, discard);

    DL_FOREACH_SAFE (confine->cells, cell, next)
        confine_forget(cell->family);
    timer_free(confine->revisit_timer);
    free(confine->reason);
    free(confine->tops);
    free(confine);
}
