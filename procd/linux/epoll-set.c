#include "procd/linux/epoll-set.h"

#include <errno.h>

#include "procd/linux/loop.h"

#define READY_AT_ONCE 16

static int on_ready(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    const EpollSet *epoll_set = data;
    struct epoll_event ready[READY_AT_ONCE];
    int count = epoll_wait(fd, ready, READY_AT_ONCE, 0);

    for (int i = 0; i < count; i++)
        epoll_set->handler(ready[i].data.ptr, ready[i].events);
    return 0;
}

int epoll_set_init(EpollSet *epoll_set, EpollSetHandler *handler)
{
    epoll_set->handler = handler;
    return loop_adopt(&epoll_set->source, epoll_create1(EPOLL_CLOEXEC), on_ready, epoll_set);
}

void epoll_set_deinit(EpollSet *epoll_set)
{
    epoll_set->source = sd_event_source_unref(epoll_set->source);
}

int epoll_set_watch(EpollSet *epoll_set, int fd, void *member, uint32_t *watched, uint32_t events)
{
    int operation = !events ? EPOLL_CTL_DEL : *watched ? EPOLL_CTL_MOD : EPOLL_CTL_ADD;

    if (events != *watched && epoll_ctl(sd_event_source_get_io_fd(epoll_set->source), operation, fd,
                                        &(struct epoll_event){events, {.ptr = member}}) < 0)
        return -errno;
    *watched = events;
    return 0;
}
