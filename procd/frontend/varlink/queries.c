/* The methods that only look. Totals are saved before they are shown, so that no restart can make
 * them fall. */
#include <string.h>

#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/render.h"
#include "procd/model/job.h"

static void reply_id(Call *call, const Family *family)
{
    json_t *result = json_object();

    put_number(result, "id", family->id);
    call_acknowledge(call, result);
}

static bool is_labelled(const Family *family, const char *name)
{
    const char *job_id = family_label(family, "job_id");

    return family_is_in_slot(family, name) || (job_id && strcmp(job_id, name) == 0);
}

/* Passes go from the best kind of match to the worst; a released family is the last resort. */
static bool matches(const Family *family, const char *name, int pass)
{
    if (family->end_reason && pass < 2)
        return false;
    return pass == 1 ? is_labelled(family, name) : strcmp(family_name(family), name) == 0;
}

static void look_up_name(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;
    const char *name = json_string_value(call_parameter(call, "name"));
    json_t *ids = json_array();
    const Family *found = NULL;

    for (int pass = 0; pass < 3 && !found; pass++) {
        FAMILY_FOREACH (&call->service->tracker, (Family *)NULL, family) {
            if (!call_may_see(call, family) || !matches(family, name, pass) ||
                (found && family_contains(found, family)))
                continue;
            found = family;
            json_array_append_new(ids, json_integer(family->id));
        }
    }
    if (json_array_size(ids) > 1)
        call_fail(call, INTERFACE ".AmbiguousName", json_pack("{sO}", "ids", ids));
    else if (found)
        reply_id(call, found);
    else
        call_fail(call, INTERFACE ".NoSuchFamily", NULL);
    json_decref(ids);
}

/* Of several with one root pid, a registered one wins, and then the youngest. */
static void look_up_root(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;
    json_int_t pid = json_integer_value(call_parameter(call, "root_pid"));
    const Family *found = NULL;

    FAMILY_FOREACH (&call->service->tracker, (Family *)NULL, family) {
        if (family->root_pid != pid || !call_may_see(call, family))
            continue;
        if (!found || (!found->end_reason == !family->end_reason ? family->id > found->id
                                                                 : !family->end_reason))
            found = family;
    }
    if (found)
        reply_id(call, found);
    else
        call_fail(call, INTERFACE ".NoSuchFamily", NULL);
}

void method_lookup(Call *call, UNUSED Family *family)
{
    bool by_name = call_parameter(call, "name");

    if (by_name == (call_parameter(call, "root_pid") != NULL))
        call_fail_parameter(call, by_name ? "name" : "root_pid");
    /* HTCondor's families get their names and their owners from a refresh. */
    else if (call->service->root_family_id && (by_name || call->caller != 0))
        operation_refresh(call->service, call->caller, 0, REFRESH_DETAILS,
                          by_name ? look_up_name : look_up_root, call);
    else
        (by_name ? look_up_name : look_up_root)(call, 0, NULL);
}

void method_which(Call *call, UNUSED Family *unnamed)
{
    json_t *value = call_parameter(call, "pid");
    json_int_t pid = json_integer_value(value);

    if (pid <= 0 || pid > INT32_MAX) {
        call_fail_parameter(call, "pid");
        return;
    }
    const Family *family = NULL;
    int error = operation_which(call->service, (pid_t)pid, &family);
    while (family && !call_may_see(call, family))
        family = family->parent;
    if (family)
        reply_id(call, family);
    else
        call_fail(call, error ? INTERFACE ".NoSuchProcess" : INTERFACE ".NotTracked",
                  json_pack("{sO}", "pid", value));
}

static void reply_family(void *data, UNUSED int error, UNUSED const char *reason)
{
    const Family *family = call_family(data);

    if (family)
        call_acknowledge(data, json_pack("{so}", "family", render_family(data, family, false)));
}

void method_get(Call *call, Family *family)
{
    operation_refresh(call->service, 0, family->id, REFRESH_DETAILS | REFRESH_MEMORY, reply_family,
                      call);
}

static void reply_usage(void *data, UNUSED int error, UNUSED const char *reason)
{
    const Family *family = call_family(data);

    if (family)
        call_acknowledge(data, json_pack("{so}", "usage", render_usage(&family->usage)));
}

void method_get_usage(Call *call, Family *family)
{
    operation_refresh(call->service, 0, family->id, REFRESH_MEMORY, reply_usage, call);
}

static void on_refreshed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;

    service_commit(call->service, call->refreshed, call);
}

void call_refresh(Call *call, unsigned flags, Completion *then)
{
    call->refreshed = then;
    operation_refresh(call->service, call->caller, call->family_id, flags | REFRESH_MEMORY,
                      on_refreshed, call);
}

size_t call_collect_families(Call *call)
{
    Family *top = family_find(&call->service->tracker, call->family_id);

    FAMILY_FOREACH (&call->service->tracker, top, family)
        if (call_may_see(call, family))
            BUFFER_PUSH(&call->items, family->id);
    return BUFFER_COUNT(&call->items, int64_t);
}

const Family *call_collected_family(const Call *call, size_t index)
{
    return family_find(&call->service->tracker, BUFFER_AT(&call->items, int64_t, index));
}

static json_t *family_item(Call *call, size_t index)
{
    const Family *family = call_collected_family(call, index);

    return family ? render_family(call, family, true) : NULL;
}

static void list_families(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;

    if (!call->family_id || call_family(call))
        call_list(call, "families", family_item, call_collect_families(call));
}

void method_list(Call *call, UNUSED Family *family)
{
    call_refresh(call, REFRESH_DETAILS, list_families);
}

static void list_jobs(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;

    FAMILY_FOREACH (&call->service->tracker, (Family *)NULL, family)
        if (family_is_outermost_job(family) && call_may_see(call, family))
            BUFFER_PUSH(&call->items, family->id);
    call_list(call, "families", family_item, BUFFER_COUNT(&call->items, int64_t));
}

void method_list_jobs(Call *call, UNUSED Family *family)
{
    call_refresh(call, REFRESH_UNSEEN, list_jobs);
}

static json_t *usage_item(Call *call, size_t index)
{
    const Family *family = call_collected_family(call, index);

    if (!family)
        return NULL;
    return json_pack("{sIso}", "id", (json_int_t)family->id, "usage", render_usage(&family->usage));
}

static void list_usage(void *data, UNUSED int error, UNUSED const char *reason)
{
    call_list(data, "families", usage_item, call_collect_families(data));
}

void method_list_usage(Call *call, UNUSED Family *family)
{
    call_refresh(call, 0, list_usage);
}

static json_t *process_item(Call *call, size_t index)
{
    const Process *process =
        tracker_resolve(&call->service->tracker, BUFFER_AT(&call->items, ProcessRef, index));

    if (!process || !process_is_living(process) || !process->family ||
        !call_may_see(call, process->family))
        return NULL;
    return render_process(call, process);
}

static void list_processes(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;
    Family *top = call->family_id ? call_family(call) : NULL;

    if (!top && call->family_id)
        return;
    family_collect_members(&call->service->tracker, top, 0, &call->items);
    call_list(call, "processes", process_item, BUFFER_COUNT(&call->items, ProcessRef));
}

void method_list_processes(Call *call, UNUSED Family *family)
{
    bool commands = json_is_true(call_parameter(call, "commands"));

    call_refresh(call, REFRESH_DETAILS | (commands ? REFRESH_COMMANDS : 0), list_processes);
}
