#include "procd/base/util.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void *xcalloc(size_t size)
{
    void *memory = calloc(1, size);

    if (!memory)
        abort();
    return memory;
}

void *xrealloc(void *memory, size_t size)
{
    memory = realloc(memory, size);
    if (!memory)
        abort();
    return memory;
}

char *xasprintf(const char *format, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, format);
    if (vasprintf(&text, format, arguments) < 0)
        abort();
    va_end(arguments);
    return text;
}

void string_set(char **target, const char *text)
{
    char *copy = text ? xasprintf("%s", text) : NULL;

    free(*target);
    *target = copy;
}

/* FNV-1a */
void text_copy_cut(char *target, size_t size, const char *text)
{
    bool fits = strnlen(text, size) < size;
    size_t length = fits ? strlen(text) : size - sizeof("...");

    while (length > 0 && (text[length] & 0xc0) == 0x80)
        length--;
    stpcpy(mempcpy(target, text, length), fits ? "" : "...");
}

uint64_t text_hash(const char *text)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return hash;
}

int compare_numbers(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

    return (first > second) - (first < second);
}

void freep(void *pointer)
{
    free(*(void **)pointer);
}

void closep(int *fd)
{
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

int fd_take(int *fd)
{
    int taken = *fd;

    *fd = -1;
    return taken;
}

int fd_write_all(int fd, const void *bytes, size_t size)
{
    const char *next = bytes;

    while (size > 0) {
        ssize_t count = write(fd, next, size);

        if (count < 0)
            return -errno;
        next += count;
        size -= (size_t)count;
    }
    return 0;
}
