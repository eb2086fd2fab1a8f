/* A refresh looks at each process on the loop, has workers read what only they may, and then
 * books those readings. A parent's time for its children is booked only after a second look for
 * children that died meanwhile, or their time would count twice. */
#include "procd/track/refresh.h"

#include <errno.h>
#include <stdlib.h>

#include "procd/model/account.h"
#include "procd/model/io.h"
#include "procd/model/memory.h"
#include "procd/track/identity.h"
#include "procd/track/inspect.h"
#include "procd/track/members.h"
#include "procd/track/proc-events.h"
#include "procd/track/proc-read.h"
#include "procd/track/rule-scan.h"

#define PERIODIC_DEADLINE (5 * SEC)
/* A process that has not run can still lose pages, so its figures are read again after this long:
 * soon if the refresh is small, else rarely and spread out by pid. */
#define SMALL_MAX_AGE SEC
#define LARGE_MAX_AGE (120 * SEC)
/* With exit records, a parent that shows this much unexplained has a child we think alive. */
#define SUSPICIOUS_SURPLUS (100 * MSEC)
#define OWNER_SETTLES (10 * SEC)
#define MUCH_CPU (100 * MSEC)
#define MANY_DEATHS 16
#define SMALL_REFRESH 64
/* Each goes through the processes that the reads of the one before have brought to light. */
#define MAX_PASSES 4
#define MAX_READS_AT_ONCE 128

typedef enum {
    PHASE_LOOK,
    PHASE_READ_PROCESSES,
    PHASE_READ_FAMILIES,
    PHASE_WAIT,
    PHASE_LOOK_AGAIN,
    PHASE_OVER,
} Phase;

typedef struct {
    ProcessRef ref;
    Cpu reaped;
    uint32_t reaped_news;
    Io io;
} Reading;

struct Refresh {
    Monitor *monitor;
    Task task;
    /* UNKNOWN for a refresh of single processes. */
    int64_t family_id;
    unsigned flags;
    uint16_t number;
    /* Some process may need a worker. An idle family's refresh skips that phase. */
    bool has_reading;
    /* Of all families, it covers only those that this user may see. */
    uid_t viewer;
    Phase phase;
    Members members;
    /* The ids of all its families; Reading; ProcessRef of those whose walk has failed once. */
    Buffer families, readings, unwalked;
    /* looked: how many of the members the first phase has covered. */
    size_t cursor, looked;
    /* While the member at the cursor is being walked, the sequence number from before. */
    int64_t walk_since;
    int passes;
    bool walks_retried, resumed;
    int holds;
    int64_t deadline;
    Completion *done;
    void *data;
    Refresh *prev, *next;
};

void refresh_hold(Refresh *refresh)
{
    refresh->holds++;
}

void refresh_release(Refresh *refresh)
{
    refresh->holds--;
    if (refresh->phase == PHASE_OVER && refresh->holds == 0)
        free(refresh);
    else if (refresh->phase != PHASE_OVER &&
             (refresh->holds == 0 || refresh->holds == MAX_READS_AT_ONCE / 2))
        task_wake(&refresh->task);
}

static void refresh_end(Refresh *refresh, int error)
{
    complete(refresh->done, refresh->data, error, NULL);
    task_cancel(&refresh->task);
    DL_DELETE(refresh->monitor->refreshes, refresh);
    members_deinit(&refresh->members);
    buffer_deinit(&refresh->families);
    buffer_deinit(&refresh->readings);
    buffer_deinit(&refresh->unwalked);
    refresh->phase = PHASE_OVER;
    if (refresh->holds == 0)
        free(refresh);
}

static void add_children(Refresh *refresh, const Process *parent)
{
    const Process *child;

    DL_FOREACH2 (parent->children, child, sibling_next)
        if (!child->gone)
            members_add(&refresh->members, child);
}

/* A parent's time is rounded to ticks, so for a few short lives the exit records are as good, and
 * a request need not wait for a worker. */
static bool is_worth_correcting(const Refresh *refresh, int64_t deaths, int64_t cpu)
{
    const Monitor *monitor = refresh->monitor;

    return refresh->flags & REFRESH_PERIODIC || !monitor->tracker->exit_records ||
           monitor->rescan_pending || deaths >= MANY_DEATHS || cpu >= MUCH_CPU;
}

/* HTCondor is not told of it, and an admin's look at a whole node makes do with the periodic one.
 */
