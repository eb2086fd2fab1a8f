#include "procd/frontend/stock/server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/frontend/stock/exchange.h"
#include "procd/frontend/stock/fifo.h"
#include "procd/linux/loop.h"
#include "procd/linux/priority.h"
#include "procd/linux/procfs.h"

/* HTCondor writes a request in one piece, so the rest of one is not long waited for. */
#define FRAGMENT_TIMEOUT (200 * MSEC)
/* By then a client that was waiting at our start has been served, if its request still exists. */
#define WAKE_DELAY (700 * MSEC)
/* The usual size holds only 16 requests with markers, and the kernel lets the clients who wait
 * for room take it in any order. */
#define FIFO_BYTES (1024 * 1024)
/* So many requests in one read mean that clients are queueing. */
#define MANY_REQUESTS 8
/* Long replies that are not being read; beyond this the oldest is dropped. */
#define MAX_UNREAD_REPLIES 16
/* Below the limit on descriptors by this many, requests wait for those under way. */
#define DESCRIPTOR_MARGIN 14

struct StockServer {
    Service *service;
    Dialect dialect;
    const char *address;
    char *watchdog_path;
    int requests, watchdog;
    sd_event_source *readable;
    /* Not a task, so that waiting requests take turns with all the work that earlier ones have
     * left, and not with each piece of it. */
    sd_event_source *backlog;
    /* Given up when there is no other descriptor for a reply. */
    int spare;
    Buffer input;
    int64_t input_at;
    /* How much of the input was written for a predecessor. */
    size_t inherited;
    size_t n_running, served_since_read;
    bool throttled;
    Exchange *unread;
    /* FifoClient: those whose request may have died with a predecessor. */
    Buffer stranded;
    Completion *on_quit;
    void *data;
};

static void exchange_free(Exchange *exchange)
{
    if (exchange->writable)
        DL_DELETE(exchange->server->unread, exchange);
    sd_event_source_unref(exchange->writable);
    closep(&exchange->fd);
    stock_reply_deinit(&exchange->reply);
    free(exchange->cgroup_name);
    free(exchange);
}

/* Returns whether something is left for later. */
static bool exchange_write(Exchange *exchange)
{
    const StockReply *reply = &exchange->reply;

    while (exchange->written < reply->bytes.size) {
        size_t end = exchange->next_cut < BUFFER_COUNT(&reply->cuts, size_t)
                         ? BUFFER_AT(&reply->cuts, size_t, exchange->next_cut)
                         : reply->bytes.size;

        if (write(exchange->fd, reply->bytes.data + exchange->written, end - exchange->written) < 0)
            return errno == EAGAIN;
        exchange->written = end;
        exchange->next_cut++;
    }
    return false;
}

static int on_writable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *data)
{
    if (!exchange_write(data))
        exchange_free(data);
    return 0;
}

static void keep_unread(StockServer *server, Exchange *exchange)
{
    size_t count;
    Exchange *other;

    DL_COUNT(server->unread, other, count);
    if (count >= (descriptor_can_spare(exchange->fd) ? MAX_UNREAD_REPLIES : 2)) {
        log_warning("a client does not read its reply, which is dropped");
        exchange_free(server->unread);
    }
    if (sd_event_add_io(loop_event(), &exchange->writable, exchange->fd, EPOLLOUT, on_writable,
                        exchange) < 0)
        exchange_free(exchange);
    else
        DL_APPEND(server->unread, exchange);
}

static void on_committed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Exchange *exchange = data;
    StockServer *server = exchange->server;
    bool quit = exchange->command == STOCK_QUIT;

    latency_record(&health.stock, exchange->began);
    /* What was cut short by the daemon's end is left for the client to repeat. */
    if (exchange->fd >= 0 && !server->service->stopping && exchange_write(exchange))
        keep_unread(server, exchange);
    else
        exchange_free(exchange);
    server->n_running--;
    if (server->spare < 0)
        server->spare = fcntl(server->requests, F_DUPFD_CLOEXEC, 0);
    if (server->throttled)
        sd_event_source_set_enabled(server->backlog, SD_EVENT_ON);
    if (quit && !server->service->stopping)
        server->on_quit(server->data, 0, NULL);
}

