/*
 * Starts a program that is in its family from its first instruction.
 *
 * Parent and child share a socket pair. The child waits there for the result of its registration.
 * Its end is close-on-exec, so the parent then reads either the end of input or a report of
 * failure.
 */
#include "client/client.h"
#include "client/request.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define EXIT_NOT_REGISTERED 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
/* Above the numbers that a setup function is likely to dup2() onto. */
#define CHILD_FD_MIN 64

struct spawn {
    LIST_ENTRY(spawn) link;
    procd_client *client;
    struct reply *reply;
    pid_t pid;
    int fd;
    int64_t due_nsec;
    /* These two are in use only once the child has been told to go on. */
    struct source source;
    struct timer deadline;
};

struct report {
    int error;
    int in_setup;
};

/* The application may have threads: up to exec, only async-signal-safe calls. */

static void child_drop_handlers(void)
{
    struct sigaction action;

    for (int number = 1; number < NSIG; number++)
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN &&
            action.sa_handler != SIG_DFL)
            (void)signal(number, SIG_DFL);
}

/* Copies here would hide the parent's death from the daemon and from other waiting children. */
static void child_close_descriptors(const procd_client *client)
{
    const struct spawn *spawn;

    close(client->epoll_fd);
    if (client->calls.channel.fd >= 0)
        close(client->calls.channel.fd);
    procd_watches_close_in_child(client);
    LIST_FOREACH (spawn, &client->spawns, link)
        close(spawn->fd);
}

static _Noreturn void child_run(const procd_spawn_options *options, int fd)
{
    struct report report = {.in_setup = true};
    bool registered = false;
    sigset_t none;

    int moved = fcntl(fd, F_DUPFD_CLOEXEC, CHILD_FD_MIN);
    if (moved >= 0) {
        close(fd);
        fd = moved;
    }
    child_drop_handlers();
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (TEMP_FAILURE_RETRY(read(fd, &registered, sizeof(registered))) <= 0 || !registered)
        _exit(EXIT_NOT_REGISTERED);

    report.error = options->setup ? -options->setup(options->setup_data) : 0;
    if (report.error <= 0) {
        execvpe(options->argv[0], (char *const *)options->argv,
                options->envp ? (char *const *)options->envp : environ);
        report = (struct report){.error = errno};
    }
    send(fd, &report, sizeof(report), MSG_NOSIGNAL);
    _exit(report.error == ENOENT && !report.in_setup ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static void spawn_end(struct spawn *spawn)
{
    procd_client *client = spawn->client;

    procd_timers_disarm(&client->timers, &spawn->deadline);
    procd_source_remove(client->epoll_fd, spawn->fd);
    spawn->reply->visible.pid = spawn->pid;
    procd_client_deliver(client, spawn->reply);
    LIST_REMOVE(spawn, link);
    free(spawn);
}

/* Ends the spawn, and returns true, if the child has reached exec or given up. */
static bool spawn_collect(struct spawn *spawn)
{
    struct report report;
    ssize_t got = recv(spawn->fd, &report, sizeof(report), MSG_DONTWAIT);

    if (got < 0 && errno == EAGAIN)
        return false;
    if (got == sizeof(report))
        procd_reply_fail(spawn->reply, FAILURE_CANNOT_EXECUTE, report.error,
                         report.in_setup ? "its setup failed" : NULL);
    else if (got != 0)
        procd_reply_fail(spawn->reply, FAILURE_CANNOT_EXECUTE, ESRCH, "the child died");
    spawn_end(spawn);
    return true;
}

static void spawn_read(void *context)
{
    spawn_collect(context);
}

/* The child has gone on. The daemon kills it, since the application may have reaped its pid. */
static void spawn_give_up(struct spawn *spawn, enum failure failure)
{
    if (spawn_collect(spawn))
        return;
    procd_calls_add_cleanup(spawn->client, procd_request_kill(spawn->reply->visible.id));
    procd_reply_fail(spawn->reply, failure, 0, "the child has not reached exec");
    spawn->reply->error.in_doubt = true;
    spawn_end(spawn);
}

static void spawn_expire(void *context)
{
    spawn_give_up(context, FAILURE_TIMEOUT);
}

void procd_spawn_registered(struct spawn *spawn)
{
    procd_client *client = spawn->client;
    struct reply *reply = spawn->reply;

    /* Better never to start the program than to start it and kill it at once. */
    if (!reply->visible.error && procd_clock_nsec() >= spawn->due_nsec)
        procd_reply_fail(reply, FAILURE_TIMEOUT, 0, "the registration was seen too late");
    if (!reply->visible.error && procd_source_add(&spawn->source, client->epoll_fd, spawn->fd) < 0)
        procd_reply_fail(reply, FAILURE_OUT_OF_MEMORY, 0, NULL);

    bool go = !reply->visible.error;
    if (send(spawn->fd, &go, sizeof(go), MSG_NOSIGNAL | MSG_DONTWAIT) < 0 && go)
        procd_reply_fail(reply, FAILURE_CANNOT_EXECUTE, ESRCH, "the child died");

    if (reply->visible.error)
        spawn_end(spawn);
    else
        procd_timers_arm(&client->timers, &spawn->deadline, spawn->due_nsec);
}

void procd_spawns_cancel(procd_client *client)
{
    while (!LIST_EMPTY(&client->spawns))
        spawn_give_up(LIST_FIRST(&client->spawns), FAILURE_CANCELLED);
}

static int spawn_fork(struct spawn *spawn, const procd_spawn_options *options)
{
    sigset_t all;
    sigset_t saved;
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return -errno;

    /* Until the child has dropped them, none of the application's handlers may run there. */
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &saved);
    spawn->pid = fork();
    int r = spawn->pid < 0 ? -errno : 0;
    if (spawn->pid == 0) {
        close(pair[0]);
        child_close_descriptors(spawn->client);
        child_run(options, pair[1]);
    }
    sigprocmask(SIG_SETMASK, &saved, NULL);

    close(pair[1]);
    if (r < 0)
        close(pair[0]);
    spawn->fd = pair[0];
    return r;
}

int procd_spawn(procd_client *client, const procd_spawn_options *options, int timeout_ms,
                procd_callback *callback, void *userdata, pid_t *ret_pid)
{
    if (!options || !procd_options_fit(options, sizeof(*options)) || !options->argv ||
        !options->argv[0])
        return -EINVAL;

    int r = procd_calls_admit(client, timeout_ms);
    if (r < 0)
        return r;

    struct spawn *spawn = malloc(sizeof(*spawn));
    if (!spawn)
        return -ENOMEM;
    *spawn = (struct spawn){
        .client = client,
        .reply = procd_reply_new(callback, userdata),
        .due_nsec = procd_clock_after(timeout_ms),
        .source = {spawn_read, spawn},
        .deadline = {.fire = spawn_expire, .context = spawn},
    };
    r = spawn->reply ? spawn_fork(spawn, options) : -ENOMEM;
    if (r < 0) {
        procd_reply_unref((procd_reply *)spawn->reply);
        free(spawn);
        return r;
    }
    LIST_INSERT_HEAD(&client->spawns, spawn, link);
    if (ret_pid)
        *ret_pid = spawn->pid;

    procd_request *request = procd_request_register(spawn->pid, options->family);
    /* Unlike just any pid, a waiting child is still the same process when the daemon is back. */
    if (request)
        request->repeatable = true;
    procd_calls_add(client, request, spawn->reply, spawn->due_nsec, spawn);
    return 0;
}
