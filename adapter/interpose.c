/* The C library's functions that the adapter replaces. In any other program than one of HTCondor's
 * daemons, each only calls the next definition. */
#undef _FORTIFY_SOURCE   /* NOLINT: it would define some of them inline */
#undef _FILE_OFFSET_BITS /* NOLINT: it would rename open */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "adapter/adapter.h"

#define EXPORTED __attribute__((visibility("default")))
/* For the names that programs call when they are built with _FORTIFY_SOURCE. */
#define EXPORTED_AS(name) __asm__(name) EXPORTED

static int client = -1;

const Libc *libc(void)
{
    static Libc next;

    /* Another library's constructor can call these before ours has run. */
    if (!next.execve)
        next = (Libc){dlsym(RTLD_NEXT, "open64"), dlsym(RTLD_NEXT, "read"),
                      dlsym(RTLD_NEXT, "write"),  dlsym(RTLD_NEXT, "mkfifo"),
                      dlsym(RTLD_NEXT, "unlink"), dlsym(RTLD_NEXT, "waitpid"),
                      dlsym(RTLD_NEXT, "execve")};
    return &next;
}

__attribute__((constructor)) static void start(void)
{
    libc();
    client = exec_client_index(program_invocation_short_name);
    if (client >= 0)
        exec_init();
}

int64_t clock_now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * SEC + time.tv_nsec / 1000;
}

void sleep_for(int64_t time)
{
    nanosleep(&(struct timespec){time / SEC, time % SEC * 1000}, NULL);
}

EXPORTED int open(const char *path, int flags, ...)
{
    int fd = client < 0 ? -1 : connection_open(client, path, flags);
    va_list arguments;

    va_start(arguments, flags);
    mode_t mode =
        flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return fd >= 0 ? fd : libc()->open(path, flags, mode);
}

EXPORTED int open64(const char *path, int flags, ...) __attribute__((alias("open")));

int open_checked(const char *path, int flags) EXPORTED_AS("__open_2");
int open_checked(const char *path, int flags)
{
    return open(path, flags, 0);
}

int open64_checked(const char *path, int flags) EXPORTED_AS("__open64_2");
int open64_checked(const char *path, int flags)
{
    return open(path, flags, 0);
}

EXPORTED int mkfifo(const char *path, mode_t mode)
{
    return connection_is_reply_path(path) ? 0 : libc()->mkfifo(path, mode);
}

EXPORTED int unlink(const char *path)
{
    return connection_is_reply_path(path) ? 0 : libc()->unlink(path);
}

EXPORTED ssize_t write(int fd, const void *bytes, size_t size)
{
    return connection_is_request(fd) ? request_serve(bytes, size) : libc()->write(fd, bytes, size);
}

EXPORTED ssize_t read(int fd, void *bytes, size_t size)
{
    return exec_start_up_is_overdue(fd, size) ? 0 : libc()->read(fd, bytes, size);
}

ssize_t read_checked(int fd, void *bytes, size_t size, size_t room) EXPORTED_AS("__read_chk");
ssize_t read_checked(int fd, void *bytes, size_t size, size_t room)
{
    if (size > room)
        abort();
    return read(fd, bytes, size);
}

EXPORTED pid_t waitpid(pid_t pid, int *status, int options)
{
    return families_count() && !(options & ~WNOHANG) ? families_wait(pid, status, options)
                                                     : libc()->waitpid(pid, status, options);
}

EXPORTED int execve(const char *path, char *const arguments[], char *const environment[])
{
    return libc()->execve(path, arguments,
                          client < 0 ? environment : exec_prepare(path, arguments, environment));
}

/* The master restarts itself with this. */
EXPORTED int execv(const char *path, char *const arguments[])
{
    return execve(path, arguments, environ);
}
