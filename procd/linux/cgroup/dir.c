/* Paths, files, subtrees and processes of one cgroup directory. */
#include "procd/linux/cgroup/dir.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "procd/linux/procfs.h"

/* A walk holds a descriptor for each level. */
#define MAX_WALK_DEPTH 256
/* Another worker may remove an empty parent while a cgroup is being made in it. */
#define MAKE_TRIES 4

typedef struct {
    unsigned flags, depth;
    DirVisitor *visit;
    void *data;
} DirWalk;

int cgroups_fail(CgroupError *error, int status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(error->text, sizeof(error->text), format, arguments);
    va_end(arguments);
    return status;
}

int dir_fail(CgroupError *error, int status, const char *verb, const Dir *dir)
{
    return cgroups_fail(error, status, "cannot %s %s%s: %s", verb, dir->hierarchy->mount, dir->path,
                        strerror(-status));
}

Dir dir_child(const Dir *dir, const char *name)
{
    Dir child = *dir;

    if (strlen(dir->path) + strlen(name) + 2 <= sizeof(dir->path))
        stpcpy(stpcpy(strchr(child.path, '\0'), "/"), name);
    return child;
}

Dir dir_parent(const Dir *dir)
{
    Dir parent = *dir;

    if (*parent.path)
        *strrchr(parent.path, '/') = '\0';
    return parent;
}

const char *dir_name(const Dir *dir)
{
    return *dir->path ? strrchr(dir->path, '/') + 1 : "";
}

const char *dir_label(const Dir *dir)
{
    return *dir->path ? dir->path : "/";
}

int64_t dir_family(const Dir *dir)
{
    return cgroups_parse_family(dir_name(dir), strlen(dir_name(dir)));
}

bool dir_serves(const Dir *dir, unsigned controller)
{
    return dir->hierarchy->version == 2 || (dir->hierarchy->controllers & controller);
}

/* It lasts until the next call. */
static const char *full_path(const Dir *dir, const char *file)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s%s/%s", dir->hierarchy->mount, dir->path, file);
    return path;
}

struct stat dir_stat(const Dir *dir, const char *file)
{
    struct stat info;

    return stat(full_path(dir, file), &info) == 0 ? info : (struct stat){0};
}

bool dir_has(const Dir *dir, const char *file)
{
    return dir_stat(dir, file).st_mode != 0;
}

int dir_open(const Dir *dir, const char *file, int flags)
{
    return open(full_path(dir, file), flags | O_CLOEXEC);
}

const char *dir_read(const Dir *dir, const char *file)
{
    static Buffer text;

    return buffer_read_file(&text, AT_FDCWD, full_path(dir, file), SIZE_MAX);
}

int64_t dir_number(const Dir *dir, const char *file)
{
    return cgroups_parse_number(dir_read(dir, file));
}

int64_t dir_key(const Dir *dir, const char *file, const char *key)
{
    return cgroups_parse_key(dir_read(dir, file), key);
}

unsigned dir_controllers(const Dir *dir, const char *file)
{
    const char *text = dir_read(dir, file);

    return text ? cgroups_parse_controllers(text, strlen(text)) : 0;
}

int dir_write(const Dir *dir, const char *file, const char *text)
{
    CLEANUP(closep) int fd = dir_open(dir, file, O_WRONLY | O_TRUNC);

    return fd < 0 || TEMP_FAILURE_RETRY(write(fd, text, strlen(text))) < 0 ? -errno : 0;
}

int dir_add_process(const Dir *dir, pid_t pid)
{
    CLEANUP(freep) char *text = xasprintf("%d", pid);

    return dir_write(dir, "cgroup.procs", text);
}

/* The mark is the sticky bit, which mkdir sets in the same step. libcgroup cannot set it. */
static int make_directory(const Dir *dir, bool marked)
{
#ifdef HAVE_LIBCGROUP
    if (dir->hierarchy->version == 1 && !marked)
        return dir_has(dir, "") ? -EEXIST : libcgroup_make(dir);
#endif
    return mkdir(full_path(dir, ""), marked ? 0755 | S_ISVTX : 0755) < 0 ? -errno : 0;
}

int dir_make(const Dir *dir, bool marked)
{
    /* Jobs read their own limits, whatever umask the daemon was given. */
    mode_t mask = umask(022);
    int status = make_directory(dir, marked);

    umask(mask);
    /* Before Linux 5.11 a v1 memory cgroup does not count its children unless it is told to. */
    if (status == 0 && dir->hierarchy->version == 1 && dir_serves(dir, CGROUP_MEMORY))
        dir_write(dir, "memory.use_hierarchy", "1");
    return status;
}

static int make_with_parents(const Dir *dir, bool marked)
{
    Dir parent = dir_parent(dir);
    bool top = strcmp(dir->path, dir->hierarchy->top) == 0;

    if (!*dir->path || dir_has(dir, ""))
        return -EEXIST;

    int status = top ? 0 : make_with_parents(&parent, marked);

    if (status < 0 && status != -EEXIST)
        return status;
    if (!top)
        dir_enable(&parent, marked ? V2_CONTROLLERS : dir->hierarchy->controllers);
    return dir_make(dir, marked || top);
}

