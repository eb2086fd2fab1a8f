/* Every starter waits for this one process, which must not queue behind their jobs. But at the
 * highest priority, a client that is woken on its processor would wait out most of a long task. */
#include "procd/linux/priority.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#define BOOST_LASTS SEC
#define USUAL_NICENESS (-10)
#define BOOSTED_NICENESS (-20)

/* 0 if the niceness is not ours to choose. */
static int niceness;
static int64_t boosted_until;

/* With autogroups, a niceness counts only within its session, and each starter and job has one. A
 * session that others share is not ours to favour. The kernel allows ten changes a second. */
static bool set_session_niceness(int wanted)
{
    CLEANUP(closep) int autogroup = open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC);

    return autogroup < 0 || getsid(0) != getpid() || dprintf(autogroup, "%d", wanted) > 0;
}

static void set_niceness(int wanted)
{
    if (niceness && niceness != wanted && set_session_niceness(wanted)) {
        setpriority(PRIO_PROCESS, 0, wanted);
        niceness = wanted;
    }
}

void priority_raise(bool leave_session)
{
    if (getpriority(PRIO_PROCESS, 0) != 0 || setpriority(PRIO_PROCESS, 0, USUAL_NICENESS) < 0)
        return;
    niceness = USUAL_NICENESS;
    if (leave_session && access("/proc/self/autogroup", F_OK) == 0)
        setsid();
    set_session_niceness(niceness);
}

void priority_boost(void)
{
    boosted_until = clock_now() + BOOST_LASTS;
    set_niceness(BOOSTED_NICENESS);
}

void priority_tick(int64_t now)
{
    set_niceness(now < boosted_until ? BOOSTED_NICENESS : USUAL_NICENESS);
}

void priority_settle_helper(void)
{
    if (niceness == BOOSTED_NICENESS)
        setpriority(PRIO_PROCESS, 0, USUAL_NICENESS);
}
