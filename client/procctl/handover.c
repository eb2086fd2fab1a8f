#include "handover.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>
#include <uthash.h>

#include "connection.h"
#include "family.h"
#include "util.h"

/* A process that the observer has, and where condor_procd has it, if anywhere. */
struct observed {
    const procd_process *process;
    const HandoverRecord *family;
    HandoverRecord *member;
    UT_hash_handle hh;
};

/* Whether the first family lies inside the second. Parents come first in a dump. */
static bool lies_inside(const struct stock *stock, const HandoverRecord *inner,
                        const HandoverRecord *outer)
{
    const HandoverRecord *parent = stock_family(stock, inner->parent);

    return parent && parent < inner && (parent == outer || lies_inside(stock, parent, outer));
}

/* A starter that makes its own cgroup registers no job, which is then among its own members. */
static HandoverRecord *find_counterpart(const struct stock *stock, const procd_reply *families,
                                        const procd_family *family)
{
    HandoverRecord *record = NULL;

    while (family && !(record = stock_family(stock, family->root_pid)))
        family = family_in_list(families, family->parent_id);
    return record;
}

static int64_t ticks_before_now(int64_t usec)
{
    struct timespec now;

    clock_gettime(CLOCK_BOOTTIME, &now);
    return (now.tv_sec * USEC_PER_SEC + now.tv_nsec / 1000 - usec) /
           (USEC_PER_SEC / sysconf(_SC_CLK_TCK));
}

static struct observed *find_observed(struct observed *table, int64_t pid)
{
    struct observed *found;

    HASH_FIND(hh, table, &pid, sizeof(pid), found);
    return found;
}

/* condor_procd has a lost process in no family, or in that of whoever has adopted it. One that is
 * only too young for its last scan comes along with its parent. */
static bool is_lost(const struct stock *stock, struct observed *table, const struct observed *each,
                    const HandoverRecord *family)
{
    const struct observed *parent = find_observed(table, each->process->parent_pid);

    if (each->member)
        return lies_inside(stock, family, each->family);
    return !parent || parent->process->family_id != each->process->family_id;
}

static void insert_member(struct stock *stock, HandoverRecord member)
{
    size_t place = (size_t)(stock_family(stock, member.parent) - stock->records) + 1;

    stock->records = must(reallocarray(stock->records, stock->n_records + 1, sizeof(member)));
    memmove(stock->records + place + 1, stock->records + place,
            (stock->n_records++ - place) * sizeof(member));
    stock->records[place] = member;
}

static void add_lost_members(struct stock *stock, const procd_reply *families,
                             const procd_reply *processes)
{
    AUTO_FREE struct observed *all = array_new(processes->n_processes, sizeof(*all));
    AUTO_FREE HandoverRecord *lost = array_new(processes->n_processes, sizeof(*lost));
    const HandoverRecord *family = NULL;
    struct observed *table = NULL;
    size_t n_lost = 0;

    for (size_t i = 0; i < processes->n_processes; i++) {
        all[i].process = processes->processes[i];
        HASH_ADD_KEYPTR(hh, table, &all[i].process->pid, sizeof(int64_t), &all[i]);
    }
    for (size_t i = 0; i < stock->n_records; i++) {
        HandoverRecord *record = &stock->records[i];
        struct observed *each = find_observed(table, record->pid);

        if (record->kind == HANDOVER_FAMILY) {
            family = record;
        } else if (each) {
            each->family = family;
            each->member = record;
        }
    }
    for (size_t i = 0; i < processes->n_processes; i++) {
        const procd_process *process = all[i].process;

        if (i == 0 || process->family_id != all[i - 1].process->family_id)
            family =
                find_counterpart(stock, families, family_in_list(families, process->family_id));
        if (!family || !is_lost(stock, table, &all[i], family))
            continue;
        if (all[i].member)
            all[i].member->pid = 0;
        lost[n_lost++] = (HandoverRecord){HANDOVER_MEMBER, (int32_t)process->pid, family->pid,
                                          .time = ticks_before_now(process->age_usec)};
    }
    HASH_CLEAR(hh, table);
    for (size_t i = 0; i < n_lost; i++)
        insert_member(stock, lost[i]);
}

void handover_add_observed(struct stock *stock, const char *socket, int timeout_ms)
{
    CLEANUP(connection_deinit) struct connection observer;
    AUTO_REPLY const procd_reply *families = NULL;
    AUTO_REPLY const procd_reply *processes = NULL;

    connection_init(&observer, socket, timeout_ms);
    if (connection_open(&observer, true) != STATUS_OK ||
        connection_try(&observer, procd_request_list(PROCD_ALL_FAMILIES), &families) < 0 ||
        connection_try(&observer, procd_request_list_processes(PROCD_ALL_FAMILIES), &processes) < 0)
        return;
    for (size_t i = 0; i < families->n_families; i++) {
        const procd_usage *usage = families->families[i]->usage;
        HandoverRecord *record = stock_family(stock, families->families[i]->root_pid);

        if (record &&
            usage->cpu_user_usec + usage->cpu_system_usec > record->cpu_user + record->cpu_system) {
            record->cpu_user = usage->cpu_user_usec;
            record->cpu_system = usage->cpu_system_usec;
        }
    }
    add_lost_members(stock, families, processes);
}

int handover_write(const struct stock *stock, pid_t master, const char *path)
{
    struct timeval now;

    gettimeofday(&now, NULL);
    HandoverRecord header = {HANDOVER_HEADER, master,
                             .time = now.tv_sec * USEC_PER_SEC + now.tv_usec};
    ssize_t size = (ssize_t)(stock->n_records * sizeof(header));
    unlink(path);
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool written = fd >= 0 && write(fd, &header, sizeof(header)) == sizeof(header) &&
                   write(fd, stock->records, (size_t)size) == size;
    if ((fd >= 0 && close(fd) < 0) || !written)
        return FAIL(STATUS_FAILED, "cannot write %s: %s", path, strerror(errno));
    return STATUS_OK;
}
