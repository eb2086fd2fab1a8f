/* The connector's order rules. An exit record, which the kernel sends earlier on another socket,
 * is kept until its thread's exit event comes up. */
#include "procd/track/proc-events.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/linux/netlink.h"
#include "procd/model/account.h"
#include "procd/track/identity.h"

/* Waking up costs ten times what an event does, so the socket is left alone this long after each
 * drain. Requests drain it themselves. */
#define REST (10 * MSEC)
/* How long a record waits for its exit event. */
#define RECORD_TIMEOUT (5 * SEC)
#define CLOSE_WATCH (200 * MSEC)
/* A machine that forks faster than we read must not hold the loop. */
enum {
    MAX_BATCHES = 4096
};

typedef struct Kept Kept;
struct Kept {
    ExitRecord record;
    int64_t pulled_at;
    /* A later thread with the same id. */
    Kept *later;
    UT_hash_handle hh;
};

struct Follower {
    Netlink *connector, *taskstats;
    sd_event_source *input, *rest;
    Kept *kept;
    uint32_t drops;
    int64_t closely_until;
};

static void keep(Follower *follower, const ExitRecord *record)
{
    Kept *kept = xcalloc(sizeof(*kept)), *earlier;

    kept->record = *record;
    kept->pulled_at = clock_now();
    HASH_FIND_INT(follower->kept, &record->thread, earlier);
    if (earlier)
        LL_APPEND2(earlier, kept, later);
    else
        HASH_ADD_INT(follower->kept, record.thread, kept);
}

static bool take(Follower *follower, pid_t thread, ExitRecord *ret)
{
    Kept *kept;

    HASH_FIND_INT(follower->kept, &thread, kept);
    if (!kept)
        return false;
    HASH_DEL(follower->kept, kept);
    if (kept->later)
        HASH_ADD_INT(follower->kept, record.thread, kept->later);
    *ret = kept->record;
    free(kept);
    return true;
}

/* A record whose event was lost must not pass for that of the next thread with its id. */
static void discard_older(Follower *follower, pid_t thread, int64_t time)
{
    const Kept *kept;
    ExitRecord record;

    do
        HASH_FIND_INT(follower->kept, &thread, kept);
    while (kept && kept->pulled_at < time && take(follower, thread, &record));
}

static void discard_kept(Follower *follower)
{
    ExitRecord record;

    while (follower->kept)
        take(follower, follower->kept->record.thread, &record);
}

static int pull_records(Follower *follower)
{
    ExitRecord records[NETLINK_BATCH];
    int more = follower->taskstats != NULL;

    for (int batch = 0; more && more != -EPROTO && batch < MAX_BATCHES; batch++) {
        size_t count;

        more = taskstats_read(follower->taskstats, records, &count);
        if (more == -ENOBUFS)
            log_warning("the kernel dropped exit records; CPU time of children that are not "
                        "waited for may be low");
        for (size_t i = 0; i < count; i++)
            keep(follower, &records[i]);
    }
    return more;
}

static void note_reaper(Service *service, Process *process, pid_t parent)
{
    if (parent > 0)
        process_set_parent(process, tracker_find(&service->tracker, parent));
}

static void apply_record(Service *service, Process *process, const ExitRecord *record)
{
    Tracker *tracker = &service->tracker;

    /* After a gap in the events, the record may be a stranger's. */
    if (process->epoch != tracker->epoch)
        return;
    process->ending |= record->last;
    if (record->thread == process->pid) {
        memcpy(process->sample.command, record->command, COMMAND_SIZE);
        if (process->roots)
            memcpy(process->roots->command, record->command, COMMAND_SIZE);
    }
    account_exited_threads(tracker, process, record->cpu);
    account_peak(tracker, process, record->resident_peak - process->sample.cache,
                 record->image_peak);
    note_reaper(service, process, record->parent);
}

/* Remembers whom the kernel may have killed for lack of memory. */
static void note_victim(Process *process, int64_t memory_peak)
{
    Family *family = process->family;
    int64_t now = clock_now();

    if (!family || family->killed_at ||
        (now - family->victim.at < SEC && family->victim.memory_peak > memory_peak))
        return;
    family->victim = (Victim){.pid = process->pid, .memory_peak = memory_peak, .at = now};
    memcpy(family->victim.command, process->sample.command, COMMAND_SIZE);
}

