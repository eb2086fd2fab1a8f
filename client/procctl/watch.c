/* procctl watch: a line, or a line of JSON, for each event. */
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>

#include "commands.h"
#include "describe.h"
#include "family.h"
#include "format.h"
#include "listings.h"
#include "text.h"

struct watching {
    struct connection *connection;
    int64_t id;
    bool json;
    bool synced_once;
    /* Since the loop last looked: an event has come; some were lost. */
    bool received, lost;
    bool ended;
    int status;
};

static char *describe_family_event(const procd_event *event)
{
    const procd_family *family = event->family;
    int64_t count = family->usage->processes;

    if (event->type == PROCD_EVENT_EMPTY || event->type == PROCD_EVENT_FINISHED)
        return usage_describe(family->usage);
    if (event->type == PROCD_EVENT_LINGERING)
        return string_printf("%" PRId64 " %s the kill", count,
                             plural(count, "process outlives", "processes outlive"));
    return string_printf("root pid %" PRId64 ", %s, tracked by %s", family->root_pid, family->state,
                         family->tracking);
}

static char *describe_event(const procd_event *event)
{
    AUTO_FREE char *end = NULL;

    switch (event->type) {
    case PROCD_EVENT_DISCONNECTED:
        return string_printf("procd is gone; waiting for it to return");
    case PROCD_EVENT_SYNCED:
        return string_printf("changes follow");
    case PROCD_EVENT_LOST:
        return string_printf("this reader was too slow, and missed %" PRId64 " %s", event->count,
                             plural(event->count, "event", "events"));
    case PROCD_EVENT_OVERFLOW:
        return string_printf("the kernel dropped events; procd repairs that by a scan");
    case PROCD_EVENT_FORK:
        return string_printf("pid %" PRId64 " from %" PRId64, event->pid, event->parent_pid);
    case PROCD_EVENT_ROOT_EXITED:
    case PROCD_EVENT_EXIT:
        end = exit_describe(event->exit_code, event->exit_signal);
        return string_printf("pid %" PRId64 " %s", event->pid, end);
    default:
        if (event->oom)
            return oom_describe(event->oom);
        if (event->family)
            return describe_family_event(event);
        return event->pid > 0 ? string_printf("pid %" PRId64, event->pid) : NULL;
    }
}

static enum emphasis event_emphasis(const procd_event *event)
{
    switch (event->type) {
    case PROCD_EVENT_LINGERING:
    case PROCD_EVENT_OOM:
        return EMPHASIS_ALARM;
    case PROCD_EVENT_DISCONNECTED:
    case PROCD_EVENT_WATCHER_DIED:
    case PROCD_EVENT_LOST:
    case PROCD_EVENT_OVERFLOW:
        return EMPHASIS_WARNING;
    default:
        return EMPHASIS_NONE;
    }
}

static void print_event(const procd_event *event)
{
    int64_t usec = event->time_usec > 0 ? event->time_usec : time(NULL) * USEC_PER_SEC;
    AUTO_FREE char *detail = describe_event(event);
    AUTO_FREE char *family =
        event->family_id > 0
            ? string_printf("%s (id:%" PRId64 ")%s", event->family_name ? event->family_name : "?",
                            event->family_id, detail ? ": " : "")
            : NULL;
    AUTO_FREE char *line = string_printf("%s.%03d %-12s %s%s", format_time(usec).text,
                                         (int)(usec % USEC_PER_SEC / USEC_PER_MSEC), event->kind,
                                         family ? family : "", detail ? detail : "");
    AUTO_FREE char *escaped = text_escape(line);

    output_print(escaped, event_emphasis(event));
    putchar('\n');
}

static json_t *event_to_json(const procd_event *event)
{
    json_t *object = must(json_object());
    struct row row = event->family ? family_row(event->family) : (struct row){0};

    json_put(object, "kind", json_string(event->kind));
    json_put(object, "time_usec", json_from_known(event->time_usec));
    json_put(object, "family_id", json_from_known(event->family_id));
    json_put(object, "family_name", json_from_bytes(event->family_name));
    json_put(object, "pid", json_from_known(event->pid));
    json_put(object, "parent_pid", json_from_known(event->parent_pid));
    json_put(object, "exit_code", json_from_known(event->exit_code));
    json_put(object, "exit_signal", json_from_known(event->exit_signal));
    json_put(object, "count", json_from_known(event->count));
    json_put(object, "oom", oom_to_json(event->oom));
    json_put(object, "family", event->family ? row_to_json(&row, NULL) : json_null());
    return object;
}

static void on_event(const procd_reply *reply, void *userdata)
{
    struct watching *watching = userdata;
    const procd_event *event = reply->event;

    if (watching->ended)
        return;
    if (reply->error) {
        /* The family may have finished while the daemon was away. */
        if (reply->error->code != -ENOENT || !watching->synced_once)
            watching->status = connection_fail(watching->connection, reply->error, NULL);
        watching->ended = true;
        return;
    }
    if (watching->json)
        json_print_line(stdout, event_to_json(event));
    else
        print_event(event);
    watching->received = true;
    watching->lost |= event->type == PROCD_EVENT_LOST;
    watching->synced_once |= event->type == PROCD_EVENT_SYNCED;
    watching->ended = event->type == PROCD_EVENT_FINISHED && event->family_id == watching->id;
}

/* The event that says so may have been among the lost. */
static bool has_finished(const struct watching *watching)
{
    AUTO_REPLY const procd_reply *reply = NULL;

    return watching->id != PROCD_ALL_FAMILIES &&
           connection_try(watching->connection, procd_request_get(watching->id), &reply) == -ENOENT;
}

int command_watch(struct connection *connection, const struct options *options)
{
    struct watching watching = {connection, PROCD_ALL_FAMILIES, .json = GIVEN(options, JSON)};
    unsigned flags = GIVEN(options, PROCESSES) ? PROCD_WATCH_PROCESSES : 0;
    procd_watch *watch;
    int status = options->n_operands > 0
                     ? family_find(connection, options->operands[0], &watching.id)
                     : connection_open(connection, false);

    if (status != STATUS_OK)
        return status;
    int r = procd_watch_new(connection->client, watching.id, flags, on_event, &watching, &watch);
    if (r < 0)
        return FAIL(STATUS_FAILED, "cannot watch: %s", strerror(-r));

    int64_t deadline = monotonic_usec() + connection->timeout_ms * USEC_PER_MSEC;
    while (!watching.ended && (watching.synced_once || msec_until(deadline) > 0)) {
        procd_client_wait(connection->client, watching.synced_once ? -1 : msec_until(deadline));
        while (watching.lost && !watching.ended) {
            watching.lost = false;
            if (has_finished(&watching))
                watching.ended = true;
        }
        watching.ended |= fflush(stdout) != 0;
        /* A slow reader of our output must not count against the daemon's timeout. */
        if (watching.received)
            deadline = monotonic_usec() + connection->timeout_ms * USEC_PER_MSEC;
        watching.received = false;
    }
    procd_watch_free(watch);
    return watching.ended ? watching.status
                          : connection_fail(connection, &(procd_error){.code = -ETIMEDOUT}, NULL);
}
