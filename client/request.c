/* Encodes each method of io.procd.Tracker, and says what it returns and if it may be repeated. */
#include "client/request.h"
#include "client/timer.h"

#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ONCE false
#define REPEATABLE true
#define DEADLINE_BYTES 48

struct builder {
    json_t *parameters;
    const char *problem;
    bool out_of_memory;
};

bool procd_options_fit(const void *options, size_t our_size)
{
    const char *bytes = options;
    size_t size = *(const size_t *)options;

    for (size_t i = our_size; i < size; i++)
        if (bytes[i] != 0)
            return false;
    return size >= our_size;
}

static struct builder builder_begin(void)
{
    return (struct builder){.parameters = json_object()};
}

/* Takes the value over. A failure is remembered, so that callers need not check. */
static void builder_put(struct builder *builder, json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(object, key, value) < 0)
        builder->out_of_memory = true;
}

static void builder_add(struct builder *builder, const char *key, json_t *value)
{
    builder_put(builder, builder->parameters, key, value);
}

static json_t *builder_text(struct builder *builder, const char *text, const char *problem)
{
    json_t *string = json_string(text);

    if (!string)
        builder->problem = problem;
    return string;
}

static struct builder builder_begin_with(const char *key, int64_t value)
{
    struct builder builder = builder_begin();

    builder_add(&builder, key, json_integer(value));
    return builder;
}

static struct builder builder_begin_scope(int64_t id)
{
    return id == PROCD_ALL_FAMILIES ? builder_begin() : builder_begin_with("id", id);
}

static void builder_check_flags(struct builder *builder, uint64_t flags, uint64_t known)
{
    if (flags & ~known)
        builder->problem = "a flag is not known to this release";
}

static procd_request *request_new(const char *method, const char *parameters, bool more)
{
    size_t room = strlen(method) + strlen(parameters) + 64;
    procd_request *request = calloc(1, sizeof(*request) + room + DEADLINE_BYTES);

    if (request)
        request->size =
            1 + (size_t)snprintf(request->text, room,
                                 "{\"method\":\"io.procd.Tracker.%s\",\"parameters\":%s%s}", method,
                                 parameters, more ? ",\"more\":true" : "");
    return request;
}

void procd_request_add_deadline(procd_request *request, int64_t due_nsec)
{
    if (request->result != RESULT_REGISTRATION)
        return;

    size_t kept = request->size - sizeof("}}");
    int length = snprintf(request->text + kept, DEADLINE_BYTES, ",\"deadline_usec\":%" PRId64 "}}",
                          procd_clock_to_wall_usec(due_nsec));
    request->size = kept + (size_t)length + 1;
}

static procd_request *builder_end(struct builder builder, const char *method, enum result result,
                                  bool repeatable)
{
    procd_request *request = NULL;

    if (builder.problem) {
        request = calloc(1, sizeof(*request));
    } else if (!builder.out_of_memory) {
        char *parameters = json_dumps(builder.parameters, JSON_COMPACT);
        json_free_t release;

        if (parameters) {
            request =
                request_new(method, parameters, result == RESULT_EVENT || result_is_list(result));
            /* The application may have given Jansson an allocator of its own. */
            json_get_alloc_funcs(NULL, &release);
            release(parameters);
        }
    }
    json_decref(builder.parameters);
    if (request) {
        request->result = result;
        request->repeatable = repeatable;
        request->problem = builder.problem;
    }
    return request;
}

/* On the wire it is 0 that lifts a limit, and leaving it out that changes nothing. */
static void builder_put_limit(struct builder *builder, json_t *limits, const char *key,
                              int64_t value)
{
    if (value != 0)
        builder_put(builder, limits, key, json_integer(value == PROCD_NO_LIMIT ? 0 : value));
}

static void builder_add_limits(struct builder *builder, const procd_limit_options *options)
{
    if (!options || !procd_options_fit(options, sizeof(*options))) {
        builder->problem = "the limits are missing, or their size is wrong";
        return;
    }

    json_t *limits = json_object();
    builder_put_limit(builder, limits, "memory_bytes", options->memory_bytes);
    builder_put_limit(builder, limits, "pids", options->pids);
    if (!isfinite(options->cpus))
        builder->problem = "cpus is not a finite number";
    else if (options->cpus != 0)
        builder_put(builder, limits, "cpus",
                    json_real(options->cpus == PROCD_NO_LIMIT ? 0 : options->cpus));
    builder_add(builder, "limits", limits);
}

