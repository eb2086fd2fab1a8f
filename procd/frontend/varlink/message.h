/* Varlink calls, from bytes to JSON, and replies back. No system calls. */
#pragma once

#include <jansson.h>

#include "procd/base/buffer.h"
#include "procd/base/util.h"

#define MAX_MESSAGE_BYTES (64 * 1024)
#define MAX_NESTING 16

typedef struct {
    /* It owns the other two. */
    json_t *json;
    const char *method;
    /* NULL if there are none. */
    json_t *parameters;
    bool oneway, more, upgrade;
} Message;

/* Returns the size of the first message with its NUL, or 0 if that has yet to come. Fails with
 * EMSGSIZE, ELOOP (nested too deeply), or EBADMSG and a reason. */
int message_parse(const char *bytes, size_t size, Message *ret, json_error_t *reason);
void message_deinit(Message *message);

/* signature is like "id:i name:?s": i for an integer, b, s, f for any number, o for an object and
 * a for an array. Returns the name of a member that is missing, unknown or wrong, or NULL. The
 * name lasts until the next call. */
const char *message_check(json_t *object, const char *signature);

/* Each of these takes the reference to the JSON. */
void message_append_json(Buffer *out, json_t *json);
/* error and parameters may be NULL. */
void message_append_reply(Buffer *out, const char *error, json_t *parameters, bool continues);
