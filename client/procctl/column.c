/* Choosing columns, and turning their values into text, JSON and an order. */
#include "column.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "format.h"
#include "output.h"
#include "parse.h"
#include "suggestion.h"
#include "text.h"
#include "util.h"

const struct column *listing_column(const struct listing *listing, size_t index)
{
    for (size_t i = 0; i < ARRAY_LENGTH(listing->groups); i++) {
        if (index < listing->groups[i].count)
            return &listing->groups[i].columns[index];
        index -= listing->groups[i].count;
    }
    return NULL;
}

const struct column *listing_find(const struct listing *listing, const char *name)
{
    const struct column *column;

    if (listing->cpu && parse_is_word(name, "cpu"))
        name = listing->cpu;
    if (listing->memory && parse_is_word(name, "memory"))
        name = listing->memory;
    for (size_t i = 0; (column = listing_column(listing, i)); i++)
        if (parse_is_word(name, column->name) || parse_is_word(name, column->key))
            return column;
    return NULL;
}

void listing_print_help(const struct listing *listing, FILE *stream)
{
    const struct column *column;

    for (size_t i = 0; (column = listing_column(listing, i)); i++)
        text_print_wrapped(stream, column->help,
                           fprintf(stream, "  %-12s %-25s ", column->name, column->key), 100);
}

static const struct column *find_or_complain(const struct listing *listing, const char *name)
{
    const struct column *column = listing_find(listing, name);
    struct suggestion suggestion = {.typed = name};

    if (column)
        return column;
    for (size_t i = 0; (column = listing_column(listing, i)); i++)
        suggestion_consider(&suggestion, column->name);
    complain("there is no column '%s'", name);
    if (suggestion.word)
        explain("Did you mean %s?", suggestion.word);
    explain("'procctl help columns' lists them.");
    return NULL;
}

/* No column is there twice, which bounds the selection. */
static void selection_add(struct selection *selection, const struct column *column)
{
    size_t at = 0;

    while (at < selection->count && selection->columns[at] != column)
        at++;
    if (at < selection->count) {
        selection->defaults -= at < selection->defaults;
        for (selection->count--; at < selection->count; at++)
            selection->columns[at] = selection->columns[at + 1];
    }
    selection->columns[selection->count++] = column;
}

static int selection_add_list(struct selection *selection, const struct listing *listing,
                              const char *list)
{
    static const char separators[] = ", \t\r\n";
    AUTO_FREE char *copy = must(strdup(list));
    const struct column *column;
    char *rest = NULL;
    char *name = strtok_r(copy, separators, &rest);

    if (!name)
        return FAIL(STATUS_USAGE, "the list of columns is empty");
    for (; name; name = strtok_r(NULL, separators, &rest)) {
        if (parse_is_word(name, "all")) {
            for (size_t i = 0; (column = listing_column(listing, i)); i++)
                selection_add(selection, column);
            continue;
        }
        column = find_or_complain(listing, name);
        if (!column)
            return STATUS_USAGE;
        selection_add(selection, column);
    }
    return STATUS_OK;
}

int selection_parse(struct selection *selection, const struct listing *listing,
                    const char *defaults, const char *list)
{
    *selection = (struct selection){0};
    if (list)
        list += strspn(list, " \t");
    if (list && *list != '+')
        return selection_add_list(selection, listing, list);

    int status = selection_add_list(selection, listing, defaults);
    selection->defaults = selection->count;
    return status || !list ? status : selection_add_list(selection, listing, list + 1);
}

static bool column_is_amount(const struct column *column)
{
    return column->type >= VALUE_COUNT;
}

int order_parse(struct order *order, const struct listing *listing, const char *name, bool reverse)
{
    *order = (struct order){.reverse = reverse};
    if (!name)
        return STATUS_OK;

    name += strspn(name, " \t");
    bool directed = *name == '+' || *name == '-';
    order->column = find_or_complain(listing, name + directed);
    if (!order->column)
        return STATUS_USAGE;
    if (directed && (*name == '-') != column_is_amount(order->column))
        order->reverse = !reverse;
    return STATUS_OK;
}

void value_set_number(struct value *value, int64_t number)
{
    value->known = number >= 0;
    value->number = number;
}

void value_set_text(struct value *value, const char *text)
{
    value->known = text != NULL;
    value->text = text;
}

void value_add_phrase(struct value *value, const char *format, ...)
{
    size_t used = strlen(value->buffer);
    char phrase[sizeof(value->buffer)];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(phrase, sizeof(phrase), format, arguments);
    va_end(arguments);
    if (snprintf(value->buffer + used, sizeof(value->buffer) - used, "%s%s", used ? ", " : "",
                 phrase) >= (int)(sizeof(value->buffer) - used))
        memcpy(value->buffer + sizeof(value->buffer) - sizeof("..."), "...", sizeof("..."));
    value->known = true;
}

