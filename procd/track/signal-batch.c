#include "procd/track/signal-batch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/model/orders.h"
#include "procd/track/identity.h"
#include "procd/track/marks.h"
#include "procd/track/members.h"
#include "procd/track/proc-events.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"

/* How long a batch waits in all for processes to stop, and how often it looks. */
#define STOP_TIMEOUT (100 * MSEC)
#define STOP_CHECK (MSEC / 4)
/* A kill that takes longer than this may be up against a job that keeps forking. */
#define QUICK_KILL (20 * MSEC)
#define HANDLES_AT_ONCE 8
/* In place of a signal: whichever the orders call for. */
#define BY_ORDERS (-1)

struct SignalBatch {
    Monitor *monitor;
    Task task;
    /* 0 for a batch of single members. */
    int64_t family_id;
    int signal;
    bool root_only;
    uid_t sender;
    /* The tracker's sequence number when the members were collected. */
    int64_t sequence;
    /* The rule scan that was to find those whom a gap in the events has hidden. */
    int64_t scan;

    Members members;
    size_t walked, sent;
    /* While a process is being walked, the sequence number from before. */
    int64_t walk_since;
    /* ProcessRef of those that were told to stop and may not have yet, and of those that could not
     * be signalled. */
    Buffer stopping, failed;
    /* It exists once any has been told to stop. */
    Timer *timer;
    int64_t stop_deadline;
    /* identified: workers have been asked who the failed are. waiting: for the next tick. */
    bool identified, waiting;
    /* It is among its family's postponed signals. */
    bool is_saved;
    Completion *done;
    void *data;
    SignalBatch *prev, *next;
};

/* Returns 0 if the process is to be left alone, or -errno if that cannot be told. */
static int choose_signal(const SignalBatch *batch, const Process *process, int directory)
{
    bool by_orders = batch->signal == BY_ORDERS;
    ProcStatus status = {.sample.uid = NO_UID, .saved_uid = NO_UID};

    if (by_orders ? orders_depend_on_owner(process->family) : batch->sender != 0) {
        int error = procfs_status(directory, &status);

        if (error)
            return error;
    }
    if (by_orders)
        return orders_choose_signal(process->family, status.sample.uid, status.saved_uid);
    return may_signal(batch->sender, status.sample.uid, status.saved_uid) ? batch->signal : 0;
}

static bool is_target(const Process *process)
{
    return process && process->family && process_is_living(process) && !process->is_daemon &&
           !procfs_is_daemon(process->pid);
}

/* Returns the signal that is due, or an error if this has to be tried again. With only_stop, it
 * sends SIGSTOP in place of one that would kill, and no other. */
static int send_one(SignalBatch *batch, Process *process, int directory, uint32_t proc_inode,
                    bool only_stop)
{
    if (directory < 0)
        return directory == -ESRCH ? 0 : directory;
    Identity identity = identity_verify_handle(batch->monitor, process, proc_inode);
    if (identity != IDENTITY_SURE)
        return identity == IDENTITY_GONE ? 0 : -EAGAIN;
    /* Events may have been lost since it was walked. */
    if (!only_stop && process->walked == 0 && (process->unwalked || process->walk))
        return -EAGAIN;

    int signal = choose_signal(batch, process, directory), error = MIN(signal, 0);
    if (signal > 0 && (!only_stop || signal != SIGCONT))
        error = handle_signal(directory, process->pid, only_stop ? SIGSTOP : signal);
    process->killed |= signal == SIGKILL && !error;
    return error == -ESRCH || error == -EPERM ? 0 : error ? error : signal;
}

/* A stop takes time, and a root's parent would see it. A mark finds the child that slips by. */
static bool may_kill_unstopped(const Monitor *monitor, const Process *process)
{
    int64_t killed_at = orders_given_at(process->family, SIGKILL);

    return killed_at && (process->roots || clock_now() - killed_at < QUICK_KILL) &&
           marks_cover_children(monitor, process);
}

/* Where forks are not reported, a process is stopped before it is killed, and walked again when it
 * can make no more children. */
