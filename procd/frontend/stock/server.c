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
/* A request that was under way when so many servers failed may be the cause, and is refused. */
#define MAX_FAILURES 8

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
    Journal *journal;
    /* How many of its bytes, and of its entries, have been dealt with. */
    size_t used, n_entries;
    /* When it began to serve, and when it last read; or 0. */
    int64_t began, input_at;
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
    if (exchange->command == STOCK_DUMP && !exchange->service->stopping)
        exchange->server->journal->open_dumps--;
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

static void send_reply(StockServer *server, Exchange *exchange)
{
    JournalEntry *entry = exchange->entry;

    /* A dump needs its room. If it is cut short, the next server wakes its client. */
    journal_begin_reply(entry, exchange->command == STOCK_DUMP ? -1 : exchange->fd);
    if (exchange->fd >= 0 && exchange_write(exchange))
        keep_unread(server, exchange);
    else
        exchange_free(exchange);
    entry->state = ENTRY_DONE;
}

static void forget_answered(StockServer *server)
{
    if (server->n_running || server->used < server->journal->size || server->service->stopping)
        return;
    journal_clear(server->journal);
    server->used = server->n_entries = 0;
}

static void on_committed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Exchange *exchange = data;
    StockServer *server = exchange->server;
    bool quit = exchange->command == STOCK_QUIT;

    latency_record(&health.stock, exchange->began);
    /* What was cut short by the server's end is left for the next. */
    if (server->service->stopping)
        exchange_free(exchange);
    else
        send_reply(server, exchange);
    server->n_running--;
    forget_answered(server);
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

/* Enters the request in the journal, unless an earlier server has. */
static JournalEntry *take_entry(StockServer *server, size_t size)
{
    Journal *journal = server->journal;
    JournalEntry *entry = &journal->entries[server->n_entries++];

    server->used += size;
    server->inherited -= MIN(server->inherited, size);
    if (server->n_entries > journal->n_entries) {
        *entry = (JournalEntry){(uint32_t)server->used, .state = ENTRY_STARTED};
        journal->n_entries++;
    }
    return entry;
}

/* Returns false if the request has to wait for a descriptor. */
static bool serve(StockServer *server, StockRequest *request, size_t size)
{
    Service *service = server->service;
    int fd = open_reply(server, request);
    bool is_inherited = server->inherited > 0;
    bool is_repeat = server->n_entries < server->journal->n_entries;

    if (is_shortage(fd))
        return false;
    JournalEntry *entry = take_entry(server, size);
    if (entry->state == ENTRY_REPLYING && !journal_awaits_reply(fd)) {
        entry->state = ENTRY_DONE;
        closep(&fd);
        return true;
    }
    if (is_repeat && supervision->last_failed && entry->failures < MAX_FAILURES)
        entry->failures++;
    if (entry->failures == MAX_FAILURES) {
        request->refusal = STATUS_PROCESS_NOT_FOUND;
        log_error("%s from client %d is refused, since %d servers have crashed or hung over it",
                  stock_command_name(request->command), request->client_pid, MAX_FAILURES);
    } else if (request->refusal || fd == -EINVAL) {
        health.bad_requests++;
        log_warning("bad request (%s) from client %d: %s", stock_command_name(request->command),
                    request->client_pid,
                    request->refusal ? "malformed or cut short" : "its reply path is not a FIFO");
    }
    /* A client that gave up on our predecessor has failed its spawn, or has shut down. */
    if (fd < 0 && is_inherited &&
        (request->command == STOCK_QUIT || request->command == STOCK_REGISTER_SUBFAMILY)) {
        entry->state = ENTRY_DONE;
        return true;
    }

    Exchange *exchange = xcalloc(sizeof(*exchange));
    *exchange = (Exchange){.service = service,
                           .dialect = server->dialect,
                           .command = request->command,
                           .is_repeat = is_repeat,
                           .server = server,
                           .entry = entry,
                           .fd = fd,
                           .began = server->input_at};
    server->n_running++;
    server->journal->open_dumps += request->command == STOCK_DUMP;
    server->throttled = fd >= descriptor_limit() - DESCRIPTOR_MARGIN;
    service_sync(service);
    exchange_run(exchange, request);
    completions_run();
    return true;
}

