/* A small process that kills the daemon if its loop stops turning. HTCondor's clients have no
 * timeout, but they do notice a death, and the master then starts a successor. */
#pragma once

#include "procd/base/util.h"

/* A timeout of 0 starts none. */
void sentinel_start(int64_t timeout);
/* Call several times a second. It also replaces a sentinel that has died. */
void sentinel_heartbeat(void);
void sentinel_stop(void);
