/* Values as people type them, in any letter case. Each fails with -EINVAL. */
#pragma once

#include "procd/base/util.h"

/* Returns a copy without the blanks or the quotes around it. */
char *value_trim(const char *text);
/* Returns 1 or 0. */
int value_parse_bool(const char *text);
int value_parse_count(const char *text, int64_t *ret);
/* 4096, 32M, 1.5 GiB: powers of 1,024. */
int value_parse_size(const char *text, int64_t *ret);
/* 2.5, 10s, 500 ms, 1min: seconds unless it says otherwise. */
int value_parse_duration(const char *text, int64_t *ret);
