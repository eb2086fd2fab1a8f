/* Runs one simulated node for each seed: starts the daemon, causes faults and crashes it. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "tests/sim/sim.h"

#define RUN_TIME (24 * SEC)
/* Faults come in the first part of each period, so that the rest shows procd's recovery. */
#define PERIOD (8 * SEC)
#define FAULTY_PART (1500 * MSEC)
#define PROCESSES_PER_SLOT 25

Sim sim;
static Buffer allocations;
static Settings settings = {.address = "pipe", .poll_interval = SEC, .snapshot_seconds = 60};
static Timer *tick;

/* SplitMix64 */
int64_t roll(int64_t count)
{
    uint64_t bits = sim.random += UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return (int64_t)((bits ^ bits >> 31) % (uint64_t)count);
}

__attribute__((format(printf, 1, 0))) static void print_line(const char *format, va_list arguments)
{
    printf("%10.6f ", (double)sim.now / SEC);
    vprintf(format, arguments);
    putchar('\n');
}

void trace(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    if (sim.verbose)
        print_line(format, arguments);
    va_end(arguments);
}

static void trace_processes(void)
{
    BUFFER_FOREACH (&sim.procs, Proc *, each) {
        const Proc *proc = *each;
        const Process *known = tracker_find(&sim.service->tracker, proc->pid);

        if (proc->job)
            trace("%d of job %d has used %lld; procd has it in family %d with %lld", proc->pid,
                  proc->job->root->pid, (long long)proc->cpu,
                  known && known->family ? known->family->root_pid : 0,
                  known ? (long long)cpu_total(known->cpu) : 0);
    }
}

void fail(const char *format, ...)
{
    va_list arguments;

    if (sim.service)
        trace_processes();
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
    printf("Seed %llu fails. To replay it: tests/sim/simulate --verbose --seed %llu\n",
           (unsigned long long)sim.seed, (unsigned long long)sim.seed);
    fflush(stdout);
    _Exit(EXIT_FAILURE);
}

void *run_alloc(size_t size)
{
    void *memory = xcalloc(size);

    BUFFER_PUSH(&allocations, memory);
    return memory;
}

static void on_tick(UNUSED void *data)
{
    static int good_ticks;

    timer_arm(tick, SERVICE_TICK);
    service_tick(sim.service);
    good_ticks = saving_fails() || !sim.unsaved ? 0 : good_ticks + 1;
    sim.unsaved &= good_ticks < 3 || sim.crashed;
}

static void start_daemon(void)
{
    static const Lock lock = {0};
    char *error = NULL;

    trace("the daemon starts");
    sim.crashed = false;
    /* A new process has descriptors to spare. */
    sim.until.opens_fail = 0;
    sim.service = xcalloc(sizeof(Service));
    sim.service->master_pid = sim.master->pid;
    if (service_init(sim.service, &settings, &error) < 0 ||
        service_start(sim.service, "state", &lock, sim.master->born / TICK_USEC, &error) < 0)
        fail("the daemon does not start: %s", error);
    tick = timer_new(on_tick, NULL);
    timer_arm(tick, 0);
}

static void end_daemon(void)
{
    sim.crashed = true;
    sim.calls_to_crash = 0;
    timer_free(tick);
    service_stop(sim.service, false);
    service_deinit(sim.service);
    adapter_lose_daemon();
    if (tasks_end_turn())
        fail("the daemon has left a task behind");
    free(sim.service);
    sim.service = NULL;
    health_reset();
}

/* The daemon does not run meanwhile. */
static void pass_time(int64_t until)
{
    while (sim.now < until) {
        sim.now += MSEC;
        run_scheduled();
    }
}

void stop_daemon(void)
{
    int64_t until = sim.now + roll(1500 * MSEC);

    if (sim.now % PERIOD > FAULTY_PART || worker_is_running())
        return;
    trace("the daemon is stopped in a system call until %.6f", (double)until / SEC);
    sim.calm_at = MAX(sim.calm_at, until);
    pass_time(until);
}

static void restart_daemon(void)
{
    trace("the daemon has crashed");
    sim.crashes++;
    end_daemon();
    pass_time(sim.now + (ONE_IN(4) ? roll(SEC) : roll(20 * MSEC)));
    sim.calm_at = MAX(sim.calm_at, sim.now);
    clients_repeat();
    start_daemon();
}

