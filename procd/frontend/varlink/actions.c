/* The methods that change something. */
#include <errno.h>
#include <signal.h>
#include <string.h>

#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/render.h"

#define MAX_CPUS 1e6

/* Each of the take functions ends the call if it returns false. */

static bool take_range(Call *call, const char *name, int64_t least, int64_t most, int64_t *ret)
{
    const json_t *value = call_parameter(call, name);

    *ret = json_integer_value(value);
    if (!value || (*ret >= least && *ret <= most))
        return true;
    call_fail_parameter(call, name);
    return false;
}

static bool take_text(Call *call, const char *name, const char *text, const char *limit,
                      size_t most)
{
    if (!text)
        call_fail_parameter(call, name);
    else if (strlen(text) > most)
        call_fail_limit(call, limit, (int64_t)most);
    else
        return true;
    return false;
}

static bool take_limits(Call *call, Limits *ret)
{
    json_t *limits = call_parameter(call, "limits");
    const json_t *memory = json_object_get(limits, "memory_bytes");
    const json_t *cpus = json_object_get(limits, "cpus"), *pids = json_object_get(limits, "pids");
    double rate = json_number_value(cpus) * SEC;

    if (message_check(limits, "memory_bytes:?i cpus:?f pids:?i") ||
        json_integer_value(memory) < 0 || json_integer_value(pids) < 0 || rate < 0 ||
        rate > MAX_CPUS * SEC) {
        call_fail_parameter(call, "limits");
        return false;
    }
    ret->memory = json_is_integer(memory) ? json_integer_value(memory) : UNKNOWN;
    ret->pids = json_is_integer(pids) ? json_integer_value(pids) : UNKNOWN;
    /* Rounding must not turn a tiny limit into none. */
    ret->cpu_rate = json_is_number(cpus) ? MAX((int64_t)(rate + 0.5), rate > 0) : UNKNOWN;
    return true;
}

static bool take_labels(Call *call, Registration *registration)
{
    json_t *labels = call_parameter(call, "labels"), *value;
    const char *key;

    if (json_object_size(labels) > MAX_LABELS) {
        call_fail_limit(call, "labels", MAX_LABELS);
        return false;
    }
    registration->labels = call->labels;
    json_object_foreach (labels, key, value) {
        if (!take_text(call, "labels", key, "label_bytes", MAX_LABEL_BYTES) ||
            !take_text(call, "labels", json_string_value(value), "label_bytes", MAX_LABEL_BYTES))
            return false;
        call->labels[registration->n_labels++] =
            (Label){(char *)key, (char *)json_string_value(value)};
    }
    return true;
}

static void on_registered(void *data, int error, const char *reason)
{
    Call *call = data;
    const Family *family = family_find(&call->service->tracker, call->registration.family_id);

    if (error == -ETIMEDOUT && !family) {
        call_fail(call, INTERFACE ".TooLate", NULL);
        return;
    }
    if (error) {
        call_complete(call, error, reason);
        return;
    }
    json_t *result = json_object();
    put_number(result, "id", call->registration.family_id);
    put_text(result, "tracking", tracking_name(service_tracking(call->service, family)));
    if (family)
        put_tracking_reason(result, call->service, family);
    call_acknowledge(call, result);
}

