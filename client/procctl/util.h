/* Exit statuses, messages, allocation and the clock: what every part of procctl uses. */
#pragma once

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CLEANUP(function) __attribute__((cleanup(function)))
#define AUTO_FREE CLEANUP(free_pointer)
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

/* The daemon's limit. */
#define MAX_NAME_BYTES 255

#define USEC_PER_MSEC INT64_C(1000)
#define USEC_PER_SEC INT64_C(1000000)

/* Scripts rely on these numbers; procctl(1) lists them. */
enum status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
    STATUS_NOT_FOUND = 3,
    STATUS_NO_DAEMON = 4,
    STATUS_TIMEOUT = 5,
    STATUS_NOT_PERMITTED = 6,
    STATUS_TIME_LIMIT = 124,
    STATUS_RUN_FAILED = 125,
    STATUS_CANNOT_EXECUTE = 126,
    STATUS_COMMAND_NOT_FOUND = 127,
    STATUS_SIGNALLED = 128,
};

/* Prints one line on stderr after "procctl: ". The whole line is escaped. */
void complain(const char *format, ...) PRINTF_LIKE(1);

/* Continues a complaint on an indented line. */
void explain(const char *format, ...) PRINTF_LIKE(1);

/* Complains, and yields the status for the caller to return. */
#define FAIL(status, ...) (complain(__VA_ARGS__), (status))

/* Passes on what an allocation returned, or ends the program if that is NULL. */
void *must(void *allocated) __attribute__((returns_nonnull));

/* A zeroed array, which may have no elements. */
void *array_new(size_t count, size_t size) __attribute__((returns_nonnull));

char *string_printf(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
char *string_vprintf(const char *format, va_list arguments) __attribute__((format(printf, 1, 0)));

/* Takes the address of a pointer; for AUTO_FREE. */
void free_pointer(void *address);

const char *plural(int64_t count, const char *one, const char *many);

int64_t monotonic_usec(void);

/* A timeout for poll(2) that ends no earlier than the deadline. */
int msec_until(int64_t deadline_usec);
