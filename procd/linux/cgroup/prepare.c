/*
 * Chooses where our cgroups go, and tries it. Permissions do not tell: a container or a user can
 * often make a cgroup and then not move a process into it.
 */
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define USUAL_MOUNT "/sys/fs/cgroup"
/* No family has this id, so a sweep finds what an interrupted trial leaves. */
#define TRIAL_NAME "family-0"

static void top_note_family(const struct node *child, void *found)
{
    *(bool *)found |= node_is_family(child);
}

/* Families that a predecessor placed stay where they are, wherever this daemon has started. */
static bool top_find_earlier(struct node *top, const char *tops)
{
    size_t skip = strlen(top->hierarchy->mount);

    for (size_t length; *tops; tops += length + (tops[length] != '\0')) {
        length = strcspn(tops, "\n");
        bool found = false;
        if (strncmp(tops, top->hierarchy->mount, skip) == 0 && tops[skip] == '/' &&
            cgroups_path_clean(tops + skip, length - skip, top->path, CGROUPS_BASE_MAX) == 0)
            node_each_child(top, top_note_family, &found);
        if (found)
            return true;
    }
    return false;
}

static int top_choose(struct node *top, const struct cgroups_config *config)
{
    char name[sizeof config->tag + sizeof "procd-"];

    if (top_find_earlier(top, config->earlier_tops))
        return 0;
    if (config->parent[0]) {
        /* Admins write it with the mount point as well as without. */
        const char *mount = top->hierarchy->mount;
        const char *given = config->parent;
        if (cgroups_path_within(given, mount))
            given += strlen(mount);
        else if (cgroups_path_within(given, USUAL_MOUNT))
            given += strlen(USUAL_MOUNT);
        int result = cgroups_path_clean(given, strlen(given), top->path, CGROUPS_BASE_MAX);
        if (result < 0)
            return result;
    } else {
        node_init(top, top->hierarchy, top->hierarchy->home);
        if (strcmp(node_name(top), NODE_DAEMON) == 0)
            node_ascend(top);
    }
    snprintf(name, sizeof name, "procd-%s", config->tag);
    return node_descend(top, name) && strlen(top->path) < CGROUPS_BASE_MAX ? 0 : -ENAMETOOLONG;
}

/* A cgroup has only the controllers that each of its ancestors hands down. */
static unsigned parent_enable(const struct node *parent)
{
    struct node above = *parent;

    if (node_controllers(parent, "cgroup.controllers") != NODE_V2_CONTROLLERS &&
        node_ascend(&above))
        parent_enable(&above);
    return node_enable(parent, NODE_V2_CONTROLLERS);
}

static unsigned parent_prepare_v2(const struct node *parent, const struct cgroups_config *config,
                                  struct cgroups_reason *lacking)
{
    if (config->parent[0])
        return parent_enable(parent);

    unsigned offered = node_controllers(parent, "cgroup.controllers") & NODE_V2_CONTROLLERS;
    unsigned enabled = node_enable(parent, offered);
    if (offered && !enabled && strcmp(parent->path, parent->hierarchy->home) == 0 &&
        home_vacate(parent, config, lacking) == 0)
        enabled = node_enable(parent, offered);
    return enabled;
}

static int top_try(const struct node *top, pid_t subject, struct cgroups_reason *reason)
{
    struct node trial = *top;

    node_descend(&trial, TRIAL_NAME);
    int result = node_make(&trial, NODE_MODE);
    if (result < 0 && result != -EEXIST)
        return node_fail(reason, result, "make a cgroup in", top);
    result = node_write_number(&trial, "cgroup.procs", subject);
    if (result < 0) {
        node_remove(&trial);
        return node_fail(reason, result, "move a process into", top);
    }
    return 0;
}

static int hierarchy_prepare(struct cgroups_layout *layout, struct cgroups_hierarchy *hierarchy,
                             const struct cgroups_config *config, pid_t subject,
                             struct cgroups_reason *reason)
{
    struct node top = {.hierarchy = hierarchy};
    int result = top_choose(&top, config);
    if (result < 0)
        return cgroups_fail(reason, result, "cannot use %s as the parent of cgroups: %s",
                            config->parent[0] ? config->parent : hierarchy->home,
                            strerror(-result));

