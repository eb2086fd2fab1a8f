/* Watches descriptors of which thousands may be ready at once. The event loop asks the kernel for
 * all that are ready before it serves each one, so it sees the whole crowd as one descriptor. */
#pragma once

#include <systemd/sd-event.h>

#include "procd/base/util.h"

/* It may still be called for a member that another member's handler has just removed. */
typedef void CrowdHandler(void *data, epoll_data_t member, uint32_t events, int64_t until);

typedef struct {
    sd_event_source *source;
    CrowdHandler *handler;
    void *data;
} Crowd;

int crowd_init(Crowd *crowd, sd_event *event, CrowdHandler *handler, void *data);
void crowd_deinit(Crowd *crowd);
/* Changes what is waited for from *watched to events. With no events, the descriptor leaves the
 * crowd, which it must before it is closed. */
int crowd_watch(Crowd *crowd, int fd, epoll_data_t member, uint32_t *watched, uint32_t events);
