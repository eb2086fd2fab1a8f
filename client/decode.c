/*
 * Decodes replies by the tables of schema.c. Fields that we do not know are skipped. One that is
 * required and missing spoils the reply, so callers never meet a NULL that the interface rules out.
 */
#include "client/decode.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

static const char *const event_kinds[] = {
    [PROCD_EVENT_DISCONNECTED] = "disconnected",
    [PROCD_EVENT_PRESENT] = "present",
    [PROCD_EVENT_SYNCED] = "synced",
    [PROCD_EVENT_REGISTERED] = "registered",
    [PROCD_EVENT_ROOT_EXITED] = "root_exited",
    [PROCD_EVENT_EMPTY] = "empty",
    [PROCD_EVENT_WATCHER_DIED] = "watcher_died",
    [PROCD_EVENT_SUSPENDED] = "suspended",
    [PROCD_EVENT_CONTINUED] = "continued",
    [PROCD_EVENT_KILLED] = "killed",
    [PROCD_EVENT_LINGERING] = "lingering",
    [PROCD_EVENT_OOM] = "oom",
    [PROCD_EVENT_FINISHED] = "finished",
    [PROCD_EVENT_LOST] = "lost",
    [PROCD_EVENT_OVERFLOW] = "overflow",
    [PROCD_EVENT_FORK] = "fork",
    [PROCD_EVENT_EXIT] = "exit",
};

struct decoder {
    struct reply *reply;
    const char *bad_key; /* the innermost that failed */
};

static int decode_fields(struct decoder *decoder, const struct field *fields, json_t *json,
                         void *structure);

static int decode_int(json_t *json, int64_t *ret)
{
    *ret = json ? json_integer_value(json) : PROCD_UNKNOWN;
    return !json || json_is_integer(json) ? 0 : -EPROTO;
}

static int decode_string(struct decoder *decoder, json_t *json, const char **ret)
{
    if (!json_is_string(json))
        return -EPROTO;
    *ret = procd_reply_copy_string(decoder->reply, json_string_value(json));
    return *ret ? 0 : -ENOMEM;
}

static int decode_object(struct decoder *decoder, const struct schema *schema, json_t *json,
                         void **ret)
{
    if (!json_is_object(json))
        return -EPROTO;
    *ret = procd_reply_allocate(decoder->reply, schema->size);
    return *ret ? decode_fields(decoder, schema->fields, json, *ret) : -ENOMEM;
}

/* An array's room, its NULL included, is a power of two, so that it seldom moves as pages come. */
static size_t room_for(size_t count)
{
    size_t room = 1;

    while (room <= count)
        room *= 2;
    return room;
}

/* Appends to what earlier pages have brought. */
static int decode_objects(struct decoder *decoder, const struct schema *schema, json_t *json,
                          void ***array, size_t *count)
{
    size_t added = json_array_size(json), room = room_for(*count + added);
    int r = 0;

    if (json && !json_is_array(json))
        return -EPROTO;
    if (!*array || room > room_for(*count)) {
        void **larger = procd_reply_allocate(decoder->reply, room * sizeof(*larger));

        if (!larger)
            return -ENOMEM;
        *array = *array ? memcpy(larger, *array, *count * sizeof(*larger)) : larger;
    }
    for (size_t i = 0; i < added && r == 0; i++)
        r = decode_object(decoder, schema, json_array_get(json, i), &(*array)[(*count)++]);
    return r;
}

static int decode_ints(struct decoder *decoder, json_t *json, int64_t **ret, size_t *ret_count)
{
    size_t count = json_array_size(json);
    int r = 0;

    if (!json_is_array(json))
        return -EPROTO;
    *ret = procd_reply_allocate(decoder->reply, count * sizeof(**ret));
    if (!*ret)
        return -ENOMEM;
    for (size_t i = 0; i < count && r == 0; i++)
        r = decode_int(json_array_get(json, i), &(*ret)[i]);
    *ret_count = count;
    return r;
}

static int decode_labels(struct decoder *decoder, json_t *json, procd_label **ret,
                         size_t *ret_count)
{
    const char *key;
    json_t *value;

    if (!json_is_object(json))
        return -EPROTO;
    *ret = procd_reply_allocate(decoder->reply, json_object_size(json) * sizeof(**ret));
    if (!*ret)
        return -ENOMEM;
    json_object_foreach (json, key, value) {
        procd_label *label = &(*ret)[(*ret_count)++];

        label->key = procd_reply_copy_string(decoder->reply, key);
        int r = label->key ? decode_string(decoder, value, &label->value) : -ENOMEM;
        if (r < 0)
            return r;
    }
    return 0;
}

