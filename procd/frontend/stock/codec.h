/* The bytes of HTCondor's procd protocol, in each dialect. No system calls. */
#pragma once

#include "procd/frontend/stock/dialect.h"
#include "procd/model/tracker.h"

/* What a pipe takes in one piece. */
#define STOCK_MAX_REQUEST 4096
#define STOCK_HEADER_SIZE 12

/* As numbered up to 9.10. Later releases leave out USE_GLEXEC and close the gap. */
typedef enum {
    STOCK_REGISTER_SUBFAMILY,
    STOCK_TRACK_VIA_ENVIRONMENT,
    STOCK_TRACK_VIA_LOGIN,
    STOCK_TRACK_VIA_ALLOCATED_GID,
    STOCK_TRACK_VIA_ASSOCIATED_GID,
    STOCK_USE_GLEXEC,
    STOCK_SIGNAL_PROCESS,
    STOCK_SUSPEND_FAMILY,
    STOCK_CONTINUE_FAMILY,
    STOCK_KILL_FAMILY,
    STOCK_GET_USAGE,
    STOCK_UNREGISTER_FAMILY,
    STOCK_TAKE_SNAPSHOT,
    STOCK_DUMP,
    STOCK_QUIT,
    STOCK_TRACK_VIA_CGROUP,
    STOCK_UNKNOWN,
} StockCommand;

typedef enum {
    STATUS_SUCCESS,
    STATUS_BAD_ROOT_PID,
    STATUS_BAD_WATCHER_PID,
    STATUS_BAD_SNAPSHOT_INTERVAL,
    STATUS_ALREADY_REGISTERED,
    STATUS_FAMILY_NOT_FOUND,
    /* The stock daemon never sends it. Ours does, for a request that it cannot make out. */
    STATUS_PROCESS_NOT_FOUND,
    STATUS_PROCESS_NOT_FAMILY,
    STATUS_UNREGISTER_ROOT,
    STATUS_BAD_ENVIRONMENT_INFO,
    STATUS_BAD_LOGIN_INFO,
    STATUS_BAD_GLEXEC_INFO,
    STATUS_NO_GROUP_ID_AVAILABLE,
    STATUS_NO_GLEXEC,
    STATUS_NO_CGROUP_ID_AVAILABLE,
} StockStatus;

typedef struct {
    /* 0 if not even that came. */
    int32_t client_pid, serial;
    StockCommand command;
    /* For a request that is wrong in itself, the answer. */
    StockStatus refusal;
    /* family is the root, for a registration. value is the watcher, the gid or the signal. */
    int32_t family, value, interval;
    /* These point into the input. A login ends in a NUL; a cgroup's name does not. */
    const char *text;
    size_t text_size;
    const char *markers[MAX_MARKERS];
    size_t n_markers;
} StockRequest;

/* Returns the size of the request; 0 if it is incomplete; -EBADMSG if its end cannot be told. */
int stock_decode(Dialect dialect, const char *bytes, size_t size, StockRequest *ret);

/* Whether that client is waiting for a reply. */
typedef bool StockIsWaiting(void *data, int32_t client_pid, int32_t serial);

/* Returns how many bytes the first request takes, or 0 to wait for more. Requests have no length
 * field, so one that was cut short would swallow the start of the next: it is told by a waiting
 * client's request that begins inside it, and refused. With overdue, nothing is waited for. */
size_t stock_frame(Dialect dialect, const char *bytes, size_t size, bool overdue,
                   StockIsWaiting *is_waiting, void *data, StockRequest *ret);

/* Rearranges the record for the dialect, and returns its size there. */
size_t stock_encode_usage(Dialect dialect, StockUsage *record);
const char *stock_command_name(StockCommand command);

/* reply.c, which the adapter does without. */

/* A reply, with the places at which a client's reads allow it to be cut. */
typedef struct {
    Buffer bytes;
    /* size_t */
    Buffer cuts;
} StockReply;

void stock_reply_deinit(StockReply *reply);
void stock_put_number(StockReply *reply, int32_t number);
void stock_put_usage(StockReply *reply, Dialect dialect, const Usage *usage);
/* Families that are released count as part of their parents. */
void stock_put_dump(StockReply *reply, const Family *top, pid_t master_pid, int64_t tick_usec);
