/* Resolves FAMILY arguments, with a hint when that fails, and waits for families to empty. */
#include "family.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "describe.h"
#include "format.h"
#include "listings.h"
#include "parse.h"
#include "series.h"

/* More candidates or survivors than this are only counted. */
#define MOST_LISTED 10
/* While waiting, ask this often, so that a daemon that no longer answers is noticed. */
#define RECHECK_MSEC 1000

static const char *after_prefix(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

int pid_parse(const char *text, int64_t *ret)
{
    if (parse_count(text, INT_MAX, ret) < 0)
        return FAIL(STATUS_USAGE, "'%s' is not a pid", text);
    return STATUS_OK;
}

int family_key_parse(const char *text, struct family_key *key)
{
    const char *id = after_prefix(text, "id:"), *pid = after_prefix(text, "pid:");

    *key = (struct family_key){.name = after_prefix(text, "name:")};
    if (id && parse_count(id, INT64_MAX, &key->id) < 0)
        return FAIL(STATUS_USAGE, "'%s' is not a family's id", id);
    if (pid)
        return pid_parse(pid, &key->pid);
    if (!id && !key->name) {
        key->name = text;
        if (parse_count(text, INT_MAX, &key->pid) < 0)
            key->pid = 0;
    }
    if (key->name && !*key->name)
        return FAIL(STATUS_USAGE, "a family's name cannot be empty");
    return STATUS_OK;
}

static void explain_family(struct connection *connection, const char *before, int64_t id)
{
    AUTO_REPLY const procd_reply *reply = NULL;

    if (connection_try(connection, procd_request_get(id), &reply) == 0)
        explain("%sid:%" PRId64 " (%s, root pid %" PRId64 ", %s, started %s ago)", before, id,
                reply->family->name, reply->family->root_pid, reply->family->state,
                format_duration(reply->family->age_usec).text);
}

static int complain_of_ambiguity(struct connection *connection, const char *text,
                                 const procd_error *error)
{
    complain("'%s' matches %zu families; name one by its id or root pid:", text, error->n_ids);
    for (size_t i = 0; i < error->n_ids && i < MOST_LISTED; i++)
        explain_family(connection, "", error->ids[i]);
    if (error->n_ids > MOST_LISTED)
        explain("and %zu more", error->n_ids - MOST_LISTED);
    return STATUS_FAILED;
}

static bool explain_membership(struct connection *connection, const struct family_key *key)
{
    AUTO_REPLY const procd_reply *reply = NULL;

    if (!key->pid || connection_try(connection, procd_request_which((pid_t)key->pid), &reply) < 0)
        return false;
    explain_family(connection, "That process is not a root, but a member of ", reply->id);
    return true;
}

static procd_request *history_request(const struct family_key *key, procd_history_options search)
{
    search.size = sizeof(search);
    search.id = key->id;
    search.root_pid = key->pid;
    search.name = key->name;
    return procd_request_search_history(&search);
}

int family_search_history(struct connection *connection, const struct family_key *key,
                          procd_history_options search, bool jobs_first, const procd_reply **ret)
{
    procd_history_options first = search;

    first.flags |= jobs_first ? PROCD_HISTORY_NO_DAEMONS : 0;
    int status = connection_call(connection, history_request(key, first), ret);
    if (status == STATUS_OK && (*ret)->n_families == 0 && first.flags != search.flags) {
        procd_reply_unref(*ret);
        *ret = NULL;
        status = connection_call(connection, history_request(key, search), ret);
    }
    if (status == STATUS_OK && (*ret)->incomplete)
        complain("older families are missing, since the history cannot be read: %s",
                 (*ret)->incomplete);
    return status;
}

static bool explain_finished(struct connection *connection, const struct family_key *key,
                             const char *text)
{
    AUTO_REPLY const procd_reply *reply = NULL;

    if (connection_try(connection, history_request(key, (procd_history_options){.limit = 1}),
                       &reply) < 0 ||
        reply->n_families == 0)
        return false;
    explain("It has finished: see 'procctl history %s'.", text);
    return true;
}

static void explain_listing(const struct family_key *key)
{
    explain("'procctl list' shows those that you may see.");
    if (key->pid && key->name)
        explain("If that is a cluster, name one of its jobs, as in %" PRId64 ".0.", key->pid);
}

static int lookup(struct connection *connection, const struct family_key *key,
                  const procd_reply **ret)
{
    if (key->id)
        return connection_try(connection, procd_request_get(key->id), ret);
    if (key->pid) {
        int r = connection_try(connection, procd_request_lookup_root((pid_t)key->pid), ret);

        if (r != -ENOENT || !key->name)
            return r;
        procd_reply_unref(*ret);
    }
    return connection_try(connection, procd_request_lookup_name(key->name), ret);
}

/* Jobs choose their names, so one may be the pid of a family that matters more. */
static int check_pid_is_no_name(struct connection *connection, const char *text, int64_t id)
{
    AUTO_REPLY const procd_reply *named = NULL;
    int r = connection_try(connection, procd_request_lookup_name(text), &named);

    if (r == -ENOENT || (r == 0 && named->id == id))
        return STATUS_OK;
    if (r < 0 && r != -ENOTUNIQ)
        return connection_fail(connection, named->error, NULL);
    return FAIL(STATUS_FAILED, "'%s' is one family's pid and another's name; say pid:%s or name:%s",
                text, text, text);
}

int family_find(struct connection *connection, const char *text, int64_t *ret_id)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    struct family_key key;
    int status = family_key_parse(text, &key);

    if (status != STATUS_OK || (status = connection_open(connection, false)) != STATUS_OK)
        return status;

    int r = lookup(connection, &key, &reply);
    if (r == -ENOTUNIQ)
        return complain_of_ambiguity(connection, text, reply->error);
    if (r == -ENOENT || r == -EINVAL) {
        complain("there is no family '%s'", text);
        if (!explain_membership(connection, &key) && !explain_finished(connection, &key, text))
            explain_listing(&key);
        return STATUS_NOT_FOUND;
    }
    if (r < 0)
        return connection_fail(connection, reply->error, NULL);
    *ret_id = key.id ? key.id : reply->id;
    return key.pid && key.name ? check_pid_is_no_name(connection, text, *ret_id) : STATUS_OK;
}

