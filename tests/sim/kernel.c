/* Processes: their forks, threads, signals and exits, and the order in which Linux tells of them.
 */
#include <stdlib.h>
#include <string.h>

#include "tests/sim/sim.h"

#define MAX_PROCESSES 80
/* No real node goes through all of its pids faster. */
#define REUSE_DELAY (60 * MSEC)
#define FIRST_PID 10

typedef struct {
    Proc *proc;
    bool taken;
    int64_t freed_at;
} PidEntry;

static PidEntry *pids;
static uint32_t last_inode;

Proc *kernel_find(pid_t pid)
{
    return pid > 0 && pid <= sim.pid_max ? pids[pid].proc : NULL;
}

static pid_t take_pid(void)
{
    for (pid_t tries = 0; tries < sim.pid_max; tries++) {
        sim.last_pid = sim.last_pid < sim.pid_max ? sim.last_pid + 1 : FIRST_PID;
        if (!pids[sim.last_pid].taken && sim.now - pids[sim.last_pid].freed_at > REUSE_DELAY) {
            pids[sim.last_pid].taken = true;
            sim.forks++;
            return sim.last_pid;
        }
    }
    return 0;
}

static void free_pid(pid_t pid)
{
    pids[pid] = (PidEntry){.freed_at = sim.now};
}

static void send_event(void *data)
{
    ProcEvent *event = data;

    event->time = sim.now;
    queue_event(*event);
}

/* An event follows a moment after what it tells of shows in /proc. */
static void announce(ProcEvent event, int64_t delay)
{
    ProcEvent *kept = memcpy(run_alloc(sizeof(event)), &event, sizeof(event));

    if (delay)
        schedule(delay, send_event, kept);
    else
        send_event(kept);
}

