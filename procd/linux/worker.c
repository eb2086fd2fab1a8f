#include "procd/driver/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>
#include <utlist.h>

#include "procd/base/log.h"
#include "procd/base/task.h"
#include "procd/linux/helper.h"
#include "procd/linux/loop.h"
#include "procd/linux/procfs.h"
#include "procd/linux/spawner.h"

#define OVERTIME (3 * SEC)
/* A worker that the server has forked itself keeps a copy of its memory, so it is replaced. */
#define COPY_LIFETIME (10 * SEC)

typedef struct Job Job;
typedef struct Worker Worker;

struct Job {
    Work work;
    int failure;
    Job *prev, *next;
    char request[];
};

struct Worker {
    Pool *pool;
    pid_t pid;
    /* -1 once it has been killed, and only waits to be reaped. */
    int fd;
    sd_event_source *source;
    /* Sent and not answered, oldest first. One that is set aside has just the stalled job. */
    Job *jobs;
    unsigned n_jobs;
    int64_t progress_at;
    /* When the server forked it, or 0 if the spawner did. */
    int64_t copied_at;
    Worker *next;
};

struct Pool {
    int64_t deadline;
    unsigned depth;
    Worker *active, *stalled, *dying;
    /* user_queue is for unprivileged users. */
    Job *queue, *user_queue, *failed;
    size_t n_queued;
    sd_event_source *report;
    Pool *prev, *next;
};

static Pool *pools;
static WorkResult result;

static _Noreturn void worker_serve(int fd)
{
    static _Alignas(max_align_t) char request[WORK_MAX_BYTES];

    for (;;) {
        WorkFunction *function;
        struct iovec in[] = {{&function, sizeof(function)}, {request, sizeof(request)}};
        ssize_t size = readv(fd, in, ARRAY_SIZE(in));

        if (size < (ssize_t)sizeof(function))
            _exit(EXIT_SUCCESS);
        result.fd = -1;
        result.size = 0;
        int status = function(request, (size_t)size - sizeof(function), &result);

        struct iovec out[] = {{&status, sizeof(status)}, {result.bytes, result.size}};
        struct msghdr message = {.msg_iov = out, .msg_iovlen = ARRAY_SIZE(out)};
        DescriptorSpace control;
        if (result.fd >= 0)
            descriptor_attach(&message, &control, result.fd);
        if (sendmsg(fd, &message, MSG_NOSIGNAL) < 0)
            _exit(EXIT_SUCCESS);
        closep(&result.fd);
    }
}

static void pool_fail(Pool *pool, Job *job, int failure)
{
    job->failure = failure;
    DL_APPEND(pool->failed, job);
    sd_event_source_set_enabled(pool->report, SD_EVENT_ONESHOT);
}

static int pool_report(UNUSED sd_event_source *source, void *data)
{
    Pool *pool = data;
    Job *failed = pool->failed, *job, *next;

    pool->failed = NULL;
    DL_FOREACH_SAFE (failed, job, next) {
        if (job->work.done)
            job->work.done(job->work.data, job->failure, NULL);
        free(job);
    }
    return 0;
}

static Job *worker_pop(Worker *worker)
{
    Job *job = worker->jobs;

    if (job) {
        DL_DELETE(worker->jobs, job);
        worker->n_jobs--;
    }
    return job;
}

/* All but the job that it is doing go back to the head of the queue. */
static void worker_requeue(Worker *worker)
{
    Pool *pool = worker->pool;
    Job *current = worker_pop(worker);

    if (!current)
        return;
    DL_CONCAT(worker->jobs, pool->queue);
    pool->queue = worker->jobs;
    pool->n_queued += worker->n_jobs;
    worker->jobs = NULL;
    worker->n_jobs = 1;
    DL_APPEND(worker->jobs, current);
}

static void worker_end(Worker *worker, int failure)
{
    Pool *pool = worker->pool;

    worker_requeue(worker);
    if (worker->jobs)
        pool_fail(pool, worker_pop(worker), failure);
    if (pool->active == worker)
        pool->active = NULL;
    else
        LL_DELETE(pool->stalled, worker);
    helper_kill(worker->pid);
    sd_event_source_set_enabled(worker->source, SD_EVENT_OFF);
    worker->source = sd_event_source_unref(worker->source);
    closep(&worker->fd);
    LL_APPEND(pool->dying, worker);
}

