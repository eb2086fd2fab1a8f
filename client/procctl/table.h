/* Lays rows out as a table or a tree that fits a width. */
#pragma once

#include "column.h"

struct table {
    const struct row *rows; /* in a tree, each follows its parent or a relative of that */
    size_t n_rows;
    const struct selection *selection;
    const struct listing *listing; /* of the selection; other rows match columns by name */
    size_t width;                  /* 0 for no bound */
    bool headings;
    bool raw;
    bool tree;
};

/* One line for the headings, if wanted, and one for each row. For the caller to free. */
char *table_render(const struct table *table);

void table_print(const struct table *table);
