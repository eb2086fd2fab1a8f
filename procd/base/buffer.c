#include "procd/base/buffer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "procd/base/util.h"

void buffer_grow(Buffer *buffer, size_t size)
{
    buffer->capacity = MAX(buffer->size + size, MAX(2 * buffer->capacity, 64));
    buffer->data = xrealloc(buffer->data, buffer->capacity);
}

void buffer_append(Buffer *buffer, const void *bytes, size_t size)
{
    if (size == 0)
        return;
    memcpy(buffer_reserve(buffer, size), bytes, size);
    buffer->size += size;
}

void buffer_append_text(Buffer *buffer, const char *text)
{
    buffer_append(buffer, text, strlen(text));
}

const char *buffer_read_file(Buffer *buffer, int directory, const char *path, size_t most)
{
    CLEANUP(closep) int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    ssize_t count = fd < 0 ? -1 : 1;

    buffer->size = 0;
    while (count > 0 && buffer->size < most &&
           (count = read(fd, buffer_reserve(buffer, 16 * KIB), 16 * KIB)) > 0)
        buffer->size += (size_t)count;
    if (count < 0)
        return NULL;
    *buffer_reserve(buffer, 1) = '\0';
    return buffer->data;
}

void buffer_drop_front(Buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
}

Buffer buffer_take(Buffer *buffer)
{
    Buffer taken = *buffer;

    *buffer = (Buffer){0};
    return taken;
}

void buffer_deinit(Buffer *buffer)
{
    free(buffer_take(buffer).data);
}
