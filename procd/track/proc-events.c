/* The kernel sends a thread's exit record earlier than its exit event, and on another socket, so a
 * record is kept until its event comes up. */
#include "procd/track/proc-events.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/model/account.h"
#include "procd/model/io.h"
#include "procd/model/memory.h"
#include "procd/track/identity.h"

/* How long a record waits for its exit event. */
#define RECORD_TIMEOUT (5 * SEC)
/* A machine that forks faster than we read must not hold the loop. So this is how long a drain
 * goes on for events that came after it began. */
#define DRAIN_TIMEOUT (10 * MSEC)

typedef struct Kept Kept;
struct Kept {
    ExitRecord record;
    int64_t pulled_at;
    /* A later thread with the same id. */
    Kept *later;
    UT_hash_handle hh;
};

typedef struct EventReader {
    Kept *kept;
    /* ProcessRef of the dead whose other threads' events may be queued yet, and of those that
     * may be dead. */
    Buffer ending;
    /* When the kernel told of an overflow, ahead of the events from before it; or 0. */
    int64_t overflowed_at;
} EventReader;

static void keep(EventReader *reader, const ExitRecord *record)
{
    Kept *kept = xcalloc(sizeof(*kept)), *earlier;

    kept->record = *record;
    kept->pulled_at = clock_now();
    HASH_FIND_INT(reader->kept, &record->thread, earlier);
    if (earlier)
        LL_APPEND2(earlier, kept, later);
    else
        HASH_ADD_INT(reader->kept, record.thread, kept);
}

static bool take(EventReader *reader, pid_t thread, ExitRecord *ret)
{
    Kept *kept;

    HASH_FIND_INT(reader->kept, &thread, kept);
    if (!kept)
        return false;
    HASH_DEL(reader->kept, kept);
    if (kept->later)
        HASH_ADD_INT(reader->kept, record.thread, kept->later);
    *ret = kept->record;
    free(kept);
    return true;
}

/* A record whose event was lost must not pass for that of the next thread with its id. */
static void discard_older(EventReader *reader, pid_t thread, int64_t time)
{
    const Kept *kept;
    ExitRecord record;

    do
        HASH_FIND_INT(reader->kept, &thread, kept);
    while (kept && kept->pulled_at < time && take(reader, thread, &record));
}

static void discard_kept(EventReader *reader)
{
    ExitRecord record;

    while (reader->kept)
        take(reader, reader->kept->record.thread, &record);
}

static void pull_records(Monitor *monitor)
{
    ExitRecord records[EVENT_BATCH];
    int64_t until = clock_now() + DRAIN_TIMEOUT;

    for (int more = monitor->source->exit_records; more;) {
        size_t count;

        more = monitor->source->read_records(records, &count);
        if (more == -ENOBUFS)
            log_warning("the kernel has dropped exit records, so the CPU time of children that "
                        "nobody waits for may be too low");
        for (size_t i = 0; i < count; i++)
            keep(monitor->reader, &records[i]);
        if (more && clock_now() >= until)
            return;
    }
}

static void note_reaper(Tracker *tracker, Process *process, pid_t parent)
{
    if (parent > 0)
        process_set_parent(process, tracker_find(tracker, parent));
}

static void apply_record(Tracker *tracker, Process *process, const ExitRecord *record)
{
    /* After a gap in the events, the record may be that of another process. */
    if (process->epoch != tracker->epoch)
        return;
    process->ending |= record->last;
    if (record->thread == process->pid) {
        memcpy(process->sample.command, record->command, COMMAND_SIZE);
        process->sample.uid = record->uid;
        if (process->roots)
            memcpy(process->roots->command, record->command, COMMAND_SIZE);
    }
    account_exited_threads(tracker, process, record->cpu);
    io_note_record(process, record->io);
    account_resident_peak(tracker, process, record->resident_peak);
    memory_note_spike(tracker, process, record->faults);
    note_reaper(tracker, process, record->parent);
}

/* Returns 1 or 0, or an error if /proc cannot tell for now. */
static int has_died(const Process *process, const ExitRecord *record)
{
    ProcStatus status;

    if (process->ending || (record && record->pid))
        return process->ending || record->last;
    int error = procfs_clock(process->pid) < 0 ? -ESRCH : procfs_status_of(process->pid, &status);
    return error == -ESRCH ? true : error ? error : procfs_is_dead(&status);
}

