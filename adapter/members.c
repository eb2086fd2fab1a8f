#include <errno.h>
#include <signal.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "adapter/adapter.h"

#define MAX_DEPTH 64
/* With more families than this, their orphans are looked for only once the root has ended. */
#define FEW_FAMILIES 16

typedef struct {
    const OwnFamily *family;
    int64_t deadline;
    MemberSum sum;
} Visit;

/* The daemons keep root as their real user. The system call changes this thread alone. */
static void kill_as_root(int directory, pid_t pid)
{
    uid_t user = geteuid();

    if (handle_signal(directory, pid, SIGKILL) != -EPERM || syscall(SYS_setresuid, -1, 0, -1) < 0)
        return;
    handle_signal(directory, pid, SIGKILL);
    if (syscall(SYS_setresuid, -1, user, -1) < 0)
        abort();
}

static Buffer list_children(int directory, pid_t pid)
{
    Buffer children = {0};

    for (int64_t position = 0; procfs_children(directory, pid, &position, &children) > 0;)
        continue;
    return children;
}

/* A parent is read before its children, so none that it reaps meanwhile counts twice. */
static void visit_tree(Visit *visit, pid_t pid, pid_t parent, int depth)
{
    CLEANUP(closep) int directory = procfs_open(pid, NULL);
    ProcStatus status;
    ProcStat stat;

    if (directory < 0 || procfs_status(directory, &status) < 0) {
        /* It is our child, so it is only hidden from us. */
        visit->sum.processes += depth == 0;
        return;
    }
    if (status.sample.parent_pid != parent && status.sample.parent_pid != getpid())
        return;
    visit->sum.processes += !procfs_is_dead(&status);
    visit->sum.image += status.sample.image;
    visit->sum.resident += status.sample.resident;
    /* Reading stat would hang on a process that is stuck in execve. */
    if (status.sample.state != 'D' && procfs_stat(directory, &stat) == 0)
        visit->sum.cpu = cpu_add(visit->sum.cpu, stat.reaped);
    visit->sum.cpu = cpu_add(visit->sum.cpu, procfs_split_clock(pid, MAX(procfs_clock(pid), 0)));

    CLEANUP(buffer_deinit) Buffer children = list_children(directory, pid);
    if (visit->family->killed)
        kill_as_root(directory, pid);
    BUFFER_FOREACH (&children, uint64_t, child)
        if (depth < MAX_DEPTH && clock_now() < visit->deadline)
            visit_tree(visit, (pid_t)*child, pid, depth + 1);
}

/* Reaps the family's orphans that have ended, and returns the others. */
static Buffer find_orphans(OwnFamily *family)
{
    CLEANUP(closep) int self = procfs_open(getpid(), NULL);
    CLEANUP(buffer_deinit) Buffer children = list_children(self, getpid());
    Buffer orphans = {0};

    BUFFER_FOREACH (&children, uint64_t, child)
        if (!families_find_unreaped((pid_t)*child) &&
            families_find_orphan((pid_t)*child) == family &&
            families_reap(family, (pid_t)*child, NULL, NO_UID) == 0)
            BUFFER_PUSH(&orphans, *child);
    return orphans;
}

MemberSum members_visit(OwnFamily *family, int64_t deadline)
{
    Visit visit = {family, .deadline = deadline};
    CLEANUP(buffer_deinit) Buffer orphans = {0};
    Cpu before;

    /* The end of one that is reaped here can have brought us more. */
    do {
        before = family->reaped;
        buffer_deinit(&orphans);
        if ((family->root_reaped || family->killed || families_count() <= FEW_FAMILIES) &&
            waitid(P_ALL, 0, &(siginfo_t){0}, WEXITED | WNOHANG | WNOWAIT) == 0)
            orphans = find_orphans(family);
    } while (cpu_total(family->reaped) > cpu_total(before) && clock_now() < deadline);
    visit.sum.cpu = family->reaped;
    if (!family->root_reaped)
        visit_tree(&visit, family->root, getpid(), 0);
    BUFFER_FOREACH (&orphans, uint64_t, orphan) {
        if (clock_now() < deadline)
            visit_tree(&visit, (pid_t)*orphan, getpid(), 0);
        else
            visit.sum.processes++;
    }
    return visit.sum;
}
