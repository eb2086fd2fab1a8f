/*
 * The client, as its parts see it. No part runs a callback: each hands finished replies to
 * procd_client_deliver(), and the callbacks run once all I/O is done and the state is whole.
 */
#pragma once

#include "client/channel.h"
#include "client/reply.h"
#include "client/timer.h"

TAILQ_HEAD(call_list, call);
TAILQ_HEAD(reply_list, reply);

/* Requests in the order in which the daemon answers them: first those sent, then the rest. */
struct calls {
    struct channel channel;
    struct timer reconnect;
    struct call_list queue;
    struct call *next_to_write;
    size_t count;
    size_t abandoned;
    int connect_error;
};

struct procd_client {
    char *path; /* NULL until a search succeeds */
    unsigned flags;
    int epoll_fd;
    struct timers timers;
    struct calls calls;
    LIST_HEAD(, procd_watch) watches;
    LIST_HEAD(, spawn) spawns;
    struct reply_list finished;
    bool busy;   /* callbacks may be running */
    bool closed; /* by procd_client_free() */
};

int procd_client_connect(procd_client *client, struct channel *channel);
/* Whether to keep trying after procd_client_connect() has returned this. */
bool procd_client_should_retry(const procd_client *client, int error);
/* Takes the reply over, and queues it for its callback. */
void procd_client_deliver(procd_client *client, struct reply *reply);

/* calls.c */

void procd_calls_init(procd_client *client);
/* Whether one more request would be accepted. */
int procd_calls_admit(const procd_client *client, int timeout_ms);
/*
 * Takes the request and the reply over; the request may be NULL. The finished reply goes to the
 * spawn if there is one, else to its callback.
 */
void procd_calls_add(procd_client *client, procd_request *request, struct reply *reply,
                     int64_t due_nsec, struct spawn *spawn);
/* Queues a request of the library's own, whose outcome nobody waits for. */
void procd_calls_add_cleanup(procd_client *client, procd_request *request);
bool procd_calls_can_write(const procd_client *client);
void procd_calls_write(procd_client *client);
void procd_calls_cancel(procd_client *client);

/* watch.c */

void procd_watches_free(procd_client *client);
void procd_watches_close_in_child(const procd_client *client);

/* spawn.c */

void procd_spawn_registered(struct spawn *spawn);
void procd_spawns_cancel(procd_client *client);
