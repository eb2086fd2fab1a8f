/* For programs without an event loop: run the client until one request has ended. */
#include "client/client.h"

#include <errno.h>

static void keep_reply(const procd_reply *reply, void *userdata)
{
    const procd_reply **slot = userdata;

    *slot = procd_reply_ref(reply);
}

/* The request's deadline ends the loop. If a callback frees the client, the slot is filled too. */
static int await_reply(procd_client *client, const procd_reply *const *slot)
{
    while (!*slot)
        (void)procd_client_wait(client, -1);
    return (*slot)->error ? (*slot)->error->code : 0;
}

int procd_call(procd_client *client, procd_request *request, int timeout_ms,
               const procd_reply **ret)
{
    const procd_reply *reply = NULL;
    int r = -EDEADLK;

    if (client->busy)
        procd_request_free(request);
    else
        r = procd_send(client, request, timeout_ms, keep_reply, &reply);
    if (r == 0)
        r = await_reply(client, &reply);
    if (ret)
        *ret = reply;
    else
        procd_reply_unref(reply);
    return r;
}

int procd_spawn_call(procd_client *client, const procd_spawn_options *options, int timeout_ms,
                     const procd_reply **ret)
{
    *ret = NULL;
    if (client->busy)
        return -EDEADLK;

    int r = procd_spawn(client, options, timeout_ms, keep_reply, ret, NULL);
    return r < 0 ? r : await_reply(client, ret);
}
