#include "procd/linux/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "procd/linux/helper.h"

/* The kinds of CPU clock, as the kernel encodes them. */
enum {
    CLOCK_KIND_TICKS,
    CLOCK_KIND_USER_TICKS,
    CLOCK_KIND_EXACT
};

static const char *root = "/proc";
/* A status with 65,536 groups fits. Only the pages that are used take memory. */
static char text_space[MIB];

void procfs_set_root(const char *path)
{
    root = path;
}

const char *procfs_root(void)
{
    return root;
}

int64_t procfs_tick_usec(void)
{
    return SEC / sysconf(_SC_CLK_TCK);
}

bool procfs_has_children(void)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/thread-self/children", root);
    return access(path, R_OK) == 0;
}

pid_t procfs_self(void)
{
    static pid_t self;

    return self ? self : (self = getpid());
}

bool procfs_is_daemon(pid_t pid)
{
    return pid == procfs_self() || helper_exists(pid);
}

static void process_path(char path[PATH_MAX], pid_t pid)
{
    snprintf(path, PATH_MAX, "%s/%d", root, pid);
}

/* With hidepid, a process that we may not see is as good as absent. */
static int lookup_error(int error)
{
    return error == ENOENT || error == EPERM || error == EACCES ? -ESRCH : -error;
}

int procfs_open(pid_t pid, uint32_t *ret_inode)
{
    char path[PATH_MAX];
    struct stat info;

    process_path(path, pid);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) < 0) {
        closep(&fd);
        return lookup_error(errno);
    }
    *ret_inode = (uint32_t)info.st_ino;
    return fd;
}

int procfs_inode(pid_t pid, uint32_t *ret_inode)
{
    char path[PATH_MAX];
    struct stat info;

    process_path(path, pid);
    if (stat(path, &info) < 0)
        return lookup_error(errno);
    *ret_inode = (uint32_t)info.st_ino;
    return 0;
}

/* For the files that the kernel makes in one piece, which need no second read. */
static int read_record(int directory, const char *name)
{
    CLEANUP(closep) int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : read(fd, text_space, sizeof(text_space) - 1);

    if (length < 0)
        return lookup_error(errno);
    text_space[length] = '\0';
    return 0;
}

static DIR *open_threads(int directory)
{
    int fd = openat(directory, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *threads = fd < 0 ? NULL : fdopendir(fd);

    if (!threads)
        closep(&fd);
    return threads;
}

/* A leader that has left its threads behind shows no memory, but they do. */
static void status_from_thread(int directory, ProcStatus *status)
{
    DIR *threads = open_threads(directory);
    const struct dirent *entry;

    if (!threads)
        return;
    while (status->sample.state == 'Z' && (entry = readdir(threads))) {
        char name[NAME_MAX + sizeof("/status")];
        ProcStatus thread;

        snprintf(name, sizeof(name), "%s/status", entry->d_name);
        if (entry->d_name[0] == '.' || read_record(dirfd(threads), name) < 0 ||
            procfs_parse_status(text_space, &thread) < 0)
            continue;
        memcpy(thread.sample.command, status->sample.command, COMMAND_SIZE);
        *status = thread;
        status->leader_exited = true;
    }
    closedir(threads);
}

int procfs_status(int directory, ProcStatus *ret)
{
    int error = read_record(directory, "status");

    if (!error)
        error = procfs_parse_status(text_space, ret);
    if (!error && ret->sample.state == 'Z' && ret->sample.threads > 1)
        status_from_thread(directory, ret);
    return error;
}

int procfs_status_of(pid_t pid, ProcStatus *ret)
{
    uint32_t proc_inode;
    CLEANUP(closep) int directory = procfs_open(pid, &proc_inode);

    return directory < 0 ? directory : procfs_status(directory, ret);
}

static int read_children(int directory, const char *thread, Buffer *children)
{
    char name[NAME_MAX + sizeof("task//children")];

    snprintf(name, sizeof(name), "task/%s/children", thread);
    ssize_t length = file_read(directory, name, text_space, sizeof(text_space));
    if (length > 0)
        procfs_parse_numbers(text_space, children);
    int error = length < 0 ? lookup_error((int)-length) : 0;
    return error == -ESRCH ? 0 : error;
}

int procfs_children(int directory, pid_t pid, int64_t *position, Buffer *children)
{
    /* Room for 64 threads. readdir would have the kernel look at a thousand. */
    _Alignas(struct dirent64) char entries[2048];
    struct stat info;

    /* The directory has two links, and one for each thread. */
    if (*position == 0 && fstatat(directory, "task", &info, 0) == 0 && info.st_nlink == 3) {
        snprintf(entries, sizeof(entries), "%d", pid);
        return read_children(directory, entries, children);
    }
    CLEANUP(closep) int threads = openat(directory, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    long size = threads < 0 || lseek(threads, *position, SEEK_SET) < 0
                    ? -1
                    : syscall(SYS_getdents64, threads, entries, sizeof(entries));
    if (size < 0)
        return lookup_error(errno);
    for (const char *next = entries; next < entries + size;) {
        const struct dirent64 *entry = (const void *)next;
        int error = entry->d_name[0] == '.' ? 0 : read_children(directory, entry->d_name, children);

        if (error)
            return error;
        *position = entry->d_off;
        next += entry->d_reclen;
    }
    return size > 0;
}

ProcListing *procfs_list(void)
{
    return (ProcListing *)opendir(root);
}

bool procfs_list_next(ProcListing *listing, pid_t *ret_pid, uint32_t *ret_inode)
{
    for (const struct dirent *entry; (entry = readdir((DIR *)listing));) {
        *ret_pid = (pid_t)strtol(entry->d_name, NULL, 10);
        *ret_inode = (uint32_t)entry->d_ino;
        if (*ret_pid > 0)
            return true;
    }
    return false;
}

void procfs_list_close(ProcListing *listing)
{
    closedir((DIR *)listing);
}

static int64_t read_clock(pid_t pid, unsigned kind)
{
    struct timespec time;

    if (clock_gettime((clockid_t)(~(unsigned)pid << 3 | kind), &time) < 0)
        return -ESRCH;
    return time.tv_sec * SEC + time.tv_nsec / 1000;
}

int64_t procfs_clock(pid_t pid)
{
    return read_clock(pid, CLOCK_KIND_EXACT);
}

Cpu procfs_split_clock(pid_t pid, int64_t total)
{
    int64_t user = read_clock(pid, CLOCK_KIND_USER_TICKS);
    int64_t both = read_clock(pid, CLOCK_KIND_TICKS);

    return cpu_split(total, (Cpu){user, both - user});
}

int procfs_stat(int directory, ProcStat *ret)
{
    int error = read_record(directory, "stat");

    return error ? error : procfs_parse_stat(text_space, ret);
}

int procfs_environment(int directory, const char **ret, size_t *ret_size)
{
    ssize_t length = file_read(directory, "environ", text_space, sizeof(text_space));

    if (length < 0)
        return (int)length;
    *ret = text_space;
    *ret_size = (size_t)length;
    return 0;
}

void procfs_probe(int directory)
{
    char first[2];

    file_read(directory, "cmdline", first, sizeof(first));
}

int64_t procfs_proportional(int directory)
{
    ssize_t length = file_read(directory, "smaps_rollup", text_space, sizeof(text_space));
    const char *line = length > 0 ? strstr(text_space, "\nPss:") : NULL;

    return line ? strtoll(line + strlen("\nPss:"), NULL, 10) * KIB : UNKNOWN;
}
