#include "strays.h"

#include <poll.h>
#include <unistd.h>

#define SWEEP_USEC (5 * USEC_PER_SEC)
#define SWEEP_PAUSE_MSEC 2

/*
 * Kills those that are procctl's own children, whose pids cannot be reused before it reaps them.
 * Returns how many descendants there are.
 */
static int64_t kill_adopted(const procd_reply *reply, const struct private_daemon *daemon)
{
    int64_t count = 0;

    for (size_t i = 0; i < reply->n_processes; i++) {
        pid_t pid = (pid_t)reply->processes[i]->pid;

        if (pid == getpid() || pid == daemon->pid)
            continue;
        if (is_my_child(P_PID, pid))
            kill(pid, SIGKILL);
        count++;
    }
    return count;
}

/* Each round kills one generation, whose children then become procctl's. */
static void sweep(struct child *child, struct session *session, struct private_daemon *daemon,
                  int64_t deadline)
{
    procd_register_options options = {sizeof(options), .flags = PROCD_REGISTER_NO_CGROUP};
    AUTO_REPLY const procd_reply *self = NULL;
    int64_t count = 1;

    if (session_call(session, procd_request_register(getpid(), &options), &self) != STATUS_OK)
        return;
    while (count > 0 && msec_until(deadline) > 0) {
        AUTO_REPLY const procd_reply *reply = NULL;

        if (session_call(session, procd_request_list_processes(self->id), &reply) != STATUS_OK)
            break;
        count = kill_adopted(reply, daemon);
        poll(NULL, 0, SWEEP_PAUSE_MSEC);
        child_reap(child, daemon);
    }
}

/* procctl does not read /proc, so it has a daemon list its descendants. */
void strays_kill(struct child *child, struct session *session)
{
    int64_t deadline = 0;
    struct private_daemon daemon = {0};
    int status = STATUS_OK;

    while (child->adopts && child_reap(child, &daemon)) {
        if (status != STATUS_OK || (deadline && msec_until(deadline) == 0)) {
            complain("some processes that the command left behind could not be killed");
            break;
        }
        status = private_daemon_start(&daemon, session);
        /* On a busy node, the start alone could use the time up. */
        if (!deadline)
            deadline = monotonic_usec() + SWEEP_USEC;
        if (status == STATUS_OK)
            sweep(child, session, &daemon, deadline);
        private_daemon_stop(&daemon);
    }
}
