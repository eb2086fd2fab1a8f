#include "procd/frontend/stock/fifo.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <dirent.h>
#include <libgen.h>

/* A predecessor's lock can go a moment before its FIFOs do. */
#define READER_GRACE (300 * MSEC)

/* A second name could make a FIFO of ours, or anybody's, pass for a client's. */
static bool is_plain_fifo(const struct stat *info)
{
    return S_ISFIFO(info->st_mode) && info->st_nlink == 1;
}

static int open_fifo(const char *path, int mode)
{
    struct stat info;

    /* Checked before too, since merely opening a device can have effects. */
    if (lstat(path, &info) < 0)
        return -errno;
    if (!is_plain_fifo(&info))
        return -EINVAL;
    int fd = open(path, mode | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (fstat(fd, &info) == 0 && is_plain_fifo(&info))
        return fd;
    close(fd);
    return -EINVAL;
}

bool fifo_has_reader(const char *path)
{
    CLEANUP(closep) int fd = open_fifo(path, O_WRONLY);

    return fd >= 0;
}

bool fifo_is_served(const char *address)
{
    for (int64_t until = clock_now() + READER_GRACE; fifo_has_reader(address); usleep(MSEC))
        if (clock_now() > until)
            return true;
    return false;
}

/* Whoever could open a laxer one may have it open still. */
static bool is_reusable(const char *path, uid_t owner)
{
    struct stat info;

    return lstat(path, &info) == 0 && is_plain_fifo(&info) && !(info.st_mode & 077) &&
           (info.st_uid == owner || info.st_uid == geteuid());
}

int fifo_take(const char *path, uid_t owner, char **error)
{
    if (!is_reusable(path, owner) &&
        ((unlink(path) < 0 && errno != ENOENT) || mkfifo(path, 0600) < 0)) {
        *error = xasprintf("cannot make a FIFO: %m: %s", path);
        return -EIO;
    }
    int fd = open_fifo(path, O_RDWR);
    if (fd < 0) {
        *error = xasprintf("cannot open a FIFO: %s: %s", strerror(-fd), path);
        return fd;
    }
    if (fchmod(fd, 0600) < 0 || fchown(fd, owner, (gid_t)-1) < 0) {
        *error = xasprintf("cannot give a FIFO to uid %u (-C): %m: %s", owner, path);
        close(fd);
        unlink(path);
        return -EPERM;
    }
    return fd;
}

int fifo_open_reply(const char *address, int32_t client_pid, int32_t serial)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s.%u.%u", address, (uint32_t)client_pid, (uint32_t)serial);
    return open_fifo(path, O_WRONLY);
}

static bool parse_client(const char *suffix, FifoClient *client)
{
    char *end;

    if (*suffix != '.')
        return false;
    client->client_pid = (int32_t)strtoul(suffix + 1, &end, 10);
    if (*end != '.')
        return false;
    client->serial = (int32_t)strtoul(end + 1, &end, 10);
    return *end == '\0';
}

void fifo_list_clients(const char *address, Buffer *clients)
{
    CLEANUP(freep) char *copy = xasprintf("%s", address);
    const char *slash = strrchr(address, '/'), *name = slash ? slash + 1 : address;
    DIR *directory = opendir(dirname(copy));
    const struct dirent *entry;

    if (!directory)
        return;
    while ((entry = readdir(directory))) {
        FifoClient client;
        struct stat info;

        if (strncmp(entry->d_name, name, strlen(name)) != 0 ||
            !parse_client(entry->d_name + strlen(name), &client) ||
            fstatat(dirfd(directory), entry->d_name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        client.made = info.st_ctim;
        BUFFER_PUSH(clients, client);
    }
    closedir(directory);
}

bool fifo_belongs_to(int fd, const FifoClient *client)
{
    struct stat info;

    return fstat(fd, &info) == 0 && info.st_ctim.tv_sec == client->made.tv_sec &&
           info.st_ctim.tv_nsec == client->made.tv_nsec;
}

size_t fifo_count_unread(int fd)
{
    int unread = 0;

    ioctl(fd, FIONREAD, &unread);
    return (size_t)unread;
}

bool fifo_wake_client(const char *address, const FifoClient *client)
{
    CLEANUP(closep) int fd = fifo_open_reply(address, client->client_pid, client->serial);

    return fifo_belongs_to(fd, client) && fifo_count_unread(fd) == 0 && write(fd, "", 1) == 1;
}
