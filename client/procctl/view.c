/* Applies --output, --sort, --reverse, --no-headings and --raw. */
#include "view.h"

#include "listings.h"
#include "util.h"

int view_init_for(struct view *view, const struct options *options, const struct listing *listing,
                  const char *defaults)
{
    view->options = options;
    view->listing = listing;
    if (selection_parse(&view->selection, listing, defaults, options->output) != STATUS_OK)
        return STATUS_USAGE;
    return order_parse(&view->order, listing, options->sort, GIVEN(options, REVERSE));
}

int view_init(struct view *view, const struct options *options, const char *defaults)
{
    return view_init_for(view, options, &family_listing, defaults);
}

const struct selection *view_json_selection(const struct view *view)
{
    return view->selection.defaults > 0 ? NULL : &view->selection;
}

void view_print_table(const struct view *view, const struct row *rows, size_t count, bool tree)
{
    table_print(&(struct table){
        .rows = rows,
        .n_rows = count,
        .selection = &view->selection,
        .listing = view->listing,
        .width = output_width(),
        .headings = !GIVEN(view->options, NO_HEADINGS),
        .raw = GIVEN(view->options, RAW),
        .tree = tree,
    });
}

int view_print(const struct view *view, struct row *rows, size_t count)
{
    rows_sort(rows, count, &view->order);
    if (GIVEN(view->options, JSON))
        json_print(stdout, rows_to_json(rows, count, view_json_selection(view)));
    else
        view_print_table(view, rows, count, false);
    return STATUS_OK;
}
