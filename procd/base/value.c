#include "procd/base/value.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    /* Each has a blank before and after it. */
    const char *spellings;
    int64_t scale;
} Unit;

char *value_trim(const char *text)
{
    const char *end = text + strlen(text);

    while (isspace(*text))
        text++;
    while (end > text && isspace(end[-1]))
        end--;
    if (end - text >= 2 && (*text == '"' || *text == '\'') && end[-1] == *text) {
        text++;
        end--;
    }
    return xasprintf("%.*s", (int)(end - text), text);
}

static bool is_among(const char *word, const char *spellings)
{
    CLEANUP(freep) char *spaced = xasprintf(" %s ", word);

    return !strchr(word, ' ') && strcasestr(spellings, spaced);
}

int value_parse_bool(const char *text)
{
    if (is_among(text, " yes y true on 1 "))
        return 1;
    return is_among(text, " no n false off 0 ") ? 0 : -EINVAL;
}

static int parse_scaled(const char *text, const Unit *units, size_t n_units, int64_t *ret)
{
    char *end;
    double number = strtod(text, &end);

    if (end == text || (size_t)(end - text) != strspn(text, "0123456789."))
        return -EINVAL;
    end += strspn(end, " \t");
    for (const Unit *unit = units; unit < units + n_units; unit++) {
        if (*end ? !is_among(end, unit->spellings) : unit != units)
            continue;
        *ret = (int64_t)MIN(number * (double)unit->scale + 0.5, 1e18);
        return 0;
    }
    return -EINVAL;
}

int value_parse_count(const char *text, int64_t *ret)
{
    return strchr(text, '.') ? -EINVAL : parse_scaled(text, &(Unit){"", 1}, 1, ret);
}

int value_parse_size(const char *text, int64_t *ret)
{
    static const Unit UNITS[] = {
        {" b bytes ", 1}, {" k kb kib ", KIB}, {" m mb mib ", MIB}, {" g gb gib ", KIB * MIB}};

    return parse_scaled(text, UNITS, ARRAY_SIZE(UNITS), ret);
}

int value_parse_duration(const char *text, int64_t *ret)
{
    static const Unit UNITS[] = {{" s sec secs second seconds ", SEC},
                                 {" ms msec ", MSEC},
                                 {" m min mins minute minutes ", 60 * SEC},
                                 {" h hour hours ", 3600 * SEC}};

    return parse_scaled(text, UNITS, ARRAY_SIZE(UNITS), ret);
}
