/* Work that waits its turn on the event loop: long work, which is done in slices, and completions.
 *
 * Each is done on behalf of a user. Privileged work (user 0) goes first, and other users take equal
 * turns however many tasks they have. */
#pragma once

#include "procd/base/buffer.h"
#include "procd/base/util.h"

#define TASK_SLICE (MSEC / 2)

typedef struct Task Task;

/* Works until clock_now() passes until. To be called again, it must wake itself. */
typedef void TaskStep(void *data, int64_t until);

struct Task {
    TaskStep *step;
    void *data;
    /* It must not change while the task is waiting for its turn. */
    uid_t user;
    Task *prev, *next;
};

/* On whose behalf the running task or completion works; else 0. */
uid_t task_current_user(void);
void task_wake(Task *task);
/* Runs a step at once if this turn of the loop has time left. Otherwise it wakes the task, and
 * returns false. */
bool task_start(Task *task);
void task_cancel(Task *task);

/* Called once when something is done, and never inside the call that started it. error is 0 or
 * -errno; reason is NULL or says more. */
typedef void Completion(void *data, int error, const char *reason);

/* Queues the call of done, which is NULL if nobody waits. The reason is copied. */
void complete(Completion *done, void *data, int error, const char *reason);
/* Runs the queued completions. A protocol may call it between two requests. */
void completions_run(void);

/* Those who wait for a numbered piece of work. All zero is empty. */
typedef struct {
    Buffer list;
} Waiters;

void waiters_add(Waiters *waiters, int64_t number, Completion *done, void *data);
/* Completes those who wait for this number or a lower one. */
void waiters_complete(Waiters *waiters, int64_t number, int error);

/* The event loop calls this after each handler. Returns whether a task is waiting for its turn. */
bool tasks_end_turn(void);
/* The event loop gives this a turn among its handlers while tasks are waiting. */
void tasks_run(void);
