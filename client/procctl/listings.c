/* The column tables. Scripts depend on every name, key and metric here: add, but never change. */
#include "listings.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "format.h"
#include "job-columns.h"
#include "procd/model/figures.h"
#include "user.h"
#include "util.h"

/* Each gives a column's key, type and place, for a member that has the same name as the key. */
#define MEMBER(structure, where, member, kind) \
    .key = #member, .type = VALUE_##kind, .part = (where), .offset = offsetof(structure, member)
#define FAMILY(member, kind) MEMBER(procd_family, PART_ITEM, member, kind)
#define PROCESS(member, kind) MEMBER(procd_process, PART_ITEM, member, kind)
#define CGROUP(member, kind) MEMBER(procd_cgroup, PART_ITEM, member, kind)
#define STATUS(member, kind) .name = #member, MEMBER(procd_status, PART_ITEM, member, kind)
#define LIMIT(json_key, member, kind)                             \
    .key = (json_key), .type = VALUE_##kind, .part = PART_LIMITS, \
    .offset = offsetof(procd_limits, member)
#define COMPUTED(json_key, function, kind) \
    .key = (json_key), .type = VALUE_##kind, .get = (function)
#define FIGURE(slot, field, kind, member, unit, need, heading, column_flags, metric_name, text) \
    {heading, MEMBER(procd_usage, PART_USAGE, member, unit), .help = (text),                    \
     .flags = (column_flags), .metric = (metric_name)},

bool family_is(const procd_family *family, const char *state)
{
    return strcmp(family->state, state) == 0;
}

static void get_cpu_time(const struct row *row, struct value *value)
{
    value_set_number(value, row->usage->cpu_user_usec + row->usage->cpu_system_usec);
}

const char *family_user(const procd_family *family)
{
    const char *owner = procd_family_label(family, "owner");

    /* Whoever registers a native family chooses its labels, and could name anybody. */
    if (owner && strcmp(family->origin, "native") != 0)
        return owner;
    return family->uid >= 0 ? user_name(family->uid) : NULL;
}

static void get_family_user(const struct row *row, struct value *value)
{
    value_set_text(value, family_user(row->item));
}

static void get_slot(const struct row *row, struct value *value)
{
    value_set_text(value, procd_family_label(row->item, "slot"));
}

static void get_job(const struct row *row, struct value *value)
{
    value_set_text(value, procd_family_label(row->item, "job_id"));
}

static void get_finished(const struct row *row, struct value *value)
{
    const procd_family *family = row->item;

    if (family_is(family, "finished"))
        value_set_number(value, family->registered_usec + family->age_usec);
}

static void get_result(const struct row *row, struct value *value)
{
    const procd_family *family = row->item;

    if (family->root_exit_signal > 0)
        value_add_phrase(value, "%s", format_signal((int)family->root_exit_signal).text);
    else if (family->root_exit_code >= 0)
        value_add_phrase(value, "exit %" PRId64, family->root_exit_code);
}

static void get_family_note(const struct row *row, struct value *value)
{
    const procd_family *family = row->item;

    if (family->state_usec >= 0 && family_is(family, "suspended"))
        value_add_phrase(value, "for %s", format_duration(family->state_usec).text);
    if (family->state_usec >= 0 && family_is(family, "lingering"))
        value_add_phrase(value, "killed %s ago", format_duration(family->state_usec).text);
    if (family->stuck_processes > 0)
        value_add_phrase(value, "%" PRId64 " stuck", family->stuck_processes);
    if (family->orphaned)
        value_add_phrase(value, "orphaned");
    if (family->last_oom)
        value_add_phrase(value, "OOM kill");
    if (family->job && family->job->leftovers > 0)
        value_add_phrase(value, "%" PRId64 " left behind", family->job->leftovers);
    if (family->drifted_processes > 0)
        value_add_phrase(value, "%" PRId64 " drifted", family->drifted_processes);
    if (family->end_reason && strcmp(family->end_reason, "watcher_died") == 0)
        value_add_phrase(value, "watcher died");
    if (!family->root_alive && family_is(family, "running"))
        value_add_phrase(value, "root exited");
}

