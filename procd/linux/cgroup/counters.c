/* The counters of a cgroup. A file that the kernel lacks makes only its own figures unknown. */
#include "procd/linux/cgroup/node.h"

#include <string.h>

#define NSEC_PER_USEC 1000

void cgroups_counters_init(struct cgroups_counters *counters)
{
    /* Every field is an int64_t, and CGROUPS_UNKNOWN has all bits set. */
    memset(counters, 0xff, sizeof *counters);
}

static void counter_rebase(int64_t *counter, int64_t baseline)
{
    if (*counter > 0 && baseline > 0)
        *counter = *counter > baseline ? *counter - baseline : 0;
}

void cgroups_counters_rebase(struct cgroups_counters *counters,
                             const struct cgroups_counters *baseline)
{
    counter_rebase(&counters->cpu_user_usec, baseline->cpu_user_usec);
    counter_rebase(&counters->cpu_system_usec, baseline->cpu_system_usec);
    counter_rebase(&counters->io_read_bytes, baseline->io_read_bytes);
    counter_rebase(&counters->io_write_bytes, baseline->io_write_bytes);
    counter_rebase(&counters->io_reads, baseline->io_reads);
    counter_rebase(&counters->io_writes, baseline->io_writes);
    counter_rebase(&counters->io_wait_usec, baseline->io_wait_usec);
    counter_rebase(&counters->throttled_usec, baseline->throttled_usec);
    counter_rebase(&counters->cpu_pressure_usec, baseline->cpu_pressure_usec);
    counter_rebase(&counters->memory_pressure_usec, baseline->memory_pressure_usec);
    counter_rebase(&counters->io_pressure_usec, baseline->io_pressure_usec);

    /* A peak that could not be reset says nothing until the new job has passed it. */
    if (counters->kernel_peak_bytes <= baseline->kernel_peak_bytes &&
        baseline->kernel_peak_bytes > 0)
        counters->kernel_peak_bytes = CGROUPS_UNKNOWN;
}

static int64_t usec_from_nsec(int64_t nsec)
{
    return nsec < 0 ? CGROUPS_UNKNOWN : nsec / NSEC_PER_USEC;
}

/* The total is exact. Its two parts are sampled by the tick, and give only their ratio. */
static void counters_split_cpu(struct cgroups_counters *counters, int64_t total, int64_t user,
                               int64_t system)
{
    if (total < 0)
        return;
    double share = system <= 0 ? 0
                   : user <= 0 ? 1
                               : (double)system / ((double)user + (double)system);
    counters->cpu_system_usec = share < 1 ? (int64_t)(share * (double)total) : total;
    counters->cpu_user_usec = total - counters->cpu_system_usec;
}

/* The kernel counts shared memory as cache. */
static void counters_split_cache(struct cgroups_counters *counters, int64_t cache, int64_t shared)
{
    counters->shared_bytes = shared;
    counters->cache_bytes = cache;
    counter_rebase(&counters->cache_bytes, shared);
}

static int64_t node_pressure(const struct node *node, const char *file)
{
    char *text = node_read(node, file);
    int64_t total = CGROUPS_UNKNOWN;

    if (text && strncmp(text, "some ", strlen("some ")) == 0) {
        *strchrnul(text, '\n') = '\0';
        total = cgroups_parse_sum(text, "total=");
    }
    free(text);
    return total;
}

static void counters_read_v2_cpu(const struct node *node, struct cgroups_counters *counters)
{
    char *text = node_read(node, "cpu.stat");
    if (text) {
        counters_split_cpu(counters, cgroups_parse_key(text, "usage_usec"),
                           cgroups_parse_key(text, "user_usec"),
                           cgroups_parse_key(text, "system_usec"));
        counters->throttled_usec = cgroups_parse_key(text, "throttled_usec");
        free(text);
    }
}

static void counters_read_v2(const struct node *node, struct cgroups_counters *counters)
{
    char *text;

    if ((text = node_read(node, "memory.stat"))) {
        counters->anon_bytes = cgroups_parse_key(text, "anon");
        counters->mapped_bytes = cgroups_parse_key(text, "file_mapped");
        counters_split_cache(counters, cgroups_parse_key(text, "file"),
                             cgroups_parse_key(text, "shmem"));
        free(text);
    }
    counters->swap_bytes = node_number(node, "memory.swap.current");
    counters->kernel_peak_bytes = node_memory_peak(node);
    if ((text = node_read(node, "io.stat"))) {
        counters->io_read_bytes = cgroups_parse_sum(text, "rbytes=");
        counters->io_write_bytes = cgroups_parse_sum(text, "wbytes=");
        counters->io_reads = cgroups_parse_sum(text, "rios=");
        counters->io_writes = cgroups_parse_sum(text, "wios=");
        free(text);
    }
    counters->cpu_pressure_usec = node_pressure(node, "cpu.pressure");
    counters->memory_pressure_usec = node_pressure(node, "memory.pressure");
    counters->io_pressure_usec = node_pressure(node, "io.pressure");
}

