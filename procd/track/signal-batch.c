#include "procd/track/signal-batch.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "procd/linux/handle.h"
#include "procd/linux/helper.h"
#include "procd/track/identity.h"
#include "procd/track/refresh.h"

/* How long a volley waits in all for processes to stop, and how often it looks. */
#define HALT_PATIENCE (100 * MSEC)
#define HALT_CHECK (MSEC / 4)
enum {
    HANDLES_AT_ONCE = 8
};

struct Volley {
    Service *service;
    Task task;
    VolleyOrder order;
    /* ProcessRef. Those that a worker has to identify first get one more try. */
    Buffer refs, unsure;
    /* ProcessRef of those that were told to stop, and may not have yet. */
    Buffer halting;
    sd_event_source *timer;
    int64_t halt_deadline;
    size_t walked, sent;
    bool retried;
    Completion *done;
    void *data;
    Volley *prev, *next;
};

/* Returns 0 if the process is to be left alone. */
static int choose_signal(const Volley *volley, const Process *process, uid_t *ret_sender)
{
    const Family *family = process->family;

    if (process->untouchable || !process_is_living(process) || process->pid == getpid() ||
        helper_exists(process->pid))
        return 0;
    *ret_sender = volley->order.sender;
    if (volley->order.kind == VOLLEY_PLAIN)
        return volley->order.signal;
    if (volley->order.kind == VOLLEY_CONTINUE)
        return family && family->suspended_at ? 0 : SIGCONT;
    if (!family)
        return 0;
    const Family *doom = family_doom(family);
    *ret_sender = doom ? doom->doomed_by : family->suspended_by;
    return doom ? SIGKILL : family->suspended_at ? SIGSTOP : 0;
}

/* The kernel's own rule for kill(2). */
static bool may_signal(int directory, uid_t sender)
{
    ProcStatus status;

    return sender == 0 || (procfs_status(directory, &status) == 0 &&
                           (status.sample.uid == sender || status.saved_uid == sender));
}

/* Returns whether the handle was the process's. */
static bool send_through(Volley *volley, Process *process, int directory, uint32_t stamp,
                         bool only_halt)
{
    Service *service = volley->service;
    uid_t sender;
    int signal = choose_signal(volley, process, &sender);

    if (!signal || discover_verify(service, process) != IDENTITY_SURE || directory < 0 ||
        (!service->follower && stamp != process->stamp))
        return !signal;
    if (may_signal(directory, sender))
        handle_signal(directory, process->pid, only_halt ? SIGSTOP : signal);
    return true;
}

/* Without events, children can only be found while their parent lives, and a parent that has
 * stopped makes no more. */
static void walk_one(Volley *volley, ProcessRef *ref)
{
    Service *service = volley->service;
    Process *process = discover_ref(service, ref);
    uint32_t stamp = 0;

    if (!process || process->untouchable ||
        (discover_is_followed(service, process) && !process->unwalked))
        return;
    Identity identity = discover_sample(service, process, INT64_MAX);
    if (identity == IDENTITY_AFTER_SYNC) {
        volley->walked--;
        service_sync(service);
    }
    if (identity != IDENTITY_SURE)
        return;
    if (volley->order.kind == VOLLEY_ENFORCE && !service->follower) {
        CLEANUP(closep) int directory = procfs_open(process->pid, &stamp);

        send_through(volley, process, directory, stamp, true);
        BUFFER_PUSH(&volley->halting, *ref);
    }
    discover_children(service, process, &volley->refs);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t time, void *data)
{
    Volley *volley = data;

    task_wake(&volley->service->scheduler, &volley->task);
    return 0;
}

/* A fork that has begun ends before the stop takes effect. Returns false while that may be so. */
static bool walk_halted(Volley *volley)
{
    size_t last = BUFFER_COUNT(&volley->halting, ProcessRef) - 1;
    Process *process =
        tracker_resolve(&volley->service->tracker, BUFFER_AT(&volley->halting, ProcessRef, last));
    ProcStatus status;

    if (process && procfs_status_of(process->pid, &status) == 0) {
        if (!volley->timer) {
            volley->timer = timer_new(volley->service->event, on_timer, volley);
            volley->halt_deadline = clock_now() + HALT_PATIENCE;
        }
        if (strchr("RD", status.sample.state) && clock_now() < volley->halt_deadline) {
            timer_arm(volley->timer, HALT_CHECK);
            return false;
        }
        discover_children(volley->service, process, &volley->refs);
    }
    volley->halting.size -= sizeof(ProcessRef);
    return true;
}

