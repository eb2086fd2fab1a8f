/* procctl observe */
#include "observe.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "launch.h"

const procd_reply *daemon_status_at(const char *socket, int timeout_ms)
{
    CLEANUP(connection_deinit) struct connection connection;
    const procd_reply *reply = NULL;

    connection_init(&connection, socket, timeout_ms);
    if (connection_open(&connection, true) == STATUS_OK &&
        connection_try(&connection, procd_request_get_status(), &reply) == 0)
        return reply;
    procd_reply_unref(reply);
    return NULL;
}

bool observer_stop(const char *socket, int timeout_ms)
{
    AUTO_REPLY const procd_reply *reply = daemon_status_at(socket, timeout_ms);
    struct stat info;
    int64_t deadline = monotonic_usec() + timeout_ms * USEC_PER_MSEC;

    if (!reply || strcmp(reply->status->mode, "observer") != 0 || lstat(socket, &info) < 0 ||
        info.st_uid != geteuid() || reply->status->pid <= 1 ||
        kill((pid_t)reply->status->pid, SIGTERM) < 0)
        return false;
    while (access(socket, F_OK) == 0 && msec_until(deadline) > 0)
        poll(NULL, 0, 2);
    return true;
}

int command_observe(struct connection *connection, const struct options *options)
{
    AUTO_CONDOR struct condor condor = {0};
    int status = condor_find(&condor, connection->path, false);
    pid_t pid;

    if (status != STATUS_OK)
        return status;
    AUTO_FREE char *socket = condor_socket(&condor), *program = launch_find_program();
    if (GIVEN(options, STOP))
        return observer_stop(socket, options->timeout_ms)
                   ? STATUS_OK
                   : FAIL(STATUS_NO_DAEMON, "no procd is observing at %s", socket);
    if (!condor.is_stock)
        return FAIL(STATUS_FAILED, "this HTCondor uses procd already; try 'procctl tree'");

    AUTO_REPLY const procd_reply *reply = daemon_status_at(socket, options->timeout_ms);
    if (!reply &&
        (status = launch_observer(program, condor.master, socket, environ, &pid)) != STATUS_OK)
        return status;
    printf("procd is observing the master with pid %d. It changes nothing, and ends with the "
           "master\nor with 'procctl observe --stop'. Try 'procctl tree' and 'procctl compare'.\n",
           condor.master);
    return STATUS_OK;
}
