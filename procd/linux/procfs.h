/* Reading /proc. Only what is marked "may block" can hang on a stuck process. */
#pragma once

#include "procd/model/tracker.h"

/* /proc/PID/status */
typedef struct {
    Sample sample;
    pid_t tgid;
    uid_t effective_uid, saved_uid;
    gid_t gid;
    int64_t memory_peak, image_peak;
    /* The rest of the Groups line, within the text that was parsed; never NULL. */
    const char *groups;
} ProcStatus;

/* /proc/PID/stat */
typedef struct {
    int64_t start_ticks;
    Cpu reaped;
} ProcStat;

/* Tests read a made-up tree. */
void procfs_set_root(const char *path);
const char *procfs_root(void);
int64_t procfs_tick_usec(void);
/* Whether the kernel lists each thread's children. */
bool procfs_has_children(void);

/* Both take text that ends in a NUL. */
int procfs_parse_status(const char *text, ProcStatus *ret);
int procfs_parse_stat(const char *text, ProcStat *ret);
/* Appends each number of a line of them, as uint64_t. */
void procfs_parse_numbers(const char *text, Buffer *numbers);

/* Opens /proc/PID, which stays that one process. -ESRCH if it is absent or hidden. */
int procfs_open(pid_t pid, uint32_t *ret_inode);
int procfs_inode(pid_t pid, uint32_t *ret_inode);
/* ret->groups lasts until the next call. */
int procfs_status(int directory, ProcStatus *ret);
int procfs_status_of(pid_t pid, ProcStatus *ret);
bool procfs_is_dead(const ProcStatus *status);
/* Appends the pids of its children, as uint64_t. */
void procfs_children(int directory, pid_t pid, Buffer *children);
/* The process's exact CPU time, or -ESRCH once it is reaped. */
int64_t procfs_clock(pid_t pid);
/* Splits that between user and system. */
Cpu procfs_split_clock(pid_t pid, int64_t total);

/* May block. */
int procfs_stat(int directory, ProcStat *ret);
/* May block. Returns the strings of the first MiB, which last until the next call. */
int procfs_environment(int directory, const char **ret, size_t *ret_size);
/* Blocks if the process is stuck with its address space locked, and has no other use. */
void procfs_probe(int directory);
/* May block. Returns the proportional set size. */
int64_t procfs_proportional(int directory);