void exchange_send(Exchange *exchange)
{
    service_commit(exchange->service, on_committed, exchange);
}

static bool is_shortage(int error)
{
    return error == -EMFILE || error == -ENFILE || error == -ENOMEM;
}

static bool is_waiting(void *data, int32_t client_pid, int32_t serial)
{
    CLEANUP(closep) int fd = fifo_open_reply(((StockServer *)data)->address, client_pid, serial);

    return fd >= 0;
}

/* Opened at once: later the name may be that of the client's next FIFO. That can be so already if
 * the request was written for a predecessor. */
static int open_reply(StockServer *server, const StockRequest *request)
{
    int fd = fifo_open_reply(server->address, request->client_pid, request->serial);
    bool still_waiting = false;

    if (is_shortage(fd)) {
        closep(&server->spare);
        fd = fifo_open_reply(server->address, request->client_pid, request->serial);
    }
    if (is_shortage(fd))
        return fd;
    for (size_t i = 0; i < BUFFER_COUNT(&server->stranded, FifoClient); i++) {
        FifoClient *client = &BUFFER_AT(&server->stranded, FifoClient, i);

        if (client->client_pid != request->client_pid || client->serial != request->serial)
            continue;
        still_waiting = fifo_belongs_to(fd, client);
        client->client_pid = 0;
    }
    if (server->inherited && !still_waiting)
        closep(&fd);
    return fd;
}

/* Returns false if the request has to wait for a descriptor. */
static bool serve(StockServer *server, const StockRequest *request)
{
    Service *service = server->service;
    int fd = open_reply(server, request);

    if (is_shortage(fd))
        return false;
    if (request->refusal || fd == -EINVAL) {
        health.bad_requests++;
        log_warning("bad request (%s) from client %d: %s", stock_command_name(request->command),
                    request->client_pid,
                    request->refusal ? "malformed or cut short" : "its reply path is not a FIFO");
    }
    /* A client that gave up on our predecessor has failed its spawn, or has shut down. */
    if (fd < 0 && server->inherited &&
        (request->command == STOCK_QUIT || request->command == STOCK_REGISTER_SUBFAMILY))
        return true;

    Exchange *exchange = xcalloc(sizeof(*exchange));
    *exchange = (Exchange){.service = service,
                           .dialect = server->dialect,
                           .command = request->command,
                           .server = server,
                           .fd = fd,
                           .began = server->input_at};
    server->n_running++;
    server->throttled = fd >= descriptor_limit() - DESCRIPTOR_MARGIN;
    service_sync(service);
    exchange_run(exchange, request);
    completions_run();
    return true;
}

static void serve_input(StockServer *server, int64_t until)
{
    /* Only we read the FIFO, so if it is empty now it has been empty since the last read. */
    bool overdue = clock_now() - server->input_at > FRAGMENT_TIMEOUT &&
                   fifo_count_unread(server->requests) == 0;
    bool backlog = false;
    size_t used = 0;

    server->throttled &= server->n_running > 0;
    while (used < server->input.size) {
        StockRequest request;

        backlog = server->throttled || clock_now() >= until;
        size_t size =
            backlog ? 0
                    : stock_frame(server->dialect, server->input.data + used,
                                  server->input.size - used, overdue, is_waiting, server, &request);
        if (size == 0)
            break;
        if (++server->served_since_read == MANY_REQUESTS)
            priority_boost();
        if (!serve(server, &request)) {
            backlog = server->throttled = true;
            break;
        }
        server->throttled &= server->n_running > 0;
        server->inherited -= MIN(server->inherited, size);
        used += size;
    }
    buffer_drop_front(&server->input, used);
    sd_event_source_set_enabled(server->readable, backlog ? SD_EVENT_OFF : SD_EVENT_ON);
    sd_event_source_set_enabled(server->backlog,
                                backlog && !server->throttled ? SD_EVENT_ON : SD_EVENT_OFF);
}

static int on_backlog(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                      void *data)
{
    serve_input(data, clock_now() + TASK_SLICE);
    return 0;
}

