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

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/daemon/lock.h"
#include "procd/daemon/parent.h"
#include "procd/daemon/settings.h"
#include "procd/frontend/stock/server.h"
#include "procd/frontend/varlink/server.h"
#include "procd/linux/helper.h"
#include "procd/linux/loop.h"
#include "procd/linux/owned-file.h"
#include "procd/linux/priority.h"
#include "procd/linux/privilege.h"
#include "procd/linux/procfs.h"
#include "procd/linux/sentinel.h"

#define CHECK_INTERVAL SEC
#define HELPERS_GRACE (200 * MSEC)
/* How long the daemon goes on with kills and cgroups once it is to end. */
#define GRACE (400 * MSEC)
#define LONG_GRACE (10 * SEC)
enum {
    DEBUGGER_SECONDS = 30
};

enum {
    FILE_LOCK,
    FILE_REQUESTS,
    FILE_WATCHDOG,
    FILE_SOCKET,
    FILE_SETTINGS,
    N_FILES
};

typedef struct {
    Settings settings;
    /* What is wrong with the settings, if the daemon serves in spite of it. */
    char *settings_fault;
    Timer *tick;
    Service service;
    StockServer *stock;
    VarlinkServer *varlink;
    char *socket_path, *state_path, *settings_path;
    bool has_saved_state;
    Lock lock;
    pid_t parent;
    OwnedFile files[N_FILES];
    Pool *check_pool;
    int64_t next_check;
    /* When it began to end, or 0. */
    int64_t ending_since;
    bool discard, saving;
    int exit_status;
} Daemon;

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
        if (orders_given_at(family, SIGKILL) || !orders_are_delivered(family) ||
            (tidy && (family->end_reason || family->update != UPDATE_NONE)))
            return true;
    return service_is_signalling(service) ||
           (daemon->discard && service_is_writing_cgroups(service));
}

