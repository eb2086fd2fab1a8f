/* Removal. Nothing here moves a job's process or touches a cgroup that still holds one. */
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

void node_visit_remove(const struct node *node, void *context)
{
    (void)context;
    node_remove(node);
}

int node_remove_tree(const struct node *node)
{
    /* A job that still runs may have a use for its empty sub-cgroups. */
    if (node_populated(node))
        return -EBUSY;
    node_walk(node, NODE_CHILDREN_FIRST | NODE_SKIP_FAMILIES, node_visit_remove, NULL);
    return node_has(node, "") ? -EBUSY : 0;
}

bool node_is_marked(const struct node *node)
{
    struct stat status;
    return node->path[0] && node_stat(node, &status) == 0 && (status.st_mode & S_ISVTX);
}

void node_remove_marked(const struct node *node)
{
    struct node step = *node;

    while (!node_has(&step, "") || (node_is_marked(&step) && node_remove(&step) == 0))
        if (!node_ascend(&step))
            break;
}

int cgroups_remove(const struct cgroups_layout *layout, const struct cgroups_group *group)
{
    struct nodes nodes;
    int result = 0;

    nodes_init(&nodes, layout, group);
    for (unsigned i = 0; i < nodes.count; i++) {
        const struct node *node = &nodes.at[i];
        if ((!group->named || node_is_marked(node)) && node_remove_tree(node) < 0)
            result = -EBUSY;
        else if (group->named)
            node_remove_marked(node);
    }
    return result;
}

struct sweeper {
    const struct cgroups_sweep *sweep;
    int remaining;
};

int cgroups_compare_ids(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static void sweeper_visit(const struct node *node, void *context)
{
    struct sweeper *sweeper = context;
    const struct cgroups_sweep *sweep = sweeper->sweep;
    int64_t parsed = cgroups_parse_family(node_name(node), strlen(node_name(node)));
    uint64_t id = (uint64_t)parsed;

    if (parsed < 0)
        return;
    node_each_child(node, sweeper_visit, sweeper);
    if (id < sweep->from || id >= sweep->to ||
        bsearch(&id, sweep->keep, sweep->keep_count, sizeof id, cgroups_compare_ids))
        return;
    if (node_remove_tree(node) < 0) {
        node_thaw(node);
        sweeper->remaining++;
    }
}

int cgroups_sweep(const struct cgroups_layout *layout, const struct cgroups_sweep *sweep)
{
    struct nodes tops;
    int remaining = 0;

    nodes_init(&tops, layout, &(struct cgroups_group){0});
    for (unsigned i = 0; i < tops.count; i++) {
        struct sweeper sweeper = {.sweep = sweep};
        node_each_child(&tops.at[i], sweeper_visit, &sweeper);
        if (sweeper.remaining > remaining)
            remaining = sweeper.remaining;
    }
    return remaining;
}

/* Our top in the daemon's own cgroup also tells other daemons there not to restore that. */
static bool top_is_a_claim(const struct node *top)
{
    struct node leaf = *top;
    return node_ascend(&leaf) && node_descend(&leaf, NODE_DAEMON) && node_is_marked(&leaf);
}

void cgroups_tidy(const struct cgroups_layout *layout)
{
    struct nodes tops;

    nodes_init(&tops, layout, &(struct cgroups_group){0});
    for (unsigned i = 0; i < tops.count; i++)
        if (!top_is_a_claim(&tops.at[i]))
            node_remove(&tops.at[i]);
}

void cgroups_release(const struct cgroups_layout *layout)
{
    struct nodes tops;

    nodes_init(&tops, layout, &(struct cgroups_group){0});
    for (unsigned i = 0; i < tops.count; i++) {
        struct node *node = &tops.at[i];
        bool claim = top_is_a_claim(node);
        node_remove(node);
        node_ascend(node);
        if (claim) {
            int lock = home_lock(node);
            home_restore(node);
            if (lock >= 0)
                close(lock);
        } else if (!cgroups_path_within(node->hierarchy->home, node->path)) {
            node_remove_marked(node);
        }
    }
}
