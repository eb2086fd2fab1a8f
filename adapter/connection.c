/* Where procd offers a queue, the client gets pipes in place of its FIFOs. So it notices neither
 * the daemon's death nor a slow lock folder. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "adapter/adapter.h"

#define WATCHDOG ".watchdog"
#define STALLED_AFTER (500 * MSEC)
#define PAUSE (5 * MSEC)

Connection connection = {.requests = -1, .replies = -1};
static int queue = -1, wakeup = -1;
static struct stat queue_file, requests_pipe;
/* The heartbeat at which a wait for the daemon has last timed out. */
static int64_t stalled_at;

static bool is_same_file(int fd, const struct stat *known, struct stat *info)
{
    return fstat(fd, info) == 0 && info->st_dev == known->st_dev && info->st_ino == known->st_ino;
}

static int open_beside(const char *suffix, int flags)
{
    static char path[PATH_MAX];

    stpcpy(stpcpy(path, connection.address), suffix);
    return libc()->open(path, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

/* procd locks the queue before it opens the FIFO. While nobody has either, a successor is awaited.
 */
static bool has_other_daemon(void)
{
    struct flock lock = {.l_type = F_WRLCK};

    if (fcntl(queue, F_GETLK, &lock) == 0 && lock.l_type != F_UNLCK)
        return false;
    CLEANUP(closep) int fifo = open_beside("", O_WRONLY);
    return fifo >= 0;
}

/* A dying procd loses its lock a moment before its FIFO. */
static bool is_served_otherwise(void)
{
    for (int i = 0; i < 2; i++, sleep_for(PAUSE))
        if (!has_other_daemon())
            return false;
    return has_other_daemon();
}

static void disconnect(void)
{
    if (connection.header)
        munmap(connection.header, sizeof(QueueHeader));
    connection.header = NULL;
    connection.requests = -1;
    closep(&queue);
    closep(&wakeup);
}

/* Whoever owns the request FIFO may give any order, and nobody else must see ours. */
static bool open_queue(void)
{
    struct stat fifo;

    queue = open_beside(".queue", O_RDWR | O_APPEND);
    if (queue < 0 || fstat(queue, &queue_file) < 0 || stat(connection.address, &fifo) < 0 ||
        (queue_file.st_mode & (S_IFMT | 077)) != S_IFREG || queue_file.st_uid != fifo.st_uid ||
        queue_file.st_size < QUEUE_RECORDS_OFFSET || is_served_otherwise())
        return false;
    wakeup = open_beside(".wakeup", O_RDWR);
    void *mapping = mmap(NULL, sizeof(QueueHeader), PROT_READ | PROT_WRITE, MAP_SHARED, queue, 0);
    connection.header = mapping == MAP_FAILED ? NULL : mapping;
    if (wakeup < 0 || !connection.header || connection.header->magic != QUEUE_MAGIC)
        return false;
    connection.dialect = (Dialect)connection.header->dialect;
    connection.mark_limit = connection.header->mark_limit;
    return connection.mark_limit >= 0 && connection.mark_limit < N_MARK_LIMITS;
}

/* The client opens the watchdog first. It gets the two ends of a pipe that nothing is written to.
 */
static int connect_to(int client, const char *address, size_t length)
{
    int ends[2];

    disconnect();
    *(char *)mempcpy(connection.address, address, length) = '\0';
    if (!open_queue() || !procfs_has_children() || !families_init() ||
        prctl(PR_SET_CHILD_SUBREAPER, 1) < 0 || pipe2(ends, O_CLOEXEC) < 0) {
        disconnect();
        return -1;
    }
    connection.requests = ends[1];
    fstat(ends[1], &requests_pipe);
    connection.header->clients |= 1U << client;
    return ends[0];
}

bool connection_is_reply_path(const char *path)
{
    size_t length = connection.header ? strlen(connection.address) : 0;

    return length && strncmp(path, connection.address, length) == 0 && path[length] == '.' &&
           !path[length + strspn(path + length, ".0123456789")];
}

/* Then, for each request, it opens its reply FIFO for reading and for writing. */
int connection_open(int client, const char *path, int flags)
{
    size_t length = strlen(path) - strlen(WATCHDOG);
    int ends[2];

    flags &= O_ACCMODE | O_NONBLOCK | O_CREAT;
    if (flags == (O_RDONLY | O_NONBLOCK) && length < sizeof(connection.address) &&
        strcmp(path + length, WATCHDOG) == 0)
        return connect_to(client, path, length);
    if (connection.header && flags == (O_WRONLY | O_NONBLOCK) && !strcmp(path, connection.address))
        return connection.requests;
    if (!connection_is_reply_path(path))
        return -1;
    if (flags == O_WRONLY)
        return connection.replies;
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    connection.replies = ends[1];
    return ends[0];
}

/* A child closes its descriptors without a word, and may use their numbers again. */
bool connection_is_request(int fd)
{
    struct stat info;

    return fd == connection.requests && is_same_file(fd, &requests_pipe, &info);
}

bool connection_is_stalled(void)
{
    int64_t heartbeat = connection.header->heartbeat;

    return heartbeat == stalled_at || clock_now() - heartbeat > STALLED_AFTER;
}

void connection_note_timeout(void)
{
    stalled_at = connection.header->heartbeat;
}

/* Or UNKNOWN if the queue is no longer served. */
static int64_t count_records(void)
{
    struct stat info;

    if (!connection.header || !is_same_file(queue, &queue_file, &info) || info.st_nlink == 0 ||
        (connection_is_stalled() && is_served_otherwise()))
        return UNKNOWN;
    return (info.st_size - QUEUE_RECORDS_OFFSET) / (off_t)sizeof(QueueRecord);
}

bool connection_is_served(void)
{
    return count_records() != UNKNOWN;
}

static void wake_daemon(void)
{
    libc()->write(wakeup, "", 1);
}

bool connection_append(QueueRecord *record)
{
    int64_t count;

    while ((count = count_records()) != UNKNOWN &&
           count - connection.header->released >= QUEUE_MAX_RECORDS) {
        /* Usage has its deadline, and is no order. */
        if (record->kind == QUEUE_USAGE)
            return false;
        sleep_for(PAUSE);
    }
    record->time = clock_now();
    if (count == UNKNOWN || libc()->write(queue, record, sizeof(*record)) != sizeof(*record))
        return false;
    connection.header->appended++;
    if (atomic_exchange(&connection.header->asleep, false) || record->kind == QUEUE_USAGE)
        wake_daemon();
    return true;
}

bool connection_drain(int64_t deadline)
{
    int64_t count = count_records();

    if (connection.header->done < count)
        wake_daemon();
    while (connection.header->done < count && clock_now() < deadline && connection_is_served())
        sleep_for(MSEC / 4);
    return connection.header->done >= count;
}