static void cause_fault(void *data)
{
    int64_t until = sim.now + roll(700 * MSEC);
    int64_t *const faults[] = {&sim.until.opens_fail,  &sim.until.reads_slow,
                               &sim.until.workers_die, &sim.until.disk_full,
                               &sim.until.saves_fail,  &sim.until.events_lost};
    static const char *const NAMES[] = {"opens fail",       "reads are slow", "workers die",
                                        "the disk is full", "saves fail",     "events are lost"};
    size_t choice = (size_t)roll(ARRAY_SIZE(faults) - sim.lossless);
    Proc *proc = BUFFER_AT(&sim.procs, Proc *, roll((int64_t)BUFFER_COUNT(&sim.procs, Proc *)));

    schedule(roll(300 * MSEC), cause_fault, data);
    if (sim.now % PERIOD > FAULTY_PART)
        return;
    if (!sim.lossless && ONE_IN(2)) {
        sim.calls_to_crash = 1 + (int)roll(ONE_IN(2) ? 20 : 500);
        sim.calls_to_stop = ONE_IN(4) ? sim.calls_to_crash + (int)roll(300) : 0;
    } else if (ONE_IN(8)) {
        sim.calls_to_stop = 1 + (int)roll(500);
    } else if (sim.adapter && ONE_IN(3)) {
        sim.until.daemon_stopped = until += roll(SEC);
        trace("the daemon is stopped until %.6f", (double)until / SEC);
    } else if (ONE_IN(4) && !proc->held) {
        proc->stuck_until = until += roll(2 * SEC);
        /* No rule can claim an orphan whose environment cannot be read. */
        if (!sim.lossless && proc->parent == sim.init)
            kernel_let_escape(proc);
        trace("%d is stuck until %.6f", proc->pid, (double)until / SEC);
    } else {
        *faults[choice] = until;
        trace("%s until %.6f", NAMES[choice], (double)until / SEC);
    }
    sim.calm_at = MAX(sim.calm_at, until);
}

void maybe_fail_opens(void)
{
    if (sim.now % PERIOD > FAULTY_PART || ONE_IN(2))
        return;
    sim.until.opens_fail = sim.now + roll(300 * MSEC);
    sim.calm_at = MAX(sim.calm_at, sim.until.opens_fail);
    trace("opens fail until %.6f", (double)sim.until.opens_fail / SEC);
}

static void keep_acting(void *data)
{
    schedule(1 + roll(4 * MSEC), keep_acting, data);
    kernel_act();
    if (ONE_IN(10))
        clients_act();
    clients_use_adapter();
}

static void begin_run(uint64_t seed, pid_t pid_max)
{
    sim = (Sim){seed,
                seed,
                sim.verbose,
                10 * PERIOD,
                .pid_max = pid_max,
                .crashes = sim.crashes,
                .steps = sim.steps,
                .requests = sim.requests,
                .signals = sim.signals};
    clients_reset();
    kernel_boot();
}

static void end_run(void)
{
    end_daemon();
    loop_reset();
    adapter_reset();
    BUFFER_FOREACH (&allocations, void *, memory)
        free(*memory);
    buffer_deinit(&allocations);
    buffer_deinit(&sim.procs);
}

void simulate(uint64_t seed)
{
    begin_run(seed, 300);
    sim.events = !ONE_IN(3);
    sim.exit_records = sim.events && !ONE_IN(4);
    sim.old_records = ONE_IN(3);
    sim.lossless = sim.events && ONE_IN(3);
    sim.lists_children = true;
    sim.state_in_memory = ONE_IN(2);
    settings.marks = sim.marks = !ONE_IN(4);
    sim.adapter = sim.marks && ONE_IN(2);
    sim.falls_behind = sim.adapter && seed % 2;
    trace("events %d, exit records %d, old records %d, lossless %d, state in memory %d, marks %d, "
          "adapter %d",
          sim.events, sim.exit_records, sim.old_records, sim.lossless, sim.state_in_memory,
          sim.marks, sim.adapter);
    start_daemon();
    schedule(0, keep_acting, NULL);
    schedule(roll(FAULTY_PART), cause_fault, NULL);
    for (int64_t until = sim.now + RUN_TIME; sim.now < until; sim.steps++) {
        pass_time(sim.until.daemon_stopped);
        loop_step();
        clients_check_deadlines();
        adapter_check_deadline();
        if (count_open_handles())
            fail("a descriptor has been left open");
        if (sim.crashed)
            restart_daemon();
        check_orders();
    }
    end_run();
}

void simulate_slots(int slots)
{
    begin_run(0, 2 * PROCESSES_PER_SLOT * (slots + 200));
    sim.events = sim.exit_records = sim.lossless = sim.lists_children = true;
    sim.state_in_memory = sim.still = settings.marks = sim.marks = true;
    start_daemon();
    clients_measure(slots, PROCESSES_PER_SLOT);
    end_run();
}

void simulate_records(const QueueRecord *records, size_t count)
{
    Job job = {.slot = &job, .kills_asked = 1, .ever_suspended = true, .signals_asked = 1};

    begin_run(0, 300);
    sim.events = sim.exit_records = count % 2;
    sim.lists_children = sim.state_in_memory = sim.still = true;
    settings.marks = sim.marks = sim.adapter = true;
    start_daemon();
    for (int i = 0; i < 4; i++)
        job.root = kernel_fork(i % 2 ? job.root : sim.master, &job, FIRST_USER);
    for (size_t i = 0; i < count; i++)
        adapter_append_as_is(records[i]);
    while (adapter_count_done() < adapter_count_records()) {
        loop_step();
        if (sim.now > 12 * PERIOD)
            fail("the queue is not carried out");
    }
    end_daemon();
    start_daemon();
    end_run();
}
