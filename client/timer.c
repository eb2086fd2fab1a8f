/* A pairing heap of timers. Arming one cannot fail, so no request is left without a deadline. */
#include "client/timer.h"

#include <stddef.h>
#include <time.h>

static int64_t read_nsec(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 * NSEC_PER_MSEC + now.tv_nsec;
}

int64_t procd_clock_nsec(void)
{
    return read_nsec(CLOCK_MONOTONIC);
}

int64_t procd_clock_to_wall_usec(int64_t nsec)
{
    int64_t wall = read_nsec(CLOCK_REALTIME);

    return (wall + (nsec - procd_clock_nsec())) / 1000;
}

int64_t procd_clock_after(int milliseconds)
{
    return procd_clock_nsec() + (int64_t)milliseconds * NSEC_PER_MSEC;
}

static struct timer *heap_merge(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;

    struct timer *parent = b->due_nsec < a->due_nsec ? b : a;
    struct timer *child = parent == a ? b : a;

    child->previous = parent;
    child->next = parent->child;
    if (child->next)
        child->next->previous = child;
    parent->child = child;
    return parent;
}

/* Merges siblings in pairs, then the pairs from last to first: that keeps the heap shallow. */
static struct timer *heap_merge_siblings(struct timer *sibling)
{
    struct timer *pairs = NULL;
    struct timer *root = NULL;

    while (sibling) {
        struct timer *second = sibling->next;
        struct timer *rest = second ? second->next : NULL;
        struct timer *pair = heap_merge(sibling, second);

        pair->next = pairs;
        pairs = pair;
        sibling = rest;
    }
    while (pairs) {
        struct timer *rest = pairs->next;

        root = heap_merge(root, pairs);
        pairs = rest;
    }
    return root;
}

void procd_timers_arm(struct timers *timers, struct timer *timer, int64_t due_nsec)
{
    procd_timers_disarm(timers, timer);
    timer->due_nsec = due_nsec;
    timer->child = NULL;
    timer->armed = true;
    timers->first = heap_merge(timers->first, timer);
}

void procd_timers_disarm(struct timers *timers, struct timer *timer)
{
    if (!timer->armed)
        return;
    timer->armed = false;

    if (timer == timers->first) {
        timers->first = NULL;
    } else {
        if (timer->previous->child == timer)
            timer->previous->child = timer->next;
        else
            timer->previous->next = timer->next;
        if (timer->next)
            timer->next->previous = timer->previous;
    }
    timers->first = heap_merge(timers->first, heap_merge_siblings(timer->child));
}

int procd_timers_timeout(const struct timers *timers)
{
    if (!timers->first)
        return -1;

    int64_t left = timers->first->due_nsec - procd_clock_nsec();
    return left > 0 ? (int)((left + NSEC_PER_MSEC - 1) / NSEC_PER_MSEC) : 0;
}

void procd_timers_fire(struct timers *timers)
{
    int64_t now = procd_clock_nsec();

    while (timers->first && timers->first->due_nsec <= now) {
        struct timer *timer = timers->first;

        procd_timers_disarm(timers, timer);
        timer->fire(timer->context);
    }
}
