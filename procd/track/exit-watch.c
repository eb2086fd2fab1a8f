#include "procd/track/exit-watch.h"

#include <stdlib.h>

#include "procd/linux/handle.h"
#include "procd/track/identity.h"

struct ExitWatch {
    pid_t pid;
    int pidfd;
    uint32_t watched;
    UT_hash_handle hh;
};

static ExitWatch *exit_watch_find(const Service *service, pid_t pid)
{
    ExitWatch *watch;

    HASH_FIND_INT(service->exit_watches, &pid, watch);
    return watch;
}

static void on_ended(void *data, epoll_data_t member, UNUSED uint32_t events, UNUSED int64_t until)
{
    Service *service = data;
    Process *process = tracker_find(&service->tracker, (pid_t)member.u32);

    exit_watch_drop(service, process->pid);
    identity_sample(service, process, 0);
    tracker_exit(&service->tracker, process, UNKNOWN);
}

int exit_watches_init(Service *service)
{
    return epoll_set_init(&service->exit_watch_set, service->event, on_ended, service);
}

void exit_watch_add(Service *service, Process *process)
{
    if (service->follower || !process || process->exited || exit_watch_find(service, process->pid))
        return;
    ExitWatch *watch = xcalloc(sizeof(*watch));
    watch->pid = process->pid;
    watch->pidfd = handle_open_pidfd(process->pid);
    HASH_ADD_INT(service->exit_watches, pid, watch);
    if (!service_can_spare(service, watch->pidfd) ||
        identity_verify(service, process) != IDENTITY_SURE ||
        epoll_set_watch(&service->exit_watch_set, watch->pidfd,
                        (epoll_data_t){.u32 = (uint32_t)watch->pid}, &watch->watched, EPOLLIN) < 0)
        exit_watch_drop(service, process->pid);
}

void exit_watch_drop(Service *service, pid_t pid)
{
    ExitWatch *watch = exit_watch_find(service, pid);

    if (!watch)
        return;
    HASH_DEL(service->exit_watches, watch);
    epoll_set_watch(&service->exit_watch_set, watch->pidfd, (epoll_data_t){0}, &watch->watched, 0);
    closep(&watch->pidfd);
    free(watch);
}

void exit_watches_deinit(Service *service)
{
    while (service->exit_watches)
        exit_watch_drop(service, service->exit_watches->pid);
    epoll_set_deinit(&service->exit_watch_set);
}
