#include "procd/linux/spawner.h"

#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "procd/linux/helper.h"

#define TIMEOUT_MSEC 20

static int channel = -1;
static pid_t spawner;

static _Noreturn void spawner_serve(int requests, void (*serve)(int fd))
{
    for (;;) {
        DescriptorSpace control = {0};
        struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = sizeof(control)};

        if (recvmsg(requests, &message, MSG_CMSG_CLOEXEC) <= 0)
            _exit(EXIT_SUCCESS);
        CLEANUP(closep) int fd = descriptor_received(&message);
        /* The daemon may have given up on it. */
        if (fd < 0 || poll(&(struct pollfd){.fd = fd}, 1, 0) != 0)
            continue;
        pid_t pid = (pid_t)syscall(SYS_clone, CLONE_PARENT | SIGCHLD, 0, 0, 0, 0);
        if (pid == 0) {
            close(requests);
            prctl(PR_SET_NAME, "procd-worker");
            helper_follow_daemon(SIGKILL);
            serve(fd);
        }
        send(fd, &pid, sizeof(pid), MSG_NOSIGNAL);
    }
}

void spawner_start(void (*serve)(int fd))
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
        return;
    spawner = helper_fork("procd-spawner", ends[1], false);
    if (spawner == 0)
        spawner_serve(ends[1], serve);
    close(ends[1]);
    channel = ends[0];
}

bool spawner_is_running(void)
{
    return channel >= 0 && helper_exists(spawner);
}

pid_t spawner_fork(const int ends[2])
{
    DescriptorSpace control;
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1};
    pid_t pid = 0;

    descriptor_attach(&message, &control, ends[1]);
    if (!helper_has_room() || sendmsg(channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0 ||
        poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, TIMEOUT_MSEC) != 1 ||
        recv(ends[0], &pid, sizeof(pid), MSG_DONTWAIT) != sizeof(pid) || pid < 0)
        return 0;
    helper_adopt(pid);
    return pid;
}

void spawner_stop(void)
{
    closep(&channel);
    helper_kill(spawner);
}
