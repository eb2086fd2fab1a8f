#include "procd/frontend/varlink/message.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static bool nests_too_deeply(const char *text)
{
    int depth = 0;

    for (bool quoted = false; *text && depth <= MAX_NESTING; text++) {
        if (quoted && *text == '\\' && text[1])
            text++;
        else if (*text == '"')
            quoted = !quoted;
        else if (!quoted)
            depth += (*text == '{' || *text == '[') - (*text == '}' || *text == ']');
    }
    return depth > MAX_NESTING;
}

static bool take_flag(const json_t *json, const char *name, bool *ret)
{
    const json_t *flag = json_object_get(json, name);

    *ret = json_is_true(flag);
    return !flag || json_is_boolean(flag) || json_is_null(flag);
}

static const char *take_call(Message *message)
{
    message->method = json_string_value(json_object_get(message->json, "method"));
    message->parameters = json_object_get(message->json, "parameters");
    if (json_is_null(message->parameters))
        message->parameters = NULL;
    if (!message->method)
        return "a call is an object with a string called method";
    if (message->parameters && !json_is_object(message->parameters))
        return "parameters is not an object";
    if (!take_flag(message->json, "oneway", &message->oneway) ||
        !take_flag(message->json, "more", &message->more) ||
        !take_flag(message->json, "upgrade", &message->upgrade))
        return "oneway, more or upgrade is not true or false";
    return NULL;
}

int message_parse(const char *bytes, size_t size, Message *ret, json_error_t *reason)
{
    const char *end = size ? memchr(bytes, '\0', MIN(size, MAX_MESSAGE_BYTES + 1)) : NULL;

    *ret = (Message){0};
    if (!end)
        return size > MAX_MESSAGE_BYTES ? -EMSGSIZE : 0;
    if (nests_too_deeply(bytes))
        return -ELOOP;
    ret->json = json_loadb(bytes, (size_t)(end - bytes), JSON_REJECT_DUPLICATES, reason);
    if (!ret->json)
        return -EBADMSG;

    const char *problem = take_call(ret);
    if (!problem)
        return (int)(end - bytes) + 1;
    snprintf(reason->text, sizeof(reason->text), "%s", problem);
    message_deinit(ret);
    return -EBADMSG;
}

void message_deinit(Message *message)
{
    json_decref(message->json);
    *message = (Message){0};
}

static bool has_type(const json_t *value, char type)
{
    switch (type) {
    case 'i':
        return json_is_integer(value);
    case 'b':
        return json_is_boolean(value);
    case 's':
        return json_is_string(value);
    case 'f':
        return json_is_number(value);
    case 'o':
        return json_is_object(value);
    default:
        return json_is_array(value);
    }
}

static const char *next_member(const char *signature)
{
    signature += strcspn(signature, " ");
    return signature + strspn(signature, " ");
}

static bool is_declared(const char *name, const char *signature)
{
    for (; *signature; signature = next_member(signature))
        if (strcspn(signature, ":") == strlen(name) && strncmp(signature, name, strlen(name)) == 0)
            return true;
    return false;
}

const char *message_check(json_t *object, const char *signature)
{
    static char name[32];
    const char *key;
    json_t *value;

    json_object_foreach (object, key, value)
        if (!is_declared(key, signature))
            return key;
    for (; *signature; signature = next_member(signature)) {
        size_t length = strcspn(signature, ":");
        bool optional = signature[length + 1] == '?';

        memcpy(name, signature, length);
        name[length] = '\0';
        value = json_object_get(object, name);
        if (value && !json_is_null(value) ? !has_type(value, signature[length + 1 + optional])
                                          : !optional)
            return name;
    }
    return NULL;
}

static int append_bytes(const char *bytes, size_t size, void *out)
{
    buffer_append(out, bytes, size);
    return 0;
}

void message_append_json(Buffer *out, json_t *json)
{
    json_dump_callback(json, append_bytes, out,
                       JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(12));
    json_decref(json);
}

void message_append_reply(Buffer *out, const char *error, json_t *parameters, bool continues)
{
    buffer_append_text(out, continues ? "{\"continues\":true," : "{");
    if (error) {
        buffer_append_text(out, "\"error\":\"");
        buffer_append_text(out, error);
        buffer_append_text(out, "\",");
    }
    buffer_append_text(out, "\"parameters\":");
    if (parameters)
        message_append_json(out, parameters);
    else
        buffer_append_text(out, "{}");
    buffer_append(out, "}", sizeof("}"));
}
