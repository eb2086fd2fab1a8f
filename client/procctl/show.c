/* The commands about one family, running or finished: show, series and plot. */
#include <errno.h>
#include <string.h>

#include "commands.h"
#include "details.h"
#include "family.h"
#include "listings.h"
#include "plot.h"
#include "series.h"

static json_t *details_to_json(const procd_family *family, const procd_reply *processes)
{
    AUTO_FREE struct row *members = process_rows(processes);
    struct row row = family_row(family);
    json_t *object = row_to_json(&row, NULL);

    json_put(object, "tracking_reason", json_from_bytes(family->tracking_reason));
    json_put(object, "members", rows_to_json(members, processes->n_processes, NULL));
    json_put(object, "series", series_to_json(family));
    return object;
}

int command_show(struct connection *connection, const struct options *options)
{
    static const procd_reply nobody;
    AUTO_REPLY const procd_reply *reply = NULL;
    AUTO_REPLY const procd_reply *processes = NULL;
    const procd_family *family;
    int status = family_get(connection, options->operands[0], false, &reply, &family);

    if (status == STATUS_OK && !family_is(family, "finished"))
        status = connection_call(connection, procd_request_list_commands(family->id), &processes);
    if (status != STATUS_OK)
        return status;

    if (GIVEN(options, JSON))
        json_print(stdout, details_to_json(family, processes ? processes : &nobody));
    else
        details_print(stdout, family, processes ? processes : &nobody, output_width());
    return STATUS_OK;
}

int command_series(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    const procd_family *family;
    int status = family_get(connection, options->operands[0], true, &reply, &family);

    if (status == STATUS_OK && GIVEN(options, JSON))
        json_print(stdout, series_to_json(family));
    else if (status == STATUS_OK)
        series_print_csv(stdout, family);
    return status;
}

int command_plot(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    const procd_family *family;
    int status = GIVEN(options, JSON)
                     ? FAIL(STATUS_USAGE, "a plot is SVG; for JSON, use 'procctl series --json'")
                     : family_get(connection, options->operands[0], true, &reply, &family);

    if (status != STATUS_OK)
        return status;
    if (options_output_file(options) && !freopen(options->output, "we", stdout))
        return FAIL(STATUS_FAILED, "cannot write %s: %s", options->output, strerror(errno));
    plot_print(stdout, family);
    return STATUS_OK;
}
