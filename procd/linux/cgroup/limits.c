/* Reading and setting limits, and the rule that no move leaves one behind. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "procd/linux/cgroup/dir.h"

enum {
    CPU_PERIOD = 100 * MSEC,
    MIN_CPU_QUOTA = MSEC,
    /* The kernel has no more pids than this, so a limit as high binds nobody. */
    MAX_PIDS = (1 << 22) - 1,
};

typedef struct {
    unsigned controller;
    size_t offset;
    const char *what, *v1_file, *v2_file;
    int (*set)(const Dir *dir, int64_t value);
} LimitKind;

static int64_t limit_or_none(int64_t value)
{
    return value < 0 || value == CGROUP_UNLIMITED ? 0 : value;
}

int64_t dir_memory_limit(const Dir *dir)
{
    return limit_or_none(
        dir_number(dir, dir->hierarchy->version == 2 ? "memory.max" : "memory.limit_in_bytes"));
}

static int64_t read_cpu_limit(const Dir *dir)
{
    bool v2 = dir->hierarchy->version == 2;
    const char *text = dir_read(dir, v2 ? "cpu.max" : "cpu.cfs_quota_us");
    int64_t quota = limit_or_none(cgroups_parse_number(text));

    if (quota == 0 || quota > INT64_MAX / SEC)
        return 0;

    const char *space = strchr(text, ' ');
    int64_t period =
        v2 ? cgroups_parse_number(space ? space + 1 : NULL) : dir_number(dir, "cpu.cfs_period_us");

    return period > 0 ? quota * SEC / period : 0;
}

Limits dirs_read_limits(const Dirs *dirs)
{
    const Dir *memory = dirs_find(dirs, CGROUP_MEMORY), *cpu = dirs_find(dirs, CGROUP_CPU);
    const Dir *pids = dirs_find(dirs, CGROUP_PIDS);

    return (Limits){.memory = memory ? dir_memory_limit(memory) : 0,
                    .cpu_rate = cpu ? read_cpu_limit(cpu) : 0,
                    .pids = pids ? limit_or_none(dir_number(pids, "pids.max")) : 0};
}

/* Writes the number, or for 0, the word that means no limit in this file. */
static int set_value(const Dir *dir, const char *file, int64_t value, const char *none)
{
    CLEANUP(freep) char *number = xasprintf("%" PRId64, value);

#ifdef HAVE_LIBCGROUP
    if (dir->hierarchy->version == 1)
        return libcgroup_set(dir, file, value ? number : none);
#endif
    return dir_write(dir, file, value ? number : none);
}

/* Swap counts against the limit where the kernel accounts it; else a job would swap past it. */
static int limit_memory(const Dir *dir, int64_t bytes)
{
    if (dir->hierarchy->version == 2) {
        dir_write(dir, "memory.swap.max", bytes ? "0" : "max");
        return set_value(dir, "memory.max", bytes, "max");
    }
    /* v1 insists at every step that the limit with swap is not the lower one. */
    set_value(dir, "memory.memsw.limit_in_bytes", 0, "-1");

    int status = set_value(dir, "memory.limit_in_bytes", bytes, "-1");

    set_value(dir, "memory.memsw.limit_in_bytes", dir_memory_limit(dir), "-1");
    return status;
}

static int limit_cpu(const Dir *dir, int64_t rate)
{
    /* A small share needs a long period, for the quota has a minimum. */
    bool small = rate > 0 && rate / (SEC / CPU_PERIOD) < MIN_CPU_QUOTA;
    int64_t period = small ? SEC : CPU_PERIOD, quota = rate / (SEC / period);

    if (dir->hierarchy->version == 2) {
        CLEANUP(freep)
        char *text = quota ? xasprintf("%" PRId64 " %" PRId64, quota, period)
                           : xasprintf("max %" PRId64, period);

        return dir_write(dir, "cpu.max", text);
    }

    /* In this order the step between is never above both the old share and the new. */
    int status = small ? set_value(dir, "cpu.cfs_period_us", period, "") : 0;

    if (status == 0)
        status = set_value(dir, "cpu.cfs_quota_us", quota, "-1");
    return status == 0 && !small ? set_value(dir, "cpu.cfs_period_us", period, "") : status;
}

static int limit_pids(const Dir *dir, int64_t count)
{
    return set_value(dir, "pids.max", MIN(count, MAX_PIDS), "max");
}

/* Memory comes last: lowering it can kill, which no rollback undoes. */
static const LimitKind KINDS[] = {
    {CGROUP_PIDS, offsetof(Limits, pids), "processes", "pids.max", "pids.max", limit_pids},
    {CGROUP_CPU, offsetof(Limits, cpu_rate), "CPU", "cpu.cfs_quota_us", "cpu.max", limit_cpu},
    {CGROUP_MEMORY, offsetof(Limits, memory), "memory", "memory.limit_in_bytes", "memory.max",
     limit_memory},
};

static int64_t limit_of(const Limits *limits, const LimitKind *kind)
{
    return *(const int64_t *)(const void *)((const char *)limits + kind->offset);
}

