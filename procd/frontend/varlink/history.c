/* The method History. It lists what the database has yet to get, and then the database, a page at a
 * time as the caller reads. If that fails or is slow, it goes on with what is in memory. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/driver/lookup.h"
#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/history-writer.h"
#include "procd/frontend/varlink/render.h"
#include "procd/model/job.h"

#define PAGE_DEADLINE (2 * SEC)
/* So that look-ups which hang take up only one worker. */
#define ACCOUNT_KEY (-2)

/* An entry in memory, which is valid until that many have been dropped. */
typedef struct {
    const Family *family;
    size_t position;
} Entry;

typedef struct {
    Call *call;
    Timer *timer;
} PageRequest;

struct HistoryListing {
    HistoryQuery query;
    /* Positions after this were listed from memory. */
    size_t written;
    /* Where the next item begins in the call's items, if those are a page. */
    size_t offset;
    bool has_more;
    /* The name of the caller's account; empty if it is unknown. */
    char account[MAX_NAME_BYTES + 1];
    size_t n_listed;
    /* Those from memory, in the order of compare_keys. */
    HistoryKey listed[];
};

static int compare_keys(const void *first, const void *second)
{
    const HistoryKey *a = first, *b = second;

    if (a->finished != b->finished)
        return a->finished > b->finished ? 1 : -1;
    return (a->id > b->id) - (a->id < b->id);
}

static bool equals(const char *wanted, const char *text)
{
    return *wanted && text && strcmp(wanted, text) == 0;
}

/* It must agree with linux/history-db.c. */
static bool matches(const HistoryQuery *query, const Family *family, HistoryKey *ret_key)
{
    const char *strings[ROW_STRINGS];
    HistoryRow row = history_row_of(family, strings);
    bool is_named = query->id == row.key.id || query->root_pid == row.root_pid ||
                    equals(query->name, strings[ROW_NAME]) ||
                    equals(query->name, strings[ROW_JOB_ID]) ||
                    family_is_in_slot(family, query->name) ||
                    (query->cluster && strings[ROW_JOB_ID] &&
                     query->cluster == strtoll(strings[ROW_JOB_ID], NULL, 10));
    bool is_users = strings[ROW_OWNER] ? strcasecmp(query->owner, strings[ROW_OWNER]) == 0
                                       : row.uid >= 0 && row.uid == query->uid;

    *ret_key = row.key;
    return family_is_visible(family, (uid_t)query->viewer) && row.key.finished >= query->since &&
           compare_keys(&row.key, &query->before) < 0 && (row.has_failed || !query->failed) &&
           !(row.is_daemon && query->no_daemons) && (is_named || !history_query_names_any(query)) &&
           (is_users || (query->uid < 0 && !*query->owner));
}

/* The jobs of many owners can run under one account, such as nobody or a slot's, in turn. */
static json_t *hide_others_command(const Call *call, json_t *family)
{
    const char *owner =
        json_string_value(json_object_get(json_object_get(family, "labels"), "owner"));
    bool is_native = equals("native", json_string_value(json_object_get(family, "origin")));

    if (call->caller && (json_integer_value(json_object_get(family, "uid")) != call->caller ||
                         !(is_native || equals(call->history->account, owner))))
        json_object_del(json_object_get(family, "job"), "command_line");
    return family;
}

static json_t *memory_item(Call *call, size_t index)
{
    const Entry *entry = &BUFFER_AT(&call->items, Entry, index);

    if (entry->position <= call->service->tracker.history_dropped)
        return NULL;
    json_t *json = render_family(call, entry->family, true);
    if (call->history->query.with_series && entry->family->job)
        put_json(json_object_get(json, "job"), "series", render_series(entry->family->job));
    return hide_others_command(call, json);
}

/* Makes items of those that match, after one position and up to another. keys may be NULL. */
static size_t collect(Call *call, HistoryQuery *query, size_t after, size_t last, Buffer *keys)
{
    const Tracker *tracker = &call->service->tracker;
    Entry entry = {tracker->history, tracker->history_dropped + tracker->history_size};
    HistoryKey key;

    call->items.size = 0;
    /* The list's head leads back to its tail. */
    for (; entry.position > MAX(after, tracker->history_dropped) && query->limit;
         entry.position--) {
        entry.family = entry.family->prev;
        if (entry.position > last || !matches(query, entry.family, &key))
            continue;
        query->limit--;
        BUFFER_PUSH(&call->items, entry);
        if (keys)
            BUFFER_PUSH(keys, key);
    }
    return BUFFER_COUNT(&call->items, Entry);
}

static void fall_back(Call *call, const char *reason)
{
    HistoryListing *listing = call->history;

    call->list_more = NULL;
    call->result = render_text(reason);
    call_list_more(call, memory_item, collect(call, &listing->query, 0, listing->written, NULL));
}

