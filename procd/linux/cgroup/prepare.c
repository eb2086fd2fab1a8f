/* Chooses where our cgroups go, and tries it. Permissions do not tell: a container or a user can
 * often make a cgroup and then not move a process into it. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procd/linux/cgroup/dir.h"

#define USUAL_MOUNT "/sys/fs/cgroup"
/* No family has this id, so what an interrupted trial leaves is found to be stale. */
#define TRIAL_NAME "family-0"

void cgroups_configure(CgroupConfig *config, const Settings *settings,
                       char *const earlier_tops[MAX_HIERARCHIES])
{
    const char *address = settings->address ? settings->address : settings->socket;
    CLEANUP(freep) char *here = address && *address == '/' ? NULL : get_current_dir_name();
    CLEANUP(freep)
    char *identity = xasprintf("%u:%s/%s", geteuid(), here ? here : "", address ? address : "");
    struct stat namespace = {0};

    *config = (CgroupConfig){.leader = settings->address ? 0 : getpid()};
    snprintf(config->parent, sizeof(config->parent), "%s",
             settings->cgroup_parent ? settings->cgroup_parent : "");
    for (size_t i = 0; i < MAX_HIERARCHIES; i++)
        snprintf(config->earlier_tops[i], sizeof(config->earlier_tops[i]), "%s",
                 earlier_tops[i] ? earlier_tops[i] : "");
    /* A daemon finds its predecessor's cgroups by its address. A private one has no predecessor. */
    snprintf(config->tag, sizeof(config->tag), "%08x", (unsigned)text_hash(identity));
    if (!settings->private_daemon)
        return;
    stat("/proc/self/ns/pid", &namespace);
    config->leader = getppid();
    snprintf(config->tag, sizeof(config->tag), "run-%llu-%d", (unsigned long long)namespace.st_ino,
             getpid());
}

static void note_family(const Dir *child, void *found)
{
    *(bool *)found |= dir_family(child) != UNKNOWN;
}

/* Admins write a cgroup with its mount point as well as without. */
static int set_path(Dir *dir, const char *given)
{
    if (cgroups_path_within(given, dir->hierarchy->mount))
        given += strlen(dir->hierarchy->mount);
    else if (cgroups_path_within(given, USUAL_MOUNT))
        given += strlen(USUAL_MOUNT);
    return cgroups_path_clean(given, strlen(given), dir->path, CGROUP_TOP_SIZE);
}

static int choose_top(Dir *top, const CgroupConfig *config)
{
    CLEANUP(freep) char *name = xasprintf("procd-%s", config->tag);
    bool found = false;
    int status = 0;

    /* Families that a predecessor placed stay where they are, wherever this daemon has started. */
    for (size_t i = 0; i < MAX_HIERARCHIES && !found; i++)
        if (cgroups_path_within(config->earlier_tops[i], top->hierarchy->mount) &&
            set_path(top, config->earlier_tops[i]) == 0)
            dir_each_child(top, note_family, &found);
    if (found)
        return 0;
    memcpy(top->path, top->hierarchy->home, CGROUP_TOP_SIZE);
    if (*config->parent)
        status = set_path(top, config->parent);
    else if (strcmp(dir_name(top), DAEMON_LEAF) == 0)
        *top = dir_parent(top);
    if (status < 0)
        return status;
    *top = dir_child(top, name);
    return strlen(top->path) < CGROUP_TOP_SIZE ? 0 : -ENAMETOOLONG;
}

/* A cgroup has only the controllers that each of its ancestors hands down. */
static unsigned enable_from_above(const Dir *dir)
{
    Dir parent = dir_parent(dir);

    if (*dir->path && dir_controllers(dir, "cgroup.controllers") != V2_CONTROLLERS)
        enable_from_above(&parent);
    return dir_enable(dir, V2_CONTROLLERS);
}

static unsigned enable_in_parent(const Dir *parent, const CgroupConfig *config,
                                 CgroupError *lacking)
{
    if (*config->parent)
        return enable_from_above(parent);

    unsigned offered = dir_controllers(parent, "cgroup.controllers") & V2_CONTROLLERS;
    unsigned enabled = dir_enable(parent, offered);

    if (offered && !enabled && strcmp(parent->path, parent->hierarchy->home) == 0 &&
        home_vacate(parent, config->leader, lacking) == 0)
        enabled = dir_enable(parent, offered);
    return enabled;
}

