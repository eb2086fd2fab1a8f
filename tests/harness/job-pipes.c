/* The words with which the scriptable job makes the system calls of HTCondor's client, so that the
 * adapter can be loaded into it. */
#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char reply_path[PATH_MAX];
static int watchdog = -1, requests = -1;

long job_open_pipes(char **a)
{
    char path[PATH_MAX];

    close(watchdog);
    close(requests);
    snprintf(path, sizeof path, "%s.watchdog", a[0]);
    snprintf(reply_path, sizeof reply_path, "%s.%d.0", a[0], getpid());
    watchdog = open(path, O_RDONLY | O_NONBLOCK);
    requests = watchdog < 0 ? -1 : open(a[0], O_WRONLY | O_NONBLOCK);
    return requests < 0 ? -1 : fcntl(requests, F_SETFL, 0);
}

static long exchange(const char *request, size_t size, int reply, const char *file)
{
    static char bytes[1 << 16];
    struct pollfd fds[] = {{reply, POLLIN, 0}, {watchdog, POLLIN, 0}};

    if (write(requests, request, size) < 0 || poll(fds, 2, -1) < 0)
        return -1;
    errno = EPIPE;
    ssize_t count = fds[0].revents ? read(reply, bytes, sizeof bytes) : -1;
    int out = count < 0 ? -1 : open(file, O_WRONLY | O_TRUNC);
    return out < 0 || write(out, bytes, (size_t)count) < 0 ? -1 : close(out);
}

long job_request(char **a)
{
    char request[PIPE_BUF];
    size_t size = 0;

    for (const char *hex = a[0]; hex[0] && hex[1] && size < sizeof request; hex += 2)
        request[size++] = (char)strtol((char[]){hex[0], hex[1], 0}, NULL, 16);
    if (mkfifo(reply_path, 0600) < 0)
        return -1;

    int reply = open(reply_path, O_RDONLY | O_NONBLOCK), keeper = open(reply_path, O_WRONLY);
    long result = exchange(request, size, reply, a[1]);
    int error = errno;
    close(reply);
    close(keeper);
    unlink(reply_path);
    errno = error;
    return result;
}