static void counters_read_v1_cpuacct(const struct node *node, struct cgroups_counters *counters)
{
    char *text = node_read(node, "cpuacct.stat");
    counters_split_cpu(counters, usec_from_nsec(node_number(node, "cpuacct.usage")),
                       text ? cgroups_parse_key(text, "user") : 0,
                       text ? cgroups_parse_key(text, "system") : 0);
    free(text);
}

static void counters_read_v1_memory(const struct node *node, struct cgroups_counters *counters)
{
    char *text = node_read(node, "memory.stat");
    if (text) {
        counters->anon_bytes = cgroups_parse_key(text, "total_rss");
        counters->mapped_bytes = cgroups_parse_key(text, "total_mapped_file");
        counters->swap_bytes = cgroups_parse_key(text, "total_swap");
        counters_split_cache(counters, cgroups_parse_key(text, "total_cache"),
                             cgroups_parse_key(text, "total_shmem"));
        free(text);
    }
    counters->kernel_peak_bytes = node_memory_peak(node);
}

/* Old kernels have only the files that leave out the cgroups beneath. */
static void node_read_v1_io(const struct node *node, const char *recursive, const char *flat,
                            int64_t *reads, int64_t *writes)
{
    char *text = node_read(node, recursive);
    if (text || (text = node_read(node, flat))) {
        *reads = cgroups_parse_sum(text, "Read ");
        *writes = cgroups_parse_sum(text, "Write ");
    }
    free(text);
}

static void counters_read_v1_blkio(const struct node *node, struct cgroups_counters *counters)
{
    node_read_v1_io(node, "blkio.throttle.io_service_bytes_recursive",
                    "blkio.throttle.io_service_bytes", &counters->io_read_bytes,
                    &counters->io_write_bytes);
    node_read_v1_io(node, "blkio.throttle.io_serviced_recursive", "blkio.throttle.io_serviced",
                    &counters->io_reads, &counters->io_writes);
    counters->io_wait_usec = usec_from_nsec(node_key(node, "blkio.io_wait_time", "Total"));
}

int64_t node_memory_peak(const struct node *node)
{
    return node_number(node,
                       node->hierarchy->version == 2 ? "memory.peak" : "memory.max_usage_in_bytes");
}

static void nodes_read_cpu(const struct nodes *nodes, struct cgroups_counters *counters)
{
    cgroups_counters_init(counters);
    for (unsigned i = 0; i < nodes->count && counters->cpu_user_usec < 0; i++) {
        if (nodes->at[i].hierarchy->version == 2)
            counters_read_v2_cpu(&nodes->at[i], counters);
        else if (node_serves(&nodes->at[i], CGROUPS_CPUACCT))
            counters_read_v1_cpuacct(&nodes->at[i], counters);
    }
}

int64_t cgroups_cpu_usec(const struct cgroups_layout *layout, const struct cgroups_group *group)
{
    struct cgroups_counters counters;
    struct nodes nodes;

    nodes_init(&nodes, layout, group);
    nodes_read_cpu(&nodes, &counters);
    return counters.cpu_user_usec < 0 ? CGROUPS_UNKNOWN
                                      : counters.cpu_user_usec + counters.cpu_system_usec;
}

void nodes_read_counters(const struct nodes *nodes, struct cgroups_counters *counters)
{
    nodes_read_cpu(nodes, counters);
    for (unsigned i = 0; i < nodes->count; i++) {
        const struct node *node = &nodes->at[i];
        if (node->hierarchy->version == 2) {
            counters_read_v2(node, counters);
            continue;
        }
        if (node_serves(node, CGROUPS_CPU))
            counters->throttled_usec = usec_from_nsec(node_key(node, "cpu.stat", "throttled_time"));
        if (node_serves(node, CGROUPS_MEMORY))
            counters_read_v1_memory(node, counters);
        if (node_serves(node, CGROUPS_IO))
            counters_read_v1_blkio(node, counters);
    }
}
