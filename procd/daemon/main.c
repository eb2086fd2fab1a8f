/* Start-up, the handshake with the master, and the ways in which the daemon ends. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/cgroup/manager.h"
#include "procd/daemon/lock.h"
#include "procd/daemon/parent.h"
#include "procd/frontend/stock/server.h"
#include "procd/frontend/varlink/server.h"
#include "procd/linux/helper.h"
#include "procd/linux/owned-file.h"
#include "procd/linux/priority.h"
#include "procd/linux/privilege.h"
#include "procd/linux/sentinel.h"

#define CHECK_INTERVAL (500 * MSEC)
#define HELPERS_GRACE (200 * MSEC)
/* How long the daemon goes on with kills and cgroups once it is to end. */
#define GRACE (400 * MSEC)
#define LONG_GRACE (10 * SEC)
enum {
    DEBUGGER_SECONDS = 30
};

typedef struct {
    Settings settings;
    sd_event *event;
    Service service;
    StockServer *stock;
    VarlinkServer *varlink;
    char *socket_path, *state_path;
    Lock lock;
    pid_t parent;
    int64_t next_check;
    /* When it began to end, or 0. */
    int64_t ending_since;
    bool discard, saving;
    int exit_status;
} Daemon;

static void on_saved(void *data, UNUSED int error, UNUSED const char *reason)
{
    sd_event_exit(((Daemon *)data)->event, 0);
}

/* Nobody may come after us to finish a kill that was acknowledged, or to remove a cgroup. */
static bool has_loose_ends(const Daemon *daemon)
{
    const Service *service = &daemon->service;
    bool tidy = daemon->settings.private_daemon;

    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        if (family->killed_at || (tidy && (family->end_reason || family->review_queued)))
            return true;
    return service->batches || (daemon->discard && !confine_is_idle(service));
}

static void end_when_ready(Daemon *daemon)
{
    bool last_chance = daemon->discard && daemon->service.batches;
    int64_t grace = daemon->settings.private_daemon || last_chance ? LONG_GRACE : GRACE;

    if (daemon->saving || (has_loose_ends(daemon) && clock_now() - daemon->ending_since < grace))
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
    daemon->discard = discard || daemon->settings.private_daemon;
    sd_notify(false, "STOPPING=1");
    service_sync(&daemon->service);
    end_when_ready(daemon);
}

static void on_quit(void *data, UNUSED int error, UNUSED const char *reason)
{
    log_info("told to quit; exiting");
    daemon_end(data, EXIT_SUCCESS, true);
}

static int on_signal(UNUSED sd_event_source *source, const struct signalfd_siginfo *info,
                     void *data)
{
    Daemon *daemon = data;

    log_info("got signal %u; exiting", info->ssi_signo);
    daemon_end(daemon, EXIT_SUCCESS, false);
    return 0;
}

/* Under HTCondor it ends if its FIFOs are gone: the master starts a successor, which makes new
 * ones, and the clients find those as they recover. */
static void check_places(Daemon *daemon)
{
    CLEANUP(freep) char *error = NULL;

    if (!owned_file_keep(daemon->lock.path, daemon->lock.fd))
        lock_take(&daemon->lock, daemon->service.master_pid, false, &error);
    if (!error && daemon->stock && !stock_server_is_reachable(daemon->stock))
        error = xasprintf("the FIFO %s was removed or replaced", daemon->settings.address);
    if (error) {
        log_error("%s; exiting", error);
        daemon_end(daemon, EXIT_FAILURE, false);
    } else {
        varlink_server_keep_socket(daemon->varlink);
    }
}

static void on_tick(void *data, int64_t now)
{
    Daemon *daemon = data;

    sentinel_reassure();
    log_tick();
    priority_tick(now);
    varlink_server_tick(daemon->varlink);
    if (daemon->stock)
        stock_server_tick(daemon->stock, now);
    if (daemon->ending_since) {
        end_when_ready(daemon);
    } else if (daemon->parent && getppid() != daemon->parent) {
        log_warning("the master (pid %d) has died; exiting", daemon->parent);
        daemon_end(daemon, EXIT_FAILURE, false);
    } else if (now >= daemon->next_check) {
        daemon->next_check = now + CHECK_INTERVAL;
        check_places(daemon);
    }
}