/* Returns whether there may be more. */
static bool worker_receive(Worker *worker)
{
    int status;
    DescriptorSpace control = {0};
    struct iovec in[] = {{&status, sizeof(status)}, {result.bytes, sizeof(result.bytes)}};
    struct msghdr message = {.msg_iov = in,
                             .msg_iovlen = ARRAY_SIZE(in),
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t size = recvmsg(worker->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);

    if (size < 0 && errno == EAGAIN)
        return false;
    if (size < (ssize_t)sizeof(status) || !worker->jobs) {
        log_warning("worker %d has died", worker->pid);
        worker_end(worker, -EPIPE);
        return false;
    }
    result.size = (size_t)size - sizeof(status);
    result.fd = descriptor_received(&message);

    Job *job = worker_pop(worker);
    worker->progress_at = clock_now();
    if (worker != worker->pool->active)
        worker_end(worker, 0);
    if (job->work.done)
        job->work.done(job->work.data, status, &result);
    else
        closep(&result.fd);
    free(job);
    return worker->jobs != NULL;
}

static void pool_feed(Pool *pool);

static int worker_ready(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                        void *data)
{
    Worker *worker = data;

    for (int64_t until = clock_now() + TASK_SLICE; worker_receive(worker) && clock_now() < until;)
        continue;
    pool_feed(worker->pool);
    return 0;
}

static size_t pool_count_workers(const Pool *pool)
{
    const Worker *worker;
    size_t stalled, dying;

    LL_COUNT(pool->stalled, worker, stalled);
    LL_COUNT(pool->dying, worker, dying);
    return stalled + dying + (pool->active != NULL);
}

/* Returns a pid, and the daemon's end of the socket; or -errno. */
static pid_t start_worker(bool by_spawner, int *ret_fd)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    pid_t pid = by_spawner ? spawner_fork(ends) : helper_fork("procd-worker", ends[1], false);
    if (pid == 0 && !by_spawner)
        worker_serve(ends[1]);
    close(ends[1]);
    if (pid <= 0)
        closep(&ends[0]);
    *ret_fd = ends[0];
    return pid;
}

static int pool_spawn(Pool *pool)
{
    int fd = -1;

    if (pool_count_workers(pool) >= POOL_MAX_WORKERS)
        return -EAGAIN;
    pid_t pid = spawner_is_running() ? start_worker(true, &fd) : 0;
    int64_t copied_at = pid == 0 ? clock_now() : 0;
    if (pid == 0)
        pid = start_worker(false, &fd);
    if (pid < 0)
        return pid;

    Worker *worker = pool->active = xcalloc(sizeof(*worker));
    *worker = (Worker){.pool = pool, .pid = pid, .fd = fd, .copied_at = copied_at};
    int error = sd_event_add_io(loop_event(), &worker->source, fd, EPOLLIN, worker_ready, worker);
    if (error < 0)
        worker_end(worker, error);
    return error;
}

static bool pool_is_stalled_on(const Pool *pool, int64_t key)
{
    const Worker *worker;

    LL_FOREACH (pool->stalled, worker)
        if (key != 0 && worker->jobs->work.key == key)
            return true;
    return false;
}

