/* The life of a reply. All that it points to lies in a few chunks, which are freed with it. */
#include "client/reply.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#define CHUNK_BYTES_MIN 256
#define CHUNK_BYTES_MAX 65536

struct chunk {
    struct chunk *next;
    size_t size;
    size_t used;
    alignas(int64_t) char bytes[];
};

struct reply *procd_reply_new(procd_callback *callback, void *userdata)
{
    struct reply *reply = calloc(1, sizeof(*reply));

    if (!reply)
        return NULL;
    atomic_init(&reply->references, 1);
    reply->callback = callback;
    reply->userdata = userdata;
    procd_reply_reset(reply);
    return reply;
}

void procd_reply_reset(struct reply *reply)
{
    while (reply->chunks) {
        struct chunk *chunk = reply->chunks;

        reply->chunks = chunk->next;
        free(chunk);
    }
    reply->visible = (procd_reply){.id = PROCD_UNKNOWN, .pid = PROCD_UNKNOWN, .gid = PROCD_UNKNOWN};
    reply->error =
        (procd_error){.maximum = PROCD_UNKNOWN, .pid = PROCD_UNKNOWN, .id = PROCD_UNKNOWN};
}

void *procd_reply_allocate(struct reply *reply, size_t size)
{
    struct chunk *chunk = reply->chunks;

    size = (size + alignof(int64_t) - 1) / alignof(int64_t) * alignof(int64_t);
    if (!chunk || chunk->size - chunk->used < size) {
        size_t chunk_size = chunk ? 2 * chunk->size : CHUNK_BYTES_MIN;

        if (chunk_size > CHUNK_BYTES_MAX)
            chunk_size = CHUNK_BYTES_MAX;
        if (chunk_size < size)
            chunk_size = size;
        chunk = malloc(sizeof(*chunk) + chunk_size);
        if (!chunk)
            return NULL;
        *chunk = (struct chunk){.next = reply->chunks, .size = chunk_size};
        reply->chunks = chunk;
    }
    chunk->used += size;
    return memset(chunk->bytes + chunk->used - size, 0, size);
}

char *procd_reply_copy_string(struct reply *reply, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = procd_reply_allocate(reply, size);

    return copy ? memcpy(copy, text, size) : NULL;
}

const procd_reply *procd_reply_ref(const procd_reply *reply)
{
    if (reply)
        atomic_fetch_add(&((struct reply *)reply)->references, 1);
    return reply;
}

void procd_reply_unref(const procd_reply *reply)
{
    struct reply *whole = (struct reply *)reply;

    if (!whole || atomic_fetch_sub(&whole->references, 1) > 1)
        return;
    procd_reply_reset(whole);
    free(whole);
}

const char *procd_family_label(const procd_family *family, const char *key)
{
    for (size_t i = 0; i < family->n_labels; i++)
        if (strcmp(family->labels[i].key, key) == 0)
            return family->labels[i].value;
    return NULL;
}