/* json is NULL for a field that is null or left out. */
static int decode_field(struct decoder *decoder, const struct field *field, json_t *json,
                        void *structure)
{
    void *member = (char *)structure + field->offset;
    void *count = (char *)structure + field->count_offset;

    if (!json && field->required)
        return -EPROTO;
    switch (field->type) {
    case FIELD_BOOL:
        *(bool *)member = json_is_true(json);
        return !json || json_is_boolean(json) ? 0 : -EPROTO;
    case FIELD_INT:
        return decode_int(json, member);
    case FIELD_FLOAT:
        *(double *)member = json ? json_number_value(json) : PROCD_UNKNOWN;
        return !json || json_is_number(json) ? 0 : -EPROTO;
    case FIELD_STRING:
        return json ? decode_string(decoder, json, member) : 0;
    case FIELD_OBJECT:
        return json ? decode_object(decoder, field->schema, json, member) : 0;
    case FIELD_OBJECTS:
        return decode_objects(decoder, field->schema, json, member, count);
    case FIELD_INTS:
        return json ? decode_ints(decoder, json, member, count) : 0;
    case FIELD_LABELS:
        return json ? decode_labels(decoder, json, member, count) : 0;
    }
    return -EPROTO;
}

static json_t *member_unless_null(json_t *object, const char *key)
{
    json_t *member = json_object_get(object, key);

    return json_is_null(member) ? NULL : member;
}

static int decode_fields(struct decoder *decoder, const struct field *fields, json_t *json,
                         void *structure)
{
    for (const struct field *field = fields; field->key; field++) {
        int r = decode_field(decoder, field, member_unless_null(json, field->key), structure);

        if (r < 0) {
            if (!decoder->bad_key)
                decoder->bad_key = field->key;
            return r;
        }
    }
    return 0;
}

static int decode_error(struct decoder *decoder, json_t *name, json_t *parameters)
{
    procd_error *error = &decoder->reply->error;

    /* Pages may have come before it. */
    procd_reply_reset(decoder->reply);
    int r = decode_string(decoder, name, &error->name);

    if (r < 0) {
        decoder->bad_key = "error";
        return r;
    }
    r = decode_fields(decoder, procd_schema_error_fields(), parameters, error);
    if (r == 0)
        procd_reply_explain(decoder->reply);
    return r;
}

static void event_set_type(procd_event *event)
{
    for (size_t type = PROCD_EVENT_PRESENT; type < sizeof(event_kinds) / sizeof(*event_kinds);
         type++)
        if (strcmp(event_kinds[type], event->kind) == 0)
            event->type = (procd_event_type)type;
}

static int decode_message(struct decoder *decoder, enum result result, json_t *message)
{
    procd_reply *visible = &decoder->reply->visible;
    json_t *parameters = member_unless_null(message, "parameters");
    json_t *error = member_unless_null(message, "error");
    bool continues = json_is_true(json_object_get(message, "continues"));

    if (!json_is_object(message) || (parameters && !json_is_object(parameters))) {
        decoder->bad_key = "parameters";
        return -EPROTO;
    }
    if (continues && result != RESULT_EVENT && !result_is_list(result)) {
        decoder->bad_key = "continues";
        return -EPROTO;
    }
    if (error)
        return decode_error(decoder, error, parameters);

    int r = decode_fields(decoder, procd_schema_result_fields(result), parameters, visible);
    if (r < 0)
        return r;
    if (visible->event)
        event_set_type((procd_event *)visible->event);
    return continues;
}

int procd_reply_decode(struct reply *reply, enum result result, const char *text, size_t length)
{
    struct decoder decoder = {.reply = reply};
    char detail[64] = "it is not JSON";
    json_t *message = json_loadb(text, length, 0, NULL);
    int r = message ? decode_message(&decoder, result, message) : -EPROTO;

    json_decref(message);
    if (r >= 0)
        return r;

    procd_reply_reset(reply);
    if (decoder.bad_key)
        (void)snprintf(detail, sizeof(detail), "%s is missing or wrong", decoder.bad_key);
    if (r == -ENOMEM)
        procd_reply_fail(reply, FAILURE_OUT_OF_MEMORY, 0, NULL);
    else
        procd_reply_fail(reply, FAILURE_BAD_REPLY, 0, detail);
    return r;
}

int procd_reply_set_disconnected(struct reply *reply)
{
    procd_event *event = procd_reply_allocate(reply, sizeof(*event));
    struct timespec now;

    if (!event)
        return -ENOMEM;
    clock_gettime(CLOCK_REALTIME, &now);
    *event = (procd_event){
        .type = PROCD_EVENT_DISCONNECTED,
        .kind = event_kinds[PROCD_EVENT_DISCONNECTED],
        .time_usec = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000,
        .family_id = PROCD_UNKNOWN,
        .pid = PROCD_UNKNOWN,
        .parent_pid = PROCD_UNKNOWN,
        .exit_code = PROCD_UNKNOWN,
        .exit_signal = PROCD_UNKNOWN,
        .count = PROCD_UNKNOWN,
    };
    reply->visible.event = event;
    return 0;
}
