/* What the daemon may do. */
#pragma once

#include "procd/base/util.h"

/* Keeps only the capabilities that procd(8) lists. Call it when start-up needs no others. */
int privilege_drop(void);
/* For a worker: acts as that user, with no capability, until privilege_return. A daemon that is
 * not root can only act as itself. */
int privilege_borrow(uid_t uid, gid_t gid, const gid_t *groups, size_t n_groups);
void privilege_return(void);
