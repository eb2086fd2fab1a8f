/*
 * The daemon's own v2 cgroup. It can hand controllers down only while it holds no process, and
 * then takes none: a service manager could not start a daemon in it again. So its processes step
 * aside into a leaf only where the cgroup is ours, and return when the last daemon leaves.
 */
#include "procd/linux/cgroup/node.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#define ANCESTORS_MAX 256
/* Processes may fork while they are being moved. */
#define MOVE_ROUNDS 16
/* Any user can take the lock, so the wait for it is bounded. */
#define LOCK_TRIES 400
#define LOCK_PAUSE_USEC 5000

int home_lock(const struct node *home)
{
    int fd = node_open(home, "", O_RDONLY | O_DIRECTORY);

    for (int i = 0; fd >= 0 && i < LOCK_TRIES; i++) {
        if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
            break;
        usleep(LOCK_PAUSE_USEC);
    }
    return fd;
}

static bool pid_descends_from(pid_t pid, pid_t leader)
{
    for (int i = 0; i < ANCESTORS_MAX && pid > 0 && pid != leader; i++) {
        int process = proc_open(pid);
        if (process < 0)
            return i == 0; /* one that has ended is in nobody's way */
        pid = proc_parent(process);
        close(process);
    }
    return pid == leader;
}

static bool home_holds_strangers(const struct node *home, pid_t leader)
{
    char *text = node_read(home, "cgroup.procs");
    bool strangers = !text;
    pid_t pid;

    for (const char *cursor = text; !strangers && cgroups_parse_pid(&cursor, &pid);)
        strangers = !pid_descends_from(pid, leader);
    free(text);
    return strangers;
}

/* Given to this user whole, or the leaf of a family of another procd. */
static bool home_is_delegated(const struct node *home)
{
    struct stat status;

    if (fnmatch("*/family-*/" NODE_MEMBERS, home->path, 0) == 0)
        return true;
    /* A user's systemd owns its units' directories as that user, delegated or not. */
    return geteuid() != 0 && node_stat(home, &status) == 0 && status.st_uid == geteuid() &&
           fnmatch("*.scope", home->path, 0) != 0;
}

static const char *home_objection(const struct node *home, const struct cgroups_config *config)
{
    if (config->leader == 0)
        return "belongs to HTCondor's service";
    if (fnmatch("*.service", home->path, 0) == 0)
        return "is that of a service, which could not restart if it had controllers to give";
    if (!home_is_delegated(home) && home_holds_strangers(home, config->leader))
        return "holds other processes too";
    return NULL;
}

static int node_move_all(const struct node *from, const struct node *to)
{
    for (int round = 0; round < MOVE_ROUNDS; round++) {
        char *text = node_read(from, "cgroup.procs");
        if (!text)
            return -errno;

        int result = 0;
        bool empty = true;
        pid_t pid;
        for (const char *cursor = text; result == 0 && cgroups_parse_pid(&cursor, &pid);) {
            empty = false;
            result = pid ? node_write_number(to, "cgroup.procs", pid) : -EBUSY;
            if (result == -ESRCH)
                result = 0;
        }
        free(text);
        if (empty || result < 0)
            return result;
    }
    return -EBUSY;
}

int home_vacate(const struct node *home, const struct cgroups_config *config,
                struct cgroups_reason *reason)
{
    const char *objection = home_objection(home, config);
    if (objection)
        return cgroups_fail(reason, -EBUSY,
                            "the daemon's cgroup %s %s; set cgroup_parent to a cgroup without "
                            "processes",
                            node_label(home), objection);

    struct node leaf = *home;
    node_descend(&leaf, NODE_DAEMON);
    int result = node_make(&leaf, NODE_MODE_MARKED);
    if (result == 0 || result == -EEXIST)
        result = node_move_all(home, &leaf);
    if (result < 0) {
        home_restore(home);
        return node_fail(reason, result, "move the daemon to", &leaf);
    }
    return 0;
}

static void home_count_child(const struct node *child, void *count)
{
    *(unsigned *)count += strcmp(node_name(child), NODE_DAEMON) != 0;
}

void home_restore(const struct node *home)
{
    struct node leaf = *home;
    unsigned others = 0;

    /* An unmarked leaf is the service manager's. */
    node_descend(&leaf, NODE_DAEMON);
    if (!node_is_marked(&leaf))
        return;
    node_each_child(home, home_count_child, &others);
    if (others > 0)
        return;
    node_write(home, "cgroup.subtree_control", "-memory -cpu -pids -io");
    if (node_move_all(&leaf, home) == 0)
        node_remove(&leaf);
}
