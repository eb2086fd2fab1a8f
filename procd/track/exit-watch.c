#include "procd/track/exit-watch.h"

#include <stdlib.h>

#include "procd/linux/handle.h"
#include "procd/track/identity.h"

struct Vigil {
    pid_t pid;
    int pidfd;
    uint32_t watched;
    UT_hash_handle hh;
};

static Vigil *vigil_find(const Service *service, pid_t pid)
{
    Vigil *vigil;

    HASH_FIND_INT(service->vigils, &pid, vigil);
    return vigil;
}

static void on_ended(void *data, epoll_data_t member, UNUSED uint32_t events, UNUSED int64_t until)
{
    Service *service = data;
    Process *process = tracker_find(&service->tracker, (pid_t)member.u32);

    vigil_drop(service, process->pid);
    discover_sample(service, process, 0);
    tracker_exit(&service->tracker, process, UNKNOWN);
}

int vigils_init(Service *service)
{
    return crowd_init(&service->vigil_crowd, service->event, on_ended, service);
}

void vigil_keep(Service *service, Process *process)
{
    if (service->follower || !process || process->exited || vigil_find(service, process->pid))
        return;
    Vigil *vigil = xcalloc(sizeof(*vigil));
    vigil->pid = process->pid;
    vigil->pidfd = handle_open_pidfd(process->pid);
    HASH_ADD_INT(service->vigils, pid, vigil);
    if (!service_can_spare(service, vigil->pidfd) ||
        discover_verify(service, process) != IDENTITY_SURE ||
        crowd_watch(&service->vigil_crowd, vigil->pidfd,
                    (epoll_data_t){.u32 = (uint32_t)vigil->pid}, &vigil->watched, EPOLLIN) < 0)
        vigil_drop(service, process->pid);
}

void vigil_drop(Service *service, pid_t pid)
{
    Vigil *vigil = vigil_find(service, pid);

    if (!vigil)
        return;
    HASH_DEL(service->vigils, vigil);
    crowd_watch(&service->vigil_crowd, vigil->pidfd, (epoll_data_t){0}, &vigil->watched, 0);
    closep(&vigil->pidfd);
    free(vigil);
}

void vigils_deinit(Service *service)
{
    while (service->vigils)
        vigil_drop(service, service->vigils->pid);
    crowd_deinit(&service->vigil_crowd);
}
