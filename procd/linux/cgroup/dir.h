/* What the files of this folder share: a cgroup's directory in one hierarchy. */
#pragma once

#include <limits.h>
#include <sys/stat.h>

#include "procd/linux/cgroup/parse.h"

#define MEMBERS_LEAF "members"
#define DAEMON_LEAF "procd-daemon"
#define V2_CONTROLLERS (CGROUP_MEMORY | CGROUP_CPU | CGROUP_PIDS | CGROUP_IO)

typedef struct {
    const CgroupHierarchy *hierarchy;
    /* As in CgroupRef, or NULL. */
    const char *excluded;
    char path[PATH_MAX - CGROUP_MOUNT_SIZE - NAME_MAX];
} Dir;

/* One cgroup in every hierarchy that it uses, in the order of the layout. */
typedef struct {
    unsigned count;
    Dir at[MAX_HIERARCHIES];
} Dirs;

#define DIRS_FOREACH(dirs, dir) \
    for (const Dir *(dir) = (dirs)->at; (dir) < (dirs)->at + (dirs)->count; (dir)++)

enum {
    WALK_CHILDREN_FIRST = 1 << 0,
    WALK_SKIP_FAMILIES = 1 << 1,
};

typedef void DirVisitor(const Dir *dir, void *data);

/* dir.c */

/* Both describe the error, and return status. The second says "cannot VERB DIRECTORY". */
int cgroups_fail(CgroupError *error, int status, const char *format, ...) PRINTF(3);
int dir_fail(CgroupError *error, int status, const char *verb, const Dir *dir);

/* The path is left as it is if it would become too long, or has no parent. */
Dir dir_child(const Dir *dir, const char *name);
Dir dir_parent(const Dir *dir);
const char *dir_name(const Dir *dir);
const char *dir_label(const Dir *dir);
/* The family whose cgroup it is, or UNKNOWN. */
int64_t dir_family(const Dir *dir);
/* Whether it has the controller's files, or may have them. */
bool dir_serves(const Dir *dir, unsigned controller);

/* file may be "" for the directory itself. The mode and inode are 0 if it does not exist. */
struct stat dir_stat(const Dir *dir, const char *file);
bool dir_has(const Dir *dir, const char *file);
int dir_open(const Dir *dir, const char *file, int flags);
/* The text lasts until the next call. NULL and errno if it cannot be read. */
const char *dir_read(const Dir *dir, const char *file);
int64_t dir_number(const Dir *dir, const char *file);
int64_t dir_key(const Dir *dir, const char *file, const char *key);
unsigned dir_controllers(const Dir *dir, const char *file);
int dir_write(const Dir *dir, const char *file, const char *text);
int dir_add_process(const Dir *dir, pid_t pid);

/* Makes one directory, or gives -EEXIST. A cgroup outside our top is marked as ours to remove. */
int dir_make(const Dir *dir, bool marked);
/* The same with its parents, which hand the v2 controllers down to it. */
int dir_make_path(const Dir *dir, bool marked);
bool dir_is_marked(const Dir *dir);
/* Gives the children of a v2 cgroup what it has of the controllers. Returns those they now get. */
unsigned dir_enable(const Dir *dir, unsigned controllers);

/* Both leave out the excluded. A walk visits the whole subtree, with dir itself. */
void dir_each_child(const Dir *dir, DirVisitor *visit, void *data);
void dir_walk(const Dir *dir, unsigned flags, DirVisitor *visit, void *data);
/* The subtree's processes as pid_t: ascending, each once, and 0 for any that we cannot see. */
Buffer dir_list(const Dir *dir, unsigned flags);
void pids_sort(Buffer *pids);
bool pids_contain(const Buffer *pids, pid_t pid);
bool dir_is_populated(const Dir *dir);
/* Sets the path to the cgroup of the process with this /proc directory; -ESRCH if it has ended. */
int dir_locate(Dir *dir, int process);
/* 1 if the subtree holds the process, 0 if not, or -ESRCH. */
int dir_holds(const Dir *dir, int process);

/* layout.c */

void dirs_init(Dirs *dirs, const CgroupRef *cgroup);
/* The directory that has a controller: v1's if there is one, else v2's, else NULL. */
const Dir *dirs_find(const Dirs *dirs, unsigned controller);
/* Where to look for a job's own cgroups. On v1 it may make them in some hierarchies only. */
const Dir *dirs_main(const Dirs *dirs);

/* counters.c */

/* ret_excluded_id is as in CgroupSample. */
Usage dirs_read_usage(const Dirs *dirs, int64_t *ret_excluded_id);
int64_t dir_memory_peak(const Dir *dir);
/* A count of OOM events in this very cgroup. */
int64_t dir_oom_count(const Dir *dir, const char *key);

/* limits.c */

Limits dirs_read_limits(const Dirs *dirs);
int64_t dir_memory_limit(const Dir *dir);
/* Fails, naming the limit, if a move between two cgroups would leave one behind. */
int dir_check_departure(const Dir *from, const Dir *to, CgroupError *error);

/* signal.c */

DirVisitor dir_thaw;

/* remove.c */

/* Removes one empty directory, if it is there. */
DirVisitor dir_remove;
/* Removes an empty cgroup and what its job made beneath it. Returns whether it is gone. */
bool dir_remove_tree(const Dir *dir);
/* Removes a cgroup, then its parents, for as long as they are marked and empty. */
void dir_remove_marked(const Dir *dir);

/* home.c */

/* Makes the daemon's own v2 cgroup able to hand down controllers, if that is ours to do. */
int home_vacate(const Dir *home, pid_t leader, CgroupError *error);
void home_restore(const Dir *home);
/* Keeps other daemons from reshaping a cgroup until the descriptor is closed. */
int home_lock(const Dir *home);

/* libcgroup.c */

int libcgroup_mount_point(unsigned controller, char **ret);
int libcgroup_make(const Dir *dir);
int libcgroup_set(const Dir *dir, const char *file, const char *text);
void libcgroup_remove(const Dir *dir);
