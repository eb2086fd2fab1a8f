/* The library's decoding of one reply, as each kind of result in turn. */
#include "fuzz.h"

#include "client/decode.h"

/* Volatile, so that the strings are really read. */
static volatile size_t bytes_seen;

static void visit(const struct field *fields, const char *structure);

static void visit_pointer(const struct field *field, const void *pointer, size_t count)
{
    const procd_label *labels = pointer;
    const char *const *objects = pointer;

    if (field->type == FIELD_STRING)
        bytes_seen += strlen(pointer);
    if (field->type == FIELD_OBJECT)
        visit(field->schema->fields, pointer);
    for (size_t i = 0; field->type == FIELD_LABELS && i < count; i++)
        REQUIRE(labels[i].key && labels[i].value);
    for (size_t i = 0; field->type == FIELD_OBJECTS && i < count; i++)
        visit(field->schema->fields, objects[i]);
    if (field->type == FIELD_OBJECTS)
        REQUIRE(!objects[count]);
}

/* Follows every pointer that a caller may follow without checking. */
static void visit(const struct field *fields, const char *structure)
{
    REQUIRE(structure);
    for (const struct field *field = fields; field->key; field++) {
        const void *pointer;
        size_t count;

        if (field->type == FIELD_BOOL || field->type == FIELD_INT || field->type == FIELD_FLOAT)
            continue;
        memcpy(&pointer, structure + field->offset, sizeof(pointer));
        memcpy(&count, structure + field->count_offset, sizeof(count));
        REQUIRE(pointer || !field->required);
        if (pointer)
            visit_pointer(field, pointer, count);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (enum result result = 0; result < RESULT_COUNT; result++) {
        struct reply *reply = procd_reply_new(NULL, NULL);
        int r = procd_reply_decode(reply, result, (const char *)data, size);
        const procd_error *error = reply->visible.error;

        if (error) {
            REQUIRE(r <= 0 && error->code < 0 && error->name && error->message);
            visit(procd_schema_error_fields(), (const char *)error);
        } else {
            REQUIRE(r == 0 || (r == 1 && result == RESULT_EVENT));
            visit(procd_schema_result_fields(result), (const char *)&reply->visible);
        }
        procd_reply_unref(&reply->visible);
    }
    return 0;
}
