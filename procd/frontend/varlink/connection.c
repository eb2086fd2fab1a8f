#include "procd/frontend/varlink/connection.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "procd/frontend/varlink/peer.h"
#include "procd/frontend/varlink/render.h"

#define READ_BYTES (16 * 1024)
/* Of a list for a caller who takes several replies, and decodes one while the next is made. */
#define PAGE_ITEMS 32

size_t connection_queue_limit(const Connection *connection)
{
    return connection->privileged ? MAX_QUEUED_BYTES : MAX_QUEUED_BYTES_UNPRIVILEGED;
}

/* A watch's held events do not count: they must not keep its first replies from being made. */
static bool output_is_full(const Connection *connection)
{
    return connection->output.size - connection->output_sent >= connection_queue_limit(connection);
}

size_t connection_queued(const Connection *connection)
{
    return connection->output.size - connection->output_sent + connection->watch.held.size;
}

void connection_wake(Connection *connection)
{
    if (!connection->stepping)
        task_wake(&connection->task);
}

static void call_deinit(Call *call)
{
    message_deinit(&call->message);
    buffer_deinit(&call->items);
    json_decref(call->result);
    free(call->history);
    call->history = NULL;
    call->result = NULL;
    call->list_item = NULL;
}

static void call_end(Call *call)
{
    Connection *connection = call->connection;

    latency_record(&health.native, connection->input_at);
    call_deinit(call);
    connection->busy = false;
    connection_wake(connection);
}

static void flush(Connection *connection)
{
    Buffer *output = &connection->output;

    while (!connection->broken && connection->output_sent < output->size) {
        ssize_t count = send(connection->fd, output->data + connection->output_sent,
                             output->size - connection->output_sent, MSG_DONTWAIT | MSG_NOSIGNAL);

        if (count < 0 && errno == EAGAIN)
            break;
        connection->broken = count < 0;
        connection->output_sent += (size_t)MAX(count, 0);
    }
    if (connection->broken || connection->output_sent == output->size) {
        buffer_deinit(output);
        connection->output_sent = 0;
    } else if (connection->output_sent > output->size / 2) {
        buffer_drop_front(output, connection->output_sent);
        connection->output_sent = 0;
    }
}

void call_fail(Call *call, const char *error, json_t *parameters)
{
    /* A call that the daemon's end cut short gets no answer, and the client sees the hang-up. */
    if (call->message.oneway || call->service->stopping)
        json_decref(parameters);
    else
        message_append_reply(&call->connection->output, error, parameters, false);
    if (!call->connection->stepping)
        flush(call->connection);
    call_end(call);
}

static void begin_page(Call *call)
{
    Buffer *output = &call->connection->output;

    buffer_append_text(output, "{\"parameters\":{\"");
    buffer_append_text(output, call->list_name);
    buffer_append_text(output, "\":[");
    call->n_listed = 0;
}

static void append_item(Call *call, json_t *item)
{
    static const char PAGE_END[] = "]},\"continues\":true}";
    Buffer *output = &call->connection->output;

    if (call->message.more && call->n_listed == PAGE_ITEMS) {
        buffer_append(output, PAGE_END, sizeof(PAGE_END));
        begin_page(call);
    }
    buffer_append_text(output, call->n_listed++ ? "," : "");
    message_append_json(output, item);
}

void call_list(Call *call, const char *name, ListItem *item, size_t count)
{
    if (call->message.oneway || call->service->stopping) {
        call_fail(call, NULL, NULL);
        return;
    }
    call->list_name = name;
    if (name)
        begin_page(call);
    call_list_more(call, item, count);
}

void call_list_more(Call *call, ListItem *item, size_t count)
{
    call->list_item = item;
    call->n_items = count;
    call->next_item = 0;
    connection_wake(call->connection);
}

static void list_one(Connection *connection)
{
    Call *call = &connection->call;
    Buffer *output = &connection->output;
    bool streaming = connection->watch.group;

    if (call->next_item == call->n_items && streaming) {
        call_deinit(call);
    } else if (call->next_item == call->n_items && call->list_more && call->list_more(call)) {
        call->list_item = NULL;
    } else if (call->next_item == call->n_items) {
        buffer_append_text(output, call->result ? "],\"incomplete\":" : "]");
        if (call->result)
            message_append_json(output, json_incref(call->result));
        buffer_append(output, "}}", sizeof("}}"));
        call_end(call);
    } else {
        json_t *item = call->list_item(call, call->next_item++);

        if (item && streaming)
            message_append_reply(output, NULL, item, true);
        else if (item)
            append_item(call, item);
    }
}

/* Nothing more is read, and the connection ends once this has been sent. */
static void hang_up(Connection *connection, const char *error, json_t *parameters)
{
    health.bad_requests++;
    watch_end(connection);
    call_deinit(&connection->call);
    message_append_reply(&connection->output, error, parameters, false);
    connection->exhausted = true;
    connection->busy = false;
    connection->input.size = 0;
}