static void send_some(Volley *volley)
{
    const ProcessRef *refs = &BUFFER_AT(&volley->refs, ProcessRef, volley->sent);
    size_t count = MIN(BUFFER_COUNT(&volley->refs, ProcessRef) - volley->sent, HANDLES_AT_ONCE);
    int directories[HANDLES_AT_ONCE];
    uint32_t stamps[HANDLES_AT_ONCE] = {0};

    for (size_t i = 0; i < count; i++)
        directories[i] = procfs_open(refs[i].pid, &stamps[i]);
    /* If a pid changed hands before its handle was opened, this brings the news. */
    service_sync(volley->service);
    for (size_t i = 0; i < count; i++) {
        Process *process = tracker_resolve(&volley->service->tracker, refs[i]);

        if (process && !send_through(volley, process, directories[i], stamps[i], false) &&
            directories[i] != -ESRCH)
            BUFFER_PUSH(&volley->unsure, refs[i]);
        closep(&directories[i]);
    }
    volley->sent += count;
}

static void volley_end(Volley *volley, int error)
{
    task_cancel(&volley->service->scheduler, &volley->task);
    DL_DELETE(volley->service->volleys, volley);
    volley->done(volley->data, error, NULL);
    buffer_deinit(&volley->refs);
    buffer_deinit(&volley->unsure);
    buffer_deinit(&volley->halting);
    sd_event_source_unref(volley->timer);
    free(volley);
}

static void on_identified(void *data, UNUSED int error, UNUSED const char *reason)
{
    Volley *volley = data;

    task_wake(&volley->service->scheduler, &volley->task);
}

static void volley_retry(Volley *volley)
{
    buffer_deinit(&volley->refs);
    volley->refs = buffer_take(&volley->unsure);
    volley->walked = volley->sent = 0;
    volley->retried = true;
    survey_processes(volley->service, &BUFFER_AT(&volley->refs, ProcessRef, 0),
                     BUFFER_COUNT(&volley->refs, ProcessRef), on_identified, volley);
}

static void volley_step(void *data, int64_t until)
{
    Volley *volley = data;

    while (volley->sent < BUFFER_COUNT(&volley->refs, ProcessRef)) {
        if (!volley->order.targets_only && volley->walked < BUFFER_COUNT(&volley->refs, ProcessRef))
            walk_one(volley, &BUFFER_AT(&volley->refs, ProcessRef, volley->walked++));
        else if (volley->halting.size == 0)
            send_some(volley);
        else if (!walk_halted(volley))
            return;
        if (clock_now() >= until) {
            task_wake(&volley->service->scheduler, &volley->task);
            return;
        }
    }
    if (volley->unsure.size && !volley->retried)
        volley_retry(volley);
    else
        volley_end(volley, 0);
}

void volley_start(Service *service, VolleyOrder order, Buffer refs, Completion *done, void *data)
{
    Volley *volley = xcalloc(sizeof(*volley));

    *volley = (Volley){.service = service,
                       .task = {.step = volley_step, .data = volley},
                       .order = order,
                       .refs = refs,
                       .done = done,
                       .data = data};
    DL_APPEND(service->volleys, volley);
    if (service->stopping)
        volley_end(volley, -ECANCELED);
    else
        task_wake(&service->scheduler, &volley->task);
}

void volley_family(Service *service, VolleyOrder order, Family *family, Completion *done,
                   void *data)
{
    Buffer refs = {0};

    discover_members(service, family, &refs);
    volley_start(service, order, refs, done, data);
}

void volleys_cancel(Service *service)
{
    while (service->volleys)
        volley_end(service->volleys, -ECANCELED);
}
