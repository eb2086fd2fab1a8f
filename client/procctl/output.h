/* Standard output: its width, its colours, and JSON. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdio.h>

enum emphasis {
    EMPHASIS_NONE,
    EMPHASIS_STRONG,
    EMPHASIS_WARNING,
    EMPHASIS_ALARM,
};

enum color_choice {
    COLOR_AUTO,
    COLOR_ALWAYS,
    COLOR_NEVER,
};

void output_choose_color(enum color_choice choice);
bool output_has_color(void);

/* The terminal's width, or 0 if the output goes elsewhere and no line may be cut. */
size_t output_width(void);

/* Prints text that is already escaped. */
void output_print(const char *text, enum emphasis emphasis);

/* These take over the value. */
void json_put(json_t *object, const char *key, json_t *value);
void json_push(json_t *array, json_t *value);
void json_print(FILE *stream, json_t *value);
void json_print_line(FILE *stream, json_t *value);

/* A string. If the bytes are not UTF-8, those beyond ASCII become question marks. */
json_t *json_from_bytes(const char *bytes);

/* An integer, or null if the number is negative. */
json_t *json_from_known(json_int_t number);
