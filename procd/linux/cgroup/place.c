/* Making a family's cgroup and moving processes into it. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "procd/linux/cgroup/dir.h"
#include "procd/linux/procfs.h"
#include "procd/model/orders.h"

/* One process on its way to one cgroup, in every hierarchy. */
typedef struct {
    const CgroupRef *cgroup;
    CgroupProcess who;
    /* Its /proc directory. */
    int process;
    Dirs from, to;
    CgroupError *error;
} Move;

/* Where the processes of a cgroup go. */
static Dir leaf_of(const Dir *dir, const CgroupRef *cgroup)
{
    bool inner = !cgroup->named && dir->hierarchy->version == 2 && dir->hierarchy->controllers;

    return inner ? dir_child(dir, MEMBERS_LEAF) : *dir;
}

/* HTCondor's jobs are at home wherever its daemons are, and in the cgroups that we gave them. */
static bool is_home(const Dir *dir)
{
    return strcmp(dir->path, dir->hierarchy->home) == 0 ||
           (*dir->hierarchy->top && cgroups_path_within(dir->path, dir->hierarchy->top));
}

static int locate(Move *move)
{
    const char *text = move->process < 0 ? NULL : procfs_cgroups(move->process);

    if (!text)
        return cgroups_fail(move->error, -ESRCH, "the process has ended");
    move->from = move->to;
    for (Dir *from = move->from.at; from < move->from.at + move->from.count; from++)
        if (cgroups_parse_membership(text, from->hierarchy, from->path, sizeof(from->path)) < 0)
            return cgroups_fail(move->error, -EXDEV,
                                "the process is in a cgroup that %s does not show",
                                from->hierarchy->mount);
    return 0;
}

static bool has_arrived(const Move *move)
{
    for (unsigned i = 0; i < move->to.count; i++)
        if (!cgroups_path_within(move->from.at[i].path, move->to.at[i].path))
            return false;
    return true;
}

static int check(const Move *move, const MovePolicy *policy)
{
    ProcStatus status;
    ProcStat times;

    /* A move to another cpuset waits for the process's memory map while it holds locks that every
     * fork on the node needs. Here, a stuck process holds up only this worker. */
    procfs_probe(move->process);
    if (procfs_stat(move->process, &times) < 0 || times.start_ticks > move->who.born_by ||
        procfs_status(move->process, &status) < 0)
        return cgroups_fail(move->error, -ESRCH, "the process has ended");
    /* Only HTCondor's privileged daemons can name a cgroup, and they set its limits themselves. */
    if (move->cgroup->named)
        return 0;
    if (!may_signal(policy->owner, status.sample.uid, status.saved_uid))
        return cgroups_fail(move->error, -EPERM, "the process is another user's");
    for (unsigned i = 0; i < move->to.count; i++) {
        if (policy->from_home_only && !is_home(&move->from.at[i]))
            return cgroups_fail(move->error, -EPERM, "HTCondor has put the process in cgroup %s",
                                dir_label(&move->from.at[i]));
        if (dir_check_departure(&move->from.at[i], &move->to.at[i], move->error) < 0)
            return -EPERM;
    }
    return 0;
}

static int carry_out(Move *move)
{
    for (unsigned i = 0; i < move->to.count; i++) {
        Dir leaf = leaf_of(&move->to.at[i], move->cgroup);
        /* The kernel takes a bare pid, and what came before may have hung for any time. */
        int status =
            handle_holds_pid(move->process) ? dir_add_process(&leaf, move->who.pid) : -ESRCH;

        if (status == 0)
            continue;
        while (status != -ESRCH && i-- > 0)
            dir_add_process(&move->from.at[i], move->who.pid);
        return dir_fail(move->error, status, "move the process into", &leaf);
    }

    /* Writing a zombie's pid succeeds and moves nothing. */
    int status = locate(move);

    if (status == 0 && !has_arrived(move))
        return dir_fail(move->error, -EAGAIN, "keep the process in", &move->to.at[0]);
    return status;
}

/* The process may be deeper than its family's cgroup: in that of a family which was unregistered
 * while it ran. The new cgroup goes there, so that the old one's limits still hold. */
