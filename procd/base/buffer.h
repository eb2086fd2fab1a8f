/* A growing run of bytes, also used as an array of plain values. All zero is empty. */
#pragma once

#include <stddef.h>

typedef struct {
    char *data;
    size_t size;
    size_t capacity;
} Buffer;

#define BUFFER_PUSH(buffer, value) buffer_append(buffer, &(value), sizeof(value))
#define BUFFER_COUNT(buffer, Type) ((buffer)->size / sizeof(Type))
#define BUFFER_AT(buffer, Type, index) (((Type *)(void *)(buffer)->data)[index])
/* The buffer must not change meanwhile. */
#define BUFFER_FOREACH(buffer, Type, item)                  \
    for (__typeof__(Type) *(item) = (void *)(buffer)->data; \
         (item) && (char *)(item) < (buffer)->data + (buffer)->size; (item)++)

void buffer_grow(Buffer *buffer, size_t size);

/* Returns room for that many bytes after the end, without changing the size. */
static inline char *buffer_reserve(Buffer *buffer, size_t size)
{
    if (!buffer->data || buffer->capacity - buffer->size < size)
        buffer_grow(buffer, size);
    return buffer->data + buffer->size;
}

void buffer_append(Buffer *buffer, const void *bytes, size_t size);
void buffer_append_text(Buffer *buffer, const char *text);
/* Replaces the contents with a file, or about most bytes of it, and a NUL.
 * Returns them, or NULL with errno. */
const char *buffer_read_file(Buffer *buffer, int directory, const char *path, size_t most);
void buffer_drop_front(Buffer *buffer, size_t size);
/* Hands the contents to the caller and leaves the buffer empty. */
Buffer buffer_take(Buffer *buffer);
void buffer_deinit(Buffer *buffer);
