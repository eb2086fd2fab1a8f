/* The flat listings of families: list and which. */
#include "commands.h"
#include "family.h"
#include "listings.h"
#include "view.h"

int command_list(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    int64_t id = PROCD_ALL_FAMILIES;
    struct view view;
    int status = view_init(&view, options, FAMILY_DEFAULTS);

    if (status == STATUS_OK && options->n_operands > 0)
        status = family_find(connection, options->operands[0], &id);
    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_list(id), &reply);
    if (status != STATUS_OK)
        return status;

    AUTO_FREE struct row *rows = family_rows(reply);
    size_t count = 0;
    for (size_t i = 0; i < reply->n_families; i++)
        if (!GIVEN(options, ORPHANED) || reply->families[i]->orphaned)
            rows[count++] = rows[i];
    return view_print(&view, rows, count);
}

int command_which(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *found = NULL;
    AUTO_REPLY const procd_reply *reply = NULL;
    struct view view;
    int64_t pid;
    int status = view_init(&view, options, FAMILY_DEFAULTS);

    if (status == STATUS_OK)
        status = pid_parse(options->operands[0], &pid);
    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_which((pid_t)pid), &found);
    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_get(found->id), &reply);
    if (status != STATUS_OK)
        return status;

    struct row row = family_row(reply->family);
    if (GIVEN(options, JSON))
        json_print(stdout, row_to_json(&row, view_json_selection(&view)));
    else
        view_print_table(&view, &row, 1, false);
    return STATUS_OK;
}