static void stop_first(SignalBatch *batch, Process *process)
{
    ProcessRef ref = process_ref(process);
    uint32_t proc_inode = 0;
    CLEANUP(handle_close) int directory = procfs_open(process->pid, &proc_inode);
    int signal = send_one(batch, process, directory, proc_inode, true);

    if (signal == SIGKILL || signal == SIGSTOP)
        BUFFER_PUSH(&batch->stopping, ref);
}

/* Returns whether it is done with the process. One whose walk fails is not signalled. */
static bool walk(SignalBatch *batch, ProcessRef ref, int64_t until)
{
    if (identity_walk(batch->monitor, ref, batch->walk_since, until) == -EINPROGRESS)
        return false;
    batch->walk_since = 0;
    return true;
}

static void walk_next(SignalBatch *batch, int64_t until)
{
    Monitor *monitor = batch->monitor;
    ProcessRef ref = members_at(&batch->members, batch->walked);
    Process *process = tracker_resolve(monitor->tracker, ref);

    if (!batch->walk_since && is_target(process) && !identity_knows_children(monitor, process) &&
        identity_sample(monitor, process, INT64_MAX) == IDENTITY_SURE) {
        if (batch->signal == BY_ORDERS && !monitor->source->reports_forks &&
            !may_kill_unstopped(monitor, process))
            stop_first(batch, process);
        batch->walk_since = monitor->tracker->sequence;
    }
    batch->walked += !batch->walk_since || walk(batch, ref, until);
}

static void on_timer(void *data)
{
    task_wake(data);
}

/* A fork that has begun ends before the stop takes effect. Returns false while that may be so. */
static bool walk_stopped(SignalBatch *batch, int64_t until)
{
    Tracker *tracker = batch->monitor->tracker;
    ProcessRef ref =
        BUFFER_AT(&batch->stopping, ProcessRef, BUFFER_COUNT(&batch->stopping, ProcessRef) - 1);
    Process *process = tracker_resolve(tracker, ref);
    ProcStatus status;

    if (process && !batch->walk_since) {
        if (!batch->timer) {
            batch->timer = timer_new(on_timer, &batch->task);
            batch->stop_deadline = clock_now() + STOP_TIMEOUT;
        }
        if (procfs_status_of(process->pid, &status) == 0 && strchr("RD", status.sample.state) &&
            clock_now() < batch->stop_deadline) {
            timer_arm(batch->timer, STOP_CHECK);
            return false;
        }
        process->unwalked = true;
        batch->walk_since = tracker->sequence;
    }
    if (walk(batch, ref, until))
        batch->stopping.size -= sizeof(ProcessRef);
    return true;
}

/* Members are listed parents first. Those that a walk has just found are not saved yet, so if the
 * daemon crashes halfway, a successor needs their parents alive to find them again. */
static void put_children_first(Members *members)
{
    ProcessRef *refs = &BUFFER_AT(&members->refs, ProcessRef, 0);

    for (size_t first = 0, last = members_count(members) - 1; first < last; first++, last--) {
        ProcessRef ref = refs[first];

        refs[first] = refs[last];
        refs[last] = ref;
    }
}

static void send_some(SignalBatch *batch)
{
    const ProcessRef *refs = &BUFFER_AT(&batch->members.refs, ProcessRef, batch->sent);
    size_t count = MIN(batch->walked - batch->sent, HANDLES_AT_ONCE);
    int directories[HANDLES_AT_ONCE];
    uint32_t inodes[HANDLES_AT_ONCE] = {0};

    /* A few free descriptors must be enough. */
    for (size_t i = 0; i < count; i++) {
        const Process *process = tracker_resolve(batch->monitor->tracker, refs[i]);
        bool followed = process && identity_is_followed(batch->monitor, process);

        /* If the events fail to vouch for it after all, this inode leaves it unidentified. */
        inodes[i] = process ? ~process->proc_inode : 0;
        directories[i] = procfs_open(refs[i].pid, followed ? NULL : &inodes[i]);
        count = descriptor_can_spare(directories[i]) ? count : i + 1;
    }
    /* If a pid changed hands before its handle was opened, this brings the news. */
    proc_events_sync(batch->monitor);
    for (size_t i = 0; i < count; i++) {
        Process *process = tracker_resolve(batch->monitor->tracker, refs[i]);

        if (is_target(process) && send_one(batch, process, directories[i], inodes[i], false) < 0)
            BUFFER_PUSH(&batch->failed, refs[i]);
        handle_close(&directories[i]);
    }
    batch->sent += count;
}

