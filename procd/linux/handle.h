/* Handles that stay with one process whatever happens to its pid. */
#pragma once

#include "procd/base/util.h"

/* Whether signals can be sent through a descriptor (Linux 5.1, unless seccomp forbids it). */
bool handle_is_supported(void);
/* Whether its process has yet to be reaped, so that the pid is nobody else's. */
bool handle_holds_pid(int directory);
/* directory is the process's /proc directory. Without kernel support, it is checked to be alive
 * just before the pid is signalled. */
int handle_signal(int directory, pid_t pid, int signal);
/* A descriptor that becomes readable when the process has ended (Linux 5.3). */
int handle_open_pidfd(pid_t pid);

/* Counts the user-mode instructions of a process and its future descendants. May block. */
int handle_open_counter(pid_t pid);
/* Or UNKNOWN. */
int64_t handle_read_counter(int counter);