static bool needs_io(const Refresh *refresh, const Process *process)
{
    return process->io_stale && process->family && !process->is_daemon &&
           (refresh->flags & REFRESH_PERIODIC ||
            (refresh->flags & REFRESH_MEMORY && members_count(&refresh->members) <= SMALL_REFRESH));
}

static bool needs_stat(const Refresh *refresh, const Process *process)
{
    if (process->epoch != refresh->monitor->tracker->epoch || needs_io(refresh, process))
        return true;
    if (!process->family || refresh->flags & REFRESH_MEMBERS_ONLY)
        return false;
    if ((refresh->flags & REFRESH_START_TIMES && process->start_ticks == UNKNOWN) ||
        memory_has_spike(process))
        return true;
    return process_reaped_is_stale(process) &&
           (!process->reaped_known ||
            is_worth_correcting(refresh, process->deaths, process->expected_child_cpu));
}

/* Returns whether the process is known well enough to be walked. */
static bool sample(Refresh *refresh, Process *process)
{
    Monitor *monitor = refresh->monitor;
    bool fresh = !(refresh->flags & (REFRESH_UNSEEN | REFRESH_PERIODIC)) &&
                 members_count(&refresh->members) <= SMALL_REFRESH;
    int64_t max_age = fresh ? SMALL_MAX_AGE : LARGE_MAX_AGE + process->pid % 120 * SEC;
    int64_t clock = process->sampled_clock;
    ProcessRef ref = process_ref(process);
    Identity identity = identity_sample(monitor, process, max_age);

    process = tracker_resolve(monitor->tracker, ref);
    if (!process)
        return false;
    bool active = (identity == IDENTITY_GONE || process->sampled_clock != clock) &&
                  process->refreshed_by != refresh->number;
    process->refreshed_by = refresh->number;
    inspect_expire(process);
    refresh->has_reading |= process->exited || process->suspect || process->stuck_since ||
                            refresh->flags & (REFRESH_PROPORTIONAL | REFRESH_COMMANDS) ||
                            needs_stat(refresh, process);
    refresh->has_reading &= !(refresh->flags & REFRESH_SAMPLE_ONLY);
    if (!process->family || process->is_daemon)
        return false;

    /* An ancestor can gain children in its sleep: by CLONE_PARENT, or as a subreaper. */
    for (Process *ancestor = process->parent;
         active && ancestor && ancestor->family == process->family && !ancestor->unwalked &&
         !identity_is_followed(monitor, ancestor);
         ancestor = ancestor->parent) {
        ancestor->unwalked = true;
        members_add(&refresh->members, ancestor);
    }
    return identity == IDENTITY_SURE && (process->unwalked || process->walk);
}

static void look(Refresh *refresh, ProcessRef ref, Process *process, int64_t until)
{
    int error = 0;

    if (process && !refresh->walk_since && sample(refresh, process))
        refresh->walk_since = refresh->monitor->tracker->sequence;
    if (refresh->walk_since)
        error = identity_walk(refresh->monitor, ref, refresh->walk_since, until);
    if (error == -EINPROGRESS)
        return;
    if (error && !refresh->walks_retried)
        BUFFER_PUSH(&refresh->unwalked, ref);
    refresh->walk_since = 0;
    refresh->cursor++;
}

static void on_stat(void *data, Process *process, const ProcReading *answer)
{
    Refresh *refresh = data;

    if (process && refresh->phase <= PHASE_WAIT) {
        Reading reading = {process_ref(process), answer->stat.reaped, answer->reaped_news,
                           answer->io};

        BUFFER_PUSH(&refresh->readings, reading);
        memory_note_spike(refresh->monitor->tracker, process, answer->stat.faults);
        /* One that could not be identified before has not been looked at. */
        if (answer->identified)
            members_add(&refresh->members, process);
    }
    refresh_release(refresh);
}

static void on_proportional(void *data, Process *process, const ProcReading *answer)
{
    if (process)
        process->proportional = answer->memory.pss;
    refresh_release(data);
}

static void on_probe(void *data, Process *process, UNUSED const ProcReading *answer)
{
    if (process)
        process->suspect = process->sample.state == 'D';
    refresh_release(data);
}

static void on_inspected(void *data)
{
    refresh_release(data);
}

static void ask(Refresh *refresh, Process *process, ProcReadKind kind, ProcReadCallback *done)
{
    refresh_hold(refresh);
    proc_read(refresh->monitor, process, kind, done, refresh);
}

