#include "procd/base/task.h"

#include <stdlib.h>
#include <utlist.h>

/* However much privileged work there is, one turn in this many goes to the other users. */
#define USERS_TURN 4

typedef struct Queue Queue;
struct Queue {
    uid_t user;
    Task *tasks;
    Queue *prev, *next;
};

typedef struct {
    int64_t number;
    Completion *done;
    void *data;
    uid_t user;
    int error;
    char *reason;
} Waiter;

static Queue privileged, *users;
static Buffer completions;
static uid_t current_user;
/* When work that is started in this turn has to stop, or 0 if none has been. */
static int64_t turn_ends;

uid_t task_current_user(void)
{
    return current_user;
}

static Queue *find_queue(uid_t user)
{
    Queue *queue = &privileged;

    if (user != 0)
        DL_SEARCH_SCALAR(users, queue, user, user);
    return queue;
}

void task_wake(Task *task)
{
    if (task->prev)
        return;
    Queue *queue = find_queue(task->user);
    if (!queue) {
        queue = xcalloc(sizeof(*queue));
        queue->user = task->user;
        DL_APPEND(users, queue);
    }
    DL_APPEND(queue->tasks, task);
}

void task_cancel(Task *task)
{
    if (!task->prev)
        return;
    Queue *queue = find_queue(task->user);
    DL_DELETE(queue->tasks, task);
    task->prev = NULL;
    if (!queue->tasks && queue != &privileged) {
        DL_DELETE(users, queue);
        free(queue);
    }
}

static void task_step(Task *task)
{
    uid_t outer_user = current_user;

    task_cancel(task);
    current_user = task->user;
    task->step(task->data, turn_ends);
    current_user = outer_user;
}

bool task_start(Task *task)
{
    int64_t now = clock_now();

    if (!turn_ends)
        turn_ends = now + TASK_SLICE;
    if (now < turn_ends)
        task_step(task);
    else
        task_wake(task);
    return now < turn_ends;
}

void tasks_run(void)
{
    static unsigned turn;
    Queue *queue = &privileged;

    turn = privileged.tasks ? turn + 1 : 0;
    if (users && turn % USERS_TURN == 0) {
        queue = users;
        DL_DELETE(users, queue);
        DL_APPEND(users, queue);
    }
    turn_ends = clock_now() + TASK_SLICE;
    for (uid_t user = queue->user; queue && queue->tasks; queue = find_queue(user)) {
        task_step(queue->tasks);
        completions_run();
        if (clock_now() >= turn_ends)
            break;
    }
}

bool tasks_end_turn(void)
{
    completions_run();
    turn_ends = 0;
    return privileged.tasks || users;
}

void complete(Completion *done, void *data, int error, const char *reason)
{
    Waiter waiter = {.done = done, .data = data, .user = current_user, .error = error};

    if (!done)
        return;
    string_set(&waiter.reason, reason);
    BUFFER_PUSH(&completions, waiter);
}

void completions_run(void)
{
    static bool running;
    uid_t outer_user = current_user;

    if (running)
        return;
    running = true;
    for (size_t i = 0; i < BUFFER_COUNT(&completions, Waiter); i++) {
        Waiter waiter = BUFFER_AT(&completions, Waiter, i);

        current_user = waiter.user;
        waiter.done(waiter.data, waiter.error, waiter.reason);
        free(waiter.reason);
    }
    completions.size = 0;
    current_user = outer_user;
    running = false;
}

void waiters_add(Waiters *waiters, int64_t number, Completion *done, void *data)
{
    Waiter waiter = {number, done, data, .user = current_user};

    if (done)
        BUFFER_PUSH(&waiters->list, waiter);
}

void waiters_complete(Waiters *waiters, int64_t number, int error)
{
    CLEANUP(buffer_deinit) Buffer list = buffer_take(&waiters->list);

    for (size_t i = 0; i < BUFFER_COUNT(&list, Waiter); i++) {
        Waiter waiter = BUFFER_AT(&list, Waiter, i);

        waiter.error = error;
        BUFFER_PUSH(waiter.number <= number ? &completions : &waiters->list, waiter);
    }
}
