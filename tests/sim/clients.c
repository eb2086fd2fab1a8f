/* The clients. Each slot has one, which like a starter waits for each answer, and repeats a request
 * that a crash has left without one. With the adapter it waits for nothing. Others ask for usage
 * at any time. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tests/sim/sim.h"

#define MAX_SLOTS 6
#define ANSWER_TIME (8 * SEC)
#define FIRST_DEDICATED_USER 5000

typedef enum {
    ASK_REGISTER,
    ASK_MARKER,
    ASK_LOGIN,
    ASK_SUSPEND,
    ASK_CONTINUE,
    ASK_SIGNAL,
    ASK_KILL,
    ASK_UNREGISTER,
    ASK_USAGE,
    ASK_SNAPSHOT,
    N_ASKS,
} Ask;

static const char *const NAMES[] = {"register", "marker", "login",      "suspend", "continue",
                                    "signal",   "kill",   "unregister", "usage",   "snapshot"};

typedef struct Request Request;
struct Request {
    Ask ask;
    Job *job;
    uid_t sender;
    Registration registration;
    int64_t sent_at, least_cpu, cpu;
    /* It is not sent before the daemon has carried out this many records of the queue. */
    int64_t after_records;
    enum {
        REQUEST_WAITING,
        REQUEST_IN_CALL,
        REQUEST_SENT,
        REQUEST_DONE,
        REQUEST_ANSWERED
    } state;
    int error;
    Request *prev, *next;
};

static Request *requests;
static uid_t next_dedicated_user;

static Request *ask(Ask what, Job *job, uid_t sender)
{
    Request *request = run_alloc(sizeof(*request));

    *request = (Request){what, job, sender, .after_records = adapter_count_records(),
                         .state = REQUEST_WAITING};
    DL_APPEND(requests, request);
    if (what < ASK_USAGE)
        job->slot->busy = true;
    return request;
}

static void set_want(const Job *top, int want)
{
    for (Job *job = sim.jobs; job && !sim.still; job = job->next)
        if (job_contains(top, job))
            job->want = want;
}

static unsigned bit_of(uid_t sender)
{
    return sender ? 2U << (sender - FIRST_USER) : 1;
}

/* As the starter does for a file transfer, once the job is over. */
static void start_plugin(const Job *job)
{
    Proc *plugin = kernel_fork(sim.master, NULL, job->root->uid);

    if (plugin)
        trace("%d is a new process of the account of family %d", plugin->pid, job->root->pid);
}

static void note_released(Job *job)
{
    job->released = true;
    if (job->want != (job->parent ? job->parent->want : WANT_RUNNING))
        set_want(job, WANT_EITHER);
    /* Its rule goes with it. */
    BUFFER_FOREACH (&sim.procs, Proc *, proc)
        if ((*proc)->job == job && !sim.lossless && !(job->kills_acknowledged & 1))
            (*proc)->may_escape = true;
    if (job->by_login && job->kills_acknowledged & 1 && !job->slot->forgotten && !sim.unsaved)
        start_plugin(job);
}

static void take_answer(Request *request)
{
    Job *job = request->job;

    if (request->ask == ASK_REGISTER) {
        job->id = request->registration.family_id;
        job->registered = !request->error || (request->error == -EEXIST && job->id);
        job->released = !job->registered;
        job->want = job->parent ? job->parent->want : WANT_RUNNING;
    }
    if (request->ask == ASK_REGISTER && job->registered && (job->has_rule || job->by_login))
        ask(job->by_login ? ASK_LOGIN : ASK_MARKER, job, 0);
    else if (request->ask <= ASK_LOGIN)
        job->root->held = sim.still;
    if (request->ask <= ASK_LOGIN &&
        (request->ask == ASK_REGISTER ? !job->registered : request->error))
        job->has_rule = false;
    if (request->ask <= ASK_LOGIN && !job->has_rule && !sim.lossless &&
        job->root->parent == sim.init)
        kernel_let_escape(job->root);
    if (request->ask == ASK_UNREGISTER)
        note_released(job);
    if (request->ask == ASK_SIGNAL && request->error)
        job->signal_due = false;
    if (request->error)
        return;
    if (request->ask == ASK_SUSPEND || request->ask == ASK_CONTINUE)
        set_want(job, request->ask == ASK_SUSPEND ? WANT_STOPPED : WANT_RUNNING);
    if (request->ask == ASK_KILL)
        job->kills_acknowledged |= bit_of(request->sender);
    if (request->ask == ASK_USAGE)
        job->reported_cpu = MAX(job->reported_cpu, request->cpu);
}

