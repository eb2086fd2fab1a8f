#include "procd/linux/helper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procd/driver/process.h"
#include "procd/linux/priority.h"
#include "procd/linux/supervision.h"

#ifndef SYS_close_range
#define SYS_close_range 436
#endif

#define MAX_HELPERS 160

static pid_t helpers[MAX_HELPERS];
static size_t n_helpers;
static pid_t daemon_pid;

void close_all_but(int keep)
{
    unsigned first = STDERR_FILENO + 1, kept = (unsigned)MAX(keep, STDERR_FILENO);

    if ((kept <= first || syscall(SYS_close_range, first, kept - 1, 0) == 0) &&
        syscall(SYS_close_range, kept + 1, ~0U, 0) == 0)
        return;

    /* Before Linux 5.9. */
    DIR *open_ones = opendir("/proc/self/fd");
    const struct dirent *entry;
    if (!open_ones)
        _exit(EXIT_FAILURE);
    while ((entry = readdir(open_ones))) {
        int fd = (int)strtol(entry->d_name, NULL, 10);

        if (fd > STDERR_FILENO && fd != keep && fd != dirfd(open_ones))
            close(fd);
    }
    closedir(open_ones);
}

void descriptor_attach(struct msghdr *message, DescriptorSpace *control, int fd)
{
    *control = (DescriptorSpace){.header = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control->header), &fd, sizeof(fd));
    message->msg_control = control;
    message->msg_controllen = sizeof(*control);
}

int descriptor_received(const struct msghdr *message)
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    int fd = -1;

    /* With no number free for it, the kernel drops the descriptor and sets MSG_CTRUNC. */
    if (header && header->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(&fd, CMSG_DATA(header), sizeof(fd));
    return fd;
}

void helper_follow_daemon(int death_signal)
{
    prctl(PR_SET_PDEATHSIG, death_signal);
    if (getppid() != daemon_pid)
        raise(death_signal);
}

static void become_helper(const char *name, int keep, bool keep_stderr)
{
    sigset_t blocked;

    /* The daemon's stdin is /dev/null. Closing it first frees a descriptor for the listing. */
    dup2(STDIN_FILENO, STDOUT_FILENO);
    if (!keep_stderr)
        dup2(STDIN_FILENO, STDERR_FILENO);
    close(STDIN_FILENO);
    close_all_but(keep);
    dup2(STDOUT_FILENO, STDIN_FILENO);
    prctl(PR_SET_NAME, name);
    priority_settle_helper();

    /* What a terminal or a service manager sends to the whole group is for the daemon. */
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGINT);
    sigaddset(&blocked, SIGHUP);
    sigaddset(&blocked, SIGQUIT);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    n_helpers = 0;
    helper_follow_daemon(SIGKILL);
}

bool helper_has_room(void)
{
    return n_helpers < MAX_HELPERS;
}

void helper_adopt(pid_t pid)
{
    helpers[n_helpers++] = pid;
}

pid_t helper_fork(const char *name, int keep, bool keep_stderr)
{
    if (!helper_has_room())
        return -EAGAIN;
    daemon_pid = getpid();

    pid_t pid = fork();
    if (pid < 0)
        return -errno;
    if (pid == 0)
        become_helper(name, keep, keep_stderr);
    else
        helper_adopt(pid);
    return pid;
}

bool helper_exists(pid_t pid)
{
    for (size_t i = 0; i < n_helpers; i++)
        if (helpers[i] == pid)
            return true;
    return false;
}

void helper_kill(pid_t pid)
{
    if (helper_exists(pid))
        kill(pid, SIGKILL);
}

size_t helpers_reap(void)
{
    pid_t pid;

    /* As pid 1 of a container, the daemon inherits strangers too. */
    while ((pid = waitpid(-1, NULL, WNOHANG)) > 0)
        for (size_t i = 0; i < n_helpers; i++)
            if (helpers[i] == pid)
                helpers[i] = helpers[--n_helpers];
    return n_helpers;
}

pid_t procfs_self(void)
{
    static pid_t self;

    if (!self)
        self = getpid();
    return supervision && supervision->supervisor ? supervision->supervisor : self;
}

bool procfs_is_daemon(pid_t pid)
{
    return pid == procfs_self() || helper_exists(pid) || (supervision && pid == supervision->turn);
}
