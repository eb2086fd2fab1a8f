/* Finds the procd that belongs with this procctl, starts it with --private, and ends it. */
#include "private.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOLDER_TEMPLATE "/procctl.XXXXXX"
#define SOCKET_NAME "/procd.sock"
#define RETRY_MSEC 2
/* These ignore --timeout, which may be short to get past another daemon that hangs. */
#define START_USEC (30 * USEC_PER_SEC)
#define STOP_USEC (10 * USEC_PER_SEC)

/* From procctl's folder to the daemon: in an installed tree, then in a build tree. */
static const char *const relative_paths[] = {"../sbin/procd", "procd", "../../procd/procd"};

/* Near a procctl that was copied to /tmp, anybody could have planted a file. */
static bool is_trusted_program(const char *path, const char *self)
{
    struct stat found, own;

    return stat(path, &found) == 0 && S_ISREG(found.st_mode) && access(path, X_OK) == 0 &&
           (found.st_uid == 0 || found.st_uid == geteuid() ||
            (stat(self, &own) == 0 && found.st_uid == own.st_uid));
}

/* For the caller to free; a bare name is to be looked for in $PATH. */
static char *find_program(void)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel passes the path as a number. */
    AUTO_FREE char *self = realpath((const char *)getauxval(AT_EXECFN), NULL);

    for (size_t i = 0; self && i < ARRAY_LENGTH(relative_paths); i++) {
        char *path =
            string_printf("%.*s/%s", (int)(strrchr(self, '/') - self), self, relative_paths[i]);

        if (is_trusted_program(path, self))
            return path;
        free(path);
    }
    return string_printf("%s", access(SBINDIR "/procd", X_OK) == 0 ? SBINDIR "/procd" : "procd");
}

/* Batch systems set $TMPDIR to paths that may be too long for a socket. */
static char *make_folder(void)
{
    const char *parents[] = {getenv("XDG_RUNTIME_DIR"), getenv("TMPDIR"), "/tmp"};
    size_t room =
        sizeof(((struct sockaddr_un *)NULL)->sun_path) - sizeof(FOLDER_TEMPLATE SOCKET_NAME);

    for (size_t i = 0; i < ARRAY_LENGTH(parents); i++) {
        if (!parents[i] || parents[i][0] != '/' || strlen(parents[i]) > room)
            continue;

        char *folder = string_printf("%s" FOLDER_TEMPLATE, parents[i]);
        if (mkdtemp(folder))
            return folder;
        free(folder);
    }
    return NULL;
}

static void remove_folder(const char *path)
{
    DIR *folder = opendir(path);

    if (!folder)
        return;
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    rmdir(path);
}

/* The caller's environment, but for what would make the daemon speak for the caller's service. */
static char **daemon_environment(void)
{
    size_t count = 0;

    while (environ[count])
        count++;

    char **list = array_new(count + 1, sizeof(*list)), **end = list;
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "NOTIFY_SOCKET=", strlen("NOTIFY_SOCKET=")) != 0)
            *end++ = *entry;
    return list;
}

/* A session of its own keeps the terminal's signals from it. Returns a positive errno. */
static int spawn_daemon(const char *program, const char *socket, pid_t *ret_pid)
{
    const char *argv[] = {"procd", "--private", "--socket", socket, NULL};
    AUTO_FREE char **environment = daemon_environment();
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none, all;

    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDWR, 0);
    posix_spawn_file_actions_adddup2(&actions, STDIN_FILENO, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    int error = posix_spawnp(ret_pid, program, &actions, &attributes, (char **)argv, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

static bool daemon_reap(struct private_daemon *daemon)
{
    if (daemon->pid > 0 && waitpid(daemon->pid, NULL, WNOHANG) != 0)
        daemon->pid = 0;
    return daemon->pid == 0;
}

static int wait_until_ready(struct private_daemon *daemon, struct connection *connection)
{
    int64_t deadline = monotonic_usec() + START_USEC;

    while (procd_call(connection->client, procd_request_ping(), msec_until(deadline), NULL) < 0) {
        if (daemon_reap(daemon))
            return FAIL(STATUS_FAILED, "the private procd ended as it started");
        if (msec_until(deadline) == 0)
            return FAIL(STATUS_TIMEOUT, "the private procd did not become ready");
        poll(NULL, 0, RETRY_MSEC);
    }
    return STATUS_OK;
}

int private_daemon_start(struct private_daemon *daemon, struct connection *connection)
{
    AUTO_FREE char *program = find_program();
    int timeout_ms = connection->timeout_ms;

    daemon->folder = make_folder();
    if (!daemon->folder)
        return FAIL(STATUS_FAILED, "cannot make a folder in /tmp for a private procd: %s",
                    strerror(errno));

    AUTO_FREE char *socket = string_printf("%s" SOCKET_NAME, daemon->folder);
    int error = spawn_daemon(program, socket, &daemon->pid);
    if (error != 0) {
        daemon->pid = 0;
        complain("cannot start a private procd (%s): %s", program, strerror(error));
        explain("It is looked for beside procctl, in " SBINDIR ", and in $PATH.");
        return STATUS_FAILED;
    }

    connection_deinit(connection);
    connection_init(connection, socket,
                    timeout_ms > DEFAULT_TIMEOUT_MS ? timeout_ms : DEFAULT_TIMEOUT_MS);
    int status = connection_open(connection, false);
    return status == STATUS_OK ? wait_until_ready(daemon, connection) : status;
}

void private_daemon_stop(struct private_daemon *daemon)
{
    int64_t deadline = monotonic_usec() + STOP_USEC;

    if (daemon->pid > 0)
        kill(daemon->pid, SIGTERM);
    while (!daemon_reap(daemon) && msec_until(deadline) > 0)
        poll(NULL, 0, RETRY_MSEC);
    if (daemon->pid > 0)
        kill(daemon->pid, SIGKILL);
    if (daemon->folder)
        remove_folder(daemon->folder);
    free(daemon->folder);
    *daemon = (struct private_daemon){0};
}