static int choose_paths(Daemon *daemon, char **error)
{
    const Settings *settings = &daemon->settings;
    const char *runtime = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");

    /* Under HTCondor the setting is ignored: procctl reads the same variable, and several daemons
     * may read one file. */
    if (settings->address) {
        daemon->socket_path = xasprintf("%s.sock", settings->address);
    } else if ((daemon->socket_path = varlink_activated_path())) {
        log_debug("the service manager has passed the socket");
    } else if (settings->socket) {
        string_set(&daemon->socket_path, settings->socket);
    } else if (runtime && *runtime) {
        CLEANUP(freep) char *folder = xasprintf("%s/procd", runtime);

        if (mkdir(folder, 0755) == 0)
            chmod(folder, 0755);
        daemon->socket_path = xasprintf("%s/procd.sock", folder);
    } else {
        *error = xasprintf("no place for the socket: give --socket, or set XDG_RUNTIME_DIR");
        return -EINVAL;
    }

    const char *base = settings->address ? settings->address : daemon->socket_path;
    daemon->lock.path = xasprintf("%s.lock", base);
    daemon->state_path = settings->state ? xasprintf("%s.state", base) : NULL;
    return 0;
}

static int check_procfs(char **error)
{
    char self[16] = "";

    if (readlink("/proc/self", self, sizeof(self) - 1) > 0 && strtol(self, NULL, 10) == getpid())
        return 0;
    *error = xasprintf("/proc is missing, or belongs to another pid namespace");
    return -EINVAL;
}

static void point_at_null(int fd)
{
    int null = open("/dev/null", O_RDWR);

    if (null != fd) {
        dup2(null, fd);
        closep(&null);
    }
}

static void prepare_process(const Settings *settings)
{
    sigset_t handled;

    point_at_null(STDIN_FILENO);
    point_at_null(STDOUT_FILENO);
    if (fcntl(STDERR_FILENO, F_GETFD) < 0)
        point_at_null(STDERR_FILENO);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    if (!settings->private_daemon)
        priority_raise(settings->address != NULL);
    if (settings->wait_for_debugger)
        sleep(DEBUGGER_SECONDS);
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigprocmask(SIG_SETMASK, &handled, NULL);
}

static int start_log(const Settings *settings, char **error)
{
    const char *target = settings->log_target;
    int result = log_start(target || settings->address ? target : LOG_TO_STDERR,
                           settings->log_rotate_bytes, settings->log_level);

    if (result < 0)
        *error = xasprintf("cannot start the log: %s", strerror(-result));
    log_info("procd STARTING UP: version " PACKAGE_VERSION ", pid %d, uid %u, gid %u", getpid(),
             getuid(), getgid());
    return result;
}

static int open_listeners(Daemon *daemon, Dialect dialect, char **error)
{
    Service *service = &daemon->service;
    const char *address = daemon->settings.address;

    if (address) {
        log_info("serving %s in dialect %s", address, dialect_name(dialect));
        daemon->stock = stock_server_new(service, dialect, on_quit, daemon, error);
        if (!daemon->stock)
            return -EIO;
    }
    daemon->varlink =
        varlink_server_new(service, daemon->socket_path, address ? dialect_name(dialect) : NULL);
    *error = varlink_server_listen(daemon->varlink);
    /* HTCondor's jobs do not depend on the socket. */
    if (*error && address) {
        log_warning("%s", *error);
        string_set(error, NULL);
    }
    return *error ? -EIO : 0;
}

