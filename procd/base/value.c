/* procctl links this file too, so it calls nothing else of the daemon's. */
#include "procd/base/value.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/util.h"

#define DIGITS "0123456789."
#define BLANKS " \t\n\v\f\r"

char *value_trim(const char *text)
{
    const char *end = text + strlen(text);

    text += strspn(text, BLANKS);
    while (end > text && strchr(BLANKS, end[-1]))
        end--;
    if (end - text >= 2 && (*text == '"' || *text == '\'') && end[-1] == *text) {
        text++;
        end--;
    }

    char *copy = strndup(text, (size_t)(end - text));
    if (!copy)
        abort();
    return copy;
}

bool value_is_among(const char *text, const char *words)
{
    text += strspn(text, BLANKS);
    for (size_t length; (length = strcspn(words, " ")); words += length + (words[length] == ' '))
        if (strncasecmp(text, words, length) == 0 && !text[length + strspn(text + length, BLANKS)])
            return true;
    return false;
}

int value_parse_bool(const char *text)
{
    if (value_is_among(text, "yes y true on 1"))
        return 1;
    return value_is_among(text, "no n false off 0") ? 0 : -EINVAL;
}

int value_parse_scaled(const char *text, const ValueUnit *units, int64_t *ret)
{
    char *end;

    text += strspn(text, BLANKS);
    /* Neither program sets LC_NUMERIC. Signs, exponents, hex and "nan" are refused. */
    long double number = strtold(text, &end);
    if (end == text || (size_t)(end - text) != strspn(text, DIGITS))
        return -EINVAL;
    for (const ValueUnit *unit = units; unit->scale; unit++) {
        if (end[strspn(end, BLANKS)] && !value_is_among(end, unit->spellings))
            continue;
        number = number * unit->scale + 0.5L;
        *ret = number < (long double)INT64_MAX ? (int64_t)number : INT64_MAX;
        return 0;
    }
    return -EINVAL;
}

int value_parse_count(const char *text, int64_t *ret)
{
    return strchr(text, '.') ? -EINVAL : value_parse_scaled(text, (ValueUnit[]){{"", 1}, {0}}, ret);
}

int value_parse_size(const char *text, int64_t *ret)
{
    static const ValueUnit UNITS[] = {
        {"b byte bytes", 1},
        {"k kb ki kib", KIB},
        {"m mb mi mib", MIB},
        {"g gb gi gib", KIB * MIB},
        {"t tb ti tib", MIB * MIB},
        {"p pb pi pib", KIB * MIB * MIB},
        {0},
    };

    return value_parse_scaled(text, UNITS, ret);
}

int value_parse_duration(const char *text, int64_t *ret)
{
    static const ValueUnit UNITS[] = {
        {"s sec secs second seconds", SEC},
        {"ms msec", MSEC},
        {"m min mins minute minutes", 60 * SEC},
        {"h hr hour hours", 3600 * SEC},
        {"d day days", 86400 * SEC},
        {"w week weeks", 604800 * SEC},
        {0},
    };
    size_t parts = 0;

    /* Of several parts, as in 1h30m, each needs its unit. */
    for (*ret = 0; *text || !parts; parts++) {
        size_t number = strspn(text, DIGITS BLANKS);
        size_t length = number + strcspn(text + number, DIGITS);
        char *part = strndup(text, length);
        int64_t amount;
        int error = part ? value_parse_scaled(part, UNITS, &amount) : -ENOMEM;

        free(part);
        if (error || (parts && length == number))
            return -EINVAL;
        *ret = amount < INT64_MAX - *ret ? *ret + amount : INT64_MAX;
        text += length;
    }
    return 0;
}
