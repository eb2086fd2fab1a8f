/* Describes how the JSON objects of the protocol map onto the public structures. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum field_type {
    FIELD_BOOL,
    FIELD_INT,
    FIELD_FLOAT,
    FIELD_STRING,
    FIELD_OBJECT,
    FIELD_OBJECTS,
    FIELD_INTS,
    FIELD_LABELS,
};

struct field {
    const char *key;
    enum field_type type;
    bool required;
    size_t offset;
    size_t count_offset;         /* of an array */
    const struct schema *schema; /* of an object, or of an array's objects */
};

struct schema {
    size_t size;
    const struct field *fields; /* the last has no key */
};

/* Which members of a procd_reply a method fills. */
enum result {
    RESULT_NONE,
    RESULT_ID,
    RESULT_GID,
    RESULT_REGISTRATION,
    RESULT_FAMILY,
    RESULT_FAMILIES,
    RESULT_USAGE,
    RESULT_USAGES,
    RESULT_PROCESSES,
    RESULT_STATUS,
    RESULT_EVENT,
    RESULT_COUNT,
};

/* Such a result may come in several replies, whose arrays add up. */
static inline bool result_is_list(enum result result)
{
    return result == RESULT_FAMILIES || result == RESULT_USAGES || result == RESULT_PROCESSES;
}

const struct field *procd_schema_result_fields(enum result result);
const struct field *procd_schema_error_fields(void);
