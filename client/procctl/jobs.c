/* procctl jobs */
#include <string.h>
#include <strings.h>

#include "commands.h"
#include "job-columns.h"
#include "listings.h"
#include "totals.h"
#include "view.h"

/* HTCondor's tools put a host after a slot's name, and a domain after a user's. */
static bool equals_up_to_at(const char *name, const char *word)
{
    size_t length = name ? strlen(name) : 0;

    return name && strncasecmp(name, word, length) == 0 && (!word[length] || word[length] == '@');
}

/* A cluster, a job id, a slot or a name. */
static bool is_named(const procd_family *family, const char *word)
{
    const char *id = procd_family_label(family, "job_id");
    size_t length = strlen(word);

    return (id && strncmp(id, word, length) == 0 && (!id[length] || id[length] == '.')) ||
           equals_up_to_at(procd_family_label(family, "slot"), word) ||
           strcmp(family->name, word) == 0;
}

static bool mark_named(const procd_reply *reply, const char *word, bool *named)
{
    bool found = false;

    for (size_t i = 0; i < reply->n_families; i++)
        if (is_named(reply->families[i], word))
            found = named[i] = true;
    return found;
}

/* A name may hold commas and spaces, so the operand is tried whole before it is taken for a list.
 */
static int mark_operand(const procd_reply *reply, const char *operand, bool *named)
{
    AUTO_FREE char *copy = must(strdup(operand));
    int status = STATUS_OK;

    if (mark_named(reply, operand, named))
        return status;
    for (char *rest = copy, *word; (word = strsep(&rest, ", \t\r\n"));)
        if (*word && !mark_named(reply, word, named))
            status = FAIL(STATUS_NOT_FOUND, "there is no job '%s' running", word);
    return status;
}

static bool is_selected(const procd_family *family, const struct options *options)
{
    return family->job && (!options->flags || job_flags(family) & options->flags) &&
           (!options->user || equals_up_to_at(family_user(family), options->user) ||
            (options->uid >= 0 && options->uid == family->uid));
}

int command_jobs(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    struct view view;
    int status = connection_call(connection, procd_request_list_jobs(), &reply);

    if (status != STATUS_OK)
        return status;
    AUTO_FREE bool *named = array_new(reply->n_families, sizeof(*named));
    for (size_t i = 0; i < options->n_operands && status == STATUS_OK; i++)
        status = mark_operand(reply, options->operands[i], named);
    if (status != STATUS_OK)
        return status;

    AUTO_FREE struct row *rows = job_rows(reply);
    size_t count = 0;
    bool have_ids = true;
    for (size_t i = 0; i < reply->n_families; i++) {
        if ((options->n_operands > 0 && !named[i]) || !is_selected(reply->families[i], options))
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
