#include "procd/linux/handle.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "procd/model/usage.h"

/* The same on every architecture but Alpha and MIPS. */
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

static int checked(long result)
{
    return result < 0 ? -errno : (int)result;
}

bool handle_is_supported(void)
{
    static int supported = -1;

    if (supported < 0)
        supported = checked(syscall(SYS_pidfd_send_signal, -1, 0, NULL, 0)) == -EBADF;
    return supported;
}

bool handle_holds_pid(int directory)
{
    return faccessat(directory, "status", F_OK, 0) == 0;
}

int handle_signal(int directory, pid_t pid, int signal)
{
    if (handle_is_supported())
        return checked(syscall(SYS_pidfd_send_signal, directory, signal, NULL, 0));
    if (pid <= 0 || !handle_holds_pid(directory))
        return -ESRCH;
    return checked(kill(pid, signal));
}

int handle_open_pidfd(pid_t pid)
{
    return checked(syscall(SYS_pidfd_open, pid, 0));
}

int handle_open_counter(pid_t pid)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_HARDWARE,
        .size = sizeof(attributes),
        .config = PERF_COUNT_HW_INSTRUCTIONS,
        .inherit = true,
        .exclude_kernel = true,
        .exclude_hv = true,
    };

    return checked(syscall(SYS_perf_event_open, &attributes, pid, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

int64_t handle_read_counter(int counter)
{
    int64_t count;

    return read(counter, &count, sizeof(count)) == sizeof(count) ? count : UNKNOWN;
}
