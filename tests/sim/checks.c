/* What has to hold, whatever happens. */
#include <sys/wait.h>

#include "tests/sim/sim.h"

/* After the last fault and the last order, this is how long procd has to carry orders out. */
#define ORDER_TIME (2500 * MSEC)
/* By how much a parent's time for a child may be charged to the wrong family. */
#define ERROR_PER_DEATH (20 * MSEC)

bool job_contains(const Job *outer, const Job *job)
{
    while (job && job != outer)
        job = job->parent;
    return job != NULL;
}

/* The bits of those who may signal the process. */
static unsigned senders_for(const Proc *proc)
{
    return 1U | (proc->uid - FIRST_USER < USERS ? 2U << (proc->uid - FIRST_USER) : 0);
}

void check_signal(const Proc *proc, int signal)
{
    Job *own = proc->job;

    if (signal == SIGUSR1 && own && proc == own->root)
        own->signal_due = false;
    /* Only a crash between a signal and its saving can repeat it. */
    if (signal == SIGUSR1 && own && own->queue_mark && own == own->slot && proc == own->root &&
        ++own->signals_received > own->signals_asked && sim.lossless)
        fail("process %d gets a signal twice", proc->pid);
    for (const Job *job = own; job; job = job->parent) {
        bool killed = job->kills_asked & senders_for(proc);

        /* Without events, a process is stopped before it is killed. */
        if (signal == SIGKILL   ? killed
            : signal == SIGSTOP ? killed || job->ever_suspended
            : signal == SIGCONT ? job->ever_suspended
                                : job->signals_asked > 0)
            return;
    }
    fail("signal %d goes to process %d, for which nobody with the right has asked", signal,
         proc->pid);
}

static void check_process(const Proc *proc)
{
    const Job *own = proc->job;
    unsigned asked = 0, acknowledged = 0;

    if (own->slot->busy || sim.now < MAX(own->slot->ordered_at, proc->born) + ORDER_TIME)
        return;
    for (const Job *job = own; job; job = job->parent) {
        asked |= job->kills_asked & senders_for(proc);
        acknowledged |= job->kills_acknowledged & senders_for(proc);
    }
    if (proc->may_escape || own->slot->forgotten)
        return;
    if (!asked && proc == own->root && own->signal_due)
        fail("process %d has missed a signal", proc->pid);
    if (!asked && own->want == WANT_RUNNING && proc->state == PROC_STOPPED)
        fail("process %d is stopped, and its family %d is not suspended", proc->pid,
             own->root->pid);
    if (acknowledged)
        fail("process %d has outlived the kill of family %d", proc->pid, own->root->pid);
    if (!asked && own->want == WANT_STOPPED && proc->state != PROC_STOPPED)
        fail("process %d runs, and its family %d is suspended", proc->pid, own->root->pid);
}

void check_orders(void)
{
    if (sim.now < sim.calm_at + ORDER_TIME)
        return;
    BUFFER_FOREACH (&sim.procs, Proc *, proc)
        if ((*proc)->job && (*proc)->state < PROC_ZOMBIE)
            check_process(*proc);
}

int64_t least_cpu(const Job *job)
{
    int64_t cpu = 0;

    if (sim.still || sim.now < sim.calm_at + ORDER_TIME)
        return 0;
    /* With exit records nothing is missed, but for the rounding of parents' times. */
    if (sim.lossless && sim.exit_records && !job->registered_silently)
        return job->cpu - job->deaths * TICK_USEC;
    /* Otherwise those count for certain that descend from the root through living parents. */
    BUFFER_FOREACH (&sim.procs, Proc *, proc) {
        const Proc *ancestor = *proc;

        while (ancestor && ancestor != job->root)
            ancestor = ancestor->parent;
        if (ancestor && (*proc)->state == PROC_STOPPED && job->root->state == PROC_STOPPED)
            cpu += (*proc)->cpu;
    }
    return MAX(cpu, job->root->state < PROC_ZOMBIE && job->root->held ? job->root->cpu : 0);
}

void check_usage(Job *job, const Family *family, int64_t asked_at, int64_t least)
{
    int64_t cpu = family->usage.cpu_user + family->usage.cpu_system;
    pid_t root = job->root->pid;

    trace("family %d has %lld, of which its dead have %lld", root, (long long)cpu,
          (long long)cpu_total(family->exited_cpu));
    if (job->slot->forgotten)
        return;
    if (cpu < job->reported_cpu)
        fail("the CPU time of family %d has fallen from %lld to %lld", root,
             (long long)job->reported_cpu, (long long)cpu);
    /* Before Linux 5.19 only the exit event, a moment later, says whose a thread was. */
    if (sim.old_records && job->death_at > asked_at - MSEC)
        least = 0;
    if (cpu < least && sim.now >= sim.calm_at + ORDER_TIME)
        fail("family %d is charged %lld of at least %lld", root, (long long)cpu, (long long)least);
    /* Without exit records, a parent's unseen children can be laid to its subfamily. */
    int64_t most = sim.lossless && sim.exit_records ? job->cpu : job->slot->cpu;
    if (cpu > most +
                  job->slot->deaths *
                      (sim.lossless && sim.exit_records ? TICK_USEC / 2 : ERROR_PER_DEATH) +
                  TICK_USEC)
        fail("family %d is charged %lld, and has used %lld", root, (long long)cpu, (long long)most);

    bool ended_a_while_ago =
        job->root->died > family->registered_at && sim.now > job->root->died + SEC;
    if (family->root_status == UNKNOWN
            ? sim.lossless && ended_a_while_ago && !job->registered_silently
            : family->root_status != job->root->exit_status && !job->has_namesake)
        fail("the root of family %d has ended with status %#x, and is shown with %#llx", root,
             (unsigned)job->root->exit_status, (unsigned long long)family->root_status);
}