static void answer(Request *request)
{
    Job *slot = request->job->slot;

    trace("%s %d is answered with %d", NAMES[request->ask], request->job->root->pid,
          request->error);
    request->state = REQUEST_ANSWERED;
    DL_DELETE(requests, request);
    if (request->ask < ASK_USAGE) {
        slot->busy = false;
        slot->ordered_at = sim.now;
    }
    take_answer(request);
}

static void on_committed(void *data, UNUSED int error, UNUSED const char *reason)
{
    if (sim.crashed)
        return;
    sim.unsaved |= saving_fails();
    answer(data);
}

static void on_done(void *data, int error, UNUSED const char *reason)
{
    Request *request = data;
    const Family *family = family_find(&sim.service->tracker, request->job->id);

    if (request->state != REQUEST_SENT)
        fail("%s is completed %s", NAMES[request->ask],
             request->state == REQUEST_IN_CALL ? "inside its call" : "twice");
    request->state = REQUEST_DONE;
    request->error = error;
    if (sim.crashed)
        return;
    if (request->ask == ASK_USAGE && family && !error) {
        check_usage(request->job, family, request->sent_at, request->least_cpu);
        request->cpu = family->usage.cpu_user + family->usage.cpu_system;
    }
    service_commit(sim.service, on_committed, request);
}

static void send_order(Request *request, Family *family)
{
    Service *service = sim.service;
    Job *job = request->job;
    char login[16];
    bool root_only;

    switch (request->ask) {
    case ASK_MARKER:
        complete(on_done, request,
                 operation_track_environment(service, family, &(const char *){job->marker}, 1),
                 NULL);
        break;
    case ASK_LOGIN:
        snprintf(login, sizeof(login), "%u", job->root->uid);
        operation_track_login(service, family, login, 0, on_done, request);
        break;
    case ASK_SUSPEND:
    case ASK_CONTINUE:
        job->ever_suspended = true;
        set_want(job, WANT_EITHER);
        (request->ask == ASK_SUSPEND ? operation_suspend : operation_continue)(service, family, 0,
                                                                               on_done, request);
        break;
    case ASK_SIGNAL:
        job->signals_asked++;
        job->signal_due = true;
        root_only = ONE_IN(2);
        job->signalled_whole |= !root_only;
        operation_signal(service, family, SIGUSR1, root_only, 0, on_done, request);
        break;
    case ASK_KILL:
        job->kills_asked |= bit_of(request->sender);
        operation_kill(service, family, request->sender, job->origin == ORIGIN_NATIVE, on_done,
                       request);
        break;
    case ASK_UNREGISTER:
        operation_unregister(service, family, NULL, on_done, request);
        break;
    case ASK_USAGE:
        request->least_cpu = least_cpu(job);
        operation_refresh(service, 0, family->id, 0, on_done, request);
        break;
    default:
        operation_snapshot(service, on_done, request);
    }
}

static void send_request(Request *request)
{
    Job *job = request->job;

    trace("%s %d by %u", NAMES[request->ask], job->root->pid, request->sender);
    sim.requests++;
    request->sent_at = sim.now;
    request->state = REQUEST_IN_CALL;
    service_sync(sim.service);

    Family *family = job->queue_mark ? family_find_by_mark(&sim.service->tracker, job->queue_mark)
                                     : family_find(&sim.service->tracker, job->id);
    job->id = family ? family->id : job->id;
    bool may_be_gone = job->slot->forgotten || job->released || request->ask >= ASK_UNREGISTER;
    if (request->ask == ASK_REGISTER) {
        request->registration = (Registration){job->origin, .pid = job->root->pid};
        /* A real client would know that its child has ended. */
        if (job->root->state == PROC_REAPED)
            complete(on_done, request, -ESRCH, NULL);
        else
            operation_register(sim.service, &request->registration, on_done, request);
    } else if (family && family_is_visible(family, request->sender)) {
        send_order(request, family);
    } else if (family || may_be_gone) {
        complete(on_done, request, -ENOENT, NULL);
    } else {
        fail("family %d is lost", job->root->pid);
    }
    request->state = REQUEST_SENT;
    completions_run();
}

static bool is_due(const Request *request)
{
    return request->state == REQUEST_WAITING && sim.now >= request->job->registers_at;
}

