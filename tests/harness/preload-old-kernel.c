/*
 * Preloaded into the daemon, this takes away what Linux 4.18 lacks: newer system calls, some files
 * of cgroup v2, and the newer fields of smaps_rollup and of taskstats.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/genetlink.h>
#include <linux/seccomp.h>
#include <linux/taskstats.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Since Linux 5.1, new calls have the same number everywhere, from this one on. */
#define FIRST_NEW_CALL 424
#define OLD_TASKSTATS_VERSION 8
#define OLD_TASKSTATS_SIZE (offsetof(struct taskstats, freepages_delay_total) + sizeof(__u64))

#define FIND_REAL(name)            \
    static __typeof__(name) *real; \
    if (!real)                     \
    *(void **)&real = dlsym(RTLD_NEXT, #name)

__attribute__((constructor)) static void deny_new_calls(void)
{
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEW_CALL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) < 0)
        abort();
}

static int is_new_file(const char *path)
{
    return strstr(path, "/cgroup.kill") || strstr(path, "/cgroup.freeze") ||
           strstr(path, "/memory.peak");
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int open(const char *path, int flags, ...)
{
    va_list arguments;

    va_start(arguments, flags);
    mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    errno = ENOENT;
    return is_new_file(path) ? -1 : openat(AT_FDCWD, path, flags, mode);
}

ssize_t read(int fd, void *bytes, size_t size)
{
    FIND_REAL(read);
    ssize_t count = real(fd, bytes, size);

    for (char *key; count > 0 && (key = memmem(bytes, (size_t)count, "\nPss_", 5));)
        key[1] = 'X';
    return count;
}

static struct nlattr *find_attribute(char *next, const char *end, int type)
{
    for (struct nlattr *attribute; next + NLA_HDRLEN <= end;
         next += NLA_ALIGN(attribute->nla_len)) {
        attribute = (struct nlattr *)next;
        if ((attribute->nla_type & NLA_TYPE_MASK) == type)
            return attribute;
    }
    return NULL;
}

static void age_record(char *message, size_t size)
{
    struct nlattr *outer = ((struct nlmsghdr *)message)->nlmsg_type < NLMSG_MIN_TYPE
                               ? NULL
                               : find_attribute(message + NLMSG_HDRLEN + GENL_HDRLEN,
                                                message + size, TASKSTATS_TYPE_AGGR_PID);
    struct nlattr *stats =
        outer ? find_attribute((char *)outer + NLA_HDRLEN, message + size, TASKSTATS_TYPE_STATS)
              : NULL;

    if (!stats)
        return;
    char *record = (char *)stats + NLA_HDRLEN;
    memcpy(record, &(__u16){OLD_TASKSTATS_VERSION}, sizeof(__u16));
    memset(record + OLD_TASKSTATS_SIZE, 0, stats->nla_len - NLA_HDRLEN - OLD_TASKSTATS_SIZE);
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned most, int flags, struct timespec *timeout)
{
    FIND_REAL(recvmmsg);
    int count = real(fd, messages, most, flags, timeout);

    for (int i = 0; i < count; i++)
        age_record(messages[i].msg_hdr.msg_iov->iov_base, messages[i].msg_len);
    return count;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
