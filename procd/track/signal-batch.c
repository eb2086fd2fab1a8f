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

/* How long a batch waits in all for processes to stop, and how often it looks. */
#define HALT_TIMEOUT (100 * MSEC)
#define HALT_CHECK (MSEC / 4)
enum {
    HANDLES_AT_ONCE = 8
};

struct SignalBatch {
    Service *service;
    Task task;
    SignalOrder order;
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
    SignalBatch *prev, *next;
};

/* Returns 0 if the process is to be left alone. */
static int choose_signal(const SignalBatch *batch, const Process *process, uid_t *ret_sender)
{
    const Family *family = process->family;

    if (process->is_daemon || !process_is_living(process) || process->pid == getpid() ||
        helper_exists(process->pid))
        return 0;
    *ret_sender = batch->order.sender;
    if (batch->order.kind == SIGNAL_PLAIN)
        return batch->order.signal;
    if (batch->order.kind == SIGNAL_CONTINUE)
        return family && family->suspended_at ? 0 : SIGCONT;
    if (!family)
        return 0;
    const Family *doom = family_doom(family);
    *ret_sender = doom ? doom->killed_by : family->suspended_by;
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
static bool send_through(SignalBatch *batch, Process *process, int directory, uint32_t proc_inode,
                         bool only_halt)
{
    Service *service = batch->service;
    uid_t sender;
    int signal = choose_signal(batch, process, &sender);

    if (!signal || identity_verify(service, process) != IDENTITY_SURE || directory < 0 ||
        (!service->follower && proc_inode != process->proc_inode))
        return !signal;
    if (may_signal(directory, sender))
        handle_signal(directory, process->pid, only_halt ? SIGSTOP : signal);
    return true;
}

/* Without events, children can only be found while their parent lives, and a parent that has
 * stopped makes no more. */
static void walk_one(SignalBatch *batch, ProcessRef *ref)
{
    Service *service = batch->service;
    Process *process = identity_ref(service, ref);
    uint32_t proc_inode = 0;

    if (!process || process->is_daemon ||
        (identity_is_followed(service, process) && !process->unwalked))
        return;
    Identity identity = identity_sample(service, process, INT64_MAX);
    if (identity == IDENTITY_AFTER_SYNC) {
        batch->walked--;
        service_sync(service);
    }
    if (identity != IDENTITY_SURE)
        return;
    if (batch->order.kind == SIGNAL_ENFORCE && !service->follower) {
        CLEANUP(closep) int directory = procfs_open(process->pid, &proc_inode);

        send_through(batch, process, directory, proc_inode, true);
        BUFFER_PUSH(&batch->halting, *ref);
    }
    identity_children(service, process, &batch->refs);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t time, void *data)
{
    SignalBatch *batch = data;

    task_wake(&batch->service->scheduler, &batch->task);
    return 0;
}

/* A fork that has begun ends before the stop takes effect. Returns false while that may be so. */
static bool walk_halted(SignalBatch *batch)
{
    size_t last = BUFFER_COUNT(&batch->halting, ProcessRef) - 1;
    Process *process =
        tracker_resolve(&batch->service->tracker, BUFFER_AT(&batch->halting, ProcessRef, last));
    ProcStatus status;

    if (process && procfs_status_of(process->pid, &status) == 0) {
        if (!batch->timer) {
            batch->timer = timer_new(batch->service->event, on_timer, batch);
            batch->halt_deadline = clock_now() + HALT_TIMEOUT;
        }
        if (strchr("RD", status.sample.state) && clock_now() < batch->halt_deadline) {
            timer_arm(batch->timer, HALT_CHECK);
            return false;
        }
        identity_children(batch->service, process, &batch->refs);
    }
    batch->halting.size -= sizeof(ProcessRef);
    return true;
}

static void send_some(SignalBatch *batch)
{
    const ProcessRef *refs = &BUFFER_AT(&batch->refs, ProcessRef, batch->sent);
    size_t count = MIN(BUFFER_COUNT(&batch->refs, ProcessRef) - batch->sent, HANDLES_AT_ONCE);
    int directories[HANDLES_AT_ONCE];
    uint32_t inodes[HANDLES_AT_ONCE] = {0};

    for (size_t i = 0; i < count; i++)
        directories[i] = procfs_open(refs[i].pid, &inodes[i]);
    /* If a pid changed hands before its handle was opened, this brings the news. */
    service_sync(batch->service);
    for (size_t i = 0; i < count; i++) {
        Process *process = tracker_resolve(&batch->service->tracker, refs[i]);

        if (process && !send_through(batch, process, directories[i], inodes[i], false) &&
            directories[i] != -ESRCH)
            BUFFER_PUSH(&batch->unsure, refs[i]);
        closep(&directories[i]);
    }
    batch->sent += count;
}

static void signal_batch_end(SignalBatch *batch, int error)
{
    task_cancel(&batch->service->scheduler, &batch->task);
    DL_DELETE(batch->service->batches, batch);
    batch->done(batch->data, error, NULL);
    buffer_deinit(&batch->refs);
    buffer_deinit(&batch->unsure);
    buffer_deinit(&batch->halting);
    sd_event_source_unref(batch->timer);
    free(batch);
}

static void on_identified(void *data, UNUSED int error, UNUSED const char *reason)
{
    SignalBatch *batch = data;

    task_wake(&batch->service->scheduler, &batch->task);
}

static void signal_batch_retry(SignalBatch *batch)
{
    buffer_deinit(&batch->refs);
    batch->refs = buffer_take(&batch->unsure);
    batch->walked = batch->sent = 0;
    batch->retried = true;
    refresh_processes(batch->service, &BUFFER_AT(&batch->refs, ProcessRef, 0),
                      BUFFER_COUNT(&batch->refs, ProcessRef), on_identified, batch);
}

static void signal_batch_step(void *data, int64_t until)
{
    SignalBatch *batch = data;

    while (batch->sent < BUFFER_COUNT(&batch->refs, ProcessRef)) {
        if (!batch->order.targets_only && batch->walked < BUFFER_COUNT(&batch->refs, ProcessRef))
            walk_one(batch, &BUFFER_AT(&batch->refs, ProcessRef, batch->walked++));
        else if (batch->halting.size == 0)
            send_some(batch);
        else if (!walk_halted(batch))
            return;
        if (clock_now() >= until) {
            task_wake(&batch->service->scheduler, &batch->task);
            return;
        }
    }
    if (batch->unsure.size && !batch->retried)
        signal_batch_retry(batch);
    else
        signal_batch_end(batch, 0);
}

void signal_batch_start(Service *service, SignalOrder order, Buffer refs, Completion *done,
                        void *data)
{
    SignalBatch *batch = xcalloc(sizeof(*batch));

    *batch = (SignalBatch){.service = service,
                           .task = {.step = signal_batch_step, .data = batch},
                           .order = order,
                           .refs = refs,
                           .done = done,
                           .data = data};
    DL_APPEND(service->batches, batch);
    if (service->stopping)
        signal_batch_end(batch, -ECANCELED);
    else
        task_wake(&service->scheduler, &batch->task);
}

void signal_batch_family(Service *service, SignalOrder order, Family *family, Completion *done,
                         void *data)
{
    Buffer refs = {0};

    identity_members(service, family, &refs);
    signal_batch_start(service, order, refs, done, data);
}

void signal_batches_cancel(Service *service)
{
    while (service->batches)
        signal_batch_end(service->batches, -ECANCELED);
}
