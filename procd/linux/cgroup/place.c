/* Making a family's cgroup and moving processes into it. */
#include "procd/driver/process.h"
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Another worker may remove an empty parent while a cgroup is being made in it. */
#define MAKE_TRIES 4

/* One process on its way to one cgroup, in every hierarchy. */
struct move {
    struct cgroups_process who;
    int process;
    struct nodes from, to;
};

static bool node_needs_leaf(const struct node *node, const struct cgroups_group *group)
{
    return !group->named && node->hierarchy->version == 2 && node->hierarchy->controllers;
}

/* HTCondor's jobs are at home wherever its daemons are, and in the cgroups that we gave them. */
static bool node_is_home(const struct node *node)
{
    const struct cgroups_hierarchy *hierarchy = node->hierarchy;
    return strcmp(node->path, hierarchy->home) == 0 ||
           (hierarchy->top[0] && cgroups_path_within(node->path, hierarchy->top));
}

static int move_locate(struct move *move, struct cgroups_reason *reason)
{
    char *text = proc_read_membership(move->process);
    int result = text ? 0 : cgroups_fail(reason, -ESRCH, "the process has ended");

    move->from.count = move->to.count;
    for (unsigned i = 0; i < move->to.count && result == 0; i++) {
        struct node *from = &move->from.at[i];
        from->hierarchy = move->to.at[i].hierarchy;
        result = cgroups_parse_membership(text, from->hierarchy, from->path, sizeof from->path);
        if (result < 0)
            cgroups_fail(reason, result, "the process is in a cgroup that %s does not show",
                         from->hierarchy->mount);
    }
    free(text);
    return result;
}

static int move_check(const struct move *move, const struct cgroups_policy *policy,
                      struct cgroups_reason *reason)
{
    /*
     * A move to another cpuset waits for the process's memory map while it holds locks that every
     * fork on the node needs. Here, a stuck process holds up only this worker.
     */
    proc_await_memory_map(move->process);
    if (!proc_born_by(move->process, move->who.born_by))
        return cgroups_fail(reason, -ESRCH, "the process has ended");
    if (!proc_signalable_by(move->process, policy->owner))
        return cgroups_fail(reason, -EPERM, "the process is another user's");
    for (unsigned i = 0; i < move->to.count; i++) {
        const struct node *from = &move->from.at[i];
        if (policy->from_home_only && !node_is_home(from))
            return cgroups_fail(reason, -EPERM, "HTCondor has put the process in cgroup %s",
                                node_label(from));
        int result = node_check_departure(from, &move->to.at[i], reason);
        if (result < 0)
            return result;
    }
    return 0;
}

static bool move_has_arrived(const struct move *move)
{
    for (unsigned i = 0; i < move->to.count; i++)
        if (!cgroups_path_within(move->from.at[i].path, move->to.at[i].path))
            return false;
    return true;
}

static int move_carry_out(struct move *move, const struct cgroups_group *group,
                          struct cgroups_reason *reason)
{
    for (unsigned i = 0; i < move->to.count; i++) {
        struct node leaf = move->to.at[i];
        if (node_needs_leaf(&leaf, group))
            node_descend(&leaf, NODE_MEMBERS);
        /* The kernel takes a bare pid, and what came before may have hung for any time. */
        int result = handle_holds_pid(move->process)
                         ? node_write_number(&leaf, "cgroup.procs", move->who.pid)
                         : -ESRCH;
        if (result == 0)
            continue;
        while (result != -ESRCH && i-- > 0)
            node_write_number(&move->from.at[i], "cgroup.procs", move->who.pid);
        return node_fail(reason, result, "move the process into", &leaf);
    }

    /* Writing a zombie's pid succeeds and moves nothing. */
    int result = move_locate(move, reason);
    if (result == 0 && !move_has_arrived(move))
        return node_fail(reason, -EAGAIN, "keep the process in", &move->to.at[0]);
    return result;
}

/*
 * A process may be deeper than its family's cgroup: in that of a family which was unregistered
 * while it ran. The new cgroup goes there, so that the old one's limits still hold.
 */
static void group_deepen(struct cgroups_group *group, uint64_t id, const struct node *parent,
                         const char *path)
{
    if (!cgroups_path_within(path, parent->path))
        return;
    size_t used = strlen(group->name);
    for (const char *rest = path + strlen(parent->path); *rest;) {
        size_t length = 1 + strcspn(rest + 1, "/");
        int64_t found = cgroups_parse_family(rest + 1, length - 1);
        /* It is in its own already if a worker was killed after the move. */
        if (found < 0 || (uint64_t)found == id || used + length >= sizeof group->name)
            break;
        memcpy(group->name + used, rest, length);
        group->name[used += length] = '\0';
        rest += length;
    }
}

static int group_name_child(struct cgroups_group *group, uint64_t id, struct cgroups_reason *reason)
{
    size_t used = strlen(group->name), room = sizeof group->name - used;

    if ((size_t)snprintf(group->name + used, room, "/family-%" PRIu64, id) >= room)
        return cgroups_fail(reason, -ENAMETOOLONG, "the cgroup's path would be too long");
    return 0;
}

/* Makes the cgroups from the top down to this one. */
static int node_make_own(const struct node *node)
{
    bool top = strcmp(node->path, node->hierarchy->top) == 0;
    struct node parent = *node;

    node_ascend(&parent);
    if (!top && !node_has(&parent, "")) {
        int result = node_make_own(&parent);
        if (result < 0 && result != -EEXIST)
            return result;
    }
    /* The parent's maker may not have come so far yet, or have been killed on the way. */
    if (!top)
        node_enable(&parent, node->hierarchy->controllers);
    return node_make(node, top ? NODE_MODE_MARKED : NODE_MODE);
}

