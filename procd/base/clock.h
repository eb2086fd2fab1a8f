/* The clocks and timers. Like a driver, this is implemented in linux/ and by the simulator. */
#pragma once

#include <stdint.h>

/* Microseconds since boot, suspension included: the clock of process start times. */
int64_t clock_now(void);
/* A time of clock_now, as microseconds since 1970. Only for showing, never for deciding. Times keep
 * their order unless the clock is set. */
int64_t clock_to_wall(int64_t time);

static inline int64_t clock_wall(void)
{
    return clock_to_wall(clock_now());
}

typedef struct Timer Timer;
typedef void TimerHandler(void *data);

/* A timer does nothing until it is armed, and then fires once. Its handler may free it. */
Timer *timer_new(TimerHandler *handler, void *data);
/* If it is armed already, the earlier time counts. */
void timer_arm(Timer *timer, int64_t delay);
/* Accepts NULL. */
void timer_free(Timer *timer);
