/* What HTCondor's daemons wait for. These work with any daemon that has the stock protocol. */
#include "bench.h"

#include <sys/param.h>

enum {
    CYCLES_MOST = 10000,
    USAGES_MOST = 5000,
    TURNOVERS_MOST = 10,
    STARTS_MOST = 30,
    DUMPS_MOST = 20,
    BIG_KILLS = 3,
    SMALL_FAMILY = 3,
    SETTLE_USEC = 200000,
    /* Longer than procd stays in a hurry, so that each turnover finds it as on a quiet node. */
    CALM_USEC = 1200000,
};

static void count_check(int found, int expected)
{
    if (found != expected)
        fail("the daemon reports %d processes in a family of %d", found, expected);
}

void measure_cycle(struct node *node)
{
    struct job_times times = {samples_new(), samples_new(), samples_new(), samples_new()};
    /* The first look at the processes that fill the node does not belong to these jobs. */
    sleep_usec(MIN(2 * CALM_USEC, node->options->seconds * 1e6));
    double cpu = daemon_cpu_usec(node->daemon);
    int count = 0;
    node->client.waits = samples_new();
    for (double start = now_usec(); node_wants_sample(node, start, count, CYCLES_MOST); count++) {
        struct job job = job_start(node, node->options->job_processes, &times);
        job_end(node, &job, &times);
    }
    /* Work that the daemon put off belongs to these jobs. */
    sleep_usec(SETTLE_USEC);
    value_print("job_cpu", (daemon_cpu_usec(node->daemon) - cpu) / count);
    samples_finish(node->client.waits, "calls");
    node->client.waits = NULL;
    samples_finish(times.empty, "empty");
    samples_finish(times.registration, "register");
    samples_finish(times.kill_reply, "kill");
    samples_finish(times.kill_dead, "kill_dead");
}

void measure_usage(struct node *node)
{
    struct samples *waits = samples_new();
    struct job job = job_start(node, SMALL_FAMILY, NULL);
    pipe_plain_command(&node->client, PIPE_SNAPSHOT);
    double start = now_usec();
    for (int count = 0; node_wants_sample(node, start, count, USAGES_MOST); count++) {
        int processes;
        samples_add(waits, pipe_get_usage(&node->client, job.root, &processes));
        count_check(processes, SMALL_FAMILY);
    }
    job_end(node, &job, NULL);
    samples_finish(waits, "usage");
}

void measure_turnover(struct node *node)
{
    struct samples *whole = samples_new();
    double budget = node->options->seconds * 1e6;
    double spent = 0;
    do {
        sleep_usec(MIN(CALM_USEC, budget));
        double start = now_usec();
        node_turn_over(node);
        double taken = now_usec() - start;
        samples_add(whole, taken);
        spent += taken;
    } while (whole->count < TURNOVERS_MOST && spent < budget);
    samples_finish(node->turnover->waits, "turnover");
    samples_finish(whole, "turnover_whole");
}

static void big_dump(struct node *node, const struct job *job, struct prober probers[2])
{
    struct samples *dumps = samples_new();
    for (int i = 0; i < 2; i++)
        prober_record(&probers[i], true);
    double start = now_usec();
    for (int count = 0; node_wants_sample(node, start, count, DUMPS_MOST); count++) {
        int processes;
        samples_add(dumps, pipe_dump(&node->client, job->root, &processes));
        count_check(processes, node->options->big_processes);
    }
    for (int i = 0; i < 2; i++)
        prober_record(&probers[i], false);
    samples_finish(dumps, "big_dump");
}

static struct job big_start(struct node *node)
{
    struct job job = job_start(node, node->options->big_processes, NULL);
    pipe_plain_command(&node->client, PIPE_SNAPSHOT);
    sleep_usec(SETTLE_USEC);
    return job;
}

/* The second prober asks the bare server: its waits are for a processor, not for the daemon. */
void measure_big(struct node *node)
{
    struct job small = job_start(node, SMALL_FAMILY, NULL);
    struct job big = big_start(node);
    struct prober probers[] = {prober_start(node, small.root), prober_start(node, 0)};
    big_dump(node, &big, probers);
    prober_finish(&probers[0], "beside_dump");
    prober_finish(&probers[1], "beside_dump_empty");

    struct job_times times = {.kill_reply = samples_new(), .kill_dead = samples_new()};
    probers[0] = prober_start(node, small.root);
    probers[1] = prober_start(node, 0);
    for (int round = 0; round < BIG_KILLS; round++) {
        if (round > 0)
            big = big_start(node);
        for (int i = 0; i < 2; i++)
            prober_record(&probers[i], true);
        job_end(node, &big, &times);
        for (int i = 0; i < 2; i++)
            prober_record(&probers[i], false);
    }
    prober_finish(&probers[0], "beside_kill");
    prober_finish(&probers[1], "beside_kill_empty");
    samples_finish(times.kill_reply, "big_kill");
    samples_finish(times.kill_dead, "big_kill_dead");
    job_end(node, &small, NULL);
}

/* The families go with the first daemon, so this comes last. Their processes stay. */
void measure_startup(struct node *node)
{
    struct samples *waits = samples_new();
    double start = now_usec();
    for (int count = 0; node_wants_sample(node, start, count, STARTS_MOST); count++) {
        daemon_quit(node->daemon, &node->client);
        double began = now_usec();
        node->daemon = daemon_start(node->options, node->address);
        samples_add(waits, now_usec() - began);
        pipe_client_init(&node->client, node->address);
    }
    samples_finish(waits, "startup");
}
