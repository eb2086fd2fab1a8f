/* Decides on colour and width, and writes JSON. */
#include "output.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "parse.h"
#include "util.h"

/* In pure ASCII, a name is as harmless on a terminal as it is to a parser. */
#define JSON_FLAGS (JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15))
#define DEFAULT_WIDTH 80

static bool colored;

void output_choose_color(enum color_choice choice)
{
    const char *no_color = getenv("NO_COLOR"), *terminal = getenv("TERM");

    colored = choice == COLOR_ALWAYS ||
              (choice == COLOR_AUTO && isatty(STDOUT_FILENO) && !(no_color && *no_color) &&
               terminal && strcmp(terminal, "dumb") != 0);
}

bool output_has_color(void)
{
    return colored;
}

size_t output_width(void)
{
    const char *variable = getenv("COLUMNS");
    struct winsize size;
    int64_t columns;

    if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) < 0)
        return 0;
    if (variable && parse_count(variable, USHRT_MAX, &columns) == 0)
        return (size_t)columns;
    return size.ws_col ? size.ws_col : DEFAULT_WIDTH;
}

void output_print(const char *text, enum emphasis emphasis)
{
    static const char *const codes[] = {
        [EMPHASIS_STRONG] = "1",
        [EMPHASIS_WARNING] = "33",
        [EMPHASIS_ALARM] = "1;31",
    };

    if (colored && emphasis != EMPHASIS_NONE)
        printf("\033[%sm%s\033[0m", codes[emphasis], text);
    else
        fputs(text, stdout);
}

void json_put(json_t *object, const char *key, json_t *value)
{
    must(json_object_set_new_nocheck(object, key, value) == 0 ? object : NULL);
}

void json_push(json_t *array, json_t *value)
{
    must(json_array_append_new(array, value) == 0 ? array : NULL);
}

/* A failed write shows in the stream's error flag, which is read when it is closed. */
static void json_write(FILE *stream, json_t *value, size_t flags)
{
    AUTO_FREE char *text = must(json_dumps(must(value), JSON_FLAGS | flags));

    fprintf(stream, "%s\n", text);
    json_decref(value);
}

void json_print(FILE *stream, json_t *value)
{
    json_write(stream, value, JSON_INDENT(2));
}

void json_print_line(FILE *stream, json_t *value)
{
    json_write(stream, value, JSON_COMPACT);
}

json_t *json_from_bytes(const char *bytes)
{
    if (!bytes)
        return json_null();

    json_t *string = json_string(bytes);
    if (string)
        return string;

    AUTO_FREE char *copy = must(strdup(bytes));
    for (char *c = copy; *c; c++)
        if (!isascii((unsigned char)*c))
            *c = '?';
    return must(json_string(copy));
}

json_t *json_from_known(json_int_t number)
{
    return number < 0 ? json_null() : json_integer(number);
}
