/* The simulator: the daemon's real jobs/, track/, model/ and store/ on a seeded model of Linux. */
#pragma once

#include "procd/driver/events.h"
#include "procd/driver/queue-format.h"
#include "procd/jobs/jobs.h"
#include "procd/model/mark.h"

#define MAX_THREADS 4
#define TICK_USEC (10 * MSEC)
#define USERS 3
#define FIRST_USER 1000

typedef struct Job Job;
typedef struct Proc Proc;

/* A process as the kernel has it. It stays allocated until the end of the run. */
struct Proc {
    pid_t pid;
    uint32_t inode;
    uid_t uid;
    /* Its place in sim.procs. */
    size_t index;
    enum {
        PROC_RUNNING,
        PROC_STOPPED,
        PROC_ZOMBIE,
        PROC_REAPED,
    } state;
    Proc *parent, *children, *prev, *next;
    int64_t born, died;
    /* The CPU time of its living threads, of all of its threads, and of its reaped children. */
    int64_t thread_cpu[MAX_THREADS], cpu, reaped_cpu;
    /* Thread ids; 0 where there is none. The first is the main thread's. */
    pid_t threads[MAX_THREADS];
    int exit_status;
    struct rlimit limits[N_MARK_LIMITS];
    bool stop_pending, kill_pending, ignores_children;
    /* Until these times it does nothing, and reading its stat or its environment hangs. */
    int64_t busy_until, stuck_until;
    /* The innermost job that it descends from; NULL for a bystander. */
    Job *job;
    /* It waits for its registration, or does only what the clients make it do. */
    bool held;
    /* It is the parent of one slot's job, and ends after it. */
    bool is_starter;
    /* It was orphaned where procd makes no promise to find it. */
    bool may_escape;
};

/* A family as its client knows it. */
struct Job {
    Job *parent, *slot, *next;
    Proc *root;
    int64_t id;
    Origin origin;
    /* A parent learns its child's pid only after the fork has been announced, and may be slow. */
    int64_t registers_at;
    bool registered, released, has_rule, by_login;
    char marker[24];
    /* Its client has the adapter, and has given it this mark. */
    uint64_t queue_mark;
    /* Bit 0 is root, and the rest are users. */
    unsigned kills_asked, kills_acknowledged;
    bool ever_suspended;
    /* Of SIGUSR1; the second counts those that have reached its root. */
    int signals_asked, signals_received;
    /* None has reached its root since the last was asked for. Those that wait may be merged. */
    bool signal_due, signalled_whole;
    /* The daemon was not woken for its registration, and may miss the first deaths. */
    bool registered_silently;
    /* A descendant has had its root's pid and mark. A real adapter would tell the exit status. */
    bool has_namesake;
    enum {
        WANT_RUNNING,
        WANT_STOPPED,
        WANT_EITHER,
    } want;
    /* When it last had an answer to an order. */
    int64_t ordered_at;
    /* True totals, subjobs included; and the highest that procd has reported. */
    int64_t cpu, deaths, death_at, reported_cpu;
    /* Of a slot: its client has a request under way; a crash has lost what was acknowledged. */
    bool busy, forgotten;
};

typedef struct {
    uint64_t seed, random;
    bool verbose;
    int64_t now;

    /* What kind of node it is. */
    bool events, exit_records, old_records, lists_children, state_in_memory, marks, adapter;
    /* A few records of the adapter's are as much of a backlog as thousands would be. */
    bool falls_behind;
    /* Events are never lost, and the daemon never crashes. */
    bool lossless;
    /* Processes do not act by themselves, as in the run that measures. */
    bool still;
    pid_t pid_max, last_pid;
    int64_t forks;

    /* Each fault lasts until this time. */
    struct {
        int64_t daemon_stopped, events_lost, opens_fail, reads_slow, workers_die, disk_full,
            saves_fail;
    } until;
    /* When the last fault ends. */
    int64_t calm_at;
    /* Something was acknowledged while the daemon said that it could not save. */
    bool unsaved;
    /* This daemon has said that it must try a signal again. One for a whole family is not saved. */
    bool signal_postponed;

    /* NULL while there is no daemon. One that has crashed runs on, with no effect, to the end of
     * its handler. */
    Service *service;
    bool crashed;
    /* It crashes, or is stopped for a while, at this many more system calls, unless that is 0. */
    int calls_to_crash, calls_to_stop;
    int64_t system_calls, crashes, steps, requests, signals;

    Proc *init, *master, *daemon;
    /* Proc *: all that have not been reaped. */
    Buffer procs;
    Job *jobs;
} Sim;

