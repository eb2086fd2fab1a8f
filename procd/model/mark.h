/* A mark is a resource limit so high that it limits nothing. Linux passes it on through fork, exec
 * and setsid, and an ordinary user can lower it and not raise it. So it tells a process's family
 * when its parent and its environment no longer do.
 *
 * The hard limit names the family, by the time of its registration and its root's pid. Later ones
 * are lower, so families can nest. The soft limit names the enclosing family. Where a limit is
 * finite already, or has another procd's mark, the next one is used. The adapter uses this too. */
#pragma once

#include <sys/resource.h>

#include "procd/base/util.h"

#define N_MARK_LIMITS 3
#define MARK_PID_BITS 22
#define MARK_BIT (UINT64_C(1) << 62)

/* Linux enforces only the first, after many thousand years. It is the one that scripts are least
 * likely to set to "unlimited", which fails. */
static const struct {
    int resource;
    const char *line;
} MARK_LIMITS[N_MARK_LIMITS] = {{RLIMIT_RTTIME, "\nMax realtime timeout"},
                                {RLIMIT_LOCKS, "\nMax file locks"},
                                {RLIMIT_RSS, "\nMax resident set"}};

/* Either is 0 where there is none. */
typedef struct {
    uint64_t own, parent;
} Mark;

static inline bool mark_is_valid(uint64_t value)
{
    return value >> 61 == 3;
}

static inline pid_t mark_root_pid(uint64_t value)
{
    return (pid_t)(value & ((1U << MARK_PID_BITS) - 1));
}

/* A descendant has the root's mark, and can get its pid too. But it is born after this time. */
static inline int64_t mark_made_by(uint64_t value)
{
    return (int64_t)(((uint64_t)INT64_MAX >> MARK_PID_BITS) - (value >> MARK_PID_BITS) + 1) * MSEC;
}

/* For a root whose hard limit is inherited, which must be infinite or a mark. */
static inline Mark mark_new(uint64_t inherited, int64_t now, pid_t root)
{
    uint64_t parent = mark_is_valid(inherited) ? inherited : 0;
    uint64_t countdown = ((uint64_t)INT64_MAX >> MARK_PID_BITS) - (uint64_t)(now / MSEC);

    if (parent)
        countdown = MIN(countdown, (parent >> MARK_PID_BITS) - 1);
    return (Mark){countdown << MARK_PID_BITS | (uint64_t)root, parent};
}

static inline struct rlimit mark_to_limit(Mark mark)
{
    return (struct rlimit){mark.parent ? mark.parent - MARK_BIT : mark.own, mark.own};
}

static inline Mark mark_from_limit(struct rlimit limit)
{
    uint64_t parent = limit.rlim_cur + MARK_BIT;

    if (!mark_is_valid(limit.rlim_max))
        return (Mark){0};
    return (Mark){limit.rlim_max, mark_is_valid(parent) ? parent : 0};
}
