/* Deadlines on the monotonic clock, in a heap that needs no memory of its own. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define NSEC_PER_MSEC 1000000

struct timer {
    int64_t due_nsec;
    void (*fire)(void *context);
    void *context;
    bool armed;
    struct timer *child;
    struct timer *next;
    struct timer *previous; /* the parent, for a first child */
};

struct timers {
    struct timer *first;
};

int64_t procd_clock_nsec(void);
int64_t procd_clock_after(int milliseconds);
/* Since 1970, which no time namespace shifts. It errs on the early side. */
int64_t procd_clock_to_wall_usec(int64_t nsec);

void procd_timers_arm(struct timers *timers, struct timer *timer, int64_t due_nsec);
void procd_timers_disarm(struct timers *timers, struct timer *timer);
/* Milliseconds until the first is due, rounded up, or -1. */
int procd_timers_timeout(const struct timers *timers);
void procd_timers_fire(struct timers *timers);
