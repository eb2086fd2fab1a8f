/* procctl tree: families with what lies beneath them, drawn or as nested JSON. */
#include <stdlib.h>

#include "commands.h"
#include "family.h"
#include "listings.h"
#include "tree-rows.h"
#include "view.h"

#define TREE_DEFAULTS \
    "name,pid,user,job,state,procs,%cpu,time,mem,mem-max,cpu-max,age,wchan,note,cmd"

/* A family's processes are one flat array; its cgroups are a column of its own. */
static json_t *tree_to_json(const struct tree_rows *tree, const struct view *view)
{
    json_t *top = must(json_array());
    json_t *family_at_depth[TREE_MAX_DEPTH + 1] = {0};
    json_t *current = NULL;

    for (size_t i = 0; i < tree->count; i++) {
        const struct row *row = &tree->rows[i];

        if (row->listing == &family_listing) {
            current = row_to_json(row, view_json_selection(view));
            json_put(current, "members",
                     GIVEN(view->options, FAMILIES) ? json_null() : json_array());
            json_put(current, "subfamilies", json_array());
            json_push(row->depth == 0
                          ? top
                          : json_object_get(family_at_depth[row->depth - 1], "subfamilies"),
                      current);
            family_at_depth[row->depth] = current;
        } else if (row->listing == &process_listing && current) {
            /* Those that come before any family are of one that has just finished. */
            json_push(json_object_get(current, "members"), row_to_json(row, NULL));
        }
    }
    return top;
}

/* Processes are sorted by the column that has the name of the families' one, or else by pid. */
static void sort_processes(struct row *rows, size_t count, const struct order *order)
{
    struct order by_pid = {.column = listing_find(&process_listing, "pid")};
    struct order by_name = *order;

    rows_sort(rows, count, &by_pid);
    by_name.column = order->column ? listing_find(&process_listing, order->column->name) : NULL;
    rows_sort(rows, count, &by_name);
}

static void print_tree(const struct view *view, const procd_reply *families,
                       const procd_reply *processes)
{
    AUTO_FREE struct row *family_list = family_rows(families);
    AUTO_FREE struct row *process_list = processes ? process_rows(processes) : NULL;
    size_t n_processes = processes ? processes->n_processes : 0;

    for (size_t i = 0; processes && i < families->n_families; i++)
        if (family_list[i].emphasis == EMPHASIS_NONE)
            family_list[i].emphasis = EMPHASIS_STRONG;
    rows_sort(family_list, families->n_families, &view->order);
    sort_processes(process_list, n_processes, &view->order);

    struct tree_rows tree =
        tree_rows_build(family_list, families->n_families, process_list, n_processes);
    if (GIVEN(view->options, JSON))
        json_print(stdout, tree_to_json(&tree, view));
    else
        view_print_table(view, tree.rows, tree.count, true);
    free(tree.rows);
}

static bool shows_commands(const struct view *view)
{
    bool shows = GIVEN(view->options, JSON);

    for (size_t i = 0; i < view->selection.count; i++)
        shows |= view->selection.columns[i] == listing_find(&family_listing, "cmd") ||
                 view->selection.columns[i] == listing_find(&family_listing, "wchan");
    return shows;
}

int command_tree(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *families = NULL;
    AUTO_REPLY const procd_reply *processes = NULL;
    int64_t id = PROCD_ALL_FAMILIES;
    struct view view;
    int status = view_init(&view, options, TREE_DEFAULTS);

    if (status == STATUS_OK && options->n_operands > 0)
        status = family_find(connection, options->operands[0], &id);
    if (status == STATUS_OK && !GIVEN(options, FAMILIES))
        status = connection_call(connection,
                                 shows_commands(&view) ? procd_request_list_commands(id)
                                                       : procd_request_list_processes(id),
                                 &processes);
    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_list(id), &families);
    if (status == STATUS_OK)
        print_tree(&view, families, processes);
    return status;
}