static bool is_for_adapter(const Request *request)
{
    return request->job->queue_mark && request->ask < ASK_USAGE && request->sender == 0;
}

static void queue_request(Request *request)
{
    static const int16_t KINDS[] = {QUEUE_REGISTER, QUEUE_ENVIRONMENT, QUEUE_LOGIN,
                                    QUEUE_SUSPEND,  QUEUE_CONTINUE,    QUEUE_SIGNAL,
                                    QUEUE_KILL,     QUEUE_UNREGISTER};
    Job *job = request->job;
    QueueRecord record = {KINDS[request->ask], .value = request->ask == ASK_SIGNAL ? SIGUSR1 : 1,
                          .markers = {text_hash(job->marker)}};

    trace("%s %d is queued", NAMES[request->ask], job->root->pid);
    sim.requests++;
    if (request->ask == ASK_REGISTER) {
        Mark mark = mark_new(job->root->limits[0].rlim_max, sim.now, job->root->pid);

        job->root->limits[0] = mark_to_limit(mark);
        job->queue_mark = mark.own;
        record.parent_mark = mark.parent;
        record.value = -1;
        maybe_fail_opens();
    }
    if (request->ask == ASK_LOGIN)
        snprintf(record.login, sizeof(record.login), "%u", job->root->uid);
    job->ever_suspended |= request->ask == ASK_SUSPEND || request->ask == ASK_CONTINUE;
    job->signals_asked += request->ask == ASK_SIGNAL;
    job->kills_asked |= request->ask == ASK_KILL;
    record.mark = job->queue_mark;
    job->signal_due |= request->ask == ASK_SIGNAL;
    job->registered_silently |=
        (!adapter_append(record) || sim.falls_behind) && request->ask == ASK_REGISTER;
    answer(request);
}

void clients_use_adapter(void)
{
    for (Request *request = requests; request && sim.adapter;) {
        Job *job = request->job;
        /* It is the root that registers itself. */
        bool registers = request->ask == ASK_REGISTER && job->origin == ORIGIN_STOCK &&
                         job->root->state == PROC_RUNNING;

        if (!is_due(request) || request->sent_at || !(registers || is_for_adapter(request))) {
            request = request->next;
            continue;
        }
        queue_request(request);
        request = requests;
    }
}

static void send_waiting(void)
{
    clients_use_adapter();
    for (Request *request = requests; request && !sim.crashed;) {
        if (!is_due(request) || is_for_adapter(request) ||
            adapter_count_done() < request->after_records) {
            request = request->next;
            continue;
        }
        send_request(request);
        request = requests;
    }
}

void clients_repeat(void)
{
    Request *request;

    DL_FOREACH (requests, request) {
        if (request->state == REQUEST_SENT)
            fail("%s was never completed", NAMES[request->ask]);
        request->state = REQUEST_WAITING;
    }
    for (Job *job = sim.jobs; job; job = job->next) {
        job->forgotten |= sim.unsaved;
        job->signal_due &= !(sim.signal_postponed && job->signalled_whole);
    }
    sim.unsaved = sim.signal_postponed = false;
}

void clients_check_deadlines(void)
{
    const Request *request;

    DL_FOREACH (requests, request)
        if (request->state != REQUEST_WAITING && sim.now > request->sent_at + ANSWER_TIME)
            fail("%s %d is not answered", NAMES[request->ask], request->job->root->pid);
    send_waiting();
}

void clients_reset(void)
{
    requests = NULL;
    next_dedicated_user = FIRST_DEDICATED_USER;
}

static Job *start_job(Proc *parent)
{
    Job *job = run_alloc(sizeof(*job)), *outer = parent->job;
    bool by_login = !outer && !sim.still && ONE_IN(4);
    uid_t uid = by_login                         ? next_dedicated_user++
                : outer && outer->slot->by_login ? parent->uid
                                                 : FIRST_USER + (uid_t)roll(USERS);
    Proc *root = kernel_fork(parent, job, uid);

    if (!root)
        return NULL;
    *job = (Job){outer,
                 outer ? outer->slot : job,
                 sim.jobs,
                 root,
                 .origin = sim.still || ONE_IN(2) ? ORIGIN_STOCK : ORIGIN_NATIVE,
                 .registers_at = sim.now + MSEC / 8 + (!sim.still && ONE_IN(4) ? roll(SEC) : 0),
                 .has_rule = by_login || sim.still || ONE_IN(2),
                 .by_login = by_login,
                 .want = WANT_EITHER};
    snprintf(job->marker, sizeof(job->marker), "JOB=%u", root->inode);
    root->held = true;
    sim.jobs = job;
    ask(ASK_REGISTER, job, 0);
    return job;
}

