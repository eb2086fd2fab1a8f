#include "json.h"

#include <ctype.h>
#include <string.h>

#include "util.h"

/* In pure ASCII, a name is as harmless on a terminal as it is to a parser. */
#define JSON_FLAGS (JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15))

void json_put(json_t *object, const char *key, json_t *value)
{
    must(json_object_set_new_nocheck(object, key, value) == 0 ? object : NULL);
}

void json_push(json_t *array, json_t *value)
{
    must(json_array_append_new(array, value) == 0 ? array : NULL);
}

/* A failed write shows in the stream's error flag, which is read when it is closed. */
static void json_write(FILE *stream, json_t *value, size_t flags)
{
    AUTO_FREE char *text = must(json_dumps(must(value), JSON_FLAGS | flags));

    fprintf(stream, "%s\n", text);
    json_decref(value);
}

void json_print(FILE *stream, json_t *value)
{
    json_write(stream, value, JSON_INDENT(2));
}

void json_print_line(FILE *stream, json_t *value)
{
    json_write(stream, value, JSON_COMPACT);
}

const char *string_member(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

json_t *json_from_bytes(const char *bytes)
{
    if (!bytes)
        return json_null();

    json_t *string = json_string(bytes);
    if (string)
        return string;

    AUTO_FREE char *copy = must(strdup(bytes));
    for (char *c = copy; *c; c++)
        if (!isascii((unsigned char)*c))
            *c = '?';
    return must(json_string(copy));
}

json_t *json_from_known(json_int_t number)
{
    return number < 0 ? json_null() : json_integer(number);
}