static void get_labels(const struct row *row, struct value *value)
{
    const procd_family *family = row->item;

    for (size_t i = 0; i < family->n_labels; i++)
        value_add_phrase(value, "%s=%s", family->labels[i].key, family->labels[i].value);
}

static json_t *labels_to_json(const struct row *row)
{
    const procd_family *family = row->item;
    json_t *labels = must(json_object());

    for (size_t i = 0; i < family->n_labels; i++)
        json_put(labels, family->labels[i].key, json_string(family->labels[i].value));
    return labels;
}

static void get_last_oom(const struct row *row, struct value *value)
{
    const procd_family *family = row->item;

    if (family->last_oom)
        value_set_number(value, family->last_oom->time_usec);
}

static json_t *last_oom_to_json(const struct row *row)
{
    return oom_to_json(((const procd_family *)row->item)->last_oom);
}

static void get_cgroup_count(const struct row *row, struct value *value)
{
    value_set_number(value, (int64_t)((const procd_family *)row->item)->n_cgroups);
}

static json_t *cgroups_to_json(const struct row *row)
{
    const procd_family *family = row->item;
    json_t *cgroups = must(json_array());

    for (size_t i = 0; i < family->n_cgroups; i++) {
        struct row cgroup = cgroup_row(family->cgroups[i]);

        json_push(cgroups, row_to_json(&cgroup, NULL));
    }
    return cgroups;
}

static void get_process_user(const struct row *row, struct value *value)
{
    const procd_process *process = row->item;

    if (process->uid >= 0)
        value_set_text(value, user_name(process->uid));
}

static void get_process_time(const struct row *row, struct value *value)
{
    const procd_process *process = row->item;

    value_set_number(value, process->cpu_user_usec + process->cpu_system_usec);
}

static void get_process_note(const struct row *row, struct value *value)
{
    const procd_process *process = row->item;

    if (process->stuck_usec >= 0)
        value_add_phrase(value, "stuck for %s", format_duration(process->stuck_usec).text);
    else if (process->blocked_usec >= USEC_PER_SEC)
        value_add_phrase(value, "in D for %s", format_duration(process->blocked_usec).text);
    if (process->lingering_usec >= 0)
        value_add_phrase(value, "lingering for %s", format_duration(process->lingering_usec).text);
}

static void get_cgroup_kind(const struct row *row, struct value *value)
{
    (void)row;
    value_set_text(value, "cgroup");
}

