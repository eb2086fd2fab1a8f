/* A node under load: the daemon, a registered job in each slot, and starters for some of them. */
#include "bench.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    GATE_FD = 3,
    SAMPLES_LEAST = 3
};

static const struct job_times untimed;

static void byte_await(int fd, const char *what)
{
    char byte = 0;
    must(read(fd, &byte, 1), what);
    if (byte == 0)
        fail("%s failed", what);
}

static void byte_send(int fd)
{
    must(write(fd, "\n", 1), "write");
}

/* As in HTCondor, the child itself registers before it execs, over its parent's connection. */
static void job_register(struct node *node, const char *marker, const struct job_times *times)
{
    if (times->empty) {
        /* The first trip takes the page faults of a new process, for both that follow. */
        pipe_plain_command(&node->bare_client, PIPE_SNAPSHOT);
        samples_add(times->empty, pipe_plain_command(&node->bare_client, PIPE_SNAPSHOT));
    }
    samples_add(times->registration, pipe_register(&node->client, getpid(), getppid()));
    pipe_track_environment(&node->client, getpid(), marker);
}

struct job job_fork(struct node *node, int processes, int gate_fd, const struct job_times *times,
                    bool registered)
{
    int alive[2];
    must(pipe2(alive, O_CLOEXEC), "pipe");
    int started[2];
    must(pipe2(started, O_CLOEXEC), "pipe");
    pid_t root = must(fork(), "fork");
    if (root == 0) {
        char marker[72];
        char count[16];
        snprintf(marker, sizeof(marker), "_CONDOR_ANCESTOR_%d=%d:%ld:%u", getppid(), getpid(),
                 (long)time(NULL), (unsigned)(uint64_t)now_usec());
        snprintf(count, sizeof(count), "%d", processes);
        must(setsid(), "setsid");
        if (registered)
            job_register(node, marker, times ? times : &untimed);
        must(dup2(node->lifeline[0], STDIN_FILENO), "dup2");
        must(dup2(alive[1], STDOUT_FILENO), "dup2");
        if (gate_fd >= 0)
            must(dup2(gate_fd, GATE_FD), "dup2");
        else
            close(GATE_FD);
        const char *program = node->options->job_program;
        must(execle(program, "job", count, NULL, (char *[]){marker, NULL}), program);
    }
    close(alive[1]);
    close(started[1]);
    must(read(started[0], &(char){0}, 1), "waiting for an exec");
    close(started[0]);
    return (struct job){.root = root, .alive_fd = alive[0]};
}

void job_await_ready(const struct job *job)
{
    byte_await(job->alive_fd, "starting a job");
}

void job_await_dead(const struct job *job)
{
    must(read(job->alive_fd, &(char){0}, 1), "waiting for a job's end");
}

void job_reap(struct job *job)
{
    close(job->alive_fd);
    while (waitpid(-job->root, NULL, 0) > 0)
        continue;
}

struct job job_start(struct node *node, int processes, const struct job_times *times)
{
    struct job job = job_fork(node, processes, -1, times, true);
    job_await_ready(&job);
    return job;
}

void job_end(struct node *node, struct job *job, const struct job_times *times)
{
    times = times ? times : &untimed;
    double start = now_usec();
    double reply = pipe_family_command(&node->client, PIPE_KILL, job->root);
    job_await_dead(job);
    samples_add(times->kill_dead, now_usec() - start);
    samples_add(times->kill_reply, reply);
    job_reap(job);
    pipe_get_usage(&node->client, job->root, NULL);
    pipe_family_command(&node->client, PIPE_UNREGISTER, job->root);
}

