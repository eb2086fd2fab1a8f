#include "procd/frontend/varlink/render.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

json_t *render_text(const char *text)
{
    CLEANUP(buffer_deinit) Buffer escaped = {0};
    json_t *string = json_string(text);

    if (string)
        return string;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        escaped.size += (size_t)snprintf(buffer_reserve(&escaped, sizeof("\\xff")), sizeof("\\xff"),
                                         *c < 0x80 ? "%c" : "\\x%02x", *c);
    return json_stringn(escaped.data, escaped.size);
}

void put_json(json_t *object, const char *key, json_t *value)
{
    if (value)
        json_object_set_new_nocheck(object, key, value);
}

void put_text(json_t *object, const char *key, const char *text)
{
    if (text)
        put_json(object, key, render_text(text));
}

void put_number(json_t *object, const char *key, int64_t number)
{
    if (number != UNKNOWN)
        put_json(object, key, json_integer(number));
}

static void put_positive(json_t *object, const char *key, int64_t number)
{
    put_number(object, key, number > 0 ? number : UNKNOWN);
}

static void put_flag(json_t *object, const char *key, bool flag)
{
    put_json(object, key, flag ? json_true() : NULL);
}

static void put_uid(json_t *object, uid_t uid)
{
    put_number(object, "uid", uid == NO_UID ? UNKNOWN : uid);
}

void put_wait_status(json_t *object, const char *code_key, const char *signal_key, int64_t status)
{
    if (status != UNKNOWN && WIFEXITED(status))
        put_number(object, code_key, WEXITSTATUS(status));
    else if (status != UNKNOWN)
        put_number(object, signal_key, WTERMSIG(status));
}

json_t *render_limit(const char *limit, int64_t maximum)
{
    return json_pack("{sssI}", "limit", limit, "maximum", (json_int_t)maximum);
}

