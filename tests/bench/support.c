/* Failure, time, helper processes and samples. */
#include "bench.h"

#include <assert.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static pid_t driver_pid;

void support_init(void)
{
    driver_pid = getpid();
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fputs("\ndriver: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    /* The driver would wait for this child for ever. */
    if (getppid() == driver_pid)
        kill(driver_pid, SIGTERM);
    _exit(EXIT_FAILURE);
}

int must(long result, const char *what)
{
    if (result < 0)
        fail("%s: %s", what, strerror(errno));
    return (int)result;
}

double now_usec(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

void sleep_usec(double usec)
{
    int64_t nsec = (int64_t)(usec * 1e3);
    if (nsec > 0)
        nanosleep(&(struct timespec){nsec / 1000000000, nsec % 1000000000}, NULL);
}

void *shared_new(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        fail("mmap: %s", strerror(errno));
    return memory;
}

void *array_new(int count, size_t size)
{
    void *array = calloc((size_t)count + 1, size);
    if (!array)
        fail("out of memory");
    return array;
}

pid_t helper_fork(void)
{
    pid_t parent = getpid();
    pid_t pid = must(fork(), "fork");
    if (pid == 0) {
        must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
        if (getppid() != parent)
            _exit(EXIT_FAILURE);
    }
    return pid;
}

void helper_wait(pid_t pid)
{
    int status;
    must(waitpid(pid, &status, 0), "waitpid");
    if (status != 0)
        fail("process %d ended with wait status %#x", pid, status);
}

void helper_stop(pid_t pid)
{
    assert(pid > 0);
    must(kill(pid, SIGKILL), "kill");
    must(waitpid(pid, NULL, 0), "waitpid");
}

void path_format(char path[PATH_MAX], const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length >= PATH_MAX)
        fail("a path is too long: %s", path);
}

struct samples *samples_new(void)
{
    return shared_new(sizeof(struct samples));
}

void samples_add(struct samples *samples, double value)
{
    if (!samples)
        return;
    size_t index = atomic_fetch_add(&samples->count, 1);
    if (index >= SAMPLES_MAX)
        fail("more than %d samples", SAMPLES_MAX);
    samples->values[index] = value;
}

void samples_finish(struct samples *samples, const char *name)
{
    if (samples->count == 0)
        fail("no sample of %s", name);
    fputs(name, stdout);
    for (size_t i = 0; i < samples->count; i++)
        printf(" %.2f", samples->values[i]);
    putchar('\n');
    fflush(stdout);
    munmap(samples, sizeof(*samples));
}

void value_print(const char *name, double value)
{
    printf("%s %.4f\n", name, value);
    fflush(stdout);
}
