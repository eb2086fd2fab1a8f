#include "procd/daemon/parent.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "procd/driver/worker.h"
#include "procd/frontend/stock/dialect.h"
#include "procd/linux/loop.h"
#include "procd/linux/procfs.h"

/* Generous, since the version may have to come from a slow disk, and a wrong dialect kills jobs. */
#define DEADLINE (5 * SEC)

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
    ProcStat stat;
    CLEANUP(closep) int directory = procfs_open(*(const pid_t *)pid, NULL);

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

ParentFacts parent_examine(pid_t parent, pid_t root_pid)
{
    Answer start = {.value = UNKNOWN}, of_root = {true, DIALECT_AUTO};
    Answer of_parent = {.value = dialect_process_is_condor(parent) ? -ENODATA : DIALECT_AUTO};
    Pool *pool = pool_new(DEADLINE, 3);

    ask(pool, read_start, root_pid ? root_pid : parent, &start);
    ask(pool, read_dialect, parent, &of_parent);
    if (root_pid)
        ask(pool, read_dialect, root_pid, &of_root);
    while (!(start.answered && of_parent.answered && of_root.answered) &&
           loop_turn(DEADLINE / 100) > 0)
        pools_tick();
    pool_free(pool);

    /* With -P neither process need be HTCondor's master, so neither has to show a version. */
    if (root_pid && of_parent.value <= DIALECT_AUTO)
        of_parent.value = MAX(of_root.value, DIALECT_AUTO);
    return (ParentFacts){(int)of_parent.value, start.value};
}
