/* Reading and setting limits, and the rule that no move leaves one behind. */
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define CPU_PERIOD_USEC 100000
#define CPU_QUOTA_MIN_USEC 1000
/* The kernel has no more pids than this, so a limit as high binds nobody. */
#define PIDS_CEILING ((1 << 22) - 1)
#define VALUE_MAX 48

static int64_t limit_or_none(int64_t value)
{
    return value < 0 || value == CGROUPS_UNLIMITED ? 0 : value;
}

int64_t node_memory_limit(const struct node *node)
{
    bool v2 = node->hierarchy->version == 2;
    return limit_or_none(node_number(node, v2 ? "memory.max" : "memory.limit_in_bytes"));
}

static int64_t node_cpu_limit(const struct node *node)
{
    if (node->hierarchy->version == 1) {
        int64_t quota = limit_or_none(node_number(node, "cpu.cfs_quota_us"));
        return quota ? cgroups_cpu_rate(quota, node_number(node, "cpu.cfs_period_us")) : 0;
    }
    char *text = node_read(node, "cpu.max");
    int64_t rate = text ? cgroups_parse_cpu_max(text) : 0;
    free(text);
    return rate;
}

void nodes_read_limits(const struct nodes *nodes, struct cgroups_limits *limits)
{
    const struct node *memory = nodes_find(nodes, CGROUPS_MEMORY);
    const struct node *cpu = nodes_find(nodes, CGROUPS_CPU);
    const struct node *pids = nodes_find(nodes, CGROUPS_PIDS);

    *limits = (struct cgroups_limits){
        .memory_bytes = memory ? node_memory_limit(memory) : 0,
        .cpu_usec_per_sec = cpu ? node_cpu_limit(cpu) : 0,
        .pids = pids ? limit_or_none(node_number(pids, "pids.max")) : 0,
    };
}

static const char *value_format(char text[VALUE_MAX], int64_t value, const char *none)
{
    snprintf(text, VALUE_MAX, "%" PRId64, value);
    return value ? text : none;
}

/* Swap counts against the limit where the kernel accounts it; else a job would swap past it. */
static int node_limit_memory(const struct node *node, int64_t bytes)
{
    char text[VALUE_MAX], before[VALUE_MAX];

    if (node->hierarchy->version == 2) {
        node_set(node, "memory.swap.max", bytes ? "0" : "max");
        return node_set(node, "memory.max", value_format(text, bytes, "max"));
    }

    /* v1 insists at every step that the limit with swap is not the lower one. */
    const char *value = value_format(text, bytes, "-1");
    const char *old = value_format(before, node_memory_limit(node), "-1");
    node_set(node, "memory.memsw.limit_in_bytes", "-1");
    int result = node_set(node, "memory.limit_in_bytes", value);
    node_set(node, "memory.memsw.limit_in_bytes", result < 0 ? old : value);
    return result;
}

static int node_limit_cpu(const struct node *node, int64_t rate)
{
    /* A small share needs a long period, for the quota has a minimum. */
    const int64_t periods = USEC_PER_SEC / CPU_PERIOD_USEC;
    bool small = rate > 0 && rate / periods < CPU_QUOTA_MIN_USEC;
    char quota_text[VALUE_MAX], period_text[VALUE_MAX], both[2 * VALUE_MAX];
    const char *quota = value_format(quota_text, small ? rate : rate / periods,
                                     node->hierarchy->version == 2 ? "max" : "-1");
    const char *period = value_format(period_text, small ? USEC_PER_SEC : CPU_PERIOD_USEC, "");

    if (node->hierarchy->version == 2) {
        snprintf(both, sizeof both, "%s %s", quota, period);
        return node_set(node, "cpu.max", both);
    }
    /* In this order the step between is never above both the old share and the new. */
    int result = small ? node_set(node, "cpu.cfs_period_us", period) : 0;
    if (result == 0)
        result = node_set(node, "cpu.cfs_quota_us", quota);
    if (result == 0 && !small)
        result = node_set(node, "cpu.cfs_period_us", period);
    return result;
}

static int node_limit_pids(const struct node *node, int64_t count)
{
    char text[VALUE_MAX];
    return node_set(node, "pids.max",
                    value_format(text, count < PIDS_CEILING ? count : PIDS_CEILING, "max"));
}

/* Memory comes last: lowering it can kill, which no rollback undoes. */
static const struct limit_kind {
    unsigned controller;
    const char *what, *v1_file, *v2_file;
    int (*set)(const struct node *node, int64_t value);
} limit_kinds[] = {
    {CGROUPS_PIDS, "processes", "pids.max", "pids.max", node_limit_pids},
    {CGROUPS_CPU, "CPU", "cpu.cfs_quota_us", "cpu.max", node_limit_cpu},
    {CGROUPS_MEMORY, "memory", "memory.limit_in_bytes", "memory.max", node_limit_memory},
};
#define LIMIT_KINDS (sizeof limit_kinds / sizeof limit_kinds[0])

static int64_t limits_get(const struct cgroups_limits *limits, const struct limit_kind *kind)
{
    if (kind->controller == CGROUPS_MEMORY)
        return limits->memory_bytes;
    return kind->controller == CGROUPS_CPU ? limits->cpu_usec_per_sec : limits->pids;
}

