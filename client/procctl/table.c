/*
 * libsmartcols aligns the cells and draws the tree. What gives way on a narrow terminal is
 * decided here: first spare columns, then the ends of long names, and never a number.
 */
#include "table.h"

#include <libsmartcols.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"
#include "util.h"

/* How far a name is cut to keep a spare column, to keep one that yields, and at the most. */
#define COMFORTABLE_WIDTH 20
#define READABLE_WIDTH 12
#define LEAST_WIDTH 8
#define TREE_INDENT 2

struct layout_column {
    const struct column *column;
    char **cells;
    size_t width;
    bool is_default;
    bool draws_tree;
    bool hidden;
};

struct layout {
    const struct table *table;
    struct layout_column columns[MAX_COLUMNS];
    size_t count;
};

static size_t cell_indent(const struct layout_column *column, const struct row *row)
{
    return column->draws_tree ? TREE_INDENT * row->depth : 0;
}

/* A dash is a value that is unknown; a blank, a column that does not apply to the row. */
static void layout_fill_column(const struct table *table, struct layout_column *out)
{
    const struct listing *listing = table->listing;
    const struct column *column = out->column;
    bool blank_if_unknown = !table->raw && column->flags & COLUMN_BLANK;
    bool any_known = false;

    out->cells = array_new(table->n_rows, sizeof(*out->cells));
    out->width = strlen(column->name); /* libsmartcols keeps room for a heading that it omits. */
    for (size_t i = 0; i < table->n_rows; i++) {
        const struct row *row = &table->rows[i];

        if (row->listing != listing) {
            listing = row->listing;
            column =
                listing == table->listing ? out->column : listing_find(listing, out->column->name);
        }
        char *text = column ? row_text(row, column, table->raw) : NULL;
        any_known |= text != NULL;
        if (!text)
            text = must(strdup((column || table->raw) && !blank_if_unknown ? "-" : ""));
        out->cells[i] = text;

        size_t width = cell_indent(out, row) + text_width(text);
        if (width > out->width)
            out->width = width;
    }
    out->hidden =
        out->is_default && (out->column->flags & COLUMN_OPTIONAL) && !any_known && !table->raw;
}

static size_t column_width(const struct layout_column *column, size_t cap)
{
    bool cut = (column->column->flags & COLUMN_SHRINKS) && column->width > cap;

    return cut ? cap : column->width;
}

/* The width of a line if no column that shrinks is wider than cap. */
static size_t layout_width(const struct layout *layout, size_t cap)
{
    size_t width = 0;

    for (size_t i = 0; i < layout->count; i++)
        if (!layout->columns[i].hidden)
            width += (width > 0) + column_width(&layout->columns[i], cap);
    return width;
}

/* Hides default columns that have the flag, from the right, until the line fits. */
static void layout_hide(struct layout *layout, unsigned flag, size_t cap, size_t width)
{
    for (size_t i = layout->count; i-- > 0 && layout_width(layout, cap) > width;)
        if (layout->columns[i].is_default && (layout->columns[i].column->flags & flag))
            layout->columns[i].hidden = true;
}

static void layout_fit(struct layout *layout, size_t width)
{
    const struct table *table = layout->table;
    size_t cap = width;

    layout_hide(layout, COLUMN_SPARE, COMFORTABLE_WIDTH, width);
    layout_hide(layout, COLUMN_YIELDS, READABLE_WIDTH, width);
    while (cap > LEAST_WIDTH && layout_width(layout, cap) > width)
        cap--;

    for (size_t i = 0; i < layout->count; i++) {
        struct layout_column *column = &layout->columns[i];

        if (column_width(column, cap) == column->width)
            continue;
        for (size_t j = 0; j < table->n_rows; j++) {
            size_t indent = cell_indent(column, &table->rows[j]);

            column->cells[j] = text_shorten(column->cells[j], cap > indent ? cap - indent : 1);
        }
    }
}

