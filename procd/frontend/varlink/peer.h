/* The process at the other end of a connection. A pid that it passes is a number in its own pid
 * namespace, and may be a stranger's in ours. */
#pragma once

#include "procd/base/util.h"

/* Reads without waiting, and returns as recv does. The socket must have SO_PASSCRED set. *sender
 * becomes the process that wrote the bytes, which need not be the one that connected; 0 if it is
 * not in our pid namespace or one below. */
ssize_t peer_receive(int fd, void *bytes, size_t size, pid_t *sender);
/* Returns why the sender's pids cannot be taken for ours, or NULL if they can. */
const char *peer_check_pid_namespace(pid_t sender);
