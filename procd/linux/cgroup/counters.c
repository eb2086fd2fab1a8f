/* The counters of a cgroup. A file that the kernel lacks makes only its own figures unknown. */
#include <stdio.h>
#include <string.h>

#include "procd/linux/cgroup/dir.h"

static int64_t usec_from_nsec(int64_t nsec)
{
    return nsec < 0 ? UNKNOWN : nsec / 1000;
}

/* The total is exact. Its two parts are sampled by the tick, and give only their ratio. */
static void read_cpu(const Dirs *dirs, Usage *usage)
{
    DIRS_FOREACH (dirs, dir) {
        if (usage->cpu_user != UNKNOWN || !dir_serves(dir, CGROUP_CPUACCT))
            continue;

        bool v2 = dir->hierarchy->version == 2;
        const char *text = dir_read(dir, v2 ? "cpu.stat" : "cpuacct.stat");
        Cpu shares = {MAX(cgroups_parse_key(text, v2 ? "user_usec" : "user"), 0),
                      cgroups_parse_key(text, v2 ? "system_usec" : "system")};

        usage->throttled = cgroups_parse_key(text, "throttled_usec");

        int64_t total = v2 ? cgroups_parse_key(text, "usage_usec")
                           : usec_from_nsec(dir_number(dir, "cpuacct.usage"));

        if (total != UNKNOWN) {
            usage->cpu_system = cpu_split(total, shares).system;
            usage->cpu_user = total - usage->cpu_system;
        }
    }
}

int64_t cgroups_cpu_time(const CgroupRef *cgroup)
{
    Usage usage = usage_unknown();
    Dirs dirs;

    dirs_init(&dirs, cgroup);
    read_cpu(&dirs, &usage);
    return usage.cpu_user == UNKNOWN ? UNKNOWN : usage.cpu_user + usage.cpu_system;
}

int64_t dir_memory_peak(const Dir *dir)
{
    return dir_number(dir,
                      dir->hierarchy->version == 2 ? "memory.peak" : "memory.max_usage_in_bytes");
}

/* Before Linux 5.2, memory.events itself left out the cgroups beneath. */
int64_t dir_oom_count(const Dir *dir, const char *key)
{
    if (dir->hierarchy->version == 1)
        return dir_key(dir, "memory.oom_control", key);
    return dir_key(
        dir, dir_has(dir, "memory.events.local") ? "memory.events.local" : "memory.events", key);
}

static void add_oom_kills(const Dir *dir, void *data)
{
    int64_t *sum = data, kills = dir_oom_count(dir, "oom_kill");

    if (kills != UNKNOWN)
        *sum = MAX(*sum, 0) + kills;
}

/* The kernel counts shared memory as cache. hugetlb pages are in none of these figures. */
static void read_memory(const Dir *dir, Usage *usage)
{
    bool v2 = dir->hierarchy->version == 2;
    const char *text = dir_read(dir, "memory.stat");
    int64_t shared = MAX(cgroups_parse_key(text, v2 ? "shmem" : "total_shmem"), 0);
    int64_t mapped = MAX(cgroups_parse_key(text, v2 ? "file_mapped" : "total_mapped_file"), 0);
    int64_t cache = cgroups_parse_key(text, v2 ? "file" : "total_cache");

    usage->resident = cgroups_parse_key(text, v2 ? "anon" : "total_rss");
    if (usage->resident != UNKNOWN) {
        usage->memory = usage->resident + shared;
        usage->image = usage->memory + mapped;
    }
    usage->cache = cache == UNKNOWN ? UNKNOWN : MAX(cache - shared, 0);
    usage->swap =
        v2 ? dir_number(dir, "memory.swap.current") : cgroups_parse_key(text, "total_swap");
    usage->kernel_peak = dir_memory_peak(dir);
    dir_walk(dir, WALK_SKIP_FAMILIES, add_oom_kills, &usage->oom_kills);
    if (v2) {
        /* This also remembers the kills in cgroups that the job has since removed. */
        Dir leaf = dir_family(dir) >= 0 ? dir_child(dir, MEMBERS_LEAF) : *dir;
        int64_t remembered = dir_key(&leaf, "memory.events", "oom_kill");

        usage->oom_kills = MAX(usage->oom_kills, remembered);
    }
}

