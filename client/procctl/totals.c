#include "totals.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "job-columns.h"
#include "listings.h"
#include "util.h"

struct total {
    const char *user;
    int64_t jobs, processes, blocked_processes;
    double request_cpus, cpu_cores;
    int64_t cpu_usec, request_memory_bytes, memory_bytes, request_gpus;
    int64_t read_bytes_per_second, write_bytes_per_second, forks_per_second;
    int64_t idle_jobs, over_request_jobs, forking_jobs, blocked_jobs;
};

#define TOTAL(member, kind) \
    .key = #member, .type = VALUE_##kind, .offset = offsetof(struct total, member)
#define METRIC(member, kind) TOTAL(member, kind), .metric = #member

/* clang-format off */
static const struct column columns[] = {
    {"USER", TOTAL(user, TEXT), .help = "the user", .flags = COLUMN_SHRINKS},
    {"JOBS", METRIC(jobs, COUNT), .help = "running jobs"},
    {"REQ-CPU", METRIC(request_cpus, CORES), .help = "cores that they have requested"},
    {"CORES", METRIC(cpu_cores, CORES), .help = "cores that they are using"},
    {"TIME", TOTAL(cpu_usec, DURATION), .help = "their CPU time"},
    {"REQ-MEM", METRIC(request_memory_bytes, BYTES), .help = "memory that they have requested"},
    {"MEM", METRIC(memory_bytes, BYTES), .help = "memory that they are using"},
    {"REQ-GPU", METRIC(request_gpus, COUNT), .help = "GPUs that they have requested",
     .flags = COLUMN_SPARE},
    {"PROCS", METRIC(processes, COUNT), .help = "their processes"},
    {"IN-D", METRIC(blocked_processes, COUNT), .help = "their processes in state D"},
    {"READ/S", METRIC(read_bytes_per_second, BYTES), .help = "bytes that they read in a second",
     .flags = COLUMN_SPARE},
    {"WRITE/S", METRIC(write_bytes_per_second, BYTES), .help = "bytes that they write in a second",
     .flags = COLUMN_SPARE},
    {"FORKS/S", METRIC(forks_per_second, COUNT), .help = "processes that they start in a second",
     .flags = COLUMN_SPARE},
    {"IDLE", METRIC(idle_jobs, COUNT), .help = "jobs flagged as idle"},
    {"OVER", METRIC(over_request_jobs, COUNT), .help = "jobs flagged as over their request"},
    {"FORKING", METRIC(forking_jobs, COUNT), .help = "jobs flagged as forking"},
    {"BLOCKED", METRIC(blocked_jobs, COUNT), .help = "jobs flagged as blocked"},
};
/* clang-format on */

const struct listing totals_listing = {{{columns, ARRAY_LENGTH(columns)}}, "cores", "mem"};

static void total_add(struct total *total, const procd_family *family)
{
    const procd_usage *usage = family->usage;
    const procd_job *job = family->job;
    unsigned flags = job_flags(family);

    total->jobs++;
    total->processes += usage->processes;
    total->blocked_processes += MAX(usage->blocked_processes, 0);
    total->request_cpus += MAX(job->request_cpus, 0);
    total->cpu_cores += usage->cpu_percent / 100;
    total->cpu_usec += usage->cpu_user_usec + usage->cpu_system_usec;
    total->request_memory_bytes += MAX(job->request_memory_bytes, 0);
    total->memory_bytes += usage->memory_bytes;
    total->request_gpus += MAX(job->request_gpus, 0);
    total->read_bytes_per_second += MAX(job->read_bytes_per_second, 0);
    total->write_bytes_per_second += MAX(job->write_bytes_per_second, 0);
    total->forks_per_second += MAX(job->forks_per_second, 0);
    total->idle_jobs += (flags & FLAG_IDLE) != 0;
    total->over_request_jobs += (flags & (FLAG_OVER_CPU | FLAG_OVER_MEMORY)) != 0;
    total->forking_jobs += (flags & FLAG_FORKING) != 0;
    total->blocked_jobs += (flags & FLAG_BLOCKED) != 0;
}

struct totals totals_new(const struct row *jobs, size_t count, bool by_user)
{
    struct totals totals = {array_new(count + 1, sizeof(struct row)), !by_user,
                            array_new(count + 1, sizeof(struct total))};
    AUTO_FREE struct row *sorted =
        memcpy(array_new(count, sizeof(*jobs)), jobs, count * sizeof(*jobs));

    rows_sort(sorted, count, &(struct order){.column = listing_find(&family_listing, "user")});
    for (size_t i = 0; i < count; i++) {
        const char *user = family_user(sorted[i].item) ? family_user(sorted[i].item) : "unknown";

        if (by_user && (!totals.count || strcmp(totals.items[totals.count - 1].user, user) != 0))
            totals.items[totals.count++].user = user;
        total_add(&totals.items[totals.count - 1], sorted[i].item);
    }
    for (size_t i = 0; i < totals.count; i++) {
        struct total *total = &totals.items[i];

        total->cpu_cores = (double)(int64_t)(total->cpu_cores * 100 + 0.5) / 100;
        totals.rows[i] = (struct row){&totals_listing, .item = total};
    }
    return totals;
}

void totals_deinit(struct totals *totals)
{
    free(totals->rows);
    free(totals->items);
}