const procd_family *family_in_list(const procd_reply *families, int64_t id)
{
    for (size_t i = 0; i < families->n_families; i++)
        if (families->families[i]->id == id)
            return families->families[i];
    return NULL;
}

static const procd_family *first_job(const procd_reply *reply)
{
    for (size_t i = 0; i < reply->n_families; i++)
        if (reply->families[i]->job)
            return reply->families[i];
    return NULL;
}

/* A slot names the starter, whose job lies inside it. Leaves *ret NULL if there is none. */
static int get_running(struct connection *connection, const char *text, bool needs_job,
                       const procd_reply **ret)
{
    AUTO_REPLY const procd_reply *inside = NULL;
    int64_t id = 0;
    int status = family_find(connection, text, &id);

    if (status == STATUS_OK && needs_job)
        status = connection_call(connection, procd_request_list(id), &inside);
    if (status != STATUS_OK || (needs_job && !first_job(inside)))
        return status;
    if (needs_job && first_job(inside) != inside->families[0] && first_job(inside)->parent_id != id)
        return STATUS_OK;
    return connection_call(connection, procd_request_get(needs_job ? first_job(inside)->id : id),
                           ret);
}

/* An older family's pid may now be that of a living process, which is not what is meant. */
static bool has_finished(struct connection *connection, const struct family_key *key)
{
    AUTO_REPLY const procd_reply *found = NULL;
    AUTO_REPLY const procd_reply *member = NULL;

    return lookup(connection, key, &found) == -ENOENT &&
           (!key->pid ||
            connection_try(connection, procd_request_which((pid_t)key->pid), &member) < 0);
}

