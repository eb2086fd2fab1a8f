/* Sizes, durations, times and signal names for people. */
#include "format.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "util.h"

/* sigabbrev_np() would do, but EL8's C library lacks it. */
#define NAMED(signal) [signal] = #signal
static const char *const signal_names[] = {
    NAMED(SIGHUP),  NAMED(SIGINT),  NAMED(SIGQUIT),  NAMED(SIGILL),  NAMED(SIGTRAP),
    NAMED(SIGABRT), NAMED(SIGBUS),  NAMED(SIGFPE),   NAMED(SIGKILL), NAMED(SIGUSR1),
    NAMED(SIGSEGV), NAMED(SIGUSR2), NAMED(SIGPIPE),  NAMED(SIGALRM), NAMED(SIGTERM),
    NAMED(SIGCHLD), NAMED(SIGCONT), NAMED(SIGSTOP),  NAMED(SIGTSTP), NAMED(SIGTTIN),
    NAMED(SIGTTOU), NAMED(SIGURG),  NAMED(SIGXCPU),  NAMED(SIGXFSZ), NAMED(SIGVTALRM),
    NAMED(SIGPROF), NAMED(SIGIO),   NAMED(SIGWINCH), NAMED(SIGPWR),  NAMED(SIGSYS),
};

PRINTF_LIKE(1) static struct formatted formatted(const char *format, ...)
{
    struct formatted result;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(result.text, sizeof(result.text), format, arguments);
    va_end(arguments);
    return result;
}

struct formatted format_size(int64_t bytes)
{
    const char *unit = "BKMGTPE";
    double amount = (double)bytes;

    for (; amount >= 1023.5; unit++)
        amount /= 1024;
    if (*unit != 'B' && amount < 9.95)
        return formatted("%.1f%c", amount, *unit);
    return formatted("%.0f%c", amount, *unit);
}

struct formatted format_duration(int64_t usec)
{
    int64_t msec = usec / USEC_PER_MSEC, seconds = usec / USEC_PER_SEC;
    int64_t minutes = seconds / 60, hours = minutes / 60;

    if (usec <= 0)
        return formatted("0s");
    if (msec == 0)
        return formatted("%" PRId64 "us", usec);
    if (seconds == 0)
        return formatted("%" PRId64 "ms", msec);
    if (seconds < 10)
        return formatted("%" PRId64 ".%02" PRId64 "s", seconds, msec % 1000 / 10);
    if (minutes == 0)
        return formatted("%" PRId64 ".%" PRId64 "s", seconds, msec % 1000 / 100);
    if (hours == 0)
        return formatted("%" PRId64 "m%02" PRId64 "s", minutes, seconds % 60);
    if (hours < 24)
        return formatted("%" PRId64 "h%02" PRId64 "m", hours, minutes % 60);
    return formatted("%" PRId64 "d%02" PRId64 "h", hours / 24, hours % 24);
}

struct formatted format_time(int64_t usec)
{
    struct formatted result = {"-"};
    time_t seconds = (time_t)(usec / USEC_PER_SEC);
    struct tm local;

    if (localtime_r(&seconds, &local))
        strftime(result.text, sizeof(result.text), "%Y-%m-%dT%H:%M:%S", &local);
    return result;
}

struct formatted format_signal(int number)
{
    if (number > 0 && (size_t)number < ARRAY_LENGTH(signal_names) && signal_names[number])
        return formatted("%s", signal_names[number]);
    if (number == SIGRTMIN)
        return formatted("SIGRTMIN");
    if (number == SIGRTMAX)
        return formatted("SIGRTMAX");
    if (number > SIGRTMIN && number < SIGRTMAX)
        return formatted("SIGRTMIN+%d", number - SIGRTMIN);
    return formatted("signal %d", number);
}
