/* Finds the daemon, calls it, and turns its errors into messages and exit statuses. */
#include "connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "condor.h"
#include "format.h"

void reply_unref_pointer(const procd_reply **reply)
{
    procd_reply_unref(*reply);
}

void connection_init(struct connection *connection, const char *path, int timeout_ms)
{
    *connection =
        (struct connection){.path = path ? must(strdup(path)) : NULL, .timeout_ms = timeout_ms};
}

void connection_deinit(struct connection *connection)
{
    procd_client_free(connection->client);
    free(connection->path);
    *connection = (struct connection){0};
}

static const char *connect_failure(int error)
{
    if (error == ENOENT)
        return "no such socket";
    if (error == EPERM)
        return "it is neither root's nor yours; --socket trusts it";
    return error == ECONNREFUSED ? "nothing listens there" : strerror(error);
}

static bool complain_of_stock(const char *socket)
{
    AUTO_CONDOR struct condor condor = {0};

    if (condor_find(&condor, socket, true) != STATUS_OK || !condor.is_stock)
        return false;
    complain("HTCondor on this node uses condor_procd, and no procd is running");
    explain("'procctl observe' runs one beside it, which only looks. Nothing else changes.");
    return true;
}

/* HTCondor's lock folder can be anywhere. */
static char *find_beside_master(void)
{
    AUTO_CONDOR struct condor condor = {0};
    char *socket = condor_find(&condor, NULL, true) == STATUS_OK ? condor_socket(&condor) : NULL;

    if (socket && !getenv("PROCD_SOCKET") && access(socket, F_OK) == 0)
        return socket;
    free(socket);
    return NULL;
}

static int complain_of_search(const procd_search *search)
{
    if (complain_of_stock(NULL))
        return STATUS_NO_DAEMON;
    complain("cannot find a running procd. Looked at:");
    for (size_t i = 0; i < search->n_places; i++) {
        const procd_place *place = search->places[i];

        explain("  %s (%s): %s", place->path, place->source, connect_failure(-place->error));
    }
    explain("Start one with 'procd', or name its socket with --socket or $PROCD_SOCKET.");
    explain("Under HTCondor that is $(condor_config_val PROCD_ADDRESS).sock.");
    return STATUS_NO_DAEMON;
}

static int connection_search(struct connection *connection, bool quietly)
{
    procd_search *search = NULL;
    int status = STATUS_OK;

    must(procd_search_new(&search) < 0 ? NULL : search);
    if (search->path)
        connection->path = must(strdup(search->path));
    else if (quietly)
        status = STATUS_NO_DAEMON;
    else if (!(connection->path = find_beside_master()))
        status = complain_of_search(search);
    procd_search_free(search);
    return status;
}

int connection_open(struct connection *connection, bool quietly)
{
    if (connection->client)
        return STATUS_OK;
    if (!connection->path && connection_search(connection, quietly) != STATUS_OK)
        return STATUS_NO_DAEMON;

    int r =
        procd_client_new(connection->path, connection->awaits_restarts ? 0 : PROCD_CLIENT_FAIL_FAST,
                         &connection->client);
    if (r < 0)
        return FAIL(STATUS_NO_DAEMON, "cannot use the socket %s: %s", connection->path,
                    strerror(-r));
    return STATUS_OK;
}

int connection_await_restarts(struct connection *connection)
{
    procd_client_free(connection->client);
    connection->client = NULL;
    connection->awaits_restarts = true;
    return connection_open(connection, false);
}

int connection_try(struct connection *connection, procd_request *request, const procd_reply **ret)
{
    const procd_reply *reply = NULL;
    int r = procd_call(connection->client, request, connection->timeout_ms, &reply);

    *ret = must((void *)reply);
    return r;
}

int connection_retry(struct connection *connection, procd_request *(*request)(int64_t), int64_t id,
                     const procd_reply **ret)
{
    int64_t deadline = monotonic_usec() + connection->timeout_ms * USEC_PER_MSEC;
    int r;

    while ((r = connection_try(connection, request(id), ret)) == -ECONNRESET &&
           msec_until(deadline) > 0)
        procd_reply_unref(*ret);
    return r;
}

int connection_call(struct connection *connection, procd_request *request, const procd_reply **ret)
{
    int status = connection_open(connection, false);

    if (status != STATUS_OK) {
        procd_request_free(request);
        *ret = NULL;
        return status;
    }
    if (connection_try(connection, request, ret) < 0)
        return connection_fail(connection, (*ret)->error, NULL);
    return STATUS_OK;
}

static int complain_of_unreachable(const struct connection *connection, const procd_error *error)
{
    struct stat status;

    if (complain_of_stock(connection->path))
        return STATUS_NO_DAEMON;
    complain("cannot reach procd at %s: %s", connection->path,
             error->cause ? connect_failure(error->cause) : error->message);
    if (stat(connection->path, &status) == 0 && S_ISFIFO(status.st_mode))
        explain("That is a pipe. If it is HTCondor's PROCD_ADDRESS, the socket is %s.sock.",
                connection->path);
    return STATUS_NO_DAEMON;
}

static int complain_of_timeout(const struct connection *connection)
{
    complain("procd at %s did not answer within %s", connection->path,
             format_duration(connection->timeout_ms * USEC_PER_MSEC).text);
    explain("It may be stopped, or the node overloaded; --timeout waits longer.");
    return STATUS_TIMEOUT;
}

static int status_of_error(const procd_error *error)
{
    switch (-error->code) {
    case ENOENT:
    case ESRCH:
    case ENODATA:
        return STATUS_NOT_FOUND;
    case EPERM:
        return STATUS_NOT_PERMITTED;
    default:
        return STATUS_FAILED;
    }
}

int connection_fail(const struct connection *connection, const procd_error *error,
                    const char *context)
{
    int status;

    if (error->code == -ENOTCONN)
        status = complain_of_unreachable(connection, error);
    else if (error->code == -ETIMEDOUT)
        status = complain_of_timeout(connection);
    else
        status = FAIL(status_of_error(error), "%s%s%s", context ? context : "", context ? ": " : "",
                      error->message);
    if (context && error->in_doubt)
        explain("The request was sent, so it may still take effect.");
    if (error->code == -EOPNOTSUPP)
        explain("'procctl doctor' says what cgroups need here.");
    return status;
}
