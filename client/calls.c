/*
 * Requests on their way: written in order, paired with replies, timed out, and sent again.
 *
 * Varlink has no call ids, so the first call in the queue owns the next reply. A call that times
 * out after any of it was written therefore stays in the queue, abandoned, until its reply comes.
 */
#include "client/client.h"
#include "client/decode.h"
#include "client/request.h"

#include <errno.h>
#include <stdlib.h>

#define CALLS_MAX (1 << 20)
/* More than a socket holds: only a server that reads and never answers gets here. */
#define ABANDONED_MAX 65536
/* In case it is the request that brings the daemon down. */
#define DISCONNECTS_MAX 3
#define CALLS_PER_WRITE 256
#define WRITES_PER_ITERATION 16
#define CLEANUP_TIMEOUT_MS 60000

struct call {
    TAILQ_ENTRY(call) link;
    procd_client *client;
    procd_request *request;
    struct reply *reply; /* NULL once abandoned */
    struct spawn *spawn;
    struct timer deadline;
    size_t written;
    size_t paged;         /* bytes of a list that goes on */
    unsigned disconnects; /* after it was written whole */
    bool for_spawn;
};

static bool call_is_written(const struct call *call)
{
    return call->written == call->request->size;
}

static void call_enqueue(struct call *call)
{
    struct calls *calls = &call->client->calls;

    TAILQ_INSERT_TAIL(&calls->queue, call, link);
    calls->count++;
    if (!calls->next_to_write)
        calls->next_to_write = call;
}

static void call_dequeue(struct call *call)
{
    struct calls *calls = &call->client->calls;

    if (calls->next_to_write == call)
        calls->next_to_write = TAILQ_NEXT(call, link);
    TAILQ_REMOVE(&calls->queue, call, link);
    calls->count--;
}

static void reply_hand_over(procd_client *client, struct reply *reply, struct spawn *spawn)
{
    if (spawn)
        procd_spawn_registered(spawn);
    else
        procd_client_deliver(client, reply);
}

/* The one way in which a queued call's reply leaves it. */
static void call_abandon(struct call *call)
{
    if (!call->reply)
        return;
    if (call->reply->visible.error && call->disconnects > 0)
        call->reply->error.in_doubt = true;
    procd_timers_disarm(&call->client->timers, &call->deadline);
    reply_hand_over(call->client, call->reply, call->spawn);
    call->reply = NULL;
    call->client->calls.abandoned++;
}

static void call_end(struct call *call)
{
    call_abandon(call);
    call_dequeue(call);
    call->client->calls.abandoned--;
    procd_request_free(call->request);
    free(call);
}

static void call_set_failure(struct call *call, enum failure failure, int cause, const char *detail)
{
    if (!call->reply)
        return;
    procd_reply_reset(call->reply);
    procd_reply_fail(call->reply, failure, cause, detail);
    call->reply->error.in_doubt = call->written > 0;
}

static void calls_fail_all(procd_client *client, enum failure failure, int cause,
                           const char *detail)
{
    struct call *call;

    while ((call = TAILQ_FIRST(&client->calls.queue))) {
        call_set_failure(call, failure, cause, detail);
        call_end(call);
    }
}

/* Fails the calls that must not run twice, and keeps the rest for the next connection. */
static void calls_disconnect(procd_client *client, bool rest_unread)
{
    struct calls *calls = &client->calls;
    struct call *next;

    procd_channel_close(&calls->channel);
    for (struct call *call = TAILQ_FIRST(&calls->queue); call; call = next) {
        bool in_doubt = call_is_written(call) && !rest_unread;

        next = TAILQ_NEXT(call, link);
        call->disconnects += in_doubt;
        call->written = call->paged = 0;
        if (!call->reply ||
            (in_doubt && (!call->request->repeatable || call->disconnects >= DISCONNECTS_MAX))) {
            call_set_failure(call, FAILURE_DISCONNECTED, 0, NULL);
            call_end(call);
        }
    }
    calls->next_to_write = TAILQ_FIRST(&calls->queue);
    procd_timers_arm(&client->timers, &calls->reconnect,
                     procd_clock_after(procd_channel_back_off(&calls->channel)));
}

static void call_expire(void *context)
{
    struct call *call = context;
    procd_client *client = call->client;
    int cause = -client->calls.connect_error;

    call_set_failure(call, FAILURE_TIMEOUT, cause,
                     cause ? "cannot connect to procd" : "procd does not answer");
    if (call->written == 0)
        call_end(call);
    else
        call_abandon(call);
    if (client->calls.abandoned > ABANDONED_MAX)
        calls_disconnect(client, false);
}

