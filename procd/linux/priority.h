/* The daemon's claim on a processor. */
#pragma once

#include "procd/base/util.h"

/* Does nothing, and nor do the others, if the daemon may not or was started with a niceness of its
 * own. With leave_session it may become the leader of a new one. */
void priority_raise(bool leave_session);
/* Many clients are waiting: takes the highest priority for a moment. */
void priority_boost(void);
void priority_tick(int64_t now);
/* For a new helper, which must not keep a boost for life. */
void priority_settle_helper(void);
