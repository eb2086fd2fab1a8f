/* Applies --output, --sort, --reverse, --no-headings and --raw. */
#include "view.h"

#include "listings.h"
#include "util.h"

int view_init(struct view *view, const struct options *options, const char *defaults)
{
    view->options = options;
    if (selection_parse(&view->selection, &family_listing, defaults, options->output) != STATUS_OK)
        return STATUS_USAGE;
    return order_parse(&view->order, &family_listing, options->sort, GIVEN(options, REVERSE));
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
        .listing = &family_listing,
        .width = output_width(),
        .headings = !GIVEN(view->options, NO_HEADINGS),
        .raw = GIVEN(view->options, RAW),
        .tree = tree,
    });
}
