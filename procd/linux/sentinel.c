#include "procd/linux/sentinel.h"

#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/linux/helper.h"
#include "procd/linux/procfs.h"

#define CHECK_INTERVAL (250 * MSEC)

static atomic_uint *heartbeat;
static int64_t hang_timeout;
static pid_t sentinel;

/* It counts checks and reads no clock, so that a pause of the whole machine is no hang. */
static _Noreturn void sentinel_watch(pid_t daemon)
{
    uint32_t proc_inode;
    int directory = procfs_open(daemon, &proc_inode);
    unsigned last = *heartbeat;

    for (int64_t silence = 0; silence < hang_timeout;) {
        usleep(CHECK_INTERVAL);
        unsigned beat = *heartbeat;
        silence = beat == last ? silence + CHECK_INTERVAL : 0;
        last = beat;
    }
    if (getppid() == daemon) {
        log_error("the daemon (pid %d) has not responded for %g s; the sentinel is killing it",
                  daemon, (double)hang_timeout / SEC);
        handle_signal(directory, daemon, SIGKILL);
    }
    _exit(EXIT_SUCCESS);
}

void sentinel_start(int64_t timeout)
{
    if (timeout == 0)
        return;
    heartbeat =
        mmap(NULL, sizeof(*heartbeat), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (heartbeat == MAP_FAILED)
        abort();
    hang_timeout = timeout;
    sentinel_heartbeat();
}

void sentinel_heartbeat(void)
{
    if (!hang_timeout)
        return;
    (*heartbeat)++;
    if (helper_exists(sentinel))
        return;

    pid_t daemon = getpid();
    sentinel = helper_fork("procd-sentinel", log_descriptor(), false);
    if (sentinel == 0)
        sentinel_watch(daemon);
    if (sentinel < 0)
        log_warning("cannot start the sentinel: %s", strerror(-sentinel));
}

void sentinel_stop(void)
{
    helper_kill(sentinel);
    hang_timeout = 0;
}
