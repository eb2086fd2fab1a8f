#include "procd/daemon/parent.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "procd/linux/procfs.h"
#include "procd/linux/worker.h"

#define DEADLINE (300 * MSEC)

typedef struct {
    bool answered;
    int64_t value;
} Answer;

static int give(WorkResult *result, int64_t value)
{
    result->size = sizeof(value);
    memcpy(result->bytes, &value, sizeof(value));
    return 0;
}

static int read_start(const void *pid, UNUSED size_t size, WorkResult *result)
{
    uint32_t proc_inode;
    ProcStat stat;
    CLEANUP(closep) int directory = procfs_open(*(const pid_t *)pid, &proc_inode);

    return directory < 0 || procfs_stat(directory, &stat) < 0 ? -ESRCH
                                                              : give(result, stat.start_ticks);
}

static int read_dialect(const void *pid, UNUSED size_t size, WorkResult *result)
{
    return give(result, dialect_of_process(*(const pid_t *)pid));
}

static void on_answer(void *data, int status, const WorkResult *result)
{
    Answer *answer = data;

    answer->answered = true;
    if (status == 0)
        memcpy(&answer->value, result->bytes, sizeof(answer->value));
}

static void ask(Pool *pool, WorkFunction *function, pid_t pid, Answer *answer)
{
    answer->answered = false;
    pool_submit(pool, &(Work){function, &pid, sizeof(pid), .done = on_answer, .data = answer});
}

int parent_examine(sd_event *event, const Settings *settings, ParentFacts *ret, char **error)
{
    Answer start = {true, UNKNOWN}, dialect = {true, settings->dialect};
    pid_t parent = getppid();
    Pool *pool = pool_new(event, DEADLINE, 2);

    ask(pool, read_start, settings->root_pid ? settings->root_pid : parent, &start);
    if (settings->dialect == DIALECT_AUTO && !settings->root_pid)
        ask(pool, read_dialect, parent, &dialect);
    while (!(start.answered && dialect.answered) && sd_event_run(event, DEADLINE / 10) >= 0)
        pools_tick();
    pool_free(pool);

    if (dialect.value == DIALECT_AUTO && (settings->root_pid || !dialect_process_is_condor(parent)))
        dialect.value = DIALECT_E;
    if (dialect.value <= DIALECT_AUTO) {
        *error = xasprintf("set dialect in procd.conf: cannot find HTCondor's version in the "
                           "parent process (pid %d)",
                           parent);
        return -ENODATA;
    }
    *ret = (ParentFacts){(Dialect)dialect.value, start.value};
    return 0;
}
