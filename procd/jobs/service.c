/* Starts and stops the parts behind jobs.h. */
#include <errno.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/cgroup/manager.h"
#include "procd/jobs/enforce.h"
#include "procd/jobs/lifecycle.h"
#include "procd/jobs/naming.h"
#include "procd/jobs/outcome.h"
#include "procd/jobs/rebuild.h"
#include "procd/jobs/register.h"
#include "procd/jobs/replay.h"
#include "procd/jobs/starter.h"
#include "procd/store/store.h"
#include "procd/track/identity.h"
#include "procd/track/proc-events.h"
#include "procd/track/proc-read.h"

#define ACCOUNT_DEADLINE (30 * SEC)
#define FILE_DEADLINE (100 * MSEC)
#define FILES_AHEAD 32
#define QUIET_AFTER (5 * SEC)

void service_sync(Service *service)
{
    proc_events_sync(service->monitor);
    service->monitor->active_at = service->monitor->synced_at;
}

bool service_is_quiet(const Service *service)
{
    const Monitor *monitor = service->monitor;

    return !monitor->source->reports_forks && !monitor->batches &&
           clock_now() - monitor->active_at > QUIET_AFTER;
}

void service_commit(Service *service, Completion *done, void *data)
{
    store_commit(service->store, done, data);
}

Tracking service_tracking(const Service *service, const Family *family)
{
    if (family && family->finished_at)
        return family->final_tracking;
    if (family ? family->cgroup.path != NULL : cgroup_manager_is_available(service->cgroups))
        return TRACKING_CGROUP;
    return monitor_tracking(service->monitor);
}

bool service_is_signalling(const Service *service)
{
    return service->monitor->batches != NULL;
}

bool service_is_writing_cgroups(const Service *service)
{
    return !cgroup_manager_is_idle(service->cgroups);
}

void service_tick(Service *service)
{
    pools_tick();
    monitor_tick(service->monitor, clock_now());
    store_tick(service->store);
    cgroup_manager_tick(service->cgroups);
    naming_tick(service);
    replay_tick(service);
    rebuild_tick(service);
}

int service_init(Service *service, const Settings *settings, char **error)
{
    service->settings = settings;
    service->started_at = clock_now();
    tracker_init(&service->tracker);
    service->monitor = monitor_new(settings, &service->tracker, error);
    if (!service->monitor)
        return -EOPNOTSUPP;
    service->account_pool = pool_new(ACCOUNT_DEADLINE, 1);
    service->file_pool = pool_new(FILE_DEADLINE, FILES_AHEAD);
    lifecycle_init(service);
    enforce_init(service);
    naming_init(service);
    starters_init(service);
    outcome_init(service);
    if (handle_is_supported())
        feature_set("pidfd", FEATURE_OK, NULL, "a signal cannot reach a process that reuses a pid");
    else
        feature_set("pidfd", FEATURE_OFF, "Use Linux 5.1 or later.",
                    "each pid is checked a moment before it is signalled");
    return 0;
}

static void on_counter_tested(void *data, Process *process, const ProcReading *answer)
{
    Service *service = data;
    CLEANUP(handle_close) int counter = process ? answer->counter : -ESRCH;

    service->counts_instructions = counter >= 0;
    if (counter >= 0)
        feature_set("instructions", FEATURE_OK, NULL, "counted for each family");
    else
        feature_set("instructions", FEATURE_OFF, NULL, "%s",
                    counter == -ENOENT ? "this machine has no hardware counters"
                                       : strerror(-counter));
}

static void test_counter(Service *service)
{
    Process *self = identity_find(service->monitor, procfs_self());

    service->counts_instructions = service->settings->instructions && self;
    if (service->counts_instructions)
        proc_read(service->monitor, self, READ_COUNTER, on_counter_tested, service);
    else
        feature_set("instructions", FEATURE_OFF, NULL, "the setting instructions is off");
}

int service_start(Service *service, const char *state_path, const Lock *lock, int64_t root_start,
                  char **error)
{
    const Settings *settings = service->settings;
    pid_t root = settings->root_pid ? settings->root_pid : service->master_pid;

    /* The first process of a pid namespace has no parent. */
    root = root ? root : procfs_self();
    service->store = store_open(&service->tracker, state_path, lock);
    /* Registering takes longer than this unit, so no earlier daemon got as far. */
    service->tracker.next_family_id = MAX(service->tracker.next_family_id, clock_now() / 10);
    if ((settings->address || settings->observed_master) &&
        register_master(service, root, root_start) < 0) {
        *error = xasprintf("the root family's process %d does not exist", root);
        return -ESRCH;
    }
    monitor_start(service->monitor);
    service->cgroups = cgroup_manager_new(service->monitor, service->store);
    test_counter(service);
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        register_attach(service, family);
    enforce_resume(service);
    rebuild_init(service);
    replay_init(service);
    return 0;
}

void service_stop(Service *service, bool discard)
{
    service->stopping = true;
    if (!service->monitor)
        return;
    store_stop(service->store);
    replay_stop(service);
    rebuild_stop(service);
    monitor_stop(service->monitor);
    enforce_stop(service);
    pool_free(service->account_pool);
    pool_free(service->file_pool);
    naming_deinit(service);
    starters_deinit(service);
    outcome_deinit(service);
    completions_run();
    cgroup_manager_free(service->cgroups, discard);
    service->cgroups = NULL;
    completions_run();
    store_close(service->store, discard);
    service->store = NULL;
}

void service_deinit(Service *service)
{
    if (!service->monitor)
        return;
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        handle_close(&family->counter_fd);
    replay_deinit(service);
    rebuild_deinit(service);
    enforce_deinit(service);
    lifecycle_deinit(service);
    monitor_free(service->monitor);
    tracker_deinit(&service->tracker);
}
