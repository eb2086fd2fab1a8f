/* libprocd-condor.so turns the blocking requests of HTCondor's daemons into records in procd's
 * queue.
 *
 * A family is registered by its root, between fork and exec. That child may share its parent's
 * memory and have a stack of 16 KiB, so whatever a request other than usage or a kill leads to
 * allocates nothing and takes no lock. The daemons make their requests from one thread. */
#pragma once

#include <limits.h>

#include "procd/driver/queue-format.h"
#include "procd/frontend/stock/codec.h"
#include "procd/linux/procfs.h"

/* How long a caller waits for usage, and for what only the daemon can answer. The second outlasts
 * the default hang_timeout, so that a successor can answer. */
#define USAGE_DEADLINE (18 * MSEC)
#define ANSWER_DEADLINE (15 * SEC)

/* interpose.c: the next definitions of the functions that the adapter replaces. */

typedef struct {
    int (*open)(const char *path, int flags, ...);
    ssize_t (*read)(int fd, void *bytes, size_t size);
    ssize_t (*write)(int fd, const void *bytes, size_t size);
    int (*mkfifo)(const char *path, mode_t mode);
    int (*unlink)(const char *path);
    pid_t (*waitpid)(pid_t pid, int *status, int options);
    int (*execve)(const char *path, char *const *arguments, char *const *environment);
} Libc;

const Libc *libc(void);
void sleep_for(int64_t time);

/* exec.c: the adapter goes on to HTCondor's daemons, and to no other program. */

/* The program's index in QUEUE_CLIENTS, or -1. */
int exec_client_index(const char *path);
/* Takes the adapter out of LD_PRELOAD. */
void exec_init(void);
/* Returns the environment for the program, which lasts until the next call. */
char *const *exec_prepare(const char *path, char *const *arguments, char *const *environment);
/* For a read of the master's. Returns true if it is that of procd's start-up pipe, and has had its
 * time. */
bool exec_start_up_is_overdue(int fd, size_t size);

/* connection.c */

typedef struct {
    /* NULL unless the adapter is serving this connection. */
    QueueHeader *header;
    char address[PATH_MAX - 32];
    Dialect dialect;
    int mark_limit;
    /* What the client holds in place of the request FIFO and of its reply FIFO's writing end. */
    int requests, replies;
} Connection;

extern Connection connection;

/* Returns a stand-in for one of the client's FIFOs, or -1 if the path is to be opened as it is. */
int connection_open(int client, const char *path, int flags);
bool connection_is_reply_path(const char *path);
bool connection_is_request(int fd);
/* False once the queue has gone, or another kind of daemon has the address. */
bool connection_is_served(void);
bool connection_is_stalled(void);
/* Counts the daemon as stalled until it next shows life. */
void connection_note_timeout(void);
/* Waits while the queue is full. Returns false if the record cannot be written. */
bool connection_append(QueueRecord *record);
/* Waits until the daemon has carried out all that has been queued, or the deadline has passed. */
bool connection_drain(int64_t deadline);

/* families.c: the families whose roots are this process's children. */

typedef struct {
    /* 0 for a free entry. */
    uint64_t mark;
    pid_t root;
    bool root_reaped, killed, unregistered, needs_daemon;
    /* What the kernel has said of the members that this process has reaped. */
    Cpu reaped;
    int64_t largest_resident;
    /* The last usage that was published or answered, and where it was published. */
    QueueUsage usage;
    unsigned slot;
} OwnFamily;

/* Starts with none, unless this process has called it before. */
bool families_init(void);
size_t families_count(void);
/* NULL if there is no room. */
OwnFamily *families_add(pid_t root, uint64_t mark);
OwnFamily *families_find(pid_t root);
OwnFamily *families_find_unreaped(pid_t root);
void families_unregister(OwnFamily *family);
/* The family of a child that is no root, or NULL. */
OwnFamily *families_find_orphan(pid_t pid);
/* Fills in the record's family and sends it. */
bool families_send(const OwnFamily *family, QueueRecord record);
/* Reaps a child that has ended, and charges it to the family. Returns as waitpid does. */
pid_t families_reap(OwnFamily *family, pid_t pid, int *status, uid_t uid);
/* As waitpid, but orphans of the families are reaped without a word. */
pid_t families_wait(pid_t pid, int *status, int options);

/* members.c: what this process can do for a family by itself, as the subreaper of its orphans. */

typedef struct {
    int32_t processes;
    Cpu cpu;
    int64_t image, resident;
} MemberSum;

/* Adds up the family, and kills it if it has been killed. It gives up at the deadline. */
MemberSum members_visit(OwnFamily *family, int64_t deadline);

/* usage.c */

StockUsage usage_get(OwnFamily *family);

/* requests.c */

/* Answers a request, and returns as write does. */
ssize_t request_serve(const char *bytes, size_t size);

/* pipes.c */

/* Sends a request through the real FIFO and passes the reply on. Returns false if none came. */
bool pipes_forward(const char *bytes, size_t size);