static const char *value_text(const struct value *value)
{
    return value->text ? value->text : value->buffer;
}

static const void *row_part(const struct row *row, enum row_part part)
{
    if (part == PART_JOB)
        return row->job;
    if (part == PART_USAGE)
        return row->usage;
    return part == PART_LIMITS ? (const void *)row->limits : row->item;
}

void row_value(const struct row *row, const struct column *column, struct value *value)
{
    const char *part = row_part(row, column->part);

    *value = (struct value){0};
    if (!part)
        return;

    const void *member = part + column->offset;
    if (column->get) {
        column->get(row, value);
    } else if (column->type == VALUE_TEXT) {
        value_set_text(value, *(const char *const *)member);
    } else if (column->type == VALUE_FLAG) {
        value_set_number(value, *(const bool *)member);
    } else if (column->type == VALUE_PERCENT || column->type == VALUE_CORES) {
        value->real = *(const double *)member;
        value->known = value->real >= 0;
    } else {
        value_set_number(value, *(const int64_t *)member);
    }
}

char *row_text(const struct row *row, const struct column *column, bool raw)
{
    struct value value;

    row_value(row, column, &value);
    if (!value.known)
        return NULL;
    if (column->type == VALUE_TEXT)
        return (raw ? text_escape_word : text_escape)(value_text(&value));
    if (column->type == VALUE_FLAG)
        return must(strdup(value.number ? "yes" : "no"));
    if (column->type == VALUE_PERCENT)
        return string_printf("%.1f", value.real);
    if (column->type == VALUE_CORES)
        return string_printf("%g", value.real);
    if (column->type == VALUE_BYTES && !raw)
        return must(strdup(format_size(value.number).text));
    if (column->type == VALUE_DURATION && !raw)
        return must(strdup(format_duration(value.number).text));
    if (column->type == VALUE_TIME && !raw)
        return must(strdup(format_time(value.number).text));
    return string_printf("%" PRId64, value.number);
}

static json_t *column_to_json(const struct row *row, const struct column *column)
{
    struct value value;

    if (column->to_json && row->item)
        return column->to_json(row);
    row_value(row, column, &value);
    if (!value.known)
        return json_null();
    switch (column->type) {
    case VALUE_TEXT:
        return json_from_bytes(value_text(&value));
    case VALUE_FLAG:
        return json_boolean(value.number);
    case VALUE_PERCENT:
    case VALUE_CORES:
        return json_real(value.real);
    default:
        return json_integer(value.number);
    }
}

json_t *row_to_json(const struct row *row, const struct selection *selection)
{
    json_t *object = must(json_object());

    for (size_t i = 0; !selection || i < selection->count; i++) {
        const struct column *column =
            selection ? selection->columns[i] : listing_column(row->listing, i);

        if (!column)
            break;
        json_put(object, column->key, column_to_json(row, column));
    }
    return object;
}

json_t *rows_to_json(const struct row *rows, size_t count, const struct selection *selection)
{
    json_t *array = must(json_array());

    for (size_t i = 0; i < count; i++)
        json_push(array, row_to_json(&rows[i], selection));
    return array;
}

struct sort_entry {
    struct row row;
    struct value value;
    size_t position;
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int entry_compare(const void *first, const void *second, void *context)
{
    const struct sort_entry *a = first, *b = second;
    const struct order *order = context;
    int result;

    if (a->value.known != b->value.known)
        return a->value.known ? -1 : 1;
    if (!order->column)
        result = COMPARE(a->position, b->position);
    else if (order->column->type == VALUE_TEXT) /* slot1_2 before slot1_10 */
        result = strverscmp(value_text(&a->value), value_text(&b->value));
    else if (a->value.number != b->value.number)
        result = COMPARE(a->value.number, b->value.number);
    else
        result = COMPARE(a->value.real, b->value.real);
    if (order->reverse != (order->column && column_is_amount(order->column)))
        result = -result;
    return result ? result : COMPARE(a->position, b->position);
}

void rows_sort(struct row *rows, size_t count, const struct order *order)
{
    if (!order->column && !order->reverse)
        return;

    AUTO_FREE struct sort_entry *entries = array_new(count, sizeof(*entries));
    for (size_t i = 0; i < count; i++) {
        entries[i].row = rows[i];
        entries[i].position = i;
        if (order->column)
            row_value(&rows[i], order->column, &entries[i].value);
    }
    qsort_r(entries, count, sizeof(*entries), entry_compare, (void *)order);
    for (size_t i = 0; i < count; i++)
        rows[i] = entries[i].row;
}
