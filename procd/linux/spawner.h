/* A helper that is forked while the daemon is small, and that forks the workers. A worker that the
 * daemon forked itself would keep an old copy of every page that the daemon has changed since. */
#pragma once

#include "procd/base/util.h"

/* serve runs in each worker, with its socket, and does not return. */
void spawner_start(void (*serve)(int fd));
/* Starts a child of the daemon's that serves ends[1] of a socket pair. Returns its pid; or 0 if
 * there is no spawner, or it is slow, and then the pair must not be used again. */
pid_t spawner_fork(const int ends[2]);
bool spawner_is_running(void);
void spawner_stop(void);
