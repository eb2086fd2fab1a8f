#include "procd/linux/privilege.h"

#include <errno.h>
#include <grp.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

#ifndef CAP_PERFMON
#define CAP_PERFMON 38
#endif

/* Signals; the reply pipes, cgroups and environments of other users; leaving the connector in
 * good order; instruction counters; moving a process to a cgroup with another cpuset; marks. */
static const cap_value_t IN_USE[] = {CAP_KILL,    CAP_DAC_OVERRIDE, CAP_SYS_PTRACE,  CAP_NET_ADMIN,
                                     CAP_PERFMON, CAP_SYS_NICE,     CAP_SYS_RESOURCE};
/* Raised only in a worker, to read a job's files as the job. */
static const cap_value_t IN_RESERVE[] = {CAP_SETUID, CAP_SETGID};

static bool is_listed(cap_value_t capability, const cap_value_t *list, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (list[i] == capability)
            return true;
    return false;
}

/* Makes effective those of the list that are permitted, and no others. */
static int set_effective(cap_t set, const cap_value_t *list, size_t count)
{
    cap_clear_flag(set, CAP_EFFECTIVE);
    for (size_t i = 0; i < count; i++) {
        cap_flag_value_t permitted = CAP_CLEAR;

        cap_get_flag(set, list[i], CAP_PERMITTED, &permitted);
        cap_set_flag(set, CAP_EFFECTIVE, 1, &list[i], permitted);
    }
    int error = cap_set_proc(set) < 0 ? -errno : 0;
    cap_free(set);
    return error;
}

static cap_t current_set(void)
{
    cap_t set = cap_get_proc();

    if (!set)
        abort();
    return set;
}

int privilege_drop(void)
{
    cap_t set = current_set();

    for (cap_value_t capability = 0; CAP_IS_SUPPORTED(capability); capability++) {
        if (is_listed(capability, IN_USE, ARRAY_SIZE(IN_USE)) ||
            is_listed(capability, IN_RESERVE, ARRAY_SIZE(IN_RESERVE)))
            continue;
        /* This takes CAP_SETPCAP; without it, no_new_privs keeps the same door shut. */
        cap_drop_bound(capability);
        cap_set_flag(set, CAP_PERMITTED, 1, &capability, CAP_CLEAR);
    }
    cap_clear_flag(set, CAP_INHERITABLE);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return set_effective(set, IN_USE, ARRAY_SIZE(IN_USE));
}

int privilege_borrow(uid_t uid, gid_t gid, const gid_t *groups, size_t n_groups)
{
    if (uid != getuid()) {
        set_effective(current_set(), IN_RESERVE, ARRAY_SIZE(IN_RESERVE));
        if (setgroups(n_groups, groups) < 0 || setegid(gid) < 0 || seteuid(uid) < 0)
            return -errno;
    }
    return set_effective(current_set(), NULL, 0);
}

void privilege_return(void)
{
    /* A worker that stayed somebody else would do its next work with the wrong rights. */
    if (seteuid(getuid()) < 0 || setegid(getgid()) < 0)
        _exit(EXIT_FAILURE);
    set_effective(current_set(), IN_RESERVE, ARRAY_SIZE(IN_RESERVE));
    setgroups(0, NULL);
    set_effective(current_set(), IN_USE, ARRAY_SIZE(IN_USE));
}
