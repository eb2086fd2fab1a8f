/* The FIFOs of the stock protocol. */
#pragma once

#include <sys/stat.h>

#include "procd/base/buffer.h"
#include "procd/base/util.h"

bool fifo_has_reader(const char *path);
/* The same, but it waits a little for a daemon that is dying. */
bool fifo_is_served(const char *address);
/* Opens the FIFO that a predecessor left, so that idle clients notice nothing, or makes one.
 * Returns the descriptor, or -errno and a message for the caller to free. */
int fifo_take(const char *path, uid_t owner, char **error);
/* Opens a client's reply FIFO without following links or waiting. -ENOENT and -ENXIO mean that
 * the client is gone, and -EINVAL that it is no plain FIFO. */
int fifo_open_reply(const char *address, int32_t client_pid, int32_t serial);
size_t fifo_count_unread(int fd);

typedef struct {
    int32_t client_pid, serial;
    struct timespec made;
} FifoClient;

/* Appends a FifoClient for each reply FIFO there is. */
void fifo_list_clients(const char *address, Buffer *clients);
/* Whether this is the FIFO that was listed, and not a later one of the same name. */
bool fifo_belongs_to(int fd, const FifoClient *client);
/* If the client still waits at that same FIFO, gives it a short read, from which it recovers. */
bool fifo_wake_client(const char *address, const FifoClient *client);
