/* A client's connection and the one call that is running on it. */
#pragma once

#include "procd/base/health.h"
#include "procd/frontend/varlink/message.h"
#include "procd/frontend/varlink/server.h"
#include "procd/jobs/jobs.h"
#include "procd/linux/epoll-set.h"

#define INTERFACE "io.procd.Tracker"
#define SERVICE_INTERFACE "org.varlink.service"

#define MAX_CONNECTIONS 8192
/* With this much unread, a caller is not read from, and a watcher loses events. */
#define MAX_QUEUED_BYTES (4 * 1024 * 1024)
#define MAX_QUEUED_BYTES_UNPRIVILEGED (256 * 1024)
/* What all privileged watchers together may leave unread, and likewise all others. */
#define MAX_WATCHED_BYTES (16 * 1024 * 1024)

typedef struct Call Call;
typedef struct Connection Connection;
typedef struct HistoryListing HistoryListing;
typedef struct WatchGroup WatchGroup;

struct VarlinkServer {
    Service *service;
    void (*dispatch)(Call *call);
    const char *path, *dialect;
    /* place is the socket's file, or -1 if that is the service manager's. */
    int listener, place;
    bool has_listened;
    sd_event_source *acceptor;
    /* Apart, so that privileged connections do not queue behind all of the others. */
    EpollSet privileged, unprivileged;
    Connection *connections;
    size_t n_connections;
    WatchGroup *watches;
    /* NULL without a database. */
    struct HistoryWriter *history;
    Subscriber subscriber;
};

/* Returns an item of a long reply, or NULL to leave it out. */
typedef json_t *ListItem(Call *call, size_t index);

struct Call {
    Service *service;
    Connection *connection;
    Message message;
    /* 0 if privileged. */
    uid_t caller;
    /* What the parameter id names, or 0. */
    int64_t family_id;
    json_t *result;
    Completion *refreshed;
    Registration registration;
    Label labels[MAX_LABELS];
    Usage usage;

    /* A list that is being written in slices: of what, and how far it has got. */
    Buffer items;
    const char *list_name;
    ListItem *list_item;
    size_t n_items, next_item, n_listed;
    /* Optional. At the end of the items, returns whether call_list_more is to follow. If the list
     * is incomplete, result says why. */
    bool (*list_more)(Call *call);
    HistoryListing *history;
};

/* A call of Watch, which lasts as long as the connection. */
typedef struct {
    WatchGroup *group;
    bool processes;
    /* Events not yet in the output, which the families that are present must reach first. */
    Buffer held;
    int64_t lost;
    Connection *prev, *next;
} Watch;

struct Connection {
    VarlinkServer *server;
    int fd;
    uid_t uid;
    bool privileged;
    /* The process that wrote the latest input, and the last one found in our pid namespace. */
    pid_t sender, checked_sender;
    uint32_t watched;
    Task task;
    Buffer input, output;
    size_t output_sent;
    int64_t input_at;
    /* exhausted: no more input will come. broken: no more output can go. */
    bool exhausted, broken;
    /* While a call is running, the service may hold a pointer to it. */
    bool busy, stepping;
    Call call;
    Watch watch;
    Connection *prev, *next;
};

/* connection.c */

EpollSetHandler connection_ready;
/* Takes the descriptor. */
void connection_new(VarlinkServer *server, int fd, uid_t uid, bool privileged);
void connection_free(Connection *connection);
void connection_wake(Connection *connection);
size_t connection_queue_limit(const Connection *connection);
size_t connection_queued(const Connection *connection);

/* These two, or one of those in call.c, end each call. They take the reference to the JSON, which
 * may be NULL, and so may the error. */
void call_fail(Call *call, const char *error, json_t *parameters);
/* Replies with an array, made in slices, and in pages if the caller takes more than one reply. With
 * a NULL name each item is a reply of its own, and the call goes on as a watch. */
void call_list(Call *call, const char *name, ListItem *item, size_t count);
void call_list_more(Call *call, ListItem *item, size_t count);

/* call.c */

static inline json_t *call_parameter(const Call *call, const char *name)
{
    json_t *value = json_object_get(call->message.parameters, name);

    return json_is_null(value) ? NULL : value;
}

/* The family that the call names; if that is gone, it ends the call and returns NULL. */
Family *call_family(Call *call);
void call_reply(Call *call, json_t *parameters);
/* Replies once the changes so far are saved. */
void call_acknowledge(Call *call, json_t *parameters);
void call_fail_parameter(Call *call, const char *name);
void call_fail_limit(Call *call, const char *limit, int64_t maximum);
void call_fail_reason(Call *call, const char *error, const char *reason);
/* Acknowledges the call, or names the error. */
Completion call_complete;

static inline bool call_may_see(const Call *call, const Family *family)
{
    return family_is_visible(family, call->caller);
}

/* methods.c */

void call_dispatch(Call *call);

/* The methods. family is NULL where the call names none. */
typedef void Method(Call *call, Family *family);
Method method_register, method_track_environment, method_track_login, method_track_group,
    method_set_limits, method_signal, method_suspend, method_continue, method_kill,
    method_unregister;
Method method_lookup, method_which, method_get, method_list, method_get_usage, method_list_usage,
    method_list_processes, method_list_jobs, method_history;
Method method_get_status, method_upgrade, method_watch;

/* queries.c */

/* Refreshes the family that the call names, or all, and goes on once the totals are saved. */
void call_refresh(Call *call, unsigned flags, Completion *then);
/* Notes those families for a list, and returns their number. */
size_t call_collect_families(Call *call);
/* NULL if it has finished since. */
const Family *call_collected_family(const Call *call, size_t index);

/* watch.c */

/* The list of present families is out; or some of the queue has been read. */
void watch_resume(Connection *connection);
void watch_end(Connection *connection);