Proc *kernel_fork(Proc *parent, Job *job, uid_t uid)
{
    pid_t pid = take_pid();
    int64_t delay = !sim.still && parent != sim.master && ONE_IN(4) ? 1 + roll(100) : 0;

    if (!pid)
        return NULL;
    Proc *proc = pids[pid].proc = run_alloc(sizeof(*proc));
    *proc = (Proc){pid,
                   ++last_inode,
                   uid,
                   .parent = parent,
                   .born = sim.now,
                   .threads = {pid},
                   .job = job,
                   .busy_until = sim.now + delay + 1};
    for (Job *outer = job; outer; outer = outer->parent)
        outer->has_namesake |= outer->queue_mark && outer->root->pid == pid;
    proc->index = BUFFER_COUNT(&sim.procs, Proc *);
    BUFFER_PUSH(&sim.procs, proc);
    for (int i = 0; i < N_MARK_LIMITS; i++)
        proc->limits[i] =
            parent ? parent->limits[i] : (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
    if (!parent)
        return proc;
    proc->may_escape = parent->may_escape;
    proc->ignores_children = ONE_IN(8);
    parent->busy_until = proc->busy_until;
    DL_APPEND(parent->children, proc);
    trace("%d forks %d", parent->pid, pid);
    announce((ProcEvent){EVENT_FORK, pid, .parent = parent->pid}, delay);
    return proc;
}

static void reap(Proc *proc)
{
    trace("%d is reaped by %d", proc->pid, proc->parent->pid);
    if (!proc->parent->ignores_children)
        proc->parent->reaped_cpu += proc->cpu + proc->reaped_cpu;
    if (proc->job && proc->job->queue_mark && proc == proc->job->root && !proc->job->released &&
        proc->parent != sim.init && !proc->parent->ignores_children)
        adapter_append((QueueRecord){QUEUE_REAPED, .value = proc->exit_status, .uid = proc->uid,
                                     .mark = proc->job->queue_mark,
                                     .reaped = {proc->cpu + proc->reaped_cpu, 0}});
    /* Waiting takes time too, which is how procd sees that a process has run. */
    proc->parent->cpu++;
    proc->parent->thread_cpu[0]++;
    for (Job *job = proc->parent->job; job; job = job->parent)
        job->cpu++;
    proc->state = PROC_REAPED;
    DL_DELETE(proc->parent->children, proc);
    free_pid(proc->pid);
    sim.procs.size -= sizeof(Proc *);

    Proc *last = BUFFER_AT(&sim.procs, Proc *, BUFFER_COUNT(&sim.procs, Proc *));
    last->index = proc->index;
    BUFFER_AT(&sim.procs, Proc *, proc->index) = last;
}

int kernel_count_threads(const Proc *proc)
{
    int count = 0;

    for (int i = 0; i < MAX_THREADS; i++)
        count += proc->threads[i] != 0;
    return count;
}

static void end_thread(Proc *proc, int index, int status, int64_t event_delay)
{
    pid_t thread = proc->threads[index];
    int64_t cpu = proc->thread_cpu[index];

    proc->threads[index] = 0;
    proc->thread_cpu[index] = 0;
    queue_record((ExitRecord){thread,
                              sim.old_records ? 0 : proc->pid,
                              proc->parent->pid,
                              !sim.old_records && kernel_count_threads(proc) == 0,
                              proc->uid,
                              {cpu, 0},
                              .command = "job"});
    announce((ProcEvent){EVENT_EXIT, proc->pid, thread, proc->parent->pid, .status = status},
             event_delay);
    if (thread != proc->pid)
        free_pid(thread);
}

void kernel_let_escape(Proc *proc)
{
    Proc *child;

    proc->may_escape = true;
    DL_FOREACH (proc->children, child)
        kernel_let_escape(child);
}

/* A login rule takes nothing that is born after a kill. */
static bool has_rule_for_orphans(const Job *job)
{
    if (!job->registered && job->parent)
        return has_rule_for_orphans(job->parent);
    return job->has_rule && !job->released && !(job->by_login && job->kills_asked);
}

/* A mark counts only for its family's user, and only once the registration has been answered. */
static bool has_mark(const Proc *proc)
{
    const Job *job = proc->job;

    return job->registered && !job->released && proc->uid == job->root->uid &&
           mark_root_pid(proc->limits[0].rlim_max) == job->root->pid && sim.marks;
}

static bool can_be_found(const Proc *orphan)
{
    return has_mark(orphan) ||
           (has_rule_for_orphans(orphan->job) && sim.now >= orphan->stuck_until);
}

void kernel_exit(Proc *proc, int status)
{
    int first = (int)roll(MAX_THREADS);
    int64_t delay = 0;

    trace("%d exits with status %#x", proc->pid, (unsigned)status);
    for (int i = 0; i < MAX_THREADS; i++) {
        int index = (first + i) % MAX_THREADS;

        delay += sim.still ? 0 : roll(2) * roll(100);
        if (proc->threads[index])
            end_thread(proc, index, status, delay);
    }
    proc->state = PROC_ZOMBIE;
    proc->exit_status = status;
    proc->died = sim.now;
    for (Job *job = proc->job; job; job = job->parent) {
        job->deaths++;
        job->death_at = sim.now;
    }
    while (proc->children) {
        Proc *child = proc->children;

        /* If procd kills the parent, it has to find the children first. */
        if (!sim.lossless && !proc->kill_pending && child->job && !can_be_found(child))
            kernel_let_escape(child);
        DL_DELETE(proc->children, child);
        child->parent = sim.init;
        DL_APPEND(sim.init->children, child);
        if (child->state == PROC_ZOMBIE)
            reap(child);
    }
    note_exit(proc);
    if (proc->parent->ignores_children || proc->parent == sim.init)
        reap(proc);
}

static void deliver_signals(void *data)
{
    Proc *proc = data;
    int64_t wait = MAX(proc->stuck_until, proc->busy_until) - sim.now;

    if (proc->state >= PROC_ZOMBIE)
        return;
    if (wait > 0) {
        schedule(wait, deliver_signals, proc);
    } else if (proc->kill_pending) {
        kernel_exit(proc, SIGKILL);
    } else if (proc->stop_pending) {
        proc->stop_pending = false;
        proc->state = PROC_STOPPED;
    }
}

void kernel_signal(Proc *proc, int signal)
{
    if (proc->state >= PROC_ZOMBIE)
        return;
    proc->kill_pending |= signal == SIGKILL;
    if (signal == SIGSTOP || signal == SIGCONT)
        proc->stop_pending = signal == SIGSTOP && proc->state != PROC_STOPPED;
    if (signal == SIGCONT)
        proc->state = PROC_RUNNING;
    schedule(roll(300), deliver_signals, proc);
}

static void burn(Proc *proc, int thread, int64_t cpu)
{
    while (!proc->threads[thread])
        thread = (thread + 1) % MAX_THREADS;
    if (cpu > 1)
        trace("%d uses %lld in thread %d", proc->pid, (long long)cpu, proc->threads[thread]);
    proc->thread_cpu[thread] += cpu;
    proc->cpu += cpu;
    for (Job *job = proc->job; job; job = job->parent)
        job->cpu += cpu;
}

static void change_threads(Proc *proc, int index)
{
    /* The main thread seldom leaves first, and does not come back. */
    if (proc->threads[index] && kernel_count_threads(proc) > 1 && (index > 0 || ONE_IN(4)))
        end_thread(proc, index, 0, 0);
    else if (!proc->threads[index] && index > 0)
        proc->threads[index] = take_pid();
}

/* Whichever thread calls execve, the others end and it takes the main thread's id. */
static void exec(Proc *proc)
{
    if (!proc->threads[0])
        return;
    for (int i = 1; i < MAX_THREADS; i++)
        if (proc->threads[i])
            end_thread(proc, i, 0, 0);
    trace("%d execs", proc->pid);
}

static void reap_children(Proc *proc)
{
    Proc *child, *next;

    DL_FOREACH_SAFE (proc->children, child, next)
        if (child->state == PROC_ZOMBIE)
            reap(child);
}

void kernel_act(void)
{
    size_t count = BUFFER_COUNT(&sim.procs, Proc *);
    Proc *proc = BUFFER_AT(&sim.procs, Proc *, roll((int64_t)count));
    int64_t choice = roll(100);

    if (sim.still || proc->state != PROC_RUNNING || proc->kill_pending ||
        sim.now < MAX(proc->busy_until, proc->stuck_until))
        return;
    if (proc == sim.master || proc->is_starter)
        reap_children(proc);
    if (proc->is_starter && !proc->children)
        kernel_exit(proc, 0);
    if (proc == sim.init && count < MAX_PROCESSES / 2)
        kernel_fork(proc, NULL, FIRST_USER + (uid_t)roll(USERS));
    if (proc->held)
        return;
    /* A fork that has begun ends before a stop takes effect. */
    if (proc->stop_pending && choice >= 30)
        return;
    burn(proc, (int)roll(MAX_THREADS), ONE_IN(4) ? roll(50 * MSEC) + 1 : 1);
    if (choice < 30 && count < MAX_PROCESSES) {
        bool changes_user = proc->job && !proc->job->slot->by_login && ONE_IN(30);

        kernel_fork(proc, proc->job, changes_user ? FIRST_USER + (uid_t)roll(USERS) : proc->uid);
    } else if (choice < 52) {
        if (!proc->job || proc != proc->job->root || ONE_IN(8))
            kernel_exit(proc, (int)roll(4) << 8);
    } else if (choice < 75) {
        reap_children(proc);
    } else if (choice < 90) {
        change_threads(proc, (int)roll(MAX_THREADS));
    } else if (choice < 93) {
        exec(proc);
    } else if (choice < 94) {
        /* The kernel has dropped its /proc directory from the cache. */
        proc->inode = ++last_inode;
    }
}

Proc *kernel_start_held(Proc *parent)
{
    Proc *proc = kernel_fork(parent, NULL, 0);

    if (!proc)
        return NULL;
    proc->held = true;
    proc->ignores_children = false;
    return proc;
}

void kernel_boot(void)
{
    pids = run_alloc(((size_t)sim.pid_max + 1) * sizeof(*pids));
    last_inode = 0;
    sim.init = kernel_start_held(NULL);
    sim.master = kernel_start_held(sim.init);
    sim.daemon = kernel_start_held(sim.master);
}