    struct node parent = top;
    node_ascend(&parent);
    int lock = hierarchy->version == 2 ? home_lock(&parent) : -1;

    result = config->parent[0] ? node_make_marked(&top) : node_make(&top, NODE_MODE_MARKED);
    if (result < 0 && result != -EEXIST)
        node_fail(reason, result, "make a cgroup in", &parent);
    else
        result = top_try(&top, subject, reason);

    if (result < 0)
        node_remove_marked(&top);
    else
        memcpy(hierarchy->top, top.path, strlen(top.path) + 1);
    if (result == 0 && hierarchy->version == 2)
        hierarchy->controllers =
            node_enable(&top, parent_prepare_v2(&parent, config, &layout->lacking));
    if (lock >= 0)
        close(lock);
    return result;
}

/* A process to move about. It does not outlive the worker. */
static pid_t subject_start(void)
{
    pid_t worker = getpid(), subject = fork();

    if (subject == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == worker)
            pause();
        _exit(0);
    }
    return subject < 0 ? -errno : subject;
}

/* The top of a private daemon is procd-run-PIDNS-PID. Nobody succeeds one that was killed. */
static void top_remove_if_abandoned(const struct node *top, void *own_name)
{
    const char *dash = strrchr(own_name, '-');
    size_t length = (size_t)(dash + 1 - (const char *)own_name);

    if (strncmp(node_name(top), own_name, length) != 0)
        return;
    int64_t pid = cgroups_parse_number(node_name(top) + length);
    if (pid > 0 && pid <= INT_MAX && kill((pid_t)pid, 0) < 0 && errno == ESRCH &&
        !node_populated(top))
        node_walk(top, NODE_CHILDREN_FIRST, node_visit_remove, NULL);
}

static void layout_clean_up(const struct cgroups_layout *layout)
{
    struct nodes tops;

    nodes_init(&tops, layout, &(struct cgroups_group){0});
    for (unsigned i = 0; i < tops.count; i++) {
        struct node node = tops.at[i];
        node_descend(&node, TRIAL_NAME);
        node_remove(&node);

        char *name = strrchr(tops.at[i].path, '/') + 1;
        node_ascend(&node);
        node_ascend(&node);
        if (strncmp(name, "procd-run-", strlen("procd-run-")) == 0)
            node_each_child(&node, top_remove_if_abandoned, name);
    }
}

static void layout_explain_lack(struct cgroups_layout *layout)
{
    unsigned missing = CGROUPS_LIMITING & ~cgroups_controllers(layout);
    const struct cgroups_hierarchy *first = &layout->hierarchies[0];

    if (!missing)
        layout->lacking.text[0] = '\0';
    else if (layout->lacking.text[0])
        return;
    else if (layout->count == 1 && first->version == 2)
        cgroups_fail(&layout->lacking, 0, "the cgroups above %s do not hand it down", first->top);
    else
        cgroups_fail(&layout->lacking, 0, "it is not mounted");
}

int cgroups_prepare(struct cgroups_layout *layout, const struct cgroups_config *config,
                    struct cgroups_reason *reason)
{
    pid_t subject = subject_start();
    if (subject < 0)
        return cgroups_fail(reason, subject, "cannot fork: %s", strerror(-subject));

    int first_error = 0;
    bool any = false;
    for (unsigned i = 0; i < layout->count; i++) {
        struct cgroups_hierarchy *hierarchy = &layout->hierarchies[i];
        struct cgroups_reason why;
        int result = hierarchy_prepare(layout, hierarchy, config, subject, &why);
        any |= result == 0;
        if (result < 0 && (hierarchy->controllers & CGROUPS_LIMITING))
            layout->lacking = why;
        if (result < 0 && first_error == 0) {
            first_error = result;
            *reason = why;
        }
    }
    kill(subject, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(subject, NULL, 0));
    layout_clean_up(layout);
    layout_explain_lack(layout);
    return any ? 0 : first_error;
}
