/* The server's side of supervisor.h. */
#include <sys/prctl.h>
#include <unistd.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/daemon/supervisor.h"
#include "procd/linux/supervision.h"

#define CRASH_LOOP 3
/* How long a server has to last before a crash loop counts as over. */
#define STEADY (60 * SEC)

static int64_t announced_at;
static bool in_crash_loop;

void supervisor_await_turn(void)
{
    if (!supervision->supervisor)
        return;
    prctl(PR_SET_NAME, "procd-server");
    supervision->prepared = getpid();
    if (supervision->turn != getpid())
        supervision_signal(SIGNAL_NEWS);
    while (supervision->turn != getpid())
        usleep(MSEC / 4);
    if (supervision->last_end[0])
        log_error("%s; this one takes its place", supervision->last_end);
    supervision->last_end[0] = '\0';
}

void supervisor_announce(int64_t hang_timeout)
{
    announced_at = clock_now();
    in_crash_loop = supervision->short_lives >= CRASH_LOOP;
    if (in_crash_loop)
        feature_set("supervisor", FEATURE_FAILING,
                    "The log says how they ended. Each restart now waits longer, up to 5 s.",
                    "crash loop: %d servers in a row have ended as soon as they started",
                    supervision->short_lives);
    supervision->hang_timeout = hang_timeout;
    supervisor_tick();
    supervision->ready = getpid();
    supervision_signal(SIGNAL_NEWS);
}

void supervisor_tick(void)
{
    supervision->heartbeat++;
    if (in_crash_loop && clock_now() - announced_at > STEADY) {
        in_crash_loop = false;
        feature_set("supervisor", FEATURE_OK, NULL, "the crash loop is over");
    }
    if (health.failed_upgrades != supervision->failed_upgrades && supervision->upgrade_error[0])
        feature_set("upgrade", FEATURE_FAILING,
                    "The earlier program goes on. Install one that works, and run 'procctl "
                    "upgrade' again.",
                    "%s", supervision->upgrade_error);
    health.failed_upgrades = supervision->failed_upgrades;
}