void method_register(Call *call, UNUSED Family *family)
{
    Registration *registration = &call->registration;
    Placement *placement = &registration->placement;
    const char *name = json_string_value(call_parameter(call, "name"));
    const json_t *cgroup = call_parameter(call, "cgroup");
    int64_t pid, watcher_pid;

    if (!take_range(call, "pid", 1, INT32_MAX, &pid) ||
        !take_range(call, "watcher_pid", 0, INT32_MAX, &watcher_pid) ||
        !take_range(call, "deadline_usec", 1, INT64_MAX, &registration->deadline) ||
        (name && !take_text(call, "name", name, "name_bytes", MAX_NAME_BYTES)) ||
        !take_labels(call, registration) || !take_limits(call, &placement->limits))
        return;
    registration->origin = ORIGIN_NATIVE;
    registration->caller = placement->caller = call->caller;
    registration->pid = (pid_t)pid;
    registration->watcher_pid = (pid_t)watcher_pid;
    registration->kill_on_watcher_death =
        json_is_true(call_parameter(call, "kill_on_watcher_death"));
    registration->snapshot_seconds = -1;
    registration->name = name && *name ? name : NULL;
    registration->wants_cgroup = !json_is_false(cgroup);
    placement->required = json_is_true(cgroup) || placement->limits.memory > 0 ||
                          placement->limits.cpu_rate > 0 || placement->limits.pids > 0;
    if (registration->kill_on_watcher_death && !watcher_pid)
        call_fail_parameter(call, "watcher_pid");
    else if (placement->required && !registration->wants_cgroup)
        call_fail_reason(call, INTERFACE ".CannotEnforce", "limits need a cgroup");
    else
        operation_register(call->service, registration, on_registered, call);
}

void method_track_environment(Call *call, Family *family)
{
    const json_t *list = call_parameter(call, "markers");
    const char *markers[MAX_MARKERS];
    size_t count = json_array_size(list);

    if (count > MAX_MARKERS) {
        call_fail_limit(call, "markers", MAX_MARKERS);
        return;
    }
    if (count == 0) {
        call_fail_parameter(call, "markers");
        return;
    }
    for (size_t i = 0; i < count; i++) {
        const char *marker = json_string_value(json_array_get(list, i));

        markers[i] = marker && strchr(marker, '=') ? marker : NULL;
        if (!take_text(call, "markers", markers[i], "marker_bytes", MAX_MARKER_BYTES))
            return;
    }
    call_complete(call, operation_track_environment(call->service, family, markers, count), NULL);
}

void method_track_login(Call *call, Family *family)
{
    const char *login = json_string_value(call_parameter(call, "login"));

    if (take_text(call, "login", login, "name_bytes", MAX_NAME_BYTES))
        operation_track_login(call->service, family, login, call->caller, call_complete, call);
}

void method_track_group(Call *call, Family *family)
{
    int64_t wanted;

    if (!take_range(call, "gid", 1, UINT32_MAX - 1, &wanted))
        return;
    if (call->caller != 0) {
        call_complete(call, -EPERM, "only a privileged caller can give a job a group");
        return;
    }
    gid_t gid = (gid_t)wanted;
    int error = operation_track_group(call->service, family, &gid);
    if (error)
        call_complete(call, error, NULL);
    else
        call_acknowledge(call, json_pack("{sI}", "gid", (json_int_t)gid));
}

void method_set_limits(Call *call, Family *family)
{
    Limits *limits = &call->registration.placement.limits;

    if (take_limits(call, limits))
        operation_set_limits(call->service, family, limits, call->caller, call_complete, call);
}

void method_signal(Call *call, Family *family)
{
    int64_t signal;

    call->registration.missing_pid = family->root_pid;
    if (take_range(call, "signal", 0, SIGRTMAX, &signal))
        operation_signal(call->service, family, (int)signal,
                         json_is_true(call_parameter(call, "root_only")), call->caller,
                         call_complete, call);
}

void method_suspend(Call *call, Family *family)
{
    operation_suspend(call->service, family, call->caller, call_complete, call);
}

void method_continue(Call *call, Family *family)
{
    operation_continue(call->service, family, call->caller, call_complete, call);
}

void method_kill(Call *call, Family *family)
{
    /* So that a family that is shown as empty afterwards has no process left for a rule to find. */
    operation_kill(call->service, family, call->caller, true, call_complete, call);
}

static void on_unregistered(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;

    call_acknowledge(call, json_pack("{so}", "usage", render_usage(&call->usage)));
}

void method_unregister(Call *call, Family *family)
{
    if (family->id == call->service->root_family_id)
        call_complete(call, -EPERM, "the master's family cannot be unregistered");
    else
        operation_unregister(call->service, family, &call->usage, on_unregistered, call);
}