static int choose_name(Move *move, CgroupPlacement *placement)
{
    const char *from = move->from.at[0].path, *parent = move->to.at[0].path;
    const char *deeper = cgroups_path_within(from, parent) ? from + strlen(parent) : "";
    const char *end = deeper;
    char *name = placement->cgroup.name;

    for (; *end; end = strchrnul(end + 1, '/')) {
        int64_t id = cgroups_parse_family(end + 1, strcspn(end + 1, "/"));

        /* It is in its own already if a worker was killed after the move. */
        if (id == UNKNOWN || id == placement->family_id)
            break;
    }

    size_t used = strlen(name), room = CGROUP_NAME_SIZE - used;

    if ((size_t)snprintf(name + used, room, "%.*s/family-%" PRId64, (int)(end - deeper), deeper,
                         placement->family_id) >= room)
        return cgroups_fail(move->error, -ENAMETOOLONG, "the cgroup's path would be too long");
    dirs_init(&move->to, &placement->cgroup);
    return 0;
}

/* A cgroup that the admin made, or that another family uses, keeps its settings. */
static bool may_reset(const CgroupPlacement *placement, const Dir *dir)
{
    return !placement->cgroup.named || (!placement->in_use && dir_is_marked(dir));
}

/* The new family inherits neither a freeze, nor counts, nor an earlier job's limits. */
static void adopt(const Dirs *dirs, CgroupPlacement *placement)
{
    const Dir *memory = dirs_find(dirs, CGROUP_MEMORY);
    CgroupError ignored;
    bool stale = true;

    cgroups_thaw(&placement->cgroup);
    DIRS_FOREACH (dirs, dir)
        stale &= may_reset(placement, dir) && !dir_is_populated(dir);
    if (stale)
        cgroups_limit(&placement->cgroup, (Limits){0}, &ignored);
    placement->baseline = dirs_read_usage(dirs, &placement->excluded_id);
    if (memory && dir_write(memory, "memory.max_usage_in_bytes", "0") == 0)
        placement->baseline.kernel_peak = UNKNOWN;
}

static int make_cgroup(const Dirs *dirs, CgroupPlacement *placement, CgroupError *error)
{
    bool adopted = false;

    DIRS_FOREACH (dirs, dir) {
        Dir leaf = leaf_of(dir, &placement->cgroup);

        if (dir_has(dir, "") && !(may_reset(placement, dir) && dir_remove_tree(dir)))
            adopted = true;

        int status = dir_make_path(&leaf, placement->cgroup.named);

        if (status < 0 && status != -EEXIST)
            return dir_fail(error, status, "make cgroup", dir);
    }
    if (adopted)
        adopt(dirs, placement);
    return cgroups_limit(&placement->cgroup, placement->limits, error);
}

int cgroups_place(CgroupPlacement *placement, CgroupError *error)
{
    const CgroupRef *cgroup = &placement->cgroup;
    CLEANUP(closep) int process = procfs_open(placement->process.pid, NULL);
    Move move = {cgroup, placement->process, process, .error = error};

    placement->baseline = usage_unknown();
    dirs_init(&move.to, cgroup);
    if (move.to.count == 0)
        return cgroups_fail(error, -EOPNOTSUPP, "%s",
                            cgroup->layout->unsupported_v1 ? cgroup->layout->lacking.text
                                                           : "no cgroup hierarchy can be used");

    int status = locate(&move);

    if (status == 0 && !cgroup->named)
        status = choose_name(&move, placement);
    if (status == 0)
        status = check(&move, &placement->policy);
    if (status == -ESRCH && cgroup->named)
        return make_cgroup(&move.to, placement, error);
    if (status == 0)
        status = make_cgroup(&move.to, placement, error);
    if (status == 0)
        status = carry_out(&move);
    return status == -ESRCH && cgroup->named ? 0 : status;
}

int cgroups_move(const CgroupRef *cgroup, const MovePolicy *policy, const CgroupProcess *processes,
                 size_t count)
{
    CgroupError ignored;
    Move move = {.cgroup = cgroup, .error = &ignored};
    int moved = 0;

    dirs_init(&move.to, cgroup);
    for (size_t i = 0; i < count; i++) {
        CLEANUP(closep) int process = procfs_open(processes[i].pid, NULL);

        move.who = processes[i];
        move.process = process;
        if (locate(&move) == 0 && !has_arrived(&move) && check(&move, policy) == 0 &&
            carry_out(&move) == 0)
            moved++;
    }
    return moved;
}