static bool has_died(const Process *process, const ExitRecord *record)
{
    ProcStatus status;

    if (process->ending || (record && record->pid))
        return process->ending || record->last;
    if (procfs_clock(process->pid) < 0)
        return true;
    int error = procfs_status_of(process->pid, &status);
    return error == -ESRCH || (!error && procfs_is_dead(&status));
}

static void handle_exit(Service *service, const ProcEvent *event, const ExitRecord *record)
{
    Tracker *tracker = &service->tracker;
    Process *process = tracker_find(tracker, event->pid);

    if (!process)
        return;
    if (record)
        apply_record(service, process, record);
    if (process->gone || !has_died(process, record))
        return;

    bool ours = process->epoch == tracker->epoch;
    if (ours)
        note_reaper(service, process, event->parent);
    if (ours && WIFSIGNALED(event->status) && WTERMSIG(event->status) == SIGKILL)
        note_victim(process, record ? record->resident_peak : process->sample.resident);
    tracker_exit(tracker, process, ours ? event->status : UNKNOWN);

    /* A zombie still has figures to give: a root's exact time for its children, and where there
     * are no exit records, anybody's own. */
    bool telling = process->family && (process->roots || !tracker->exit_records);
    if (!telling || procfs_clock(process->pid) < 0)
        tracker_gone(tracker, process);
    else if (tracker->exit_records)
        account_pass_up(tracker, process);
}

static void handle_fork(Service *service, const ProcEvent *event)
{
    Process *parent = tracker_find(&service->tracker, event->parent);

    discard_older(service->follower, event->pid, event->time);
    if (parent && parent->epoch != service->tracker.epoch &&
        identity_verify(service, parent) != IDENTITY_SURE)
        parent = NULL;
    tracker_fork(&service->tracker, parent, event->pid, event->time);
}

static void handle_batch(Service *service, const ProcEvent *events, size_t count)
{
    Follower *follower = service->follower;
    bool pulled = false;

    for (const ProcEvent *event = events; event < events + count; event++) {
        ExitRecord record;

        if (event->kind == EVENT_FORK) {
            handle_fork(service, event);
            continue;
        }
        bool found = take(follower, event->thread, &record);
        if (!found && !pulled) {
            pull_records(follower);
            pulled = true;
            found = take(follower, event->thread, &record);
        }
        handle_exit(service, event, found ? &record : NULL);
    }
    service->counters.events += (int64_t)count;
}

/* A parent can reap a child before the exit event is sent. Booking the record now keeps the
 * parent's time for that child from being taken for news. */
static void apply_early_records(Service *service)
{
    Kept *kept, *next;

    HASH_ITER (hh, service->follower->kept, kept, next) {
        ExitRecord record = kept->record;
        Process *process = tracker_find(&service->tracker, record.pid ? record.pid : record.thread);

        if (!process) {
            discard_older(service->follower, record.thread, clock_now() - RECORD_TIMEOUT);
            continue;
        }
        take(service->follower, record.thread, &record);
        apply_record(service, process, &record);
        if (process->ending)
            account_pass_up(&service->tracker, process);
    }
}

static void handle_overflow(Service *service)
{
    Follower *follower = service->follower;
    uint32_t drops = netlink_drops(follower->connector);
    int64_t lost = MAX(drops - follower->drops, 1);

    follower->drops = drops;
    pull_records(follower);
    discard_kept(follower);
    service->tracker.epoch++;
    service->counters.events_lost += lost;
    log_warning("event overflow: the kernel dropped %lld process events; rescanning",
                (long long)lost);
    service_notify(service, (Notice){.kind = NOTICE_OVERFLOW, .value = lost});
    service_rescan(service);
}

