/*
 * Signalling all of a cgroup. A list of pids is stale as soon as one of them forks, so it is
 * cgroup.kill, or else freeze, list, signal and thaw. No freeze outlasts the call.
 */
#include "procd/driver/process.h"
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define FREEZE_FIRST_PAUSE_USEC 50
#define FREEZE_LONGEST_PAUSE_USEC 10000

static int node_set_frozen(const struct node *node, bool frozen)
{
    if (node->hierarchy->version == 2)
        return node_write(node, "cgroup.freeze", frozen ? "1" : "0");
    return node_write(node, "freezer.state", frozen ? "FROZEN" : "THAWED");
}

static bool node_is_frozen(const struct node *node)
{
    if (node->hierarchy->version == 2)
        return node_key(node, "cgroup.events", "frozen") == 1;
    char *text = node_read(node, "freezer.state");
    bool frozen = text && strncmp(text, "FROZEN", strlen("FROZEN")) == 0;
    free(text);
    return frozen;
}

void node_thaw(const struct node *node)
{
    if (node_serves(node, CGROUPS_FREEZER))
        node_set_frozen(node, false);
}

static void node_visit_thaw(const struct node *node, void *context)
{
    (void)context;
    node_thaw(node);
}

void cgroups_thaw(const struct cgroups_layout *layout, const struct cgroups_group *group)
{
    struct nodes nodes;

    nodes_init(&nodes, layout, group);
    for (unsigned i = 0; i < nodes.count; i++)
        node_thaw(&nodes.at[i]);
}

static const struct node *nodes_start_freezing(const struct nodes *nodes)
{
    for (unsigned i = 0; i < nodes->count; i++)
        if (node_serves(&nodes->at[i], CGROUPS_FREEZER) &&
            node_set_frozen(&nodes->at[i], true) == 0)
            return &nodes->at[i];
    return NULL;
}

static int node_await_frozen(const struct node *node, uint64_t patience_usec)
{
    useconds_t pause = FREEZE_FIRST_PAUSE_USEC;

    for (uint64_t waited = 0; !node_is_frozen(node); waited += pause) {
        if (waited >= patience_usec)
            return -ETIMEDOUT;
        pause = pause * 2 < FREEZE_LONGEST_PAUSE_USEC ? pause * 2 : FREEZE_LONGEST_PAUSE_USEC;
        usleep(pause);
        /* v1 overlooks a task that was busy at the time, until it is asked again. */
        if (node->hierarchy->version == 1)
            node_set_frozen(node, true);
    }
    return 0;
}

/* Freezing such a cgroup, or cgroup.kill, would hit the daemon or this worker. */
static bool nodes_hold_daemon(const struct nodes *nodes, pid_t daemon)
{
    const pid_t pids[] = {daemon, getpid()};
    bool held = false;

    for (size_t i = 0; i < sizeof pids / sizeof pids[0]; i++) {
        int process = proc_open(pids[i]);
        if (process < 0)
            continue;
        for (unsigned j = 0; j < nodes->count; j++)
            held |= node_serves(&nodes->at[j], CGROUPS_FREEZER) &&
                    node_holds(&nodes->at[j], process) > 0;
        close(process);
    }
    return held;
}

static void node_signal_each(const struct node *node, const struct cgroups_signal *signal)
{
    struct pid_list list;

    node_list(node, 0, &list);
    for (size_t i = 0; i < list.count; i++) {
        pid_t pid = list.pids[i];
        int process = pid == signal->daemon || pid == getpid() ? -1 : proc_open(pid);
        if (process < 0)
            continue;
        /* The pid may have passed to a stranger since it was listed. */
        if (node_holds(node, process) > 0 && proc_parent(process) != signal->daemon &&
            proc_signalable_by(process, signal->sender))
            handle_signal(process, pid, signal->number);
        close(process);
    }
    free(list.pids);
}

static int nodes_signal_frozen(const struct nodes *nodes, const struct cgroups_signal *signal)
{
    const struct node *freezer = nodes_start_freezing(nodes);
    int result = freezer ? node_await_frozen(freezer, signal->freeze_usec) : 0;

    node_signal_each(&nodes->at[0], signal);
    if (freezer)
        node_thaw(freezer);
    return result;
}

/* Under the v1 freezer not even SIGKILL takes effect. */
static void nodes_thaw_v1_subtree(const struct nodes *nodes)
{
    const struct node *freezer = nodes_find(nodes, CGROUPS_FREEZER);
    if (freezer && freezer->hierarchy->version == 1)
        node_walk(freezer, 0, node_visit_thaw, NULL);
}

int cgroups_signal(const struct cgroups_layout *layout, const struct cgroups_group *group,
                   const struct cgroups_signal *signal)
{
    bool killing = signal->number == SIGKILL;
    struct nodes nodes;
    int result = 0;

    nodes_init(&nodes, layout, group);
    if (nodes.count == 0 || !node_has(&nodes.at[0], ""))
        return -ENOENT;

    if (nodes_hold_daemon(&nodes, signal->daemon))
        node_signal_each(&nodes.at[0], signal);
    else if (!killing || signal->sender != CGROUPS_ANY_USER ||
             node_write(&nodes.at[0], "cgroup.kill", "1") < 0)
        result = nodes_signal_frozen(&nodes, signal);
    if (killing)
        nodes_thaw_v1_subtree(&nodes);
    return result;
}