/* Reports once when its job is registered and once when that is whole; then awaits turnovers. */
static _Noreturn void starter_run(struct node *node, const int gate[2], int report_fd)
{
    close(gate[1]);
    close(node->lifeline[1]);
    /* As in HTCondor. Where the kernel shares the processors out by session, it matters. */
    must(setsid(), "setsid");
    must(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");
    pipe_client_deinit(&node->client);
    pipe_client_init(&node->client, node->address);
    int processes = node->options->slot_processes;
    struct job job = job_fork(node, processes, gate[0], NULL, true);
    byte_send(report_fd);
    job_await_ready(&job);
    byte_send(report_fd);
    node->client.waits = node->turnover->waits;
    for (;;) {
        pthread_barrier_wait(&node->turnover->barrier);
        job_end(node, &job, NULL);
        job = job_start(node, processes, NULL);
        pthread_barrier_wait(&node->turnover->barrier);
    }
}

void node_turn_over(struct node *node)
{
    pthread_barrier_wait(&node->turnover->barrier);
    pthread_barrier_wait(&node->turnover->barrier);
}

static void turnover_init(struct node *node)
{
    pthread_barrierattr_t attributes;
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    node->turnover = shared_new(sizeof(*node->turnover));
    node->turnover->waits = samples_new();
    pthread_barrier_init(&node->turnover->barrier, &attributes, (unsigned)node->n_starters + 1);
    pthread_barrierattr_destroy(&attributes);
}

/*
 * Every root is registered before any forks: the stock daemon reads the whole node for each
 * registration, and would take minutes to fill a large one otherwise.
 */
static void node_fill(struct node *node)
{
    const struct options *options = node->options;
    int gate[2];
    int reports[2];
    must(pipe2(gate, O_CLOEXEC), "pipe");
    must(pipe2(reports, O_CLOEXEC), "pipe");
    for (int i = 0; i < node->n_starters; i++) {
        node->starters[i] = helper_fork();
        if (node->starters[i] == 0)
            starter_run(node, gate, reports[1]);
        byte_await(reports[0], "a starter");
    }
    int n_jobs = options->slots - node->n_starters;
    struct job *jobs = array_new(n_jobs, sizeof(*jobs));
    for (int i = 0; i < n_jobs; i++)
        jobs[i] = job_fork(node, options->slot_processes, gate[0], NULL, true);
    close(gate[0]);
    close(gate[1]);
    for (int i = 0; i < node->n_starters; i++)
        byte_await(reports[0], "a starter");
    for (int i = 0; i < n_jobs; i++) {
        job_await_ready(&jobs[i]);
        close(jobs[i].alive_fd);
    }
    free(jobs);
    close(reports[0]);
    close(reports[1]);
}

static void sandbox_write(const struct node *node, const char *name, const char *text)
{
    char path[PATH_MAX];
    path_format(path, "%s/%s", node->options->folder, name);
    FILE *file = fopen(path, "we");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0)
        fail("cannot write %s", path);
}

static _Noreturn void named_starter_run(struct node *node, int report_fd)
{
    close(node->lifeline[1]);
    must(prctl(PR_SET_NAME, "condor_starter"), "prctl");
    must(chdir(node->options->folder), "chdir");
    pipe_register(&node->client, getpid(), getppid());
    job_start(node, node->options->slot_processes, NULL);
    byte_send(report_fd);
    must(read(node->lifeline[0], &(char){0}, 1), "read");
    _exit(0);
}

/* Only behind a starter is a family a job, with a command, requests and a series. */
static void node_fill_with_jobs(struct node *node)
{
    int reports[2];
    must(pipe2(reports, O_CLOEXEC), "pipe");
    sandbox_write(node, ".job.ad",
                  "ClusterId = 4711\nProcId = 0\nOwner = \"alice\"\nRequestCpus = 1\n"
                  "Cmd = \"/home/alice/analysis/run.sh\"\nArgs = \"--events 1000 input.root\"\n");
    sandbox_write(node, ".machine.ad", "Name = \"slot1_1@node\"\nMemory = 2048\n");
    for (int i = 0; i < node->options->slots; i++) {
        if (helper_fork() == 0)
            named_starter_run(node, reports[1]);
        byte_await(reports[0], "a starter");
    }
    close(reports[0]);
    close(reports[1]);
}

void node_init(struct node *node, const struct options *options)
{
    *node = (struct node){.options = options};
    node->n_starters = options->starters < options->slots ? options->starters : options->slots;
    node->starters = array_new(node->n_starters, sizeof(pid_t));
    path_format(node->address, "%s/procd_pipe", options->folder);
    path_format(node->socket_path, "%s.sock", node->address);
    path_format(node->bare_address, "%s/bare_pipe", options->folder);
    must(prctl(PR_SET_CHILD_SUBREAPER, 1), "prctl");

    node->bare_server = bare_server_start(node->bare_address);
    pipe_client_init(&node->bare_client, node->bare_address);
    node->daemon = daemon_start(options, node->address);
    pipe_client_init(&node->client, node->address);
    must(pipe2(node->lifeline, O_CLOEXEC), "pipe");
    turnover_init(node);
    (options->sandboxes ? node_fill_with_jobs : node_fill)(node);

    int tracked;
    int expected = options->slots * options->slot_processes;
    pipe_plain_command(&node->client, PIPE_SNAPSHOT);
    pipe_get_usage(&node->client, 0, &tracked);
    if (tracked < expected)
        fail("the daemon tracks %d processes of %d", tracked, expected);
}

void node_deinit(struct node *node)
{
    daemon_quit(node->daemon, &node->client);
    helper_stop(node->bare_server);
    for (int i = 0; i < node->n_starters; i++)
        helper_stop(node->starters[i]);
    free(node->starters);
    close(node->lifeline[1]);
    while (wait(NULL) > 0)
        continue;
}

bool node_wants_sample(const struct node *node, double start, int count, int most)
{
    return count < SAMPLES_LEAST ||
           (count < most && now_usec() - start < node->options->seconds * 1e6);
}
