/* Describes cgroups that others have made: a job beneath its family's, or a starter for its job. */
#include <stdio.h>
#include <string.h>

#include "procd/linux/cgroup/dir.h"
#include "procd/linux/procfs.h"

typedef struct {
    Dirs dirs;
    bool beneath_only;
    CgroupListing *listing;
} Lister;

static void read_threads(const Dir *dir, void *threads)
{
    const char *file = dir->hierarchy->version == 2 ? "cgroup.threads" : "tasks";

    cgroups_parse_pids(dir_read(dir, file), threads);
}

static bool was_told_to_freeze(const Dir *dir)
{
    return dir && dir_number(dir, dir->hierarchy->version == 2 ? "cgroup.freeze"
                                                               : "freezer.self_freezing") > 0;
}

static void add_entry(const Dir *dir, void *data)
{
    const Lister *lister = data;
    const char *rest = dir->path + strlen(dirs_main(&lister->dirs)->path);
    Dirs dirs = lister->dirs;
    int64_t excluded_id;

    if (lister->listing->count == MAX_LISTED_CGROUPS ||
        (lister->beneath_only && (!*rest || strcmp(rest, "/" MEMBERS_LEAF) == 0)))
        return;
    for (unsigned i = 0; i < dirs.count && *rest; i++) {
        dirs.at[i] = dir_child(&dirs.at[i], rest + 1);
        dirs.at[i].excluded = NULL;
    }

    CgroupEntry *entry = &lister->listing->entries[lister->listing->count++];
    CLEANUP(buffer_deinit) Buffer pids = dir_list(dir, 0);
    CLEANUP(buffer_deinit) Buffer threads = {0};

    dir_walk(dir, 0, read_threads, &threads);
    snprintf(entry->path, sizeof(entry->path), "%.*s", CGROUP_TOP_SIZE - 1, dir->path);
    entry->limits = dirs_read_limits(&dirs);
    entry->frozen = was_told_to_freeze(dirs_find(&dirs, CGROUP_FREEZER));
    entry->usage = dirs_read_usage(&dirs, &excluded_id);
    entry->usage.processes = (int64_t)BUFFER_COUNT(&pids, pid_t);
    entry->usage.threads = (int64_t)BUFFER_COUNT(&threads, pid_t);
    entry->usage.resident = entry->usage.image = UNKNOWN;
}

static void add_subtree(const CgroupRef *cgroup, bool beneath_only, CgroupListing *listing)
{
    Lister lister = {.beneath_only = beneath_only, .listing = listing};

    dirs_init(&lister.dirs, cgroup);
    if (lister.dirs.count && dir_has(dirs_main(&lister.dirs), ""))
        dir_walk(dirs_main(&lister.dirs), WALK_SKIP_FAMILIES, add_entry, &lister);
}

void cgroups_list(const CgroupRef *cgroup, CgroupListing *listing)
{
    add_subtree(cgroup, true, listing);
}

static bool locate_pid(Dir *dir, pid_t pid)
{
    CLEANUP(closep) int process = procfs_open(pid, NULL);

    return process >= 0 && dir_locate(dir, process) == 0 && strlen(dir->path) < CGROUP_NAME_SIZE;
}

/* A pilot moves itself further down. Every release of HTCondor names a job's cgroup by its slot. */
static void trim_to_slot(char *path, const char *starter)
{
    for (char *slot = path; (slot = strstr(slot, "slot"));) {
        char *end = strchrnul(slot, '/'), kept = *end;

        *end = '\0';
        if (!cgroups_path_within(starter, path))
            return;
        *end = kept;
        slot = end;
    }
}

static bool is_listed(const CgroupListing *listing, const char *path)
{
    for (unsigned i = 0; i < listing->count; i++)
        if (cgroups_path_within(path, listing->entries[i].path))
            return true;
    return false;
}

void cgroups_list_jobs(const CgroupLayout *layout, pid_t starter, const pid_t *pids, size_t count,
                       CgroupListing *listing)
{
    CgroupRef cgroup = {.layout = layout, .named = true};
    Dirs mounts;

    dirs_init(&mounts, &cgroup);
    if (mounts.count == 0)
        return;

    Dir home = *dirs_main(&mounts), job = home;
    const char *top = home.hierarchy->top;

    if (!locate_pid(&home, starter))
        return;
    for (size_t i = 0; i < count; i++) {
        if (!locate_pid(&job, pids[i]) || cgroups_path_within(home.path, job.path) ||
            (*top && cgroups_path_within(job.path, top) && !strstr(job.path, "slot")))
            continue;
        trim_to_slot(job.path, home.path);
        memcpy(cgroup.name, job.path, strlen(job.path) + 1);
        if (!is_listed(listing, job.path))
            add_subtree(&cgroup, false, listing);
    }
}
