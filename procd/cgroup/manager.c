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
    Confine *confine = data;

    confine->sweeps--;
    if (remaining != 0)
        confine_plan_sweep(confine);
}

void confine_plan_sweep(Confine *confine)
{
    if (!confine->sweep_at)
        confine->sweep_at = clock_now() + SWEEP_DELAY;
}

/* It goes through the pool of moves, so every cgroup that is being made is on its list. */
static void confine_sweep(Confine *confine)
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

static void confine_report(Confine *confine)
{
    const struct cgroups_layout *layout = &confine->layout;
    unsigned missing = CGROUPS_LIMITING & ~cgroups_controllers(layout);
    /* What the admin has asked for must work. */
    const Settings *settings = confine->service->settings;
    bool asked = (settings->cgroup_parent && *settings->cgroup_parent) || settings->cgroup_jobs;
    const char *advice = "run procd as root or in a delegated cgroup, or set cgroup_parent to a "
                         "cgroup that it may write and that holds no process";
    char top[CGROUPS_BASE_MAX];

    cgroups_describe(layout, &(struct cgroups_group){0}, top, sizeof(top));
    if (!settings->cgroups)
        service_set_feature(confine->service, "cgroup", FEATURE_OFF, "set cgroups = yes", "%s",
                            confine->reason);
    else if (!confine->available)
        service_set_feature(confine->service, "cgroup", asked ? FEATURE_FAILING : FEATURE_OFF,
                            advice, "%s", confine->reason);
    else if (!missing)
        service_set_feature(confine->service, "cgroup", FEATURE_OK, NULL, "%s, beneath %s",
                            layout_kind(layout), top);
    else
        service_set_feature(confine->service, "cgroup", FEATURE_OK,
                            layout->unsupported_v1 ? "build procd with libcgroup" : advice,
                            "%s, beneath %s; no limits without the controllers%s%s%s: %s",
                            layout_kind(layout), top, missing & CGROUPS_MEMORY ? " memory" : "",
                            missing & CGROUPS_CPU ? " cpu" : "",
                            missing & CGROUPS_PIDS ? " pids" : "", layout->lacking.text);
}

/* A predecessor may have died with a cgroup frozen, or in the middle of a kill. */
static void confine_take_up(Confine *confine)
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

static void confine_probe(Confine *confine);

static void confine_on_probe(void *data, int status, const WorkResult *result)
{
    Confine *confine = data;
    const ProbeResult *probe = result ? (const void *)result->bytes : NULL;
    char tops[sizeof(((struct cgroups_config *)NULL)->earlier_tops)];

    if (probe)
        confine->layout = probe->layout;
    if (confine->service->stopping)
        return;
    if (status == -EPIPE && confine->probes_left-- > 0) {
        confine_probe(confine);
        return;
    }
    confine->probing = false;
    confine->available = status == 0 && confine->service->settings->cgroups;
    if (status < 0 && confine->service->settings->cgroups)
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

static void confine_probe(Confine *confine)
{
    const Settings *settings = confine->service->settings;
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
    service_set_feature(confine->service, "cgroup", FEATURE_OFF, NULL, "being tried");
    pool_submit(confine->probe_pool, &(Work){.function = probe_in_worker,
                                             .request = &config,
                                             .size = sizeof(config),
                                             .done = confine_on_probe,
                                             .data = confine});
}

void confine_start(Service *service)
{
    Confine *confine = service->confine = xcalloc(sizeof(*confine));

    confine->service = service;
    confine->probes_left = POOL_MAX_WORKERS;
    confine->probe_pool = pool_new(service->event, 0, 1);
    confine->move_pool = pool_new(service->event, STALL_DEADLINE, 1);
    confine->control_pool = pool_new(service->event, STALL_DEADLINE, 1);
    confine->read_pool = pool_new(service->event, STALL_DEADLINE, READ_DEPTH);
    confine->revisit_timer = timer_new(service->event, confine_on_revisit, confine);
    string_set(&confine->reason, "the setting cgroups is off");
    string_set(&confine->tops, "");

    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family) {
        const char *tops =
            family->cgroup.location.size ? cell_load(cell_obtain(confine, family)) : "";

        if (*tops)
            string_set(&confine->tops, tops);
    }
    /* Even with cgroups off, those that families have are seen through to their end. */
    if (service->settings->cgroups || confine->cells)
        confine_probe(confine);
    else
        confine_report(confine);
}

void confine_tick(Service *service, int64_t now)
{
    Confine *confine = service->confine;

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

bool confine_is_available(const Service *service)
{
    const Confine *confine = service->confine;

    return confine && (confine->probing ? service->settings->cgroups : confine->available);
}

bool confine_is_idle(const Service *service)
{
    return !service->confine->probing && !service->confine->orders;
}

/* Runs in a child that has a fresh copy of the cells. The workers have been killed. */
static void confine_clean_up(const Confine *confine, bool discard)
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

static void confine_say_farewell(const Confine *confine, bool discard)
{
    int64_t patience = confine->service->settings->address ? FAREWELL_UNDER_MASTER : FAREWELL;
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

void confine_stop(Service *service, bool discard)
{
    Confine *confine = service->confine;
    Cell *cell, *next;

    pool_free(confine->probe_pool);
    pool_free(confine->move_pool);
    pool_free(confine->control_pool);
    pool_free(confine->read_pool);
    orders_cancel(confine);
    confine_start_readings(confine);
    confine_say_farewell(confine, discard);

    DL_FOREACH_SAFE (confine->cells, cell, next)
        confine_forget(service, cell->family);
    sd_event_source_unref(confine->revisit_timer);
    free(confine->reason);
    free(confine->tops);
    free(confine);
    service->confine = NULL;
}
