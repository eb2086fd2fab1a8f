/* One daemon to an address. */
#pragma once

#include "procd/driver/state-file.h"

/* On failure *error is a message for the caller to free. With may_replace, a holder is killed if it
 * has our parent, who has then given up on it, or if its master is dead. master_pid is 0 for a
 * daemon that does not end with its parent. */
int lock_take(Lock *lock, pid_t master_pid, bool may_replace, char **error);
/* False once somebody has removed the file. */
bool lock_is_held(const Lock *lock);
void lock_deinit(Lock *lock, bool remove);
