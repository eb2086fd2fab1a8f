/* Starts a procd with --private, and ends it. */
#include "private.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"

#define FOLDER_TEMPLATE "/procctl.XXXXXX"
#define SOCKET_NAME "/procd.sock"
#define RETRY_MSEC 2
/* These ignore --timeout, which may be short to get past another daemon that hangs. */
#define START_USEC (30 * USEC_PER_SEC)
#define STOP_USEC (10 * USEC_PER_SEC)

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
    AUTO_FREE char *program = launch_find_program();
    int timeout_ms = connection->timeout_ms;

    daemon->folder = make_folder();
    if (!daemon->folder)
        return FAIL(STATUS_FAILED, "cannot make a folder in /tmp for a private procd: %s",
                    strerror(errno));

    AUTO_FREE char *socket = string_printf("%s" SOCKET_NAME, daemon->folder);
    const char *argv[] = {"procd", "--private", "--socket", socket, NULL};
    int error = launch_daemon(program, argv, environ, -1, &daemon->pid);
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
