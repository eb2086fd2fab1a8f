/* The daemon's tick, its watch on its parent and its files, and the ways in which it ends. */
#include <fcntl.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/daemon/daemon.h"
#include "procd/daemon/supervisor.h"
#include "procd/linux/loop.h"
#include "procd/linux/priority.h"
#include "procd/linux/queue.h"
#include "procd/linux/supervision.h"

#define CHECK_INTERVAL SEC
#define QUIET_CHECK_INTERVAL (10 * SEC)
/* How long the daemon goes on with kills and cgroups once it is to end. */
#define GRACE (400 * MSEC)
#define HISTORY_GRACE (2 * SEC)
#define LONG_GRACE (10 * SEC)

static void on_saved(UNUSED void *data, UNUSED int error, UNUSED const char *reason)
{
    sd_event_exit(loop_event(), 0);
}

/* Nobody may come after us to finish a kill that was acknowledged, or to remove a cgroup. */
static bool has_unfinished_work(const Daemon *daemon)
{
    const Service *service = &daemon->service;
    bool tidy = daemon->settings.private_daemon;

    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        if (family->state == FAMILY_KILLING || !orders_are_delivered(family) ||
            (tidy && family->state != FAMILY_LINGERING &&
             (family->end_reason || family->update != UPDATE_NONE)))
            return true;
    return service_is_signalling(service) || service_queue_backlog(service).depth > 0 ||
           (daemon->discard && service_is_writing_cgroups(service)) ||
           (supervision->replacing && varlink_server_is_busy(daemon->varlink));
}

static void end_when_ready(Daemon *daemon)
{
    bool last_chance = daemon->discard && (service_is_signalling(&daemon->service) ||
                                           service_queue_backlog(&daemon->service).depth > 0);
    int64_t grace = daemon->settings.private_daemon || last_chance ? LONG_GRACE : GRACE;
    int64_t waited = clock_now() - daemon->ending_since;
    /* A successor would find them in the state. */
    bool has_history = (!daemon->settings.state || !supervision->replacing) &&
                       varlink_server_flush_history(daemon->varlink);

    if (daemon->saving || (has_unfinished_work(daemon) && waited < grace) ||
        (has_history && waited < (daemon->discard ? HISTORY_GRACE : GRACE)))
        return;
    daemon->saving = true;
    service_commit(&daemon->service, on_saved, daemon);
}

static void daemon_end(Daemon *daemon, int exit_status, bool discard)
{
    if (daemon->ending_since)
        return;
    daemon->ending_since = clock_now();
    daemon->exit_status = exit_status;
    daemon->discard =
        discard || daemon->settings.private_daemon || daemon->settings.observed_master;
    sd_notify(false, "STOPPING=1");
    service_sync(&daemon->service);
    end_when_ready(daemon);
}

void upkeep_quit(void *data, UNUSED int error, UNUSED const char *reason)
{
    log_info("told to quit; exiting");
    daemon_end(data, EXIT_SUCCESS, true);
}

/* If so, the daemon ends. */
static bool has_lost_master(Daemon *daemon)
{
    const Family *root = family_find(&daemon->service.tracker, daemon->service.root_family_id);
    bool lost = daemon->settings.observed_master ? !root || !root->root || root->root->exited
                : supervision->supervisor        ? supervision->parent_died
                                                 : daemon->parent && getppid() != daemon->parent;

    if (lost && !daemon->ending_since) {
        log_warning("the master (pid %d) has died; exiting", daemon->parent);
        daemon_end(daemon, EXIT_FAILURE, false);
    }
    return lost;
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *info,
                     void *data)
{
    Daemon *daemon = data;

    if (has_lost_master(daemon))
        return 0;
    if (supervision->replacing)
        log_info("handing over to the installed program");
    else
        log_info("got signal %u; exiting", info->ssi_signo);
    daemon_end(daemon, EXIT_SUCCESS, false);
    return 0;
}