/* The first line is for the time that some processes were stalled. */
static int64_t read_pressure(const Dir *dir, const char *file)
{
    const char *text = dir_read(dir, file), *total = text ? strstr(text, "total=") : NULL;

    return total ? cgroups_parse_number(total + strlen("total=")) : UNKNOWN;
}

static void read_v2(const Dir *dir, Usage *usage)
{
    const char *text = dir_read(dir, "io.stat");

    usage->io_read_bytes = cgroups_parse_sum(text, "rbytes=");
    usage->io_write_bytes = cgroups_parse_sum(text, "wbytes=");
    usage->io_reads = cgroups_parse_sum(text, "rios=");
    usage->io_writes = cgroups_parse_sum(text, "wios=");
    usage->cpu_pressure = read_pressure(dir, "cpu.pressure");
    usage->memory_pressure = read_pressure(dir, "memory.pressure");
    usage->io_pressure = read_pressure(dir, "io.pressure");
}

/* Old kernels have only the files that leave out the cgroups beneath. */
static void read_v1_io(const Dir *dir, const char *flat, int64_t *reads, int64_t *writes)
{
    CLEANUP(freep) char *recursive = xasprintf("%s_recursive", flat);
    const char *text = dir_read(dir, recursive);

    text = text ? text : dir_read(dir, flat);
    *reads = cgroups_parse_sum(text, "Read ");
    *writes = cgroups_parse_sum(text, "Write ");
}

static Usage read_subtree(const Dirs *dirs)
{
    const Dir *memory = dirs_find(dirs, CGROUP_MEMORY);
    Usage usage = usage_unknown();

    read_cpu(dirs, &usage);
    if (memory)
        read_memory(memory, &usage);
    DIRS_FOREACH (dirs, dir) {
        if (dir->hierarchy->version == 2) {
            read_v2(dir, &usage);
            continue;
        }
        if (dir_serves(dir, CGROUP_CPU))
            usage.throttled = usec_from_nsec(dir_key(dir, "cpu.stat", "throttled_time"));
        if (dir_serves(dir, CGROUP_IO)) {
            read_v1_io(dir, "blkio.throttle.io_service_bytes", &usage.io_read_bytes,
                       &usage.io_write_bytes);
            read_v1_io(dir, "blkio.throttle.io_serviced", &usage.io_reads, &usage.io_writes);
            usage.io_wait = usec_from_nsec(dir_key(dir, "blkio.io_wait_time", "Total"));
        }
    }
    return usage;
}

/* Takes the excluded cgroups off usage, and returns the sum of their inode numbers. */
static int64_t subtract_excluded(const Dirs *dirs, Usage *usage)
{
    int64_t id = 0;

    for (const char *name = dirs->at[0].excluded; *name; name += strlen(name) + 1) {
        Dirs inner = *dirs;
        int64_t inodes = 0;

        for (unsigned i = 0; i < inner.count; i++) {
            inner.at[i].excluded = NULL;
            snprintf(inner.at[i].path, sizeof(inner.at[i].path), "%s", name);
            inodes += (uint32_t)dir_stat(&inner.at[i], "").st_ino;
        }

        Usage part = read_subtree(&inner);

        id += inodes;
        /* They were never counted. */
        part.oom_kills = 0;
        usage_subtract(usage, &part);
        /* On v2, a cgroup beneath one that holds processes has no memory controller. */
        if (inodes && part.memory == UNKNOWN)
            usage->memory = usage->resident = usage->image = UNKNOWN;
    }
    return id;
}

/* With excluded cgroups it reads twice, so that memory which they free between two reads is not
 * laid to this cgroup. */
Usage dirs_read_usage(const Dirs *dirs, int64_t *ret_excluded_id)
{
    Usage before = read_subtree(dirs);

    *ret_excluded_id = 0;
    if (dirs->count == 0 || !dirs->at[0].excluded)
        return before;

    int64_t id = subtract_excluded(dirs, &before);
    Usage usage = read_subtree(dirs);

    *ret_excluded_id = subtract_excluded(dirs, &usage) == id ? id : UNKNOWN;
    usage.memory = MIN(usage.memory, before.memory);
    usage.resident = MIN(usage.resident, before.resident);
    usage.image = MIN(usage.image, before.image);
    usage.kernel_peak = UNKNOWN;
    return usage;
}
