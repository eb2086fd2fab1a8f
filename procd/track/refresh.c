/* A survey looks at each process on the loop, has workers read what only they may, and then
 * books those readings. A parent's time for its children is booked only after a second look for
 * children that died meanwhile, or their time would count twice. */
#include "procd/track/refresh.h"

#include <errno.h>
#include <stdlib.h>

#include "procd/cgroup/manager.h"
#include "procd/jobs/naming.h"
#include "procd/linux/handle.h"
#include "procd/model/account.h"
#include "procd/track/identity.h"
#include "procd/track/proc-read.h"
#include "procd/track/rule-scan.h"

#define PATROL_DEADLINE (5 * SEC)
/* A process that has not run can still lose pages, so its figures are read again after this long:
 * soon if the survey is small, else rarely and spread out by pid. */
#define SMALL_MAX_AGE SEC
#define LARGE_MAX_AGE (120 * SEC)
/* With exit records, a parent that shows this much unexplained has a child we think alive. */
#define SUSPICIOUS_SURPLUS (100 * MSEC)
#define OWNER_SETTLES (10 * SEC)
#define MUCH_CPU (100 * MSEC)
enum {
    MANY_DEATHS = 16,
    SMALL_SURVEY = 64,
    MAX_READS_AT_ONCE = 128
};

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
} Reading;

struct Refresh {
    Service *service;
    Task task;
    /* UNKNOWN for a survey of single processes. */
    int64_t family_id;
    unsigned flags;
    uint16_t number;
    /* Some process may need a worker. An idle family's survey skips that phase. */
    bool has_reading;
    /* Of all families, it covers only those that this user may see. */
    uid_t viewer;
    Phase phase;
    /* ProcessRef; ids of all its families, and of the outermost; Reading. */
    Buffer refs, families, tops, readings;
    /* looked: how many of refs the first phase has covered. */
    size_t cursor, looked;
    int holds;
    int64_t deadline;
    Completion *done;
    void *data;
    Refresh *prev, *next;
};

void complete_nothing(UNUSED void *data, UNUSED int error, UNUSED const char *reason)
{
}

void refresh_hold(Refresh *survey)
{
    survey->holds++;
}

void refresh_release(Refresh *survey)
{
    survey->holds--;
    if (survey->phase == PHASE_OVER && survey->holds == 0)
        free(survey);
    else if (survey->phase != PHASE_OVER &&
             (survey->holds == 0 || survey->holds == MAX_READS_AT_ONCE / 2))
        task_wake(&survey->service->scheduler, &survey->task);
}

static void refresh_end(Refresh *survey, int error)
{
    Completion *done = survey->done;
    void *data = survey->data;

    task_cancel(&survey->service->scheduler, &survey->task);
    DL_DELETE(survey->service->surveys, survey);
    buffer_deinit(&survey->refs);
    buffer_deinit(&survey->families);
    buffer_deinit(&survey->tops);
    buffer_deinit(&survey->readings);
    survey->phase = PHASE_OVER;
    if (survey->holds == 0)
        free(survey);
    done(data, error, NULL);
}

static void add_process(Refresh *survey, const Process *process)
{
    ProcessRef ref = process_ref(process);

    BUFFER_PUSH(&survey->refs, ref);
}

static void add_children(Refresh *survey, const Process *parent)
{
    const Process *child;

    DL_FOREACH2 (parent->children, child, sibling_next)
        if (!child->gone)
            add_process(survey, child);
}

static bool needs_stat(const Refresh *survey, const Process *process);

static void look(Refresh *survey, Process *process)
{
    bool fresh = !(survey->flags & REFRESH_UNSEEN) &&
                 BUFFER_COUNT(&survey->refs, ProcessRef) <= SMALL_SURVEY;
    int64_t max_age = fresh ? SMALL_MAX_AGE : LARGE_MAX_AGE + process->pid % 120 * SEC;
    int64_t clock = process->sampled_clock;
    Identity identity = identity_sample(survey->service, process, max_age);
    bool active = (identity == IDENTITY_GONE || process->sampled_clock != clock) &&
                  process->refreshed_by != survey->number;

    if (identity == IDENTITY_AFTER_SYNC)
        add_process(survey, process);
    process->refreshed_by = survey->number;
    survey->has_reading |= process->exited || process->suspect || process->stuck_since ||
                           survey->flags & REFRESH_PROPORTIONAL || needs_stat(survey, process);

    if (!process->family || process->is_daemon)
        return;
    if (identity == IDENTITY_SURE && process->unwalked)
        identity_children(survey->service, process, &survey->refs);
    /* An ancestor can gain children in its sleep: by CLONE_PARENT, or as a subreaper. */
    for (Process *ancestor = process->parent;
         active && !survey->service->follower && ancestor && ancestor->family == process->family &&
         !ancestor->unwalked;
         ancestor = ancestor->parent) {
        ancestor->unwalked = true;
        add_process(survey, ancestor);
    }
}

