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

#define NAP (250 * MSEC)

static atomic_uint *heartbeat;
static int64_t patience;
static pid_t sentinel;

/* It counts its own naps, not time: a paused machine or a jump of the clock is one nap. */
static _Noreturn void sentinel_watch(pid_t daemon)
{
    uint32_t proc_inode;
    int directory = procfs_open(daemon, &proc_inode);
    unsigned last = *heartbeat;

    for (int64_t silence = 0; silence < patience;) {
        usleep(NAP);
        unsigned beat = *heartbeat;
        silence = beat == last ? silence + NAP : 0;
        last = beat;
    }
    if (getppid() == daemon) {
        log_error(
            "the daemon (pid %d) has not turned its loop for %g s; the sentinel is killing it",
            daemon, (double)patience / SEC);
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
    patience = timeout;
    sentinel_reassure();
}

void sentinel_reassure(void)
{
    if (!patience)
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
    patience = 0;
}
