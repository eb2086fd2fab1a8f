/* procctl upgrade */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>

#include "commands.h"
#include "text.h"

#define UPGRADE_USEC (60 * USEC_PER_SEC)

static const char *failure_of(const procd_status *status, const char *feature)
{
    for (size_t i = 0; i < status->n_features; i++)
        if (strcmp(status->features[i]->name, feature) == 0)
            return status->features[i]->detail;
    return NULL;
}

static int await_outcome(struct connection *connection, const procd_status *before)
{
    for (int64_t deadline = monotonic_usec() + UPGRADE_USEC; msec_until(deadline) > 0;
         poll(NULL, 0, 5)) {
        AUTO_REPLY const procd_reply *reply = NULL;

        if (connection_try(connection, procd_request_get_status(), &reply) < 0)
            continue;
        const procd_status *now = reply->status;
        if (now->pid != before->pid || now->upgrades > before->upgrades) {
            AUTO_FREE char *version = text_escape(now->version);

            printf("procd %s has taken over.\n", version);
            return failure_of(now, "settings")
                       ? FAIL(STATUS_FAILED, "%s", failure_of(now, "settings"))
                       : STATUS_OK;
        }
        if (now->failed_upgrades > before->failed_upgrades && failure_of(now, "upgrade")) {
            complain("%s", failure_of(now, "upgrade"));
            explain("The earlier program goes on.");
            return STATUS_FAILED;
        }
    }
    return FAIL(STATUS_TIMEOUT, "the upgrade has not ended; see the daemon's log");
}

int command_upgrade(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *before = NULL;
    AUTO_REPLY const procd_reply *reply = NULL;
    int status = connection_call(connection, procd_request_get_status(), &before);

    (void)options;
    if (status != STATUS_OK)
        return status;
    if (before->status->upgrades < 0)
        return FAIL(STATUS_FAILED, "this procd is too old for that; send pid %" PRId64 " SIGTERM",
                    before->status->pid);
    /* The answer can be lost with the server that gives it. */
    int error = connection_try(connection, procd_request_upgrade(), &reply);
    if (error && error != -ECONNRESET)
        return connection_fail(connection, reply->error, "cannot upgrade procd");
    return await_outcome(connection, before->status);
}
