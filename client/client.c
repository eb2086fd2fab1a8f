/* Fits the client into the application's event loop, with one descriptor and one timeout. */
#include "client/client.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define SOURCES_PER_ITERATION 256

int procd_client_new(const char *socket_path, unsigned flags, procd_client **ret)
{
    if ((flags & ~PROCD_CLIENT_FAIL_FAST) || (socket_path && !*socket_path))
        return -EINVAL;

    procd_client *client = calloc(1, sizeof(*client));
    if (!client)
        return -ENOMEM;
    client->path = socket_path ? strdup(socket_path) : NULL;
    client->epoll_fd = socket_path && !client->path ? -1 : epoll_create1(EPOLL_CLOEXEC);
    if (client->epoll_fd < 0) {
        int r = -errno;

        free(client->path);
        free(client);
        return r;
    }
    client->flags = flags;
    TAILQ_INIT(&client->finished);
    procd_calls_init(client);
    *ret = client;
    return 0;
}

/* The first daemon found is kept: a family's id means nothing to another. */
static int client_search(procd_client *client)
{
    procd_search *search;
    int r = procd_search_new(&search);

    if (r < 0)
        return r;
    if (search->path) {
        client->path = strdup(search->path);
        r = client->path ? 0 : -ENOMEM;
    } else {
        r = search->n_places == 1 ? search->places[0]->error : -ENOENT;
    }
    procd_search_free(search);
    return r;
}

int procd_client_connect(procd_client *client, struct channel *channel)
{
    int r = client->path ? 0 : client_search(client);

    return r < 0 ? r : procd_channel_open(channel, client->path);
}

bool procd_client_should_retry(const procd_client *client, int error)
{
    if (error == -EAGAIN)
        return true;
    return !(client->flags & PROCD_CLIENT_FAIL_FAST) &&
           (error == -ENOENT || error == -ECONNREFUSED || error == -EMFILE || error == -ENFILE);
}

void procd_client_deliver(procd_client *client, struct reply *reply)
{
    TAILQ_INSERT_TAIL(&client->finished, reply, link);
}

/* Callbacks may add replies, take some out, or run all the rest by freeing the client. */
static void client_run_callbacks(procd_client *client)
{
    struct reply *reply;
    size_t count = 0;

    TAILQ_FOREACH (reply, &client->finished, link)
        count++;
    /* Counted, or a callback that keeps sending a bad request would loop for ever. */
    while (count-- > 0 && (reply = TAILQ_FIRST(&client->finished))) {
        TAILQ_REMOVE(&client->finished, reply, link);
        if (reply->callback)
            reply->callback(&reply->visible, reply->userdata);
        procd_reply_unref(&reply->visible);
    }
}

static void client_release(procd_client *client)
{
    procd_watches_free(client);
    close(client->epoll_fd);
    free(client->path);
    free(client);
}

void procd_client_free(procd_client *client)
{
    if (!client || client->closed)
        return;

    bool inside_callback = client->busy;
    struct reply *reply;

    client->closed = client->busy = true;
    TAILQ_FOREACH (reply, &client->finished, link)
        if (reply->watch)
            reply->callback = NULL;
    procd_calls_cancel(client);
    procd_spawns_cancel(client);
    client_run_callbacks(client);
    if (!inside_callback)
        client_release(client);
}

int procd_client_fd(const procd_client *client)
{
    return client->epoll_fd;
}

int procd_client_timeout(const procd_client *client)
{
    if (!TAILQ_EMPTY(&client->finished) || procd_calls_can_write(client))
        return 0;
    return procd_timers_timeout(&client->timers);
}

static int client_iterate(procd_client *client, int timeout_ms)
{
    struct epoll_event events[SOURCES_PER_ITERATION];

    if (client->busy)
        return -EDEADLK;

    int count = epoll_wait(client->epoll_fd, events, SOURCES_PER_ITERATION, timeout_ms);
    int r = count < 0 ? -errno : 0;

    /* Read first: a reply that waited for a slow application has not timed out. */
    client->busy = true;
    for (int i = 0; i < count; i++) {
        struct source *source = events[i].data.ptr;

        source->ready(source->context);
    }
    if (r != -EINTR)
        procd_timers_fire(&client->timers);
    client_run_callbacks(client);
    if (client->closed) {
        client_release(client);
        return -ECANCELED;
    }
    /* Write last: what the callbacks sent goes out together, and what has expired does not. */
    if (r != -EINTR)
        procd_calls_write(client);
    client->busy = false;
    return r;
}

int procd_client_process(procd_client *client)
{
    return client_iterate(client, 0);
}

int procd_client_wait(procd_client *client, int timeout_ms)
{
    int due_ms = procd_client_timeout(client);

    if (due_ms >= 0 && (timeout_ms < 0 || due_ms < timeout_ms))
        timeout_ms = due_ms;
    return client_iterate(client, timeout_ms);
}
