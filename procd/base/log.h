/* The log. Lines go through a pipe to a helper process, so a stalled disk costs lines and
 * never time. Anything but printable ASCII is escaped, and repeated warnings are limited.
 * Like a driver, this is implemented in linux/ and by the simulator. */
#pragma once

#include <syslog.h>

#include "procd/base/util.h"

#define LOG_TO_STDERR "-"
#define LOG_TO_SYSLOG "SYSLOG"

/* target is a path or one of the two words above; NULL keeps no log. */
int log_start(const char *target, int64_t rotate_bytes, int level);
void log_stop(void);
/* Replaces a helper that has died. */
void log_tick(void);
/* The pipe, for a helper that logs too; -1 if there is no log. */
int log_descriptor(void);
/* Lines that could not be written, and repeated warnings that the rate limit left out. */
int64_t log_dropped_lines(void);
int64_t log_suppressed_lines(void);

void log_line(int level, const char *format, ...) PRINTF(2);
#define log_error(...) log_line(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_line(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_line(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_line(LOG_DEBUG, __VA_ARGS__)
