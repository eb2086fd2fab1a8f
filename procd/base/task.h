/* Long work, done in slices between requests. */
#pragma once

#include <systemd/sd-event.h>

#include "procd/base/util.h"

#define TASK_SLICE (MSEC / 2)

typedef struct Task Task;

/* Works until clock_now() passes until. To be called again, it must wake itself. */
typedef void TaskStep(void *data, int64_t until);

struct Task {
    TaskStep *step;
    void *data;
    Task *prev, *next;
};

typedef struct {
    sd_event_source *source;
    Task *ready;
} Scheduler;

int scheduler_init(Scheduler *scheduler, sd_event *event);
void scheduler_deinit(Scheduler *scheduler);
void task_wake(Scheduler *scheduler, Task *task);
void task_cancel(Scheduler *scheduler, Task *task);

/* Waits for input on fd, and closes it with the source. fd may be a failure, with errno set. */
int source_adopt(sd_event *event, sd_event_source **ret, int fd, sd_event_io_handler_t handler,
                 void *data);

/* A timer that does nothing until it is armed, and then fires once. */
sd_event_source *timer_new(sd_event *event, sd_event_time_handler_t handler, void *data);
/* If it is armed already, the earlier time counts. */
void timer_arm(sd_event_source *timer, int64_t delay);
bool timer_is_armed(sd_event_source *timer);