int dir_make_path(const Dir *dir, bool marked)
{
    int status = -ENOENT;

    for (int i = 0; i < MAKE_TRIES && (status == -ENOENT || status == -ENODEV); i++)
        status = make_with_parents(dir, marked);
    return status;
}

bool dir_is_marked(const Dir *dir)
{
    return *dir->path && (dir_stat(dir, "").st_mode & S_ISVTX);
}

/* The kernel would let cpu and pids through, and then refuse processes in any child. Only the root,
 * which has no cgroup.events, may have both. */
static bool must_stay_leaf(const Dir *dir)
{
    const char *text = dir_has(dir, "cgroup.events") ? dir_read(dir, "cgroup.procs") : "";

    return !text || *text;
}

unsigned dir_enable(const Dir *dir, unsigned controllers)
{
    if (dir->hierarchy->version != 2 || !controllers)
        return 0;

    unsigned enabled = dir_controllers(dir, "cgroup.subtree_control") & controllers;
    unsigned missing = dir_controllers(dir, "cgroup.controllers") & controllers & ~enabled;

    if (!missing || must_stay_leaf(dir))
        return enabled;
    /* One at a time, as the kernel may refuse one: cpu, beside real-time processes. */
    for (unsigned controller = 1; controller <= missing; controller <<= 1) {
        CLEANUP(freep) char *text = xasprintf("+%s", cgroups_controller_name(controller, 2));

        if ((missing & controller) && dir_write(dir, "cgroup.subtree_control", text) == 0)
            enabled |= controller;
    }
    return enabled;
}

static bool is_excluded(const char *path, const char *excluded)
{
    for (; excluded && *excluded; excluded += strlen(excluded) + 1)
        if (cgroups_path_within(path, excluded))
            return true;
    return false;
}

void dir_each_child(const Dir *dir, DirVisitor *visit, void *data)
{
    /* Most cgroups have no child, and their count of links says so without a listing. */
    DIR *listing = dir_stat(dir, "").st_nlink == 2 ? NULL : opendir(full_path(dir, ""));

    if (!listing)
        return;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;

        Dir child = dir_child(dir, entry->d_name);

        if (strcmp(child.path, dir->path) != 0 && !is_excluded(child.path, dir->excluded))
            visit(&child, data);
    }
    closedir(listing);
}

static void walk_step(const Dir *dir, void *data)
{
    DirWalk *walk = data;

    /* Subfamilies are children. Deeper ones are those of a procd that the job has started. */
    if (walk->depth == 1 && (walk->flags & WALK_SKIP_FAMILIES) && dir_family(dir) >= 0)
        return;
    if (!(walk->flags & WALK_CHILDREN_FIRST))
        walk->visit(dir, walk->data);
    if (++walk->depth < MAX_WALK_DEPTH)
        dir_each_child(dir, walk_step, walk);
    walk->depth--;
    if (walk->flags & WALK_CHILDREN_FIRST)
        walk->visit(dir, walk->data);
}

void dir_walk(const Dir *dir, unsigned flags, DirVisitor *visit, void *data)
{
    walk_step(dir, &(DirWalk){.flags = flags, .visit = visit, .data = data});
}

static int compare_pids(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

void pids_sort(Buffer *pids)
{
    pid_t *at = (void *)pids->data;
    size_t count = BUFFER_COUNT(pids, pid_t), kept = 1;

    if (count == 0)
        return;
    qsort(at, count, sizeof(pid_t), compare_pids);
    for (size_t i = 1; i < count; i++)
        if (at[i] == 0 || at[i] != at[kept - 1])
            at[kept++] = at[i];
    pids->size = kept * sizeof(pid_t);
}

bool pids_contain(const Buffer *pids, pid_t pid)
{
    return pids->size &&
           bsearch(&pid, pids->data, BUFFER_COUNT(pids, pid_t), sizeof(pid), compare_pids);
}

/* A threaded cgroup's file is unreadable; the root of its threaded subtree lists its processes. */
static void read_pids(const Dir *dir, void *pids)
{
    cgroups_parse_pids(dir_read(dir, "cgroup.procs"), pids);
}

Buffer dir_list(const Dir *dir, unsigned flags)
{
    Buffer pids = {0};

    dir_walk(dir, flags, read_pids, &pids);
    pids_sort(&pids);
    return pids;
}

bool dir_is_populated(const Dir *dir)
{
    bool told = dir->hierarchy->version == 2 && !dir->excluded;
    int64_t populated = told ? dir_key(dir, "cgroup.events", "populated") : UNKNOWN;
    CLEANUP(buffer_deinit) Buffer pids = populated == UNKNOWN ? dir_list(dir, 0) : (Buffer){0};

    return populated > 0 || pids.size > 0;
}

int dir_locate(Dir *dir, int process)
{
    const char *text = procfs_cgroups(process);

    return text ? cgroups_parse_membership(text, dir->hierarchy, dir->path, sizeof(dir->path))
                : -ESRCH;
}

int dir_holds(const Dir *dir, int process)
{
    Dir found = {.hierarchy = dir->hierarchy};
    int status = dir_locate(&found, process);

    if (status == -ESRCH)
        return status;
    return status == 0 && cgroups_path_within(found.path, dir->path) &&
           !is_excluded(found.path, dir->excluded);
}
