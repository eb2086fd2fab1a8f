/*
 * Reads values as people type them. Letter case and surrounding space never matter. Each
 * function returns 0, -EINVAL for text that is no such value, or -ERANGE for one out of range.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A whole decimal number from 1 to the maximum. */
int parse_count(const char *text, int64_t maximum, int64_t *ret);

/* 4096, 64M, 2GiB, 2 gb, 1.5g: at least one byte. Every unit is a power of 1024. */
int parse_size(const char *text, int64_t *ret_bytes);

/* 5, 0.5, 250ms, 2 min, 1h: more than nothing. A bare number counts seconds. */
int parse_duration(const char *text, int64_t *ret_usec);

/* 2h or 3d ago, today, yesterday, 2026-12-24 or 2026-12-24T18:30, as a time since 1970. */
int parse_moment(const char *text, int64_t *ret_usec);

/* 1.5 or 150%: at least a thousandth of a core, the least that the kernel can grant. */
int parse_cpus(const char *text, double *ret);

/* TERM, SIGTERM, 15, RTMIN+2. */
int parse_signal(const char *text, int *ret);

/* Whether the text lifts a limit: none, max, unlimited or infinity. */
bool parse_is_unlimited(const char *text);

/* Whether the text is the word, but for letter case and surrounding space. */
bool parse_is_word(const char *text, const char *word);