/* clang-format off */
static const struct column family_columns[] = {
    {"ID", FAMILY(id, ID), .help = "the family's id, which is never reused"},
    {"PARENT", FAMILY(parent_id, ID), .help = "the id of the family that it lies in"},
    {"PID", FAMILY(root_pid, ID), .help = "the pid of its root process"},
    {"NAME", FAMILY(name, TEXT), .help = "its name", .flags = COLUMN_SHRINKS},
    {"USER", COMPUTED("user", get_family_user, TEXT),
     .help = "the job's owner, or the root's user", .flags = COLUMN_SHRINKS | COLUMN_YIELDS},
    {"UID", FAMILY(uid, ID), .help = "the root's user id"},
    {"SLOT", COMPUTED("slot", get_slot, TEXT), .help = "HTCondor's slot",
     .flags = COLUMN_SHRINKS | COLUMN_OPTIONAL},
    {"JOB", COMPUTED("job_id", get_job, TEXT), .help = "HTCondor's job id",
     .flags = COLUMN_SHRINKS | COLUMN_OPTIONAL},
    {"LABELS", COMPUTED("labels", get_labels, TEXT), .help = "all its labels",
     .flags = COLUMN_SHRINKS, .to_json = labels_to_json},
    {"STATE", FAMILY(state, TEXT), .help = "running, suspended, killing, lingering, empty..."},
    {"STATE-AGE", FAMILY(state_usec, DURATION), .help = "time since it was suspended or killed"},
    {"NOTE", COMPUTED("note", get_family_note, TEXT), .help = "whatever is unusual about it",
     .flags = COLUMN_OPTIONAL | COLUMN_BLANK},
    {"ORIGIN", FAMILY(origin, TEXT), .help = "master, stock (HTCondor's pipes) or native"},
    {"ALIVE", FAMILY(root_alive, FLAG), .help = "whether the root is alive"},
    {"EXIT-CODE", FAMILY(root_exit_code, ID), .help = "the root's exit status"},
    {"EXIT-SIGNAL", FAMILY(root_exit_signal, ID), .help = "the signal that killed the root"},
    {"RESULT", COMPUTED("result", get_result, TEXT), .help = "either of those, in words",
     .flags = COLUMN_OPTIONAL},
    {"RELEASED", FAMILY(released, FLAG), .help = "unregistered, and not yet gone"},
    {"ORPHANED", FAMILY(orphaned, FLAG), .help = "left behind by an earlier HTCondor master",
     .metric = "orphaned"},
    {"WATCHER", FAMILY(watcher_pid, ID), .help = "the pid whose death unregisters it"},
    {"WATCHER-KILL", FAMILY(kill_on_watcher_death, FLAG), .help = "whether that also kills it"},
    {"TRACKING", FAMILY(tracking, TEXT), .help = "cgroup, events or polling"},
    {"GID", FAMILY(tracking_gid, ID), .help = "the group that marks its processes"},
    {"CGROUP", FAMILY(cgroup, TEXT), .help = "its cgroup", .flags = COLUMN_SHRINKS},
    {"CGROUPS", COMPUTED("cgroups", get_cgroup_count, COUNT),
     .help = "cgroups beneath that, and HTCondor's own", .to_json = cgroups_to_json},
    {"STUCK", FAMILY(stuck_processes, COUNT), .help = "processes that hang in the kernel",
     .metric = "stuck_processes"},
    {"DRIFTED", FAMILY(drifted_processes, COUNT), .help = "processes moved out of its cgroup",
     .metric = "drifted_processes"},
    {"STARTED", FAMILY(registered_usec, TIME), .help = "when it was registered",
     .metric = "start_time_seconds"},
    {"FINISHED", COMPUTED("finished_usec", get_finished, TIME), .help = "when it finished"},
    {"AGE", FAMILY(age_usec, DURATION), .help = "time from its start until now, or its end",
     .flags = COLUMN_SPARE},
    {"END", FAMILY(end_reason, TEXT), .help = "unregistered, watcher_died, emptied or refused"},
    {"LAST-OOM", COMPUTED("last_oom", get_last_oom, TIME),
     .help = "the last kill for lack of memory", .to_json = last_oom_to_json},
};

/* Families and cgroups share these. */
static const struct column usage_columns[] = {
    ACTIVITY_FIGURES(FIGURE)
    {"TIME", COMPUTED("cpu_usec", get_cpu_time, DURATION), .part = PART_USAGE,
     .help = "CPU time, of dead processes too", .flags = COLUMN_YIELDS},
    RESOURCE_FIGURES(FIGURE)
    {"MEM-MAX", LIMIT("memory_limit_bytes", memory_bytes, BYTES), .help = "the limit on memory",
     .flags = COLUMN_OPTIONAL | COLUMN_SPARE, .metric = "memory_limit_bytes"},
    {"CPU-MAX", LIMIT("cpu_limit", cpus, CORES), .help = "the limit on CPU, in cores",
     .flags = COLUMN_OPTIONAL | COLUMN_SPARE, .metric = "cpu_limit_cores"},
    {"PIDS-MAX", LIMIT("pids_limit", pids, COUNT), .help = "the limit on processes and threads",
     .flags = COLUMN_OPTIONAL | COLUMN_SPARE, .metric = "pids_limit"},
};

