/* Arranges families, cgroups and processes as the rows of a tree. */
#pragma once

#include "column.h"

/* A row is drawn no deeper than this, though the list goes on. */
#define TREE_MAX_DEPTH 96

struct tree_rows {
    struct row *rows; /* each is followed by its descendants */
    size_t count;
};

/*
 * Beneath each family come its cgroups, its processes and its subfamilies. Siblings keep the order
 * of the arrays. Whatever lacks its parent is moved up, so that nothing goes unlisted.
 */
struct tree_rows tree_rows_build(const struct row *families, size_t n_families,
                                 const struct row *processes, size_t n_processes);
