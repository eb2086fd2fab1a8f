/* The conversation with one daemon. Functions return exit statuses, having complained. */
#pragma once

#include <procd/procd.h>

#include "util.h"

#define DEFAULT_TIMEOUT_MS 5000

struct session {
    char *path; /* NULL until a daemon has been searched for */
    int timeout_ms;
    procd_client *client;
    bool patient;
};

#define AUTO_REPLY CLEANUP(reply_unref_pointer)
void reply_unref_pointer(const procd_reply **reply);

/* Connects only when there is something to ask. A NULL path stands for a search. */
void session_init(struct session *session, const char *path, int timeout_ms);
void session_deinit(struct session *session);

/* Settles on a daemon and makes the client. Quietly, it does not complain of finding none. */
int session_open(struct session *session, bool quietly);

/* From now on, waits for a daemon that is restarting instead of failing at once. */
int session_be_patient(struct session *session);

/* Takes over the request. *ret is to be unref'ed whether it succeeds or not. */
int session_call(struct session *session, procd_request *request, const procd_reply **ret);

/* The same for an open session, but returns the error's code and leaves complaining to you. */
int session_try(struct session *session, procd_request *request, const procd_reply **ret);

/* As session_try(), and asks again if a restart of the daemon swallowed the request. */
int session_insist(struct session *session, procd_request *(*request)(int64_t), int64_t id,
                   const procd_reply **ret);

/* Complains of an error. The context, which may be NULL, is like "cannot kill build". */
int session_fail(const struct session *session, const procd_error *error, const char *context);
