/* The daemon's child processes: workers, the log's writer and the sentinel. */
#pragma once

#include "procd/util/util.h"

/* Forks a child that holds no descriptor but keep (-1 for none) and is sent death_signal when the
 * daemon ends. keep is 2 for stderr; else stderr is /dev/null. Returns as fork does, but -errno. */
pid_t helper_fork(const char *name, int keep, int death_signal);
/* A change of user cancels the death signal; this asks for it again. */
void helper_follow_daemon(int death_signal);
/* Whether the child has yet to be reaped. */
bool helper_exists(pid_t pid);
/* Kills it unless it has been reaped, so the pid cannot be another's. */
void helper_kill(pid_t pid);
/* Reaps without waiting, and returns how many are left. */
size_t helpers_reap(void);
