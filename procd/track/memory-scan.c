/* Two things are done here. When the node's memory changes, the members are sampled, so that short
 * peaks are seen. And when a family's sizes may overlap, workers read its proportional sizes. */
#include "procd/track/memory-scan.h"

#include <stdlib.h>
#include <string.h>

#include "procd/model/memory.h"
#include "procd/track/proc-events.h"
#include "procd/track/proc-read.h"
#include "procd/track/refresh.h"

#define NODE_CHANGE (8 * MIB)
/* Each of the two gets one part in this many of the time, and may save up this much. */
#define TIME_SHARE 100
#define MOST_SAVED (100 * MSEC)
#define READS_AT_ONCE 4
#define SHORT_QUEUE 8
/* A request waits for no more than this to be read, which takes a few milliseconds. */
#define QUICK_SCAN (512 * MIB)

typedef struct {
    ProcessRef ref;
    MemoryShare share;
    int64_t shared_hugetlb;
    bool read;
} Reading;

typedef struct MemoryScan {
    Monitor *monitor;
    Subscriber subscriber;
    Task task;
    int64_t node_memory;
    /* The time from which each kind of work is within its share again. */
    int64_t sample_at, scan_at;
    bool sampling;
    /* The ids of the families that wait for a scan. */
    Buffer queue;
    /* Refresh *: those that wait for the first so many of them, and the size of those. */
    Buffer waiting;
    size_t n_awaited;
    int64_t awaited_bytes;
    /* Of the scan that is running, if family_id is not 0: Reading, and how far it has got. */
    int64_t family_id;
    Buffer readings;
    size_t asked, answered;
    int64_t bytes;
} MemoryScan;

static void spend(int64_t *allowed_at, int64_t cost)
{
    *allowed_at = MAX(*allowed_at, clock_now() - TIME_SHARE * MOST_SAVED) + TIME_SHARE * cost;
}

/* Until it has been read, its name is the best guess. */
static bool runs_parents_program(const Process *process)
{
    return process->parent && (process->is_copy || strcmp(process->parent->sample.command,
                                                          process->sample.command) == 0);
}

/* Sizes that were read at different times do not add up, so such families are read together. */
static bool shares_with_parent(const Family *family)
{
    const Process *member;

    DL_FOREACH (family->parent ? family->members : NULL, member)
        if (member->sample.by_kind[MEMORY_SHARED] + member->sample.by_kind[MEMORY_HUGETLB] >
                MEMORY_TOLERANCE ||
            (member == family->root && runs_parents_program(member)))
            return true;
    return false;
}

/* It changes when a member runs, comes or goes. */
static int64_t activity(const Family *family)
{
    const Process *member;
    int64_t sum = 0;

    DL_FOREACH (family->members, member)
        sum += process_is_living(member) ? member->sampled_clock + member->serial : 0;
    return sum;
}

static void add_members(MemoryScan *scan, Family *family)
{
    const Process *member;
    Family *child;

    family->scanned_activity = activity(family);
    DL_FOREACH (family->members, member) {
        Reading reading = {.ref = process_ref(member)};

        memcpy(reading.share.size, member->sample.by_kind, sizeof(reading.share.size));
        if (process_is_living(member) && !member->stuck_since && !member->is_daemon)
            BUFFER_PUSH(&scan->readings, reading);
        scan->bytes += member->sample.memory;
    }
    DL_FOREACH (family->children, child)
        if (shares_with_parent(child))
            add_members(scan, child);
}

static void start_scan(MemoryScan *scan);

/* A process that left during the scan has raised the sizes of those that were read after it. So
 * the readings count only once a refresh has shown who is gone, and who has shrunk. */
