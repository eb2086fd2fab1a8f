/*
 * Values as people type them, in settings and on procctl's command line. Letter case, blanks and
 * the locale play no part. A parser fails with -EINVAL, and gives INT64_MAX for any larger number.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    /* With blanks between them. */
    const char *spellings;
    int64_t scale;
} ValueUnit;

/* Returns a copy without the blanks or the quotes around it. */
char *value_trim(const char *text);
/* Whether the text is one of the words, which have blanks between them. */
bool value_is_among(const char *text, const char *words);
/* Returns 1 or 0. */
int value_parse_bool(const char *text);
/* A number and one of the units, which end with a scale of 0. A bare number has the first. */
int value_parse_scaled(const char *text, const ValueUnit *units, int64_t *ret);
int value_parse_count(const char *text, int64_t *ret);
/* 4096, 32M, 1.5 GiB: powers of 1,024. */
int value_parse_size(const char *text, int64_t *ret);
/* 2.5, 10s, 500 ms, 1min, in microseconds. A bare number counts seconds. */
int value_parse_duration(const char *text, int64_t *ret);
