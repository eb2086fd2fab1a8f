/* Every starter waits for this one process, which must not queue behind their jobs. */
#include "procd/kernel/priority.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "procd/util/util.h"

enum {
    NICENESS = -20
};

void priority_raise(bool leave_session)
{
    if (getpriority(PRIO_PROCESS, 0) != 0 || setpriority(PRIO_PROCESS, 0, NICENESS) < 0)
        return;

    /* With autogroups, a niceness counts only within its session, and each starter and job has
     * one. A session that others share is not ours to favour. */
    CLEANUP(closep) int autogroup = open("/proc/self/autogroup", O_WRONLY | O_CLOEXEC);
    if (autogroup >= 0 && leave_session)
        setsid();
    if (autogroup >= 0 && getsid(0) == getpid())
        dprintf(autogroup, "%d", NICENESS);
}
