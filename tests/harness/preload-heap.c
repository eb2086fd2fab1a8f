/*
 * Preloaded into the daemon, this tells a test how many bytes of the heap are in use, which
 * /proc shows only in whole pages. The file $TEST_HEAP_FILE is an array of 64-bit counts, indexed
 * by pid. The daemon and its helpers each bring theirs up to date when they close a descriptor.
 */
#include <fcntl.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* For the kernel's largest pid_max. The file is sparse. */
#define FILE_BYTES (sizeof(uint64_t) << 22)

static uint64_t *in_use;

__attribute__((constructor)) static void map_file(void)
{
    const char *path = getenv("TEST_HEAP_FILE");
    int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;

    if (fd < 0 || ftruncate(fd, FILE_BYTES) < 0)
        abort();
    in_use = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (in_use == MAP_FAILED)
        abort();
    close(fd);
}

#define EXPORTED __attribute__((visibility("default")))

#ifdef __SANITIZE_ADDRESS__
#define heap_in_use() __sanitizer_get_current_allocated_bytes()
size_t __sanitizer_get_current_allocated_bytes(void);
#else
/* mallinfo would include what malloc adds to a block, which grows as the heap fragments. So the
 * size that was asked for is kept at the end of each block. */
static size_t requested;
#define heap_in_use() requested

/* NOLINTBEGIN(clang-diagnostic-reserved-identifier): these are glibc's names. */
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *block, size_t size);
void __libc_free(void *block);
/* NOLINTEND(clang-diagnostic-reserved-identifier) */

static size_t *size_of(void *block)
{
    return (size_t *)((char *)block + malloc_usable_size(block)) - 1;
}

static void *note_size(void *block, size_t size)
{
    if (!block)
        abort();
    requested += *size_of(block) = size;
    return block;
}

EXPORTED void *realloc(void *block, size_t size)
{
    requested -= block ? *size_of(block) : 0;
    return note_size(__libc_realloc(block, size + sizeof(size_t)), size);
}

EXPORTED void *malloc(size_t size)
{
    return note_size(__libc_realloc(NULL, size + sizeof(size_t)), size);
}

EXPORTED void *calloc(size_t count, size_t size)
{
    return note_size(__libc_calloc(1, count * size + sizeof(size_t)), count * size);
}

EXPORTED void free(void *block)
{
    requested -= block ? *size_of(block) : 0;
    __libc_free(block);
}
#endif

EXPORTED int close(int fd)
{
    if (in_use)
        in_use[getpid()] = heap_in_use();
    return (int)syscall(SYS_close, fd);
}