static void on_stat(void *data, Process *process, const ProcReading *answer)
{
    Refresh *survey = data;

    if (process && survey->phase <= PHASE_WAIT) {
        Reading reading = {process_ref(process), answer->stat.reaped, answer->reaped_news};

        BUFFER_PUSH(&survey->readings, reading);
        /* One that could not be identified before has not been looked at. */
        if (process->sampled_clock == UNKNOWN || process->unwalked)
            look(survey, process);
    }
    refresh_release(survey);
}

static void on_proportional(void *data, Process *process, const ProcReading *answer)
{
    if (process)
        process->proportional = answer->proportional;
    refresh_release(data);
}

static void on_probe(void *data, Process *process, UNUSED const ProcReading *answer)
{
    if (process)
        process->suspect = process->sample.state == 'D';
    refresh_release(data);
}

static void ask(Refresh *survey, Process *process, ProcReadKind kind, ProcReadCallback *done)
{
    refresh_hold(survey);
    proc_read(survey->service, process, kind, done, survey);
}

/* A parent's time is rounded to ticks, so for a few short lives the exit records are as good, and
 * a request need not wait for a worker. */
static bool is_worth_correcting(const Refresh *survey, int64_t deaths, int64_t cpu)
{
    const Service *service = survey->service;

    return survey->flags & REFRESH_PERIODIC || !service->tracker.exit_records ||
           service->rescan_pending || deaths >= MANY_DEATHS || cpu >= MUCH_CPU;
}

static bool needs_stat(const Refresh *survey, const Process *process)
{
    if (process->epoch != survey->service->tracker.epoch)
        return true;
    if (!process->family || survey->flags & REFRESH_MEMBERS_ONLY)
        return false;
    if (survey->flags & REFRESH_START_TIMES && process->start_ticks == UNKNOWN)
        return true;
    return process_reaped_is_stale(process) &&
           (!process->reaped_known ||
            is_worth_correcting(survey, process->deaths, process->expected_child_cpu));
}

/* Only the starter knows what a job's root did in its last moments. */
static bool needs_reaper(const Refresh *survey, const Family *family, const Process *reaper)
{
    int64_t deaths = account_deaths_owed(reaper, family);

    return deaths > 0 && process_reaped_is_stale(reaper) && !reaper->stuck_since &&
           is_worth_correcting(survey, deaths, cpu_total(family->exited_cpu));
}

static void read_process(Refresh *survey, Process *process)
{
    bool patrol = survey->flags & REFRESH_PERIODIC;

    if (process->gone)
        return;
    if (process->stuck_since) {
        if (patrol)
            ask(survey, process, READ_PROBE, on_probe);
        return;
    }
    if (needs_stat(survey, process))
        ask(survey, process, READ_STAT, on_stat);
    if (process->exited || !process->family)
        return;
    if (survey->flags & REFRESH_PROPORTIONAL)
        ask(survey, process, READ_PROPORTIONAL, on_proportional);
    if (process->suspect &&
        (patrol || (survey->flags & REFRESH_DETAILS && process->sample.state == 'D')))
        ask(survey, process, READ_PROBE, on_probe);
}

static void read_family(Refresh *survey, Family *family)
{
    Service *service = survey->service;
    Process *reaper = tracker_resolve(&service->tracker, family->reaper);

    if (family->id == survey->family_id && reaper && needs_reaper(survey, family, reaper))
        ask(survey, reaper, READ_STAT, on_stat);
    if (family->counter_fd >= 0)
        family->instructions =
            family->counter_base + MAX(handle_read_counter(family->counter_fd), 0);
    if (survey->flags & (REFRESH_DETAILS | REFRESH_PERIODIC))
        naming_visit(service, family, survey);
    confine_refresh(service, family, survey, survey->flags);
}