static int node_make_for(const struct node *node, const struct cgroups_group *group)
{
    int result = -ENOENT;

    for (int i = 0; i < MAKE_TRIES && (result == -ENOENT || result == -ENODEV); i++)
        result = group->named ? node_make_marked(node) : node_make_own(node);
    return result;
}

/* A cgroup that the admin made, or that another family uses, keeps its settings. */
static bool placement_may_reset(const struct cgroups_placement *placement, const struct node *node)
{
    return !placement->group.named || (!placement->shared && node_is_marked(node));
}

/* Returns 1 if an older cgroup had to be adopted. */
static int node_make_fresh(const struct node *node, const struct cgroups_placement *placement)
{
    const struct cgroups_group *group = &placement->group;
    int result = node_make_for(node, group);
    if (result == -EEXIST && placement_may_reset(placement, node) && node_remove_tree(node) == 0)
        result = node_make_for(node, group);
    if (result < 0 && result != -EEXIST)
        return result;

    if (node_needs_leaf(node, group)) {
        struct node leaf = *node;
        node_descend(&leaf, NODE_MEMBERS);
        int made = node_make_own(&leaf);
        if (made < 0 && made != -EEXIST)
            return made;
    }
    return result == -EEXIST;
}

/* The new family inherits neither a freeze, nor counts, nor an earlier job's limits. */
static void placement_adopt(const struct cgroups_layout *layout, const struct nodes *nodes,
                            struct cgroups_placement *placement)
{
    const struct node *memory = nodes_find(nodes, CGROUPS_MEMORY);
    struct cgroups_reason ignored;

    cgroups_thaw(layout, &placement->group);
    bool stale = true;
    for (unsigned i = 0; i < nodes->count; i++)
        stale &= placement_may_reset(placement, &nodes->at[i]) && !node_populated(&nodes->at[i]);
    if (stale)
        cgroups_limit(layout, &placement->group, &(struct cgroups_limits){0}, &ignored);

    nodes_read_counters(nodes, &placement->baseline);
    if (!memory)
        return;
    if (node_write(memory, "memory.max_usage_in_bytes", "0") == 0)
        placement->baseline.kernel_peak_bytes = CGROUPS_UNKNOWN;
    placement->oom_kills = node_count_oom_kills(memory);
}

static int placement_make(const struct cgroups_layout *layout, const struct nodes *nodes,
                          struct cgroups_placement *placement, struct cgroups_reason *reason)
{
    bool adopted = false;

    for (unsigned i = 0; i < nodes->count; i++) {
        int result = node_make_fresh(&nodes->at[i], placement);
        if (result < 0)
            return node_fail(reason, result, "make cgroup", &nodes->at[i]);
        adopted |= result > 0;
    }
    if (adopted)
        placement_adopt(layout, nodes, placement);
    return cgroups_limit(layout, &placement->group, &placement->limits, reason);
}

static int placement_run(const struct cgroups_layout *layout, struct cgroups_placement *placement,
                         int process, struct cgroups_reason *reason)
{
    struct cgroups_group *group = &placement->group;
    struct move move = {.who = placement->process, .process = process};

    nodes_init(&move.to, layout, group);
    if (move.to.count == 0)
        return cgroups_fail(reason, -EOPNOTSUPP, "%s",
                            layout->unsupported_v1 ? layout->lacking.text
                                                   : "no cgroup hierarchy can be used");
    int result = move_locate(&move, reason);
    if (result == 0 && !group->named) {
        group_deepen(group, placement->id, &move.to.at[0], move.from.at[0].path);
        result = group_name_child(group, placement->id, reason);
        nodes_init(&move.to, layout, group);
    }
    if (result == 0)
        result = move_check(&move, &placement->policy, reason);
    if (result < 0)
        return result;

    result = placement_make(layout, &move.to, placement, reason);
    if (result == 0)
        result = move_carry_out(&move, group, reason);
    if (result < 0 && !placement->shared)
        cgroups_remove(layout, group);
    return result;
}

int cgroups_place(const struct cgroups_layout *layout, struct cgroups_placement *placement,
                  struct cgroups_reason *reason)
{
    cgroups_counters_init(&placement->baseline);
    placement->oom_kills = 0;

    int process = proc_open(placement->process.pid);
    if (process < 0)
        return cgroups_fail(reason, process, "cannot find the process: %s", strerror(-process));
    int result = placement_run(layout, placement, process, reason);
    close(process);
    return result;
}

int cgroups_gather(const struct cgroups_layout *layout, const struct cgroups_group *group,
                   const struct cgroups_process *processes, unsigned count,
                   const struct cgroups_policy *policy)
{
    struct cgroups_reason ignored;
    struct move move;
    int moved = 0;

    nodes_init(&move.to, layout, group);
    for (unsigned i = 0; i < count; i++) {
        move.who = processes[i];
        move.process = proc_open(move.who.pid);
        if (move.process < 0)
            continue;
        if (move_locate(&move, &ignored) == 0 && !move_has_arrived(&move) &&
            move_check(&move, policy, &ignored) == 0 && move_carry_out(&move, group, &ignored) == 0)
            moved++;
        close(move.process);
    }
    return moved;
}
