/* The roots of HTCondor's families are children of its daemons, which are roots themselves. So this
 * goes down from the master one generation at a time, and then lets marks and the markers in the
 * environment bring in the orphans. */
#include "procd/jobs/rebuild.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/jobs/lifecycle.h"
#include "procd/jobs/register.h"
#include "procd/model/account.h"
#include "procd/model/job.h"
#include "procd/track/identity.h"
#include "procd/track/marks.h"
#include "procd/track/proc-events.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"

/* The master, the startd and a starter. What a job starts is its own affair. */
#define MAX_PARENT_DEPTH 3
/* A family that was guessed is released when it has been empty for this long. */
#define EMPTY_TIME (60 * SEC)
#define EXEC_TIME SEC

typedef struct Rebuild {
    Subscriber subscriber;
    Task task;
    enum {
        REBUILD_FINDING,
        REBUILD_COMPLETING,
        REBUILD_IDLE,
    } phase;
    bool has_state, has_handover, has_ended_once;
    /* Ids of families: those whose roots' children are to be looked at, now and at the next tick;
     * those that have been made in this round; and those that were empty at the last check. */
    Buffer parents, next_parents, made, empty;
    int reads;
    /* The tracker's sequence number once the state had been loaded. */
    int64_t loaded;
    int64_t deadline, check_at;
    Waiters waiters;
} Rebuild;

static void on_read(void *data, UNUSED Process *read_one, const ProcReading *reading)
{
    CLEANUP(freep) RebuildRead *read = data;
    Rebuild *rebuild = read->service->rebuild;
    Process *process = tracker_resolve(&read->service->tracker, read->ref);

    if (read->service->stopping)
        return;
    if (process && !process->gone)
        read->done(read, process, reading);
    if (--rebuild->reads == 0 || rebuild->parents.size)
        task_wake(&rebuild->task);
}

void rebuild_read(RebuildRead read, Process *process, ProcReadKind kind)
{
    read.ref = process_ref(process);
    read.service->rebuild->reads++;
    proc_read(read.service->monitor, process, kind, on_read,
              memcpy(xcalloc(sizeof(read)), &read, sizeof(read)));
}

Family *rebuild_add_family(Service *service, Family *parent, pid_t root_pid, int64_t registered_at)
{
    Family *family =
        family_create(&service->tracker, parent, root_pid, NO_UID, ORIGIN_STOCK, 0, registered_at);

    family->sequence = 0;
    family->snapshot_seconds = parent->snapshot_seconds;
    BUFFER_PUSH(&service->rebuild->made, family->id);
    return family;
}

void rebuild_move(Service *service, Process *process, Family *family, const ProcReading *reading)
{
    Tracker *tracker = &service->tracker;
    Family *outer = process->family;
    const Process *last = family->members ? family->members->prev : NULL;

    tracker_move_tree(tracker, process, family);
    for (Process *moved = last ? last->next : family->members; moved; moved = moved->next)
        account_move_children(tracker, moved, outer);
    if (process->pid != family->root_pid)
        return;
    family_set_root(tracker, family, process);
    if (reading && reading->ancestor_pid == process->pid)
        operation_add_rule(service, family, RULE_ENVIRONMENT, &reading->ancestor_marker, 1);
}

static bool starts_families(const Process *process)
{
    const char *command = process->sample.command;

    return !strcmp(command, "condor_master") || !strcmp(command, "condor_startd") ||
           !strcmp(command, "condor_starter");
}

static bool was_registered(const Tracker *tracker, pid_t pid, int64_t born)
{
    const Family *family;

    DL_FOREACH (tracker->history, family)
        if (family->root_pid == pid && family->registered_at >= born)
            return true;
    return false;
}

/* A child that has its parent's name has yet to exec, and so to register. */
static bool seems_root(const Process *process, const ProcReading *reading)
{
    const Process *parent = process->parent;

    /* A starter's rm, which clears up after the job, may end before its environment is read. */
    if (!strcmp(process->sample.command, "condor_shadow") || !strcmp(process->sample.command, "rm"))
        return false;
    /* A tool that a daemon runs gets no marker of its own. */
    if (reading && reading->has_ancestors)
        return reading->ancestor_pid == process->pid;
    return starts_families(parent) && strcmp(parent->sample.command, process->sample.command) != 0;
}

