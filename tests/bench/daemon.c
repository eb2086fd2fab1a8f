/* Starts a daemon as HTCondor's master does, and reads what it and its helpers have used. */
#include "bench.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    STAT_CUTIME_FIELD = 16
};

pid_t daemon_start(const struct options *options, const char *address)
{
    int startup[2];
    char uid[16];
    snprintf(uid, sizeof(uid), "%u", getuid());
    must(pipe2(startup, O_CLOEXEC), "pipe");
    pid_t pid = helper_fork();
    if (pid == 0) {
        must(dup2(startup[1], STDERR_FILENO), "dup2");
        execl(options->procd, options->procd, "-A", address, "-L", options->log, "-R", "1000000",
              "-S", "60", "-C", uid, NULL);
        perror(options->procd);
        _exit(EXIT_FAILURE);
    }
    close(startup[1]);
    char complaint[256];
    int length = must(read(startup[0], complaint, sizeof(complaint)), "start-up pipe");
    if (length > 0)
        fail("the daemon did not start: %.*s", length, complaint);
    close(startup[0]);
    return pid;
}

void daemon_quit(pid_t pid, struct pipe_client *client)
{
    pipe_plain_command(client, PIPE_QUIT);
    pipe_client_deinit(client);
    helper_wait(pid);
}

/* Leaves the text empty if the process has gone. */
static void proc_read(pid_t pid, const char *name, char *text, size_t size)
{
    char path[PATH_MAX];
    path_format(path, "/proc/%d/task/%d/%s", pid, pid, name);
    ssize_t length = 0;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        length = read(fd, text, size - 1);
        close(fd);
    }
    text[length > 0 ? length : 0] = '\0';
}

static double proc_kib_field(pid_t pid, const char *name, const char *key)
{
    char text[8192];
    proc_read(pid, name, text, sizeof(text));
    const char *found = strstr(text, key);
    return found ? strtod(found + strlen(key), NULL) * 1024 : 0;
}

/* Sums a figure over the descendants of a process. */
static double descendants_sum(pid_t pid, double (*figure)(pid_t))
{
    if (access("/proc/thread-self/children", R_OK) < 0)
        fail("this kernel does not list the children of a process");
    char text[4096];
    proc_read(pid, "children", text, sizeof(text));
    double sum = 0;
    char *next = text;
    for (pid_t child; (child = (pid_t)strtol(next, &next, 10)) > 0;)
        sum += figure(child) + descendants_sum(child, figure);
    return sum;
}

static double process_cpu_usec(pid_t pid)
{
    char text[2048];
    clockid_t clock;
    struct timespec own;
    proc_read(pid, "stat", text, sizeof(text));
    char *field = strrchr(text, ')');
    if (!field || clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &own) < 0)
        return 0;
    for (int number = 2; field && number < STAT_CUTIME_FIELD; number++)
        field = strchr(field + 1, ' ');
    if (!field)
        fail("cannot parse the stat file of process %d", pid);
    double reaped_ticks = strtod(field, &field);
    reaped_ticks += strtod(field, NULL);
    return (double)own.tv_sec * 1e6 + (double)own.tv_nsec / 1e3 +
           reaped_ticks * 1e6 / (double)sysconf(_SC_CLK_TCK);
}

double daemon_cpu_usec(pid_t pid)
{
    return process_cpu_usec(pid) + descendants_sum(pid, process_cpu_usec);
}

static double process_bytes(pid_t pid)
{
    return proc_kib_field(pid, "smaps_rollup", "\nPss:");
}

void daemon_memory(pid_t pid, double *ret_server, double *ret_helpers)
{
    char children[64];
    proc_read(pid, "children", children, sizeof(children));
    pid_t server = (pid_t)strtol(children, NULL, 10);
    /* condor_procd has no child. */
    *ret_server = process_bytes(server ? server : pid);
    *ret_helpers = process_bytes(pid) + descendants_sum(pid, process_bytes) - *ret_server;
    if (*ret_server == 0)
        fail("the daemon has died");
}
