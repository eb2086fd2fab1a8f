/* procctl as the parent of a command: its signals, its end, and the orphans that it leaves. */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/wait.h>

#include "private.h"

struct child {
    pid_t pid;
    int exit_code;   /* or -1 */
    int exit_signal; /* or -1 */
    bool timed_out;
    bool interrupted; /* the terminal sent SIGINT */
    /* What the kernel charged to the command and its orphans, as far as they have been reaped. */
    int64_t user_usec, system_usec, memory_peak_bytes, resident_peak_bytes;
    int64_t killed_orphans; /* those that SIGKILL ended once the command had */
    /* procctl had no children of its own before, so any others descend from the command. */
    bool adopts;
    sigset_t handled, original_mask;
    struct sigaction original_sigchld;
};

/* Whether waitid() finds such a child, living or not. */
bool is_my_child(idtype_t type, pid_t pid);

/* Blocks signals from now on, and makes procctl the parent of the command's orphans. */
void child_prepare(struct child *child);

/* Runs between fork and exec, to give the command the signal state that procctl was given. */
int child_setup(void *child);

/* A signal that asks procctl to end and has not been passed on, or 0. */
int child_pending_signal(const struct child *child);

/*
 * Passes signals on until the command ends, and is stopped while it is. It stays a zombie, so its
 * usage can still be read. A time limit of 0 is none.
 */
void child_wait(struct child *child, struct private_daemon *daemon, int64_t time_limit_usec);

/* Reaps every child that has ended. Returns whether any other is left, the daemon included. */
bool child_reap(struct child *child, struct private_daemon *daemon);

/* If Ctrl-C ended the command, dies of it too: only then does a shell abandon its script. */
void child_share_interrupt(const struct child *child);
