/* One daemon to an address. */
#pragma once

#include "procd/util/util.h"

/* Returns the descriptor that holds the lock, or -errno and a message for the caller to free.
 * With may_replace, a holder is killed if it has our parent, who has then given up on it, or if
 * its master is dead. master_pid is 0 for a daemon that does not end with its parent. */
int lock_take(const char *path, pid_t master_pid, bool may_replace, char **error);
