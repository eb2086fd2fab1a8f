/* The daemon's child processes: workers, their spawner and the log's writer. */
#pragma once

#include <sys/socket.h>

#include "procd/base/util.h"

typedef union {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} DescriptorSpace;

/* Forks a child that holds no descriptor but keep (-1 for none), and stderr if so asked. It is
 * killed when the daemon ends. Returns as fork does, but -errno. */
pid_t helper_fork(const char *name, int keep, bool keep_stderr);
/* For a child that another helper has made. There must be room. */
void helper_adopt(pid_t pid);
bool helper_has_room(void);
/* Asks for another signal at the daemon's end, or for the same after a change of user. */
void helper_follow_daemon(int death_signal);
/* Whether the child has yet to be reaped. */
bool helper_exists(pid_t pid);
/* Kills it unless it has been reaped, so the pid cannot be another's. */
void helper_kill(pid_t pid);
/* Reaps without waiting, and returns how many are left. */
size_t helpers_reap(void);
/* Closes every descriptor above stderr but keep (-1 for none). */
void close_all_but(int keep);
/* A message can carry one descriptor. The second gives -1 if none has come. */
void descriptor_attach(struct msghdr *message, DescriptorSpace *control, int fd);
int descriptor_received(const struct msghdr *message);