static const char *explain_refusal(const LimitKind *kind, int status)
{
    if (kind->controller == CGROUP_MEMORY && status == -EBUSY)
        return "the family uses more than that already";
    if (kind->controller == CGROUP_CPU && status == -EINVAL)
        return "the kernel takes no less than 0.001 CPUs and, on cgroup v1, no more than an "
               "enclosing cgroup has and no less than an enclosed one";
    return strerror(-status);
}

static int apply(const Dirs *dirs, const LimitKind *kind, int64_t value, const char *lacking,
                 CgroupError *error)
{
    const Dir *dir = dirs_find(dirs, kind->controller);

    if (dir && dir_has(dir, dir->hierarchy->version == 2 ? kind->v2_file : kind->v1_file)) {
        int status = kind->set(dir, value);

        return status == 0 ? 0
                           : cgroups_fail(error, status, "cannot limit %s: %s", kind->what,
                                          explain_refusal(kind, status));
    }
    if (value == 0)
        return 0;
    return cgroups_fail(error, -EOPNOTSUPP, "cannot limit %s without the %s controller: %s",
                        kind->what, cgroups_controller_name(kind->controller, 2),
                        *lacking ? lacking : "the cgroup does not have it");
}

int cgroups_limit(const CgroupRef *cgroup, Limits limits, CgroupError *error)
{
    CgroupError ignored;
    Dirs dirs;
    int status = 0;
    size_t tried = 0;

    if (limits.memory == UNKNOWN && limits.cpu_rate == UNKNOWN && limits.pids == UNKNOWN)
        return 0;
    dirs_init(&dirs, cgroup);

    Limits before = dirs_read_limits(&dirs);

    for (; status == 0 && tried < ARRAY_SIZE(KINDS); tried++)
        if (limit_of(&limits, &KINDS[tried]) != UNKNOWN)
            status = apply(&dirs, &KINDS[tried], limit_of(&limits, &KINDS[tried]),
                           cgroup->layout->lacking.text, error);
    while (status < 0 && tried-- > 0)
        if (limit_of(&limits, &KINDS[tried]) != UNKNOWN)
            apply(&dirs, &KINDS[tried], limit_of(&before, &KINDS[tried]), "", &ignored);
    return status;
}

static bool is_finite(const char *text)
{
    return cgroups_parse_number(text) != CGROUP_UNLIMITED;
}

static bool is_below_max_pids(const char *text)
{
    return cgroups_parse_number(text) < MAX_PIDS;
}

static bool is_set(const char *text)
{
    return text[strspn(text, " \n")] != '\0';
}

static bool is_true(const char *text)
{
    return cgroups_parse_number(text) > 0;
}

/* Whatever holds a process back in a hierarchy that we move it in. */
static const struct {
    int version;
    unsigned controller;
    const char *file;
    bool (*binds)(const char *text);
} LIMIT_FILES[] = {
    {2, 0, "memory.max", is_finite},
    {2, 0, "memory.high", is_finite},
    {2, 0, "memory.swap.max", is_finite},
    {2, 0, "cpu.max", is_finite},
    {2, 0, "pids.max", is_below_max_pids},
    {2, 0, "io.max", is_set},
    {2, 0, "cpuset.cpus", is_set},
    {2, 0, "cpuset.mems", is_set},
    {2, 0, "cgroup.freeze", is_true},
    {1, CGROUP_MEMORY, "memory.limit_in_bytes", is_finite},
    {1, CGROUP_MEMORY, "memory.memsw.limit_in_bytes", is_finite},
    {1, CGROUP_CPU, "cpu.cfs_quota_us", is_finite},
    {1, CGROUP_PIDS, "pids.max", is_below_max_pids},
    {1, CGROUP_IO, "blkio.throttle.read_bps_device", is_set},
    {1, CGROUP_IO, "blkio.throttle.write_bps_device", is_set},
    {1, CGROUP_IO, "blkio.throttle.read_iops_device", is_set},
    {1, CGROUP_IO, "blkio.throttle.write_iops_device", is_set},
    {1, CGROUP_FREEZER, "freezer.self_freezing", is_true},
};

int dir_check_departure(const Dir *from, const Dir *to, CgroupError *error)
{
    for (Dir left = *from; !cgroups_path_within(to->path, left.path); left = dir_parent(&left))
        for (size_t i = 0; i < ARRAY_SIZE(LIMIT_FILES); i++) {
            if (LIMIT_FILES[i].version != left.hierarchy->version ||
                !dir_serves(&left, LIMIT_FILES[i].controller))
                continue;

            const char *text = dir_read(&left, LIMIT_FILES[i].file);

            /* A limit that we may not read is taken to be there. */
            if (text ? LIMIT_FILES[i].binds(text) : errno != ENOENT)
                return cgroups_fail(
                    error, -EPERM,
                    "the process is under the limit %s of cgroup %s, and would leave it",
                    LIMIT_FILES[i].file, left.path);
        }
    return 0;
}
