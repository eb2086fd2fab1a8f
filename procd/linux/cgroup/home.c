/* The daemon's own v2 cgroup. It can hand controllers down only while it holds no process, and
 * then takes none: a service manager could not start a daemon in it again. So its processes step
 * aside into a leaf only where the cgroup is ours, and return when the last daemon leaves. */
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "procd/linux/cgroup/dir.h"
#include "procd/linux/procfs.h"

#define MAX_ANCESTORS 256
/* Processes may fork while they are being moved. */
#define MOVE_ROUNDS 16
/* Any user can take the lock, so the wait for it is bounded. */
#define LOCK_TRIES 400
#define LOCK_PAUSE (5 * MSEC)

int home_lock(const Dir *home)
{
    int fd = dir_open(home, "", O_RDONLY | O_DIRECTORY);

    for (int i = 0; i < LOCK_TRIES && flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK; i++)
        usleep(LOCK_PAUSE);
    return fd;
}

/* One that has ended is in nobody's way. */
static bool descends_from(pid_t pid, pid_t leader)
{
    ProcStatus status;

    for (int i = 0; i < MAX_ANCESTORS && pid > 0 && pid != leader; i++) {
        if (procfs_status_of(pid, &status) < 0)
            return i == 0;
        pid = status.sample.parent_pid;
    }
    return pid == leader;
}

static bool holds_other_processes(const Dir *home, pid_t leader)
{
    CLEANUP(buffer_deinit) Buffer pids = {0};
    const char *text = dir_read(home, "cgroup.procs");

    cgroups_parse_pids(text, &pids);
    for (size_t i = 0; i < BUFFER_COUNT(&pids, pid_t); i++)
        if (!descends_from(BUFFER_AT(&pids, pid_t, i), leader))
            return true;
    return !text;
}

/* It is the leaf of a family of another procd, or was given to this user whole. A user's systemd
 * owns its scopes' directories as that user, delegated or not. */
static bool is_delegated(const Dir *home)
{
    return fnmatch("*/family-*/" MEMBERS_LEAF, home->path, 0) == 0 ||
           (geteuid() != 0 && dir_stat(home, "").st_uid == geteuid() &&
            fnmatch("*.scope", home->path, 0) != 0);
}

static const char *why_not_vacate(const Dir *home, pid_t leader)
{
    if (leader == 0)
        return "belongs to HTCondor's service";
    if (fnmatch("*.service", home->path, 0) == 0)
        return "is that of a service, which could not restart if it had controllers to give";
    if (!is_delegated(home) && holds_other_processes(home, leader))
        return "holds other processes too";
    return NULL;
}

static int move_all(const Dir *from, const Dir *to)
{
    for (int round = 0; round < MOVE_ROUNDS; round++) {
        CLEANUP(buffer_deinit) Buffer pids = {0};
        const char *text = dir_read(from, "cgroup.procs");

        if (!text || !*text)
            return text ? 0 : -errno;
        cgroups_parse_pids(text, &pids);
        for (size_t i = 0; i < BUFFER_COUNT(&pids, pid_t); i++) {
            pid_t pid = BUFFER_AT(&pids, pid_t, i);
            int status = pid ? dir_add_process(to, pid) : -EBUSY;

            if (status < 0 && status != -ESRCH)
                return status;
        }
    }
    return -EBUSY;
}

int home_vacate(const Dir *home, pid_t leader, CgroupError *error)
{
    const char *reason = why_not_vacate(home, leader);
    Dir leaf = dir_child(home, DAEMON_LEAF);

    if (reason)
        return cgroups_fail(
            error, -EBUSY,
            "the daemon's cgroup %s %s; set cgroup_parent to a cgroup without processes",
            dir_label(home), reason);

    int status = dir_make(&leaf, true);

    if (status == 0 || status == -EEXIST)
        status = move_all(home, &leaf);
    if (status == 0)
        return 0;
    home_restore(home);
    return dir_fail(error, status, "move the daemon to", &leaf);
}

void home_restore(const Dir *home)
{
    Dir leaf = dir_child(home, DAEMON_LEAF);

    /* An unmarked leaf is the service manager's. A directory has two links, and one for each child.
     */
    if (!dir_is_marked(&leaf) || dir_stat(home, "").st_nlink > 3)
        return;
    dir_write(home, "cgroup.subtree_control", "-memory -cpu -pids -io");
    if (move_all(&leaf, home) == 0)
        dir_remove(&leaf, NULL);
}
