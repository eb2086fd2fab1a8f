/* Inside the cgroup module: one directory of one hierarchy, and the processes that it holds. */
#pragma once

#include "procd/driver/cgroups.h"
#include "procd/linux/cgroup/parse.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

#define NODE_MEMBERS "members"
#define NODE_DAEMON "procd-daemon"
#define NODE_MODE 0755
/* The sticky bit marks a cgroup outside our top as ours to remove, in the same step as mkdir. */
#define NODE_MODE_MARKED (NODE_MODE | S_ISVTX)
#define NODE_V2_CONTROLLERS (CGROUPS_MEMORY | CGROUPS_CPU | CGROUPS_PIDS | CGROUPS_IO)

struct node {
    const struct cgroups_hierarchy *hierarchy;
    char path[PATH_MAX - CGROUPS_MOUNT_MAX - NAME_MAX];
};

/* One cgroup in every hierarchy that it uses, in the order of the layout. */
struct nodes {
    unsigned count;
    struct node at[CGROUPS_HIERARCHIES_MAX];
};

struct pid_list {
    pid_t *pids; /* ascending, no repeats */
    size_t count, capacity;
    size_t hidden; /* those of other pid namespaces */
};

enum {
    NODE_CHILDREN_FIRST = 1 << 0,
    NODE_SKIP_FAMILIES = 1 << 1,
};

typedef void node_visit_fn(const struct node *node, void *context);

/* Sets the reason, and returns error. */
__attribute__((format(printf, 3, 4))) int cgroups_fail(struct cgroups_reason *reason, int error,
                                                       const char *format, ...);

/* Fails with "cannot VERB DIRECTORY: ERROR". */
int node_fail(struct cgroups_reason *reason, int error, const char *verb, const struct node *node);

/* Returns a file's text for the caller to free, or NULL and errno. */
char *cgroups_read_at(int directory, const char *path);

void node_init(struct node *node, const struct cgroups_hierarchy *hierarchy, const char *path);
bool node_descend(struct node *node, const char *name);
bool node_ascend(struct node *node);
const char *node_name(const struct node *node);
const char *node_label(const struct node *node);
bool node_is_family(const struct node *node);
bool node_is_marked(const struct node *node);

/* Whether this directory has the controller's files, or may have them. */
bool node_serves(const struct node *node, unsigned controller);

/* file may be "" for the directory itself. */
bool node_has(const struct node *node, const char *file);
int node_stat(const struct node *node, struct stat *status);
int node_open(const struct node *node, const char *file, int flags);
char *node_read(const struct node *node, const char *file);
int64_t node_number(const struct node *node, const char *file);
int64_t node_key(const struct node *node, const char *file, const char *key);
unsigned node_controllers(const struct node *node, const char *file);
int node_write(const struct node *node, const char *file, const char *text);
int node_write_number(const struct node *node, const char *file, int64_t number);

/* Sets a controller's value. */
int node_set(const struct node *node, const char *file, const char *text);

/* Makes one directory. Gives -EEXIST if it is there. */
int node_make(const struct node *node, mode_t mode);

/* Makes a directory and its parents, marked, and hands the v2 controllers down to it. */
int node_make_marked(const struct node *node);

/* Gives the children of a v2 cgroup what it has of the controllers. Returns those they now get. */
unsigned node_enable(const struct node *node, unsigned controllers);

/* Removes one empty directory. One that is gone already is no error. */
int node_remove(const struct node *node);
node_visit_fn node_visit_remove;

/* Removes an empty cgroup and what its job made beneath it. */
int node_remove_tree(const struct node *node);

/* Removes a cgroup, then its parents, for as long as they are marked and empty. */
void node_remove_marked(const struct node *node);

/* Visits the children, or the whole subtree with the node itself. */
void node_each_child(const struct node *node, node_visit_fn *visit, void *context);
void node_walk(const struct node *node, unsigned flags, node_visit_fn *visit, void *context);

/* Lists the subtree's processes. The caller frees list->pids. */
void node_list(const struct node *node, unsigned flags, struct pid_list *list);
const pid_t *pid_list_find(const struct pid_list *list, pid_t pid);
bool node_populated(const struct node *node);

void node_thaw(const struct node *node);
int64_t node_memory_limit(const struct node *node);
int64_t node_memory_peak(const struct node *node);

/* In the subtree, but for subfamilies. */
int64_t node_count_oom_kills(const struct node *node);

void nodes_init(struct nodes *nodes, const struct cgroups_layout *layout,
                const struct cgroups_group *group);

/* The node that has a controller: v1's if there is one, else v2's, else NULL. */
const struct node *nodes_find(const struct nodes *nodes, unsigned controller);
void nodes_read_counters(const struct nodes *nodes, struct cgroups_counters *counters);
void nodes_read_limits(const struct nodes *nodes, struct cgroups_limits *limits);

/* Fails, naming the limit, if a move between two cgroups would leave one behind. */
int node_check_departure(const struct node *from, const struct node *to,
                         struct cgroups_reason *reason);

/* Makes the daemon's own v2 cgroup able to hand down controllers, if that is ours to do. */
int home_vacate(const struct node *home, const struct cgroups_config *config,
                struct cgroups_reason *reason);
void home_restore(const struct node *home);

/* Keeps other daemons from reshaping a cgroup until the descriptor is closed. */
int home_lock(const struct node *home);

/* A process is held by a descriptor of its /proc directory, which never comes to mean another. */
int proc_open(pid_t pid);

/* These two can hang on a stuck process. The second is meant to. */
bool proc_born_by(int process, uint64_t ticks);
void proc_await_memory_map(int process);

/* 1 if the subtree holds it, 0 if not, -ESRCH if it has ended. */
int node_holds(const struct node *node, int process);

/* The text of its cgroup file. NULL for a process that has ended. */
char *proc_read_membership(int process);
pid_t proc_parent(int process);
bool proc_signalable_by(int process, uid_t sender);

#ifdef HAVE_LIBCGROUP
/* Where libcgroup finds a controller mounted. */
int v1_mount_point(unsigned controller, char *point, size_t size);
int v1_make(const struct node *node);
int v1_set(const struct node *node, const char *file, const char *text);
void v1_remove(const struct node *node);
#endif
