#include <errno.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "adapter/adapter.h"

#define MAX_OWN_FAMILIES 8192

/* In memory that a forked child shares, since it is the child that registers. */
static struct {
    pid_t owner;
    size_t used;
    OwnFamily entries[MAX_OWN_FAMILIES];
} * table;

#define OWN_FOREACH(family) \
    for (OwnFamily * (family) = table->entries; (family) < table->entries + table->used; (family)++)

bool families_init(void)
{
    if (table && table->owner == getpid())
        return true;
    void *memory = mmap(NULL, sizeof(*table), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    table = memory;
    table->owner = getpid();
    return true;
}

size_t families_count(void)
{
    return table ? table->used : 0;
}

OwnFamily *families_add(pid_t root, uint64_t mark)
{
    OwnFamily *family = table->entries;
    Usage nobody = usage_of_nobody();

    /* One whose root has been reaped can no longer be named by that pid. */
    while (family < table->entries + table->used && family->mark)
        family++;
    OWN_FOREACH (namesake)
        if (namesake->mark && namesake->root == root)
            family = namesake;
    if (family == table->entries + MAX_OWN_FAMILIES)
        return NULL;
    table->used = MAX(table->used, (size_t)(family - table->entries) + 1);
    *family = (OwnFamily){mark, root, .usage.record = stock_usage_of(&nobody)};
    return family;
}

OwnFamily *families_find(pid_t root)
{
    OWN_FOREACH (family)
        if (family->mark && family->root == root && !family->unregistered)
            return family;
    return NULL;
}

OwnFamily *families_find_unreaped(pid_t root)
{
    OWN_FOREACH (family)
        if (family->mark && family->root == root && !family->root_reaped)
            return family;
    return NULL;
}

/* Until the root is reaped, the entry keeps it from being taken for an orphan. */
void families_unregister(OwnFamily *family)
{
    family->unregistered = true;
    if (family->root_reaped)
        family->mark = 0;
}

OwnFamily *families_find_orphan(pid_t pid)
{
    Mark marks[N_MARK_LIMITS];
    CLEANUP(closep) int directory = procfs_open(pid, NULL);

    if (directory < 0 || procfs_marks(directory, marks) < 0)
        return NULL;
    Mark mark = marks[connection.mark_limit];
    OWN_FOREACH (family)
        if (family->mark && (family->mark == mark.own || family->mark == mark.parent))
            return family;
    return NULL;
}

bool families_send(const OwnFamily *family, QueueRecord record)
{
    record.mark = family->mark;
    cpu_advance(&record.reaped, family->reaped);
    return connection_append(&record);
}

static int64_t usec_of(struct timeval time)
{
    return time.tv_sec * SEC + time.tv_usec;
}

pid_t families_reap(OwnFamily *family, pid_t pid, int *status, uid_t uid)
{
    struct rusage usage;
    int own_status;
    pid_t reaped = wait4(pid, &own_status, WNOHANG, &usage);

    if (reaped <= 0)
        return reaped;
    if (status)
        *status = own_status;
    family->reaped =
        cpu_add(family->reaped, (Cpu){usec_of(usage.ru_utime), usec_of(usage.ru_stime)});
    family->largest_resident = MAX(family->largest_resident, usage.ru_maxrss * KIB);
    if (pid != family->root || family->root_reaped)
        return reaped;
    family->root_reaped = true;
    if (family->unregistered)
        families_unregister(family);
    else
        families_send(family, (QueueRecord){QUEUE_REAPED, .value = own_status, .uid = uid});
    return reaped;
}

pid_t families_wait(pid_t pid, int *status, int options)
{
    idtype_t type = pid > 0 ? P_PID : pid == -1 ? P_ALL : P_PGID;
    id_t id = (id_t)(pid == 0 ? getpgrp() : abs(pid));

    if (table->owner != getpid())
        return libc()->waitpid(pid, status, options);
    for (;;) {
        siginfo_t child = {0};

        /* It has to stay a zombie until its mark has been read. */
        if (waitid(type, id, &child, WEXITED | WNOWAIT | options) < 0)
            return -1;
        if (!child.si_pid)
            return 0;
        OwnFamily *rooted = families_find_unreaped(child.si_pid);
        OwnFamily *family = rooted ? rooted : families_find_orphan(child.si_pid);
        if (!family || child.si_code == CLD_TRAPPED)
            return libc()->waitpid(child.si_pid, status, options);
        if (rooted || pid > 0)
            return families_reap(family, child.si_pid, status, child.si_uid);
        families_reap(family, child.si_pid, NULL, child.si_uid);
    }
}
