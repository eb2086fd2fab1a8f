/* procctl jobs */
#include <string.h>

#include "commands.h"
#include "job-columns.h"
#include "listings.h"
#include "totals.h"
#include "view.h"

/* A cluster, a job id, a slot or a name. */
static bool is_named(const procd_family *family, const char *word)
{
    const char *id = procd_family_label(family, "job_id"),
               *slot = procd_family_label(family, "slot");
    size_t length = strlen(word);

    return (id && strncmp(id, word, length) == 0 && (!id[length] || id[length] == '.')) ||
           (slot && strcmp(slot, word) == 0) || strcmp(family->name, word) == 0;
}

static bool is_selected(const procd_family *family, const struct options *options)
{
    const char *user = family_user(family);
    bool named = options->n_operands == 0;

    for (size_t i = 0; i < options->n_operands; i++)
        named |= is_named(family, options->operands[i]);
    return family->job && named && (!options->flags || job_flags(family) & options->flags) &&
           (!options->user || (user && strcmp(user, options->user) == 0) ||
            (options->uid >= 0 && options->uid == family->uid));
}

int command_jobs(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    struct view view;
    int status = connection_call(connection, procd_request_list_jobs(), &reply);

    if (status != STATUS_OK)
        return status;
    AUTO_FREE struct row *rows = job_rows(reply);
    size_t count = 0;
    bool have_ids = true;
    for (size_t i = 0; i < reply->n_families; i++) {
        if (!is_selected(reply->families[i], options))
            continue;
        have_ids &= procd_family_label(reply->families[i], "job_id") != NULL;
        rows[count++] = rows[i];
    }
    if (!GIVEN(options, BY)) {
        status = view_init(&view, options, have_ids ? JOB_DEFAULTS : "name," JOB_DEFAULTS);
        return status ? status : view_print(&view, rows, count);
    }
    CLEANUP(totals_deinit) struct totals totals = totals_new(rows, count, true);
    status = view_init_for(&view, options, &totals_listing, TOTALS_DEFAULTS);
    return status ? status : view_print(&view, totals.rows, totals.count);
}
