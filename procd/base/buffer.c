#include "procd/base/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "procd/base/util.h"

char *buffer_reserve(Buffer *buffer, size_t size)
{
    if (!buffer->data || buffer->capacity - buffer->size < size) {
        buffer->capacity = MAX(buffer->size + size, MAX(2 * buffer->capacity, 256));
        buffer->data = xrealloc(buffer->data, buffer->capacity);
    }
    return buffer->data + buffer->size;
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