/* A starter keeps its job's id for a while after the job has finished. */
static bool is_only_starter(const procd_family *family, const struct family_key *key)
{
    const char *job_id = procd_family_label(family, "job_id");

    return !family->job && job_id && key->name && strcmp(job_id, key->name) == 0;
}

int family_get(struct connection *connection, const char *text, bool needs_job,
               const procd_reply **ret_reply, const procd_family **ret)
{
    procd_history_options search = {.limit = 1, .flags = PROCD_HISTORY_SERIES};
    struct family_key key;
    int status = family_key_parse(text, &key);

    if (status != STATUS_OK || (status = connection_open(connection, false)) != STATUS_OK)
        return status;
    bool is_running = !has_finished(connection, &key);
    if (is_running && (status = get_running(connection, text, needs_job, ret_reply)) != STATUS_OK)
        return status;
    *ret = *ret_reply ? (*ret_reply)->family : NULL;
    if (*ret && !is_only_starter(*ret, &key))
        return STATUS_OK;

    AUTO_REPLY const procd_reply *history = NULL;
    search.since_usec = *ret ? (*ret)->registered_usec : 0;
    if ((status = family_search_history(connection, &key, search, true, &history)) != STATUS_OK)
        return status;
    if (history->n_families > 0) {
        procd_reply_unref(*ret_reply);
        *ret_reply = procd_reply_ref(history);
        *ret = history->families[0];
    }
    if (!*ret && !is_running) {
        complain("there is no family '%s'", text);
        explain_listing(&key);
        return STATUS_NOT_FOUND;
    }
    if (!*ret || (needs_job && !family_series(*ret)))
        return FAIL(STATUS_NOT_FOUND, "'%s' is not a job, so it has no series", text);
    return STATUS_OK;
}

static int complain_of_survivors(struct connection *connection, const procd_family *family)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    int64_t count = family->usage->processes;

    complain("%" PRId64 " %s of %s %s not died yet; procd keeps trying", count,
             plural(count, "process", "processes"), family->name, plural(count, "has", "have"));
    if (connection_try(connection, procd_request_list_processes(family->id), &reply) < 0)
        return STATUS_TIMEOUT;
    for (size_t i = 0; i < reply->n_processes && i < MOST_LISTED; i++) {
        AUTO_FREE char *survivor = process_describe(reply->processes[i]);

        explain("%s", survivor);
    }
    return STATUS_TIMEOUT;
}

static void note_change(const procd_reply *reply, void *userdata)
{
    (void)reply;
    *(bool *)userdata = true;
}

/* Returns -1 while the wait goes on. */
static int check_family(struct connection *connection, int64_t id, int64_t deadline_usec)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    int r = connection_retry(connection, procd_request_get, id, &reply);

    if (r == -ENOENT || (r == 0 && family_is(reply->family, "empty")))
        return STATUS_OK;
    if (r < 0)
        return connection_fail(connection, reply->error, NULL);
    if (deadline_usec ? msec_until(deadline_usec) == 0 : family_is(reply->family, "lingering"))
        return complain_of_survivors(connection, reply->family);
    return -1;
}

/* Events only prompt a look at the family, so one that is lost in a restart does no harm. */
int family_wait(struct connection *connection, int64_t id, int64_t deadline_usec)
{
    procd_watch *watch = NULL;
    bool changed = false;
    int status;

    while ((status = check_family(connection, id, deadline_usec)) < 0) {
        int64_t until = monotonic_usec() + RECHECK_MSEC * USEC_PER_MSEC;

        if (deadline_usec && deadline_usec < until)
            until = deadline_usec;
        if (!watch)
            must(procd_watch_new(connection->client, id, 0, note_change, &changed, &watch) < 0
                     ? NULL
                     : watch);
        while (!changed && msec_until(until) > 0)
            procd_client_wait(connection->client, msec_until(until));
        changed = false;
    }
    procd_watch_free(watch);
    return status;
}
