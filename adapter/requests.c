/* Queues what needs no answer from the daemon, and forwards the rest. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "adapter/adapter.h"

/* A root in a new pid namespace has no parent there, and names itself by its pid outside. */
static bool is_own_registration(const StockRequest *request)
{
    return (request->family == getpid() || getppid() == 0) && request->family > 0 &&
           request->value == request->client_pid && request->interval >= -1 &&
           getpid() != request->client_pid;
}

/* The mark is in place before the record, and both before the root can fork. */
static bool queue_registration(const StockRequest *request)
{
    uint64_t limit = procfs_mark_limit(0, connection.mark_limit);
    Mark mark = mark_new(limit, clock_now(), request->family);

    if (!is_own_registration(request) || (limit != RLIM_INFINITY && !mark_is_valid(limit)))
        return false;
    OwnFamily *family = families_add(request->family, mark.own);
    if (!family)
        return false;
    if (procfs_set_mark(0, connection.mark_limit, mark) == 0 &&
        families_send(family, (QueueRecord){QUEUE_REGISTER, .value = request->interval,
                                            .watcher = request->value, .parent_mark = mark.parent}))
        return true;
    /* The entry stays until the root is reaped, but its requests go through the FIFO. */
    families_unregister(family);
    return false;
}

static bool queue_environment(const OwnFamily *family, const StockRequest *request)
{
    size_t count = MIN(request->n_markers, QUEUE_MARKERS);
    QueueRecord record = {QUEUE_ENVIRONMENT, .value = (int32_t)count};

    for (size_t i = 0; i < count; i++)
        record.markers[i] = text_hash(request->markers[request->n_markers - count + i]);
    return count == 0 || families_send(family, record);
}

static bool queue_login(const OwnFamily *family, const StockRequest *request)
{
    QueueRecord record = {.kind = QUEUE_LOGIN};

    if (request->text_size > sizeof(record.login))
        return false;
    memcpy(record.login, request->text, request->text_size);
    return families_send(family, record);
}

static bool queue_kill(OwnFamily *family)
{
    bool queued = families_send(family, (QueueRecord){.kind = QUEUE_KILL});

    family->killed = true;
    if (connection_is_stalled())
        cpu_advance(&family->usage.cpu, members_visit(family, clock_now() + USAGE_DEADLINE).cpu);
    return queued;
}

static bool queue_unregistration(OwnFamily *family)
{
    QueueRecord record = {.kind = QUEUE_UNREGISTER, .counts_all = family->killed};

    /* Those that have yet to die may be gone before the daemon has seen them. */
    if (family->killed)
        record.reaped = family->usage.cpu;
    bool queued = families_send(family, record);
    families_unregister(family);
    return queued;
}

static bool queue_order(OwnFamily *family, const StockRequest *request)
{
    switch (request->command) {
    case STOCK_TRACK_VIA_ENVIRONMENT:
        return queue_environment(family, request);
    case STOCK_TRACK_VIA_LOGIN:
        family->needs_daemon = true;
        return queue_login(family, request);
    case STOCK_SIGNAL_PROCESS:
        return families_send(family, (QueueRecord){QUEUE_SIGNAL, .value = request->value});
    case STOCK_SUSPEND_FAMILY:
        return families_send(family, (QueueRecord){.kind = QUEUE_SUSPEND});
    case STOCK_CONTINUE_FAMILY:
        return families_send(family, (QueueRecord){.kind = QUEUE_CONTINUE});
    case STOCK_KILL_FAMILY:
        return queue_kill(family);
    case STOCK_UNREGISTER_FAMILY:
        return queue_unregistration(family);
    default:
        /* A gid or a cgroup can bring in processes that are not our descendants. */
        family->needs_daemon |= request->command != STOCK_DUMP;
        return false;
    }
}

static void answer(StockStatus status, StockUsage *usage)
{
    char reply[sizeof(int32_t) + sizeof(StockUsage)];
    size_t size = usage ? stock_encode_usage(connection.dialect, usage) : 0;

    memcpy(reply, &(int32_t){(int32_t)status}, sizeof(int32_t));
    if (usage)
        memcpy(reply + sizeof(int32_t), usage, size);
    libc()->write(connection.replies, reply, sizeof(int32_t) + size);
}

/* Returns false if the request is one for the daemon itself. */
static bool serve_locally(const StockRequest *request)
{
    OwnFamily *family = families_find(request->family);

    if (request->command == STOCK_GET_USAGE && family && connection_is_served()) {
        StockUsage usage = usage_get(family);

        answer(STATUS_SUCCESS, &usage);
        return true;
    }
    bool queued = request->command == STOCK_REGISTER_SUBFAMILY ? queue_registration(request)
                  : request->command == STOCK_TAKE_SNAPSHOT
                      ? connection_append(&(QueueRecord){.kind = QUEUE_SNAPSHOT})
                      : family && queue_order(family, request);
    if (queued)
        answer(STATUS_SUCCESS, NULL);
    return queued;
}

ssize_t request_serve(const char *bytes, size_t size)
{
    StockRequest request;
    bool is_whole = stock_decode(connection.dialect, bytes, size, &request) == (int)size;

    if ((is_whole && !request.refusal && serve_locally(&request)) || pipes_forward(bytes, size))
        return (ssize_t)size;
    /* A failure would end some clients. After this error they connect again, and repeat what they
     * may; the master also starts another procd. */
    if (!connection_is_served() || (request.command != STOCK_TRACK_VIA_ALLOCATED_GID &&
                                    request.command != STOCK_TRACK_VIA_CGROUP)) {
        errno = EPIPE;
        return -1;
    }
    answer(request.command == STOCK_TRACK_VIA_CGROUP ? STATUS_NO_CGROUP_ID_AVAILABLE
                                                     : STATUS_NO_GROUP_ID_AVAILABLE,
           NULL);
    return (ssize_t)size;
}
