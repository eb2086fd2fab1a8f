#include "procd/service/vigil.h"

#include <stdlib.h>

#include "procd/kernel/handle.h"
#include "procd/service/discover.h"

struct Vigil {
    pid_t pid;
    Service *service;
    sd_event_source *source;
    UT_hash_handle hh;
};

static Vigil *vigil_find(const Service *service, pid_t pid)
{
    Vigil *vigil;

    HASH_FIND_INT(service->vigils, &pid, vigil);
    return vigil;
}

static int on_ended(UNUSED sd_event_source *source, UNUSED int fd, UNUSED uint32_t events,
                    void *data)
{
    Service *service = ((Vigil *)data)->service;
    Process *process = tracker_find(&service->tracker, ((Vigil *)data)->pid);

    vigil_drop(service, process->pid);
    discover_sample(service, process, 0);
    tracker_exit(&service->tracker, process, UNKNOWN);
    return 0;
}

void vigil_keep(Service *service, Process *process)
{
    if (service->follower || !process || process->exited || vigil_find(service, process->pid))
        return;
    CLEANUP(closep) int pidfd = handle_open_pidfd(process->pid);
    CLEANUP(freep) Vigil *vigil = xcalloc(sizeof(*vigil));
    if (!service_can_spare(service, pidfd) || discover_verify(service, process) != IDENTITY_SURE ||
        sd_event_add_io(service->event, &vigil->source, pidfd, EPOLLIN, on_ended, vigil) < 0)
        return;
    sd_event_source_set_io_fd_own(vigil->source, true);
    vigil->pid = process->pid;
    vigil->service = service;
    HASH_ADD_INT(service->vigils, pid, vigil);
    pidfd = -1;
    vigil = NULL;
}

void vigil_drop(Service *service, pid_t pid)
{
    Vigil *vigil = vigil_find(service, pid);

    if (!vigil)
        return;
    HASH_DEL(service->vigils, vigil);
    sd_event_source_unref(vigil->source);
    free(vigil);
}

void vigils_deinit(Service *service)
{
    while (service->vigils)
        vigil_drop(service, service->vigils->pid);
}
