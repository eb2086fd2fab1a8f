/* How the options ask for a listing to be shown. */
#pragma once

#include "options.h"
#include "table.h"

struct view {
    const struct options *options;
    const struct listing *listing;
    struct selection selection;
    struct order order;
};

/* These return an exit status, having complained. The second is for families. */
int view_init_for(struct view *view, const struct options *options, const struct listing *listing,
                  const char *defaults);
int view_init(struct view *view, const struct options *options, const char *defaults);

/* The columns for JSON: NULL, which stands for all, unless --output chose some. */
const struct selection *view_json_selection(const struct view *view);

void view_print_table(const struct view *view, const struct row *rows, size_t count, bool tree);
/* Sorts the rows, and prints them as a table or as JSON. */
int view_print(const struct view *view, struct row *rows, size_t count);
