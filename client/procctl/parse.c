/* Sizes, times, counts and signals from the command line: the daemon's parsers, with bounds. */
#include "parse.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <time.h>

#include "format.h"
#include "procd/base/value.h"
#include "util.h"

#define MAX_DURATION_USEC (USEC_PER_SEC * 86400 * 365)
#define MAX_SIZE_BYTES (INT64_C(1) << 62)
/* Cores are read as CPU time in each second. */
#define CORE USEC_PER_SEC
#define MAX_CORES 1000000

bool parse_is_word(const char *text, const char *word)
{
    return value_is_among(text, word);
}

/* The parsers give INT64_MAX for a number that overflows. */
static int check_range(int64_t number, int64_t minimum, int64_t maximum)
{
    return number >= minimum && number <= maximum && number < INT64_MAX ? 0 : -ERANGE;
}

int parse_count(const char *text, int64_t maximum, int64_t *ret)
{
    return value_parse_count(text, ret) < 0 ? -EINVAL : check_range(*ret, 1, maximum);
}

int parse_size(const char *text, int64_t *ret_bytes)
{
    if (value_parse_size(text, ret_bytes) < 0)
        return -EINVAL;
    return check_range(*ret_bytes, 1, MAX_SIZE_BYTES);
}

int parse_duration(const char *text, int64_t *ret_usec)
{
    if (value_parse_duration(text, ret_usec) < 0)
        return -EINVAL;
    return check_range(*ret_usec, 1, MAX_DURATION_USEC);
}

int parse_moment(const char *text, int64_t *ret_usec)
{
    static const char *const formats[] = {" %Y-%m-%d", " %Y-%m-%d %H:%M", " %Y-%m-%dT%H:%M",
                                          " %Y-%m-%d %H:%M:%S", " %Y-%m-%dT%H:%M:%S"};
    struct timespec now;
    struct tm moment;

    clock_gettime(CLOCK_REALTIME, &now);
    if (value_parse_duration(text, ret_usec) == 0) {
        /* A bare number could as well be a year, or a time since 1970. */
        bool has_unit = text[strspn(text, "0123456789. \t")];

        *ret_usec = MAX(now.tv_sec * USEC_PER_SEC + now.tv_nsec / 1000 - *ret_usec, 0);
        return has_unit ? 0 : -EINVAL;
    }
    bool is_read = value_is_among(text, "today yesterday");
    localtime_r(&now.tv_sec, &moment);
    moment = (struct tm){.tm_year = moment.tm_year,
                         .tm_mon = moment.tm_mon,
                         .tm_mday = moment.tm_mday - parse_is_word(text, "yesterday"),
                         .tm_isdst = -1};
    for (size_t i = 0; i < ARRAY_LENGTH(formats) && !is_read; i++) {
        const char *rest = strptime(text, formats[i], &moment);

        is_read = rest && !rest[strspn(rest, " \t\r\n")];
    }
    int day = moment.tm_mday;
    *ret_usec = mktime(&moment) * USEC_PER_SEC;
    /* mktime would take 31 February for a day in March. */
    return is_read && *ret_usec >= 0 && (!day || day == moment.tm_mday) ? 0 : -EINVAL;
}

int parse_cpus(const char *text, double *ret)
{
    static const ValueUnit units[] = {{"cpu cpus core cores", CORE}, {"%", CORE / 100}, {0}};
    int64_t rate;

    if (value_parse_scaled(text, units, &rate) < 0)
        return -EINVAL;
    *ret = (double)rate / CORE;
    return check_range(rate, CORE / 1000, MAX_CORES * CORE);
}

int parse_signal(const char *text, int *ret)
{
    int64_t number;
    int r = parse_count(text, SIGRTMAX, &number);

    if (r == 0)
        *ret = (int)number;
    if (r != -EINVAL)
        return r;

    text += strspn(text, " \t\r\n");
    if (strncasecmp(text, "SIG", 3) == 0)
        text += 3;
    for (int candidate = 1; candidate <= SIGRTMAX; candidate++) {
        struct formatted name = format_signal(candidate);

        if (strncmp(name.text, "SIG", 3) == 0 && parse_is_word(text, name.text + 3)) {
            *ret = candidate;
            return 0;
        }
    }
    return -EINVAL;
}

bool parse_is_unlimited(const char *text)
{
    return value_is_among(text, "none max unlimited infinity");
}