static void on_sampled_after_scan(void *data, int error, UNUSED const char *reason)
{
    MemoryScan *scan = data;
    Tracker *tracker = scan->monitor->tracker;
    Family *top = family_find(tracker, scan->family_id);
    int64_t shared_hugetlb = 0;
    /* If that has only now come out, the family has to be read again, with its parent. */
    bool is_partial = top && shares_with_parent(top);

    if (is_partial)
        top->scanned_activity = 0;
    BUFFER_FOREACH (&scan->readings, Reading, reading) {
        Process *process = error || is_partial ? NULL : tracker_resolve(tracker, reading->ref);

        if (!process)
            continue;
        /* The kernel does not divide these among their users, so the most that any has counts. */
        reading->share.proportional[MEMORY_HUGETLB] +=
            MAX(reading->shared_hugetlb - shared_hugetlb, 0);
        shared_hugetlb = MAX(shared_hugetlb, reading->shared_hugetlb);
        free(process->share);
        process->share = reading->read ? memcpy(xcalloc(sizeof(MemoryShare)), &reading->share,
                                                sizeof(MemoryShare))
                                       : NULL;
    }
    if (top)
        memory_tally(tracker, top, clock_now());
    buffer_deinit(&scan->readings);
    scan->family_id = 0;
    if (!error)
        start_scan(scan);
}

static void take_reading(Reading *reading, Process *process, const ProcReading *answer)
{
    const ProcMemory *memory = &answer->memory;
    MemoryShare *share = &reading->share;

    reading->read = true;
    process->is_copy = answer->stat.runs_parents_program;
    share->borrowed = answer->borrows_memory;
    /* If its maps may not be read, it has inherited no more than its parent has. */
    if (memory->pss == UNKNOWN) {
        share->proportional[MEMORY_ANON] =
            runs_parents_program(process)
                ? share->size[MEMORY_ANON] - process->parent->sample.by_kind[MEMORY_ANON]
                : share->size[MEMORY_ANON] * (process->parent || process->roots);
        share->proportional[MEMORY_ANON] = MAX(share->proportional[MEMORY_ANON], 0);
        return;
    }
    reading->shared_hugetlb = share->borrowed ? 0 : memory->shared_hugetlb;
    for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++) {
        /* Shared pages that it has mapped meanwhile may have been read as another's alone. */
        int64_t gained = kind == MEMORY_ANON ? 0 : MAX(memory->size[kind] - share->size[kind], 0);

        share->proportional[kind] = MAX(memory->proportional[kind] - gained, 0);
        share->size[kind] = memory->size[kind] - gained;
    }
}

static ProcReadCallback on_read;

static void read_on(MemoryScan *scan)
{
    size_t count = BUFFER_COUNT(&scan->readings, Reading);

    while (scan->asked < count && scan->asked < scan->answered + READS_AT_ONCE) {
        Process *process = tracker_resolve(scan->monitor->tracker,
                                           BUFFER_AT(&scan->readings, Reading, scan->asked++).ref);

        if (process)
            proc_read(scan->monitor, process, READ_MEMORY, on_read, scan);
        else
            scan->answered++;
    }
    if (scan->answered < count)
        return;

    CLEANUP(buffer_deinit) Buffer refs = {0};
    BUFFER_FOREACH (&scan->readings, Reading, reading)
        BUFFER_PUSH(&refs, reading->ref);
    proc_events_sync(scan->monitor);
    refresh_processes(scan->monitor, (const void *)refs.data, count,
                      REFRESH_SAMPLE_ONLY | REFRESH_UNSEEN, on_sampled_after_scan, scan);
}

static void on_read(void *data, Process *process, const ProcReading *answer)
{
    MemoryScan *scan = data;

    if (scan->monitor->stopping)
        return;
    if (process) {
        Reading *reading = &BUFFER_AT(&scan->readings, Reading, scan->asked - 1);

        while (reading->ref.serial != process->serial)
            reading--;
        take_reading(reading, process, answer);
        /* Its clock does not show that it has run until the next timer tick. */
        process->sampled_at = INT64_MIN / 2;
        spend(&scan->scan_at, answer->cost);
    }
    scan->answered++;
    read_on(scan);
}

static bool needs_scan(const Family *family)
{
    return memory_is_uncertain(family) && activity(family) != family->scanned_activity;
}

static void release_waiting(MemoryScan *scan)
{
    BUFFER_FOREACH (&scan->waiting, Refresh *, refresh)
        refresh_release(*refresh);
    scan->waiting.size = scan->n_awaited = 0;
    scan->awaited_bytes = 0;
}