/* Only the starter knows what a job's root did in its last moments. */
static bool needs_reaper(const Refresh *refresh, const Family *family, const Process *reaper)
{
    int64_t deaths = account_deaths_owed(reaper, family);

    return deaths > 0 && process_reaped_is_stale(reaper) && !reaper->stuck_since &&
           is_worth_correcting(refresh, deaths, cpu_total(family->exited_cpu));
}

static void read_process(Refresh *refresh, Process *process)
{
    bool periodic = refresh->flags & REFRESH_PERIODIC;

    if (process->gone)
        return;
    if (refresh->flags & REFRESH_COMMANDS && process->family && !process->exited)
        refresh->holds += inspect_process(refresh->monitor, process, on_inspected, refresh);
    if (process->stuck_since) {
        if (periodic)
            ask(refresh, process, READ_PROBE, on_probe);
        return;
    }
    if (needs_io(refresh, process)) {
        process->io_stale = false;
        ask(refresh, process, READ_STAT_AND_IO, on_stat);
    } else if (needs_stat(refresh, process)) {
        ask(refresh, process, READ_STAT, on_stat);
    }
    if (process->exited || !process->family)
        return;
    if (refresh->flags & REFRESH_PROPORTIONAL)
        ask(refresh, process, READ_MEMORY, on_proportional);
    if (process->suspect &&
        (periodic || (refresh->flags & REFRESH_DETAILS && process->sample.state == 'D')))
        ask(refresh, process, READ_PROBE, on_probe);
}

static void read_family(Refresh *refresh, Family *family)
{
    Monitor *monitor = refresh->monitor;
    Process *reaper = tracker_resolve(monitor->tracker, family->reaper);

    if (family->id == refresh->family_id && reaper && needs_reaper(refresh, family, reaper))
        ask(refresh, reaper, READ_STAT, on_stat);
    if (family->counter_fd >= 0)
        family->instructions =
            family->counter_base + MAX(handle_read_counter(family->counter_fd), 0);
    tracker_notify(monitor->tracker,
                   (Notice){NOTICE_REFRESH, family, .refresh = refresh, .value = refresh->flags});
}

static void look_again(Refresh *refresh, Process *process)
{
    int64_t clock = process->gone ? 0 : procfs_clock(process->pid);
    /* A clock never runs back, so the pid has a new owner. */
    bool is_replaced =
        !identity_is_followed(refresh->monitor, process) && clock < cpu_total(process->cpu) / 2;

    if (process->gone || (clock >= 0 && !is_replaced))
        return;
    /* A root's exit event is still to bring its status. */
    if (process->roots && !process->exited && identity_knows_children(refresh->monitor, process))
        account_pass_up(refresh->monitor->tracker, process);
    else
        tracker_gone(refresh->monitor->tracker, process);
    add_children(refresh, process);
}

/* Returns whether the second look is needed, and adds the parents' children to it. */
static bool plan_second_look(Refresh *refresh)
{
    const Tracker *tracker = refresh->monitor->tracker;
    int64_t tolerance =
        tracker->exit_records && monitor_is_current(refresh->monitor) ? SUSPICIOUS_SURPLUS : 0;
    bool needed = false;

    BUFFER_FOREACH (&refresh->readings, Reading, reading) {
        const Process *process = tracker_resolve(tracker, reading->ref);

        if (!process)
            continue;
        Io known = process->io ? process->io->total : (Io){0};
        if (cpu_total(reading->reaped) - cpu_total(process->reaped) - process->expected_child_cpu >
                tolerance ||
            reading->io.read > known.read || reading->io.written > known.written) {
            add_children(refresh, process);
            needed = true;
        }
    }
    return needed;
}

static void book(Refresh *refresh)
{
    Tracker *tracker = refresh->monitor->tracker;
    int64_t now = clock_now();

    /* Zombies first, so that what they pass up is there when their parents are booked. */
    BUFFER_FOREACH (&refresh->readings, Reading, reading) {
        Process *process = tracker_resolve(tracker, reading->ref);

        if (process)
            process->reaped_booked = reading->reaped_news;
        if (process && process->exited)
            account_reaped(tracker, process, reading->reaped);
    }
    BUFFER_FOREACH (&refresh->readings, Reading, reading) {
        Process *process = tracker_resolve(tracker, reading->ref);

        if (process && !process->exited)
            account_reaped(tracker, process, reading->reaped);
        if (process)
            io_note_reading(tracker, process, reading->io);
    }
    BUFFER_FOREACH (&refresh->members.tops, int64_t, id) {
        Family *top = family_find(tracker, *id);

        if (top && refresh->flags & REFRESH_SAMPLE_ONLY)
            memory_tally(tracker, top, now);
        else if (top)
            account_tally(tracker, top, now);
    }
}

