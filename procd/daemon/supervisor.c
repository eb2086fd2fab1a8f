#include "procd/daemon/supervisor.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "procd/linux/helper.h"
#include "procd/linux/supervision.h"

/* It holds the supervisor's pid, the shared memory's descriptor and the program's. */
#define VARIABLE "_PROCD_SUPERVISOR"
#define START_TIMEOUT (10 * SEC)
#define STOP_TIMEOUT (5 * SEC)
#define SHORT_LIFE SEC
#define FREE_RESTARTS 3
#define FIRST_DELAY (10 * MSEC)
#define LONGEST_DELAY (5 * SEC)

typedef struct {
    /* 0 if there is none. */
    pid_t pid;
    /* Its program, or -1 for the supervisor's own. */
    int program;
    int64_t started_at, silence;
    bool is_ready, was_stopped, was_killed;
} Server;

static struct {
    const Settings *settings;
    char **argv, *program_path;
    sigset_t signals;
    int memory, held[3];
    /* The candidate is to replace the server. While on_trial, it has, and may yet fail to start. */
    Server server, candidate;
    bool on_trial, ending;
    int64_t restart_at;
    unsigned heartbeat;
    /* Hangs in a row. Each doubles the timeout, in case the node is only slow. */
    int hangs;
} self = {.held = {-1, -1, -1}, .server.program = -1, .candidate.program = -1};

static void become_server(int program)
{
    CLEANUP(freep) char *pid = xasprintf("%d", getpid());
    CLEANUP(freep) char *join = xasprintf("%d %d %d", getppid(), self.memory, program);

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != supervision->supervisor)
        _exit(EXIT_FAILURE);
    for (size_t i = 0; i < ARRAY_SIZE(self.held); i++)
        closep(&self.held[i]);
    const char *listener = getenv("LISTEN_PID");
    if (listener && strtol(listener, NULL, 10) == getppid()) {
        setenv("LISTEN_PID", pid, true);
        fcntl(SD_LISTEN_FDS_START, F_SETFD, 0);
    }
    unsetenv("NOTIFY_SOCKET");
    if (program < 0) {
        close(self.memory);
        return;
    }
    setenv(VARIABLE, join, true);
    /* A script's interpreter needs it too. */
    fcntl(program, F_SETFD, 0);
    fexecve(program, self.argv, environ);
    snprintf(supervision->start_error, SUPERVISION_TEXT, "%s", strerror(errno));
    _exit(EXIT_FAILURE);
}

int supervisor_join(void)
{
    char *text = getenv(VARIABLE);

    if (!text || strtol(text, &text, 10) != getppid())
        return 0;
    CLEANUP(closep) int memory = (int)strtol(text, &text, 10);
    CLEANUP(closep) UNUSED int program = (int)strtol(text, &text, 10);
    return supervision_map(memory) ? 1 : -EPROTO;
}

/* Returns true in the child. */
static bool start(Server *server)
{
    supervision->start_error[0] = '\0';
    pid_t pid = fork();

    if (pid == 0)
        become_server(server->program);
    *server = (Server){MAX(pid, 0), server->program, .started_at = clock_now()};
    return pid == 0;
}