static void report_death(Monitor *monitor, Process *process)
{
    Tracker *tracker = monitor->tracker;
    /* Before Linux 5.19, a record whose event has yet to come may be that of one of its threads. */
    bool awaits_threads = monitor->reader->kept && !monitor->reader->kept->record.pid;

    tracker_exit(tracker, process, process->exit_status);

    /* There may be more to learn: a root's exit status and its exact time for its children, and
     * where there are no exit records, any zombie's own time. */
    bool telling = process->roots ||
                   (process->family && !tracker->exit_records && procfs_clock(process->pid) >= 0);
    if (!telling && !awaits_threads)
        tracker_gone(tracker, process);
    else if (tracker->exit_records)
        account_pass_up(tracker, process);
}

/* A thread that ends by itself has status 0. Those that end with the process have its status, and
 * so has the main thread unless it left earlier. So the death is reported once the main thread's
 * event has come, and unless that is known to be the last, once the queue has been drained. */
static void handle_exit(Monitor *monitor, const ProcEvent *event, const ExitRecord *record)
{
    Tracker *tracker = monitor->tracker;
    Process *process = tracker_find(tracker, event->pid);
    bool is_leader = event->thread == event->pid;

    if (process && record)
        apply_record(tracker, process, record);
    if (!process || process->gone)
        return;
    if (process->epoch != tracker->epoch) {
        process->exit_status = UNKNOWN;
        if (has_died(process, record) > 0)
            report_death(monitor, process);
        return;
    }
    if (is_leader || event->status || process->exit_status == UNKNOWN)
        process->exit_status = event->status;
    process->leader_exited |= is_leader;
    /* The last thread's event can come after /proc has shown the death. */
    if (process->exited && process->roots && event->status) {
        process->roots->root_status = event->status;
        family_changed(tracker, process->roots);
    }

    int died = has_died(process, record);
    process->ending = died > 0;
    if (!died || !process->leader_exited)
        return;

    ProcessRef ref = process_ref(process);
    note_reaper(tracker, process, event->parent);
    if (is_leader && record && record->last)
        report_death(monitor, process);
    else
        BUFFER_PUSH(&monitor->reader->ending, ref);
}

static void handle_fork(Monitor *monitor, const ProcEvent *event)
{
    Tracker *tracker = monitor->tracker;
    Process *parent = tracker_find(tracker, event->parent);
    Process *earlier = tracker_find(tracker, event->pid);

    discard_older(monitor->reader, event->pid, event->time);
    /* If we are late, /proc has shown the pid's next owner in place of the earlier one's death. */
    if (earlier && (earlier->ending || earlier->epoch == tracker->epoch) &&
        earlier->leader_exited && event->time > earlier->seen)
        tracker_exit(tracker, earlier, earlier->exit_status);
    if (parent && identity_verify(monitor, parent) != IDENTITY_SURE &&
        parent->epoch != tracker->epoch)
        parent = NULL;
    tracker_fork(tracker, parent, event->pid, event->time);
}

static void handle_watched_exit(Monitor *monitor, pid_t pid)
{
    Process *process = tracker_find(monitor->tracker, pid);

    if (!process)
        return;
    identity_sample(monitor, process, 0);
    tracker_exit(monitor->tracker, process, UNKNOWN);
}

static void reach_time(const Monitor *monitor, int64_t time)
{
    if (monitor->before_events)
        monitor->before_events(monitor->before_events_data, time);
}

static void report_deaths(Monitor *monitor)
{
    Buffer *ending = &monitor->reader->ending;
    size_t kept = 0;

    BUFFER_FOREACH (ending, ProcessRef, ref) {
        Process *process = tracker_resolve(monitor->tracker, *ref);
        int died = process && !process->gone ? has_died(process, NULL) : false;

        /* The events of its last threads, and with them its real status, may be among the lost. */
        if (died > 0 && monitor->reader->overflowed_at && process->exit_status == 0)
            process->exit_status = UNKNOWN;
        if (died > 0)
            report_death(monitor, process);
        if (died < 0)
            BUFFER_AT(ending, ProcessRef, kept++) = *ref;
    }
    ending->size = kept * sizeof(ProcessRef);
}

