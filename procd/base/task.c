#include "procd/base/task.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <utlist.h>

int source_adopt(sd_event *event, sd_event_source **ret, int fd, sd_event_io_handler_t handler,
                 void *data)
{
    int error = fd < 0 ? -errno : sd_event_add_io(event, ret, fd, EPOLLIN, handler, data);

    if (error >= 0)
        return sd_event_source_set_io_fd_own(*ret, true);
    closep(&fd);
    return error;
}

static int scheduler_turn(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                          void *data)
{
    Scheduler *scheduler = data;
    int64_t until = clock_now() + TASK_SLICE;

    while (scheduler->ready && clock_now() < until) {
        Task *task = scheduler->ready;

        task_cancel(scheduler, task);
        task->step(task->data, until);
    }
    if (!scheduler->ready)
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
    return 0;
}

/* A descriptor that is always ready takes turns with the others. A deferred source would starve
 * them, or at a lower priority be starved. */
int scheduler_init(Scheduler *scheduler, sd_event *event)
{
    return source_adopt(event, &scheduler->source, eventfd(1, EFD_CLOEXEC), scheduler_turn,
                        scheduler);
}

void scheduler_deinit(Scheduler *scheduler)
{
    scheduler->source = sd_event_source_unref(scheduler->source);
}

void task_wake(Scheduler *scheduler, Task *task)
{
    if (task->prev)
        return;
    DL_APPEND(scheduler->ready, task);
    sd_event_source_set_enabled(scheduler->source, SD_EVENT_ON);
}

void task_cancel(Scheduler *scheduler, Task *task)
{
    if (task->prev)
        DL_DELETE(scheduler->ready, task);
    task->prev = NULL;
}

sd_event_source *timer_new(sd_event *event, sd_event_time_handler_t handler, void *data)
{
    sd_event_source *timer;

    if (sd_event_add_time(event, &timer, CLOCK_MONOTONIC, 0, MSEC / 4, handler, data) < 0)
        abort();
    sd_event_source_set_enabled(timer, SD_EVENT_OFF);
    return timer;
}

void timer_arm(sd_event_source *timer, int64_t delay)
{
    uint64_t now, due;

    sd_event_now(sd_event_source_get_event(timer), CLOCK_MONOTONIC, &now);
    sd_event_source_get_time(timer, &due);
    if (!timer_is_armed(timer) || now + (uint64_t)delay < due)
        sd_event_source_set_time(timer, now + (uint64_t)delay);
    sd_event_source_set_enabled(timer, SD_EVENT_ONESHOT);
}

bool timer_is_armed(sd_event_source *timer)
{
    int enabled = SD_EVENT_OFF;

    sd_event_source_get_enabled(timer, &enabled);
    return enabled != SD_EVENT_OFF;
}
