/* Signalling all of a cgroup. A list of pids is stale as soon as one of them forks, so it is
 * cgroup.kill, or else freeze, list, signal and thaw. No freeze outlasts the call. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "procd/linux/cgroup/dir.h"
#include "procd/linux/procfs.h"
#include "procd/model/orders.h"

#define FIRST_FREEZE_PAUSE 100
#define LONGEST_FREEZE_PAUSE (10 * MSEC)
/* How far up a process's ancestors are searched for one that is spared. */
#define MAX_GENERATIONS 16

static int set_frozen(const Dir *dir, bool frozen)
{
    if (!dir_serves(dir, CGROUP_FREEZER))
        return -EOPNOTSUPP;
    if (dir->hierarchy->version == 2)
        return dir_write(dir, "cgroup.freeze", frozen ? "1" : "0");
    return dir_write(dir, "freezer.state", frozen ? "FROZEN" : "THAWED");
}

static bool is_frozen(const Dir *dir)
{
    if (dir->hierarchy->version == 2)
        return dir_key(dir, "cgroup.events", "frozen") == 1;

    const char *text = dir_read(dir, "freezer.state");

    return text && strcmp(text, "FROZEN\n") == 0;
}

void dir_thaw(const Dir *dir, UNUSED void *data)
{
    set_frozen(dir, false);
}

void cgroups_thaw(const CgroupRef *cgroup)
{
    Dirs dirs;

    dirs_init(&dirs, cgroup);
    DIRS_FOREACH (&dirs, dir)
        set_frozen(dir, false);
}

static int await_frozen(const Dir *dir, int64_t timeout)
{
    for (useconds_t pause = FIRST_FREEZE_PAUSE; !is_frozen(dir);) {
        if (timeout <= 0)
            return -ETIMEDOUT;
        usleep(pause);
        timeout -= pause;
        pause = MIN(2 * pause, LONGEST_FREEZE_PAUSE);
        /* v1 overlooks a task that was busy at the time, until it is asked again. */
        if (dir->hierarchy->version == 1)
            set_frozen(dir, true);
    }
    return 0;
}

/* Whether freezing the cgroup, or cgroup.kill, would hit the process, even in an excluded part. */
static bool would_freeze(const Dirs *dirs, pid_t pid)
{
    CLEANUP(closep) int process = procfs_open(pid, NULL);

    DIRS_FOREACH (dirs, dir) {
        Dir whole = *dir;

        whole.excluded = NULL;
        if (process >= 0 && dir_serves(dir, CGROUP_FREEZER) && dir_holds(&whole, process) > 0)
            return true;
    }
    return false;
}

static bool has_spared_ancestor(pid_t parent, const Buffer *spared, const Buffer *listed)
{
    ProcStatus status;

    for (int i = 0; spared->size && i < MAX_GENERATIONS && pids_contain(listed, parent); i++) {
        if (pids_contain(spared, parent))
            return true;
        parent = procfs_status_of(parent, &status) == 0 ? status.sample.parent_pid : 0;
    }
    return false;
}

static void signal_each(const Dir *dir, const CgroupSignal *signal, const Buffer *spared)
{
    CLEANUP(buffer_deinit) Buffer listed = dir_list(dir, 0);

    for (size_t i = 0; i < BUFFER_COUNT(&listed, pid_t); i++) {
        pid_t pid = BUFFER_AT(&listed, pid_t, i);
        bool wanted = pid != signal->daemon && pid != getpid() && !pids_contain(spared, pid);
        CLEANUP(closep) int process = wanted ? procfs_open(pid, NULL) : -1;
        ProcStatus status;

        /* The pid may have passed to another process since it was listed. */
        if (process >= 0 && dir_holds(dir, process) > 0 && procfs_status(process, &status) == 0 &&
            status.sample.parent_pid != signal->daemon &&
            may_signal(signal->sender, status.sample.uid, status.saved_uid) &&
            !has_spared_ancestor(status.sample.parent_pid, spared, &listed))
            handle_signal(process, pid, signal->number);
    }
}

static int signal_frozen(const Dirs *dirs, const CgroupSignal *signal, const Buffer *spared)
{
    DIRS_FOREACH (dirs, dir) {
        if (set_frozen(dir, true) < 0)
            continue;

        int status = await_frozen(dir, signal->freeze_timeout);

        signal_each(&dirs->at[0], signal, spared);
        set_frozen(dir, false);
        return status;
    }
    signal_each(&dirs->at[0], signal, spared);
    return 0;
}

int cgroups_signal(const CgroupRef *cgroup, const CgroupSignal *signal, const pid_t *spared,
                   size_t count)
{
    bool kills_all = signal->number == SIGKILL && !signal->sender && !count && !*cgroup->excluded;
    CLEANUP(buffer_deinit) Buffer sorted = {0};
    Dirs dirs;
    int status = 0;

    dirs_init(&dirs, cgroup);
    if (dirs.count == 0 || !dir_has(&dirs.at[0], ""))
        return -ENOENT;
    buffer_append(&sorted, spared, count * sizeof(pid_t));
    pids_sort(&sorted);
    if (would_freeze(&dirs, signal->daemon) || would_freeze(&dirs, getpid()))
        signal_each(&dirs.at[0], signal, &sorted);
    else if (!kills_all || dir_write(&dirs.at[0], "cgroup.kill", "1") < 0)
        status = signal_frozen(&dirs, signal, &sorted);

    /* Under the v1 freezer not even SIGKILL takes effect. */
    const Dir *freezer = dirs_find(&dirs, CGROUP_FREEZER);

    if (signal->number == SIGKILL && freezer && freezer->hierarchy->version == 1)
        dir_walk(freezer, 0, dir_thaw, NULL);
    return status;
}
