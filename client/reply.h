/* A reply with the memory behind it, and the errors that it can carry. */
#pragma once

#include <procd/procd.h>
#include <stdatomic.h>
#include <sys/queue.h>

struct reply {
    procd_reply visible;
    procd_error error;
    atomic_uint references;
    struct chunk *chunks;
    /* While it waits for its callback. */
    TAILQ_ENTRY(reply) link;
    procd_callback *callback;
    void *userdata;
    const procd_watch *watch;
};

enum failure {
    FAILURE_TIMEOUT,
    FAILURE_UNREACHABLE,
    FAILURE_DISCONNECTED,
    FAILURE_CANCELLED,
    FAILURE_BAD_REPLY,
    FAILURE_INVALID_ARGUMENT,
    FAILURE_OUT_OF_MEMORY,
    FAILURE_CANNOT_EXECUTE,
};

struct reply *procd_reply_new(procd_callback *callback, void *userdata);
/* Forgets what has been decoded. */
void procd_reply_reset(struct reply *reply);
/* Zeroed memory that lives as long as the reply. */
void *procd_reply_allocate(struct reply *reply, size_t size);
char *procd_reply_copy_string(struct reply *reply, const char *text);

/* Gives the reply an error of the library's own. cause is an errno or 0; detail may be NULL. */
void procd_reply_fail(struct reply *reply, enum failure failure, int cause, const char *detail);
/* Completes an error from the daemon, whose name and parameters have been decoded. */
void procd_reply_explain(struct reply *reply);

/* The daemon turned the connection away without reading from it. */
bool procd_error_is_refusal(const procd_error *error);
/* The daemon hung up at this call, and did not read those behind it. */
bool procd_error_ends_reading(const procd_error *error);
