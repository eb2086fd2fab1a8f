/* Watches descriptors of which thousands may be ready at once. The event loop asks the kernel for
 * all that are ready before it serves each one, so it sees the whole set as one descriptor. */
#pragma once

#include <systemd/sd-event.h>

#include "procd/base/util.h"

/* It may still be called for a member that another member's handler has just removed. */
typedef void EpollSetHandler(void *member, uint32_t events);

typedef struct {
    sd_event_source *source;
    EpollSetHandler *handler;
} EpollSet;

int epoll_set_init(EpollSet *epoll_set, EpollSetHandler *handler);
void epoll_set_deinit(EpollSet *epoll_set);
/* Changes what is waited for from *watched to events. With no events, the descriptor leaves the
 * set, which it must before it is closed. */
int epoll_set_watch(EpollSet *epoll_set, int fd, void *member, uint32_t *watched, uint32_t events);