static int daemon_start(Daemon *daemon, char **error)
{
    const Settings *settings = &daemon->settings;
    Service *service = &daemon->service;
    ParentFacts facts = {.root_start = UNKNOWN};

    if (settings->private_daemon || (settings->address && !settings->root_pid))
        daemon->parent = getppid();
    service->master_pid = settings->address ? daemon->parent : 0;
    service->lock = &daemon->lock;
    service->on_tick = on_tick;
    service->on_tick_data = daemon;
    prepare_process(settings);
    if (check_procfs(error) < 0 || start_log(settings, error) < 0 ||
        choose_paths(daemon, error) < 0)
        return -1;
    if (sd_event_new(&daemon->event) < 0) {
        *error = xasprintf("cannot make the event loop");
        return -1;
    }
    if (settings->address && parent_examine(daemon->event, settings, &facts, error) < 0)
        return -1;
    if (lock_take(&daemon->lock, service->master_pid, settings->address, error) < 0 ||
        service_init(service, settings, daemon->event, error) < 0 ||
        open_listeners(daemon, facts.dialect, error) < 0)
        return -1;
    if (privilege_drop() < 0)
        log_warning("cannot drop capabilities");
    if (service_start(service, daemon->state_path, facts.root_start, error) < 0)
        return -1;
    sd_event_add_signal(daemon->event, NULL, SIGTERM, on_signal, daemon);
    /* A terminal's interrupt is for the job that a private daemon serves. */
    if (!settings->private_daemon)
        sd_event_add_signal(daemon->event, NULL, SIGINT, on_signal, daemon);
    return 0;
}

static void daemon_announce(Daemon *daemon)
{
    /* To the master, the end of this pipe means ready. */
    if (daemon->settings.address) {
        point_at_null(STDERR_FILENO);
        sentinel_start(daemon->settings.hang_timeout);
        return;
    }
    sd_notify(false, "READY=1");
    if (sd_event_set_watchdog(daemon->event, true) <= 0 && !daemon->settings.private_daemon)
        sentinel_start(daemon->settings.hang_timeout);
}

static void daemon_stop(Daemon *daemon)
{
    sentinel_stop();
    service_stop(&daemon->service, daemon->discard);
    stock_server_free(daemon->stock, daemon->discard);
    varlink_server_free(daemon->varlink);
    service_deinit(&daemon->service);
    sd_event_unref(daemon->event);
    lock_deinit(&daemon->lock, daemon->discard);
    /* Its parent would have removed the folder. */
    if (daemon->settings.private_daemon && daemon->socket_path && getppid() != daemon->parent)
        rmdir(dirname(daemon->socket_path));
    log_stop();
    for (int64_t until = clock_now() + HELPERS_GRACE; helpers_reap() && clock_now() < until;)
        usleep(MSEC);
    free(daemon->socket_path);
    free(daemon->state_path);
}

/* In one write and with the point first: the master shows only the first 80 bytes. */
static void complain(const char *error)
{
    CLEANUP(freep) char *line = xasprintf("procd: %s\n", error);

    for (char *c = line; c[1]; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            *c = '?';
    fd_write_all(STDERR_FILENO, line, strlen(line));
}

static int serve(Daemon *daemon)
{
    CLEANUP(freep) char *error = NULL;

    if (daemon_start(daemon, &error) < 0) {
        complain(error);
        if (daemon->settings.log_target)
            log_error("%s", error);
        daemon->exit_status = EXIT_FAILURE;
    } else {
        daemon_announce(daemon);
        if (sd_event_loop(daemon->event) < 0)
            daemon->exit_status = EXIT_FAILURE;
    }
    daemon_stop(daemon);
    return daemon->exit_status;
}

int main(int argc, char **argv)
{
    Daemon daemon = {.lock.fd = -1};
    CLEANUP(freep) char *error = NULL;
    int status = EXIT_SUCCESS;

    if (settings_load(&daemon.settings, argc, argv, &error) < 0) {
        complain(error);
        status = EXIT_FAILURE;
    } else if (daemon.settings.action == ACTION_HELP) {
        settings_print_help(stdout);
    } else if (daemon.settings.action == ACTION_VERSION) {
        puts(PACKAGE_STRING);
    } else if (daemon.settings.action == ACTION_CHECK_CONFIG) {
        settings_print(&daemon.settings, stdout);
    } else {
        status = serve(&daemon);
    }
    settings_deinit(&daemon.settings);
    return status;
}