static void end_when_ready(Daemon *daemon)
{
    bool last_chance = daemon->discard && service_is_signalling(&daemon->service);
    int64_t grace = daemon->settings.private_daemon || last_chance ? LONG_GRACE : GRACE;

    if (daemon->saving ||
        (has_unfinished_work(daemon) && clock_now() - daemon->ending_since < grace))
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

static void identify_files(Daemon *daemon)
{
    CLEANUP(closep) int settings = open(daemon->settings_path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    OwnedFile *files = daemon->files;

    files[FILE_LOCK] = owned_file_identify(daemon->lock.path, daemon->lock.fd);
    files[FILE_SOCKET] = varlink_server_identify(daemon->varlink);
    files[FILE_SETTINGS] = owned_file_identify(daemon->settings_path, settings);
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

    daemon->next_check = clock_now() + CHECK_INTERVAL;
    if (lost <= 0 || daemon->ending_since)
        return;
    if (lost & 1 << FILE_LOCK)
        lock_take(&daemon->lock, daemon->service.master_pid, false, &error);
    if (!error && lost & (1 << FILE_REQUESTS | 1 << FILE_WATCHDOG))
        error = xasprintf("the FIFO %s was removed or replaced", daemon->settings.address);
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

static void on_tick(void *data)
{
    Daemon *daemon = data;
    int64_t now = clock_now();

    timer_arm(daemon->tick, SERVICE_TICK);
    service_tick(&daemon->service);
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
        daemon->next_check = INT64_MAX;
        pool_submit(daemon->check_pool, &(Work){check_files, daemon->files, sizeof(daemon->files),
                                                .done = on_files_checked, .data = daemon});
    }
}

static int choose_paths(Daemon *daemon, const char *activated, char **error)
{
    const Settings *settings = &daemon->settings;
    const char *runtime = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");

    /* Under HTCondor the setting is ignored: procctl reads the same variable, and several daemons
     * may read one file. */
    if (settings->address) {
        daemon->socket_path = xasprintf("%s.sock", settings->address);
    } else if (activated) {
        string_set(&daemon->socket_path, activated);
    } else if (settings->socket) {
        string_set(&daemon->socket_path, settings->socket);
    } else if (runtime && *runtime) {
        CLEANUP(freep) char *folder = xasprintf("%s/procd", runtime);

        if (mkdir(folder, 0755) == 0)
            chmod(folder, 0755);
        daemon->socket_path = xasprintf("%s/procd.sock", folder);
    } else {
        if (!*error)
            *error = xasprintf("no place for the socket: give --socket, or set XDG_RUNTIME_DIR");
        return -EINVAL;
    }

    const char *base = settings->address ? settings->address : daemon->socket_path;
    daemon->lock.path = xasprintf("%s.lock", base);
    daemon->state_path = xasprintf("%s.state", base);
    daemon->settings_path = xasprintf("%s.settings", base);
    daemon->has_saved_state = !settings->private_daemon && access(daemon->state_path, F_OK) == 0;
    return 0;
}

/* Takes *error. Refusing to start would take the startd down, and the saved families with it. */
static int fall_back_on_saved_settings(Daemon *daemon, char **error)
{
    if (!daemon->has_saved_state || daemon->settings_fault)
        return -EINVAL;
    daemon->settings_fault = xasprintf("%s; %s", *error,
                                       settings_restore(&daemon->settings, daemon->settings_path)
                                           ? "procd is using the last settings that worked"
                                           : "procd is using the settings that it could read");
    string_set(error, NULL);
    return 0;
}

static void save_settings(Daemon *daemon)
{
    int error = 0;

    if (daemon->settings_fault)
        feature_set("settings", FEATURE_FAILING,
                    "Correct the setting, and check it with 'procd --check-config'. It "
                    "takes effect when procd next starts.",
                    "%s", daemon->settings_fault);
    else if (daemon->settings.state)
        error = settings_save(&daemon->settings, daemon->settings_path);
    else
        unlink(daemon->settings_path);
    if (error)
        log_warning("cannot save the settings in %s: %s", daemon->settings_path, strerror(-error));
}

/* The master's version decides. The setting counts only where no version is found. */
static int choose_dialect(Daemon *daemon, int detected, char **error)
{
    static const char NO_VERSION[] =
        "set dialect in procd.conf: cannot find HTCondor's version in the parent process";
    const Settings *settings = &daemon->settings;

    if (detected > DIALECT_AUTO)
        return detected;
    if (detected < 0 && settings->dialect == DIALECT_AUTO) {
        string_set(error, NO_VERSION);
        fall_back_on_saved_settings(daemon, error);
        string_set(error, settings->dialect == DIALECT_AUTO ? NO_VERSION : NULL);
    }
    if (*error)
        return -ENODATA;
    return settings->dialect == DIALECT_AUTO ? DIALECT_E : settings->dialect;
}

static void report_dialect(Daemon *daemon, Dialect dialect)
{
    CLEANUP(freep) char *setting = settings_describe(&daemon->settings, "dialect");

    log_info("serving the protocol of HTCondor %s (dialect %s) at %s", dialect_versions(dialect),
             dialect_name(dialect), daemon->settings.address);
    if (daemon->settings.dialect != DIALECT_AUTO && daemon->settings.dialect != (int)dialect)
        feature_set("dialect", FEATURE_FAILING,
                    "Remove the setting. It is needed only if procd cannot find the "
                    "master's version.",
                    "%s is ignored, because the master is HTCondor %s (dialect %s)", setting,
                    dialect_versions(dialect), dialect_name(dialect));
}

/* With saved families, polling is better than the refusal that events = on asks for. */
static int init_service(Daemon *daemon, char **error)
{
    Settings *settings = &daemon->settings;
    bool relaxed = daemon->has_saved_state && settings->events == EVENTS_ON;

    if (relaxed)
        settings->events = EVENTS_AUTO;
    int result = service_init(&daemon->service, settings, error);
    if (result < 0 || !relaxed)
        return result;
    settings->events = EVENTS_ON;

    const Feature *events = feature_find("events");
    CLEANUP(freep) char *setting = settings_describe(settings, "events");
    if (events->state != FEATURE_OK && !daemon->settings_fault)
        daemon->settings_fault = xasprintf("%s cannot be honoured: %s", setting, events->detail);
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

static void prepare_process(const Settings *settings, bool activated)
{
    sigset_t handled;

    /* A listening socket that the master leaked would keep a restarted daemon off its port. */
    close_all_but(activated ? SD_LISTEN_FDS_START : -1);
    point_at_null(STDIN_FILENO);
    point_at_null(STDOUT_FILENO);
    if (fcntl(STDERR_FILENO, F_GETFD) < 0)
        point_at_null(STDERR_FILENO);
    descriptor_limit();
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
        report_dialect(daemon, dialect);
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
    CLEANUP(freep) char *activated = settings->address ? NULL : varlink_activated_path();
    ParentFacts facts = {DIALECT_AUTO, UNKNOWN};

    if (settings->private_daemon || (settings->address && !settings->root_pid))
        daemon->parent = getppid();
    service->master_pid = settings->address ? daemon->parent : 0;
    if (choose_paths(daemon, activated, error) < 0 ||
        (*error && fall_back_on_saved_settings(daemon, error) < 0) || check_procfs(error) < 0)
        return -1;
    prepare_process(settings, activated);
    if (start_log(settings, error) < 0)
        return -1;
    if (loop_init() < 0) {
        *error = xasprintf("cannot make the event loop");
        return -1;
    }
    if (settings->address)
        facts = parent_examine(settings->root_pid);
    int dialect = choose_dialect(daemon, facts.dialect, error);
    if (dialect < 0 ||
        lock_take(&daemon->lock, service->master_pid, settings->address, error) < 0 ||
        init_service(daemon, error) < 0 || open_listeners(daemon, (Dialect)dialect, error) < 0)
        return -1;
    if (privilege_drop() < 0)
        log_warning("cannot drop capabilities");
    if (service_start(service, settings->state ? daemon->state_path : NULL, &daemon->lock,
                      facts.root_start, error) < 0)
        return -1;
    save_settings(daemon);
    identify_files(daemon);
    daemon->tick = timer_new(on_tick, daemon);
    timer_arm(daemon->tick, 0);
    daemon->check_pool = pool_new(0, 1);
    daemon->next_check = clock_now() + CHECK_INTERVAL;
    sd_event_add_signal(loop_event(), NULL, SIGTERM, on_signal, daemon);
    /* A terminal's interrupt is for the job that a private daemon serves. */
    if (!settings->private_daemon)
        sd_event_add_signal(loop_event(), NULL, SIGINT, on_signal, daemon);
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
    if (sd_event_set_watchdog(loop_event(), true) <= 0 && !daemon->settings.private_daemon)
        sentinel_start(daemon->settings.hang_timeout);
}

static void daemon_stop(Daemon *daemon)
{
    sentinel_stop();
    pool_free(daemon->check_pool);
    service_stop(&daemon->service, daemon->discard);
    stock_server_free(daemon->stock, daemon->discard);
    varlink_server_free(daemon->varlink);
    service_deinit(&daemon->service);
    timer_free(daemon->tick);
    loop_deinit();
    health_reset();
    if (daemon->discard && lock_is_held(&daemon->lock))
        unlink(daemon->settings_path);
    lock_deinit(&daemon->lock, daemon->discard);
    /* Its parent would have removed the folder. */
    if (daemon->settings.private_daemon && daemon->socket_path && getppid() != daemon->parent)
        rmdir(dirname(daemon->socket_path));
    log_stop();
    for (int64_t until = clock_now() + HELPERS_GRACE; helpers_reap() && clock_now() < until;)
        usleep(MSEC);
    free(daemon->socket_path);
    free(daemon->state_path);
    free(daemon->settings_path);
    free(daemon->settings_fault);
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

/* *error is NULL, or a fault in the settings. */
static int serve(Daemon *daemon, char **error)
{
    if (daemon_start(daemon, error) < 0) {
        complain(*error);
        if (daemon->settings.log_target)
            log_error("%s", *error);
        daemon->exit_status = EXIT_FAILURE;
    } else {
        daemon_announce(daemon);
        int result;
        while ((result = loop_turn(-1)) > 0)
            continue;
        if (result < 0)
            daemon->exit_status = EXIT_FAILURE;
    }
    daemon_stop(daemon);
    return daemon->exit_status;
}

int main(int argc, char **argv)
{
    Daemon daemon = {.lock.fd = -1};
    CLEANUP(freep) char *error = NULL;
    int loaded = settings_load(&daemon.settings, argc, argv, &error), status = EXIT_SUCCESS;

    if (loaded != -EINVAL && daemon.settings.action == ACTION_SERVE) {
        status = serve(&daemon, &error);
    } else if (loaded < 0) {
        complain(error);
        status = EXIT_FAILURE;
    } else if (daemon.settings.action == ACTION_HELP) {
        settings_print_help(stdout);
    } else if (daemon.settings.action == ACTION_VERSION) {
        puts(PACKAGE_STRING);
    } else {
        settings_print(&daemon.settings, stdout);
    }
    settings_deinit(&daemon.settings);
    return status;
}
