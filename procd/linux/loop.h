/* The daemon's one event loop. It also implements base/clock.h, and gives tasks their turns. */
#pragma once

#include <systemd/sd-event.h>

#include "procd/base/util.h"

int loop_init(void);
void loop_deinit(void);
sd_event *loop_event(void);
/* Runs one handler, and then the completions. timeout is -1 for none. Returns an error, or false
 * once sd_event_exit has been called. */
int loop_turn(int64_t timeout);
/* Watches fd for input, and closes it with the source. A negative fd fails with errno. */
int loop_adopt(sd_event_source **ret, int fd, sd_event_io_handler_t handler, void *data);
/* A source that takes turns with the descriptors for as long as it is enabled. It starts off. */
int loop_add_always_ready(sd_event_source **ret, sd_event_io_handler_t handler, void *data);