static void start_scan(MemoryScan *scan)
{
    while (!scan->family_id && scan->queue.size && clock_now() >= scan->scan_at) {
        Family *family = family_find(scan->monitor->tracker, BUFFER_AT(&scan->queue, int64_t, 0));

        if (scan->n_awaited == 0)
            release_waiting(scan);
        else
            scan->n_awaited--;
        buffer_drop_front(&scan->queue, sizeof(int64_t));
        if (family)
            family->scan_queued = false;
        if (!family || !needs_scan(family))
            continue;
        while (shares_with_parent(family))
            family = family->parent;
        scan->family_id = family->id;
        scan->asked = scan->answered = 0;
        scan->bytes = 0;
        add_members(scan, family);
        read_on(scan);
    }
    if (!scan->family_id || scan->bytes > QUICK_SCAN)
        release_waiting(scan);
}

static void scan_step(void *data, UNUSED int64_t until)
{
    start_scan(data);
}

static bool is_worth_waiting_for(MemoryScan *scan, const Family *family)
{
    int64_t unread = 0, bytes = scan->awaited_bytes;
    const Process *member;

    DL_FOREACH (family->members, member) {
        bytes += member->sample.memory;
        unread += member->share || !process_is_living(member) ? 0 : member->sample.memory;
    }
    if (unread <= MEMORY_TOLERANCE || bytes > QUICK_SCAN)
        return false;
    scan->awaited_bytes = bytes;
    return true;
}

static void on_refresh(void *data, const Notice *notice)
{
    MemoryScan *scan = data;
    Family *family = notice->family;

    if (!memory_is_uncertain(family))
        return;
    if (!family->scan_queued && needs_scan(family)) {
        family->scan_queued = true;
        BUFFER_PUSH(&scan->queue, family->id);
    }
    if (!scan->queue.size && !scan->family_id)
        return;
    if (notice->value & REFRESH_MEMORY && BUFFER_COUNT(&scan->queue, int64_t) <= SHORT_QUEUE &&
        is_worth_waiting_for(scan, family)) {
        refresh_hold(notice->refresh);
        BUFFER_PUSH(&scan->waiting, notice->refresh);
        scan->n_awaited = BUFFER_COUNT(&scan->queue, int64_t);
    }
    task_wake(&scan->task);
}

static void on_sampled(void *data, UNUSED int error, UNUSED const char *reason)
{
    MemoryScan *scan = data;

    scan->sampling = false;
    spend(&scan->sample_at, scan->monitor->sampling_time);
    scan->monitor->sampling_time = 0;
}

void memory_scan_tick(Monitor *monitor)
{
    MemoryScan *scan = monitor->memory_scan;

    start_scan(scan);
    if (scan->sampling || !monitor->tracker->tops || clock_now() < scan->sample_at)
        return;

    int64_t node_memory = procfs_node_memory();
    if (llabs(node_memory - scan->node_memory) < NODE_CHANGE)
        return;
    scan->node_memory = node_memory;
    scan->sampling = true;
    proc_events_sync(monitor);
    refresh_start(monitor, 0, REFRESH_SAMPLE_ONLY | REFRESH_UNSEEN, on_sampled, scan);
}

void memory_scan_init(Monitor *monitor)
{
    MemoryScan *scan = monitor->memory_scan = xcalloc(sizeof(*scan));

    *scan = (MemoryScan){monitor,
                         {NOTICE_BIT(NOTICE_REFRESH), on_refresh, .data = scan},
                         .task = {.step = scan_step, .data = scan},
                         .node_memory = procfs_node_memory()};
    tracker_subscribe(monitor->tracker, &scan->subscriber);
}

void memory_scan_deinit(Monitor *monitor)
{
    MemoryScan *scan = monitor->memory_scan;

    tracker_unsubscribe(monitor->tracker, &scan->subscriber);
    release_waiting(scan);
    task_cancel(&scan->task);
    buffer_deinit(&scan->waiting);
    buffer_deinit(&scan->queue);
    buffer_deinit(&scan->readings);
    free(scan);
}
