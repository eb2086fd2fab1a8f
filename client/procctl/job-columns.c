#include "job-columns.h"

#include <stdlib.h>
#include <string.h>

#include "listings.h"
#include "parse.h"
#include "util.h"

/* procctl(1) states these. */
#define IDLE_USEC (30 * USEC_PER_SEC)
#define OVER_CPU_FACTOR 1.25
#define MANY_FORKS_PER_SECOND 100
#define BLOCKED_USEC (10 * USEC_PER_SEC)

#define N_FLAGS 6
static const struct {
    const char *name;
    unsigned flags;
} flag_names[] = {
    {"idle", FLAG_IDLE},
    {"over-cpu", FLAG_OVER_CPU},
    {"over-memory", FLAG_OVER_MEMORY},
    {"forking", FLAG_FORKING},
    {"blocked", FLAG_BLOCKED},
    {"suspended", FLAG_SUSPENDED},
    {"over", FLAG_OVER_CPU | FLAG_OVER_MEMORY},
    {"any", ~0U},
};

double job_request_cpus(const procd_family *family)
{
    if (family->job && family->job->request_cpus >= 0)
        return family->job->request_cpus;
    return family->limits ? family->limits->cpus : PROCD_UNKNOWN;
}

int64_t job_request_memory(const procd_family *family)
{
    if (family->job && family->job->request_memory_bytes >= 0)
        return family->job->request_memory_bytes;
    return family->limits ? family->limits->memory_bytes : PROCD_UNKNOWN;
}

unsigned job_flags(const procd_family *family)
{
    const procd_job *job = family->job;
    const procd_usage *usage = family->usage;
    unsigned flags = 0;

    if (!job)
        return 0;
    if (job->idle_usec >= IDLE_USEC && family_is(family, "running"))
        flags |= FLAG_IDLE;
    if (job->request_cpus > 0 && usage->cpu_percent > 100 * OVER_CPU_FACTOR * job->request_cpus)
        flags |= FLAG_OVER_CPU;
    if (job->request_memory_bytes > 0 && usage->memory_peak_bytes > job->request_memory_bytes)
        flags |= FLAG_OVER_MEMORY;
    if (job->forks_per_second >= MANY_FORKS_PER_SECOND)
        flags |= FLAG_FORKING;
    /* On cgroup v1, a frozen process is in state D. */
    if ((job->blocked_usec >= BLOCKED_USEC && !family_is(family, "suspended")) ||
        family->stuck_processes > 0)
        flags |= FLAG_BLOCKED;
    if (family_is(family, "suspended"))
        flags |= FLAG_SUSPENDED;
    return flags;
}

unsigned job_flags_parse(const char *text)
{
    AUTO_FREE char *copy = must(strdup(text));
    unsigned flags = 0;

    for (char *rest = copy, *name; (name = strsep(&rest, ","));) {
        size_t i = 0;

        while (i < ARRAY_LENGTH(flag_names) && !parse_is_word(name, flag_names[i].name))
            i++;
        if (i == ARRAY_LENGTH(flag_names))
            return 0;
        flags |= flag_names[i].flags;
    }
    return flags;
}

static void get_flags(const struct row *row, struct value *value)
{
    unsigned flags = job_flags(row->item);
    char *end = value->buffer;

    for (size_t i = 0; i < N_FLAGS; i++)
        if (flags & flag_names[i].flags)
            end = stpcpy(stpcpy(end, end > value->buffer ? "," : ""), flag_names[i].name);
    value->known = flags != 0;
}

static json_t *flags_to_json(const struct row *row)
{
    json_t *names = must(json_array());
    unsigned flags = job_flags(row->item);

    for (size_t i = 0; i < N_FLAGS; i++)
        if (flags & flag_names[i].flags)
            json_push(names, json_string(flag_names[i].name));
    return names;
}

static void set_percent(struct value *value, double part, double whole)
{
    value->known = whole > 0;
    value->real = whole > 0 ? 100 * part / whole : 0;
}

static void get_cpu_efficiency(const struct row *row, struct value *value)
{
    const procd_family *family = row->item;

    set_percent(value, (double)(row->usage->cpu_user_usec + row->usage->cpu_system_usec),
                job_request_cpus(family) * (double)family->age_usec);
}

static void get_memory_efficiency(const struct row *row, struct value *value)
{
    set_percent(value, (double)row->usage->memory_peak_bytes,
                (double)job_request_memory(row->item));
}

