/* Builds and prints JSON with Jansson. Running out of memory ends procctl. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* These take over the value. */
void json_put(json_t *object, const char *key, json_t *value);
void json_push(json_t *array, json_t *value);
void json_print(FILE *stream, json_t *value);
void json_print_line(FILE *stream, json_t *value);

/* NULL if the object has no such string. */
const char *string_member(const json_t *object, const char *key);

/* A string. If the bytes are not UTF-8, those beyond ASCII become question marks. */
json_t *json_from_bytes(const char *bytes);

/* An integer, or null if the number is negative. */
json_t *json_from_known(json_int_t number);