static int on_readable(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    StockServer *server = data;
    /* Taking all that there is never cuts a request in two, since each is written at once. */
    size_t size = fifo_count_unread(fd);
    ssize_t count = read(fd, buffer_reserve(&server->input, size), size);

    if (count <= 0)
        return 0;
    server->input.size += (size_t)count;
    server->input_at = clock_now();
    server->served_since_read = 0;
    serve_input(server, server->input_at + TASK_SLICE);
    return 0;
}

/* The watchdog tells a client of a daemon's death only if the client looks before a successor has
 * opened it again. One that did not would wait for ever. */
static void wake_stranded(StockServer *server)
{
    for (size_t i = 0; i < BUFFER_COUNT(&server->stranded, FifoClient); i++) {
        const FifoClient *client = &BUFFER_AT(&server->stranded, FifoClient, i);

        if (client->client_pid && fifo_wake_client(server->address, client))
            log_info("client %d was left waiting by the last daemon", client->client_pid);
    }
    buffer_deinit(&server->stranded);
}

void stock_server_tick(StockServer *server, int64_t now)
{
    if (server->spare < 0)
        server->spare = fcntl(server->requests, F_DUPFD_CLOEXEC, 0);
    if (server->input.size)
        sd_event_source_set_enabled(server->backlog, SD_EVENT_ON);
    if (server->stranded.size && !server->inherited &&
        now - server->service->started_at > WAKE_DELAY)
        wake_stranded(server);
}

void stock_server_identify(const StockServer *server, OwnedFile *requests, OwnedFile *watchdog)
{
    *requests = owned_file_identify(server->address, server->requests);
    *watchdog = owned_file_identify(server->watchdog_path, server->watchdog);
}

static int open_fifos(StockServer *server, char **error)
{
    uid_t owner = server->service->settings->client_uid;
    char leftover[4096];

    if (fifo_is_served(server->address)) {
        *error = xasprintf("address in use by a daemon that takes no lock: %s", server->address);
        return -EADDRINUSE;
    }
    server->requests = fifo_take(server->address, owner, error);
    if (server->requests < 0)
        return server->requests;
    fcntl(server->requests, F_SETPIPE_SZ, FIFO_BYTES);
    /* In this order, each inherited request's client is listed if it still waits; and until the
     * watchdog is open, one that has given up sends nothing new. */
    server->inherited = fifo_count_unread(server->requests);
    fifo_list_clients(server->address, &server->stranded);
    server->watchdog = fifo_take(server->watchdog_path, owner, error);
    if (server->watchdog < 0)
        return server->watchdog;
    /* Clients take any byte in it for our death. */
    while (read(server->watchdog, leftover, sizeof(leftover)) > 0)
        continue;
    if (loop_add_always_ready(&server->backlog, on_backlog, server) >= 0 &&
        sd_event_add_io(loop_event(), &server->readable, server->requests, EPOLLIN, on_readable,
                        server) >= 0)
        return 0;
    *error = xasprintf("cannot watch %s", server->address);
    return -EIO;
}

StockServer *stock_server_new(Service *service, Dialect dialect, Completion *on_quit, void *data,
                              char **error)
{
    StockServer *server = xcalloc(sizeof(*server));

    *server = (StockServer){.service = service,
                            .dialect = dialect,
                            .address = service->settings->address,
                            .watchdog_path = xasprintf("%s.watchdog", service->settings->address),
                            .requests = -1,
                            .watchdog = -1,
                            .spare = -1,
                            .on_quit = on_quit,
                            .data = data};
    if (open_fifos(server, error) == 0)
        return server;
    stock_server_free(server, false);
    return NULL;
}

void stock_server_free(StockServer *server, bool remove_fifos)
{
    if (!server)
        return;
    if (remove_fifos) {
        owned_file_remove(server->address, server->requests);
        owned_file_remove(server->watchdog_path, server->watchdog);
    }
    while (server->unread)
        exchange_free(server->unread);
    sd_event_source_unref(server->backlog);
    closep(&server->spare);
    sd_event_source_unref(server->readable);
    closep(&server->requests);
    closep(&server->watchdog);
    buffer_deinit(&server->input);
    buffer_deinit(&server->stranded);
    free(server->watchdog_path);
    free(server);
}
