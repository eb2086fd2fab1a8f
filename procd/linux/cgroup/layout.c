/* Which hierarchies the host has, and in which of them a cgroup lives. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "procd/linux/cgroup/dir.h"

/* Adds the mount at that point, or with NULL, the first. A later one there hides an earlier. */
static void add_hierarchy(CgroupLayout *layout, const char *mountinfo, const char *membership,
                          int version, const char *point)
{
    CgroupHierarchy mount, found = {0};

    while (cgroups_parse_mount(&mountinfo, &mount)) {
        const char *wanted = point ? point : found.version ? found.mount : mount.mount;

        if (mount.version == version && strcmp(mount.mount, wanted) == 0)
            found = mount;
    }
    /* cpu and cpuacct are usually one directory under two names. */
    for (unsigned i = 0; i < layout->count; i++)
        if (layout->hierarchies[i].controllers & found.controllers)
            return;
    if (found.version && !cgroups_parse_membership(membership, &found, found.home, CGROUP_TOP_SIZE))
        layout->hierarchies[layout->count++] = found;
}

int cgroups_discover(CgroupLayout *layout, CgroupError *error)
{
    CLEANUP(buffer_deinit) Buffer mounts = {0};
    CLEANUP(buffer_deinit) Buffer own = {0};
    const char *mountinfo = buffer_read_file(&mounts, AT_FDCWD, "/proc/self/mountinfo", SIZE_MAX);

    *layout = (CgroupLayout){0};
    if (!mountinfo || !buffer_read_file(&own, AT_FDCWD, "/proc/self/cgroup", SIZE_MAX))
        mountinfo = "";
    add_hierarchy(layout, mountinfo, own.data, 2, NULL);
#ifdef HAVE_LIBCGROUP
    for (unsigned controller = CGROUP_FREEZER; controller <= CGROUP_IO; controller <<= 1) {
        CLEANUP(freep) char *point = NULL;

        if (libcgroup_mount_point(controller, &point) == 0)
            add_hierarchy(layout, mountinfo, own.data, 1, point);
    }
#else
    for (CgroupHierarchy mount; cgroups_parse_mount(&mountinfo, &mount);)
        layout->unsupported_v1 |= (mount.controllers & CGROUP_MEMORY) != 0;
#endif
    if (layout->unsupported_v1)
        cgroups_fail(&layout->lacking, 0,
                     "this host uses cgroup v1, and procd was built without libcgroup");
    if (layout->count > 0)
        return 0;
    return cgroups_fail(error, -ENOENT, "%s",
                        layout->unsupported_v1
                            ? layout->lacking.text
                            : "no cgroup hierarchy that holds the daemon is mounted");
}

/* On a host with v1 controllers HTCondor's starter uses only those, and not pids. The job keeps
 * its place in the other hierarchies, where the service manager follows it. */
static bool holds_named(const CgroupLayout *layout, const CgroupHierarchy *hierarchy)
{
    if (hierarchy->version == 1)
        return (hierarchy->controllers & ~(unsigned)CGROUP_PIDS) != 0;
    for (unsigned i = 0; i < layout->count; i++)
        if (layout->hierarchies[i].version == 1 && holds_named(layout, &layout->hierarchies[i]))
            return false;
    return !layout->unsupported_v1;
}

void dirs_init(Dirs *dirs, const CgroupRef *cgroup)
{
    dirs->count = 0;
    for (unsigned i = 0; i < cgroup->layout->count; i++) {
        const CgroupHierarchy *hierarchy = &cgroup->layout->hierarchies[i];
        Dir *dir = &dirs->at[dirs->count];

        dir->hierarchy = hierarchy;
        dir->excluded = *cgroup->excluded ? cgroup->excluded : NULL;
        snprintf(dir->path, sizeof(dir->path), "%s%s", cgroup->named ? "" : hierarchy->top,
                 cgroup->name);
        if (cgroup->named ? holds_named(cgroup->layout, hierarchy) : *hierarchy->top)
            dirs->count++;
    }
}

const Dir *dirs_find(const Dirs *dirs, unsigned controller)
{
    for (unsigned i = dirs->count; i-- > 0;)
        if (dir_serves(&dirs->at[i], controller))
            return &dirs->at[i];
    return NULL;
}

const Dir *dirs_main(const Dirs *dirs)
{
    const Dir *memory = dirs_find(dirs, CGROUP_MEMORY);

    return memory || dirs->count == 0 ? memory : &dirs->at[0];
}

/* Where the tops differ, the memory controller's is the one that people look for. */
const char *cgroups_top(const CgroupLayout *layout)
{
    const char *top = "";

    for (unsigned i = 0; i < layout->count; i++) {
        const CgroupHierarchy *hierarchy = &layout->hierarchies[i];

        if (*hierarchy->top && (!*top || (hierarchy->controllers & CGROUP_MEMORY)))
            top = hierarchy->top;
    }
    return top;
}

unsigned cgroups_controllers(const CgroupLayout *layout)
{
    unsigned controllers = 0;

    for (unsigned i = 0; i < layout->count; i++)
        if (*layout->hierarchies[i].top)
            controllers |= layout->hierarchies[i].controllers;
    return controllers;
}
