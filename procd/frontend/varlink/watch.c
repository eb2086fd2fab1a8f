/* Watch: the service's notices, streamed to those who may see them. */
#include <stdlib.h>

#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/render.h"

/* Those who watch one family; id 0 is all. A notice costs nothing for the other groups. */
struct WatchGroup {
    int64_t family_id;
    Connection *connections;
    UT_hash_handle hh;
};

static const struct {
    const char *name;
    bool with_family;
} KINDS[] = {
    [NOTICE_REGISTERED] = {"registered", true},
    [NOTICE_ROOT_EXITED] = {"root_exited", false},
    [NOTICE_EMPTY] = {"empty", true},
    [NOTICE_WATCHER_DIED] = {"watcher_died", false},
    [NOTICE_SUSPENDED] = {"suspended", false},
    [NOTICE_CONTINUED] = {"continued", false},
    [NOTICE_KILLED] = {"killed", false},
    [NOTICE_LINGERING] = {"lingering", true},
    [NOTICE_OOM] = {"oom", false},
    [NOTICE_FINISHED] = {"finished", true},
    [NOTICE_OVERFLOW] = {"overflow", false},
    [NOTICE_FORK] = {"fork", false},
    [NOTICE_EXIT] = {"exit", false},
};

static json_t *event_new(const Call *call, const char *kind, const Family *family, bool with_family)
{
    json_t *event = json_object();

    put_text(event, "kind", kind);
    put_number(event, "time_usec", clock_wall());
    if (family) {
        put_number(event, "family_id", family->id);
        put_text(event, "family_name", family_name(family));
    }
    if (with_family)
        put_json(event, "family", render_family(call, family, true));
    return event;
}

static json_t *event_wrap(json_t *event)
{
    return json_pack("{so}", "event", event);
}

static json_t *render_notice(const Call *call, const Notice *notice)
{
    json_t *event =
        event_new(call, KINDS[notice->kind].name, notice->family, KINDS[notice->kind].with_family);

    put_number(event, "pid", notice->pid ? notice->pid : UNKNOWN);
    put_number(event, "parent_pid", notice->parent_pid ? notice->parent_pid : UNKNOWN);
    if (notice->kind == NOTICE_EXIT || notice->kind == NOTICE_ROOT_EXITED)
        put_wait_status(event, "exit_code", "exit_signal", notice->value);
    if (notice->kind == NOTICE_OVERFLOW)
        put_number(event, "count", notice->value);
    if (notice->kind == NOTICE_OOM)
        put_json(event, "oom", render_oom(&notice->family->cgroup.oom));
    return event_wrap(event);
}

static void tell_group(const WatchGroup *group, const Notice *notice)
{
    bool of_process = notice->kind == NOTICE_FORK || notice->kind == NOTICE_EXIT;
    CLEANUP(buffer_deinit) Buffer reply = {0};
    uid_t rendered_for = 0;
    Connection *connection;

    DL_FOREACH2 (group ? group->connections : NULL, connection, watch.next) {
        Watch *watch = &connection->watch;
        const Call *call = &connection->call;

        if ((of_process && !watch->processes) ||
            (notice->family && !call_may_see(call, notice->family)))
            continue;
        /* Once it loses events it goes on losing them until it is told, which keeps the order. */
        if (watch->lost || connection_queued(connection) >= connection_queue_limit(connection)) {
            watch->lost++;
            continue;
        }
        /* Making the text costs far more than copying it. */
        if (!reply.size || call->caller != rendered_for) {
            reply.size = 0;
            rendered_for = call->caller;
            message_append_reply(&reply, NULL, render_notice(call, notice), true);
        }
        buffer_append(&watch->held, reply.data, reply.size);
        connection_wake(connection);
    }
}

static WatchGroup *group_find(const VarlinkServer *server, int64_t family_id)
{
    WatchGroup *group;

    HASH_FIND(hh, server->watches, &family_id, sizeof(family_id), group);
    return group;
}

static void on_notice(void *data, const Notice *notice)
{
    const VarlinkServer *server = data;

    if (!notice->family) {
        for (const WatchGroup *group = server->watches; group; group = group->hh.next)
            tell_group(group, notice);
        return;
    }
    tell_group(group_find(server, 0), notice);
    for (const Family *family = notice->family; family; family = family->parent)
        tell_group(group_find(server, family->id), notice);
}

void watch_resume(Connection *connection)
{
    Watch *watch = &connection->watch;

    buffer_append(&connection->output, watch->held.data, watch->held.size);
    buffer_deinit(&watch->held);
    if (!watch->lost || connection_queued(connection) > connection_queue_limit(connection) / 2)
        return;

    json_t *event = event_new(&connection->call, "lost", NULL, false);
    put_number(event, "count", watch->lost);
    message_append_reply(&connection->output, NULL, event_wrap(event), true);
    watch->lost = 0;
}

void watch_end(Connection *connection)
{
    VarlinkServer *server = connection->server;
    WatchGroup *group = connection->watch.group;

    if (!group)
        return;
    DL_DELETE2(group->connections, connection, watch.prev, watch.next);
    buffer_deinit(&connection->watch.held);
    connection->watch = (Watch){0};
    if (!group->connections) {
        HASH_DEL(server->watches, group);
        free(group);
    }
    if (!server->watches)
        tracker_unsubscribe(&server->service->tracker, &server->subscriber);
}

static json_t *present_item(Call *call, size_t index)
{
    if (index + 1 == call->n_items)
        return event_wrap(event_new(call, "synced", NULL, false));

    const Family *family = call_collected_family(call, index);
    return family ? event_wrap(event_new(call, "present", family, true)) : NULL;
}

static void subscribe(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;
    Connection *connection = call->connection;
    VarlinkServer *server = connection->server;
    WatchGroup *group = group_find(server, call->family_id);

    if (call->family_id && !call_family(call))
        return;
    if (!server->watches) {
        server->subscriber = (Subscriber){CLIENT_NOTICES, on_notice, .data = server};
        tracker_subscribe(&call->service->tracker, &server->subscriber);
    }
    if (!group) {
        group = xcalloc(sizeof(*group));
        group->family_id = call->family_id;
        HASH_ADD(hh, server->watches, family_id, sizeof(group->family_id), group);
    }
    connection->watch.group = group;
    connection->watch.processes = json_is_true(call_parameter(call, "processes"));
    DL_APPEND2(group->connections, connection, watch.prev, watch.next);
    call_list(call, NULL, present_item, call_collect_families(call) + 1);
}

void method_watch(Call *call, UNUSED Family *family)
{
    if (!call->message.more || call->message.oneway)
        call_fail(call, SERVICE_INTERFACE ".ExpectedMore", NULL);
    else
        call_refresh(call, REFRESH_DETAILS, subscribe);
}