static void describe_end(char *text, const char *subject, const Server *server, int status)
{
    if (server->was_killed)
        snprintf(text, SUPERVISION_TEXT, "%s did not respond for %g s, and was killed", subject,
                 (double)server->silence / SEC);
    else if (WIFSIGNALED(status))
        snprintf(text, SUPERVISION_TEXT, "%s died of signal %d (%s)", subject, WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else if (supervision->start_error[0])
        snprintf(text, SUPERVISION_TEXT, "%s did not start: %.300s", subject,
                 supervision->start_error);
    else
        snprintf(text, SUPERVISION_TEXT, "%s ended with status %d", subject, WEXITSTATUS(status));
}

static void fail_upgrade(const Server *server, int status)
{
    describe_end(supervision->upgrade_error, self.program_path, server, status);
    closep(&self.candidate.program);
    self.candidate.pid = 0;
    supervision->failed_upgrades++;
}

/* Returns true in the child. */
static bool begin_upgrade(void)
{
    if (self.candidate.pid || self.on_trial || self.ending || !supervision->ready)
        return false;
    self.candidate = (Server){.program = open(self.program_path, O_PATH | O_CLOEXEC)};
    if (self.candidate.program >= 0 && start(&self.candidate))
        return true;
    if (!self.candidate.pid) {
        snprintf(supervision->start_error, SUPERVISION_TEXT, "%s", strerror(errno));
        fail_upgrade(&self.candidate, 0);
    }
    return false;
}

static void swap_servers(void)
{
    Server server = self.server;

    self.server = self.candidate;
    self.candidate = server;
    self.on_trial = !self.on_trial;
    supervision->upgrade_error[0] = '\0';
    supervision->short_lives = 0;
}

static _Noreturn void end_like(int status)
{
    if (WIFSIGNALED(status) && !self.ending) {
        fprintf(stderr, "procd: died of signal %d as it started\n", WTERMSIG(status));
        exit(EXIT_FAILURE);
    }
    exit(WIFSIGNALED(status) ? EXIT_SUCCESS : WEXITSTATUS(status));
}

static void note_server_end(int status)
{
    Server *server = &self.server;
    bool is_short = !server->is_ready || clock_now() - server->started_at < SHORT_LIFE;
    bool stays = !WIFEXITED(status) || !server->is_ready || supervision->replacing;

    server->pid = 0;
    if (self.ending || !supervision->ready || !stays)
        end_like(status);
    supervision->last_failed =
        server->was_killed || (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL);
    if (self.on_trial) {
        swap_servers();
        fail_upgrade(&self.candidate, status);
    } else if (!server->was_stopped) {
        describe_end(supervision->last_end, "the server", server, status);
        supervision->restarts++;
        supervision->short_lives = is_short ? supervision->short_lives + 1 : 0;
        self.hangs = server->was_killed ? MIN(self.hangs + 1, 4) : 0;
    }
    int doublings = MIN(supervision->short_lives - FREE_RESTARTS, 16);
    self.restart_at =
        doublings < 0 ? 0 : clock_now() + MIN(FIRST_DELAY << doublings, LONGEST_DELAY);
}

static void reap(void)
{
    int status;

    /* As pid 1 of a container, it inherits strangers too. */
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == self.server.pid)
            note_server_end(status);
        else if (pid == self.candidate.pid)
            fail_upgrade(&self.candidate, status);
    }
}

/* The queue's lock tells the adapter that the FIFO is still procd's. */
static void hold_files(void)
{
    static const char *const SUFFIXES[] = {".queue", "", ".watchdog"};
    struct stat info;

    for (size_t i = 0; self.settings->address && i < ARRAY_SIZE(SUFFIXES); i++) {
        CLEANUP(freep) char *path = xasprintf("%s%s", self.settings->address, SUFFIXES[i]);
        CLEANUP(closep) UNUSED int earlier = fd_take(&self.held[i]);

        if (lstat(path, &info) == 0 && (i ? S_ISFIFO(info.st_mode) : S_ISREG(info.st_mode)))
            self.held[i] = open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    }
    fcntl(self.held[0], F_SETLK, &(struct flock){.l_type = F_RDLCK});
}

static void note_ready(void)
{
    if (!self.server.pid || self.server.is_ready || supervision->ready != self.server.pid)
        return;
    self.server.is_ready = true;
    hold_files();
    sd_notify(false, "READY=1");
    if (!self.on_trial)
        return;
    self.on_trial = false;
    closep(&self.candidate.program);
    supervision->upgrades++;
}

static void stop_server(void)
{
    if (!self.server.pid || self.server.was_stopped)
        return;
    self.server.was_stopped = true;
    self.server.silence = 0;
    kill(self.server.pid, SIGTERM);
    kill(self.server.pid, SIGCONT);
}

/* Returns true in a new child. */
static bool keep_serving(void)
{
    bool has_candidate = self.candidate.pid && supervision->prepared == self.candidate.pid;

    if (self.ending && !self.server.pid)
        exit(supervision->parent_died ? EXIT_FAILURE : EXIT_SUCCESS);
    /* A server that has been told to hand over needs a successor even if the candidate dies. */
    supervision->replacing = (has_candidate || self.server.was_stopped) && !self.ending;
    if (self.ending || has_candidate)
        stop_server();
    if (!self.server.pid && has_candidate)
        swap_servers();
    if (!self.server.pid && clock_now() >= self.restart_at) {
        if (start(&self.server))
            return true;
        self.restart_at = clock_now() + SHORT_LIFE;
    }
    supervision->replacing &= self.server.was_stopped;
    supervision->turn = self.server.pid;
    return false;
}

