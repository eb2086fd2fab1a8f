/* Which hierarchies the host has, and in which of them a cgroup lives. */
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

/* A later mount hides an earlier one at the same point. */
static bool mount_find(const char *mountinfo, int version, const char *point,
                       struct cgroups_mount *found)
{
    struct cgroups_mount mount;
    bool any = false;

    for (const char *cursor = mountinfo; cgroups_parse_mount(&cursor, &mount);) {
        const char *wanted = point ? point : any ? found->point : mount.point;
        if (mount.version == version && strcmp(mount.point, wanted) == 0) {
            *found = mount;
            any = true;
        }
    }
    return any;
}

static void layout_add(struct cgroups_layout *layout, const struct cgroups_mount *mount,
                       const char *membership)
{
    /* cpu and cpuacct are usually one directory under two names. */
    for (unsigned i = 0; i < layout->count; i++)
        if (layout->hierarchies[i].controllers & mount->controllers)
            return;

    struct cgroups_hierarchy *hierarchy = &layout->hierarchies[layout->count];
    *hierarchy = (struct cgroups_hierarchy){
        .version = mount->version,
        .controllers = mount->controllers,
    };
    memcpy(hierarchy->mount, mount->point, sizeof hierarchy->mount);
    memcpy(hierarchy->root, mount->root, sizeof hierarchy->root);
    if (cgroups_parse_membership(membership, hierarchy, hierarchy->home, sizeof hierarchy->home) ==
        0)
        layout->count++;
}

static void layout_add_v1(struct cgroups_layout *layout, const char *mountinfo,
                          const char *membership)
{
    struct cgroups_mount mount;

#ifdef HAVE_LIBCGROUP
    for (unsigned controller = CGROUPS_FREEZER; controller <= CGROUPS_IO; controller <<= 1) {
        char point[CGROUPS_MOUNT_MAX];
        if (v1_mount_point(controller, point, sizeof point) == 0 &&
            mount_find(mountinfo, 1, point, &mount))
            layout_add(layout, &mount, membership);
    }
#else
    (void)membership;
    for (const char *cursor = mountinfo; cgroups_parse_mount(&cursor, &mount);)
        if (mount.controllers & CGROUPS_MEMORY)
            layout->unsupported_v1 = true;
#endif
}

int cgroups_discover(struct cgroups_layout *layout, struct cgroups_reason *reason)
{
    char *mountinfo = cgroups_read_at(AT_FDCWD, "/proc/self/mountinfo");
    char *membership = cgroups_read_at(AT_FDCWD, "/proc/self/cgroup");
    struct cgroups_mount mount;

    *layout = (struct cgroups_layout){0};
    if (mountinfo && membership) {
        if (mount_find(mountinfo, 2, NULL, &mount))
            layout_add(layout, &mount, membership);
        layout_add_v1(layout, mountinfo, membership);
    }
    free(mountinfo);
    free(membership);

    if (layout->unsupported_v1)
        cgroups_fail(&layout->lacking, 0,
                     "this host uses cgroup v1, and procd was built without libcgroup");
    if (layout->count > 0)
        return 0;
    return cgroups_fail(reason, -ENOENT, "%s",
                        layout->unsupported_v1
                            ? layout->lacking.text
                            : "no cgroup hierarchy that holds the daemon is mounted");
}

/*
 * On a host with v1 controllers HTCondor's starter uses only those, and not pids. The job keeps
 * its place in the other hierarchies, where the service manager follows it.
 */
static bool hierarchy_holds_named(const struct cgroups_layout *layout,
                                  const struct cgroups_hierarchy *hierarchy)
{
    if (hierarchy->version == 1)
        return (hierarchy->controllers & ~CGROUPS_PIDS) != 0;
    for (unsigned i = 0; i < layout->count; i++)
        if (layout->hierarchies[i].version == 1 &&
            hierarchy_holds_named(layout, &layout->hierarchies[i]))
            return false;
    return !layout->unsupported_v1;
}

void nodes_init(struct nodes *nodes, const struct cgroups_layout *layout,
                const struct cgroups_group *group)
{
    nodes->count = 0;
    for (unsigned i = 0; i < layout->count; i++) {
        const struct cgroups_hierarchy *hierarchy = &layout->hierarchies[i];
        if (group->named ? !hierarchy_holds_named(layout, hierarchy) : !hierarchy->top[0])
            continue;
        struct node *node = &nodes->at[nodes->count++];
        node->hierarchy = hierarchy;
        snprintf(node->path, sizeof node->path, "%s%s", group->named ? "" : hierarchy->top,
                 group->name);
    }
}

const struct node *nodes_find(const struct nodes *nodes, unsigned controller)
{
    for (unsigned i = nodes->count; i-- > 0;)
        if (node_serves(&nodes->at[i], controller))
            return &nodes->at[i];
    return NULL;
}

void cgroups_describe(const struct cgroups_layout *layout, const struct cgroups_group *group,
                      char *text, size_t size)
{
    const char *top = "";

    /* Where the tops differ, the memory controller's is the one that people look for. */
    for (unsigned i = 0; i < layout->count && !group->named; i++) {
        const struct cgroups_hierarchy *hierarchy = &layout->hierarchies[i];
        if (hierarchy->top[0] && (!top[0] || (hierarchy->controllers & CGROUPS_MEMORY)))
            top = hierarchy->top;
    }
    snprintf(text, size, "%s%s", top, group->name);
}

void cgroups_describe_tops(const struct cgroups_layout *layout, char *text, size_t size)
{
    size_t used = 0;

    text[0] = '\0';
    for (unsigned i = 0; i < layout->count && used < size; i++)
        if (layout->hierarchies[i].top[0])
            used += (size_t)snprintf(text + used, size - used, "%s%s\n",
                                     layout->hierarchies[i].mount, layout->hierarchies[i].top);
}

unsigned cgroups_controllers(const struct cgroups_layout *layout)
{
    unsigned controllers = 0;

    for (unsigned i = 0; i < layout->count; i++)
        if (layout->hierarchies[i].top[0])
            controllers |= layout->hierarchies[i].controllers;
    return controllers;
}
