/* Decides on colour and width. */
#include "output.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "parse.h"
#include "util.h"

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