static void count_silence(Server *server, int64_t time, int64_t timeout)
{
    server->silence += time;
    if (server->pid && timeout && server->silence >= timeout && !server->was_killed) {
        server->was_killed = true;
        kill(server->pid, SIGKILL);
    }
}

/* It counts its waits and reads no clock, so that a pause of the whole machine is no hang. */
static void check_servers(int64_t waited)
{
    Server *server = &self.server;
    int64_t timeout = supervision->hang_timeout << self.hangs;

    if (!server->is_ready && (timeout || self.on_trial))
        timeout = MAX(timeout, START_TIMEOUT);
    if (server->was_stopped && !self.ending)
        timeout = STOP_TIMEOUT;
    bool has_beaten = self.heartbeat != supervision->heartbeat;
    self.heartbeat = supervision->heartbeat;
    if (has_beaten && !server->was_killed)
        server->silence = 0;
    else
        count_silence(server, waited, supervision->ready ? timeout : 0);
    if (supervision->prepared != self.candidate.pid)
        count_silence(&self.candidate, waited, START_TIMEOUT);
    if (server->is_ready && clock_now() - server->started_at > 10 * supervision->hang_timeout)
        self.hangs = 0;
}

static int wait_for_signal(void)
{
    uint64_t watchdog = 0;
    int64_t time =
        supervision->hang_timeout ? MIN(supervision->hang_timeout / 4, 2 * SEC) : 2 * SEC;

    if (sd_watchdog_enabled(false, &watchdog) > 0) {
        sd_notify(false, "WATCHDOG=1");
        time = MIN(time, (int64_t)watchdog / 4);
    }
    if (!self.server.pid)
        time = MIN(time, MAX(self.restart_at - clock_now(), 0));
    int signal =
        sigtimedwait(&self.signals, NULL, &(struct timespec){time / SEC, time % SEC * 1000});
    if (signal < 0 && errno == EAGAIN)
        check_servers(time);
    return signal;
}

static bool supervisor_init(const Settings *settings, char **argv)
{
    static const int SIGNALS[] = {SIGCHLD, SIGTERM, SIGINT, SIGNAL_NEWS, SIGNAL_UPGRADE};
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes the path as a number. */
    self.program_path = (char *)getauxval(AT_EXECFN);
    self.settings = settings;
    self.argv = argv;
    self.memory = memfd_create("procd", 0);
    if (self.memory < 0 || ftruncate(self.memory, sizeof(Supervision)) < 0 ||
        !supervision_map(self.memory)) {
        closep(&self.memory);
        return false;
    }
    supervision->supervisor = getpid();
    supervision->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    sigemptyset(&self.signals);
    for (size_t i = 0; i < ARRAY_SIZE(SIGNALS); i++)
        sigaddset(&self.signals, SIGNALS[i]);
    sigprocmask(SIG_SETMASK, &self.signals, NULL);
    prctl(PR_SET_PDEATHSIG, SIGNAL_NEWS);
    return true;
}

void supervisor_run(const Settings *settings, char **argv)
{
    if (!supervisor_init(settings, argv) || keep_serving())
        return;
    if (!self.server.pid) {
        perror("procd: cannot fork");
        exit(EXIT_FAILURE);
    }
    /* The master waits until no copy of its pipe is left. */
    if (settings->address)
        dup2(STDIN_FILENO, STDERR_FILENO);
    for (;;) {
        int signal = wait_for_signal();

        supervision->parent_died =
            settings->address && !settings->root_pid && getppid() != supervision->parent;
        if (!self.ending && (signal == SIGTERM || signal == SIGINT || supervision->parent_died)) {
            self.ending = true;
            sd_notify(false, "STOPPING=1");
        }
        note_ready();
        reap();
        if ((signal == SIGNAL_UPGRADE && begin_upgrade()) || keep_serving())
            return;
    }
}
