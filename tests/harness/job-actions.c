/* The words of the scriptable job that act. The table at the end says what each does. */
#include "job.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/param.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MIB (1L << 20)
#define PAGE 4096
#define CHAIN_LINKS_MAX 20000
#define CHAIN_SECONDS_MAX 30

static void *memory;
static size_t memory_size;
static pid_t keeper;

static double clock_ms(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/* Reading the CPU clock is a system call, so it is read only when the time may be up. */
static long do_burn(char **a)
{
    double left = strtod(a[0], NULL), end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + left;

    while (left > 0) {
        for (double until = clock_ms(CLOCK_MONOTONIC) + left; clock_ms(CLOCK_MONOTONIC) < until;)
            for (volatile int i = 0; i < 20000; i++)
                continue;
        left = end - clock_ms(CLOCK_THREAD_CPUTIME_ID);
    }
    return 0;
}

static long do_burn_system(char **a)
{
    double end = clock_ms(CLOCK_THREAD_CPUTIME_ID) + strtod(a[0], NULL);

    while (clock_ms(CLOCK_THREAD_CPUTIME_ID) < end)
        continue;
    return 0;
}

static long do_sleep(char **a)
{
    long ms = job_number(a[0]);

    return nanosleep(&(struct timespec){ms / 1000, ms % 1000 * 1000000}, NULL);
}

static long map_memory(size_t size, int protection, int flags, int fd)
{
    memory_size = size;
    memory = mmap(NULL, size, protection, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
    return memory == MAP_FAILED ? -1 : 0;
}

static long map_anonymous(const char *mib, int flags)
{
    return map_memory(job_number(mib) * MIB, PROT_READ | PROT_WRITE, flags, -1);
}

static long do_touch(char **a)
{
    (void)a;
    for (size_t at = 0; at < memory_size; at += PAGE)
        (void)((volatile char *)memory)[at];
    return 0;
}

static long do_dirty(char **a)
{
    (void)a;
    for (size_t at = 0; at < memory_size; at += PAGE)
        ((volatile char *)memory)[at] = 1;
    return 0;
}

static long allocate(char **a, int page_size_advice)
{
    if (map_anonymous(a[0], MAP_PRIVATE) < 0)
        return -1;
    madvise(memory, memory_size, page_size_advice);
    return do_dirty(a);
}

static long do_alloc(char **a)
{
    return allocate(a, MADV_NOHUGEPAGE);
}

static long do_alloc_shared(char **a)
{
    return map_anonymous(a[0], MAP_SHARED | MAP_POPULATE);
}

static long do_alloc_hugetlb(char **a)
{
    return map_anonymous(a[0], (int)job_number(a[1]) | MAP_HUGETLB | MAP_POPULATE);
}

static long do_alloc_thp(char **a)
{
    return allocate(a, MADV_HUGEPAGE);
}

static long do_reserve(char **a)
{
    return map_memory(job_number(a[0]) * MIB, PROT_NONE, MAP_PRIVATE | MAP_NORESERVE, -1);
}

static long do_map_whole(char **a)
{
    int fd = open(a[0], O_RDWR | O_CLOEXEC);

    if (fd < 0)
        return -1;
    long result = map_memory(lseek(fd, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, fd);
    close(fd);
    return result;
}

static int sleep_in_clone(void *ms)
{
    for (long left = *(long *)ms; left > 0; left -= 10)
        syscall(SYS_nanosleep, &(struct timespec){0, 10000000}, NULL);
    return 0;
}

static long clone_vm(const char *ms, int flags)
{
    long bounded = MIN(job_number(ms), JOB_SECONDS_MAX * 1000L);
    char *stack = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (stack == MAP_FAILED)
        return -1;
    return clone(sleep_in_clone, stack + MIB, CLONE_VM | SIGCHLD | flags,
                 memcpy(stack, &bounded, sizeof(bounded)));
}

static long do_clone_vm(char **a)
{
    return clone_vm(a[0], 0);
}

static long do_vfork(char **a)
{
    return clone_vm(a[0], CLONE_VFORK);
}

static long do_free(char **a)
{
    (void)a;
    return munmap(memory, memory_size);
}

static long do_map(char **a)
{
    int fd = open(a[0], O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return -1;
    void *mapping = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    return mapping == MAP_FAILED ? -1 : 0;
}

static long do_read(char **a)
{
    char byte;
    int fd = open(a[0], O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return -1;
    long result = read(fd, &byte, 1);
    close(fd);
    return result;
}

static long do_write(char **a)
{
    static const char zeros[1 << 16];
    int fd = open(a[0], O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    long result = fd < 0 ? -1 : 0;

    for (long left = job_number(a[1]) * MIB; left > 0 && result >= 0; left -= result)
        result = write(fd, zeros, sizeof zeros);
    if (result >= 0)
        result = fsync(fd);
    if (fd >= 0)
        close(fd);
    return result;
}

static long do_wait(char **a)
{
    (void)a;
    while (wait(NULL) > 0)
        continue;
    return 0;
}

static long do_reap(char **a)
{
    int status;

    return waitpid((pid_t)job_number(a[0]), &status, 0) < 0 ? -1 : status;
}

static long do_reaped_cpu(char **a)
{
    struct rusage used;

    (void)a;
    getrusage(RUSAGE_CHILDREN, &used);
    return (used.ru_utime.tv_sec + used.ru_stime.tv_sec) * 1000000 + used.ru_utime.tv_usec +
           used.ru_stime.tv_usec;
}

static long do_ignore(char **a)
{
    return signal((int)job_number(a[0]), SIG_IGN) == SIG_ERR ? -1 : 0;
}

static long do_raise(char **a)
{
    return raise((int)job_number(a[0]));
}

static long do_exit(char **a)
{
    _exit((int)job_number(a[0]));
}

static long do_exit_thread(char **a)
{
    (void)a;
    return syscall(SYS_exit, 0);
}

static long do_chain(char **a)
{
    double end = clock_ms(CLOCK_MONOTONIC) + CHAIN_SECONDS_MAX * 1e3;
    long links = job_number(a[0]);

    if (links > CHAIN_LINKS_MAX)
        links = CHAIN_LINKS_MAX;
    while (links-- > 0 && clock_ms(CLOCK_MONOTONIC) < end && fork() == 0)
        usleep(1000);
    _exit(0);
}

static long do_name(char **a)
{
    return prctl(PR_SET_NAME, a[0]);
}

static long do_print(char **a)
{
    return dprintf(STDOUT_FILENO, "%s\n", a[0]);
}

static long do_setsid(char **a)
{
    (void)a;
    return setsid();
}

static long do_dumpable(char **a)
{
    return prctl(PR_SET_DUMPABLE, job_number(a[0]));
}

static long do_user(char **a)
{
    uid_t id = job_number(a[0]);

    if (setresgid(id, id, id) < 0 || setresuid(id, id, id) < 0)
        return -1;
    /* As after the exec that follows on a real node. */
    return prctl(PR_SET_DUMPABLE, 1);
}

static long do_uids(char **a)
{
    return setresuid(job_number(a[0]), job_number(a[1]), job_number(a[2]));
}

static long do_group(char **a)
{
    gid_t gid = job_number(a[0]);

    return setgroups(gid ? 1 : 0, &gid);
}

static long do_groups(char **a)
{
    static gid_t gids[NGROUPS_MAX];
    long first = job_number(a[0]), count = job_number(a[1]);

    for (long i = 0; i < count && i < NGROUPS_MAX; i++)
        gids[i] = first + i;
    return setgroups(count, gids);
}

/* Unlike setenv, this lets a name occur many times. */
static long do_addenv(char **a)
{
    size_t present = 0, count = job_number(a[1]);

    while (environ && environ[present])
        present++;
    char **larger = calloc(present + count + 1, sizeof *larger);
    if (!larger)
        return -1;
    for (size_t i = 0; i < present + count; i++)
        larger[i] = i < present ? environ[i] : strdup(a[0]);
    environ = larger;
    return 0;
}

static long do_setenv(char **a)
{
    return setenv(a[0], a[1], 1);
}

static long do_clearenv(char **a)
{
    (void)a;
    return clearenv();
}

static long do_chdir(char **a)
{
    return chdir(a[0]);
}

static long do_output(char **a)
{
    int fd = open(a[1], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);

    if (fd < 0 || dup2(fd, (int)job_number(a[0])) < 0)
        return -1;
    return close(fd);
}

static long do_nofile(char **a)
{
    return setrlimit(RLIMIT_NOFILE, &(struct rlimit){job_number(a[0]), job_number(a[1])});
}

static long do_unshare(char **a)
{
    return unshare((int)job_number(a[0]));
}

static long do_own_proc(char **a)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return -1;
    return mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, a[0]);
}

static long do_adopt(char **a)
{
    (void)a;
    return prctl(PR_SET_CHILD_SUBREAPER, 1);
}

static long do_keep(char **a)
{
    keeper = getpid();
    signal(SIGCHLD, SIG_IGN);
    return do_adopt(a);
}

/* Kills the keeper's children, and those that it inherits from them, until none is left. */
void job_sweep(void)
{
    char *word = NULL;
    size_t size = 0;

    if (keeper != getpid())
        return;
    alarm(JOB_SECONDS_MAX);
    /* From here on a child's pid stays ours until we have waited for it. */
    signal(SIGCHLD, SIG_DFL);
    for (bool any = true; any; usleep(1000)) {
        FILE *children = fopen("/proc/thread-self/children", "re");
        pid_t reaped;

        if (!children)
            break;
        while (getdelim(&word, &size, ' ', children) > 1)
            kill((pid_t)strtol(word, NULL, 10), SIGKILL);
        fclose(children);
        while ((reaped = waitpid(-1, NULL, WNOHANG)) > 0)
            continue;
        any = reaped == 0;
    }
    free(word);
}

static const Action actions[] = {
    {"burn", 1, do_burn},                   /* MS of user CPU; may have a fraction */
    {"burn-system", 1, do_burn_system},     /* MS of CPU, mostly in the kernel */
    {"sleep", 1, do_sleep},                 /* MS */
    {"alloc", 1, do_alloc},                 /* MIB of resident anonymous memory */
    {"alloc-shared", 1, do_alloc_shared},   /* MIB of resident shared memory */
    {"alloc-hugetlb", 2, do_alloc_hugetlb}, /* MIB FLAGS: MAP_PRIVATE or MAP_SHARED */
    {"alloc-thp", 1, do_alloc_thp},         /* MIB in transparent huge pages, if there are any */
    {"reserve", 1, do_reserve},             /* MIB of address space, as an allocation */
    {"map-whole", 1, do_map_whole},         /* FILE, shared, as an allocation */
    {"touch", 0, do_touch},                 /* read each page of the last allocation */
    {"dirty", 0, do_dirty},                 /* write to each page of it */
    {"clone-vm", 1, do_clone_vm},           /* MS that a child in our address space lives */
    {"vfork", 1, do_vfork},                 /* MS; the same, and wait for it */
    {"free", 0, do_free},                   /* the last allocation */
    {"map", 1, do_map},                     /* FILE into memory */
    {"read", 1, do_read},                   /* a byte of FILE */
    {"write", 2, do_write},                 /* FILE MIB, and sync it */
    {"wait", 0, do_wait},                   /* until all children have ended */
    {"reap", 1, do_reap},                   /* PID; gives its wait status */
    {"reaped-cpu", 0, do_reaped_cpu},       /* gives microseconds */
    {"ignore", 1, do_ignore},               /* SIGNAL; with SIGCHLD nobody waits for children */
    {"raise", 1, do_raise},                 /* SIGNAL */
    {"exit", 1, do_exit},                   /* STATUS */
    {"exit-thread", 0, do_exit_thread},     /* the other threads run on */
    {"chain", 1, do_chain},                 /* COUNT times, a millisecond apart: fork and exit */
    {"name", 1, do_name},                   /* TEXT as the command name */
    {"print", 1, do_print},                 /* TEXT and a newline */
    {"setsid", 0, do_setsid},               /* leave the session */
    {"dumpable", 1, do_dumpable},           /* 0 or 1 */
    {"user", 1, do_user},                   /* ID as uid and gid */
    {"uids", 3, do_uids},                   /* REAL EFFECTIVE SAVED, as in a setuid program */
    {"group", 1, do_group},                 /* GID as the only supplementary group; 0 for none */
    {"groups", 2, do_groups},               /* FIRST COUNT: that many supplementary groups */
    {"addenv", 2, do_addenv},               /* NAME=VALUE COUNT times, for the next exec */
    {"setenv", 2, do_setenv},               /* NAME VALUE, for the next exec */
    {"clearenv", 0, do_clearenv},           /* for the next exec */
    {"chdir", 1, do_chdir},                 /* DIRECTORY */
    {"output", 2, do_output},               /* FD FILE: append what is written there */
    {"nofile", 2, do_nofile},               /* SOFT HARD limits on descriptors */
    {"unshare", 1, do_unshare},             /* FLAGS */
    {"own-proc", 1, do_own_proc},           /* OPTIONS: a /proc in a private mount namespace */
    {"open-pipes", 1, job_open_pipes},      /* ADDRESS of a procd */
    {"request", 2, job_request},            /* HEX FILE: write the reply there */
    {"adopt", 0, do_adopt},                 /* become a subreaper */
    {"keep", 0, do_keep},                   /* adopt orphans; kill all descendants at the hang-up */
};

const Action *action_find(const char *name)
{
    for (size_t i = 0; i < sizeof actions / sizeof *actions; i++)
        if (!strcmp(actions[i].name, name))
            return &actions[i];
    return NULL;
}