#define RENDER_COUNT(value) json_integer(value)
#define RENDER_BYTES(value) json_integer(value)
#define RENDER_DURATION(value) json_integer(value)
#define RENDER_PERCENT(value) json_real(100.0 * (double)(value) / SEC)
#define IF_UNKNOWN_REQUIRED(unit) RENDER_##unit(0)
#define IF_UNKNOWN_OPTIONAL(unit) NULL
#define PUT_FIGURE(slot, field, kind, key, unit, need, ...) \
    put_json(json, #key, usage->field < 0 ? IF_UNKNOWN_##need(unit) : RENDER_##unit(usage->field));

json_t *render_usage(const Usage *usage)
{
    json_t *json = json_object();

    PUBLIC_FIGURES(PUT_FIGURE)
    return json;
}

static json_t *render_limits(const Limits *limits)
{
    json_t *json = json_object();

    put_positive(json, "memory_bytes", limits->memory);
    if (limits->cpu_rate > 0)
        put_json(json, "cpus", json_real((double)limits->cpu_rate / SEC));
    put_positive(json, "pids", limits->pids);
    return json;
}

json_t *render_oom(const Oom *oom)
{
    json_t *json = json_object();

    put_number(json, "time_usec", oom->time);
    put_text(json, "cgroup", oom->cgroup);
    put_positive(json, "limit_bytes", oom->limit);
    put_positive(json, "peak_bytes", oom->peak);
    put_positive(json, "pid", oom->pid);
    put_text(json, "command", *oom->command ? oom->command : NULL);
    return json;
}

static void put_cgroup(json_t *json, const FamilyCgroup *cgroup)
{
    json_t *views = cgroup->views.size ? json_array() : NULL;

    put_text(json, "cgroup", cgroup->path);
    if (cgroup->limits.memory > 0 || cgroup->limits.cpu_rate > 0 || cgroup->limits.pids > 0)
        put_json(json, "limits", render_limits(&cgroup->limits));
    put_number(json, "drifted_processes", cgroup->path ? cgroup->drifted : UNKNOWN);
    if (cgroup->oom.time)
        put_json(json, "last_oom", render_oom(&cgroup->oom));
    for (size_t i = 0; i < BUFFER_COUNT(&cgroup->views, CgroupView); i++) {
        const CgroupView *view = &BUFFER_AT(&cgroup->views, CgroupView, i);

        json_array_append_new(views, json_pack("{sososo}", "path", render_text(view->path), "usage",
                                               render_usage(&view->usage), "limits",
                                               render_limits(&view->limits)));
    }
    put_json(json, "cgroups", views);
}

static void put_state(json_t *json, const Family *family, int64_t now)
{
    static const char *const STATES[] = {"running",   "suspended", "killing",
                                         "lingering", "empty",     "finished"};
    int64_t since = 0;

    if (family->state == FAMILY_SUSPENDED)
        since = MAX(orders_given_at(family, SIGSTOP), orders_given_at(family, SIGCONT));
    else if (family->state == FAMILY_KILLING || family->state == FAMILY_LINGERING)
        since = orders_given_at(family, SIGKILL);
    bool is_frozen = family->state == FAMILY_RUNNING && family->cgroup.frozen;
    put_text(json, "state", STATES[is_frozen ? FAMILY_SUSPENDED : family->state]);
    put_number(json, "state_usec", since ? now - since : UNKNOWN);
    put_flag(json, "released", family->end_reason && !family->finished_at);
    put_flag(json, "orphaned", family->orphaned);
}

void put_tracking_reason(json_t *json, const Service *service, const Family *family)
{
    Tracking tracking = service_tracking(service, family);
    const char *no_cgroup = family->cgroup.reason;

    if (tracking == TRACKING_CGROUP)
        return;
    if (!no_cgroup && family->cgroup.views.size)
        no_cgroup = "the starter has made its own, which procd only reads";
    if (!no_cgroup)
        no_cgroup = family->origin == ORIGIN_NATIVE
                        ? "none was asked for"
                        : "HTCondor's families get none unless cgroup_jobs is set";
    CLEANUP(freep)
    char *reason =
        tracking == TRACKING_EVENTS
            ? xasprintf("no cgroup: %s", no_cgroup)
            : xasprintf("no cgroup: %s; no events: %s", no_cgroup, feature_find("events")->detail);
    put_text(json, "tracking_reason", reason);
}

const char *tracking_name(Tracking tracking)
{
    return (const char *[]){"polling", "events", "cgroup"}[tracking];
}

static void put_identity(json_t *json, const Call *call, const Family *family)
{
    static const char *const ORIGINS[] = {"master", "stock", "native"};
    const Family *parent = family->parent;
    json_t *labels = json_object();

    while (parent && !call_may_see(call, parent))
        parent = parent->parent;
    put_number(json, "id", family->id);
    put_number(json, "parent_id", parent ? parent->id : UNKNOWN);
    put_number(json, "root_pid", family->root_pid);
    put_json(json, "root_alive", json_boolean(family->root && process_is_living(family->root)));
    put_wait_status(json, "root_exit_code", "root_exit_signal", family->root_status);
    put_text(json, "name", family_name(family));
    for (size_t i = 0; i < BUFFER_COUNT(&family->labels, Label); i++) {
        const Label *label = &BUFFER_AT(&family->labels, Label, i);

        json_object_set_new(labels, label->key, render_text(label->value));
    }
    put_json(json, "labels", labels);
    put_uid(json, family->uid);
    put_text(json, "origin", ORIGINS[family->origin]);
}

/* Limits a float from a state file to what an integer can hold. */
static json_t *render_amount(float amount)
{
    return json_integer(amount > 0 && amount < 1e18F ? (json_int_t)amount : 0);
}

json_t *render_series(const JobInfo *job)
{
    const Series *series = &job->series;
    json_t *cpu = json_array(), *peak = json_array(), *memory = json_array();
    json_t *read = json_array(), *written = json_array(), *processes = json_array();

    for (size_t i = 0; i < series->count; i++) {
        const SeriesPoint *point = &series->points[i];

        json_array_append_new(cpu, render_amount(point->cpu));
        json_array_append_new(peak, json_integer(point->cpu_percent));
        json_array_append_new(memory, json_integer(point->memory_kib * KIB));
        json_array_append_new(read, render_amount(point->read));
        json_array_append_new(written, render_amount(point->written));
        json_array_append_new(processes, json_integer(point->processes));
    }
    return json_pack("{sIsIsIsosososososo}", "start_usec", (json_int_t)series->start, "step_usec",
                     (json_int_t)series->step, "duration_usec",
                     (json_int_t)MAX(job->sampled.age - series->start, 0), "cpu_usec", cpu,
                     "cpu_peak_percent", peak, "memory_bytes", memory, "io_read_bytes", read,
                     "io_write_bytes", written, "processes", processes);
}

/* Command lines can hold secrets. */
static void put_command_line(json_t *json, const Call *call, uid_t owner, const char *text)
{
    put_text(json, "command_line", call->caller == 0 || call->caller == owner ? text : NULL);
}

static void put_activity(json_t *json, const Family *family)
{
    const JobInfo *job = family->job;
    bool has_io = family->usage.io_read_bytes != UNKNOWN;

    put_number(json, "read_bytes_per_second", has_io ? job->rates.read : UNKNOWN);
    put_number(json, "write_bytes_per_second", has_io ? job->rates.written : UNKNOWN);
    put_number(json, "forks_per_second", job->rates.forks);
    put_number(json, "idle_usec", MAX(job->window.age - job->busy_age, 0));
    put_number(json, "blocked_usec", family_blocked_for(family, clock_now()));
}

static json_t *render_job(const Call *call, const Family *family, bool brief)
{
    const JobInfo *job = family->job;
    json_t *json = json_object();

    put_command_line(json, call, family->uid, job->command_line);
    put_flag(json, "nested", !family_is_outermost_job(family));
    if (job->request.cpu_rate != UNKNOWN)
        put_json(json, "request_cpus", json_real((double)job->request.cpu_rate / SEC));
    put_number(json, "request_memory_bytes", job->request.memory);
    put_number(json, "request_gpus", job->request.gpus);
    if (!family->finished_at)
        put_activity(json, family);
    put_number(json, "blocked_total_usec", job->blocked_time);
    put_positive(json, "memory_peak_age_usec", job->memory_peak_age);
    put_text(json, "killed_by", job->killed_by);
    put_number(json, "leftovers", job->leftovers);
    put_text(json, "leftover_commands", job->leftover_commands);
    put_json(json, "series", brief ? NULL : render_series(job));
    return json;
}

json_t *render_family(const Call *call, const Family *family, bool brief)
{
    static const char *const END_REASONS[] = {NULL, "unregistered", "watcher_died", "emptied",
                                              "refused"};
    json_t *json = json_object();
    int64_t now = clock_now(), stuck = 0;
    const Process *member;

    put_identity(json, call, family);
    put_state(json, family, now);
    put_positive(json, "watcher_pid", family->watcher_pid);
    put_flag(json, "kill_on_watcher_death", family->kill_on_watcher_death);
    put_text(json, "tracking", tracking_name(service_tracking(call->service, family)));
    if (!brief)
        put_tracking_reason(json, call->service, family);
    put_number(json, "tracking_gid", rules_group_of(family));
    put_cgroup(json, &family->cgroup);
    DL_FOREACH (family->members, member)
        stuck += member->stuck_since != 0;
    put_number(json, "stuck_processes", stuck);
    put_number(json, "registered_usec", family->registered_wall);
    put_number(json, "age_usec",
               (family->finished_at ? family->finished_at : now) - family->registered_at);
    put_text(json, "end_reason", family->finished_at ? END_REASONS[family->end_reason] : NULL);
    put_json(json, "usage", render_usage(&family->usage));
    put_json(json, "job", family->job ? render_job(call, family, brief) : NULL);
    return json;
}

json_t *render_process(const Call *call, const Process *process)
{
    const Sample *sample = &process->sample;
    const Family *family = process->family;
    const ProcessDetails *details =
        json_is_true(call_parameter(call, "commands")) ? process->details : NULL;
    json_t *json = json_object();
    int64_t now = clock_now();

    put_number(json, "pid", process->pid);
    put_positive(json, "parent_pid", sample->parent_pid);
    put_number(json, "family_id", family->id);
    put_uid(json, sample->uid);
    put_text(json, "command", sample->command);
    put_text(json, "state", sample->state ? (char[]){sample->state, '\0'} : NULL);
    put_number(json, "threads", sample->threads);
    put_number(json, "cpu_user_usec", process->cpu.user);
    put_number(json, "cpu_system_usec", process->cpu.system);
    put_number(json, "memory_bytes", sample->memory);
    put_number(json, "age_usec", MAX(now - process->seen, 0));
    put_number(json, "stuck_usec", process->stuck_since ? now - process->stuck_since : UNKNOWN);
    put_number(json, "blocked_usec",
               process->blocked_since ? now - process->blocked_since : UNKNOWN);
    if (details) {
        put_command_line(json, call, details->uid, details->command_line);
        put_text(json, "wait_channel", *details->wait_channel ? details->wait_channel : NULL);
    }
    put_number(json, "lingering_usec",
               family->state == FAMILY_LINGERING && !process->is_daemon
                   ? now - orders_given_at(family, SIGKILL)
                   : UNKNOWN);
    return json;
}
