/* Paths, files and subtrees of one cgroup directory. */
#include "procd/linux/cgroup/node.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A walk holds a descriptor for each level. */
#define WALK_DEPTH_MAX 256

int cgroups_fail(struct cgroups_reason *reason, int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason->text, sizeof reason->text, format, arguments);
    va_end(arguments);
    return error;
}

int node_fail(struct cgroups_reason *reason, int error, const char *verb, const struct node *node)
{
    return cgroups_fail(reason, error, "cannot %s %s%s: %s", verb, node->hierarchy->mount,
                        node->path, strerror(-error));
}

char *cgroups_read_at(int directory, const char *path)
{
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    FILE *file = fdopen(fd, "r");
    if (!file) {
        close(fd);
        return NULL;
    }

    char *text = NULL;
    size_t size = 0;
    if (getdelim(&text, &size, '\0', file) < 0 || ferror(file)) {
        free(text);
        text = ferror(file) ? NULL : strdup("");
    }
    int error = errno;
    fclose(file);
    errno = error;
    return text;
}

void node_init(struct node *node, const struct cgroups_hierarchy *hierarchy, const char *path)
{
    node->hierarchy = hierarchy;
    snprintf(node->path, sizeof node->path, "%s", path);
}

bool node_descend(struct node *node, const char *name)
{
    size_t used = strlen(node->path), length = strlen(name);

    if (used + length + 2 > sizeof node->path)
        return false;
    node->path[used] = '/';
    memcpy(node->path + used + 1, name, length + 1);
    return true;
}

bool node_ascend(struct node *node)
{
    char *slash = strrchr(node->path, '/');
    if (slash)
        *slash = '\0';
    return slash != NULL;
}

const char *node_name(const struct node *node)
{
    const char *slash = strrchr(node->path, '/');
    return slash ? slash + 1 : "";
}

const char *node_label(const struct node *node)
{
    return node->path[0] ? node->path : "/";
}

bool node_is_family(const struct node *node)
{
    return cgroups_parse_family(node_name(node), strlen(node_name(node))) >= 0;
}

bool node_serves(const struct node *node, unsigned controller)
{
    return node->hierarchy->version == 2 || (node->hierarchy->controllers & controller);
}

static const char *node_file(const struct node *node, const char *file, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s%s/%s", node->hierarchy->mount, node->path, file);
    return path;
}

bool node_has(const struct node *node, const char *file)
{
    char path[PATH_MAX];
    return access(node_file(node, file, path), F_OK) == 0;
}

int node_stat(const struct node *node, struct stat *status)
{
    char path[PATH_MAX];
    return stat(node_file(node, "", path), status) < 0 ? -errno : 0;
}

int node_open(const struct node *node, const char *file, int flags)
{
    char path[PATH_MAX];
    int fd = open(node_file(node, file, path), flags | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

char *node_read(const struct node *node, const char *file)
{
    char path[PATH_MAX];
    return cgroups_read_at(AT_FDCWD, node_file(node, file, path));
}

int64_t node_number(const struct node *node, const char *file)
{
    char *text = node_read(node, file);
    int64_t number = text ? cgroups_parse_number(text) : CGROUPS_UNKNOWN;
    free(text);
    return number;
}

int64_t node_key(const struct node *node, const char *file, const char *key)
{
    char *text = node_read(node, file);
    int64_t number = text ? cgroups_parse_key(text, key) : CGROUPS_UNKNOWN;
    free(text);
    return number;
}

unsigned node_controllers(const struct node *node, const char *file)
{
    char *text = node_read(node, file);
    unsigned controllers = text ? cgroups_parse_controllers(text, strlen(text)) : 0;
    free(text);
    return controllers;
}

int node_write(const struct node *node, const char *file, const char *text)
{
    int fd = node_open(node, file, O_WRONLY | O_TRUNC);
    if (fd < 0)
        return fd;
    int result = TEMP_FAILURE_RETRY(write(fd, text, strlen(text))) < 0 ? -errno : 0;
    close(fd);
    return result;
}

int node_write_number(const struct node *node, const char *file, int64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, number);
    return node_write(node, file, text);
}

int node_set(const struct node *node, const char *file, const char *text)
{
#ifdef HAVE_LIBCGROUP
    if (node->hierarchy->version == 1)
        return v1_set(node, file, text);
#endif
    return node_write(node, file, text);
}

static int node_mkdir(const struct node *node, mode_t mode)
{
    char path[PATH_MAX];

#ifdef HAVE_LIBCGROUP
    /* libcgroup cannot give a new directory our mark. */
    if (node->hierarchy->version == 1 && mode == NODE_MODE)
        return node_has(node, "") ? -EEXIST : v1_make(node);
#endif
    return mkdir(node_file(node, "", path), mode) < 0 ? -errno : 0;
}

int node_make(const struct node *node, mode_t mode)
{
    /* Jobs read their own limits, whatever umask the daemon was given. */
    mode_t mask = umask(022);
    int result = node_mkdir(node, mode);
    umask(mask);

    /* Before Linux 5.11 a v1 memory cgroup does not count its children unless it is told to. */
    if (result == 0 && node->hierarchy->version == 1 && node_serves(node, CGROUPS_MEMORY))
        node_write(node, "memory.use_hierarchy", "1");
    return result;
}

int node_make_marked(const struct node *node)
{
    struct node parent = *node;

    if (!node_ascend(&parent) || node_has(node, ""))
        return -EEXIST;
    int result = node_make_marked(&parent);
    if (result < 0 && result != -EEXIST)
        return result;
    node_enable(&parent, NODE_V2_CONTROLLERS);
    return node_make(node, NODE_MODE_MARKED);
}

/* The kernel would let cpu and pids through, and then refuse processes in any child. */
static bool node_must_stay_leaf(const struct node *node)
{
    if (!node_has(node, "cgroup.events"))
        return false; /* the root */
    char *text = node_read(node, "cgroup.procs");
    bool occupied = !text || *text;
    free(text);
    return occupied;
}

unsigned node_enable(const struct node *node, unsigned controllers)
{
    if (node->hierarchy->version != 2 || !controllers)
        return 0;

    unsigned enabled = node_controllers(node, "cgroup.subtree_control") & controllers;
    unsigned missing = node_controllers(node, "cgroup.controllers") & controllers & ~enabled;
    if (!missing || node_must_stay_leaf(node))
        return enabled;

    /* One at a time, as the kernel may refuse one: cpu, beside real-time processes. */
    for (unsigned controller = 1; controller <= missing; controller <<= 1) {
        char text[16];
        snprintf(text, sizeof text, "+%s", cgroups_controller_name(controller, 2));
        if ((missing & controller) && node_write(node, "cgroup.subtree_control", text) == 0)
            enabled |= controller;
    }
    return enabled;
}

int node_remove(const struct node *node)
{
    char path[PATH_MAX];

#ifdef HAVE_LIBCGROUP
    /* libcgroup reports success for a cgroup that it has left, and failure for one removed. */
    if (node->hierarchy->version == 1) {
        v1_remove(node);
        return node_has(node, "") ? -EBUSY : 0;
    }
#endif
    return rmdir(node_file(node, "", path)) < 0 && errno != ENOENT ? -errno : 0;
}

void node_each_child(const struct node *node, node_visit_fn *visit, void *context)
{
    char path[PATH_MAX];
    struct stat status;

    /* Most cgroups have no child, and their count of links says so without a listing. */
    if (node_stat(node, &status) < 0 || status.st_nlink == 2)
        return;
    DIR *directory = opendir(node_file(node, "", path));
    if (!directory)
        return;

    struct node child = *node;
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_type != DT_DIR || !strcmp(entry->d_name, ".") ||
            !strcmp(entry->d_name, "..") || !node_descend(&child, entry->d_name))
            continue;
        visit(&child, context);
        node_ascend(&child);
    }
    closedir(directory);
}

