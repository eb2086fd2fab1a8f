/* The daemon's claim on a processor. */
#pragma once

#include <stdbool.h>

/* Does nothing if the daemon may not, or was started with a niceness of its own. With
 * leave_session it may become the leader of a new one. */
void priority_raise(bool leave_session);
