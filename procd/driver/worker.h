/* Runs whatever can block in expendable processes.
 *
 * A pool has one active worker, forked when first needed, which does its work in order. A
 * worker that sleeps past the deadline is set aside with that one piece of work, and a new one
 * takes the rest. Workers hold none of the daemon's descriptors, and their copy of its memory
 * is out of date: a function gets all that it needs from its request, which may point only to
 * what was fixed before pools_begin, or into pools_shared_memory. */
#pragma once

#include "procd/base/util.h"

#define WORK_MAX_BYTES (64 * 1024)
/* Workers that a pool has set aside; beyond this the oldest is killed. */
#define POOL_MAX_STALLED 4
/* Workers that it has in all, dying ones too; beyond this, work fails with EAGAIN. */
#define POOL_MAX_WORKERS 12
/* Beyond this, work fails with ENOBUFS. */
#define POOL_MAX_QUEUED 65536

typedef struct {
    /* A descriptor that passes to the callback, which must close it; or -1. */
    int fd;
    size_t size;
    _Alignas(max_align_t) char bytes[WORK_MAX_BYTES];
} WorkResult;

/* Runs in the worker. The request is aligned for any type. Returns the status. */
typedef int WorkFunction(const void *request, size_t size, WorkResult *result);
/* result is NULL if the function did not finish. */
typedef void WorkCallback(void *data, int status, const WorkResult *result);

typedef struct {
    WorkFunction *function;
    const void *request;
    size_t size;
    /* While work with this key is stalled, more of it fails with EBUSY. 0 is no key. */
    int64_t key;
    /* Called once, and never from within pool_submit. The status is the function's, or -ETIME
     * (stalled), -EBUSY, -EAGAIN, -ENOBUFS, -EPIPE (the worker died) or -ECANCELED (pool_free). */
    WorkCallback *done;
    /* Optional. Called once more after -ETIME: with the result, or -EPIPE or -ECANCELED. */
    WorkCallback *late;
    void *data;
    /* Work for anybody but user 0 waits until there is none for user 0. */
    uid_t user;
} Work;

typedef struct Pool Pool;

/* From now on, workers are copies of the daemon as it is now. */
void pools_begin(void);
/* WORK_MAX_BYTES that the daemon and all workers see alike. The cgroups' layout is kept there. */
void *pools_shared_memory(void);

/* deadline 0 never sets a worker aside. depth is how much work is sent ahead: above 1, what was
 * queued behind stalled work may be done twice. */
Pool *pool_new(int64_t deadline, unsigned depth);
/* Kills the workers. Callbacks must not submit more to this pool. */
void pool_free(Pool *pool);
/* Copies the request. */
void pool_submit(Pool *pool, const Work *work);
/* Whether its worker has been asleep on one piece of work for that long. */
bool pool_is_hung(const Pool *pool, int64_t timeout);
/* Ends its worker if that has had no work for so long. Only for work that can wait, since a node
 * that is out of pids may not allow another. */
void pool_end_idle(Pool *pool, int64_t time);

/* For the daemon's end: runs the function in a child that has a fresh copy of its memory, and waits
 * for that no longer than the timeout. */
void worker_run_last(void (*function)(const void *data, bool flag), const void *data, bool flag,
                     int64_t timeout);

/* Whether to stop waiting for workers. While none is stuck they are only short of CPU, and a late
 * answer is better than a wrong one, so they get a few seconds more. */
bool pools_overdue(int64_t deadline);
/* Reaps helpers, and checks the deadlines of all pools. Call it several times a second. */
void pools_tick(void);
size_t pools_count_workers(void);
