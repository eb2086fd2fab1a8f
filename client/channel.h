/* One connection to the daemon: a socket that never blocks, and the messages read from it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>
#include <sys/uio.h>

/* Of one message, or of all the pages of a list. */
#define REPLY_BYTES_MAX (128 << 20)

/* What the client's epoll descriptor reports on. */
struct source {
    void (*ready)(void *context);
    void *context;
};

struct channel {
    struct source source;
    int epoll_fd;
    int fd;    /* -1 while closed */
    bool full; /* there is no point in writing before the source is ready */
    int retry_ms;
    /* The bytes from start to end are unread; those before scanned hold no NUL. */
    char *input;
    size_t capacity;
    size_t start;
    size_t scanned;
    size_t end;
};

/* Returns a socket that does not block. A listener whose backlog is full gives -EAGAIN. */
int procd_socket_connect(const char *path);

int procd_source_add(struct source *source, int epoll_fd, int fd);
/* Also closes the descriptor. */
void procd_source_remove(int epoll_fd, int fd);

void procd_channel_init(struct channel *channel, int epoll_fd, struct source source);
int procd_channel_open(struct channel *channel, const char *path);
void procd_channel_close(struct channel *channel);
/* How long to wait before connecting again. It grows until retry_ms is set back to 0. */
int procd_channel_back_off(struct channel *channel);

/* Returns the bytes written. A failure shows as the end of input, after what is still to read. */
size_t procd_channel_write(struct channel *channel, struct iovec *parts, size_t n_parts);
/*
 * Reads what has come. Fails with -ECONNRESET at the end of input, or with -EMSGSIZE or -ENOMEM;
 * there may still be messages to take.
 */
int procd_channel_read(struct channel *channel);
/* The next whole message, valid until the channel is used again, or NULL. */
const char *procd_channel_next(struct channel *channel, size_t *ret_length);
