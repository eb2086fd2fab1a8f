/*
 * The command stays in procctl's process group, so the terminal, job control and pipelines treat
 * it as if it ran alone. Signals are taken synchronously; there are no handlers.
 */
#include "child.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static const int ending_signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
static const int other_signals[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGWINCH, SIGTSTP, SIGCONT};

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
        if (usage.ru_maxrss * 1024 > child->largest_rss_bytes)
            child->largest_rss_bytes = usage.ru_maxrss * 1024;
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

/* The terminal signals the whole group, but tells only a session's leader of a hang-up. */
static bool has_had_signal(const struct child *child, const siginfo_t *info)
{
    if (info->si_code != SI_KERNEL)
        return info->si_pid == child->pid;
    if (info->si_signo == SIGHUP || info->si_signo == SIGCONT)
        return getsid(0) != getpid();
    return info->si_signo != SIGALRM && getpgid(child->pid) == getpgrp();
}

/* Does what the signal would have done had it not been held back. */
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
    if (info->si_signo == SIGTSTP)
        signal_self(SIGTSTP);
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

void child_wait(struct child *child, struct private_daemon *daemon)
{
    for (;;) {
        siginfo_t info;
        int number = sigwaitinfo(&child->handled, &info);

        if (number == SIGCHLD && command_has_ended(child, daemon))
            return;
        if (number > 0 && number != SIGCHLD)
            pass_on(child, &info);
    }
}

void child_share_interrupt(const struct child *child)
{
    if (child->interrupted && child->exit_signal == SIGINT)
        signal_self(SIGINT);
}