static void builder_add_labels(struct builder *builder, const procd_label *labels, size_t count)
{
    const char *problem = "a label is missing, or is not UTF-8";
    json_t *object = json_object();

    if (!labels)
        builder->problem = problem;
    for (size_t i = 0; labels && i < count; i++) {
        json_t *key = builder_text(builder, labels[i].key, problem);

        if (!key)
            break;
        json_decref(key);
        if (json_object_get(object, labels[i].key))
            builder->problem = "two labels have the same key";
        builder_put(builder, object, labels[i].key,
                    builder_text(builder, labels[i].value, problem));
    }
    builder_add(builder, "labels", object);
}

static void builder_add_name(struct builder *builder, const char *name)
{
    builder_add(builder, "name",
                builder_text(builder, name, "the name is missing, or is not UTF-8"));
}

static void builder_add_registration(struct builder *builder, const procd_register_options *options)
{
    const unsigned cgroup_flags = PROCD_REGISTER_NEED_CGROUP | PROCD_REGISTER_NO_CGROUP;

    if (!procd_options_fit(options, sizeof(*options))) {
        builder->problem = "the size of the options is wrong";
        return;
    }
    builder_check_flags(builder, options->flags,
                        cgroup_flags | PROCD_REGISTER_KILL_ON_WATCHER_DEATH);
    if (options->name)
        builder_add_name(builder, options->name);
    if (options->n_labels > 0)
        builder_add_labels(builder, options->labels, options->n_labels);
    if (options->limits)
        builder_add_limits(builder, options->limits);
    if (options->watcher_pid != 0)
        builder_add(builder, "watcher_pid", json_integer(options->watcher_pid));
    if (options->flags & PROCD_REGISTER_KILL_ON_WATCHER_DEATH)
        builder_add(builder, "kill_on_watcher_death", json_true());
    if ((options->flags & cgroup_flags) == cgroup_flags)
        builder->problem = "a cgroup is both needed and refused";
    else if (options->flags & cgroup_flags)
        builder_add(builder, "cgroup", json_boolean(options->flags & PROCD_REGISTER_NEED_CGROUP));
}

procd_request *procd_request_ping(void)
{
    return builder_end(builder_begin(), "Ping", RESULT_NONE, REPEATABLE);
}

procd_request *procd_request_register(pid_t pid, const procd_register_options *options)
{
    struct builder builder = builder_begin_with("pid", pid);

    if (options)
        builder_add_registration(&builder, options);
    return builder_end(builder, "Register", RESULT_REGISTRATION, ONCE);
}

procd_request *procd_request_track_environment(int64_t id, const char *const *markers)
{
    struct builder builder = builder_begin_with("id", id);
    json_t *array = json_array();

    for (; markers && *markers; markers++)
        if (json_array_append_new(array,
                                  builder_text(&builder, *markers, "a marker is not UTF-8")) < 0)
            builder.out_of_memory = true;
    builder_add(&builder, "markers", array);
    return builder_end(builder, "TrackEnvironment", RESULT_NONE, ONCE);
}

procd_request *procd_request_track_login(int64_t id, const char *login)
{
    struct builder builder = builder_begin_with("id", id);

    builder_add(&builder, "login",
                builder_text(&builder, login, "the login is missing, or is not UTF-8"));
    return builder_end(builder, "TrackLogin", RESULT_NONE, ONCE);
}

procd_request *procd_request_track_group(int64_t id, int64_t gid)
{
    struct builder builder = builder_begin_with("id", id);

    if (gid != PROCD_UNKNOWN)
        builder_add(&builder, "gid", json_integer(gid));
    return builder_end(builder, "TrackGroup", RESULT_GID, ONCE);
}

procd_request *procd_request_set_limits(int64_t id, const procd_limit_options *limits)
{
    struct builder builder = builder_begin_with("id", id);

    builder_add_limits(&builder, limits);
    return builder_end(builder, "SetLimits", RESULT_NONE, REPEATABLE);
}

procd_request *procd_request_lookup_root(pid_t root_pid)
{
    return builder_end(builder_begin_with("root_pid", root_pid), "Lookup", RESULT_ID, REPEATABLE);
}

procd_request *procd_request_lookup_name(const char *name)
{
    struct builder builder = builder_begin();

    builder_add_name(&builder, name);
    return builder_end(builder, "Lookup", RESULT_ID, REPEATABLE);
}

procd_request *procd_request_which(pid_t pid)
{
    return builder_end(builder_begin_with("pid", pid), "Which", RESULT_ID, REPEATABLE);
}

procd_request *procd_request_get(int64_t id)
{
    return builder_end(builder_begin_with("id", id), "Get", RESULT_FAMILY, REPEATABLE);
}

procd_request *procd_request_list(int64_t id)
{
    return builder_end(builder_begin_scope(id), "List", RESULT_FAMILIES, REPEATABLE);
}

procd_request *procd_request_get_usage(int64_t id)
{
    return builder_end(builder_begin_with("id", id), "GetUsage", RESULT_USAGE, REPEATABLE);
}

