/*
 * Preloaded into the daemon, this stops it in the middle of each registration, where it marks the
 * root. There it waits for one byte from the FIFO $TEST_SIGNALS, and raises that signal unless it
 * is 0.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

__attribute__((visibility("default"))) int prlimit(pid_t pid, enum __rlimit_resource resource,
                                                   const struct rlimit *new_limit,
                                                   struct rlimit *old_limit)
{
    const char *path = new_limit && pid ? getenv("TEST_SIGNALS") : NULL;
    int fifo = path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    unsigned char number = 0;

    if (fifo >= 0 && read(fifo, &number, 1) == 1 && number) {
        prctl(PR_SET_DUMPABLE, 0);
        raise(number);
    }
    if (fifo >= 0)
        close(fifo);
    return (int)syscall(SYS_prlimit64, pid, resource, new_limit, old_limit);
}
