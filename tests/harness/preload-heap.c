/*
 * Preloaded into the daemon, this tells a test how many bytes of the heap are in use, which
 * /proc shows only in whole pages. The file $TEST_HEAP_FILE is an array of 64-bit counts, indexed
 * by pid. The daemon and its helpers each bring theirs up to date when they close a descriptor.
 */
#include <dlfcn.h>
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
static size_t (*sanitizer_in_use)(void);

__attribute__((constructor)) static void map_file(void)
{
    const char *path = getenv("TEST_HEAP_FILE");
    int fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;

    if (fd < 0 || ftruncate(fd, FILE_BYTES) < 0)
        abort();
    in_use = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (in_use == MAP_FAILED)
        abort();
    *(void **)&sanitizer_in_use = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes");
    close(fd);
}

static size_t heap_in_use(void)
{
    if (sanitizer_in_use)
        return sanitizer_in_use();
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    return (size_t)heap.uordblks + (size_t)heap.hblkhd;
}

__attribute__((visibility("default"))) int close(int fd)
{
    if (in_use)
        in_use[getpid()] = heap_in_use();
    return (int)syscall(SYS_close, fd);
}