static void batch_free(SignalBatch *batch, int error)
{
    Tracker *tracker = batch->monitor->tracker;
    Family *family = error ? NULL : family_find(tracker, batch->family_id);

    if (family && batch->is_saved)
        orders_forget_signal(tracker, family, (RootSignal){batch->signal, batch->sender});
    if (family && family->end_reason && batch->signal != BY_ORDERS)
        family_request_update(tracker, family);
    complete(batch->done, batch->data, error, NULL);
    task_cancel(&batch->task);
    DL_DELETE(batch->monitor->batches, batch);
    members_deinit(&batch->members);
    buffer_deinit(&batch->stopping);
    buffer_deinit(&batch->failed);
    timer_free(batch->timer);
    free(batch);
}

static void on_identified(void *data, int error, UNUSED const char *reason)
{
    if (!error)
        task_wake(data);
}

/* The family whose root the batch is for and does not have yet, or NULL. The root of a late
 * registration may have to be found by its mark. */
static const Family *family_without_root(const SignalBatch *batch)
{
    return batch->root_only && !members_count(&batch->members)
               ? family_find(batch->monitor->tracker, batch->family_id)
               : NULL;
}

static void add_root(SignalBatch *batch)
{
    const Family *family = family_without_root(batch);

    if (family && family->root)
        members_add(&batch->members, family->root);
}

/* Starts again with those that have failed, once workers have said who they are. */
static void batch_retry(SignalBatch *batch)
{
    Members *members = &batch->members;

    buffer_deinit(&members->refs);
    members->refs = buffer_take(&batch->failed);
    add_root(batch);
    members->rounds = 0;
    members->deadline = 0;
    batch->walked = batch->sent = 0;
    batch->identified = true;
    batch->waiting = false;
    refresh_processes(batch->monitor, &BUFFER_AT(&members->refs, ProcessRef, 0),
                      members_count(members), 0, on_identified, &batch->task);
}

static void record_delivery(SignalBatch *batch)
{
    Tracker *tracker = batch->monitor->tracker;
    Family *top = family_find(tracker, batch->family_id);

    BUFFER_FOREACH (&batch->failed, ProcessRef, ref) {
        const Process *process = tracker_resolve(tracker, *ref);

        if (process && process->family)
            orders_mark_undelivered(tracker, process->family);
    }
    if (!top)
        return;
    bool all_known = rule_scan_was_thorough(batch->monitor, batch->scan);
    if (batch->failed.size)
        orders_mark_undelivered(tracker, top);
    orders_mark_delivered(tracker, top, batch->sequence, all_known);
    if (!all_known)
        orders_mark_undelivered(tracker, top);
}

/* As in the kernel, a signal that is pending already is not queued again. The later
 * batch stays, since the earlier may have reached some that it has not. */
static void drop_earlier_alike(const SignalBatch *batch)
{
    for (SignalBatch *other = batch->monitor->batches, *next; other != batch; other = next) {
        next = other->next;
        if (other->waiting && other->family_id == batch->family_id &&
            other->signal == batch->signal && other->root_only == batch->root_only &&
            other->sender == batch->sender)
            batch_free(other, 0);
    }
}

/* A whole family's is not saved, since a successor could not tell who has had it. */
static void save_postponed(SignalBatch *batch)
{
    Tracker *tracker = batch->monitor->tracker;
    Family *family = family_find(tracker, batch->family_id);

    if (!family || !batch->root_only || batch->is_saved)
        return;
    batch->is_saved = true;
    orders_postpone_signal(tracker, family, (RootSignal){batch->signal, batch->sender});
}

static void batch_end(SignalBatch *batch)
{
    if (batch->failed.size && !batch->identified) {
        batch_retry(batch);
        return;
    }
    bool unsent = batch->failed.size || (family_without_root(batch) &&
                                         !rule_scan_was_thorough(batch->monitor, batch->scan));
    if (unsent && batch->done)
        log_warning("%zu processes cannot be signalled now; this will be tried again",
                    MAX(BUFFER_COUNT(&batch->failed, ProcessRef), 1));
    if (batch->signal == BY_ORDERS)
        record_delivery(batch);
    if (batch->signal == BY_ORDERS || !unsent) {
        batch_free(batch, 0);
        return;
    }
    drop_earlier_alike(batch);
    save_postponed(batch);
    complete(batch->done, batch->data, 0, NULL);
    batch->done = NULL;
    batch->waiting = true;
}

