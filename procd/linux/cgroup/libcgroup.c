/* What libcgroup does for v1: it finds the controllers, and makes, limits and removes cgroups.
 * It moves only one thread of a process and reads counters slowly, so those go through files. */
#include <errno.h>
#include <libcgroup.h>

#include "procd/linux/cgroup/dir.h"

/* Its own logger would write to standard output. */
static void log_nothing(UNUSED void *data, UNUSED int level, UNUSED const char *format,
                        UNUSED va_list arguments)
{
}

static bool start(void)
{
    static bool started;

    if (!started) {
        cgroup_set_logger(log_nothing, CGROUP_LOG_ERROR, NULL);
        started = cgroup_init() == 0;
    }
    return started;
}

/* errno still holds the cause of some failures that libcgroup does not record. */
static int status_of(int code)
{
    int error = code == ECGOTHER ? cgroup_get_last_errno() : errno;

    return code == 0 ? 0 : error > 0 ? -error : -EIO;
}

/* Any one controller stands for its whole hierarchy. */
static struct cgroup_controller *new_group(const Dir *dir, struct cgroup **ret)
{
    const char *controller = cgroups_controller_name(dir->hierarchy->controllers, 1);

    *ret = start() ? cgroup_new_cgroup(dir->path) : NULL;
    return *ret ? cgroup_add_controller(*ret, controller) : NULL;
}

int libcgroup_mount_point(unsigned controller, char **ret)
{
    const char *name = cgroups_controller_name(controller, 1);

    return start() && cgroup_get_subsys_mount_point(name, ret) == 0 ? 0 : -ENOENT;
}

int libcgroup_make(const Dir *dir)
{
    CLEANUP(cgroup_free) struct cgroup *group = NULL;

    return new_group(dir, &group) ? status_of(cgroup_create_cgroup(group, true)) : -ENOMEM;
}

int libcgroup_set(const Dir *dir, const char *file, const char *text)
{
    CLEANUP(cgroup_free) struct cgroup *group = NULL;
    struct cgroup_controller *controller = new_group(dir, &group);

    if (!controller)
        return -ENOMEM;

    int code = cgroup_set_value_string(controller, file, text);

    return status_of(code ? code : cgroup_modify_cgroup(group));
}

/* Its result is no guide: it reports success for a cgroup that it has left. Without the flag it
 * would move living members to the parent, out of their limits. */
void libcgroup_remove(const Dir *dir)
{
    CLEANUP(cgroup_free) struct cgroup *group = NULL;

    if (new_group(dir, &group))
        cgroup_delete_cgroup_ext(group, CGFLAG_DELETE_EMPTY_ONLY);
}