static int pool_send(Pool *pool, Job *job)
{
    struct iovec out[] = {{&job->work.function, sizeof(job->work.function)},
                          {job->request, job->work.size}};
    struct msghdr message = {.msg_iov = out, .msg_iovlen = ARRAY_SIZE(out)};

    if (pool_is_stalled_on(pool, job->work.key))
        return -EBUSY;
    if (!pool->active) {
        int error = pool_spawn(pool);

        if (!pool->active) {
            log_warning("cannot start a worker: %s", strerror(-error));
            return -EAGAIN;
        }
    }
    /* A full socket has results coming, and a broken one is about to be noticed. */
    return sendmsg(pool->active->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

static void pool_feed(Pool *pool)
{
    while ((pool->queue || pool->user_queue) &&
           (!pool->active || pool->active->n_jobs < pool->depth)) {
        Job **queue = pool->queue ? &pool->queue : &pool->user_queue, *job = *queue;
        int sent = pool_send(pool, job);

        if (sent == 0)
            return;
        DL_DELETE(*queue, job);
        pool->n_queued--;
        if (sent < 0) {
            pool_fail(pool, job, sent);
            continue;
        }
        if (pool->active->n_jobs++ == 0)
            pool->active->progress_at = clock_now();
        DL_APPEND(pool->active->jobs, job);
    }
}

void pool_submit(Pool *pool, const Work *work)
{
    Job *job = xcalloc(sizeof(*job) + work->size);

    job->work = *work;
    if (work->size)
        memcpy(job->request, work->request, work->size);
    if (pool->n_queued >= POOL_MAX_QUEUED / (work->user ? 2 : 1) || work->size > WORK_MAX_BYTES) {
        pool_fail(pool, job, -ENOBUFS);
        return;
    }
    Job **queue = work->user ? &pool->user_queue : &pool->queue;
    DL_APPEND(*queue, job);
    pool->n_queued++;
    pool_feed(pool);
}

static void pool_set_aside(Pool *pool)
{
    Worker *worker = pool->active, *other;
    Work *work = &worker->jobs->work;
    WorkCallback *done = work->done;
    size_t n_stalled;

    LL_COUNT(pool->stalled, other, n_stalled);
    if (n_stalled >= POOL_MAX_STALLED)
        worker_end(pool->stalled, -EPIPE);
    worker_requeue(worker);
    pool->active = NULL;
    LL_APPEND(pool->stalled, worker);
    work->done = work->late;
    done(work->data, -ETIME, NULL);
}

bool pool_is_hung(const Pool *pool, int64_t timeout)
{
    const Worker *worker = pool->active;
    ProcStatus status;

    if (!worker || !worker->jobs || clock_now() - worker->progress_at < timeout)
        return false;
    /* One that is waiting for a CPU is slow, not stuck. Its state is read before its socket, so
     * that it cannot be taken for asleep because it has just finished. */
    return (procfs_status_of(worker->pid, &status) < 0 || status.sample.state != 'R') &&
           poll(&(struct pollfd){worker->fd, POLLIN, 0}, 1, 0) == 0;
}

void pool_end_idle(Pool *pool, int64_t time)
{
    if (pool->active && !pool->active->jobs && clock_now() - pool->active->progress_at >= time)
        worker_end(pool->active, 0);
}

bool pools_overdue(int64_t deadline)
{
    int64_t late = clock_now() - deadline;
    const Pool *pool;

    DL_FOREACH (pools, pool)
        if (pool->stalled)
            return late >= 0;
    return late >= OVERTIME;
}

static void pool_reap(Pool *pool, bool all)
{
    Worker *worker, *next;

    LL_FOREACH_SAFE (pool->dying, worker, next) {
        if (!all && helper_exists(worker->pid))
            continue;
        LL_DELETE(pool->dying, worker);
        free(worker);
    }
}

void pools_tick(void)
{
    Pool *pool;

    helpers_reap();
    DL_FOREACH (pools, pool) {
        pool_reap(pool, false);
        if (pool->deadline && pool_is_hung(pool, pool->deadline))
            pool_set_aside(pool);
        /* One without a deadline holds a file, such as the state with its reserved space. */
        if (pool->deadline && pool->active && pool->active->copied_at && spawner_is_running() &&
            clock_now() - pool->active->copied_at > COPY_LIFETIME)
            pool_end_idle(pool, 0);
        pool_feed(pool);
    }
}

size_t pools_count_workers(void)
{
    const Pool *pool;
    size_t count = 0;

    DL_FOREACH (pools, pool)
        count += pool_count_workers(pool);
    return count;
}

void *pools_shared_memory(void)
{
    static void *memory;

    if (!memory)
        memory =
            mmap(NULL, WORK_MAX_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        abort();
    return memory;
}

void pools_begin(void)
{
    pools_shared_memory();
    spawner_start(worker_serve);
}

Pool *pool_new(int64_t deadline, unsigned depth)
{
    Pool *pool = xcalloc(sizeof(*pool));

    *pool = (Pool){.deadline = deadline, .depth = depth};
    if (sd_event_add_defer(loop_event(), &pool->report, pool_report, pool) < 0)
        abort();
    sd_event_source_set_enabled(pool->report, SD_EVENT_OFF);
    DL_APPEND(pools, pool);
    return pool;
}

void pool_free(Pool *pool)
{
    if (!pool)
        return;
    if (pool->active)
        worker_end(pool->active, -ECANCELED);
    while (pool->stalled)
        worker_end(pool->stalled, -ECANCELED);
    DL_CONCAT(pool->queue, pool->user_queue);
    while (pool->queue) {
        Job *job = pool->queue;

        DL_DELETE(pool->queue, job);
        pool_fail(pool, job, -ECANCELED);
    }
    pool_report(NULL, pool);
    pool_reap(pool, true);
    sd_event_source_unref(pool->report);
    DL_DELETE(pools, pool);
    free(pool);
}

void worker_run_last(void (*function)(const void *data, bool flag), const void *data, bool flag,
                     int64_t timeout)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0)
        return;
    pid_t pid = helper_fork("procd-worker", ends[1], false);
    if (pid == 0) {
        function(data, flag);
        _exit(EXIT_SUCCESS);
    }
    close(ends[1]);
    poll(&(struct pollfd){.fd = ends[0]}, 1, (int)(timeout / MSEC));
    helper_kill(pid);
    close(ends[0]);
}
