#include "procd/linux/loop.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <time.h>

#include "procd/base/task.h"

#define TIMER_ACCURACY (MSEC / 4)

struct Timer {
    sd_event_source *source;
    TimerHandler *handler;
    void *data;
    /* 0 unless it is armed. */
    uint64_t due;
};

static sd_event *event;
static sd_event_source *tasks;

static int64_t clock_read(clockid_t clock)
{
    struct timespec time;

    clock_gettime(clock, &time);
    return time.tv_sec * SEC + time.tv_nsec / 1000;
}

int64_t clock_now(void)
{
    return clock_read(CLOCK_BOOTTIME);
}

int64_t clock_to_wall(int64_t time)
{
    static int64_t offset;
    int64_t before = clock_now(), wall = clock_read(CLOCK_REALTIME), after = clock_now();

    /* A new offset for each call would vary by however long the daemon was preempted here. */
    if (offset < wall - after - 1 || offset > wall - before + 1)
        offset = wall - after;
    return time + offset;
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t time, void *data)
{
    Timer *timer = data;

    timer->due = 0;
    timer->handler(timer->data);
    return 0;
}

Timer *timer_new(TimerHandler *handler, void *data)
{
    Timer *timer = xcalloc(sizeof(*timer));

    *timer = (Timer){.handler = handler, .data = data};
    if (sd_event_add_time(event, &timer->source, CLOCK_MONOTONIC, UINT64_MAX, TIMER_ACCURACY,
                          on_timer, timer) < 0)
        abort();
    return timer;
}

void timer_arm(Timer *timer, int64_t delay)
{
    uint64_t due = (uint64_t)(clock_read(CLOCK_MONOTONIC) + delay);

    if (timer->due && timer->due <= due)
        return;
    timer->due = due;
    sd_event_source_set_time(timer->source, due);
    sd_event_source_set_enabled(timer->source, SD_EVENT_ONESHOT);
}

void timer_free(Timer *timer)
{
    if (timer)
        sd_event_source_unref(timer->source);
    free(timer);
}

int loop_adopt(sd_event_source **ret, int fd, sd_event_io_handler_t handler, void *data)
{
    int error = fd < 0 ? -errno : sd_event_add_io(event, ret, fd, EPOLLIN, handler, data);

    if (error >= 0)
        return sd_event_source_set_io_fd_own(*ret, true);
    closep(&fd);
    return error;
}

/* A deferred source would starve the descriptors, or at a lower priority be starved. */
int loop_add_always_ready(sd_event_source **ret, sd_event_io_handler_t handler, void *data)
{
    int error = loop_adopt(ret, eventfd(1, EFD_CLOEXEC), handler, data);

    return error < 0 ? error : sd_event_source_set_enabled(*ret, SD_EVENT_OFF);
}

static int on_tasks(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    UNUSED void *data)
{
    tasks_run();
    return 0;
}

int loop_init(void)
{
    int error = sd_event_new(&event);

    return error < 0 ? error : loop_add_always_ready(&tasks, on_tasks, NULL);
}

void loop_deinit(void)
{
    tasks = sd_event_source_unref(tasks);
    event = sd_event_unref(event);
}

sd_event *loop_event(void)
{
    return event;
}

int loop_turn(int64_t timeout)
{
    int exit_code;

    sd_event_source_set_enabled(tasks, tasks_end_turn() ? SD_EVENT_ON : SD_EVENT_OFF);
    if (sd_event_get_exit_code(event, &exit_code) == 0)
        return false;
    int error = sd_event_run(event, (uint64_t)timeout);
    completions_run();
    return error < 0 ? error : true;
}
