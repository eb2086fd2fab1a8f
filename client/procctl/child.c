/*
 * The command stays in procctl's process group, so the terminal, job control and pipelines treat
 * it as if it ran alone. Signals are taken synchronously; there are no handlers.
 */
#include "child.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procd/model/figures.h"

/* At the time limit the command gets SIGTERM, and this much later SIGKILL. */
#define TERMINATE_USEC (2 * USEC_PER_SEC)
/* A daemon that polls stops a process for up to this long before it kills it. */
#define BRIEF_STOP_MSEC 150
#define RESUME_CHECK_MSEC 50

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static const int other_signals[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGWINCH,
                                    SIGTSTP, SIGTTIN, SIGTTOU, SIGCONT};

/* What the caller ignores, as nohup does SIGHUP, stays ignored by both of us. */
static void handle_unless_ignored(sigset_t *set, int number)
{
    struct sigaction action;

    if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
        sigaddset(set, number);
}

bool is_my_child(idtype_t type, pid_t pid)
{
    siginfo_t info;

    return waitid(type, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

void child_prepare(struct child *child)
{
    *child = (struct child){.exit_code = -1, .exit_signal = -1};
    sigemptyset(&child->handled);
    sigaddset(&child->handled, SIGCHLD);
    for (size_t i = 0; i < ARRAY_LENGTH(ending_signals); i++)
        handle_unless_ignored(&child->handled, ending_signals[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(other_signals); i++)
        handle_unless_ignored(&child->handled, other_signals[i]);
    for (int number = SIGRTMIN; number <= SIGRTMAX; number++)
        handle_unless_ignored(&child->handled, number);

    /* A closed stderr must not cost the command's exit status. */
    sigset_t blocked = child->handled;
    sigaddset(&blocked, SIGPIPE);
    sigprocmask(SIG_BLOCK, &blocked, &child->original_mask);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = SIG_DFL}, &child->original_sigchld);
    child->adopts =
        !is_my_child(P_ALL, 0) && getpid() != 1 && prctl(PR_SET_CHILD_SUBREAPER, 1) == 0;
}

int child_setup(void *child)
{
    const struct child *self = child;

    sigaction(SIGCHLD, &self->original_sigchld, NULL);
    return sigprocmask(SIG_SETMASK, &self->original_mask, NULL) < 0 ? -errno : 0;
}

int child_pending_signal(const struct child *child)
{
    sigset_t pending;

    sigpending(&pending);
    for (size_t i = 0; i < ARRAY_LENGTH(ending_signals); i++)
        if (sigismember(&pending, ending_signals[i]) &&
            sigismember(&child->handled, ending_signals[i]))
            return ending_signals[i];
    return 0;
}

static int64_t timeval_usec(struct timeval time)
{
    return time.tv_sec * USEC_PER_SEC + time.tv_usec;
}

static void reap_one(struct child *child, struct private_daemon *daemon, pid_t pid)
{
    bool command_ended = child->exit_code >= 0 || child->exit_signal > 0;
    struct rusage usage;
    int status;

    if (wait4(pid, &status, 0, &usage) < 0)
        return;
    if (pid == daemon->pid) {
        daemon->pid = 0;
    } else if (pid == child->pid || child->adopts) {
        if (command_ended && pid != child->pid && WIFSIGNALED(status) &&
            WTERMSIG(status) == SIGKILL)
            child->killed_orphans++;
        child->user_usec += timeval_usec(usage.ru_utime);
        child->system_usec += timeval_usec(usage.ru_stime);

        int64_t peak = peak_without_files(usage.ru_maxrss * 1024, usage.ru_minflt);
        if (peak > child->memory_peak_bytes) {
            child->memory_peak_bytes = peak;
            child->resident_peak_bytes = usage.ru_maxrss * 1024;
        }
    }
}

/* Finds a child that has ended, and leaves it a zombie. info->si_pid is 0 if there is none. */
static int peek_ended(siginfo_t *info)
{
    info->si_pid = 0;
    return waitid(P_ALL, 0, info, WEXITED | WNOHANG | WNOWAIT);
}

bool child_reap(struct child *child, struct private_daemon *daemon)
{
    siginfo_t info;
    int r;

    while ((r = peek_ended(&info)) == 0 && info.si_pid != 0)
        reap_one(child, daemon, info.si_pid);
    return r == 0;
}

/* The terminal signals the whole group, but tells only a session leader of a hang-up. */
static bool has_had_signal(const struct child *child, const siginfo_t *info)
{
    if (info->si_code != SI_KERNEL)
        return info->si_pid == child->pid;
    if (info->si_signo == SIGHUP || info->si_signo == SIGCONT)
        return getsid(0) != getpid();
    return info->si_signo != SIGALRM && getpgid(child->pid) == getpgrp();
}

/* Does what the signal would have done had it not been blocked. */
static void signal_self(int number)
{
    sigset_t set, before;

    sigemptyset(&set);
    sigaddset(&set, number);
    raise(number);
    sigprocmask(SIG_UNBLOCK, &set, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
}

static void pass_on(struct child *child, const siginfo_t *info)
{
    if (!has_had_signal(child, info))
        kill(child->pid, info->si_signo);
    child->interrupted |= info->si_signo == SIGINT && info->si_code == SI_KERNEL;
}

/* Reaps the orphans that have ended, unless the command itself has. */
static bool command_has_ended(struct child *child, struct private_daemon *daemon)
{
    siginfo_t info;

    while (peek_ended(&info) == 0 && info.si_pid != 0) {
        if (info.si_pid == child->pid) {
            *(info.si_code == CLD_EXITED ? &child->exit_code : &child->exit_signal) =
                info.si_status;
            return true;
        }
        reap_one(child, daemon, info.si_pid);
    }
    return false;
}

/* The signal that has stopped the command, or 0. Without WNOWAIT a stop is reported once. */
static int stop_signal(const struct child *child, int flags)
{
    siginfo_t info = {0};

    waitid(P_PID, (id_t)child->pid, &info, WSTOPPED | WNOHANG | flags);
    return info.si_pid && info.si_code == CLD_STOPPED ? info.si_status : 0;
}

static bool is_stopped(pid_t pid)
{
    AUTO_FREE char *path = string_printf("/proc/%d/status", (int)pid);
    FILE *status = fopen(path, "re");
    char text[256] = "";

    if (!status)
        return true;
    text[fread(text, 1, sizeof(text) - 1, status)] = '\0';
    fclose(status);
    return strcasestr(text, "\nState:\tT");
}

/* A stopped process learns nothing of its children, so another one has to wake procctl when
 * somebody continues or kills the command alone. Returns the pid that that one had. */
static pid_t stop_with_command(const struct child *child, int number, int64_t deadline_usec)
{
    pid_t self = getpid(), waker = fork();

    if (waker == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        while (getppid() == self && poll(NULL, 0, RESUME_CHECK_MSEC) <= 0)
            if (!is_stopped(child->pid) || (deadline_usec && msec_until(deadline_usec) == 0))
                kill(self, SIGCONT);
        _exit(0);
    }
    if (waker > 0) {
        signal_self(number);
        kill(waker, SIGKILL);
        waitpid(waker, NULL, 0);
    }
    return waker;
}

static int await_signal(const struct child *child, siginfo_t *info, int64_t deadline_usec)
{
    int msec = msec_until(deadline_usec);
    struct timespec timeout = {msec / 1000, msec % 1000 * 1000000L};

    return sigtimedwait(&child->handled, info, deadline_usec ? &timeout : NULL);
}

void child_wait(struct child *child, struct private_daemon *daemon, int64_t time_limit_usec)
{
    int64_t deadline = time_limit_usec > 0 && time_limit_usec < INT64_MAX / 2
                           ? monotonic_usec() + time_limit_usec
                           : 0;
    pid_t waker = -1;

    for (;;) {
        siginfo_t info;
        int number = await_signal(child, &info, deadline);

        if (number == SIGCHLD && command_has_ended(child, daemon))
            return;
        if (number == SIGCHLD && stop_signal(child, WNOWAIT) == SIGSTOP)
            poll(NULL, 0, BRIEF_STOP_MSEC);
        int stopped_by = number == SIGCHLD ? stop_signal(child, 0) : 0;
        if (stopped_by)
            waker = stop_with_command(child, stopped_by, deadline);
        else if (number > 0 && number != SIGCHLD && !(number == SIGCONT && info.si_pid == waker))
            pass_on(child, &info);
        if (!deadline || msec_until(deadline) > 0)
            continue;
        kill(child->pid, child->timed_out ? SIGKILL : SIGTERM);
        kill(child->pid, SIGCONT);
        deadline = child->timed_out ? 0 : monotonic_usec() + TERMINATE_USEC;
        child->timed_out = true;
    }
}

void child_share_interrupt(const struct child *child)
{
    if (child->interrupted && child->exit_signal == SIGINT)
        signal_self(SIGINT);
}
