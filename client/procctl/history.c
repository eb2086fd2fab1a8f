/* procctl history */
#include <string.h>

#include "commands.h"
#include "family.h"
#include "listings.h"
#include "user.h"
#include "view.h"

#define HISTORY_DEFAULTS "finished,pid,name,user,job,result,time,peak,age,note"

/* HTCondor's tools put a domain after a user's name, but an account's own name may have an @. */
static char *owner_name(const char *user, bool is_account)
{
    return must(is_account ? strdup(user) : strndup(user, 1 + strcspn(user + 1, "@")));
}

int command_history(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    bool selects = options->user || GIVEN(options, SINCE) || GIVEN(options, FAILED);
    struct family_key key = {0};
    struct view view;
    /* What has finished uses nothing now. */
    struct listing used = family_listing;
    int status = view_init(&view, options, HISTORY_DEFAULTS);

    used.cpu = "time";
    used.memory = "peak";
    if (status == STATUS_OK)
        status = order_parse(&view.order, &used, options->sort, GIVEN(options, REVERSE));
    if (status == STATUS_OK && options->n_operands > 0)
        status = family_key_parse(options->operands[0], &key);
    if (status != STATUS_OK)
        return status;

    int64_t uid = options->user && options->uid < 0 ? user_id(options->user) : options->uid;
    AUTO_FREE char *owner = options->user ? owner_name(options->user, uid >= 0) : NULL;
    procd_history_options search = {
        sizeof(search),
        .limit = options->last ? options->last
                 : selects     ? INT64_MAX
                               : 0,
        .cluster = key.name ? key.pid : 0,
        .owner = options->uid >= 0 ? user_name(options->uid) : owner,
        .uid = uid,
        .since_usec = options->since_usec,
        .flags = (uid >= 0 ? PROCD_HISTORY_UID : 0) | (selects ? PROCD_HISTORY_NO_DAEMONS : 0) |
                 (GIVEN(options, FAILED) ? PROCD_HISTORY_FAILED : 0),
    };
    bool is_job_id = key.name && !key.name[strspn(key.name, "0123456789.")];
    if ((status = family_search_history(connection, &key, search, is_job_id, &reply)) != STATUS_OK)
        return status;
    if (options->n_operands > 0 && reply->n_families == 0)
        return FAIL(STATUS_NOT_FOUND, "the history has no family '%s'", options->operands[0]);

    AUTO_FREE struct row *rows = family_rows(reply);
    return view_print(&view, rows, reply->n_families);
}
