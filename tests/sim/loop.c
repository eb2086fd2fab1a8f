/* Simulated time: the clock, timers, workers, the state file and the log. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "tests/sim/sim.h"

#define RESERVE_BYTES (32 * KIB)
#define OVERTIME (3 * SEC)

struct Timer {
    TimerHandler *handler;
    void *data;
    int64_t due;
    Timer *prev, *next;
};

typedef struct Queued Queued;
struct Queued {
    Pool *pool;
    Work work;
    Timer *timer;
    int64_t hung_since;
    /* set_aside: it has been answered with -ETIME. */
    bool set_aside, has_run;
    int status;
    Buffer result;
    Queued *prev, *next;
    _Alignas(max_align_t) char request[];
};

struct Pool {
    int64_t deadline;
    Queued *queue, *stalled;
};

/* Each is in the order of their times. */
static Timer *daemon_timers, *scheduled;
static enum {
    WORKER_IDLE,
    WORKER_RUNNING,
    WORKER_HUNG
} worker;
static int n_stalled;
static Buffer state_file, new_file;
static bool state_exists, appendable;
static size_t reserved_to;

int64_t clock_now(void)
{
    return ++sim.now;
}

int64_t clock_to_wall(int64_t time)
{
    return time + 1700000000 * SEC;
}

static int compare_timers(const Timer *a, const Timer *b)
{
    return a->due > b->due ? 1 : -1;
}

Timer *timer_new(TimerHandler *handler, void *data)
{
    Timer *timer = xcalloc(sizeof(*timer));

    *timer = (Timer){handler, .data = data};
    return timer;
}

static void disarm(Timer **list, Timer *timer)
{
    if (timer->due)
        DL_DELETE(*list, timer);
    timer->due = 0;
}

void timer_arm(Timer *timer, int64_t delay)
{
    if (timer->due && timer->due <= sim.now + delay)
        return;
    disarm(&daemon_timers, timer);
    timer->due = sim.now + delay;
    DL_INSERT_INORDER(daemon_timers, timer, compare_timers);
}

void timer_free(Timer *timer)
{
    if (timer)
        disarm(&daemon_timers, timer);
    free(timer);
}

void schedule(int64_t delay, TimerHandler *handler, void *data)
{
    Timer *timer = timer_new(handler, data);

    timer->due = sim.now + delay;
    DL_INSERT_INORDER(scheduled, timer, compare_timers);
}

void run_scheduled(void)
{
    while (scheduled && scheduled->due <= sim.now) {
        CLEANUP(freep) Timer *timer = scheduled;
        int64_t now = sim.now;

        sim.now = timer->due;
        disarm(&scheduled, timer);
        timer->handler(timer->data);
        sim.now = now;
    }
}

void loop_step(void)
{
    bool has_tasks = tasks_end_turn();
    Timer *timer = daemon_timers;

    if (!has_tasks)
        sim.now = MAX(sim.now, MIN(timer->due, scheduled ? scheduled->due : INT64_MAX));
    run_scheduled();
    timer = daemon_timers;
    if (timer->due <= sim.now && (!has_tasks || ONE_IN(2))) {
        disarm(&daemon_timers, timer);
        timer->handler(timer->data);
    } else if (has_tasks) {
        tasks_run();
    }
    completions_run();
}

void loop_reset(void)
{
    while (scheduled) {
        CLEANUP(freep) Timer *timer = scheduled;

        disarm(&scheduled, timer);
    }
    if (daemon_timers)
        fail("the daemon has left a timer behind");
    buffer_deinit(&state_file);
    buffer_deinit(&new_file);
    state_exists = false;
}

bool worker_is_running(void)
{
    return worker != WORKER_IDLE;
}

bool worker_would_hang(const Proc *proc)
{
    if (worker == WORKER_IDLE)
        fail("the event loop reads a file of %d that can hang", proc->pid);
    if (sim.now < proc->stuck_until)
        worker = WORKER_HUNG;
    return worker == WORKER_HUNG;
}

static int64_t latency(void)
{
    return sim.now < sim.until.reads_slow ? roll(30 * MSEC) : 10 + roll(100);
}

static void answer(Queued *queued, int status, bool finished)
{
    static WorkResult result;
    Pool *pool = queued->pool;

    if (queued->set_aside) {
        DL_DELETE(pool->stalled, queued);
        n_stalled--;
    } else {
        DL_DELETE(pool->queue, queued);
    }
    if (pool->queue && !pool->queue->hung_since)
        timer_arm(pool->queue->timer, latency());
    result.fd = -1;
    result.size = queued->result.size;
    if (result.size)
        memcpy(result.bytes, queued->result.data, result.size);
    timer_free(queued->timer);
    buffer_deinit(&queued->result);

    WorkCallback *done = queued->set_aside ? queued->work.late : queued->work.done;
    void *data = queued->work.data;
    free(queued);
    if (done)
        done(data, status, finished ? &result : NULL);
}

