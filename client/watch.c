/* A stream of events on a connection of its own, asked for again whenever that is lost. */
#include "client/client.h"
#include "client/decode.h"
#include "client/request.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct procd_watch {
    LIST_ENTRY(procd_watch) link;
    procd_client *client;
    procd_request *request;
    struct channel channel;
    struct timer reconnect;
    /* Set aside for the error that ends the watch, which may be a lack of memory. */
    struct reply *last_reply;
    bool established; /* it has had an event, so a daemon is worth waiting for */
    bool live;        /* it has had one on this connection */
};

static void watch_deliver(procd_watch *watch, struct reply *reply)
{
    reply->watch = watch;
    procd_client_deliver(watch->client, reply);
}

static void watch_stop(procd_watch *watch)
{
    procd_channel_close(&watch->channel);
    procd_timers_disarm(&watch->client->timers, &watch->reconnect);
}

static void watch_fail(procd_watch *watch, enum failure failure, int cause, const char *detail)
{
    watch_stop(watch);
    procd_reply_fail(watch->last_reply, failure, cause, detail);
    procd_reply_ref(&watch->last_reply->visible);
    watch_deliver(watch, watch->last_reply);
}

static struct reply *watch_new_reply(const procd_watch *watch)
{
    return procd_reply_new(watch->last_reply->callback, watch->last_reply->userdata);
}

static void watch_renew(procd_watch *watch)
{
    procd_channel_close(&watch->channel);
    procd_timers_arm(&watch->client->timers, &watch->reconnect,
                     procd_clock_after(procd_channel_back_off(&watch->channel)));
    if (!watch->live)
        return;
    watch->live = false;

    struct reply *reply = watch_new_reply(watch);
    if (reply && procd_reply_set_disconnected(reply) == 0) {
        watch_deliver(watch, reply);
    } else {
        procd_reply_unref((procd_reply *)reply);
        watch_fail(watch, FAILURE_OUT_OF_MEMORY, 0, NULL);
    }
}

static void watch_receive(procd_watch *watch, const char *text, size_t length)
{
    struct reply *reply = watch_new_reply(watch);

    if (!reply) {
        watch_fail(watch, FAILURE_OUT_OF_MEMORY, 0, NULL);
        return;
    }

    int continues = procd_reply_decode(reply, RESULT_EVENT, text, length);
    const procd_error *error = reply->visible.error;

    if (watch->established && procd_error_is_refusal(error)) {
        procd_reply_unref(&reply->visible);
        watch_renew(watch);
        return;
    }
    watch_deliver(watch, reply);
    if (error) {
        watch_stop(watch);
        return;
    }
    watch->established = watch->live = true;
    if (continues)
        watch->channel.retry_ms = 0;
    else
        watch_renew(watch);
}

static void watch_read(void *context)
{
    procd_watch *watch = context;
    int r = procd_channel_read(&watch->channel);
    const char *text;
    size_t length;

    while ((text = procd_channel_next(&watch->channel, &length)))
        watch_receive(watch, text, length);
    if (r == 0 || watch->channel.fd < 0)
        return;
    if (r == -ECONNRESET)
        watch_renew(watch);
    else
        watch_fail(watch, r == -ENOMEM ? FAILURE_OUT_OF_MEMORY : FAILURE_BAD_REPLY, 0,
                   "an event is too large");
}

static void watch_connect(void *context)
{
    procd_watch *watch = context;
    struct iovec call = {.iov_base = watch->request->text, .iov_len = watch->request->size};
    int r = procd_client_connect(watch->client, &watch->channel);

    /* A new socket takes so short a call whole, unless the daemon has already hung up. */
    if (r == 0)
        procd_channel_write(&watch->channel, &call, 1);
    else if (watch->established || procd_client_should_retry(watch->client, r))
        watch_renew(watch);
    else
        watch_fail(watch, FAILURE_UNREACHABLE, -r, watch->client->path);
}

int procd_watch_new(procd_client *client, int64_t id, unsigned flags, procd_callback *callback,
                    void *userdata, procd_watch **ret)
{
    if (client->closed)
        return -ESHUTDOWN;

    procd_watch *watch = calloc(1, sizeof(*watch));
    if (!watch)
        return -ENOMEM;
    LIST_INSERT_HEAD(&client->watches, watch, link);
    watch->client = client;
    watch->request = procd_request_watch(id, flags);
    watch->last_reply = procd_reply_new(callback, userdata);
    watch->reconnect = (struct timer){.fire = watch_connect, .context = watch};
    procd_channel_init(&watch->channel, client->epoll_fd, (struct source){watch_read, watch});

    if (!watch->request || !watch->last_reply || watch->request->problem) {
        int r = watch->request && watch->request->problem ? -EINVAL : -ENOMEM;

        procd_watch_free(watch);
        return r;
    }
    watch_connect(watch);
    if (ret)
        *ret = watch;
    return 0;
}

void procd_watch_free(procd_watch *watch)
{
    struct reply *reply;

    if (!watch)
        return;
    TAILQ_FOREACH (reply, &watch->client->finished, link)
        if (reply->watch == watch)
            reply->callback = NULL;
    watch_stop(watch);
    LIST_REMOVE(watch, link);
    procd_reply_unref((procd_reply *)watch->last_reply);
    procd_request_free(watch->request);
    free(watch);
}

void procd_watches_free(procd_client *client)
{
    while (!LIST_EMPTY(&client->watches))
        procd_watch_free(LIST_FIRST(&client->watches));
}

void procd_watches_close_in_child(const procd_client *client)
{
    const procd_watch *watch;

    LIST_FOREACH (watch, &client->watches, link)
        if (watch->channel.fd >= 0)
            close(watch->channel.fd);
}