static void layout_init(struct layout *layout, const struct table *table)
{
    const struct selection *selection = table->selection;

    *layout = (struct layout){.table = table, .count = selection->count};
    for (size_t i = 0; i < selection->count; i++) {
        struct layout_column *column = &layout->columns[i];

        column->column = selection->columns[i];
        column->is_default = i < selection->defaults;
        column->draws_tree =
            table->tree && !table->raw && strcmp(column->column->name, "NAME") == 0;
        layout_fill_column(table, column);
    }
    if (table->width > 0 && !table->raw)
        layout_fit(layout, table->width);
}

static void layout_deinit(struct layout *layout)
{
    for (size_t i = 0; i < layout->count; i++) {
        for (size_t j = 0; j < layout->table->n_rows; j++)
            free(layout->columns[i].cells[j]);
        free(layout->columns[i].cells);
    }
}

static void layout_add_columns(const struct layout *layout, struct libscols_table *out)
{
    for (size_t i = 0; i < layout->count; i++) {
        const struct layout_column *column = &layout->columns[i];
        enum value_type type = column->column->type;
        int flags = type == VALUE_TEXT || type == VALUE_TIME ? 0 : SCOLS_FL_RIGHT;

        if (!column->hidden)
            must(scols_table_new_column(out, column->column->name, 0,
                                        column->draws_tree ? SCOLS_FL_TREE : flags));
    }
}

/* The lines take over the cells. */
static void layout_add_lines(struct layout *layout, struct libscols_table *out)
{
    const struct table *table = layout->table;
    AUTO_FREE struct libscols_line **last_at_depth =
        array_new(table->n_rows, sizeof(*last_at_depth));

    for (size_t j = 0; j < table->n_rows; j++) {
        unsigned depth = table->rows[j].depth;
        struct libscols_line *line =
            must(scols_table_new_line(out, depth > 0 ? last_at_depth[depth - 1] : NULL));
        size_t position = 0;

        last_at_depth[depth] = line;
        for (size_t i = 0; i < layout->count; i++) {
            struct layout_column *column = &layout->columns[i];

            if (column->hidden)
                continue;
            scols_line_refer_data(line, position++, column->cells[j]);
            column->cells[j] = NULL;
        }
    }
}

static void layout_print_aligned(struct layout *layout, FILE *stream)
{
    struct libscols_table *out = must(scols_new_table());

    scols_table_set_stream(out, stream);
    scols_table_set_termforce(out, SCOLS_TERMFORCE_NEVER);
    scols_table_enable_noheadings(out, !layout->table->headings);
    scols_table_enable_noencoding(out, true);
    layout_add_columns(layout, out);
    layout_add_lines(layout, out);
    scols_print_table(out);
    scols_unref_table(out);
}

/* Also serves a table without rows, for which libsmartcols would print no headings. */
static void layout_print_plain(const struct layout *layout, FILE *stream)
{
    const struct table *table = layout->table;

    for (size_t line = table->headings ? 0 : 1; line <= table->n_rows; line++) {
        const char *separator = "";

        for (size_t i = 0; i < layout->count; i++) {
            const struct layout_column *column = &layout->columns[i];
            const char *text = line == 0 ? column->column->name : column->cells[line - 1];

            if (column->hidden)
                continue;
            fprintf(stream, "%s%s", separator, *text ? text : "-");
            separator = " ";
        }
        putc('\n', stream);
    }
}

char *table_render(const struct table *table)
{
    struct layout layout;
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));

    layout_init(&layout, table);
    if (table->raw || table->n_rows == 0)
        layout_print_plain(&layout, stream);
    else
        layout_print_aligned(&layout, stream);
    layout_deinit(&layout);
    return must(fclose(stream) == 0 ? text : NULL);
}

void table_print(const struct table *table)
{
    AUTO_FREE char *text = table_render(table);
    char *rest = text;

    for (size_t i = table->headings ? 0 : 1; i <= table->n_rows && rest; i++) {
        char *line = strsep(&rest, "\n");
        size_t length = strlen(line);
        enum emphasis emphasis = i == 0 ? EMPHASIS_STRONG : table->rows[i - 1].emphasis;

        while (length > 0 && line[length - 1] == ' ')
            line[--length] = '\0';
        output_print(line, table->raw ? EMPHASIS_NONE : emphasis);
        putchar('\n');
    }
}
