#include "procd/linux/procfs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/kcmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The kinds of CPU clock, as the kernel encodes them. */
enum {
    CLOCK_KIND_TICKS,
    CLOCK_KIND_USER_TICKS,
    CLOCK_KIND_EXACT
};

static const char *root = "/proc";
/* A status with 65,536 groups fits. Only the pages that are used take memory. */
static char text_space[MIB];
/* For files that may take several reads. */
static Buffer long_text;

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

static bool has_file(const char *name)
{
    char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/thread-self/%s", root, name);
    return access(path, F_OK) == 0;
}

bool procfs_has_children(void)
{
    return has_file("children");
}

bool procfs_has_io(void)
{
    return has_file("io");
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
    if (fd < 0 || (ret_inode && fstat(fd, &info) < 0)) {
        closep(&fd);
        return lookup_error(errno);
    }
    if (ret_inode)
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

static int read_status(int directory, ProcStatus *ret)
{
    int error = read_record(directory, "status");

    *ret = (ProcStatus){0};
    return error ? error : procfs_parse_status(text_space, ret);
}

/* A main thread that has exited shows no memory, environment or v1 cgroup, but the others do.
 * Returns the directory of one of them, and replaces the status with its own; or -1. */
static int open_other_thread(int directory, ProcStatus *status)
{
    bool left = status->sample.state == 'Z' && status->sample.threads > 1;
    int fd = left ? openat(directory, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    DIR *threads = fd < 0 ? NULL : fdopendir(fd);
    ProcStatus other;

    if (!threads) {
        closep(&fd);
        return -1;
    }
    fd = -1;
    for (const struct dirent *entry; fd < 0 && (entry = readdir(threads));) {
        fd = entry->d_name[0] == '.' ? -1 : openat(dirfd(threads), entry->d_name, O_CLOEXEC);
        if (fd >= 0 && (read_status(fd, &other) < 0 || other.sample.state == 'Z'))
            closep(&fd);
    }
    closedir(threads);
    if (fd >= 0) {
        memcpy(other.sample.command, status->sample.command, COMMAND_SIZE);
        *status = other;
        status->leader_exited = true;
    }
    return fd;
}

int procfs_status(int directory, ProcStatus *ret)
{
    int error = read_status(directory, ret);
    CLEANUP(closep) UNUSED int thread = error ? -1 : open_other_thread(directory, ret);

    return error;
}

/* Returns a new descriptor for the directory of a thread that has not exited, if there is any. */
static int open_living_thread(int directory)
{
    ProcStatus status;
    int thread = read_status(directory, &status) < 0 ? -1 : open_other_thread(directory, &status);

    return thread < 0 ? dup(directory) : thread;
}

int procfs_status_of(pid_t pid, ProcStatus *ret)
{
    CLEANUP(closep) int directory = procfs_open(pid, NULL);

    *ret = (ProcStatus){0};
    return directory < 0 ? directory : procfs_status(directory, ret);
}

static int read_children(int directory, const char *thread, Buffer *children)
{
    char name[NAME_MAX + sizeof("task//children")];

    snprintf(name, sizeof(name), "task/%s/children", thread);
    if (!buffer_read_file(&long_text, directory, name, SIZE_MAX))
        return lookup_error(errno) == -ESRCH ? 0 : -errno;
    procfs_parse_numbers(long_text.data, children);
    return 0;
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

int procfs_marks(int directory, Mark ret[N_MARK_LIMITS])
{
    int error = read_record(directory, "limits");

    procfs_parse_marks(error ? "" : text_space, ret);
    return error;
}

uint64_t procfs_mark_limit(pid_t pid, int index)
{
    struct rlimit limit;

    return prlimit(pid, MARK_LIMITS[index].resource, NULL, &limit) < 0 ? 0 : limit.rlim_max;
}

int procfs_set_mark(pid_t pid, int index, Mark mark)
{
    struct rlimit limit = mark_to_limit(mark);

    return prlimit(pid, MARK_LIMITS[index].resource, &limit, NULL) < 0 ? -errno : 0;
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
    CLEANUP(closep) int thread = open_living_thread(directory);

    *ret = buffer_read_file(&long_text, thread, "environ", MIB);
    *ret_size = long_text.size;
    return *ret ? 0 : -errno;
}

Io procfs_io(int directory)
{
    if (read_record(directory, "io") < 0)
        return (Io){0};
    return (Io){MAX(procfs_parse_number(text_space, "\nread_bytes:"), 0),
                MAX(procfs_parse_number(text_space, "\nwrite_bytes:"), 0)};
}

void procfs_command_line(int directory, char *ret, size_t size)
{
    CLEANUP(closep) int thread = open_living_thread(directory);
    size_t length = buffer_read_file(&long_text, thread, "cmdline", size) ? long_text.size : 0;

    while (length > 0 && !long_text.data[length - 1])
        length--;
    for (size_t i = 0; i < length; i++)
        if (!long_text.data[i])
            long_text.data[i] = ' ';
    text_copy_cut(ret, size, length ? long_text.data : "");
}

void procfs_wait_channel(int directory, char *ret, size_t size)
{
    bool is_known = read_record(directory, "wchan") == 0 && strcmp(text_space, "0") != 0;

    text_copy_cut(ret, size, is_known ? text_space : "");
}

void procfs_probe(int directory)
{
    buffer_read_file(&long_text, directory, "cmdline", 1);
}

void procfs_memory(int directory, ProcMemory *ret)
{
    CLEANUP(closep) int thread = open_living_thread(directory);
    ProcStatus status;

    *ret = (ProcMemory){.pss = UNKNOWN};
    if (read_status(thread, &status) < 0 || read_record(thread, "smaps_rollup") < 0)
        return;
    memcpy(ret->size, status.sample.by_kind, sizeof(ret->size));
    ret->pss = procfs_parse_size(text_space, "\nPss:");
    /* What is being unmapped has left the maps, but not yet the status. */
    ret->size[MEMORY_ANON] =
        MAX(procfs_parse_size(text_space, "\nAnonymous:"), ret->size[MEMORY_ANON]);
    ret->shared_hugetlb = MAX(procfs_parse_size(text_space, "\nShared_Hugetlb:"), 0);
    ret->proportional[MEMORY_HUGETLB] = MAX(procfs_parse_size(text_space, "\nPrivate_Hugetlb:"), 0);
    ret->proportional[MEMORY_ANON] = procfs_parse_size(text_space, "\nPss_Anon:");
    ret->proportional[MEMORY_SHARED] = procfs_parse_size(text_space, "\nPss_Shmem:");
    if (ret->proportional[MEMORY_ANON] != UNKNOWN)
        return;

    /* Before Linux 5.3 there is only the total, in which a shared page of a file counts for at most
     * a half. What is private and dirty gives another lower bound. */
    int64_t shared_files =
        MIN(procfs_parse_size(text_space, "\nShared_Clean:"), status.sample.cache);
    int64_t own = MIN(procfs_parse_size(text_space, "\nPrivate_Dirty:"), ret->size[MEMORY_ANON]);
    int64_t without_files = MAX(ret->pss - status.sample.cache + shared_files / 2, MAX(own, 0));
    ret->proportional[MEMORY_ANON] = MIN(without_files, ret->size[MEMORY_ANON]);
    ret->proportional[MEMORY_SHARED] = without_files - ret->proportional[MEMORY_ANON];
}

bool procfs_same_memory(pid_t pid, pid_t other)
{
    ProcStatus first, second;

    if (!other || procfs_status_of(pid, &first) < 0 || procfs_status_of(other, &second) < 0)
        return false;
    /* kcmp would wait for one that is stuck in execve. */
    if (second.sample.state == 'D' && first.sample.image != second.sample.image)
        return false;
    long order = syscall(SYS_kcmp, pid, other, KCMP_VM, 0, 0);
    /* Without kcmp: fork copies no page table entries of files, so its child looks different. */
    return order == 0 ||
           (order < 0 && first.sample.parent_pid == other &&
            first.sample.image == second.sample.image && first.sample.cache == second.sample.cache);
}

int procfs_open_file(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat file, folder;

    if (fstat(fd, &file) < 0 || stat("/proc", &folder) < 0 || file.st_dev != folder.st_dev)
        closep(&fd);
    return fd;
}

int64_t procfs_node_memory(void)
{
    static int meminfo = -1;
    static bool tried;

    meminfo = tried ? meminfo : procfs_open_file("/proc/meminfo");
    tried = true;
    ssize_t length = pread(meminfo, text_space, sizeof(text_space) - 1, 0);
    text_space[MAX(length, 0)] = '\0';
    return procfs_parse_size(text_space, "\nAnonPages:") +
           procfs_parse_size(text_space, "\nMapped:") -
           procfs_parse_size(text_space, "\nHugePages_Free:") / KIB *
               procfs_parse_size(text_space, "\nHugepagesize:");
}

const char *procfs_cgroups(int directory)
{
    CLEANUP(closep) int thread = open_living_thread(directory);

    return read_record(thread, "cgroup") < 0 ? NULL : text_space;
}
