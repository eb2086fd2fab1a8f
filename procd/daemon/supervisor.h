/* The process that the master or systemd knows. It holds the FIFOs and the socket open, and keeps a
 * server running as its child, so that clients notice neither a crash nor an upgrade. */
#pragma once

#include "procd/base/settings.h"

/* If a supervisor has started this program, joins it and returns 1; else 0, or -errno. */
int supervisor_join(void);
/* Returns only in each new server, or at once if there can be no supervisor. */
void supervisor_run(const Settings *settings, char **argv);

/* For the server. */

/* Call before taking anything that an earlier server may hold. */
void supervisor_await_turn(void);
void supervisor_announce(int64_t hang_timeout);
/* Shows that the loop turns, and reports what the supervisor has met with. */
void supervisor_tick(void);
