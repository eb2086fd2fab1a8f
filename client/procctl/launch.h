/* Finds the procd that belongs with this procctl, and starts it. */
#pragma once

#include <sys/types.h>

/* For the caller to free; a bare name is to be looked for in $PATH. */
char *launch_find_program(void);
/* errors becomes its stderr, unless that is -1. Returns a positive errno. */
int launch_daemon(const char *program, const char *const *argv, char **variables, int errors,
                  pid_t *ret_pid);
/* Waits until it has started. Returns an exit status, having complained. */
int launch_observer(const char *program, pid_t master, const char *socket, char **variables,
                    pid_t *ret_pid);