static int try_top(const Dir *top, const CgroupConfig *config, pid_t child, CgroupError *error)
{
    Dir parent = dir_parent(top), trial = dir_child(top, TRIAL_NAME);
    int status = *config->parent ? dir_make_path(top, true) : dir_make(top, true);

    if (status < 0 && status != -EEXIST)
        return dir_fail(error, status, "make a cgroup in", &parent);
    status = dir_make(&trial, false);
    if (status < 0 && status != -EEXIST)
        return dir_fail(error, status, "make a cgroup in", top);
    status = dir_add_process(&trial, child);
    if (status == 0)
        return 0;
    dir_remove(&trial, NULL);
    return dir_fail(error, status, "move a process into", top);
}

static int prepare_hierarchy(CgroupHierarchy *hierarchy, const CgroupConfig *config, pid_t child,
                             CgroupError *lacking, CgroupError *error)
{
    Dir top = {.hierarchy = hierarchy};
    int status = choose_top(&top, config);

    if (status < 0)
        return cgroups_fail(error, status, "cannot use %s as the parent of cgroups: %s",
                            *config->parent ? config->parent : hierarchy->home, strerror(-status));

    Dir parent = dir_parent(&top);
    CLEANUP(closep) UNUSED int lock = hierarchy->version == 2 ? home_lock(&parent) : -1;

    status = try_top(&top, config, child, error);
    if (status < 0) {
        dir_remove_marked(&top);
        return status;
    }
    memcpy(hierarchy->top, top.path, strlen(top.path) + 1);
    if (hierarchy->version == 2)
        hierarchy->controllers = dir_enable(&top, enable_in_parent(&parent, config, lacking));
    return 0;
}

/* The top of a private daemon is procd-run-PIDNS-PID. Nobody succeeds one that was killed. */
static void remove_if_abandoned(const Dir *top, void *own_name)
{
    size_t length = (size_t)(strrchr(own_name, '-') + 1 - (const char *)own_name);

    if (strncmp(dir_name(top), own_name, length) != 0)
        return;

    int64_t pid = cgroups_parse_number(dir_name(top) + length);

    if (pid > 0 && pid <= INT_MAX && kill((pid_t)pid, 0) < 0 && errno == ESRCH &&
        !dir_is_populated(top))
        dir_walk(top, WALK_CHILDREN_FIRST, dir_remove, NULL);
}

static void clean_up(const CgroupLayout *layout)
{
    Dirs tops;

    dirs_init(&tops, &(CgroupRef){.layout = layout});
    DIRS_FOREACH (&tops, top) {
        Dir parent = dir_parent(top), trial = dir_child(top, TRIAL_NAME);

        dir_remove(&trial, NULL);
        if (strncmp(dir_name(top), "procd-run-", strlen("procd-run-")) == 0)
            dir_each_child(&parent, remove_if_abandoned, strrchr(top->path, '/') + 1);
    }
}

static void explain_lack(CgroupLayout *layout)
{
    const CgroupHierarchy *first = &layout->hierarchies[0];

    if (!(CGROUP_LIMITING & ~cgroups_controllers(layout)))
        *layout->lacking.text = '\0';
    else if (!*layout->lacking.text && layout->count == 1 && first->version == 2)
        cgroups_fail(&layout->lacking, 0, "the cgroups above %s do not hand it down", first->top);
    else if (!*layout->lacking.text)
        cgroups_fail(&layout->lacking, 0, "it is not mounted");
}

int cgroups_prepare(CgroupLayout *layout, const CgroupConfig *config, CgroupError *error)
{
    /* The child is there to be moved about, and does not outlive the worker. */
    pid_t worker = getpid(), child = fork();
    int first_error = 0;

    if (child < 0)
        return cgroups_fail(error, -errno, "cannot fork: %m");
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == worker)
            pause();
        _exit(0);
    }
    for (unsigned i = 0; i < layout->count; i++) {
        CgroupHierarchy *hierarchy = &layout->hierarchies[i];
        CgroupError why;
        int status = prepare_hierarchy(hierarchy, config, child, &layout->lacking, &why);

        if (status < 0 && (hierarchy->controllers & CGROUP_LIMITING))
            layout->lacking = why;
        if (status < 0 && first_error == 0) {
            first_error = status;
            *error = why;
        }
    }
    kill(child, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    clean_up(layout);
    explain_lack(layout);
    return *cgroups_top(layout) ? 0 : first_error;
}