void proc_events_drain(Service *service)
{
    ProcEvent events[NETLINK_BATCH];
    bool overflowed = false;
    int more = 1;

    pull_records(service->follower);
    /* The kernel reports an overflow first, and then hands over the events from before it. */
    for (int batch = 0; more && batch < MAX_BATCHES; batch++) {
        size_t count;

        more = connector_read(service->follower->connector, events, &count);
        overflowed |= more == -ENOBUFS;
        handle_batch(service, events, count);
    }
    if (overflowed || more)
        handle_overflow(service);
    else
        apply_early_records(service);
}

static int on_events(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events, void *data)
{
    Service *service = data;

    service_sync(service);
    if (clock_now() >= service->follower->closely_until) {
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
        timer_arm(service->follower->rest, REST);
    }
    return 0;
}

/* While events keep coming, this is the only wake-up. */
static int on_rested(sd_event_source *source, UNUSED uint64_t time, void *data)
{
    Service *service = data;
    int64_t events_before = service->counters.events;

    service_sync(service);
    if (service->counters.events > events_before)
        timer_arm(source, REST);
    else
        sd_event_source_set_enabled(service->follower->input, SD_EVENT_ON);
    return 0;
}

void proc_events_closely(Service *service)
{
    if (!service->follower)
        return;
    service->follower->closely_until = clock_now() + CLOSE_WATCH;
    sd_event_source_set_enabled(service->follower->input, SD_EVENT_ON);
}

static bool saw_fork(Follower *follower, pid_t child)
{
    ProcEvent events[NETLINK_BATCH];
    size_t count;

    for (int batch = 0; batch < MAX_BATCHES; batch++) {
        if (connector_read(follower->connector, events, &count) == 0)
            break;
        for (size_t i = 0; i < count; i++)
            if (events[i].kind == EVENT_FORK && events[i].pid == child &&
                events[i].parent == getpid())
                return true;
    }
    return false;
}

/* Subscribing can succeed and yield nothing, or the pids of another namespace. */
static char *self_test(Follower *follower, char **taskstats_error)
{
    ExitRecord record;
    pid_t child = fork();

    if (child == 0)
        _exit(EXIT_SUCCESS);
    if (child < 0 || waitpid(child, NULL, 0) < 0)
        return xasprintf("cannot run the self-test: %s", strerror(errno));
    if (!saw_fork(follower, child))
        return xasprintf("a test fork was not reported with our pids, as happens in a container");
    if (pull_records(follower) == -EPROTO)
        *taskstats_error = xasprintf("this kernel's version 15 of the record cannot be read");
    else if (follower->taskstats && !take(follower, child, &record))
        *taskstats_error = xasprintf("a test process left no exit record");
    discard_kept(follower);
    return NULL;
}

char *proc_events_start(Service *service)
{
    CLEANUP(freep) char *taskstats_error = NULL;
    int64_t buffer_bytes = service->settings->event_buffer;
    char *error = NULL;
    Netlink *connector = connector_open(buffer_bytes, &error);

    if (!connector)
        return error;
    Follower *follower = service->follower = xcalloc(sizeof(*follower));
    follower->connector = connector;
    follower->taskstats = taskstats_open(buffer_bytes, &taskstats_error);
    follower->rest = timer_new(service->event, on_rested, service);
    error = self_test(follower, &taskstats_error);
    if (!error && sd_event_add_io(service->event, &follower->input, netlink_fd(connector), EPOLLIN,
                                  on_events, service) < 0)
        error = xasprintf("cannot watch the socket");
    if (error) {
        proc_events_stop(service);
        return error;
    }
    if (taskstats_error) {
        taskstats_close(follower->taskstats);
        follower->taskstats = NULL;
        service_set_feature(service, "taskstats", FEATURE_OFF,
                            "Run procd as root outside a container to count children that nobody "
                            "waits for.",
                            "%s", taskstats_error);
    } else {
        service->tracker.exit_records = true;
        service_set_feature(service, "taskstats", FEATURE_OK, NULL,
                            "each exit brings its CPU time and peak memory");
    }
    return NULL;
}

void proc_events_stop(Service *service)
{
    Follower *follower = service->follower;

    if (!follower)
        return;
    sd_event_source_unref(follower->input);
    sd_event_source_unref(follower->rest);
    connector_close(follower->connector);
    taskstats_close(follower->taskstats);
    discard_kept(follower);
    free(follower);
    service->follower = NULL;
}
