/* A POSIX lock, since helpers do not inherit one and the kernel names its holder. The file holds
 * the pids of the holder, its master and its supervisor. */
#include "procd/daemon/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/linux/owned-file.h"
#include "procd/linux/procfs.h"
#include "procd/linux/supervision.h"

/* How long a holder that was killed has to let go. */
#define TIMEOUT (3 * SEC)

/* Returns -1 if there is none, and 0 for one in another pid namespace. */
static pid_t find_holder(int fd)
{
    struct flock lock = {.l_type = F_WRLCK};

    return fcntl(fd, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK ? lock.l_pid : -1;
}

typedef struct {
    /* 0 where there is none. */
    pid_t master, supervisor;
} Record;

static Record read_record(int fd, pid_t holder)
{
    char text[48] = "", *rest;

    if (pread(fd, text, sizeof(text) - 1, 0) < 0 || strtol(text, &rest, 10) != holder)
        return (Record){0};
    pid_t master = (pid_t)strtol(rest, &rest, 10);
    return (Record){master, (pid_t)strtol(rest, NULL, 10)};
}

/* Returns a handle, and the process's parent or 0. */
static int open_process(pid_t pid, pid_t *ret_parent)
{
    ProcStatus status;
    int directory = procfs_open(pid, NULL);

    *ret_parent = procfs_status(directory, &status) == 0 ? status.sample.parent_pid : 0;
    return directory;
}

/* Returns whether the holder is on its way out. */
static bool try_to_replace(int fd, pid_t holder, bool may_kill)
{
    Record record = read_record(fd, holder);
    pid_t parent, grandparent;
    CLEANUP(closep) int supervisor = open_process(record.supervisor, &grandparent);
    CLEANUP(closep) int directory = open_process(holder, &parent);

    /* Asked again, so that the handles are known to be the holder's and its parent's. A server ends
     * with its supervisor. */
    if (find_holder(fd) != holder || (record.supervisor && parent != record.supervisor))
        return true;
    parent = record.supervisor ? grandparent : parent;
    bool is_sibling = parent == supervision->parent;
    if (!may_kill || !parent || (!is_sibling && (record.master == 0 || record.master == parent)))
        return false;
    holder = record.supervisor ? record.supervisor : holder;
    log_warning("replacing the daemon with pid %d: %s", holder,
                is_sibling ? "its parent has started another" : "its master is dead");
    return handle_signal(record.supervisor ? supervisor : directory, holder, SIGKILL) == 0;
}

static int open_lock(const char *path, char **error)
{
    int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    struct stat info;

    if (fd < 0) {
        *error = xasprintf("cannot make the lock file: %m: %s", path);
        return -EIO;
    }
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && info.st_nlink <= 1)
        return fd;
    *error = xasprintf("the lock is not a plain file: %s", path);
    close(fd);
    return -EINVAL;
}

static int acquire(int fd, const char *path, bool may_replace, char **error)
{
    int64_t until = clock_now() + TIMEOUT;
    pid_t killed = -1;

    while (fcntl(fd, F_SETLK, &(struct flock){.l_type = F_WRLCK}) < 0) {
        if (errno != EAGAIN && errno != EACCES) {
            *error = xasprintf("cannot lock: %m: %s", path);
            return -ENOLCK;
        }
        pid_t holder = find_holder(fd);
        if (holder > 0 && holder != killed && try_to_replace(fd, holder, may_replace))
            killed = holder;
        if ((holder >= 0 && holder != killed) || clock_now() > until) {
            pid_t supervisor = read_record(fd, holder).supervisor;

            *error = xasprintf("address in use by the procd with pid %d, which holds %s",
                               supervisor ? supervisor : holder, path);
            return -EADDRINUSE;
        }
        usleep(MSEC);
    }
    return 0;
}

bool lock_is_held(const Lock *lock)
{
    return owned_file_is_ours(lock->path, lock->fd);
}

int lock_take(Lock *lock, pid_t master_pid, bool may_replace, char **error)
{
    /* A holder that quits removes the file, and a lock on that one would keep nobody out. */
    do {
        closep(&lock->fd);
        lock->fd = open_lock(lock->path, error);
        if (lock->fd < 0 || acquire(lock->fd, lock->path, may_replace, error) < 0) {
            closep(&lock->fd);
            return -ENOLCK;
        }
    } while (!lock_is_held(lock));
    lock->inode = owned_file_identify(lock->path, lock->fd).inode;
    /* On a full disk this fails, and a newcomer then takes our master for alive. */
    dprintf(lock->fd, "%10d %10d %10d\n", getpid(), master_pid, supervision->supervisor);
    return 0;
}

void lock_deinit(Lock *lock, bool remove)
{
    if (remove && lock->path)
        owned_file_remove(lock->path, lock->fd);
    closep(&lock->fd);
    string_set(&lock->path, NULL);
}
