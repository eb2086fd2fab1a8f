/* A look at a family's cgroup: its members, its counters and its OOM kills. */
#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "procd/linux/cgroup/dir.h"
#include "procd/linux/procfs.h"

static bool has_hit_limit(const Dir *dir)
{
    if (dir->hierarchy->version == 2)
        return dir_oom_count(dir, "oom") > 0;

    /* failcnt is no guide: it stays 0 when it is the limit with swap that is hit. */
    int64_t limit = dir_memory_limit(dir);

    return limit > 0 && dir_memory_peak(dir) >= limit - limit / 16;
}

static void describe_oom(const Dir *victims, void *data)
{
    CgroupSample *sample = data;
    int64_t kills = dir_oom_count(victims, "oom_kill");
    Dir cause = *victims;

    if (kills <= 0 || sample->n_ooms == MAX_OOM_CGROUPS)
        return;
    while (*cause.path && !has_hit_limit(&cause))
        cause = dir_parent(&cause);
    /* If no limit was hit, the whole machine ran out. */
    if (!*cause.path)
        cause = *victims;

    CgroupOom *oom = &sample->ooms[sample->n_ooms++];

    *oom = (CgroupOom){"", kills, dir_memory_limit(&cause), dir_memory_peak(&cause)};
    snprintf(oom->path, sizeof(oom->path), "%.*s", CGROUP_TOP_SIZE - 1, cause.path);
}

static int holds_pid(const Dir *dir, pid_t pid, uint32_t *ret_inode)
{
    CLEANUP(closep) int process = procfs_open(pid, ret_inode);

    return process < 0 ? process : dir_holds(dir, process);
}

static void compare_members(const Dir *dir, const pid_t *pids, size_t count, CgroupSample *sample)
{
    CLEANUP(buffer_deinit) Buffer listed = dir_list(dir, WALK_SKIP_FAMILIES);
    CLEANUP(buffer_deinit) Buffer known = {0};
    UnknownPid found;

    buffer_append(&known, pids, count * sizeof(pid_t));
    pids_sort(&known);
    sample->populated = listed.size || dir_is_populated(dir);
    for (size_t i = 0; i < count; i++)
        if (!pids_contain(&listed, pids[i]) && holds_pid(dir, pids[i], &found.proc_inode) == 0)
            sample->drifted++;
    for (size_t i = 0; i < BUFFER_COUNT(&listed, pid_t); i++) {
        found.pid = BUFFER_AT(&listed, pid_t, i);
        if (sample->n_unknown == MAX_UNKNOWN_PIDS || pids_contain(&known, found.pid) ||
            holds_pid(dir, found.pid, &found.proc_inode) <= 0)
            continue;
        sample->unknown[sample->n_unknown++] = found;
    }
}

static void note_division(const Dir *dir, void *divided)
{
    if (strcmp(dir_name(dir), MEMBERS_LEAF) == 0)
        dir_each_child(dir, note_division, divided);
    else if (dir_family(dir) == UNKNOWN)
        *(bool *)divided = true;
}

int cgroups_sample(const CgroupRef *cgroup, const pid_t *known, size_t count, CgroupSample *sample)
{
    int64_t described = 0;
    Dirs dirs;

    dirs_init(&dirs, cgroup);
    if (dirs.count == 0 || !dir_has(&dirs.at[0], ""))
        return -ENOENT;
    memset(sample, 0, offsetof(CgroupSample, ooms));

    /* Members first: if there is none, the figures that follow are final. */
    compare_members(&dirs.at[0], known, count, sample);
    sample->usage = dirs_read_usage(&dirs, &sample->excluded_id);
    sample->limits = dirs_read_limits(&dirs);
    dir_each_child(dirs_main(&dirs), note_division, &sample->divided);
    if (sample->usage.oom_kills <= 0)
        return 0;

    /* A kill since the count must not be described without being counted. */
    dir_walk(dirs_main(&dirs), WALK_SKIP_FAMILIES, describe_oom, sample);
    for (unsigned i = 0; i < sample->n_ooms; i++)
        described += sample->ooms[i].kills;
    sample->usage.oom_kills = MAX(sample->usage.oom_kills, described);
    return 0;
}