static bool must_wait(const Refresh *refresh, int most_holds)
{
    return refresh->holds > most_holds && !pools_overdue(refresh->deadline);
}

/* Does one item of the phase. Returns false if none is left. */
static bool advance(Refresh *refresh, int64_t until)
{
    Tracker *tracker = refresh->monitor->tracker;

    if (refresh->phase == PHASE_READ_FAMILIES) {
        if (refresh->cursor == BUFFER_COUNT(&refresh->families, int64_t))
            return false;
        Family *family =
            family_find(tracker, BUFFER_AT(&refresh->families, int64_t, refresh->cursor++));
        if (family)
            read_family(refresh, family);
        return true;
    }
    if (refresh->phase == PHASE_WAIT ||
        (refresh->phase == PHASE_READ_PROCESSES &&
         (!refresh->has_reading || refresh->cursor == refresh->looked)))
        return false;
    if (refresh->cursor == members_count(&refresh->members))
        return refresh->phase == PHASE_LOOK && members_add_found(&refresh->members, tracker);

    ProcessRef ref = members_at(&refresh->members, refresh->cursor);
    Process *process = tracker_resolve(tracker, ref);
    if (refresh->phase == PHASE_LOOK) {
        look(refresh, ref, process, until);
        return true;
    }
    refresh->cursor++;
    if (process && refresh->phase == PHASE_READ_PROCESSES)
        read_process(refresh, process);
    else if (process)
        look_again(refresh, process);
    return true;
}

/* Those that workers have identified have yet to be looked at, and their parents to be walked. */
static bool has_more_to_look_at(Refresh *refresh)
{
    buffer_append(&refresh->members.refs, refresh->unwalked.data, refresh->unwalked.size);
    refresh->walks_retried |= refresh->unwalked.size > 0;
    refresh->unwalked.size = 0;
    members_add_found(&refresh->members, refresh->monitor->tracker);
    return members_count(&refresh->members) > refresh->looked && ++refresh->passes < MAX_PASSES;
}

/* Returns false if the refresh is over. */
static bool next_phase(Refresh *refresh)
{
    refresh->cursor = 0;
    if (!refresh->deadline)
        refresh->deadline = clock_now() + (refresh->flags & REFRESH_PERIODIC ? PERIODIC_DEADLINE
                                                                             : REFRESH_DEADLINE);
    if (refresh->phase == PHASE_LOOK) {
        refresh->cursor = refresh->looked;
        refresh->looked = members_count(&refresh->members);
    }
    if (refresh->phase == PHASE_WAIT && refresh->has_reading && has_more_to_look_at(refresh)) {
        refresh->cursor = refresh->looked;
        refresh->phase = PHASE_LOOK;
        refresh->families.size = 0;
        return true;
    }
    if (refresh->phase == PHASE_LOOK || refresh->readings.size)
        proc_events_sync(refresh->monitor);
    if (refresh->phase == PHASE_LOOK_AGAIN ||
        (refresh->phase == PHASE_WAIT && !plan_second_look(refresh))) {
        book(refresh);
        refresh_end(refresh, 0);
        return false;
    }
    refresh->phase++;
    return true;
}

static void work_until(Refresh *refresh, int64_t until)
{
    /* Whoever starts one has just taken in the events. */
    if (refresh->resumed)
        proc_events_sync(refresh->monitor);
    refresh->resumed = true;
    for (;;) {
        bool reading =
            refresh->phase == PHASE_READ_PROCESSES || refresh->phase == PHASE_READ_FAMILIES;

        if (must_wait(refresh, refresh->phase == PHASE_WAIT ? 0 : MAX_READS_AT_ONCE))
            return;
        /* Past the deadline, no more is asked of workers that are far behind. */
        bool behind = reading && refresh->holds > MAX_READS_AT_ONCE;
        if ((behind || !advance(refresh, until)) && !next_phase(refresh))
            return;
        if (clock_now() >= until) {
            task_wake(&refresh->task);
            return;
        }
    }
}

