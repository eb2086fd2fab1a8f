/*
 * The benchmark's driver. It plays an HTCondor master with its starters: it starts one daemon,
 * fills a node with jobs, and prints raw samples for report.py to judge.
 *
 * Every failure is fatal, in whichever process. Jobs exit when the driver does.
 */
#ifndef BENCH_H
#define BENCH_H

#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include <procd/procd.h>

/* support.c */

enum {
    SAMPLES_MAX = 200000
};

/* Lives in shared memory, so that forked processes can add to it. */
struct samples {
    atomic_size_t count;
    double values[SAMPLES_MAX];
};

void support_init(void);
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Passes on a result, unless it is negative: then it fails with errno. */
int must(long result, const char *what);
double now_usec(void);
void sleep_usec(double usec);
void *shared_new(size_t size);
void *array_new(int count, size_t size);
/* The child dies with its parent. */
pid_t helper_fork(void);
void helper_wait(pid_t pid);
void helper_stop(pid_t pid);
void path_format(char path[PATH_MAX], const char *format, ...)
    __attribute__((format(printf, 2, 3)));

struct samples *samples_new(void);
/* Accepts NULL. */
void samples_add(struct samples *samples, double value);
/* Prints one line, "NAME VALUE...", and frees the samples. */
void samples_finish(struct samples *samples, const char *name);
void value_print(const char *name, double value);

/* pipes.c: HTCondor's side of the stock protocol, in the dialect of 23.0 and later */

enum pipe_command {
    PIPE_REGISTER = 0,
    PIPE_TRACK_ENVIRONMENT = 1,
    PIPE_KILL = 8,
    PIPE_GET_USAGE = 9,
    PIPE_UNREGISTER = 10,
    PIPE_SNAPSHOT = 11,
    PIPE_DUMP = 12,
    PIPE_QUIT = 13,
};

struct pipe_client {
    int request_fd;
    int watchdog_fd;
    pid_t pid;
    char reply_path[PATH_MAX];
    struct samples *waits; /* if set, gets the time of every request */
};

void pipe_client_init(struct pipe_client *client, const char *address);
void pipe_client_deinit(struct pipe_client *client);
/* These return the microseconds that the client waited. */
double pipe_register(struct pipe_client *client, pid_t root, pid_t watcher);
double pipe_track_environment(struct pipe_client *client, pid_t family, const char *marker);
double pipe_family_command(struct pipe_client *client, enum pipe_command command, pid_t family);
double pipe_plain_command(struct pipe_client *client, enum pipe_command command);
double pipe_get_usage(struct pipe_client *client, pid_t family, int *ret_processes);
double pipe_dump(struct pipe_client *client, pid_t family, int *ret_processes);
/* Starts a server that answers pipe_plain_command() and does nothing else. */
pid_t bare_server_start(const char *address);

/* daemon.c */

struct options {
    const char *procd;
    const char *procctl;
    const char *job_program;
    const char *folder; /* for the address */
    const char *log;
    const char *cgroups[16];
    int n_cgroups;
    int slots;
    int slot_processes;
    int job_processes;
    int starters;
    int placed_families;
    int big_processes;
    int fork_rate;
    int glideins;
    int sandboxes;  /* whether each job has a starter with its name and its ads */
    double seconds; /* for each measurement */
};

/* Returns once the start-up pipe has closed. */
pid_t daemon_start(const struct options *options, const char *address);
void daemon_quit(pid_t pid, struct pipe_client *client);
/* With its helpers, living and reaped. */
double daemon_cpu_usec(pid_t pid);
/* Proportional sizes: of the server, and of all its other processes. */
void daemon_memory(pid_t pid, double *ret_server, double *ret_helpers);

/* node.c */

struct job {
    pid_t root;
    int alive_fd; /* a byte once all its processes exist, and end of file once all are dead */
};

/* What a job's start and end took. Any member may be NULL. */
struct job_times {
    struct samples *empty;
    struct samples *registration;
    struct samples *kill_reply;
    struct samples *kill_dead;
};

struct turnover {
    pthread_barrier_t barrier;
    struct samples *waits;
};

struct node {
    const struct options *options;
    char address[PATH_MAX];
    char socket_path[PATH_MAX];
    char bare_address[PATH_MAX];
    pid_t daemon;
    pid_t bare_server;
    struct pipe_client client;
    struct pipe_client bare_client;
    int lifeline[2]; /* jobs exit when it closes */
    pid_t *starters;
    int n_starters;
    struct turnover *turnover;
};

void node_init(struct node *node, const struct options *options);
void node_deinit(struct node *node);
/* Has every starter end its job and start another, all at once. */
void node_turn_over(struct node *node);
/* Whether a measurement that began at start, and has count samples, should take another. */
bool node_wants_sample(const struct node *node, double start, int count, int most);

/* The job has a root alone until gate_fd, unless that is -1, reaches its end. */
struct job job_fork(struct node *node, int processes, int gate_fd, const struct job_times *times,
                    bool registered);
void job_await_ready(const struct job *job);
void job_await_dead(const struct job *job);
void job_reap(struct job *job);
/* The requests of a starter, for a job's start and for its end. times may be NULL. */
struct job job_start(struct node *node, int processes, const struct job_times *times);
void job_end(struct node *node, struct job *job, const struct job_times *times);

/* prober.c: another client, which asks once a millisecond while something else goes on */

enum {
    PROBER_PAUSED,
    PROBER_RECORDING,
    PROBER_ENDED
};

struct prober {
    pid_t pid;
    atomic_int *state;
    struct samples *waits;
};

/* Asks the daemon for the usage of family, or with family 0 asks the bare server. */
struct prober prober_start(const struct node *node, pid_t family);
void prober_record(struct prober *prober, bool on);
void prober_finish(struct prober *prober, const char *name);

/* measure_pipes.c */

void measure_cycle(struct node *node);
void measure_usage(struct node *node);
void measure_turnover(struct node *node);
void measure_big(struct node *node);
void measure_startup(struct node *node);

/* measure_cost.c */

void measure_memory(struct node *node);
void measure_idle(struct node *node);
void measure_forks(struct node *node);

/* measure_glideins.c */

void measure_glideins(struct node *node);

/* measure_native.c */

enum {
    NATIVE_TIMEOUT_MS = 60000
};

procd_client *native_client_new(const struct node *node);
/* Fails on an error. The caller unrefs the reply. */
const procd_reply *native_call(procd_client *client, procd_request *request);
void native_check(const procd_reply *reply);
int64_t native_events_lost(const struct node *node);
void measure_tracking(struct node *node);
void measure_native(struct node *node);
void measure_jobs(struct node *node);

/* measure_cgroup.c */

void cgroup_enter(const char *folder, pid_t pid);
void measure_cgroup(struct node *node);

#endif
