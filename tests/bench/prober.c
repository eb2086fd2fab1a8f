/* A bystander: a client in a process of its own, whose waits show whether others hold it up. */
#include "bench.h"

#include <unistd.h>

enum {
    PROBE_INTERVAL_USEC = 1000
};

static _Noreturn void prober_run(const struct prober *prober, const struct node *node, pid_t family)
{
    struct pipe_client client;
    close(node->lifeline[1]);
    pipe_client_init(&client, family ? node->address : node->bare_address);
    while (*prober->state != PROBER_ENDED) {
        bool recording = *prober->state == PROBER_RECORDING;
        double wait = family ? pipe_get_usage(&client, family, NULL)
                             : pipe_plain_command(&client, PIPE_SNAPSHOT);
        /* A long wait also stands for the requests that fell due during it. */
        if (recording || *prober->state == PROBER_RECORDING)
            for (int due = 0; due <= (int)(wait / PROBE_INTERVAL_USEC); due++)
                samples_add(prober->waits, wait - due * PROBE_INTERVAL_USEC);
        sleep_usec(PROBE_INTERVAL_USEC - wait);
    }
    _exit(0);
}

struct prober prober_start(const struct node *node, pid_t family)
{
    struct prober prober = {.state = shared_new(sizeof(*prober.state)), .waits = samples_new()};
    pid_t pid = helper_fork();
    if (pid == 0)
        prober_run(&prober, node, family);
    prober.pid = pid;
    return prober;
}

void prober_record(struct prober *prober, bool on)
{
    /* What is probed may be over in less than one interval. */
    while (!on && prober->waits->count == 0)
        sleep_usec(PROBE_INTERVAL_USEC);
    *prober->state = on ? PROBER_RECORDING : PROBER_PAUSED;
}

void prober_finish(struct prober *prober, const char *name)
{
    *prober->state = PROBER_ENDED;
    helper_wait(prober->pid);
    samples_finish(prober->waits, name);
}