static void set_aside(Queued *queued)
{
    Pool *pool = queued->pool;

    DL_DELETE(pool->queue, queued);
    DL_APPEND(pool->stalled, queued);
    n_stalled++;
    queued->set_aside = true;
    if (pool->queue)
        timer_arm(pool->queue->timer, latency());
    queued->work.done(queued->work.data, -ETIME, NULL);
}

/* The work runs at one time, and its result arrives at a later one. */
static void on_work_due(void *data)
{
    static WorkResult result;
    Queued *queued = data;

    if (sim.now < sim.until.workers_die && ONE_IN(4)) {
        answer(queued, -EPIPE, false);
        return;
    }
    if (queued->has_run) {
        answer(queued, queued->status, true);
        return;
    }
    worker = WORKER_RUNNING;
    result.size = 0;
    queued->status = queued->work.function(queued->request, queued->work.size, &result);
    queued->has_run = worker != WORKER_HUNG;
    worker = WORKER_IDLE;
    timer_arm(queued->timer, queued->has_run ? latency() : 50 * MSEC);
    if (queued->has_run)
        buffer_append(&queued->result, result.bytes, result.size);
    else if (!queued->hung_since)
        queued->hung_since = sim.now;
    else if (!queued->set_aside && sim.now - queued->hung_since > queued->pool->deadline)
        set_aside(queued);
}

void pool_submit(Pool *pool, const Work *work)
{
    Queued *queued = xcalloc(sizeof(*queued) + work->size);

    queued->pool = pool;
    queued->work = *work;
    queued->timer = timer_new(on_work_due, queued);
    memcpy(queued->request, work->request, work->size);
    if (!pool->queue)
        timer_arm(queued->timer, latency());
    DL_APPEND(pool->queue, queued);
}

Pool *pool_new(int64_t deadline, UNUSED unsigned depth)
{
    Pool *pool = xcalloc(sizeof(*pool));

    pool->deadline = deadline;
    return pool;
}

void pool_free(Pool *pool)
{
    while (pool && (pool->queue || pool->stalled))
        answer(pool->queue ? pool->queue : pool->stalled, -ECANCELED, false);
    free(pool);
}

bool pool_is_hung(const Pool *pool, int64_t timeout)
{
    return pool->queue && pool->queue->hung_since && sim.now - pool->queue->hung_since >= timeout;
}

bool pools_overdue(int64_t deadline)
{
    return sim.now >= deadline + (n_stalled ? 0 : OVERTIME);
}

void pools_tick(void)
{
}

void *pools_shared_memory(void)
{
    static WorkResult memory;

    return memory.bytes;
}

void worker_run_last(UNUSED void (*function)(const void *data, bool flag), UNUSED const void *data,
                     UNUSED bool flag, UNUSED int64_t timeout)
{
    fail("there are no cgroups to clean up");
}

void state_file_boot_id(char boot_id[BOOT_ID_SIZE + 1])
{
    snprintf(boot_id, BOOT_ID_SIZE + 1, "%0*d", BOOT_ID_SIZE, 0);
}

bool state_file_is_in_memory(UNUSED const char *path)
{
    return sim.state_in_memory;
}

bool state_file_read(UNUSED const char *path, Buffer *contents)
{
    appendable = false;
    buffer_append(contents, state_file.data, state_file.size);
    return state_exists;
}

void state_file_set_aside(UNUSED const char *path, const char *why)
{
    fail("the state file %s", why);
}

void state_file_remove(UNUSED const char *path, UNUSED const Lock *lock)
{
    fail("the state file is removed");
}

int state_file_write(const void *request, size_t size, UNUSED WorkResult *result)
{
    const StatePiece *piece = request;
    bool was_alive = !sim.crashed, full = sim.now < sim.until.disk_full;

    size -= offsetof(StatePiece, bytes);
    system_call();
    /* A crash can cut a write short. */
    if (sim.crashed && was_alive && piece->appends && appendable)
        buffer_append(&state_file, piece->bytes, (size_t)roll((int64_t)size));
    if (sim.crashed)
        return 0;
    if (piece->appends) {
        appendable &=
            sim.now >= sim.until.saves_fail && !(full && state_file.size + size > reserved_to);
        if (!appendable)
            return -EIO;
        buffer_append(&state_file, piece->bytes, size);
    } else if (full || sim.now < sim.until.saves_fail) {
        return -ENOSPC;
    } else {
        new_file.size = piece->first ? 0 : new_file.size;
        buffer_append(&new_file, piece->bytes, size);
        if (!piece->last)
            return 0;
        buffer_deinit(&state_file);
        state_file = buffer_take(&new_file);
        state_exists = appendable = true;
    }
    if (full)
        return STATE_NO_RESERVE;
    reserved_to = state_file.size + RESERVE_BYTES;
    return 0;
}

void log_line(UNUSED int level, const char *format, ...)
{
    char text[512];
    va_list arguments;

    sim.signal_postponed |= strstr(format, "tried again") && !sim.crashed;
    if (!sim.verbose)
        return;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    trace("log: %s", text);
}

bool saving_fails(void)
{
    return strstr(feature_find("state")->detail, "cannot save");
}