extern Sim sim;

/* node.c */

void simulate(uint64_t seed);
/* Prints the work for each request on a node of that size. */
void simulate_slots(int slots);
/* For the fuzzer: whatever the records say, they may harm nothing but four processes of a job. */
void simulate_records(const QueueRecord *records, size_t count);
/* For moments at which chance alone would seldom put that fault. */
void maybe_fail_opens(void);
void stop_daemon(void);
/* From 0 to count - 1. */
int64_t roll(int64_t count);
#define ONE_IN(count) (roll(count) == 0)
void trace(const char *format, ...) PRINTF(1);
_Noreturn void fail(const char *format, ...) PRINTF(1);
/* Memory that lasts to the end of the run. */
void *run_alloc(size_t size);

/* loop.c: the clock, timers, workers and the state file. */

/* Calls the function after the delay, whether or not there is a daemon. */
void schedule(int64_t delay, TimerHandler *handler, void *data);
/* Does what the kernel and the clients have due by now. */
void run_scheduled(void);
/* Runs one handler of the daemon, or lets time pass. */
void loop_step(void);
void loop_reset(void);
bool saving_fails(void);
/* For a worker's read: whether it would hang, in which case the work is tried again later. */
bool worker_would_hang(const Proc *proc);
bool worker_is_running(void);

/* kernel.c */

void kernel_boot(void);
Proc *kernel_find(pid_t pid);
/* NULL if no pid is free. */
Proc *kernel_fork(Proc *parent, Job *job, uid_t uid);
/* The same for one of root's that does nothing by itself. */
Proc *kernel_start_held(Proc *parent);
void kernel_exit(Proc *proc, int status);
void kernel_signal(Proc *proc, int signal);
/* One process does one thing. */
void kernel_act(void);
/* Marks it and its descendants as may_escape. */
void kernel_let_escape(Proc *proc);
int kernel_count_threads(const Proc *proc);

/* drivers.c */

/* Takes time, in which anything can happen. */
void system_call(void);
void queue_event(ProcEvent event);
void queue_record(ExitRecord record);
void note_exit(const Proc *proc);
int count_open_handles(void);

/* queue.c */

/* These return whether the daemon is told of the record. */
bool adapter_append(QueueRecord record);
bool adapter_append_as_is(QueueRecord record);
int64_t adapter_count_records(void);
int64_t adapter_count_done(void);
void adapter_check_deadline(void);
void adapter_lose_daemon(void);
void adapter_reset(void);

/* clients.c */

void clients_act(void);
/* Makes the requests that need no daemon. */
void clients_use_adapter(void);
/* A daemon has started: the requests that have had no answer are sent again. */
void clients_repeat(void);
void clients_check_deadlines(void);
void clients_reset(void);
/* Runs that many slots through a job's life, and prints the work for each request. */
void clients_measure(int slots, int processes);

/* checks.c */

bool job_contains(const Job *outer, const Job *job);
void check_signal(const Proc *proc, int signal);
void check_usage(Job *job, const Family *family, int64_t asked_at, int64_t least_cpu);
/* The CPU time that a usage request which begins now has to show. */
int64_t least_cpu(const Job *job);
void check_orders(void);
