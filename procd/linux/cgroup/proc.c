/* What the cgroup module needs to know of a process, asked in a way that survives pid reuse. */
#include "procd/linux/cgroup/node.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int proc_open(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", pid);
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 ? fd : errno == ENOENT ? -ESRCH : -errno;
}

bool proc_born_by(int process, uint64_t ticks)
{
    char *text = cgroups_read_at(process, "stat");

    /* The start time is field 22, and the name in field 2 may hold anything. */
    const char *field = text ? strrchr(text, ')') : NULL;
    for (int number = 2; field && number < 22; number++)
        field = strchr(field + 1, ' ');
    int64_t start = field ? cgroups_parse_number(field + 1) : CGROUPS_UNKNOWN;
    free(text);
    return start >= 0 && (uint64_t)start <= ticks;
}

void proc_await_memory_map(int process)
{
    int fd = openat(process, "cmdline", O_RDONLY | O_CLOEXEC);
    char byte;

    if (fd >= 0) {
        TEMP_FAILURE_RETRY(read(fd, &byte, 1));
        close(fd);
    }
}

static char *task_read_membership(int task)
{
    char *status = cgroups_read_at(task, "status");
    bool alive = status && !strstr(status, "\nState:\tZ") && !strstr(status, "\nState:\tX");
    free(status);
    return alive ? cgroups_read_at(task, "cgroup") : NULL;
}

/* A leader that has ended before its other threads is no longer moved, and v1 shows it in "/". */
char *proc_read_membership(int process)
{
    char *text = task_read_membership(process);
    if (text)
        return text;

    int fd = openat(process, "task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    DIR *tasks = fdopendir(fd);
    if (!tasks) {
        close(fd);
        return NULL;
    }
    for (struct dirent *entry; !text && (entry = readdir(tasks));) {
        int task = entry->d_name[0] == '.' ? -1 : openat(fd, entry->d_name, O_PATH | O_CLOEXEC);
        if (task >= 0) {
            text = task_read_membership(task);
            close(task);
        }
    }
    closedir(tasks);
    return text;
}

int node_holds(const struct node *node, int process)
{
    char path[sizeof node->path], *text = proc_read_membership(process);
    if (!text)
        return -ESRCH;
    bool holds = cgroups_parse_membership(text, node->hierarchy, path, sizeof path) == 0 &&
                 cgroups_path_within(path, node->path);
    free(text);
    return holds;
}

pid_t proc_parent(int process)
{
    char *status = cgroups_read_at(process, "status");
    int64_t parent = status ? cgroups_parse_key(status, "PPid:") : CGROUPS_UNKNOWN;
    free(status);
    return (pid_t)parent;
}

/* kill(2)'s rule: the sender is the target's real or saved user. */
bool proc_signalable_by(int process, uid_t sender)
{
    if (sender == CGROUPS_ANY_USER)
        return true;

    char *status = cgroups_read_at(process, "status");
    char *field = status ? strstr(status, "\nUid:") : NULL;
    bool allowed = false;

    if (field) {
        unsigned long real = strtoul(field + strlen("\nUid:"), &field, 10);
        strtoul(field, &field, 10);
        allowed = sender == real || sender == strtoul(field, NULL, 10);
    }
    free(status);
    return allowed;
}