static void get_limits_hit(const struct row *row, struct value *value)
{
    const procd_family *family = row->item;
    bool lacked_memory = family->last_oom || row->usage->oom_kills > 0;
    bool lacked_cpu = row->usage->throttled_usec > 0;

    for (size_t i = 0; i < family->n_cgroups; i++) {
        lacked_memory |= family->cgroups[i]->usage->oom_kills > 0;
        lacked_cpu |= family->cgroups[i]->usage->throttled_usec > 0;
    }
    if (lacked_memory)
        value_add_phrase(value, "memory");
    if (lacked_cpu)
        value_add_phrase(value, "cpu");
}

static void get_nothing(const struct row *row, struct value *value)
{
    (void)row;
    (void)value;
}

#define JOB(member, kind) \
    .key = #member, .type = VALUE_##kind, .part = PART_JOB, .offset = offsetof(procd_job, member)
#define COMPUTED(json_key, function, kind) \
    .key = (json_key), .type = VALUE_##kind, .part = PART_JOB, .get = (function)

/* clang-format off */
const struct column job_columns[] = {
    {"CMD", JOB(command_line, TEXT), .help = "the job's command line",
     .flags = COLUMN_SHRINKS | COLUMN_OPTIONAL | COLUMN_YIELDS},
    {"WCHAN", COMPUTED("wait_channel", get_nothing, TEXT),
     .help = "in a tree, where in the kernel a process sleeps",
     .flags = COLUMN_SHRINKS | COLUMN_OPTIONAL | COLUMN_SPARE | COLUMN_BLANK},
    {"NESTED", JOB(nested, FLAG), .help = "whether the job lies inside another"},
    {"REQ-CPU", JOB(request_cpus, CORES), .help = "cores requested", .flags = COLUMN_OPTIONAL},
    {"REQ-MEM", JOB(request_memory_bytes, BYTES), .help = "memory requested",
     .flags = COLUMN_OPTIONAL},
    {"REQ-GPU", JOB(request_gpus, COUNT), .help = "GPUs requested",
     .flags = COLUMN_OPTIONAL | COLUMN_SPARE},
    {"%CPU-EFF", COMPUTED("cpu_efficiency_percent", get_cpu_efficiency, PERCENT),
     .help = "CPU time, of what the requested cores could have given",
     .flags = COLUMN_OPTIONAL | COLUMN_YIELDS},
    {"%MEM-EFF", COMPUTED("memory_efficiency_percent", get_memory_efficiency, PERCENT),
     .help = "peak memory, of what was requested", .flags = COLUMN_OPTIONAL | COLUMN_YIELDS},
    {"READ/S", JOB(read_bytes_per_second, BYTES), .help = "bytes now read in a second",
     .flags = COLUMN_SPARE},
    {"WRITE/S", JOB(write_bytes_per_second, BYTES), .help = "bytes now written in a second",
     .flags = COLUMN_SPARE},
    {"FORKS/S", JOB(forks_per_second, COUNT), .help = "processes now started in a second",
     .flags = COLUMN_SPARE},
    {"IDLE-FOR", JOB(idle_usec, DURATION), .help = "how long it has used less than 5% of a core"},
    {"D-FOR", JOB(blocked_usec, DURATION),
     .help = "the longest that a process has now been in state D"},
    {"D-TIME", JOB(blocked_total_usec, DURATION),
     .help = "time in which any process was in state D"},
    {"PEAK-AGE", JOB(memory_peak_age_usec, DURATION), .help = "its age when its memory peaked"},
    {"FLAGS", COMPUTED("flags", get_flags, TEXT), .to_json = flags_to_json,
     .help = "idle, over-cpu, over-memory, forking, blocked or suspended", .flags = COLUMN_BLANK},
    {"LIMITS-HIT", COMPUTED("limits_hit", get_limits_hit, TEXT), .help = "memory or cpu"},
    {"KILLED-BY", JOB(killed_by, TEXT), .help = "who ordered its end", .flags = COLUMN_SHRINKS},
    {"LEFTOVERS", JOB(leftovers, COUNT), .help = "processes killed after its root had ended"},
    {"LEFT-NAMES", JOB(leftover_commands, TEXT), .help = "the names of the first five of those",
     .flags = COLUMN_SHRINKS},
};
/* clang-format on */
