#include "procd/linux/polling.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "procd/driver/process.h"
#include "procd/linux/loop.h"

/* Linux 5.3. The same on every architecture but Alpha and MIPS. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* The kernel's struct pidfd_info, PIDFD_GET_INFO and PIDFD_INFO_EXIT, as of Linux 6.15. */
typedef struct {
    uint64_t mask, cgroup_id;
    uint32_t ids[11];
    int32_t exit_code;
} PidfdInfo;
#define PIDFD_READ_INFO _IOWR(0xff, 11, PidfdInfo)
#define PIDFD_WANTS_EXIT 8

typedef struct {
    pid_t pid;
    int pidfd;
    UT_hash_handle hh;
} ExitWatch;

static struct {
    /* An epoll descriptor that holds the pidfds. */
    sd_event_source *source;
    bool readable;
    ExitWatch *watches;
    void (*ready)(void *data);
} polling;

static void watch_exit(pid_t pid, bool wanted)
{
    int epoll = sd_event_source_get_io_fd(polling.source);
    ExitWatch *watch;

    HASH_FIND_INT(polling.watches, &pid, watch);
    if (wanted && !watch) {
        watch = xcalloc(sizeof(*watch));
        watch->pid = pid;
        watch->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
        HASH_ADD_INT(polling.watches, pid, watch);
        wanted =
            descriptor_can_spare(watch->pidfd) &&
            epoll_ctl(epoll, EPOLL_CTL_ADD, watch->pidfd,
                      &(struct epoll_event){EPOLLIN | EPOLLONESHOT, {.u32 = (uint32_t)pid}}) == 0;
    }
    if (wanted || !watch)
        return;
    HASH_DEL(polling.watches, watch);
    /* A helper that was forked a moment ago may still hold a copy. */
    epoll_ctl(epoll, EPOLL_CTL_DEL, watch->pidfd, NULL);
    closep(&watch->pidfd);
    free(watch);
}

static int64_t exit_status(pid_t pid)
{
    PidfdInfo info = {.mask = PIDFD_WANTS_EXIT};
    const ExitWatch *watch;

    HASH_FIND_INT(polling.watches, &pid, watch);
    return watch && ioctl(watch->pidfd, PIDFD_READ_INFO, &info) == 0 && info.mask & PIDFD_WANTS_EXIT
               ? info.exit_code
               : UNKNOWN;
}

static int read_events(ProcEvent *events, size_t *ret_count)
{
    struct epoll_event ready[EVENT_BATCH / 4];
    int count = polling.readable ? epoll_wait(sd_event_source_get_io_fd(polling.source), ready,
                                              ARRAY_SIZE(ready), 0)
                                 : 0;

    polling.readable = false;
    *ret_count = (size_t)MAX(count, 0);
    for (int i = 0; i < count; i++)
        events[i] = (ProcEvent){EVENT_WATCHED_EXIT, .pid = (pid_t)ready[i].data.u32};
    return 0;
}

static int on_readable(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                       void *data)
{
    polling.readable = true;
    polling.ready(data);
    return 0;
}

static void polling_close(void)
{
    while (polling.watches)
        watch_exit(polling.watches->pid, false);
    polling.source = sd_event_source_unref(polling.source);
}

const EventSource *polling_open(void (*ready)(void *data), void *data)
{
    static const EventSource source = {.read_events = read_events,
                                       .close = polling_close,
                                       .watch_exit = watch_exit,
                                       .exit_status = exit_status};
    int error = loop_adopt(&polling.source, epoll_create1(EPOLL_CLOEXEC), on_readable, data);

    polling.ready = ready;
    errno = -error;
    return error < 0 ? NULL : &source;
}