static void identify_files(Daemon *daemon)
{
    CLEANUP(closep) int settings = open(daemon->settings_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    OwnedFile *files = daemon->files;

    files[FILE_LOCK] = owned_file_identify(daemon->lock.path, daemon->lock.fd);
    files[FILE_SOCKET] = varlink_server_identify(daemon->varlink);
    files[FILE_SETTINGS] = owned_file_identify(daemon->settings_path, settings);
    queue_identify(&files[FILE_QUEUE], &files[FILE_WAKEUP]);
    if (daemon->stock)
        stock_server_identify(daemon->stock, &files[FILE_REQUESTS], &files[FILE_WATCHDOG]);
}

/* Runs in a worker, since the folder may hang. Returns a bit for each file that is lost. */
static int check_files(const void *request, UNUSED size_t size, UNUSED WorkResult *result)
{
    const OwnedFile *files = request;
    int lost = 0;

    for (int i = 0; i < N_FILES; i++)
        if (files[i].path && !owned_file_keep(&files[i]))
            lost |= 1 << i;
    return lost;
}

/* Under HTCondor it ends if its FIFOs are gone: the master starts a successor, which makes new
 * ones, and the clients find those as they recover. */
static void on_files_checked(void *data, int lost, UNUSED const WorkResult *result)
{
    Daemon *daemon = data;
    CLEANUP(freep) char *error = NULL;

    daemon->next_check = clock_now() + (daemon->is_quiet ? QUIET_CHECK_INTERVAL : CHECK_INTERVAL);
    if (lost <= 0 || daemon->ending_since)
        return;
    if (lost & 1 << FILE_LOCK)
        lock_take(&daemon->lock, daemon->service.master_pid, false, &error);
    if (!error && lost & (1 << FILE_REQUESTS | 1 << FILE_WATCHDOG))
        error = xasprintf("the FIFO %s was removed or replaced", daemon->settings.address);
    if (!error && lost & 1 << FILE_QUEUE)
        error = xasprintf("%s.queue was removed or replaced", daemon->settings.address);
    if (!error && lost & 1 << FILE_SOCKET && daemon->settings.observed_master)
        error = xasprintf("another daemon has taken the socket");
    if (error) {
        log_error("%s; exiting", error);
        daemon_end(daemon, EXIT_FAILURE, false);
        return;
    }
    if (lost & 1 << FILE_SOCKET) {
        error = varlink_server_listen(daemon->varlink);
        log_warning("the socket %s was removed or replaced; %s", daemon->socket_path,
                    error ? error : "it has been made again");
    }
    identify_files(daemon);
}

/* A node may have dozens of glideins, and for an idle daemon the wake-ups are the whole cost. Only
 * a supervisor hears of the parent's death without them. */
static int64_t choose_tick(Daemon *daemon)
{
    int64_t timeout = daemon->settings.hang_timeout;

    daemon->is_quiet =
        supervision->supervisor && !daemon->ending_since && service_is_quiet(&daemon->service);
    if (!daemon->is_quiet)
        return SERVICE_TICK;
    return timeout ? MIN(timeout / 2, SERVICE_QUIET_TICK) : SERVICE_QUIET_TICK;
}

void upkeep_turn(Daemon *daemon)
{
    if (daemon->is_quiet && (daemon->ending_since || !service_is_quiet(&daemon->service)))
        timer_arm(daemon->tick, choose_tick(daemon));
}

static void on_tick(void *data)
{
    Daemon *daemon = data;
    int64_t now = clock_now();

    timer_arm(daemon->tick, choose_tick(daemon));
    service_tick(&daemon->service);
    supervisor_tick();
    log_tick();
    priority_tick(now);
    varlink_server_tick(daemon->varlink);
    if (daemon->stock)
        stock_server_tick(daemon->stock, now);
    if (daemon->ending_since) {
        end_when_ready(daemon);
    } else if (!has_lost_master(daemon) && now >= daemon->next_check) {
        daemon->next_check = INT64_MAX;
        pool_submit(daemon->check_pool, &(Work){check_files, daemon->files, sizeof(daemon->files),
                                                .done = on_files_checked, .data = daemon});
    }
}

void upkeep_start(Daemon *daemon)
{
    identify_files(daemon);
    daemon->tick = timer_new(on_tick, daemon);
    timer_arm(daemon->tick, 0);
    daemon->check_pool = pool_new(0, 1);
    daemon->next_check = clock_now() + CHECK_INTERVAL;
    sd_event_add_signal(loop_event(), NULL, SIGTERM, on_signal, daemon);
    /* A terminal's interrupt is for the job that a private daemon serves. */
    if (!daemon->settings.private_daemon)
        sd_event_add_signal(loop_event(), NULL, SIGINT, on_signal, daemon);
}
