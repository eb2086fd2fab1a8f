/* The connection to one daemon. Functions return exit statuses, having complained. */
#pragma once

#include <procd/procd.h>

#include "util.h"

#define DEFAULT_TIMEOUT_MS 5000

struct connection {
    char *path; /* NULL until a daemon has been searched for */
    int timeout_ms;
    procd_client *client;
    bool awaits_restarts;
};

#define AUTO_REPLY CLEANUP(reply_unref_pointer)
void reply_unref_pointer(const procd_reply **reply);

/* Connects only when there is something to ask. A NULL path stands for a search. */
void connection_init(struct connection *connection, const char *path, int timeout_ms);
void connection_deinit(struct connection *connection);

/* Finds the daemon and makes the client. If quietly is set, finding none prints nothing. */
int connection_open(struct connection *connection, bool quietly);

/* From now on, waits for a daemon that is restarting instead of failing at once. */
int connection_await_restarts(struct connection *connection);

/* Takes over the request. *ret is to be unref'ed whether it succeeds or not. */
int connection_call(struct connection *connection, procd_request *request, const procd_reply **ret);

/* The same for an open connection, but returns the error's code and leaves complaining to you. */
int connection_try(struct connection *connection, procd_request *request, const procd_reply **ret);

/* As connection_try(), and asks again if a restart of the daemon lost the request. */
int connection_retry(struct connection *connection, procd_request *(*request)(int64_t), int64_t id,
                     const procd_reply **ret);

/* Complains of an error. The context, which may be NULL, is like "cannot kill build". */
int connection_fail(const struct connection *connection, const procd_error *error,
                    const char *context);