static void refresh_step(void *data, int64_t until)
{
    Refresh *refresh = data;
    Monitor *monitor = refresh->monitor;
    int64_t began = refresh->flags & REFRESH_SAMPLE_ONLY ? clock_now() : 0;

    work_until(refresh, until);
    monitor->sampling_time += began ? clock_now() - began : 0;
}

static Refresh *refresh_new(Monitor *monitor, int64_t family_id, Completion *done, void *data)
{
    static uint16_t count;
    Refresh *refresh = xcalloc(sizeof(*refresh));

    *refresh =
        (Refresh){.monitor = monitor,
                  .number = ++count,
                  .task = {.step = refresh_step, .data = refresh, .user = task_current_user()},
                  .family_id = family_id,
                  .done = done,
                  .data = data};
    return refresh;
}

static void refresh_begin(Refresh *refresh)
{
    DL_APPEND(refresh->monitor->refreshes, refresh);
    if (refresh->monitor->stopping)
        refresh_end(refresh, -ECANCELED);
    else if (refresh->resumed)
        task_wake(&refresh->task);
    else
        task_start(&refresh->task);
}

/* HTCondor registers a job before it becomes its user's, so a young family may be anybody's. */
static bool concerns(const Refresh *refresh, const Family *family)
{
    return family_is_visible(family, refresh->viewer) ||
           (family->origin == ORIGIN_STOCK && clock_now() - family->registered_at < OWNER_SETTLES);
}

static void add_tree(Refresh *refresh, Family *top)
{
    members_add_family(&refresh->members, refresh->monitor->tracker, top);
    FAMILY_FOREACH (refresh->monitor->tracker, top, family) {
        BUFFER_PUSH(&refresh->families, family->id);
        if (refresh->family_id == 0 && family->watcher && !family->watcher->family)
            members_add(&refresh->members, family->watcher);
    }
}

static void add_trees(Refresh *refresh, Family *siblings)
{
    Family *family;

    DL_FOREACH (siblings, family) {
        if (concerns(refresh, family))
            add_tree(refresh, family);
        else
            add_trees(refresh, family->children);
    }
}

static void on_scanned(void *data, UNUSED int error, UNUSED const char *reason)
{
    Refresh *refresh = data;
    Family *top = family_find(refresh->monitor->tracker, refresh->family_id);

    if (top)
        add_tree(refresh, top);
    else if (refresh->family_id == 0)
        add_trees(refresh, refresh->monitor->tracker->tops);
    refresh_begin(refresh);
}

void refresh_start_for(Monitor *monitor, uid_t viewer, int64_t family_id, unsigned flags,
                       Completion *done, void *data)
{
    Refresh *refresh = refresh_new(monitor, family_id, done, data);

    refresh->viewer = viewer;
    refresh->flags = flags;
    int64_t scan = rule_scan_for_refresh(monitor);
    if (rule_scan_is_done(monitor, scan))
        on_scanned(refresh, 0, NULL);
    else
        rule_scan_await(monitor, scan, on_scanned, refresh);
}

void refresh_start(Monitor *monitor, int64_t family_id, unsigned flags, Completion *done,
                   void *data)
{
    refresh_start_for(monitor, 0, family_id, flags, done, data);
}

void refresh_processes(Monitor *monitor, const ProcessRef *refs, size_t count, unsigned flags,
                       Completion *done, void *data)
{
    Refresh *refresh = refresh_new(monitor, UNKNOWN, done, data);

    refresh->flags = flags;
    buffer_append(&refresh->members.refs, refs, count * sizeof(*refs));
    refresh_begin(refresh);
}

void refresh_later(Monitor *monitor, ProcessRef ref)
{
    Refresh *refresh = refresh_new(monitor, UNKNOWN, NULL, NULL);

    BUFFER_PUSH(&refresh->members.refs, ref);
    refresh->resumed = true;
    refresh_begin(refresh);
}

void refreshes_tick(Monitor *monitor, int64_t now)
{
    Refresh *refresh;

    DL_FOREACH (monitor->refreshes, refresh)
        if (refresh->holds > 0 && now >= refresh->deadline)
            task_wake(&refresh->task);
}

void refreshes_cancel(Monitor *monitor)
{
    while (monitor->refreshes)
        refresh_end(monitor->refreshes, -ECANCELED);
}