static bool is_candidate(const Process *process)
{
    return !process->roots && !process->is_daemon && !process->gone && process->parent &&
           process->family && process->parent->roots == process->family;
}

static void judge(const RebuildRead *read, Process *process, const ProcReading *reading)
{
    Service *service = read->service;
    Tracker *tracker = &service->tracker;

    if (!is_candidate(process) || HASH_CNT(by_id, tracker->by_id) >= MAX_FAMILIES)
        return;
    int64_t born = reading ? reading->stat.start_ticks * procfs_tick_usec() : process->seen;
    Family *parent = process->family;
    uint64_t mark = marks_find_inner(service->monitor, process->pid);
    /* It may have yet to exec. */
    if (reading && !mark && !reading->ancestor_pid && clock_now() - born < EXEC_TIME)
        BUFFER_PUSH(&service->rebuild->next_parents, parent->id);
    /* With the mark of another, it is an orphan that its parent has adopted. If its birth is
     * unknown, it may only have inherited both the mark and the pid. */
    bool is_asked_for = !read->done;
    bool is_root = mark ? mark_root_pid(mark) == process->pid &&
                              (reading ? born <= mark_made_by(mark) : is_asked_for)
                        : seems_root(process, reading);
    if (!is_root || family_find_by_root(tracker, process->pid) ||
        was_registered(tracker, process->pid, born))
        return;

    Family *family = rebuild_add_family(service, parent, process->pid, born);
    family->guessed = true;
    family_set_mark(tracker, family, mark);
    family->watcher_pid = parent->root_pid;
    family_set_watcher(tracker, family, parent->root);
    rebuild_move(service, process, family, reading);
    BUFFER_PUSH(&service->rebuild->parents, family->id);
}

/* What the state says is right, unless a mark says more. It has counted the zombies already. */
static void look_at(Service *service, pid_t pid, bool is_unsaved)
{
    Monitor *monitor = service->monitor;
    Process *process = tracker_find(monitor->tracker, pid);

    if (process && process->roots)
        return;
    bool is_marked = mark_root_pid(marks_find_inner(monitor, pid)) == pid &&
                     !was_registered(monitor->tracker, pid, 0);
    /* Later on, a mark means that its registration is on the way. */
    if (service->rebuild->has_ended_once
            ? is_marked
            : process && process->serial <= service->rebuild->loaded && !is_marked)
        return;
    process = identity_search(monitor, pid, &(Search){.even_dead = is_unsaved || is_marked});
    if (!process || !is_candidate(process))
        return;
    ProcessRef ref = process_ref(process);
    identity_sample(monitor, process, 0);
    if ((process = tracker_resolve(monitor->tracker, ref)))
        /* A zombie has no environment, and its start time tells a root from a pid's next owner. */
        rebuild_read((RebuildRead){service, .done = judge}, process,
                     process->sample.state == 'Z' ? READ_STAT : READ_RULE_INPUTS);
}

static void look_at_children(Service *service, Family *family)
{
    Monitor *monitor = service->monitor;
    CLEANUP(buffer_deinit) Buffer children = {0};

    if (!family || !family->root || family->origin == ORIGIN_NATIVE || family->orphaned ||
        family_depth(family) > MAX_PARENT_DEPTH)
        return;
    pid_t pid = family->root_pid;
    identity_sample(monitor, family->root, SEC);
    CLEANUP(handle_close) int directory = procfs_open(pid, NULL);
    for (int64_t position = 0;
         directory >= 0 && procfs_children(directory, pid, &position, &children) > 0;)
        continue;
    handle_close(&directory);
    BUFFER_FOREACH (&children, uint64_t, child)
        look_at(service, (pid_t)*child,
                !service->rebuild->has_ended_once && !service->rebuild->has_state);
}

static void find_group(Service *service, Family *family)
{
    const Settings *settings = service->settings;
    CLEANUP(buffer_deinit) Buffer groups = {0};
    ProcStatus status;

    if (!settings->gid_min || !family->members ||
        procfs_status_of((family->root ? family->root : family->members)->pid, &status) < 0)
        return;
    procfs_parse_numbers(status.groups, &groups);
    BUFFER_FOREACH (&groups, uint64_t, gid)
        if (*gid >= settings->gid_min && *gid <= settings->gid_max &&
            !rules_use_group(&service->tracker, (gid_t)*gid))
            operation_add_rule(service, family, RULE_GROUP, gid, 1);
}

