/* The types of io.procd.Tracker, field by field, beside the members that receive them. */
#include "client/schema.h"

#include <procd/procd.h>

#include "procd/model/figures.h"

#define REQUIRED true
#define OPTIONAL false

#define FIELD(owner, member, kind, need, ...)                     \
    {                                                             \
        .key = #member, .type = FIELD_##kind, .required = (need), \
        .offset = offsetof(procd_##owner, member), __VA_ARGS__    \
    }
#define VALUE(owner, member, kind, need) FIELD(owner, member, kind, need, .schema = NULL)
#define OBJECT(owner, member, of, need) FIELD(owner, member, OBJECT, need, .schema = &of##_schema)
#define ARRAY(owner, member, kind, need) \
    FIELD(owner, member, kind, need, .count_offset = offsetof(procd_##owner, n_##member))
#define OBJECTS(owner, member, of, need)                        \
    FIELD(owner, member, OBJECTS, need, .schema = &of##_schema, \
          .count_offset = offsetof(procd_##owner, n_##member))
#define END         \
    {               \
        .key = NULL \
    }
#define SCHEMA(owner) \
    static const struct schema owner##_schema = {sizeof(procd_##owner), owner##_fields}

#define FIGURE_TYPE(member) \
    _Generic((procd_usage){0}.member, int64_t : FIELD_INT, double : FIELD_FLOAT)
#define FIGURE(slot, field, kind, member, unit, need, ...) \
    {#member, FIGURE_TYPE(member), need, .offset = offsetof(procd_usage, member)},

static const struct field usage_fields[] = {PUBLIC_FIGURES(FIGURE) END};
SCHEMA(usage);

static const struct field limits_fields[] = {
    VALUE(limits, memory_bytes, INT, OPTIONAL),
    VALUE(limits, cpus, FLOAT, OPTIONAL),
    VALUE(limits, pids, INT, OPTIONAL),
    END,
};
SCHEMA(limits);

static const struct field oom_fields[] = {
    VALUE(oom, time_usec, INT, REQUIRED),
    VALUE(oom, cgroup, STRING, OPTIONAL),
    VALUE(oom, limit_bytes, INT, OPTIONAL),
    VALUE(oom, peak_bytes, INT, OPTIONAL),
    VALUE(oom, pid, INT, OPTIONAL),
    VALUE(oom, command, STRING, OPTIONAL),
    END,
};
SCHEMA(oom);

static const struct field cgroup_fields[] = {
    VALUE(cgroup, path, STRING, REQUIRED),
    OBJECT(cgroup, usage, usage, REQUIRED),
    OBJECT(cgroup, limits, limits, REQUIRED),
    END,
};
SCHEMA(cgroup);

static const struct field series_fields[] = {
    VALUE(series, start_usec, INT, REQUIRED),        VALUE(series, step_usec, INT, REQUIRED),
    VALUE(series, duration_usec, INT, REQUIRED),     ARRAY(series, cpu_usec, INTS, REQUIRED),
    ARRAY(series, io_read_bytes, INTS, REQUIRED),    ARRAY(series, io_write_bytes, INTS, REQUIRED),
    ARRAY(series, cpu_peak_percent, INTS, REQUIRED), ARRAY(series, memory_bytes, INTS, REQUIRED),
    ARRAY(series, processes, INTS, REQUIRED),        END,
};
SCHEMA(series);

static const struct field job_fields[] = {
    VALUE(job, command_line, STRING, OPTIONAL),
    VALUE(job, nested, BOOL, OPTIONAL),
    VALUE(job, request_cpus, FLOAT, OPTIONAL),
    VALUE(job, request_memory_bytes, INT, OPTIONAL),
    VALUE(job, request_gpus, INT, OPTIONAL),
    VALUE(job, read_bytes_per_second, INT, OPTIONAL),
    VALUE(job, write_bytes_per_second, INT, OPTIONAL),
    VALUE(job, forks_per_second, INT, OPTIONAL),
    VALUE(job, idle_usec, INT, OPTIONAL),
    VALUE(job, blocked_usec, INT, OPTIONAL),
    VALUE(job, blocked_total_usec, INT, OPTIONAL),
    VALUE(job, memory_peak_age_usec, INT, OPTIONAL),
    VALUE(job, killed_by, STRING, OPTIONAL),
    VALUE(job, leftovers, INT, OPTIONAL),
    VALUE(job, leftover_commands, STRING, OPTIONAL),
    OBJECT(job, series, series, OPTIONAL),
    END,
};
SCHEMA(job);

static const struct field family_fields[] = {
    VALUE(family, id, INT, REQUIRED),
    VALUE(family, parent_id, INT, OPTIONAL),
    VALUE(family, root_pid, INT, REQUIRED),
    VALUE(family, root_alive, BOOL, REQUIRED),
    VALUE(family, root_exit_code, INT, OPTIONAL),
    VALUE(family, root_exit_signal, INT, OPTIONAL),
    VALUE(family, name, STRING, REQUIRED),
    ARRAY(family, labels, LABELS, REQUIRED),
    VALUE(family, uid, INT, OPTIONAL),
    VALUE(family, origin, STRING, REQUIRED),
    VALUE(family, state, STRING, REQUIRED),
    VALUE(family, state_usec, INT, OPTIONAL),
    VALUE(family, released, BOOL, OPTIONAL),
    VALUE(family, orphaned, BOOL, OPTIONAL),
    VALUE(family, watcher_pid, INT, OPTIONAL),
    VALUE(family, kill_on_watcher_death, BOOL, OPTIONAL),
    VALUE(family, tracking, STRING, REQUIRED),
    VALUE(family, tracking_reason, STRING, OPTIONAL),
    VALUE(family, tracking_gid, INT, OPTIONAL),
    VALUE(family, cgroup, STRING, OPTIONAL),
    OBJECT(family, limits, limits, OPTIONAL),
    VALUE(family, stuck_processes, INT, OPTIONAL),
    VALUE(family, drifted_processes, INT, OPTIONAL),
    VALUE(family, registered_usec, INT, REQUIRED),
    VALUE(family, age_usec, INT, REQUIRED),
    VALUE(family, end_reason, STRING, OPTIONAL),
    OBJECT(family, last_oom, oom, OPTIONAL),
    OBJECT(family, usage, usage, REQUIRED),
    OBJECTS(family, cgroups, cgroup, OPTIONAL),
    OBJECT(family, job, job, OPTIONAL),
    END,
};
SCHEMA(family);

static const struct field process_fields[] = {
    VALUE(process, pid, INT, REQUIRED),
    VALUE(process, parent_pid, INT, OPTIONAL),
    VALUE(process, family_id, INT, REQUIRED),
    VALUE(process, uid, INT, OPTIONAL),
    VALUE(process, command, STRING, REQUIRED),
    VALUE(process, state, STRING, OPTIONAL),
    VALUE(process, threads, INT, REQUIRED),
    VALUE(process, cpu_user_usec, INT, REQUIRED),
    VALUE(process, cpu_system_usec, INT, REQUIRED),
    VALUE(process, memory_bytes, INT, REQUIRED),
    VALUE(process, age_usec, INT, REQUIRED),
    VALUE(process, stuck_usec, INT, OPTIONAL),
    VALUE(process, lingering_usec, INT, OPTIONAL),
    VALUE(process, blocked_usec, INT, OPTIONAL),
    VALUE(process, command_line, STRING, OPTIONAL),
    VALUE(process, wait_channel, STRING, OPTIONAL),
    END,
};
SCHEMA(process);

static const struct field event_fields[] = {
    VALUE(event, kind, STRING, REQUIRED),     VALUE(event, time_usec, INT, REQUIRED),
    VALUE(event, family_id, INT, OPTIONAL),   VALUE(event, family_name, STRING, OPTIONAL),
    OBJECT(event, family, family, OPTIONAL),  VALUE(event, pid, INT, OPTIONAL),
    VALUE(event, parent_pid, INT, OPTIONAL),  VALUE(event, exit_code, INT, OPTIONAL),
    VALUE(event, exit_signal, INT, OPTIONAL), VALUE(event, count, INT, OPTIONAL),
    OBJECT(event, oom, oom, OPTIONAL),        END,
};
SCHEMA(event);

static const struct field family_usage_fields[] = {
    VALUE(family_usage, id, INT, REQUIRED),
    OBJECT(family_usage, usage, usage, REQUIRED),
    END,
};
SCHEMA(family_usage);

static const struct field feature_fields[] = {
    VALUE(feature, name, STRING, REQUIRED),
    VALUE(feature, state, STRING, REQUIRED),
    VALUE(feature, detail, STRING, REQUIRED),
    VALUE(feature, advice, STRING, OPTIONAL),
    END,
};
SCHEMA(feature);

static const struct field latency_fields[] = {
    VALUE(latency, protocol, STRING, REQUIRED), VALUE(latency, count, INT, REQUIRED),
    VALUE(latency, sum_usec, INT, REQUIRED),    ARRAY(latency, bounds_usec, INTS, REQUIRED),
    ARRAY(latency, counts, INTS, REQUIRED),     END,
};
SCHEMA(latency);

static const struct field status_fields[] = {
    VALUE(status, version, STRING, REQUIRED),
    VALUE(status, pid, INT, REQUIRED),
    VALUE(status, uid, INT, REQUIRED),
    VALUE(status, mode, STRING, REQUIRED),
    VALUE(status, master_pid, INT, OPTIONAL),
    VALUE(status, address, STRING, OPTIONAL),
    VALUE(status, dialect, STRING, OPTIONAL),
    VALUE(status, socket, STRING, REQUIRED),
    VALUE(status, uptime_usec, INT, REQUIRED),
    VALUE(status, tracking, STRING, REQUIRED),
    VALUE(status, families, INT, REQUIRED),
    VALUE(status, processes, INT, REQUIRED),
    VALUE(status, connections, INT, REQUIRED),
    VALUE(status, workers, INT, REQUIRED),
    VALUE(status, stuck_processes, INT, REQUIRED),
    VALUE(status, lingering_families, INT, REQUIRED),
    VALUE(status, orphaned_families, INT, REQUIRED),
    VALUE(status, events, INT, REQUIRED),
    VALUE(status, events_lost, INT, REQUIRED),
    VALUE(status, rescans, INT, REQUIRED),
    VALUE(status, stuck_reads, INT, REQUIRED),
    VALUE(status, bad_requests, INT, REQUIRED),
    VALUE(status, connections_refused, INT, REQUIRED),
    VALUE(status, log_lines_dropped, INT, REQUIRED),
    VALUE(status, log_lines_suppressed, INT, OPTIONAL),
    VALUE(status, adapter_queue_depth, INT, OPTIONAL),
    VALUE(status, adapter_queue_age_usec, INT, OPTIONAL),
    VALUE(status, server_pid, INT, OPTIONAL),
    VALUE(status, restarts, INT, OPTIONAL),
    VALUE(status, upgrades, INT, OPTIONAL),
    VALUE(status, failed_upgrades, INT, OPTIONAL),
    OBJECTS(status, features, feature, REQUIRED),
    OBJECTS(status, latencies, latency, REQUIRED),
    END,
};
SCHEMA(status);

/* The parameters of all errors together. */
static const struct field error_fields[] = {
    VALUE(error, reason, STRING, OPTIONAL),
    VALUE(error, parameter, STRING, OPTIONAL),
    VALUE(error, login, STRING, OPTIONAL),
    VALUE(error, limit, STRING, OPTIONAL),
    VALUE(error, maximum, INT, OPTIONAL),
    VALUE(error, pid, INT, OPTIONAL),
    VALUE(error, id, INT, OPTIONAL),
    ARRAY(error, ids, INTS, OPTIONAL),
    END,
};

/* The longest has three fields, and the zeros after each end it. */
static const struct field result_fields[RESULT_COUNT][4] = {
    [RESULT_ID] = {VALUE(reply, id, INT, REQUIRED)},
    [RESULT_GID] = {VALUE(reply, gid, INT, REQUIRED)},
    [RESULT_REGISTRATION] = {VALUE(reply, id, INT, REQUIRED),
                             VALUE(reply, tracking, STRING, REQUIRED),
                             VALUE(reply, tracking_reason, STRING, OPTIONAL)},
    [RESULT_FAMILY] = {OBJECT(reply, family, family, REQUIRED)},
    [RESULT_FAMILIES] = {OBJECTS(reply, families, family, REQUIRED),
                         VALUE(reply, incomplete, STRING, OPTIONAL)},
    [RESULT_USAGE] = {OBJECT(reply, usage, usage, REQUIRED)},
    [RESULT_USAGES] = {{"families", FIELD_OBJECTS, REQUIRED, offsetof(procd_reply, usages),
                        offsetof(procd_reply, n_usages), &family_usage_schema}},
    [RESULT_PROCESSES] = {OBJECTS(reply, processes, process, REQUIRED)},
    [RESULT_STATUS] = {OBJECT(reply, status, status, REQUIRED)},
    [RESULT_EVENT] = {OBJECT(reply, event, event, REQUIRED)},
};

const struct field *procd_schema_result_fields(enum result result)
{
    return result_fields[result];
}

const struct field *procd_schema_error_fields(void)
{
    return error_fields;
}
