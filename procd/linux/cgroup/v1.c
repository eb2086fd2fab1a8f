/*
 * What libcgroup does for v1: it finds the controllers, and makes, limits and removes cgroups.
 * It moves only one thread of a process and reads counters slowly, so those go through files.
 */
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <libcgroup.h>
#include <stdio.h>

/* Its own logger would write to standard output. */
static void v1_log_nothing(void *context, int level, const char *format, va_list arguments)
{
    (void)context, (void)level, (void)format, (void)arguments;
}

static bool v1_start(void)
{
    static bool started;

    if (!started) {
        cgroup_set_logger(v1_log_nothing, CGROUP_LOG_ERROR, NULL);
        started = cgroup_init() == 0;
    }
    return started;
}

/* errno still holds the cause of some failures that libcgroup does not record. */
static int v1_errno(int code)
{
    if (code == 0)
        return 0;
    int error = code == ECGOTHER ? cgroup_get_last_errno() : errno;
    return error > 0 ? -error : -EIO;
}

/* Any one controller stands for its whole hierarchy. */
static struct cgroup *v1_group_new(const struct node *node, struct cgroup_controller **controller)
{
    struct cgroup *group = v1_start() ? cgroup_new_cgroup(node->path) : NULL;
    if (!group)
        return NULL;
    *controller =
        cgroup_add_controller(group, cgroups_controller_name(node->hierarchy->controllers, 1));
    if (!*controller)
        cgroup_free(&group);
    return group;
}

int v1_mount_point(unsigned controller, char *point, size_t size)
{
    char *found = NULL;

    if (!v1_start() ||
        cgroup_get_subsys_mount_point(cgroups_controller_name(controller, 1), &found) != 0)
        return -ENOENT;
    int length = snprintf(point, size, "%s", found);
    free(found);
    return (size_t)length < size ? 0 : -ENAMETOOLONG;
}

int v1_make(const struct node *node)
{
    struct cgroup_controller *controller;
    struct cgroup *group = v1_group_new(node, &controller);
    if (!group)
        return -ENOMEM;

    int result = v1_errno(cgroup_create_cgroup(group, true));
    cgroup_free(&group);
    return result;
}

int v1_set(const struct node *node, const char *file, const char *text)
{
    struct cgroup_controller *controller;
    struct cgroup *group = v1_group_new(node, &controller);
    if (!group)
        return -ENOMEM;

    int code = cgroup_set_value_string(controller, file, text);
    int result = v1_errno(code ? code : cgroup_modify_cgroup(group));
    cgroup_free(&group);
    return result;
}

void v1_remove(const struct node *node)
{
    struct cgroup_controller *controller;
    struct cgroup *group = v1_group_new(node, &controller);
    if (!group)
        return;

    /* Without the flag it would move living members to the parent, out of their limits. */
    cgroup_delete_cgroup_ext(group, CGFLAG_DELETE_EMPTY_ONLY);
    cgroup_free(&group);
}