struct walk {
    unsigned flags, depth;
    node_visit_fn *visit;
    void *context;
};

static void walk_step(const struct node *node, void *context)
{
    struct walk *walk = context;

    /* Subfamilies are children. Deeper ones are those of a procd that the job has started. */
    if (walk->depth == 1 && (walk->flags & NODE_SKIP_FAMILIES) && node_is_family(node))
        return;
    if (!(walk->flags & NODE_CHILDREN_FIRST))
        walk->visit(node, walk->context);
    if (++walk->depth < WALK_DEPTH_MAX)
        node_each_child(node, walk_step, walk);
    walk->depth--;
    if (walk->flags & NODE_CHILDREN_FIRST)
        walk->visit(node, walk->context);
}

void node_walk(const struct node *node, unsigned flags, node_visit_fn *visit, void *context)
{
    walk_step(node, &(struct walk){.flags = flags, .visit = visit, .context = context});
}

static void pid_list_add(struct pid_list *list, pid_t pid)
{
    if (pid > 0 && list->count == list->capacity) {
        pid_t *pids = reallocarray(list->pids, 2 * list->capacity + 64, sizeof *pids);
        if (pids) {
            list->pids = pids;
            list->capacity = 2 * list->capacity + 64;
        }
    }
    if (pid > 0 && list->count < list->capacity)
        list->pids[list->count++] = pid;
    else
        list->hidden++;
}

/* A threaded cgroup's file is unreadable; the root of its threaded subtree lists its processes. */
static void pid_list_read(const struct node *node, void *list)
{
    char *text = node_read(node, "cgroup.procs");
    pid_t pid;

    for (const char *cursor = text; cursor && cgroups_parse_pid(&cursor, &pid);)
        pid_list_add(list, pid);
    free(text);
}

static int pid_compare(const void *a, const void *b)
{
    return *(const pid_t *)a - *(const pid_t *)b;
}

void node_list(const struct node *node, unsigned flags, struct pid_list *list)
{
    *list = (struct pid_list){0};
    node_walk(node, flags, pid_list_read, list);
    if (list->count == 0)
        return;

    qsort(list->pids, list->count, sizeof *list->pids, pid_compare);
    size_t kept = 1;
    for (size_t i = 1; i < list->count; i++)
        if (list->pids[i] != list->pids[kept - 1])
            list->pids[kept++] = list->pids[i];
    list->count = kept;
}

const pid_t *pid_list_find(const struct pid_list *list, pid_t pid)
{
    return list->count ? bsearch(&pid, list->pids, list->count, sizeof pid, pid_compare) : NULL;
}

bool node_populated(const struct node *node)
{
    if (node->hierarchy->version == 2) {
        int64_t populated = node_key(node, "cgroup.events", "populated");
        if (populated >= 0)
            return populated;
    }
    struct pid_list list;
    node_list(node, 0, &list);
    free(list.pids);
    return list.count + list.hidden > 0;
}
