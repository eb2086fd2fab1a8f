#include "procd/frontend/varlink/peer.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

ssize_t peer_receive(int fd, void *bytes, size_t size, pid_t *sender)
{
    /* The credentials come first, and leave no room for descriptors that a caller might send. */
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct ucred))];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof(control)};
    ssize_t count = recvmsg(fd, &message, MSG_DONTWAIT);
    struct ucred credentials = {0};

    if (count > 0 && CMSG_FIRSTHDR(&message))
        memcpy(&credentials, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof(credentials));
    if (count > 0)
        *sender = credentials.pid;
    return count;
}

/* These two return 1 if the process is in our pid namespace, 0 if not, and -1 if they cannot tell.
 * This one is cheap, but takes the right to trace the process. */
static int compare_namespace_links(pid_t pid)
{
    CLEANUP(freep) char *path = xasprintf("/proc/%d/ns/pid", pid);
    struct stat ours, theirs;

    if (stat("/proc/self/ns/pid", &ours) < 0)
        return errno == ENOENT ? 1 : -1; /* A kernel without pid namespaces. */
    return stat(path, &theirs) < 0 ? -1 : theirs.st_ino == ours.st_ino;
}

/* NSpid lists a pid for each namespace from ours down to the process's own. */
static int has_single_nspid(pid_t pid)
{
    CLEANUP(freep) char *path = xasprintf("/proc/%d/status", pid), *line = NULL;
    FILE *status = fopen(path, "re");
    size_t size = 0;
    int single = -1;

    while (status && single < 0 && getline(&line, &size, status) > 0)
        if (strncmp(line, "NSpid:", strlen("NSpid:")) == 0)
            single = strchr(line, '\t') == strrchr(line, '\t');
    if (status)
        fclose(status);
    return single;
}

const char *peer_check_pid_namespace(pid_t sender)
{
    int same = sender > 0 ? compare_namespace_links(sender) : 0;

    if (same < 0)
        same = has_single_nspid(sender);
    if (same < 0)
        return "procd cannot tell which pid namespace the caller's pids belong to, because the "
               "caller has exited or is hidden in /proc";
    return same ? NULL
                : "the caller is in a different pid namespace from procd, so its pids would name "
                  "other processes";
}
