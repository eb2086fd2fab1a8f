/* A daemon of procctl's own, in a folder that only its user can enter. */
#pragma once

#include <sys/types.h>

#include "connection.h"

struct private_daemon {
    pid_t pid; /* 0 while there is none */
    char *folder;
};

/* Starts one, and points the connection at it. Returns an exit status, having complained. */
int private_daemon_start(struct private_daemon *daemon, struct connection *connection);

/* Ends it, if there is one, and removes its folder. */
void private_daemon_stop(struct private_daemon *daemon);
