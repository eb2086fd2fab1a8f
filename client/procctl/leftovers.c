#include "leftovers.h"

#include <poll.h>
#include <unistd.h>

#define KILL_USEC (2 * USEC_PER_SEC)
#define ROUND_PAUSE_MSEC 2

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

/* Each round kills one generation, whose children then become procctl's. Returns how many live. */
static int64_t kill_generations(struct child *child, struct connection *connection,
                                struct private_daemon *daemon, int64_t deadline)
{
    procd_register_options options = {sizeof(options), .flags = PROCD_REGISTER_NO_CGROUP};
    AUTO_REPLY const procd_reply *self = NULL;
    int64_t count = 1;

    if (connection_call(connection, procd_request_register(getpid(), &options), &self) != STATUS_OK)
        return count;
    while (count > 0 && msec_until(deadline) > 0) {
        AUTO_REPLY const procd_reply *reply = NULL;

        if (connection_call(connection, procd_request_list_processes(self->id), &reply) !=
            STATUS_OK)
            break;
        count = kill_adopted(reply, daemon);
        poll(NULL, 0, ROUND_PAUSE_MSEC);
        child_reap(child, daemon);
    }
    return count;
}

/* procctl does not read /proc, so it has a daemon list its descendants. */
int64_t leftovers_kill(struct child *child, struct connection *connection)
{
    struct private_daemon daemon = {0};
    int64_t survivors = 0;

    if (!child->adopts || !child_reap(child, &daemon))
        return 0;
    if (private_daemon_start(&daemon, connection) == STATUS_OK)
        survivors = kill_generations(child, connection, &daemon, monotonic_usec() + KILL_USEC);
    else
        complain("some processes that the command left behind could not be killed");
    private_daemon_stop(&daemon);
    child_reap(child, &daemon);
    return survivors;
}
