/* Small things that every part of the daemon uses. Running out of memory ends it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>
#include <sys/types.h>

#include "procd/base/clock.h"

/* Those of <sys/param.h> evaluate an argument twice, and a clock or a file can change between. */
#undef MIN
#undef MAX
#define MIN(a, b) CHOOSE(a, <, b, __COUNTER__)
#define MAX(a, b) CHOOSE(a, >, b, __COUNTER__)
#define CHOOSE(a, than, b, number) CHOOSE_NUMBERED(a, than, b, number)
#define CHOOSE_NUMBERED(a, than, b, number)                             \
    __extension__({                                                     \
        __typeof__((a) + (b)) left##number = (a), right##number = (b);  \
        left##number than right##number ? left##number : right##number; \
    })

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define UNUSED __attribute__((unused))

/* Times are microseconds. */
#define MSEC INT64_C(1000)
#define SEC INT64_C(1000000)
#define KIB INT64_C(1024)
#define MIB (1024 * KIB)

#define NO_UID ((uid_t)-1)

void *xcalloc(size_t size);
void *xrealloc(void *memory, size_t size);
char *xasprintf(const char *format, ...) PRINTF(1);
/* Frees *target and makes it a copy of text, which may be NULL. */
void string_set(char **target, const char *text);

/* Copies what fits. A cut falls between two characters, and is marked with dots. */
void text_copy_cut(char *target, size_t size, const char *text);

/* Saved state holds such hashes, so this must not change. Collisions can be forged. */
uint64_t text_hash(const char *text);

/* For qsort and bsearch: the order of uint64_t. */
int compare_numbers(const void *a, const void *b);

/* For CLEANUP. They accept NULL and -1, and leave errno alone. */
void freep(void *pointer);
void closep(int *fd);

/* Hands a descriptor on, and leaves -1. */
int fd_take(int *fd);

int fd_write_all(int fd, const void *bytes, size_t size);