static void batch_step(void *data, int64_t until)
{
    SignalBatch *batch = data;

    do {
        if (batch->walked < members_count(&batch->members)) {
            walk_next(batch, until);
        } else if (members_add_found(&batch->members, batch->monitor->tracker)) {
            continue;
        } else if (batch->stopping.size) {
            if (!walk_stopped(batch, until))
                return;
        } else if (batch->sent < batch->walked) {
            if (batch->sent == 0 && batch->timer)
                put_children_first(&batch->members);
            send_some(batch);
        } else {
            batch_end(batch);
            return;
        }
    } while (clock_now() < until);
    task_wake(&batch->task);
}

static void batch_begin(void *data, UNUSED int error, UNUSED const char *reason)
{
    SignalBatch *batch = data, *earlier;
    Monitor *monitor = batch->monitor;
    Family *family = family_find(monitor->tracker, batch->family_id);

    if (family && !batch->root_only)
        members_add_family(&batch->members, monitor->tracker, family);
    add_root(batch);
    batch->sequence = monitor->tracker->sequence;
    /* So that signals arrive in the order in which they were asked for. */
    DL_FOREACH (monitor->batches, earlier)
        if (earlier->waiting && earlier->family_id == batch->family_id)
            batch_retry(earlier);
    DL_APPEND(monitor->batches, batch);
    if (monitor->stopping)
        batch_free(batch, -ECANCELED);
    else
        task_wake(&batch->task);
}

static void batch_start(SignalBatch first)
{
    SignalBatch *batch = memcpy(xcalloc(sizeof(first)), &first, sizeof(first));
    int64_t scan = rule_scan_for_refresh(batch->monitor);

    batch->task = (Task){.step = batch_step, .data = batch, .user = task_current_user()};
    batch->scan = scan;
    if (!rule_scan_is_done(batch->monitor, scan))
        rule_scan_await(batch->monitor, scan, batch_begin, batch);
    else
        batch_begin(batch, 0, NULL);
}

void signal_batch_enforce(Monitor *monitor, Family *family, Completion *done, void *data)
{
    batch_start((SignalBatch){monitor, .family_id = family->id, .signal = BY_ORDERS, .done = done,
                              .data = data});
}

void signal_batch_enforce_on(Monitor *monitor, Buffer refs)
{
    batch_start((SignalBatch){monitor, .signal = BY_ORDERS, .members.refs = refs});
}

void signal_batch_send(Monitor *monitor, Family *family, int signal, bool root_only, uid_t sender,
                       Completion *done, void *data)
{
    batch_start((SignalBatch){monitor, .family_id = family->id, .signal = signal,
                              .root_only = root_only, .sender = sender, .done = done,
                              .data = data});
}

void signal_batches_resume(Monitor *monitor, const Family *family)
{
    BUFFER_FOREACH (&family->postponed_signals, RootSignal, postponed)
        batch_start((SignalBatch){monitor, .family_id = family->id, .signal = postponed->signal,
                                  .root_only = true, .sender = postponed->sender,
                                  .is_saved = true});
}

bool signal_batches_need(const Monitor *monitor, const Family *family)
{
    const SignalBatch *batch;

    DL_FOREACH (monitor->batches, batch)
        if (batch->family_id == family->id && batch->signal != BY_ORDERS)
            return true;
    return false;
}

bool signal_batches_are_walking(const Monitor *monitor, const Family *family)
{
    const SignalBatch *batch;

    DL_FOREACH (monitor->batches, batch)
        if (batch->signal == BY_ORDERS && batch->family_id == family->id && batch->sent == 0)
            return true;
    return false;
}

void signal_batches_tick(Monitor *monitor)
{
    SignalBatch *batch;

    DL_FOREACH (monitor->batches, batch)
        if (batch->waiting)
            batch_retry(batch);
}

void signal_batches_cancel(Monitor *monitor)
{
    while (monitor->batches)
        batch_free(monitor->batches, -ECANCELED);
}