/* In a tree, processes and cgroups fill the family's columns that have the names of theirs. */
static const struct column process_columns[] = {
    {"PID", PROCESS(pid, ID)},
    {"PPID", PROCESS(parent_pid, ID), .flags = COLUMN_SPARE},
    {"FAMILY", PROCESS(family_id, ID)},
    {"NAME", PROCESS(command, TEXT), .flags = COLUMN_SHRINKS},
    {"USER", COMPUTED("user", get_process_user, TEXT), .flags = COLUMN_SHRINKS},
    {"UID", PROCESS(uid, ID)},
    {"STATE", PROCESS(state, TEXT)},
    {"THREADS", PROCESS(threads, COUNT), .flags = COLUMN_SPARE},
    {"TIME", COMPUTED("cpu_usec", get_process_time, DURATION)},
    {"UTIME", PROCESS(cpu_user_usec, DURATION)},
    {"STIME", PROCESS(cpu_system_usec, DURATION)},
    {"MEM", PROCESS(memory_bytes, BYTES)},
    {"AGE", PROCESS(age_usec, DURATION), .flags = COLUMN_SPARE},
    {"STUCK-FOR", PROCESS(stuck_usec, DURATION)},
    {"LINGERING", PROCESS(lingering_usec, DURATION)},
    {"NOTE", COMPUTED("note", get_process_note, TEXT), .flags = COLUMN_OPTIONAL | COLUMN_BLANK},
    {"D-FOR", PROCESS(blocked_usec, DURATION)},
    {"WCHAN", PROCESS(wait_channel, TEXT), .flags = COLUMN_OPTIONAL | COLUMN_SHRINKS},
    {"CMD", PROCESS(command_line, TEXT), .flags = COLUMN_OPTIONAL | COLUMN_SHRINKS},
};

static const struct column cgroup_columns[] = {
    {"NAME", CGROUP(path, TEXT), .flags = COLUMN_SHRINKS},
    {"STATE", COMPUTED("kind", get_cgroup_kind, TEXT)},
};

static const struct column status_columns[] = {
    {STATUS(version, TEXT)},
    {STATUS(pid, ID)},
    {STATUS(server_pid, ID)},
    {STATUS(uid, ID)},
    {STATUS(mode, TEXT)},
    {STATUS(master_pid, ID)},
    {STATUS(address, TEXT)},
    {STATUS(dialect, TEXT)},
    {STATUS(socket, TEXT)},
    {STATUS(tracking, TEXT)},
    {STATUS(uptime_usec, DURATION), .help = "time since the daemon started",
     .metric = "uptime_seconds"},
    {STATUS(restarts, COUNT), .help = "restarts of the server after a crash or a hang",
     .metric = "restarts_total"},
    {STATUS(upgrades, COUNT), .help = "upgrades without a restart", .metric = "upgrades_total"},
    {STATUS(failed_upgrades, COUNT), .help = "upgrades whose program did not start",
     .metric = "failed_upgrades_total"},
    {STATUS(families, COUNT), .help = "families that are tracked", .metric = "families"},
    {STATUS(processes, COUNT), .help = "processes that are tracked", .metric = "processes"},
    {STATUS(connections, COUNT), .help = "open Varlink connections", .metric = "connections"},
    {STATUS(workers, COUNT), .help = "worker processes", .metric = "workers"},
    {STATUS(stuck_processes, COUNT), .help = "processes that hang in the kernel",
     .metric = "stuck_processes"},
    {STATUS(lingering_families, COUNT), .help = "families whose processes outlive a kill",
     .metric = "lingering_families"},
    {STATUS(orphaned_families, COUNT), .help = "families left by an earlier HTCondor master",
     .metric = "orphaned_families"},
    {STATUS(events, COUNT), .help = "process events from the kernel", .metric = "events_total"},
    {STATUS(events_lost, COUNT), .help = "process events that the kernel dropped",
     .metric = "events_lost_total"},
    {STATUS(rescans, COUNT), .help = "scans to repair membership", .metric = "rescans_total"},
    {STATUS(stuck_reads, COUNT), .help = "reads of a process's files that timed out",
     .metric = "stuck_reads_total"},
    {STATUS(bad_requests, COUNT), .help = "requests that could not be understood",
     .metric = "bad_requests_total"},
    {STATUS(connections_refused, COUNT), .help = "connections refused at a limit",
     .metric = "connections_refused_total"},
    {STATUS(log_lines_dropped, COUNT), .help = "log lines that could not be written",
     .metric = "log_lines_dropped_total"},
    {STATUS(log_lines_suppressed, COUNT), .help = "repeated warnings that the rate limit left out",
     .metric = "log_lines_suppressed_total"},
    {STATUS(adapter_queue_depth, COUNT), .help = "orders waiting in the adapter's queue",
     .metric = "adapter_queue_depth"},
    {STATUS(adapter_queue_age_usec, DURATION), .help = "age of the oldest order in the adapter's queue",
     .metric = "adapter_queue_age_seconds"},
};
/* clang-format on */

