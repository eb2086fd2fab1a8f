/* Sizes, times, counts and signals from the command line. The locale plays no part. */
#include "parse.h"

#include <ctype.h>
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <strings.h>

#include "format.h"
#include "util.h"

#define MAX_DURATION_USEC (USEC_PER_SEC * 86400 * 365)
#define MAX_SIZE_BYTES (INT64_C(1) << 62)
#define MAX_CPUS 1e6
#define MIN_CPUS 0.01

struct unit {
    const char *spellings[6];
    int64_t factor;
};

static const struct unit size_units[] = {
    {{"", "b", "byte", "bytes"}, 1},
    {{"k", "kb", "ki", "kib"}, INT64_C(1) << 10},
    {{"m", "mb", "mi", "mib"}, INT64_C(1) << 20},
    {{"g", "gb", "gi", "gib"}, INT64_C(1) << 30},
    {{"t", "tb", "ti", "tib"}, INT64_C(1) << 40},
    {{"p", "pb", "pi", "pib"}, INT64_C(1) << 50},
    {{NULL}, 0},
};

static const struct unit time_units[] = {
    {{"ms", "msec"}, USEC_PER_MSEC},
    {{"", "s", "sec", "secs", "second", "seconds"}, USEC_PER_SEC},
    {{"m", "min", "mins", "minute", "minutes"}, 60 * USEC_PER_SEC},
    {{"h", "hr", "hour", "hours"}, 3600 * USEC_PER_SEC},
    {{NULL}, 0},
};

static const struct unit core_percent_units[] = {
    {{"", "cpu", "cpus", "core", "cores"}, 100},
    {{"%"}, 1},
    {{NULL}, 0},
};

static const char *skip_space(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

bool parse_is_word(const char *text, const char *word)
{
    size_t length = strlen(word);

    text = skip_space(text);
    return strncasecmp(text, word, length) == 0 && *skip_space(text + length) == '\0';
}

/* Digits with at most one point. strtod() would also take signs, exponents, hex and "nan". */
static int scan_number(const char **text, bool whole, long double *ret)
{
    const char *c = skip_space(*text);
    long double digits = 0, divisor = 1;
    bool seen_point = false, seen_digit = false;

    for (; isdigit((unsigned char)*c) || (*c == '.' && !whole && !seen_point); c++) {
        if (*c == '.') {
            seen_point = true;
            continue;
        }
        seen_digit = true;
        digits = digits * 10 + (*c - '0');
        if (seen_point)
            divisor *= 10;
    }
    *text = c;
    *ret = digits / divisor;
    return seen_digit ? 0 : -EINVAL;
}

static int scan_quantity(const char *text, const struct unit *units, long double minimum,
                         long double maximum, long double *ret)
{
    long double number;

    if (scan_number(&text, false, &number) < 0)
        return -EINVAL;
    for (const struct unit *unit = units; unit->factor; unit++) {
        for (size_t i = 0; i < ARRAY_LENGTH(unit->spellings) && unit->spellings[i]; i++) {
            if (parse_is_word(text, unit->spellings[i])) {
                *ret = number * (long double)unit->factor;
                return *ret >= minimum && *ret <= maximum ? 0 : -ERANGE;
            }
        }
    }
    return -EINVAL;
}

static int scan_rounded(const char *text, const struct unit *units, int64_t maximum, int64_t *ret)
{
    long double quantity;
    int r = scan_quantity(text, units, 1, (long double)maximum, &quantity);

    if (r == 0)
        *ret = (int64_t)(quantity + 0.5L);
    return r;
}

int parse_count(const char *text, int64_t maximum, int64_t *ret)
{
    long double number;

    if (scan_number(&text, true, &number) < 0 || *skip_space(text) != '\0')
        return -EINVAL;
    if (number < 1 || number > (long double)maximum)
        return -ERANGE;
    *ret = (int64_t)number;
    return 0;
}

int parse_size(const char *text, int64_t *ret_bytes)
{
    return scan_rounded(text, size_units, MAX_SIZE_BYTES, ret_bytes);
}

int parse_duration(const char *text, int64_t *ret_usec)
{
    return scan_rounded(text, time_units, MAX_DURATION_USEC, ret_usec);
}

int parse_cpus(const char *text, double *ret)
{
    long double percent;
    /* The margin keeps 0.01 itself, which has no exact binary form, within range. */
    int r = scan_quantity(text, core_percent_units, MIN_CPUS * 99.999, MAX_CPUS * 100, &percent);

    if (r == 0)
        *ret = (double)(percent / 100);
    return r;
}

int parse_signal(const char *text, int *ret)
{
    int64_t number;
    int r = parse_count(text, SIGRTMAX, &number);

    if (r == 0)
        *ret = (int)number;
    if (r != -EINVAL)
        return r;

    text = skip_space(text);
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
    return parse_is_word(text, "none") || parse_is_word(text, "max") ||
           parse_is_word(text, "unlimited") || parse_is_word(text, "infinity");
}
