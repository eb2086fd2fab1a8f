/* Amounts in the units that people read. Each result is one word, but for a signal's. */
#pragma once

#include <stdint.h>

/* Returned by value, so that format_size(n).text can be an argument of printf(). */
struct formatted {
    char text[48];
};

/* 0B, 512B, 1.5K, 64M, 412M, in powers of 1024. */
struct formatted format_size(int64_t bytes);

/* 0s, 250us, 12ms, 1.25s, 42.0s, 5m07s, 3h20m, 2d04h. */
struct formatted format_duration(int64_t usec);

/* Local time, in microseconds since 1970, as 2025-03-09T14:05:59. */
struct formatted format_time(int64_t usec);

/* SIGTERM, SIGRTMIN+2, or "signal 32" for one without a name. */
struct formatted format_signal(int number);