/* A parent can reap a child before the exit event is sent. Booking the record now keeps the
 * parent's time for that child from being taken for news. */
static void apply_early_records(Monitor *monitor)
{
    Kept *kept, *next;

    HASH_ITER (hh, monitor->reader->kept, kept, next) {
        ExitRecord record = kept->record;
        Process *process = tracker_find(monitor->tracker, record.pid ? record.pid : record.thread);

        /* A thread can have been given the id of a process that we keep as a zombie. */
        if (!process || (process->exited && process->leader_exited && !record.pid)) {
            discard_older(monitor->reader, record.thread, clock_now() - RECORD_TIMEOUT);
            continue;
        }
        take(monitor->reader, record.thread, &record);
        apply_record(monitor->tracker, process, &record);
        if (process->ending)
            account_pass_up(monitor->tracker, process);
    }
}

static void handle_overflow(Monitor *monitor)
{
    int64_t dropped = monitor->source->count_dropped(), lost = MAX(dropped, 1);

    report_deaths(monitor);
    pull_records(monitor);
    discard_kept(monitor->reader);
    monitor->reader->overflowed_at = 0;
    monitor->tracker->epoch++;
    health.events_lost += lost;
    log_warning("event overflow: the kernel dropped %lld process events; rescanning",
                (long long)lost);
    tracker_notify(monitor->tracker, (Notice){NOTICE_OVERFLOW, .value = lost});
}

static void handle_events(Monitor *monitor, const ProcEvent *events, size_t count)
{
    bool pulled = false;

    for (const ProcEvent *event = events; event < events + count; event++) {
        ExitRecord record;

        if (event->kind == EVENT_WATCHED_EXIT) {
            handle_watched_exit(monitor, event->pid);
            continue;
        }
        health.events++;
        if (monitor->reader->overflowed_at && event->time > monitor->reader->overflowed_at)
            handle_overflow(monitor);
        reach_time(monitor, event->time);
        if (event->kind == EVENT_FORK) {
            handle_fork(monitor, event);
            continue;
        }
        bool found = take(monitor->reader, event->thread, &record);
        if (!found && !pulled) {
            pull_records(monitor);
            pulled = true;
            found = take(monitor->reader, event->thread, &record);
        }
        handle_exit(monitor, event, found ? &record : NULL);
    }
}

void proc_events_sync(Monitor *monitor)
{
    ProcEvent events[EVENT_BATCH];
    int64_t began = monitor->synced_at = clock_now(), until = 0;
    EventReader *reader = monitor->reader;

    pull_records(monitor);
    for (int more = 1; more;) {
        size_t count;

        more = monitor->source->read_events(events, &count);
        if (more == -ENOBUFS && !reader->overflowed_at)
            reader->overflowed_at = clock_now();
        handle_events(monitor, events, count);
        if (!until && count && events[count - 1].time > began)
            until = clock_now() + DRAIN_TIMEOUT;
        /* The dead have to stay, since a fork that is still queued may name them. */
        if (more && until && !reader->overflowed_at && clock_now() >= until) {
            report_deaths(monitor);
            return;
        }
    }
    report_deaths(monitor);
    if (reader->overflowed_at)
        handle_overflow(monitor);
    else
        apply_early_records(monitor);
    reach_time(monitor, began);
    tracker_settle(monitor->tracker);
}

static void on_ready(void *data)
{
    proc_events_sync(data);
}

int proc_events_open(Monitor *monitor, char **error)
{
    monitor->source = event_source_open(monitor->settings, on_ready, monitor, error);
    if (!monitor->source)
        return -EOPNOTSUPP;
    monitor->reader = xcalloc(sizeof(EventReader));
    monitor->tracker->exit_records = monitor->source->exit_records;
    return 0;
}

void proc_events_close(Monitor *monitor)
{
    monitor->source->close();
    discard_kept(monitor->reader);
    buffer_deinit(&monitor->reader->ending);
    free(monitor->reader);
}