#define GROUP(columns)                 \
    {                                  \
        columns, ARRAY_LENGTH(columns) \
    }
const struct listing family_listing = {
    {GROUP(family_columns), GROUP(usage_columns), GROUP(job_columns)}, "%cpu", "mem"};
const struct listing process_listing = {.groups = {GROUP(process_columns)}};
const struct listing cgroup_listing = {.groups = {GROUP(cgroup_columns), GROUP(usage_columns)}};
const struct listing status_listing = {.groups = {GROUP(status_columns)}};

_Static_assert(ARRAY_LENGTH(family_columns) + ARRAY_LENGTH(usage_columns) + N_JOB_COLUMNS <=
                   MAX_COLUMNS,
               "a selection must hold every column");

struct row family_row(const procd_family *family)
{
    struct row row = {&family_listing, family, family->usage, family->limits, .job = family->job};

    if (family->stuck_processes > 0 || family_is(family, "lingering"))
        row.emphasis = EMPHASIS_ALARM;
    else if (family->orphaned || family->last_oom || family_is(family, "suspended"))
        row.emphasis = EMPHASIS_WARNING;
    return row;
}

struct row process_row(const procd_process *process)
{
    bool hung = process->stuck_usec >= 0 || process->lingering_usec >= 0;

    return (struct row){&process_listing, process,
                        .emphasis = hung ? EMPHASIS_ALARM : EMPHASIS_NONE};
}

struct row cgroup_row(const procd_cgroup *cgroup)
{
    return (struct row){&cgroup_listing, cgroup, cgroup->usage, .limits = cgroup->limits};
}

struct row *family_rows(const procd_reply *reply)
{
    struct row *rows = array_new(reply->n_families, sizeof(*rows));

    for (size_t i = 0; i < reply->n_families; i++)
        rows[i] = family_row(reply->families[i]);
    return rows;
}

struct row *job_rows(const procd_reply *reply)
{
    struct row *rows = family_rows(reply);

    for (size_t i = 0; i < reply->n_families; i++) {
        unsigned flags = job_flags(reply->families[i]);

        if (flags & FLAG_BLOCKED)
            rows[i].emphasis = EMPHASIS_ALARM;
        else if (flags && rows[i].emphasis == EMPHASIS_NONE)
            rows[i].emphasis = EMPHASIS_WARNING;
    }
    return rows;
}

struct row *process_rows(const procd_reply *reply)
{
    struct row *rows = array_new(reply->n_processes, sizeof(*rows));

    for (size_t i = 0; i < reply->n_processes; i++)
        rows[i] = process_row(reply->processes[i]);
    return rows;
}

json_t *oom_to_json(const procd_oom *oom)
{
    if (!oom)
        return json_null();
    return json_pack("{so ss? so so so ss?}", "time_usec", json_from_known(oom->time_usec),
                     "cgroup", oom->cgroup, "limit_bytes", json_from_known(oom->limit_bytes),
                     "peak_bytes", json_from_known(oom->peak_bytes), "pid",
                     json_from_known(oom->pid), "command", oom->command);
}