/* Only a suspension is likely to have stopped every member. */
static void find_suspension(Service *service, Family *top)
{
    const Process *member;

    if (!top->alive || service->settings->observed_master)
        return;
    FAMILY_FOREACH (&service->tracker, top, family)
        DL_FOREACH (family->members, member)
            if (process_is_living(member) && member->sample.state != 'T')
                return;
    orders_give(&service->tracker, top, SIGSTOP, 0, clock_now());
}

static void end_round(Service *service)
{
    Rebuild *rebuild = service->rebuild;

    if (!rebuild->has_ended_once)
        marks_give_missing(service->monitor);
    rebuild->made.size = 0;
    rebuild->phase = REBUILD_IDLE;
    rebuild->has_handover = false;
    rebuild->has_ended_once = true;
    buffer_deinit(&service->handover);
    waiters_complete(&rebuild->waiters, 0, 0);
}

static void on_refreshed(void *data, int error, UNUSED const char *reason)
{
    Service *service = data;

    if (error)
        return;
    if (service->rebuild->has_handover)
        handover_take_usage(service);
    BUFFER_FOREACH (&service->rebuild->made, int64_t, id) {
        Family *family = family_find(&service->tracker, *id);

        if (!family || family->end_reason)
            continue;
        if (!service->rebuild->has_ended_once || !family_may_be_starter(family->parent))
            find_suspension(service, family);
        if (!family->mark && family->root && !family->root->exited)
            marks_give(service->monitor, family);
        register_attach(service, family);
        register_announce(service, family);
        family_request_update(&service->tracker, family);
    }
    end_round(service);
}

static void on_scanned(void *data, UNUSED int error, UNUSED const char *reason)
{
    refresh_start(((Service *)data)->monitor, 0, REFRESH_UNSEEN, on_refreshed, data);
}

static void complete_families(Service *service)
{
    Rebuild *rebuild = service->rebuild;
    Monitor *monitor = service->monitor;

    rebuild->phase = REBUILD_COMPLETING;
    BUFFER_FOREACH (&rebuild->made, int64_t, id)
        if (family_find(&service->tracker, *id))
            find_group(service, family_find(&service->tracker, *id));
    if (rebuild->has_ended_once) {
        on_refreshed(service, 0, NULL);
        return;
    }
    log_info("%s %zu families", rebuild->has_handover ? "taking over" : "rebuilding",
             BUFFER_COUNT(&rebuild->made, int64_t));
    for (Process *process = service->tracker.processes; process; process = process->hh.next)
        process->mark_checked = false;
    monitor_start(monitor);
    rule_scan_await(monitor, rule_scan_after_last_gap(monitor), on_scanned, service);
}

static void rebuild_step(void *data, int64_t until)
{
    Service *service = data;
    Rebuild *rebuild = service->rebuild;
    size_t done = 0;

    if (rebuild->phase != REBUILD_FINDING)
        return;
    proc_events_sync(service->monitor);
    while (done < BUFFER_COUNT(&rebuild->parents, int64_t) && (done == 0 || clock_now() < until)) {
        look_at_children(
            service, family_find(&service->tracker, BUFFER_AT(&rebuild->parents, int64_t, done++)));
        rebuild->deadline = clock_now() + REFRESH_DEADLINE;
    }
    buffer_drop_front(&rebuild->parents, done * sizeof(int64_t));
    if (rebuild->parents.size)
        task_wake(&rebuild->task);
    else if (rebuild->reads && !pools_overdue(rebuild->deadline))
        return;
    else if (rebuild->made.size)
        complete_families(service);
    else
        end_round(service);
}

/* Nobody registers with an observer, and a starter that makes its own cgroup registers no job. */
static bool is_short_of_families(const Service *service, const Family *family)
{
    if (!family || !family->root)
        return false;
    if (service->settings->observed_master)
        return starts_families(family->root);
    return family->members->next && (!family->children || !family->children->prev->alive) &&
           family_may_be_starter(family);
}