/* Returns the size of the next request that needs an answer, or 0. */
static size_t find_request(StockServer *server, bool overdue, StockRequest *ret)
{
    const Journal *journal = server->journal;
    const JournalEntry *entry = &journal->entries[server->n_entries];

    for (; server->n_entries < journal->n_entries && entry->state == ENTRY_DONE; entry++)
        take_entry(server, entry->end - server->used);
    bool is_entered = server->n_entries < journal->n_entries;
    size_t size = (is_entered ? entry->end : journal->size) - server->used;
    if (size == 0)
        return 0;
    size_t framed = stock_frame(server->dialect, journal->bytes + server->used, size,
                                overdue || is_entered, is_waiting, server, ret);
    return is_entered ? size : framed;
}

/* Only we read the FIFO, so if it is empty now it has been empty since the last read. */
static bool is_overdue(const StockServer *server)
{
    if (clock_now() - server->input_at <= FRAGMENT_TIMEOUT)
        return false;
    size_t unread = fifo_count_unread(server->requests);
    return unread == 0 || !journal_has_room(server->journal, unread);
}

static void serve_input(StockServer *server, int64_t until)
{
    bool overdue = is_overdue(server), backlog = false;

    server->throttled &= server->n_running > 0;
    while (server->used < server->journal->size) {
        StockRequest request;

        backlog = server->throttled || clock_now() >= until;
        size_t size = backlog ? 0 : find_request(server, overdue, &request);
        if (size == 0)
            break;
        if (++server->served_since_read == MANY_REQUESTS)
            priority_boost();
        if (!serve(server, &request, size)) {
            backlog = server->throttled = true;
            break;
        }
        server->throttled &= server->n_running > 0;
    }
    forget_answered(server);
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

static int on_readable(sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    StockServer *server = data;
    /* Taking all that there is never cuts a request in two, since each is written at once. */
    size_t size = MIN(fifo_count_unread(fd), FIFO_BYTES);

    if (!journal_has_room(server->journal, size)) {
        server->throttled = true;
        return sd_event_source_set_enabled(source, SD_EVENT_OFF);
    }
    journal_read(server->journal, fd, size);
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
    if (server->input_at && server->used < server->journal->size)
        sd_event_source_set_enabled(server->backlog, SD_EVENT_ON);
    if (server->stranded.size && !server->inherited && server->began &&
        now - server->began > WAKE_DELAY)
        wake_stranded(server);
}

void stock_server_identify(const StockServer *server, OwnedFile *requests, OwnedFile *watchdog)
{
    *requests = owned_file_identify(server->address, server->requests);
    *watchdog = owned_file_identify(server->watchdog_path, server->watchdog);
}

void stock_server_begin(void *data, int error, UNUSED const char *reason)
{
    StockServer *server = data;

    if (error)
        return;
    server->began = server->input_at = clock_now();
    sd_event_source_set_enabled(server->backlog, SD_EVENT_ON);
}

/* procctl switch holds the FIFOs until we have them. */
static bool is_handed_over(const StockServer *server)
{
    return server->service->handover.size > 0;
}

static int open_fifos(StockServer *server, char **error)
{
    uid_t owner = server->service->settings->client_uid;
    char leftover[4096];
    /* The supervisor has held the FIFOs, so no client has given up. */
    bool has_continuity = supervision_is_successor() && fifo_has_reader(server->address);

    if (!has_continuity && !is_handed_over(server) && fifo_is_served(server->address)) {
        *error = xasprintf("address in use by a daemon that takes no lock: %s", server->address);
        return -EADDRINUSE;
    }
    server->requests = fifo_take(server->address, owner, error);
    if (server->requests < 0)
        return server->requests;
    fcntl(server->requests, F_SETPIPE_SZ, FIFO_BYTES);
    /* In this order, each inherited request's client is listed if it still waits; and until the
     * watchdog is open, one that has given up sends nothing new. */
    server->inherited = has_continuity ? 0 : fifo_count_unread(server->requests);
    if (!has_continuity || server->journal->open_dumps)
        fifo_list_clients(server->address, &server->stranded);
    server->journal->open_dumps = 0;
    journal_resume(server->journal, has_continuity);
    server->watchdog = fifo_take(server->watchdog_path, owner, error);
    if (server->watchdog < 0)
        return server->watchdog;
    /* Clients take any byte in it for our death. */
    while (read(server->watchdog, leftover, sizeof(leftover)) > 0)
        continue;
    if (loop_add_always_ready(&server->backlog, on_backlog, server) >= 0 &&
        sd_event_add_io(loop_event(), &server->readable, server->requests, EPOLLIN, on_readable,
                        server) >= 0)
        return sd_event_source_set_enabled(server->readable, SD_EVENT_OFF);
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
                            .journal = &supervision->journal,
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
    buffer_deinit(&server->stranded);
    free(server->watchdog_path);
    free(server);
}
