/* Removal. Nothing here moves a job's process or touches a cgroup that still holds one. */
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "procd/linux/cgroup/dir.h"

typedef struct {
    int64_t first, last;
    const int64_t *kept;
    size_t count;
    bool in_use;
} StaleSearch;

void dir_remove(const Dir *dir, UNUSED void *data)
{
#ifdef HAVE_LIBCGROUP
    if (dir->hierarchy->version == 1) {
        libcgroup_remove(dir);
        return;
    }
#endif
    CLEANUP(freep) char *path = xasprintf("%s%s", dir->hierarchy->mount, dir->path);

    rmdir(path);
}

bool dir_remove_tree(const Dir *dir)
{
    /* A job that still runs may have a use for its empty sub-cgroups. */
    if (!dir_is_populated(dir))
        dir_walk(dir, WALK_CHILDREN_FIRST | WALK_SKIP_FAMILIES, dir_remove, NULL);
    return !dir_has(dir, "");
}

void dir_remove_marked(const Dir *dir)
{
    for (Dir step = *dir; *step.path; step = dir_parent(&step)) {
        if (dir_is_marked(&step))
            dir_remove(&step, NULL);
        if (dir_has(&step, ""))
            return;
    }
}

/* What stays for the sake of an excluded cgroup goes later, as a parent of that one. */
int cgroups_remove(const CgroupRef *cgroup)
{
    Dirs dirs;
    int status = 0;

    dirs_init(&dirs, cgroup);
    DIRS_FOREACH (&dirs, dir) {
        if ((!cgroup->named || dir_is_marked(dir)) && !dir_remove_tree(dir))
            status = dir->excluded ? status : -EBUSY;
        else if (cgroup->named && !cgroup->inside_another)
            dir_remove_marked(dir);
    }
    return status;
}

static void remove_if_stale(const Dir *dir, void *data)
{
    StaleSearch *search = data;
    int64_t id = dir_family(dir);

    if (id == UNKNOWN)
        return;
    dir_each_child(dir, remove_if_stale, search);
    if (id < search->first || id > search->last ||
        (search->count && bsearch(&id, search->kept, search->count, sizeof(id), compare_numbers)) ||
        dir_remove_tree(dir))
        return;
    dir_thaw(dir, NULL);
    search->in_use = true;
}

bool cgroups_remove_stale(const CgroupLayout *layout, int64_t first, int64_t last,
                          const int64_t *kept, size_t count)
{
    StaleSearch search = {first, last, kept, count, false};
    Dirs tops;

    dirs_init(&tops, &(CgroupRef){.layout = layout});
    DIRS_FOREACH (&tops, top)
        dir_each_child(top, remove_if_stale, &search);
    return search.in_use;
}

void cgroups_remove_tops(const CgroupLayout *layout, bool leaving)
{
    Dirs tops;

    dirs_init(&tops, &(CgroupRef){.layout = layout});
    DIRS_FOREACH (&tops, top) {
        Dir parent = dir_parent(top), leaf = dir_child(&parent, DAEMON_LEAF);
        /* There, our top also tells other daemons not to restore the parent. */
        bool vacated = dir_is_marked(&leaf);

        if (leaving || !vacated)
            dir_remove(top, NULL);
        if (leaving && vacated) {
            CLEANUP(closep) UNUSED int lock = home_lock(&parent);

            home_restore(&parent);
        } else if (leaving && !cgroups_path_within(top->hierarchy->home, parent.path)) {
            dir_remove_marked(&parent);
        }
    }
}
