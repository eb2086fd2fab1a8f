/* Signals and counters that stay with one process, and the supply of descriptors. */
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "procd/linux/procfs.h"

#define WANTED_DESCRIPTORS 65536

/* The same on every architecture but Alpha and MIPS. */
#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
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

void handle_close(int *handle)
{
    closep(handle);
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

int descriptor_limit(void)
{
    static struct rlimit limit;

    if (!limit.rlim_cur && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, WANTED_DESCRIPTORS));
        setrlimit(RLIMIT_NOFILE, &limit);
        getrlimit(RLIMIT_NOFILE, &limit);
    }
    return (int)MIN(limit.rlim_cur, INT32_MAX);
}

/* The kernel hands out the lowest number that is free. */
bool descriptor_can_spare(int fd)
{
    return fd >= 0 && fd < descriptor_limit() / 2;
}