procd_request *procd_request_list_usage(void)
{
    return builder_end(builder_begin(), "ListUsage", RESULT_USAGES, REPEATABLE);
}

procd_request *procd_request_list_processes(int64_t id)
{
    return builder_end(builder_begin_scope(id), "ListProcesses", RESULT_PROCESSES, REPEATABLE);
}

procd_request *procd_request_list_commands(int64_t id)
{
    struct builder builder = builder_begin_scope(id);

    builder_add(&builder, "commands", json_true());
    return builder_end(builder, "ListProcesses", RESULT_PROCESSES, REPEATABLE);
}

procd_request *procd_request_list_jobs(void)
{
    return builder_end(builder_begin(), "ListJobs", RESULT_FAMILIES, REPEATABLE);
}

procd_request *procd_request_signal(int64_t id, int signal_number, unsigned flags)
{
    struct builder builder = builder_begin_with("id", id);

    builder_check_flags(&builder, flags, PROCD_SIGNAL_ROOT_ONLY);
    builder_add(&builder, "signal", json_integer(signal_number));
    if (flags & PROCD_SIGNAL_ROOT_ONLY)
        builder_add(&builder, "root_only", json_true());
    return builder_end(builder, "Signal", RESULT_NONE, ONCE);
}

procd_request *procd_request_suspend(int64_t id)
{
    return builder_end(builder_begin_with("id", id), "Suspend", RESULT_NONE, REPEATABLE);
}

procd_request *procd_request_continue(int64_t id)
{
    return builder_end(builder_begin_with("id", id), "Continue", RESULT_NONE, REPEATABLE);
}

procd_request *procd_request_kill(int64_t id)
{
    return builder_end(builder_begin_with("id", id), "Kill", RESULT_NONE, REPEATABLE);
}

procd_request *procd_request_unregister(int64_t id)
{
    return builder_end(builder_begin_with("id", id), "Unregister", RESULT_USAGE, ONCE);
}

procd_request *procd_request_history(int64_t limit)
{
    return builder_end(limit == 0 ? builder_begin() : builder_begin_with("limit", limit), "History",
                       RESULT_FAMILIES, REPEATABLE);
}

static void builder_add_history(struct builder *builder, const procd_history_options *options)
{
    const char *const keys[] = {"limit", "family_id", "family_pid", "cluster", "since_usec"};
    const int64_t numbers[] = {options->limit, options->id, options->root_pid, options->cluster,
                               options->since_usec};

    for (size_t i = 0; i < sizeof(keys) / sizeof(*keys); i++)
        if (numbers[i])
            builder_add(builder, keys[i], json_integer(numbers[i]));
    if (options->name)
        builder_add(builder, "name", builder_text(builder, options->name, "the name is not UTF-8"));
    if (options->owner)
        builder_add(builder, "owner",
                    builder_text(builder, options->owner, "the owner is not UTF-8"));
    if (options->flags & PROCD_HISTORY_UID)
        builder_add(builder, "uid", json_integer(options->uid));
    if (options->flags & PROCD_HISTORY_FAILED)
        builder_add(builder, "failed", json_true());
    if (options->flags & PROCD_HISTORY_NO_DAEMONS)
        builder_add(builder, "daemons", json_false());
    if (options->flags & PROCD_HISTORY_SERIES)
        builder_add(builder, "series", json_true());
    builder_check_flags(builder, options->flags,
                        PROCD_HISTORY_UID | PROCD_HISTORY_FAILED | PROCD_HISTORY_NO_DAEMONS |
                            PROCD_HISTORY_SERIES);
}

procd_request *procd_request_search_history(const procd_history_options *options)
{
    struct builder builder = builder_begin();

    if (options && procd_options_fit(options, sizeof(*options)))
        builder_add_history(&builder, options);
    else
        builder.problem = "the options have the wrong size";
    return builder_end(builder, "History", RESULT_FAMILIES, REPEATABLE);
}

procd_request *procd_request_get_status(void)
{
    return builder_end(builder_begin(), "GetStatus", RESULT_STATUS, REPEATABLE);
}

procd_request *procd_request_upgrade(void)
{
    return builder_end(builder_begin(), "Upgrade", RESULT_NONE, ONCE);
}

procd_request *procd_request_watch(int64_t id, unsigned flags)
{
    struct builder builder = builder_begin_scope(id);

    builder_check_flags(&builder, flags, PROCD_WATCH_PROCESSES);
    if (flags & PROCD_WATCH_PROCESSES)
        builder_add(&builder, "processes", json_true());
    return builder_end(builder, "Watch", RESULT_EVENT, REPEATABLE);
}

void procd_request_free(procd_request *request)
{
    free(request);
}
