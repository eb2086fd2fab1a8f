/* What the daemon costs the node: memory, and CPU while nothing happens or while jobs fork. */
#include "bench.h"

#include <sys/param.h>
#include <unistd.h>

enum {
    FORKERS = 2,
    /* Until the daemon has looked up the names of the families that fill the node. */
    SETTLE_USEC = 5000000
};

void measure_memory(struct node *node)
{
    double server;
    double helpers;
    daemon_memory(node->daemon, &server, &helpers);
    value_print("memory", server + helpers);
    value_print("helper_memory", helpers);
}

static void settle(const struct node *node)
{
    sleep_usec(MIN(SETTLE_USEC, node->options->seconds * 1e6));
}

void measure_idle(struct node *node)
{
    settle(node);
    double cpu = daemon_cpu_usec(node->daemon);
    double start = now_usec();
    sleep_usec(node->options->seconds * 1e6);
    value_print("idle_cpu", 100 * (daemon_cpu_usec(node->daemon) - cpu) / (now_usec() - start));
}

/* The kernel reports it like any fork. With fork itself, two slow cores cannot keep the pace. */
static pid_t child_start(void)
{
    pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
    if (child == 0)
        _exit(0);
    return must(child, "vfork");
}

/* A family whose root forks at an even pace, and waits for each child. */
static pid_t forker_start(struct node *node, int forks, double interval)
{
    pid_t pid = helper_fork();
    if (pid != 0)
        return pid;
    struct pipe_client client;
    pipe_client_init(&client, node->address);
    pipe_register(&client, getpid(), getppid());
    double start = now_usec();
    for (int i = 1; i <= forks; i++) {
        helper_wait(child_start());
        sleep_usec(start + i * interval - now_usec());
    }
    _exit(0);
}

void measure_forks(struct node *node)
{
    const struct options *options = node->options;
    int forks = (int)(options->fork_rate * options->seconds / FORKERS);
    pid_t forkers[FORKERS];
    settle(node);
    int64_t lost = native_events_lost(node);
    double cpu = daemon_cpu_usec(node->daemon);
    double start = now_usec();
    for (int i = 0; i < FORKERS; i++)
        forkers[i] = forker_start(node, forks, 1e6 * FORKERS / options->fork_rate);
    for (int i = 0; i < FORKERS; i++)
        helper_wait(forkers[i]);
    double elapsed = now_usec() - start;
    /* To answer, the daemon must first work off the events that are still queued. */
    for (int i = 0; i < FORKERS; i++)
        pipe_family_command(&node->client, PIPE_UNREGISTER, forkers[i]);
    value_print("forks_cpu", 100 * (daemon_cpu_usec(node->daemon) - cpu) / elapsed);
    value_print("forks_rate", 1e6 * forks * FORKERS / elapsed);
    value_print("forks_lost", (double)(native_events_lost(node) - lost));
}
