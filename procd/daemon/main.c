/* Start-up, the handshake with the master, and the release of everything at the end. */
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/daemon/daemon.h"
#include "procd/daemon/parent.h"
#include "procd/daemon/supervisor.h"
#include "procd/driver/handover.h"
#include "procd/linux/helper.h"
#include "procd/linux/loop.h"
#include "procd/linux/priority.h"
#include "procd/linux/privilege.h"
#include "procd/linux/procfs.h"
#include "procd/linux/queue.h"
#include "procd/linux/spawner.h"
#include "procd/linux/supervision.h"

#define HELPERS_GRACE (200 * MSEC)
#define DEBUGGER_SECONDS 30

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

static void drop_inheritance(const Settings *settings)
{
    CLEANUP(freep) char *activated = settings->address ? NULL : varlink_activated_path();

    /* A listening socket that the master leaked would keep a restarted daemon off its port. */
    close_all_but(activated ? SD_LISTEN_FDS_START : -1);
    point_at_null(STDIN_FILENO);
    point_at_null(STDOUT_FILENO);
    if (fcntl(STDERR_FILENO, F_GETFD) < 0)
        point_at_null(STDERR_FILENO);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
}

static void prepare_process(const Settings *settings)
{
    sigset_t handled;

    /* Left to itself, malloc raises this, and then keeps what a large reply or save has used. */
    mallopt(M_MMAP_THRESHOLD, 128 * KIB);
    descriptor_limit();
    if (!settings->private_daemon && !settings->observed_master)
        priority_raise(settings->address != NULL);
    if (settings->wait_for_debugger && !supervision_is_successor())
        sleep(DEBUGGER_SECONDS);
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigprocmask(SIG_SETMASK, &handled, NULL);
}

static int start_log(const Settings *settings, char **error)
{
    const char *target = settings->log_target;
    int result =
        log_start(target || settings->address || settings->observed_master ? target : LOG_TO_STDERR,
                  settings->log_rotate_bytes, settings->log_level);

    if (result < 0)
        *error = xasprintf("cannot start the log: %s", strerror(-result));
    log_info("procd STARTING UP: version " PACKAGE_VERSION ", pid %d, uid %u, gid %u", getpid(),
             getuid(), getgid());
    return result;
}

static void read_handover(Daemon *daemon)
{
    const char *address = daemon->settings.address;
    CLEANUP(freep) char *path = address ? xasprintf("%s" HANDOVER_SUFFIX, address) : NULL;

    if (path && state_file_read(path, &daemon->service.handover))
        unlink(path);
}

static int open_listeners(Daemon *daemon, Dialect dialect, char **error)
{
    Service *service = &daemon->service;
    const char *address = daemon->settings.address;

    if (address) {
        read_handover(daemon);
        report_dialect(daemon, dialect);
        queue_open(&daemon->settings, service->master_pid, dialect);
        daemon->stock = stock_server_new(service, dialect, upkeep_quit, daemon, error);
        if (!daemon->stock)
            return -EIO;
    }
    daemon->varlink = varlink_server_new(
        service, daemon->socket_path,
        address || daemon->settings.observed_master ? dialect_name(dialect) : NULL,
        daemon->history_path);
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
        daemon->parent = supervision->parent;
    service->master_pid = settings->address ? daemon->parent : settings->observed_master;
    if (choose_paths(daemon, activated, error) < 0 ||
        (*error && fall_back_on_saved_settings(daemon, error) < 0) || check_procfs(error) < 0)
        return -1;
    prepare_process(settings);
    if (start_log(settings, error) < 0)
        return -1;
    if (loop_init() < 0) {
        *error = xasprintf("cannot make the event loop");
        return -1;
    }
    if (settings->address || settings->observed_master)
        facts = parent_examine(settings->address ? supervision->parent : settings->observed_master,
                               settings->root_pid);
    int dialect = choose_dialect(daemon, facts.dialect, error);
    if (dialect < 0)
        return -1;
    choose_history_path(daemon, activated != NULL);
    supervisor_await_turn();
    if (lock_take(&daemon->lock, service->master_pid, settings->address, error) < 0 ||
        init_service(daemon, error) < 0 || open_listeners(daemon, (Dialect)dialect, error) < 0)
        return -1;
    if (privilege_drop() < 0)
        log_warning("cannot drop capabilities");
    pools_begin();
    if (service_start(service, settings->state ? daemon->state_path : NULL, &daemon->lock,
                      facts.root_start, error) < 0)
        return -1;
    if (daemon->stock)
        service_await_rebuild(service, stock_server_begin, daemon->stock);
    save_settings(daemon);
    upkeep_start(daemon);
    return 0;
}

static void daemon_announce(Daemon *daemon)
{
    supervisor_announce(daemon->settings.hang_timeout);
    /* To the master, and to procctl observe, the end of this pipe means ready. */
    if (daemon->settings.address || daemon->settings.observed_master)
        point_at_null(STDERR_FILENO);
    sd_notify(false, "READY=1");
}

static void daemon_stop(Daemon *daemon)
{
    pool_free(daemon->check_pool);
    service_stop(&daemon->service, daemon->discard);
    stock_server_free(daemon->stock, daemon->discard);
    varlink_server_free(daemon->varlink);
    service_deinit(&daemon->service);
    queue_close(daemon->discard);
    spawner_stop();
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
    free(daemon->history_path);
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
        snprintf(supervision->start_error, SUPERVISION_TEXT, "%s", *error);
        complain(*error);
        if (daemon->settings.log_target)
            log_error("%s", *error);
        daemon->exit_status = EXIT_FAILURE;
    } else {
        daemon_announce(daemon);
        int result;
        while ((result = loop_turn(-1)) > 0)
            upkeep_turn(daemon);
        if (result < 0)
            daemon->exit_status = EXIT_FAILURE;
    }
    daemon_stop(daemon);
    return daemon->exit_status;
}

static void become_server(Settings *settings, int argc, char **argv, char **error)
{
    drop_inheritance(settings);
    if (!settings->private_daemon && !settings->observed_master)
        supervisor_run(settings, argv);
    if (!supervision && !supervision_map(-1))
        abort();
    if (!supervision_is_successor())
        return;
    settings_deinit(settings);
    string_set(error, NULL);
    settings_load(settings, argc, argv, error);
}

int main(int argc, char **argv)
{
    Daemon daemon = {.lock.fd = -1};
    CLEANUP(freep) char *error = NULL;
    int joined = supervisor_join(), status = EXIT_SUCCESS;
    int loaded = settings_load(&daemon.settings, argc, argv, &error);

    if (joined < 0) {
        complain("this release cannot take over from the running one; restart procd");
        status = EXIT_FAILURE;
    } else if (loaded != -EINVAL && daemon.settings.action == ACTION_SERVE) {
        if (!joined)
            become_server(&daemon.settings, argc, argv, &error);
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
