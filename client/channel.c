/* Connects, writes and reads without ever waiting, and splits the input at each NUL. */
#include "client/channel.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define INPUT_BYTES_MIN (16 << 10)
/* Bounds the work of one iteration. It is more than a socket holds by default. */
#define READ_BYTES_MAX (256 << 10)
#define RETRY_MS_MIN 5
#define RETRY_MS_MAX 250

static int socket_connect_address(const struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return -errno;
    /* A Unix socket connects at once or fails: there is no EINPROGRESS. */
    if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0) {
        int r = -errno;

        close(fd);
        return r;
    }
    return fd;
}

int procd_socket_connect(const char *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(path);

    if (length < sizeof(address.sun_path)) {
        memcpy(address.sun_path, path, length);
        return socket_connect_address(&address);
    }

    /* A pilot's lock directory often lies too deep for an address. */
    int path_fd = open(path, O_PATH | O_CLOEXEC);
    if (path_fd < 0)
        return -errno;
    (void)snprintf(address.sun_path, sizeof(address.sun_path), "/proc/self/fd/%d", path_fd);
    int r = socket_connect_address(&address);
    close(path_fd);
    return r;
}

int procd_source_add(struct source *source, int epoll_fd, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = source};

    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

void procd_source_remove(int epoll_fd, int fd)
{
    /* Closing is not enough while a child of the application has a copy. */
    epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
    close(fd);
}

void procd_channel_init(struct channel *channel, int epoll_fd, struct source source)
{
    *channel = (struct channel){.source = source, .epoll_fd = epoll_fd, .fd = -1};
}

int procd_channel_open(struct channel *channel, const char *path)
{
    int fd = procd_socket_connect(path);

    if (fd < 0)
        return fd;

    int r = procd_source_add(&channel->source, channel->epoll_fd, fd);
    if (r < 0) {
        close(fd);
        return r;
    }
    channel->fd = fd;
    return 0;
}

static void channel_drop_input(struct channel *channel)
{
    free(channel->input);
    channel->input = NULL;
    channel->capacity = channel->start = channel->scanned = channel->end = 0;
}

void procd_channel_close(struct channel *channel)
{
    if (channel->fd >= 0)
        procd_source_remove(channel->epoll_fd, channel->fd);
    channel->fd = -1;
    channel->full = false;
    channel_drop_input(channel);
}

int procd_channel_back_off(struct channel *channel)
{
    int delay = channel->retry_ms > 0 ? channel->retry_ms : RETRY_MS_MIN;

    channel->retry_ms = 2 * delay < RETRY_MS_MAX ? 2 * delay : RETRY_MS_MAX;
    return delay;
}

static void channel_set_full(struct channel *channel, bool full)
{
    struct epoll_event event = {
        .events = full ? EPOLLIN | EPOLLOUT : EPOLLIN,
        .data.ptr = &channel->source,
    };

    if (channel->full != full)
        epoll_ctl(channel->epoll_fd, EPOLL_CTL_MOD, channel->fd, &event);
    channel->full = full;
}

size_t procd_channel_write(struct channel *channel, struct iovec *parts, size_t n_parts)
{
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = n_parts};
    ssize_t written = sendmsg(channel->fd, &message, MSG_NOSIGNAL);

    if (written >= 0)
        return (size_t)written;
    /* The daemon may have said why it hung up, so leave the closing to the reader. */
    if (errno != EAGAIN)
        shutdown(channel->fd, SHUT_RDWR);
    channel_set_full(channel, true);
    return 0;
}

static int channel_make_room(struct channel *channel)
{
    size_t unread = channel->end - channel->start;

    if (channel->start > 0) {
        memmove(channel->input, channel->input + channel->start, unread);
        channel->scanned -= channel->start;
        channel->start = 0;
        channel->end = unread;
    }
    if (unread < channel->capacity)
        return 0;
    if (channel->capacity >= REPLY_BYTES_MAX)
        return -EMSGSIZE;

    size_t capacity = channel->capacity > 0 ? 2 * channel->capacity : INPUT_BYTES_MIN;
    char *input = realloc(channel->input, capacity);
    if (!input)
        return -ENOMEM;
    channel->input = input;
    channel->capacity = capacity;
    return 0;
}

int procd_channel_read(struct channel *channel)
{
    channel_set_full(channel, false);

    for (size_t budget = READ_BYTES_MAX; budget > 0;) {
        int r = channel_make_room(channel);

        if (r < 0)
            return r;

        size_t room = channel->capacity - channel->end;
        size_t wanted = room < budget ? room : budget;
        ssize_t got = read(channel->fd, channel->input + channel->end, wanted);

        if (got < 0 && errno == EAGAIN)
            break;
        if (got <= 0)
            return -ECONNRESET;
        channel->end += (size_t)got;
        budget = (size_t)got < wanted ? 0 : budget - wanted;
    }
    return 0;
}

const char *procd_channel_next(struct channel *channel, size_t *ret_length)
{
    if (channel->start == channel->end) {
        /* One large reply does not keep its memory for ever. */
        if (channel->capacity > READ_BYTES_MAX)
            channel_drop_input(channel);
        return NULL;
    }

    const char *message = channel->input + channel->start;
    const char *nul = memchr(channel->input + channel->scanned, 0, channel->end - channel->scanned);

    if (!nul) {
        channel->scanned = channel->end;
        return NULL;
    }
    *ret_length = (size_t)(nul - message);
    channel->start = channel->scanned = channel->start + *ret_length + 1;
    return message;
}