static void look_again(Refresh *survey, Process *process)
{
    if (process->gone || procfs_clock(process->pid) >= 0)
        return;
    tracker_gone(&survey->service->tracker, process);
    add_children(survey, process);
}

/* Returns whether the second look is needed, and adds the parents' children to it. */
static bool plan_second_look(Refresh *survey)
{
    const Tracker *tracker = &survey->service->tracker;
    int64_t tolerance = tracker->exit_records ? SUSPICIOUS_SURPLUS : 0;
    bool needed = false;

    for (size_t i = 0; i < BUFFER_COUNT(&survey->readings, Reading); i++) {
        const Reading *reading = &BUFFER_AT(&survey->readings, Reading, i);
        const Process *process = tracker_resolve(tracker, reading->ref);

        if (process &&
            cpu_total(reading->reaped) - cpu_total(process->reaped) - process->expected_child_cpu >
                tolerance) {
            add_children(survey, process);
            needed = true;
        }
    }
    return needed;
}

static void book(Refresh *survey)
{
    Tracker *tracker = &survey->service->tracker;
    int64_t now = clock_now();

    /* Zombies first, so that what they pass up is there when their parents are booked. */
    for (size_t i = 0; i < BUFFER_COUNT(&survey->readings, Reading); i++) {
        const Reading *reading = &BUFFER_AT(&survey->readings, Reading, i);
        Process *process = tracker_resolve(tracker, reading->ref);

        if (process && process->exited)
            account_reaped(tracker, process, reading->reaped);
    }
    for (size_t i = 0; i < BUFFER_COUNT(&survey->readings, Reading); i++) {
        const Reading *reading = &BUFFER_AT(&survey->readings, Reading, i);
        Process *process = tracker_resolve(tracker, reading->ref);

        if (process && !process->exited)
            account_reaped(tracker, process, reading->reaped);
        if (process)
            process->reaped_booked = reading->reaped_news;
    }
    for (size_t i = 0; i < BUFFER_COUNT(&survey->tops, int64_t); i++) {
        Family *top = family_find(tracker, BUFFER_AT(&survey->tops, int64_t, i));

        if (top)
            account_tally(tracker, top, now);
    }
}

static bool must_wait(const Refresh *survey, int most_holds)
{
    return survey->holds > most_holds && !pools_overdue(survey->deadline);
}

/* Does one item of the phase. Returns false if none is left. */
static bool advance(Refresh *survey)
{
    Service *service = survey->service;

    if (survey->phase == PHASE_READ_FAMILIES) {
        if (survey->cursor == BUFFER_COUNT(&survey->families, int64_t))
            return false;
        Family *family =
            family_find(&service->tracker, BUFFER_AT(&survey->families, int64_t, survey->cursor++));
        if (family)
            read_family(survey, family);
        return true;
    }
    if (survey->phase == PHASE_WAIT ||
        (survey->phase == PHASE_READ_PROCESSES && !survey->has_reading) ||
        survey->cursor == BUFFER_COUNT(&survey->refs, ProcessRef))
        return false;

    Process *process =
        identity_ref(service, &BUFFER_AT(&survey->refs, ProcessRef, survey->cursor++));
    if (process && survey->phase == PHASE_LOOK)
        look(survey, process);
    else if (process && survey->phase == PHASE_READ_PROCESSES)
        read_process(survey, process);
    else if (process)
        look_again(survey, process);
    return true;
}

/* Returns false if the survey is over. */
static bool next_phase(Refresh *survey)
{
    size_t n_refs = BUFFER_COUNT(&survey->refs, ProcessRef);

    survey->cursor = 0;
    if (!survey->deadline)
        survey->deadline =
            clock_now() + (survey->flags & REFRESH_PERIODIC ? PATROL_DEADLINE : REFRESH_DEADLINE);
    if (survey->phase == PHASE_LOOK)
        survey->looked = n_refs;
    if (survey->phase == PHASE_WAIT && n_refs > survey->looked &&
        !pools_overdue(survey->deadline)) {
        /* Processes that were identified late had children that we did not know. */
        survey->cursor = survey->looked;
        survey->phase = PHASE_LOOK;
        survey->families.size = 0;
        return true;
    }
    if (survey->phase == PHASE_LOOK || survey->readings.size)
        service_sync(survey->service);
    if (survey->phase == PHASE_LOOK_AGAIN ||
        (survey->phase == PHASE_WAIT && !plan_second_look(survey))) {
        book(survey);
        refresh_end(survey, 0);
        return false;
    }
    survey->phase++;
    return true;
}