static const char *limit_refusal(const struct limit_kind *kind, int error)
{
    if (kind->controller == CGROUPS_MEMORY && error == -EBUSY)
        return "the family uses more than that already";
    if (kind->controller == CGROUPS_CPU && error == -EINVAL)
        return "the kernel takes no less than 0.001 CPUs and, on cgroup v1, no more than an "
               "enclosing cgroup has and no less than an enclosed one";
    return strerror(-error);
}

static int limit_apply(const struct cgroups_layout *layout, const struct nodes *nodes,
                       const struct limit_kind *kind, int64_t value, struct cgroups_reason *reason)
{
    const struct node *node = nodes_find(nodes, kind->controller);

    if (!node || !node_has(node, node->hierarchy->version == 2 ? kind->v2_file : kind->v1_file)) {
        if (value == 0)
            return 0;
        return cgroups_fail(reason, -EOPNOTSUPP, "cannot limit %s without the %s controller: %s",
                            kind->what, cgroups_controller_name(kind->controller, 2),
                            layout->lacking.text[0] ? layout->lacking.text
                                                    : "the cgroup does not have it");
    }
    int result = kind->set(node, value);
    if (result < 0)
        cgroups_fail(reason, result, "cannot limit %s: %s", kind->what,
                     limit_refusal(kind, result));
    return result;
}

int cgroups_limit(const struct cgroups_layout *layout, const struct cgroups_group *group,
                  const struct cgroups_limits *limits, struct cgroups_reason *reason)
{
    struct cgroups_limits before;
    struct cgroups_reason ignored;
    struct nodes nodes;

    if (limits->memory_bytes < 0 && limits->cpu_usec_per_sec < 0 && limits->pids < 0)
        return 0;
    nodes_init(&nodes, layout, group);
    nodes_read_limits(&nodes, &before);
    for (size_t i = 0; i < LIMIT_KINDS; i++) {
        int64_t value = limits_get(limits, &limit_kinds[i]);
        int result = value < 0 ? 0 : limit_apply(layout, &nodes, &limit_kinds[i], value, reason);
        if (result == 0)
            continue;
        do {
            const struct limit_kind *kind = &limit_kinds[i];
            if (limits_get(limits, kind) >= 0)
                limit_apply(layout, &nodes, kind, limits_get(&before, kind), &ignored);
        } while (i-- > 0);
        return result;
    }
    return 0;
}

static bool text_is_ceiling(const char *text)
{
    return cgroups_parse_number(text) != CGROUPS_UNLIMITED;
}

static bool text_is_pids_ceiling(const char *text)
{
    return cgroups_parse_number(text) < PIDS_CEILING;
}

static bool text_is_set(const char *text)
{
    return text[strspn(text, " \n")] != '\0';
}

static bool text_is_true(const char *text)
{
    return cgroups_parse_number(text) > 0;
}

/* Whatever holds a process back in a hierarchy that we move it in. */
static const struct {
    int version;
    unsigned controller;
    const char *file;
    bool (*binds)(const char *text);
} restraints[] = {
    {2, 0, "memory.max", text_is_ceiling},
    {2, 0, "memory.high", text_is_ceiling},
    {2, 0, "memory.swap.max", text_is_ceiling},
    {2, 0, "cpu.max", text_is_ceiling},
    {2, 0, "pids.max", text_is_pids_ceiling},
    {2, 0, "io.max", text_is_set},
    {2, 0, "cpuset.cpus", text_is_set},
    {2, 0, "cpuset.mems", text_is_set},
    {2, 0, "cgroup.freeze", text_is_true},
    {1, CGROUPS_MEMORY, "memory.limit_in_bytes", text_is_ceiling},
    {1, CGROUPS_MEMORY, "memory.memsw.limit_in_bytes", text_is_ceiling},
    {1, CGROUPS_CPU, "cpu.cfs_quota_us", text_is_ceiling},
    {1, CGROUPS_PIDS, "pids.max", text_is_pids_ceiling},
    {1, CGROUPS_IO, "blkio.throttle.read_bps_device", text_is_set},
    {1, CGROUPS_IO, "blkio.throttle.write_bps_device", text_is_set},
    {1, CGROUPS_IO, "blkio.throttle.read_iops_device", text_is_set},
    {1, CGROUPS_IO, "blkio.throttle.write_iops_device", text_is_set},
    {1, CGROUPS_FREEZER, "freezer.self_freezing", text_is_true},
};

static const char *node_find_restraint(const struct node *node)
{
    for (size_t i = 0; i < sizeof restraints / sizeof restraints[0]; i++) {
        if (restraints[i].version != node->hierarchy->version ||
            !node_serves(node, restraints[i].controller))
            continue;
        /* A limit that we may not read is taken to be there. */
        char *text = node_read(node, restraints[i].file);
        bool binds = text ? restraints[i].binds(text) : errno != ENOENT;
        free(text);
        if (binds)
            return restraints[i].file;
    }
    return NULL;
}

int node_check_departure(const struct node *from, const struct node *to,
                         struct cgroups_reason *reason)
{
    for (struct node left = *from; !cgroups_path_within(to->path, left.path); node_ascend(&left)) {
        const char *file = node_find_restraint(&left);
        if (file)
            return cgroups_fail(
                reason, -EPERM,
                "the process is under the limit %s of cgroup %s, and would leave it", file,
                left.path);
    }
    return 0;
}
