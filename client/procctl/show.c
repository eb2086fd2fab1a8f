/* procctl show: one family, as a page or as JSON. */
#include "commands.h"
#include "details.h"
#include "family.h"
#include "listings.h"

static json_t *details_to_json(const procd_family *family, const procd_reply *processes)
{
    AUTO_FREE struct row *members = process_rows(processes);
    struct row row = family_row(family);
    json_t *object = row_to_json(&row, NULL);

    json_put(object, "tracking_reason", json_from_bytes(family->tracking_reason));
    json_put(object, "members", rows_to_json(members, processes->n_processes, NULL));
    return object;
}

int command_show(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *family = NULL;
    AUTO_REPLY const procd_reply *processes = NULL;
    int64_t id;
    int status = family_find(connection, options->operands[0], &id);

    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_get(id), &family);
    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_list_processes(id), &processes);
    if (status != STATUS_OK)
        return status;

    if (GIVEN(options, JSON))
        json_print(stdout, details_to_json(family->family, processes));
    else
        details_print(stdout, family->family, processes, output_width());
    return STATUS_OK;
}