/* Returns how much of the input it used. */
static size_t start_call(Connection *connection, size_t offset)
{
    Message message;
    json_error_t reason;
    int size = message_parse(connection->input.data + offset, connection->input.size - offset,
                             &message, &reason);

    if (size == -EMSGSIZE)
        hang_up(connection, INTERFACE ".LimitExceeded",
                render_limit("message_bytes", MAX_MESSAGE_BYTES));
    else if (size == -ELOOP)
        hang_up(connection, INTERFACE ".LimitExceeded", render_limit("nesting", MAX_NESTING));
    else if (size < 0)
        hang_up(connection, INTERFACE ".BadMessage",
                json_pack("{so}", "reason", render_text(reason.text)));
    if (size <= 0)
        return 0;
    connection->busy = true;
    connection->call = (Call){.service = connection->server->service,
                              .connection = connection,
                              .message = message,
                              .caller = connection->privileged ? 0 : connection->uid};
    connection->server->dispatch(&connection->call);
    completions_run();
    return (size_t)size;
}

/* Returns whether it stopped for lack of time or of room in the queue. */
static bool work(Connection *connection, int64_t until)
{
    size_t used = 0;
    bool interrupted = false;

    for (bool first = true;
         connection->call.list_item || (!connection->busy && used < connection->input.size);
         first = false) {
        interrupted = (!first && clock_now() >= until) || output_is_full(connection);
        if (interrupted)
            break;
        if (connection->call.list_item) {
            list_one(connection);
            continue;
        }
        size_t size = start_call(connection, used);
        if (size == 0)
            break;
        used += size;
    }
    if (used >= connection->input.size)
        buffer_deinit(&connection->input);
    else
        buffer_drop_front(&connection->input, used);
    return interrupted;
}

static int connection_watch(Connection *connection, uint32_t events)
{
    VarlinkServer *server = connection->server;

    return epoll_set_watch(connection->privileged ? &server->privileged : &server->unprivileged,
                           connection->fd, connection, &connection->watched, events);
}

static void choose_events(Connection *connection, bool interrupted)
{
    /* Behind a watch nothing is ever served, so there the input has to be refused. */
    bool wants_input = connection->watch.group || !(connection->busy || interrupted) ||
                       connection->input.size == 0;
    uint32_t events = (wants_input && !connection->exhausted ? EPOLLIN : 0) |
                      (connection->output.size ? EPOLLOUT : 0);

    /* A hang-up is reported whether it is asked for or not, so once is enough. */
    connection_watch(connection, events | (connection->broken ? 0 : EPOLLHUP));
}

static void connection_step(void *data, int64_t until)
{
    Connection *connection = data;
    Service *service = connection->server->service;

    connection->stepping = true;
    if (connection->input.size && !connection->busy)
        service_sync(service);
    if (connection->watch.group && connection->input.size > connection_queue_limit(connection))
        hang_up(connection, INTERFACE ".LimitExceeded",
                render_limit("queued_bytes", (int64_t)connection_queue_limit(connection)));
    bool interrupted = work(connection, until);
    flush(connection);
    if (connection->watch.group && !connection->call.list_item) {
        watch_resume(connection);
        flush(connection);
    }
    connection->stepping = false;

    bool served = !connection->busy && !interrupted && !connection->output.size;
    if ((connection->exhausted && served) || (connection->broken && connection->watch.group)) {
        connection_free(connection);
        return;
    }
    if (interrupted && !output_is_full(connection))
        connection_wake(connection);
    choose_events(connection, interrupted);
}

void connection_ready(void *member, uint32_t events)
{
    static char bytes[READ_BYTES];
    Connection *connection = member;

    /* Calls that came before a hang-up are still carried out. */
    connection->broken |= events & (EPOLLHUP | EPOLLERR);
    if (connection->watched & EPOLLIN && events & ~(uint32_t)EPOLLOUT) {
        ssize_t count = peer_receive(connection->fd, bytes, sizeof(bytes), &connection->sender);

        connection->exhausted = count == 0 || (count < 0 && errno != EAGAIN);
        buffer_append(&connection->input, bytes, (size_t)MAX(count, 0));
        if (!connection->busy)
            connection->input_at = clock_now();
    }
    if (!task_start(&connection->task))
        connection_watch(connection, 0);
}

void connection_new(VarlinkServer *server, int fd, uid_t uid, bool privileged)
{
    Connection *connection = xcalloc(sizeof(*connection));

    connection->server = server;
    connection->fd = fd;
    connection->uid = uid;
    connection->privileged = privileged;
    connection->task =
        (Task){.step = connection_step, .data = connection, .user = privileged ? 0 : uid};
    DL_APPEND(server->connections, connection);
    server->n_connections++;
    if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)) < 0 ||
        connection_watch(connection, EPOLLIN | EPOLLHUP) < 0)
        connection_free(connection);
}

void connection_free(Connection *connection)
{
    VarlinkServer *server = connection->server;

    watch_end(connection);
    call_deinit(&connection->call);
    task_cancel(&connection->task);
    connection_watch(connection, 0);
    close(connection->fd);
    buffer_deinit(&connection->input);
    buffer_deinit(&connection->output);
    DL_DELETE(server->connections, connection);
    server->n_connections--;
    free(connection);
}
