/* Looking at processes and signalling them. Only what is marked "may block" can hang on a process
 * that is stuck in the kernel, and only workers call that.
 *
 * A handle is a process's open /proc directory, and stays with that process whatever happens to
 * its pid. Failures are -errno: -ESRCH if the process is gone or hidden from us, and anything else
 * (such as -EMFILE) if it is worth trying again. */
#pragma once

#include "procd/model/mark.h"
#include "procd/model/tracker.h"

/* /proc/PID/status */
typedef struct {
    Sample sample;
    pid_t tgid;
    uid_t effective_uid, saved_uid;
    gid_t gid;
    int64_t resident_peak;
    /* Its main thread has exited; the sample is then that of another. */
    bool leader_exited;
    /* A SIGSTOP has been sent to it, and has yet to take effect. */
    bool stop_pending;
    /* The rest of the Groups line, within the text that was parsed; never NULL. */
    const char *groups;
} ProcStatus;

/* /proc/PID/stat */
typedef struct {
    int64_t start_ticks;
    Cpu reaped;
    int64_t faults;
    /* It has not called exec since its fork. */
    bool runs_parents_program;
} ProcStat;

/* /proc/PID/smaps_rollup */
typedef struct {
    /* All of it, mapped files too; or UNKNOWN. */
    int64_t pss;
    /* Of hugetlb pages, proportional has only the private ones. */
    int64_t proportional[MEMORY_KINDS], size[MEMORY_KINDS], shared_hugetlb;
} ProcMemory;

typedef struct ProcListing ProcListing;

int64_t procfs_tick_usec(void);
/* Whether the kernel lists each thread's children. */
bool procfs_has_children(void);
/* Whether it counts each process's I/O. */
bool procfs_has_io(void);
pid_t procfs_self(void);
/* A sum that changes when any process gains or loses memory or maps files; else 0. */
int64_t procfs_node_memory(void);
/* Whether the pid is the daemon's or that of one of its helpers. */
bool procfs_is_daemon(pid_t pid);

/* Returns a handle. ret_inode may be NULL, which saves a system call. */
int procfs_open(pid_t pid, uint32_t *ret_inode);
/* Closes a handle or a counter, unless it is negative, and leaves -1. */
void handle_close(int *handle);
int procfs_inode(pid_t pid, uint32_t *ret_inode);
/* ret->groups lasts until the next call. */
int procfs_status(int directory, ProcStatus *ret);
int procfs_status_of(pid_t pid, ProcStatus *ret);
/* Appends each number of a line of them, as uint64_t. */
void procfs_parse_numbers(const char *text, Buffer *numbers);
/* Appends the pids of the children of a few of its threads, as uint64_t. *position starts at 0.
 * Returns 1 if there are more threads, and else 0. */
int procfs_children(int directory, pid_t pid, int64_t *position, Buffer *children);
int procfs_marks(int directory, Mark ret[N_MARK_LIMITS]);
/* The hard limit that has this index in MARK_LIMITS, or 0 if we may not read or set it. */
uint64_t procfs_mark_limit(pid_t pid, int index);
int procfs_set_mark(pid_t pid, int index, Mark mark);
/* The process's exact CPU time, or -ESRCH once it is reaped. It needs no descriptor. */
int64_t procfs_clock(pid_t pid);
/* Splits that between user and system. */
Cpu procfs_split_clock(pid_t pid, int64_t total);

/* The pid that was handed out last, or UNKNOWN. They rise until they wrap around. */
pid_t procfs_last_pid(void);
/* A count that rises by at least PID_ROUND when as many processes are born as there are pids. */
int64_t procfs_pid_rounds(void);
#define PID_ROUND 1024
/* Lists the processes that have a higher pid than after, in order. That must be 0 if the last pid
 * is unknown. It may leave out one that is born meanwhile. NULL on failure, with errno. */
ProcListing *procfs_list(pid_t after);
bool procfs_list_next(ProcListing *listing, pid_t *ret_pid, uint32_t *ret_inode);
void procfs_list_close(ProcListing *listing);

/* Whether signals can be sent through a handle (Linux 5.1, unless seccomp forbids it). If not, the
 * handle's process is checked to be alive just before the pid is signalled. */
bool handle_is_supported(void);
int handle_signal(int directory, pid_t pid, int signal);
/* Whether its process has yet to be reaped, so that the pid is nobody else's. */
bool handle_holds_pid(int directory);

/* May block. */
int procfs_stat(int directory, ProcStat *ret);
/* May block. Returns the strings of the first MiB, which last until the next call. */
int procfs_environment(int directory, const char **ret, size_t *ret_size);
/* May block. With that of the children that it has reaped; 0 if we may not know. */
Io procfs_io(int directory);
/* May block. These give as much as fits, or an empty string. Arguments are joined by spaces. */
void procfs_command_line(int directory, char *ret, size_t size);
void procfs_wait_channel(int directory, char *ret, size_t size);
/* Blocks if the process is stuck with its address space locked, and has no other use. */
void procfs_probe(int directory);
/* May block, and takes time in proportion to the process's memory. */
void procfs_memory(int directory, ProcMemory *ret);
/* May block. Whether two processes have one address space. */
bool procfs_same_memory(pid_t pid, pid_t other);

/* May block. Counts the user-mode instructions of a process and of its future descendants. */
int handle_open_counter(pid_t pid);
/* Or UNKNOWN. */
int64_t handle_read_counter(int counter);
/* Whether a descriptor that the daemon could do without may stay open. */
bool descriptor_can_spare(int fd);

static inline bool procfs_is_dead(const ProcStatus *status)
{
    return (status->sample.state == 'Z' || status->sample.state == 'X') &&
           status->sample.threads <= 1;
}

/* The index of the limit that this daemon's marks go into, or -1. The daemon has its master's
 * limits, which no mark of its own has changed. */
static inline int marks_first_free_limit(void)
{
    for (int i = 0; i < N_MARK_LIMITS; i++)
        if (procfs_mark_limit(0, i) == RLIM_INFINITY)
            return i;
    return -1;
}