/*
 * Nobody else can have registered a spawn's child. If that was done by a try whose reply was lost,
 * it may be only half done, so start afresh.
 */
static bool call_register_again(struct call *call)
{
    const procd_error *error = call->reply->visible.error;

    if (!call->for_spawn || call->disconnects == 0 || !error || error->code != -EEXIST ||
        ++call->disconnects > DISCONNECTS_MAX)
        return false;
    procd_calls_add_cleanup(call->client, procd_request_unregister(error->id));
    procd_reply_reset(call->reply);
    call_dequeue(call);
    call->written = 0;
    call_enqueue(call);
    return true;
}

static void calls_refuse_all(procd_client *client, const char *text, size_t length)
{
    struct call *call;

    while ((call = TAILQ_FIRST(&client->calls.queue))) {
        if (call->reply)
            procd_reply_decode(call->reply, RESULT_NONE, text, length);
        call_end(call);
    }
}

enum next_step {
    NEXT_READ,
    NEXT_DISCONNECT,
    NEXT_DISCONNECT_UNREAD, /* the daemon has read none of the calls that remain */
};

static enum next_step call_note_page(struct call *call, size_t length)
{
    call->paged += length;
    if (call->paged <= REPLY_BYTES_MAX)
        return call_is_written(call) ? NEXT_READ : NEXT_DISCONNECT;
    call_set_failure(call, FAILURE_BAD_REPLY, 0, "the reply is too large");
    call_end(call);
    return NEXT_DISCONNECT;
}

static enum next_step call_answer(struct call *call, const char *text, size_t length)
{
    procd_client *client = call->client;
    struct reply unwanted = {.callback = NULL};
    struct reply *reply = call->reply ? call->reply : &unwanted;
    enum next_step next = NEXT_READ;

    if (call->paged == 0 || !call->reply)
        procd_reply_reset(reply);
    int r = procd_reply_decode(reply, call->request->result, text, length);
    const procd_error *error = reply->visible.error;

    if (procd_error_is_refusal(error)) {
        calls_refuse_all(client, text, length);
        next = NEXT_DISCONNECT_UNREAD;
    } else if (call->written == 0) {
        procd_reply_reset(reply);
        next = NEXT_DISCONNECT;
    } else if (r > 0) {
        next = call_note_page(call, length);
    } else {
        if (procd_error_ends_reading(error))
            next = NEXT_DISCONNECT_UNREAD;
        else if (r < 0 || !call_is_written(call))
            next = NEXT_DISCONNECT;
        else
            client->calls.channel.retry_ms = 0;
        reply->error.in_doubt = r < 0;
        /* The spawn gave up, and its child is gone. */
        if (!call->reply && call->for_spawn && !error)
            procd_calls_add_cleanup(client, procd_request_unregister(reply->visible.id));
        if (!call->reply || !call_register_again(call))
            call_end(call);
    }
    procd_reply_reset(&unwanted);
    return next;
}

static void calls_read(void *context)
{
    procd_client *client = context;
    struct calls *calls = &client->calls;
    enum next_step next = NEXT_READ;
    int r = procd_channel_read(&calls->channel);
    const char *text;
    size_t length;

    while (next == NEXT_READ && (text = procd_channel_next(&calls->channel, &length))) {
        struct call *call = TAILQ_FIRST(&calls->queue);

        next = call ? call_answer(call, text, length) : NEXT_DISCONNECT;
    }

    struct call *first = TAILQ_FIRST(&calls->queue);
    if (next == NEXT_READ && first && (r == -EMSGSIZE || r == -ENOMEM)) {
        call_set_failure(first, r == -ENOMEM ? FAILURE_OUT_OF_MEMORY : FAILURE_BAD_REPLY, 0,
                         "the reply is too large");
        call_end(first);
    }
    if (next != NEXT_READ || r < 0)
        calls_disconnect(client, next == NEXT_DISCONNECT_UNREAD);
}

static void calls_connect(void *context)
{
    procd_client *client = context;
    struct calls *calls = &client->calls;

    if (!calls->next_to_write)
        return;

    int r = calls->connect_error = procd_client_connect(client, &calls->channel);
    if (r == 0)
        return;
    if (procd_client_should_retry(client, r))
        procd_timers_arm(&client->timers, &calls->reconnect,
                         procd_clock_after(procd_channel_back_off(&calls->channel)));
    else
        calls_fail_all(client, FAILURE_UNREACHABLE, -r, client->path);
}

