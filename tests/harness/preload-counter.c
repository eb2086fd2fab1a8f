/*
 * Preloaded into the daemon, this makes a machine's instruction counter a known quantity. With
 * TEST_COUNTER=absent there is none. Otherwise it counts nanoseconds of CPU time, which the
 * kernel can do without the hardware's help.
 */
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

#define ARGUMENTS 6

__attribute__((visibility("default"))) long syscall(long number, ...);

/* Like the real one, it takes six arguments whether or not they were passed. */
__attribute__((no_sanitize("address"))) long syscall(long number, ...)
{
    long (*real)(long, ...);
    long rest[ARGUMENTS - 1];
    struct perf_event_attr attributes;
    va_list list;

    va_start(list, number);
    void *first = va_arg(list, void *);
    for (int i = 0; i < ARGUMENTS - 1; i++)
        rest[i] = va_arg(list, long);
    va_end(list);

    if (number == SYS_perf_event_open) {
        const char *wanted = getenv("TEST_COUNTER");

        attributes = *(const struct perf_event_attr *)first;
        if (attributes.type != PERF_TYPE_HARDWARE ||
            attributes.config != PERF_COUNT_HW_INSTRUCTIONS ||
            (wanted && !strcmp(wanted, "absent"))) {
            errno = ENOENT;
            return -1;
        }
        attributes.type = PERF_TYPE_SOFTWARE;
        attributes.config = PERF_COUNT_SW_TASK_CLOCK;
        first = &attributes;
    }
    *(void **)&real = dlsym(RTLD_NEXT, "syscall");
    return real(number, first, rest[0], rest[1], rest[2], rest[3], rest[4]);
}