/* The next tick gives the child time to register, or to exec. */
static void on_notice(void *data, const Notice *notice)
{
    Service *service = data;
    Buffer *next = &service->rebuild->next_parents;
    size_t count = BUFFER_COUNT(next, int64_t);

    if ((notice->kind == NOTICE_REFRESH ? notice->value & REFRESH_PERIODIC
                                        : is_candidate(notice->process)) &&
        is_short_of_families(service, notice->family) &&
        (!count || BUFFER_AT(next, int64_t, count - 1) != notice->family->id))
        BUFFER_PUSH(next, notice->family->id);
}

static void release_empty(Service *service)
{
    Rebuild *rebuild = service->rebuild;
    CLEANUP(buffer_deinit) Buffer before = buffer_take(&rebuild->empty);

    BUFFER_FOREACH (&before, int64_t, id) {
        Family *family = family_find(&service->tracker, *id);

        if (family && !family->alive && !family->root && !family->end_reason)
            lifecycle_release(service, family, END_EMPTIED, NULL, NULL, NULL);
    }
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        if (family->guessed && !family->alive)
            BUFFER_PUSH(&rebuild->empty, family->id);
}

void rebuild_tick(Service *service)
{
    Rebuild *rebuild = service->rebuild;

    BUFFER_FOREACH (&rebuild->next_parents, int64_t, id)
        if (is_short_of_families(service, family_find(&service->tracker, *id)))
            BUFFER_PUSH(&rebuild->parents, *id);
    rebuild->next_parents.size = 0;
    if (rebuild->phase == REBUILD_IDLE && rebuild->parents.size)
        rebuild->phase = REBUILD_FINDING;
    if (rebuild->phase == REBUILD_FINDING)
        task_wake(&rebuild->task);
    if (clock_now() < rebuild->check_at)
        return;
    rebuild->check_at = clock_now() + (service->settings->observed_master ? SEC : EMPTY_TIME);
    release_empty(service);
}

Family *service_rebuild_family(Service *service, pid_t root_pid)
{
    Process *process = root_pid > 0 ? identity_find(service->monitor, root_pid) : NULL;
    ProcessRef ref = process ? process_ref(process) : (ProcessRef){0};

    if (process && process->parent)
        identity_sample(service->monitor, process->parent, 0);
    if ((process = tracker_resolve(&service->tracker, ref)))
        identity_sample(service->monitor, process, 0);
    if ((process = tracker_resolve(&service->tracker, ref)))
        judge(&(RebuildRead){.service = service}, process, NULL);
    return family_find_by_root(&service->tracker, root_pid);
}

bool rebuild_is_running(const Service *service)
{
    return !service->rebuild->has_ended_once;
}

void service_await_rebuild(Service *service, Completion *done, void *data)
{
    if (rebuild_is_running(service))
        waiters_add(&service->rebuild->waiters, 0, done, data);
    else
        complete(done, data, 0, NULL);
}

void rebuild_init(Service *service)
{
    Rebuild *rebuild = service->rebuild = xcalloc(sizeof(*rebuild));
    const Family *master = family_find(&service->tracker, service->root_family_id);
    unsigned kinds =
        NOTICE_BIT(NOTICE_FORK) | NOTICE_BIT(NOTICE_JOINED) | NOTICE_BIT(NOTICE_REFRESH);

    *rebuild = (Rebuild){{kinds, on_notice, .data = service},
                         {rebuild_step, .data = service},
                         .loaded = service->tracker.sequence,
                         .deadline = clock_now() + REFRESH_DEADLINE};
    tracker_subscribe(&service->tracker, &rebuild->subscriber);
    /* A family that was loaded has no sequence number. */
    rebuild->has_state = !master || master->sequence == 0;
    rebuild->has_handover = handover_take_families(service);
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        if (!rebuild->has_handover)
            BUFFER_PUSH(&rebuild->parents, family->id);
    task_wake(&rebuild->task);
}

void rebuild_stop(Service *service)
{
    if (service->rebuild)
        waiters_complete(&service->rebuild->waiters, 0, -ECANCELED);
}

void rebuild_deinit(Service *service)
{
    Rebuild *rebuild = service->rebuild;

    buffer_deinit(&service->handover);
    if (!rebuild)
        return;
    tracker_unsubscribe(&service->tracker, &rebuild->subscriber);
    task_cancel(&rebuild->task);
    buffer_deinit(&rebuild->parents);
    buffer_deinit(&rebuild->next_parents);
    buffer_deinit(&rebuild->made);
    buffer_deinit(&rebuild->empty);
    free(rebuild);
}