/* A call whose time is up is about to fail, and must not be started behind its caller's back. */
static size_t calls_gather(const struct calls *calls, struct iovec parts[static CALLS_PER_WRITE])
{
    int64_t now = procd_clock_nsec();
    size_t count = 0;

    for (struct call *call = calls->next_to_write; call && count < CALLS_PER_WRITE;
         call = TAILQ_NEXT(call, link)) {
        if (call->written == 0 && call->deadline.due_nsec <= now)
            break;
        parts[count++] = (struct iovec){
            .iov_base = call->request->text + call->written,
            .iov_len = call->request->size - call->written,
        };
    }
    return count;
}

static void calls_advance(struct calls *calls, size_t bytes)
{
    while (bytes > 0 && calls->next_to_write) {
        struct call *call = calls->next_to_write;
        size_t left = call->request->size - call->written;
        size_t step = bytes < left ? bytes : left;

        call->written += step;
        bytes -= step;
        if (call_is_written(call))
            calls->next_to_write = TAILQ_NEXT(call, link);
    }
}

bool procd_calls_can_write(const procd_client *client)
{
    const struct calls *calls = &client->calls;

    return calls->next_to_write && !calls->channel.full && !calls->reconnect.armed;
}

void procd_calls_write(procd_client *client)
{
    struct calls *calls = &client->calls;
    struct iovec parts[CALLS_PER_WRITE];

    if (calls->channel.fd < 0 && !calls->reconnect.armed)
        calls_connect(client);
    for (int i = 0; i < WRITES_PER_ITERATION && procd_calls_can_write(client); i++) {
        size_t count = calls_gather(calls, parts);

        if (count == 0)
            break;
        calls_advance(calls, procd_channel_write(&calls->channel, parts, count));
    }
}

void procd_calls_init(procd_client *client)
{
    struct calls *calls = &client->calls;

    TAILQ_INIT(&calls->queue);
    calls->reconnect = (struct timer){.fire = calls_connect, .context = client};
    procd_channel_init(&calls->channel, client->epoll_fd, (struct source){calls_read, client});
}

void procd_calls_cancel(procd_client *client)
{
    calls_fail_all(client, FAILURE_CANCELLED, 0, NULL);
    procd_channel_close(&client->calls.channel);
}

int procd_calls_admit(const procd_client *client, int timeout_ms)
{
    if (timeout_ms <= 0)
        return -EINVAL;
    if (client->closed)
        return -ESHUTDOWN;
    return client->calls.count < CALLS_MAX ? 0 : -ENOBUFS;
}

void procd_calls_add(procd_client *client, procd_request *request, struct reply *reply,
                     int64_t due_nsec, struct spawn *spawn)
{
    struct call *call = request && !request->problem ? malloc(sizeof(*call)) : NULL;

    if (!call) {
        if (request && request->problem)
            procd_reply_fail(reply, FAILURE_INVALID_ARGUMENT, 0, request->problem);
        else
            procd_reply_fail(reply, FAILURE_OUT_OF_MEMORY, 0, NULL);
        procd_request_free(request);
        reply_hand_over(client, reply, spawn);
        return;
    }
    *call = (struct call){
        .client = client,
        .request = request,
        .reply = reply,
        .spawn = spawn,
        .for_spawn = spawn != NULL,
        .deadline = {.fire = call_expire, .context = call},
    };
    procd_request_add_deadline(request, due_nsec);
    procd_timers_arm(&client->timers, &call->deadline, due_nsec);
    call_enqueue(call);
    /*
     * Calls behind others wait for the next iteration, and share a write. A spawn's is written at
     * once, because other forks before that iteration could use up its time.
     */
    if (!client->busy && (client->calls.count == 1 || spawn))
        procd_calls_write(client);
}

void procd_calls_add_cleanup(procd_client *client, procd_request *request)
{
    (void)procd_send(client, request, CLEANUP_TIMEOUT_MS, NULL, NULL);
}

int procd_send(procd_client *client, procd_request *request, int timeout_ms,
               procd_callback *callback, void *userdata)
{
    int r = procd_calls_admit(client, timeout_ms);
    struct reply *reply = r == 0 && request ? procd_reply_new(callback, userdata) : NULL;

    if (!reply) {
        procd_request_free(request);
        return r < 0 ? r : -ENOMEM;
    }
    procd_calls_add(client, request, reply, procd_clock_after(timeout_ms), NULL);
    return 0;
}
