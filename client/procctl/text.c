/* Escaping for terminals and metrics, and fitting text to a width. */
#include "text.h"

#include <ctype.h>
#include <langinfo.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>
#include <wctype.h>

#include "util.h"

/* Printable to the C library, but able to hide or reorder what stands around them. */
static bool character_deceives(wchar_t c)
{
    return c == 0x061c || (c >= 0x200b && c <= 0x200f) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2060 && c <= 0x2069) || c == 0xfeff;
}

/* The bytes of the first character if it may be shown as it is, or else 0. */
static size_t printable_length(const char *text, size_t available)
{
    mbstate_t state = {0};
    wchar_t c;

    if (isascii((unsigned char)*text))
        return isprint((unsigned char)*text) ? 1 : 0;

    size_t length = mbrtowc(&c, text, available, &state);
    if (length > available || !iswprint((wint_t)c) || character_deceives(c))
        return 0;
    return length;
}

static char *escape(const char *text, bool spaces_too)
{
    const char *end = text + strlen(text);
    char *escaped = must(malloc(4 * (size_t)(end - text) + 1));
    char *out = escaped;

    while (text < end) {
        size_t length = printable_length(text, (size_t)(end - text));

        if (length > 0 && !(spaces_too && *text == ' ')) {
            out = mempcpy(out, text, length);
            text += length;
        } else if (*text == '\n' || *text == '\t') {
            out = stpcpy(out, *text++ == '\n' ? "\\n" : "\\t");
        } else {
            out += sprintf(out, "\\x%02x", (unsigned char)*text++);
        }
    }
    *out = '\0';
    return escaped;
}

char *text_escape(const char *text)
{
    return escape(text, false);
}

char *text_escape_word(const char *text)
{
    return escape(text, true);
}

void text_print_label(FILE *stream, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c == '\\' || *c == '"')
            fprintf(stream, "\\%c", *c);
        else if (*c == '\n')
            fputs("\\n", stream);
        else if (*c < ' ' || *c == 0x7f) /* The format has no escape for these. */
            fprintf(stream, "\\\\x%02x", *c);
        else if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) /* Nor for the C1 controls. */
            fprintf(stream, "\\\\xc2\\\\x%02x", *++c);
        else
            putc(*c, stream);
    }
}

void text_print_wrapped(FILE *stream, const char *text, int indent, int width)
{
    AUTO_FREE char *escaped = text_escape(text);
    char *rest = NULL;
    int column = indent;

    for (char *word = strtok_r(escaped, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        if (column > indent && (int)strlen(word) >= width - column) {
            fprintf(stream, "\n%*s", indent, "");
            column = indent;
        }
        column += fprintf(stream, "%s%s", column > indent ? " " : "", word);
    }
    putc('\n', stream);
}

/* The length in bytes of the longest start of the text that fits *width, which it updates. */
static size_t fitting_length(const char *text, size_t *width)
{
    size_t total = strlen(text), at = 0, cells = 0;

    while (at < total) {
        mbstate_t state = {0};
        wchar_t c = L' ';
        size_t length =
            isascii((unsigned char)text[at]) ? 1 : mbrtowc(&c, text + at, total - at, &state);

        if (length > total - at)
            break;
        size_t next = cells + (size_t)(length == 1 ? 1 : abs(wcwidth(c)));
        if (next > *width)
            break;
        cells = next;
        at += length;
    }
    *width = cells;
    return at;
}

size_t text_width(const char *text)
{
    size_t width = SIZE_MAX;

    fitting_length(text, &width);
    return width;
}

bool text_is_unicode(void)
{
    return strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
}

char *text_shorten(char *text, size_t width)
{
    if (text_width(text) <= width)
        return text;

    size_t room = width > 0 ? width - 1 : 0;
    char *shortened = string_printf("%.*s%s", (int)fitting_length(text, &room), text,
                                    text_is_unicode() ? "\u2026" : "+");
    free(text);
    return shortened;
}
