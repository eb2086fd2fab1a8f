/* How the options ask for a listing of families to be shown. */
#pragma once

#include "options.h"
#include "table.h"

struct view {
    const struct options *options;
    struct selection selection;
    struct order order;
};

/* Returns an exit status, having complained. */
int view_init(struct view *view, const struct options *options, const char *defaults);

/* The columns for JSON: NULL, which stands for all, unless --output chose some. */
const struct selection *view_json_selection(const struct view *view);

void view_print_table(const struct view *view, const struct row *rows, size_t count, bool tree);
