/* Lists /proc, or only its newest part. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "procd/linux/procfs.h"

/* The kernel lists processes by pid, each at this offset plus its pid. */
#define TGID_OFFSET 258
/* No node uses up more pids than this in a second. */
#define MOST_FORKS 100000
/* With more pids than this, the clock tells well enough that they cannot have wrapped. */
#define MANY_PIDS 1000000

struct ProcListing {
    int fd;
    long next, size;
    /* Small, since the kernel looks at as many processes as fit. */
    _Alignas(struct dirent64) char entries[1024];
};

ProcListing *procfs_list(pid_t after)
{
    int fd = open(procfs_root(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    ProcListing *listing = fd < 0 ? NULL : xcalloc(sizeof(*listing));

    if (listing)
        listing->fd = fd;
    if (listing && after)
        lseek(fd, TGID_OFFSET + after + 1, SEEK_SET);
    return listing;
}

bool procfs_list_next(ProcListing *listing, pid_t *ret_pid, uint32_t *ret_inode)
{
    do {
        if (listing->next == listing->size) {
            listing->next = 0;
            listing->size =
                syscall(SYS_getdents64, listing->fd, listing->entries, sizeof(listing->entries));
        }
        if (listing->size <= 0)
            return false;
        const struct dirent64 *entry = (const void *)(listing->entries + listing->next);
        listing->next += entry->d_reclen;
        *ret_pid = (pid_t)strtol(entry->d_name, NULL, 10);
        *ret_inode = (uint32_t)entry->d_ino;
    } while (*ret_pid <= 0);
    return true;
}

void procfs_list_close(ProcListing *listing)
{
    close(listing->fd);
    free(listing);
}

static int64_t read_number(int fd)
{
    char text[32] = "";

    return pread(fd, text, sizeof(text) - 1, 0) > 0 ? strtoll(text, NULL, 10) : UNKNOWN;
}

static bool can_seek(void)
{
    ProcListing *listing = procfs_list(getpid() - 1);
    pid_t first = 0;
    uint32_t inode;

    if (listing) {
        procfs_list_next(listing, &first, &inode);
        procfs_list_close(listing);
    }
    return first == getpid();
}

pid_t procfs_last_pid(void)
{
    static int fd = -1;
    static bool tried;

    if (!tried && can_seek())
        fd = procfs_open_file("/proc/sys/kernel/ns_last_pid");
    tried = true;
    return (pid_t)read_number(fd);
}

int64_t procfs_pid_rounds(void)
{
    static int64_t pid_max;
    static int stat_fd = -1;
    static Buffer text;

    if (!pid_max) {
        CLEANUP(closep) int fd = procfs_open_file("/proc/sys/kernel/pid_max");

        pid_max = read_number(fd);
        stat_fd = pid_max > MANY_PIDS ? -1 : procfs_open_file("/proc/stat");
    }
    ssize_t length = stat_fd < 0 ? -1 : pread(stat_fd, buffer_reserve(&text, MIB), MIB - 1, 0);
    const char *line = length > 0 ? memmem(text.data, (size_t)length, "\nprocesses ", 11) : NULL;
    int64_t forks = line ? strtoll(line + 11, NULL, 10) : clock_now() / (SEC / MOST_FORKS);
    return forks * PID_ROUND / MAX(pid_max, 1);
}