static Job *start_slot(void)
{
    Proc *starter = kernel_start_held(sim.master);

    if (!starter)
        return NULL;
    starter->is_starter = true;
    return start_job(starter);
}

static void act_on(Job *job)
{
    int64_t choice = roll(100);
    bool may_fork = job->root->state == PROC_RUNNING && !job->root->stop_pending &&
                    !job->root->kill_pending &&
                    sim.now >= MAX(job->root->busy_until, job->root->stuck_until);

    if (choice < 50)
        ask(choice < 45 ? ASK_USAGE : ASK_SNAPSHOT, job, 0);
    /* A slot is sometimes left alone, so that what it has ordered can be checked. */
    else if (job->slot->busy || (job->slot->root->inode % 2 && sim.now % (8 * SEC) > 2 * SEC))
        return;
    else if (job->kills_acknowledged & 1 || choice < 52)
        ask(ASK_UNREGISTER, job, 0);
    else if (choice < 60 && may_fork)
        start_job(job->root);
    else if (choice < 88)
        ask(choice < 70 ? ASK_SUSPEND : choice < 84 ? ASK_CONTINUE : ASK_SIGNAL, job, 0);
    else
        ask(ASK_KILL, job, ONE_IN(2) && !job->slot->by_login ? job->root->uid : 0);
}

void clients_act(void)
{
    Job *chosen = NULL;
    int64_t slots = 0, count = 0;

    for (Job *job = sim.jobs; job; job = job->next) {
        slots += job->slot == job && !job->released;
        if (job->registered && !job->released && ONE_IN(++count))
            chosen = job;
    }
    if (slots < MAX_SLOTS && ONE_IN(4) && sim.now >= sim.master->busy_until)
        start_slot();
    else if (chosen)
        act_on(chosen);
}

static void await_answers(void)
{
    while (requests) {
        send_waiting();
        loop_step();
    }
}

static int64_t cpu_nsec(void)
{
    struct timespec time;

    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

static Job *fill_slot(int processes)
{
    Job *job = start_slot();

    await_answers();
    for (int i = 1; i < processes; i++)
        kernel_fork(job->root, job, job->root->uid);
    return job;
}

void clients_measure(int slots, int processes)
{
    enum {
        ROUNDS = 101
    };
    static const Ask MEASURED[] = {ASK_REGISTER, ASK_USAGE, ASK_SUSPEND, ASK_CONTINUE, ASK_KILL};
    static uint64_t calls[N_ASKS][ROUNDS], nsec[N_ASKS][ROUNDS];

    for (int slot = 0; slot < slots; slot++)
        fill_slot(processes);
    for (int64_t until = sim.now + 2 * SEC; sim.now < until;)
        loop_step();
    for (int round = 0; round < ROUNDS; round++) {
        Job *job = NULL;

        for (size_t i = 0; i < ARRAY_SIZE(MEASURED); i++) {
            int64_t calls_before = sim.system_calls, began = cpu_nsec();

            if (job)
                ask(MEASURED[i], job, 0);
            else
                job = fill_slot(processes);
            await_answers();
            /* A kill is answered before its signals are sent. */
            while (service_is_signalling(sim.service))
                loop_step();
            nsec[MEASURED[i]][round] = (uint64_t)(cpu_nsec() - began);
            calls[MEASURED[i]][round] = (uint64_t)(sim.system_calls - calls_before);
        }
    }
    printf("%d slots, %d processes:\n", slots, slots * processes);
    for (size_t i = 0; i < ARRAY_SIZE(MEASURED); i++) {
        qsort(calls[MEASURED[i]], ROUNDS, sizeof(uint64_t), compare_numbers);
        qsort(nsec[MEASURED[i]], ROUNDS, sizeof(uint64_t), compare_numbers);
        uint64_t median_nsec = nsec[MEASURED[i]][ROUNDS / 2];
        printf("    %-10s %6llu system calls %8.1f us\n", NAMES[MEASURED[i]],
               (unsigned long long)calls[MEASURED[i]][ROUNDS / 2], (double)median_nsec / 1000);
    }
}
