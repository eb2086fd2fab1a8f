/* Messages, allocation and the clock. */
#include "util.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "text.h"

char *string_vprintf(const char *format, va_list arguments)
{
    char *text;

    return must(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

__attribute__((format(printf, 2, 0))) static void
message_print(const char *prefix, const char *format, va_list arguments)
{
    AUTO_FREE char *line = string_vprintf(format, arguments);
    AUTO_FREE char *escaped = text_escape(line);

    fflush(stdout);
    fprintf(stderr, "%s%s\n", prefix, escaped);
}

void complain(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    message_print("procctl: ", format, arguments);
    va_end(arguments);
}

void explain(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    message_print("  ", format, arguments);
    va_end(arguments);
}

void *must(void *allocated)
{
    if (!allocated) {
        fputs("procctl: out of memory\n", stderr);
        exit(STATUS_FAILED);
    }
    return allocated;
}

void *array_new(size_t count, size_t size)
{
    return must(calloc(count ? count : 1, size));
}

char *string_printf(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = string_vprintf(format, arguments);
    va_end(arguments);
    return text;
}

void free_pointer(void *address)
{
    free(*(void **)address);
}

const char *plural(int64_t count, const char *one, const char *many)
{
    return count == 1 ? one : many;
}

int64_t monotonic_usec(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * USEC_PER_SEC + now.tv_nsec / 1000;
}

int msec_until(int64_t deadline_usec)
{
    int64_t msec = (deadline_usec - monotonic_usec() + USEC_PER_MSEC - 1) / USEC_PER_MSEC;

    if (msec < 0)
        return 0;
    return msec > INT_MAX ? INT_MAX : (int)msec;
}