static json_t *page_item(Call *call, UNUSED size_t index)
{
    HistoryListing *listing = call->history;
    HistoryKey *key =
        memcpy(&listing->query.before, call->items.data + listing->offset, sizeof(*key));
    const char *text = call->items.data + listing->offset + sizeof(*key);
    const char *series = text + strlen(text) + 1;

    listing->offset = (size_t)(series + strlen(series) + 1 - call->items.data);
    if (bsearch(key, listing->listed, listing->n_listed, sizeof(*key), compare_keys))
        return NULL;

    json_t *json = json_loads(text, 0, NULL), *job = json_object_get(json, "job");
    listing->query.limit -= json != NULL;
    if (job && *series)
        put_json(job, "series", json_loads(series, 0, NULL));
    return hide_others_command(call, json);
}

static void on_page(void *data, int status, const WorkResult *result)
{
    CLEANUP(freep) PageRequest *request = data;
    Call *call = request->call;
    size_t count = 0;

    timer_free(request->timer);
    if (!call || status == -ECANCELED)
        return;
    if (status < 0) {
        fall_back(call, result ? result->bytes : strerror(-status));
        return;
    }
    for (const char *next = result->bytes; next < result->bytes + result->size; count++) {
        next += sizeof(HistoryKey);
        next += strlen(next) + 1;
        next += strlen(next) + 1;
    }
    call->items.size = call->history->offset = 0;
    buffer_append(&call->items, result->bytes, result->size);
    call->history->has_more = status;
    call_list_more(call, page_item, count);
}

static void on_deadline(void *data)
{
    PageRequest *request = data;

    fall_back(request->call, "the database does not respond");
    request->call = NULL;
}

static bool read_page(Call *call)
{
    HistoryWriter *writer = call->connection->server->history;
    HistoryListing *listing = call->history;

    if (!listing->has_more || !listing->query.limit || call->connection->broken)
        return false;

    PageRequest *request = xcalloc(sizeof(*request));
    *request = (PageRequest){call, timer_new(on_deadline, request)};
    timer_arm(request->timer, PAGE_DEADLINE);
    listing->query.file = writer->file;
    pool_submit(writer->pool, &(Work){history_db_read, &listing->query, sizeof(HistoryQuery),
                                      .done = on_page, .data = request, .user = call->caller});
    return true;
}

static void list_history(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;
    CLEANUP(buffer_deinit) Buffer keys = {0};
    bool has_database = call->connection->server->history;
    size_t written = has_database ? call->service->tracker.history_written : 0;
    size_t count = collect(call, &call->history->query, written, SIZE_MAX, &keys);
    HistoryListing *listing = call->history = xrealloc(call->history, sizeof(*listing) + keys.size);

    listing->written = written;
    listing->has_more = has_database;
    listing->n_listed = count;
    if (count)
        qsort(memcpy(listing->listed, keys.data, keys.size), count, sizeof(HistoryKey),
              compare_keys);
    call->list_more = read_page;
    call_list(call, "families", memory_item, count);
}

static void on_account_name(void *data, int status, const WorkResult *result)
{
    Call *call = data;

    if (status == -ECANCELED)
        return;
    if (status == 0)
        memcpy(call->history->account, result->bytes, result->size);
    service_commit(call->service, list_history, call);
}

static bool take_number(Call *call, const char *name, int64_t *ret)
{
    const json_t *value = call_parameter(call, name);

    if (json_integer_value(value) < 0) {
        call_fail_parameter(call, name);
        return false;
    }
    *ret = value ? json_integer_value(value) : *ret;
    return true;
}

static bool take_name(Call *call, const char *name, char ret[MAX_NAME_BYTES + 1])
{
    const char *text = json_string_value(call_parameter(call, name));

    if (text && (!*text || strlen(text) > MAX_NAME_BYTES)) {
        call_fail_parameter(call, name);
        return false;
    }
    stpcpy(ret, text ? text : "");
    return true;
}

void method_history(Call *call, UNUSED Family *family)
{
    HistoryQuery query = {.before = {INT64_MAX, 0},
                          .limit = MAX_HISTORY,
                          .viewer = call->caller,
                          .uid = UNKNOWN,
                          .failed = json_is_true(call_parameter(call, "failed")),
                          .no_daemons = json_is_false(call_parameter(call, "daemons")),
                          .with_series = json_is_true(call_parameter(call, "series"))};

    if (!take_number(call, "limit", &query.limit) ||
        !take_number(call, "since_usec", &query.since) ||
        !take_number(call, "family_id", &query.id) ||
        !take_number(call, "family_pid", &query.root_pid) ||
        !take_number(call, "cluster", &query.cluster) || !take_number(call, "uid", &query.uid) ||
        !take_name(call, "name", query.name) || !take_name(call, "owner", query.owner))
        return;
    call->history = xcalloc(sizeof(*call->history));
    call->history->query = query;
    if (call->caller == 0)
        service_commit(call->service, list_history, call);
    else
        pool_submit(call->service->file_pool,
                    &(Work){account_name_look_up, &call->caller, sizeof(call->caller), ACCOUNT_KEY,
                            on_account_name, .data = call, .user = call->caller});
}