static void refresh_work(Refresh *survey, int64_t until)
{
    for (;;) {
        bool reading =
            survey->phase == PHASE_READ_PROCESSES || survey->phase == PHASE_READ_FAMILIES;

        if (must_wait(survey, survey->phase == PHASE_WAIT ? 0 : MAX_READS_AT_ONCE))
            return;
        /* Past the deadline, no more is asked of workers that are far behind. */
        bool behind = reading && survey->holds > MAX_READS_AT_ONCE;
        if ((behind || !advance(survey)) && !next_phase(survey))
            return;
        if (clock_now() >= until) {
            task_wake(&survey->service->scheduler, &survey->task);
            return;
        }
    }
}

static void refresh_step(void *data, int64_t until)
{
    Refresh *survey = data;

    service_sync(survey->service);
    refresh_work(survey, until);
}

static Refresh *refresh_new(Service *service, int64_t family_id, Completion *done, void *data)
{
    static uint16_t count;
    Refresh *survey = xcalloc(sizeof(*survey));

    *survey = (Refresh){.service = service,
                        .number = ++count,
                        .task = {.step = refresh_step, .data = survey},
                        .family_id = family_id,
                        .done = done,
                        .data = data};
    DL_APPEND(service->surveys, survey);
    return survey;
}

static void refresh_begin(Refresh *survey)
{
    if (survey->service->stopping)
        refresh_end(survey, -ECANCELED);
    else
        refresh_work(survey, clock_now() + TASK_SLICE);
}

/* HTCondor registers a job before it becomes its user's, so a young family may be anybody's. */
static bool concerns(const Refresh *survey, const Family *family)
{
    return family_is_visible(family, survey->viewer) ||
           (family->origin == ORIGIN_STOCK && clock_now() - family->registered_at < OWNER_SETTLES);
}

static void add_tree(Refresh *survey, Family *top)
{
    BUFFER_PUSH(&survey->tops, top->id);
    identity_members(survey->service, top, &survey->refs);
    FAMILY_FOREACH (&survey->service->tracker, top, family) {
        BUFFER_PUSH(&survey->families, family->id);
        if (survey->family_id == 0 && family->watcher && !family->watcher->family)
            add_process(survey, family->watcher);
    }
}

static void add_trees(Refresh *survey, Family *siblings)
{
    Family *family;

    DL_FOREACH (siblings, family) {
        if (concerns(survey, family))
            add_tree(survey, family);
        else
            add_trees(survey, family->children);
    }
}

static void on_swept(void *data, UNUSED int error, UNUSED const char *reason)
{
    Refresh *survey = data;
    Family *top = family_find(&survey->service->tracker, survey->family_id);

    if (top)
        add_tree(survey, top);
    else if (survey->family_id == 0)
        add_trees(survey, survey->service->tracker.tops);
    refresh_begin(survey);
}

void refresh_start_for(Service *service, uid_t viewer, int64_t family_id, unsigned flags,
                       Completion *done, void *data)
{
    Refresh *survey = refresh_new(service, family_id, done, data);

    survey->viewer = viewer;
    survey->flags = flags;
    rule_scan_await(service, rule_scan_for_refresh(service), on_swept, survey);
}

void refresh_start(Service *service, int64_t family_id, unsigned flags, Completion *done,
                   void *data)
{
    refresh_start_for(service, 0, family_id, flags, done, data);
}

void refresh_processes(Service *service, const ProcessRef *refs, size_t count, Completion *done,
                       void *data)
{
    Refresh *survey = refresh_new(service, UNKNOWN, done, data);

    buffer_append(&survey->refs, refs, count * sizeof(*refs));
    refresh_begin(survey);
}

void refresh_later(Service *service, ProcessRef ref)
{
    Refresh *survey = refresh_new(service, UNKNOWN, complete_nothing, NULL);

    BUFFER_PUSH(&survey->refs, ref);
    task_wake(&service->scheduler, &survey->task);
}

void refreshes_tick(Service *service, int64_t now)
{
    Refresh *survey;

    DL_FOREACH (service->surveys, survey)
        if (survey->holds > 0 && now >= survey->deadline)
            task_wake(&service->scheduler, &survey->task);
}

void refreshes_cancel(Service *service)
{
    while (service->surveys)
        refresh_end(service->surveys, -ECANCELED);
}
