#include "procd/jobs/lifecycle.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>

#include "procd/base/log.h"
#include "procd/cgroup/manager.h"
#include "procd/model/rules.h"
#include "procd/store/store.h"
#include "procd/track/exit-watch.h"
#include "procd/track/proc-events.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"
#include "procd/track/signal-batch.h"

/* A killed family is checked after half the time since the kill, within these bounds. */
#define CHECK_SOONEST (2 * MSEC)
#define CHECK_LATEST SEC
/* From this long after a kill, each check repeats it. */
#define REPEAT_KILL_AFTER (250 * MSEC)
/* How long a kill waits for a sweep that stuck processes do not cut short. */
#define SEARCH_TIME (30 * SEC)
/* How long a snapshot waits for the killed to die. A startd that counts any sleeps a second. */
#define DYING_TIME (250 * MSEC)

typedef struct Snapshot Snapshot;
struct Snapshot {
    int64_t asked_at;
    Completion *done;
    void *data;
    Snapshot *prev, *next;
};

/* A step in a family's life that waits for something. The family cannot finish meanwhile. */
typedef struct {
    Service *service;
    Family *family;
    Usage *ret_usage;
    Completion *done;
    void *data;
} Hold;

static Hold *hold_new(Service *service, Family *family)
{
    Hold *hold = xcalloc(sizeof(*hold));

    *hold = (Hold){.service = service, .family = family, .done = complete_nothing};
    family->holds++;
    return hold;
}

static void notify(Service *service, NoticeKind kind, const Family *family)
{
    service_notify(service, (Notice){.kind = kind, .family = family});
}

static void on_joined(void *data, Process *process, bool born)
{
    Service *service = data;
    const Family *family = process->family;

    if (born)
        service_notify(service, (Notice){.kind = NOTICE_FORK,
                                         .family = family,
                                         .pid = process->pid,
                                         .parent_pid = process->parent->pid});
    else
        confine_joined(service, process);
    if (family_doom(family) || family->suspended_at) {
        ProcessRef ref = process_ref(process);

        BUFFER_PUSH(&service->latecomers, ref);
        task_wake(&service->scheduler, &service->chores);
        proc_events_closely(service);
    }
}

static void on_exited(void *data, Process *process, int64_t status)
{
    Service *service = data;
    Notice notice = {NOTICE_EXIT, process->family, .pid = process->pid, .value = status};
    Family *family;

    if (process->family) {
        service_notify(service, notice);
        confine_exited(service, process, status);
    }
    if (process->roots) {
        notice.kind = NOTICE_ROOT_EXITED;
        notice.family = process->roots;
        service_notify(service, notice);
    }
    DL_FOREACH2 (process->watched, family, watched_next)
        service_review(service, family);
    for (family = process->family; family && family->alive == 0; family = family->parent) {
        /* When polling, a daemonized child can be all that is left. */
        if (family->rules && !service->follower)
            family->rule_scan_needed = rule_scan_request(service);
        service_review(service, family);
    }
}

static void on_forgotten(void *data, Process *process)
{
    exit_watch_drop(data, process->pid);
    store_forget(data, process);
}

static void finish(Service *service, Family *family)
{
    family->final_tracking = service_tracking(service, family);
    confine_forget(service, family);
    closep(&family->counter_fd);

    /* Watchers of the families around it are told while it is still among them. */
    family->finished_at = clock_now();
    notify(service, NOTICE_FINISHED, family);
    family_finish(&service->tracker, family, family->finished_at);
}

static void conclude(Service *service, Family *family)
{
    Tracker *tracker = &service->tracker;

    if (rule_scan_is_done(service, family->rule_scan_needed) && family->killed_at &&
        family->alive == 0 && !rule_scan_was_thorough(service, family->rule_scan_needed) &&
        clock_now() - family->killed_at < SEARCH_TIME)
        family->rule_scan_needed = rule_scan_request(service);
    if (!rule_scan_is_done(service, family->rule_scan_needed)) {
        service_review(service, family);
        return;
    }
    if (family->alive == 0 && !family->cgroup.populated) {
        if (family->killed_at)
            family_changed(tracker, family);
        family->killed_at = 0;
        family->lingering = false;
        if (!family->emptied) {
            family->emptied = true;
            notify(service, NOTICE_EMPTY, family);
        }
        if (family->orphaned && !family->end_reason)
            family_release(tracker, family, END_EMPTIED);
    }
    if (!family->end_reason || family->killed_at)
        return;
    rules_drop(tracker, family);
    if (family->cgroup.location.size)
        confine_release(service, family);
    else
        finish(service, family);
}

static void on_refreshed(void *data, int error, UNUSED const char *reason)
{
    CLEANUP(freep) Hold *hold = data;
    Service *service = hold->service;
    Family *family = hold->family;

    if (hold->ret_usage)
        *hold->ret_usage = family->usage;
    if (--family->holds == 0 && !error) {
        bool asked_again = family->review_missed;

        family->review_missed = false;
        if (asked_again)
            service_review(service, family);
        /* A fork that is still queued must not find its family concluded. */
        service_sync(service);
        conclude(service, family);
    }
    hold->done(hold->data, error, NULL);
}

static void on_swept(void *data, UNUSED int error, UNUSED const char *reason)
{
    Hold *hold = data;

    refresh_start(hold->service, hold->family->id, 0, on_refreshed, hold);
}

static void settle(Hold *hold)
{
    rule_scan_await(hold->service, hold->family->rule_scan_needed, on_swept, hold);
}

void lifecycle_release(Service *service, Family *family, EndReason reason, Usage *ret_usage,
                       Completion *done, void *data)
{
    Hold *hold = hold_new(service, family);
    Process *watcher = family->watcher;

    hold->ret_usage = ret_usage;
    hold->done = done;
    hold->data = data;
    if (!family->end_reason)
        family_release(&service->tracker, family, reason);
    if (watcher && !watcher->watched && !watcher->roots)
        exit_watch_drop(service, watcher->pid);
    if (watcher && !watcher->candidate)
        tracker_dismiss(&service->tracker, watcher);
    settle(hold);
}

static bool has_lost_watcher(const Family *family)
{
    return family->watcher_pid && !family->end_reason && !family->orphaned &&
           (!family->watcher || family->watcher->exited);
}

static void review(Service *service, Family *family)
{
    family->review_queued = false;
    if (has_lost_watcher(family)) {
        log_info("the watcher %d of family %d has died", family->watcher_pid, family->root_pid);
        service_notify(service, (Notice){NOTICE_WATCHER_DIED, family, .pid = family->watcher_pid});
        if (family->kill_on_watcher_death)
            lifecycle_doom(service, family, family->registrant);
        else if (family->rules)
            family->rule_scan_needed = rule_scan_request(service);
        lifecycle_release(service, family, END_WATCHER_DIED, NULL, complete_nothing, NULL);
        return;
    }
    if (family->holds) {
        family->review_missed = true;
        return;
    }

    bool emptying = family->alive == 0 && (!family->emptied || family->killed_at);
    bool leaving = family->end_reason ? !family->killed_at : family->orphaned && !family->alive;
    if (!emptying && !leaving)
        return;
    /* The last survey is for the watchers, the history and the cgroup. */
    if (service->observer || family->end_reason || family->orphaned || family->cgroup.path ||
        !rule_scan_is_done(service, family->rule_scan_needed))
        settle(hold_new(service, family));
    else
        conclude(service, family);
}

void service_review(Service *service, Family *family)
{
    if (family->review_queued)
        return;
    family->review_queued = true;
    BUFFER_PUSH(&service->reviews, family->id);
    task_wake(&service->scheduler, &service->chores);
}

static void do_chores(void *data, int64_t until)
{
    Service *service = data;
    size_t done = 0;

    service_sync(service);
    if (service->latecomers.size)
        signal_batch_start(service, (SignalOrder){.kind = SIGNAL_ENFORCE},
                           buffer_take(&service->latecomers), complete_nothing, NULL);
    for (size_t count = BUFFER_COUNT(&service->reviews, int64_t); done < count;) {
        Family *family =
            family_find(&service->tracker, BUFFER_AT(&service->reviews, int64_t, done++));

        if (family)
            review(service, family);
        if (clock_now() >= until)
            break;
    }
    buffer_drop_front(&service->reviews, done * sizeof(int64_t));
    if (service->reviews.size)
        task_wake(&service->scheduler, &service->chores);
}

static void on_struck(void *data, UNUSED int error, UNUSED const char *reason)
{
    CLEANUP(freep) Hold *hold = data;

    hold->family->holds--;
    hold->family->review_missed = false;
    service_review(hold->service, hold->family);
}

static void strike(Service *service, Family *family)
{
    confine_signal(service, family, family->killed_at ? SIGKILL : SIGSTOP,
                   family->killed_at ? family->killed_by : family->suspended_by);
    signal_batch_family(service, (SignalOrder){.kind = SIGNAL_ENFORCE}, family, on_struck,
                        hold_new(service, family));
}

static void watch_kill(Service *service, Family *family)
{
    /* Events report the deaths by themselves. */
    int64_t delay = service->follower && !family->cgroup.path ? REPEAT_KILL_AFTER : CHECK_SOONEST;
    Appointment appointment = {family->id, clock_now() + delay};

    if (family->kill_watched)
        return;
    family->kill_watched = true;
    BUFFER_PUSH(&service->doomed, appointment);
    timer_arm(service->hurry, delay);
}

void lifecycle_doom(Service *service, Family *top, uid_t sender)
{
    int64_t now = clock_now(), sweep = rule_scan_request(service);

    notify(service, NOTICE_KILLED, top);
    if (top->emptied && !top->cgroup.path && !sweep)
        return;
    FAMILY_FOREACH (&service->tracker, top, family) {
        if (!family_is_visible(family, sender))
            continue;
        if (!family->killed_at || sender == 0)
            family->killed_by = sender;
        family->killed_at = family->killed_at ? family->killed_at : now;
        family->rule_scan_needed = sweep;
        family_changed(&service->tracker, family);
        if (family != top)
            service_review(service, family);
    }
    watch_kill(service, top);
    strike(service, top);
}

void lifecycle_resume(Service *service, Family *family)
{
    const Family *parent = family->parent;

    if (family->killed_at ? parent && parent->killed_at
                          : !family->suspended_at || (parent && parent->suspended_at))
        return;
    family->rule_scan_needed = rule_scan_request(service);
    if (family->killed_at)
        watch_kill(service, family);
    strike(service, family);
}

static void report_lingering(Service *service, Family *top)
{
    FAMILY_FOREACH (&service->tracker, top, family) {
        if (family->lingering || !family->killed_at || !(family->alive || family->cgroup.populated))
            continue;
        family->lingering = true;
        log_warning("family %d is lingering: %lld processes outlive its kill", family->root_pid,
                    (long long)family->alive);
        notify(service, NOTICE_LINGERING, family);
    }
}

static void check_kill(Service *service, Family *family, int64_t age)
{
    if (family->holds)
        return;
    if (age >= LINGER_AFTER)
        report_lingering(service, family);
    if (age >= REPEAT_KILL_AFTER)
        strike(service, family);
    settle(hold_new(service, family));
}

static bool is_anybody_dying(const Service *service, int64_t asked_at, int64_t now)
{
    for (size_t i = 0; i < BUFFER_COUNT(&service->doomed, Appointment); i++) {
        const Family *family =
            family_find(&service->tracker, BUFFER_AT(&service->doomed, Appointment, i).family_id);

        if (family && family->alive && family->killed_at <= asked_at &&
            now - family->killed_at < DYING_TIME)
            return true;
    }
    return false;
}

static void complete_snapshots(Service *service, int error)
{
    while (service->snapshots &&
           (error || !is_anybody_dying(service, service->snapshots->asked_at, clock_now()))) {
        CLEANUP(freep) Snapshot *snapshot = service->snapshots;

        DL_DELETE(service->snapshots, snapshot);
        snapshot->done(snapshot->data, error, NULL);
    }
    if (service->snapshots)
        timer_arm(service->hurry, CHECK_SOONEST / 2);
}

static int on_hurry(UNUSED sd_event_source *source, UNUSED uint64_t time, void *data)
{
    Service *service = data;
    CLEANUP(buffer_deinit) Buffer appointments = buffer_take(&service->doomed);
    int64_t now = clock_now();

    service_sync(service);
    for (size_t i = 0; i < BUFFER_COUNT(&appointments, Appointment); i++) {
        Appointment appointment = BUFFER_AT(&appointments, Appointment, i);
        Family *family = family_find(&service->tracker, appointment.family_id);

        if (family && !family->killed_at)
            family->kill_watched = false;
        if (!family || !family->killed_at)
            continue;
        if (appointment.due <= now) {
            int64_t age = now - family->killed_at;

            appointment.due = now + MIN(MAX(age / 2, CHECK_SOONEST), CHECK_LATEST);
            check_kill(service, family, age);
        }
        BUFFER_PUSH(&service->doomed, appointment);
        timer_arm(service->hurry, appointment.due - now);
    }
    complete_snapshots(service, 0);
    return 0;
}

void lifecycle_await_kills(Service *service, Completion *done, void *data)
{
    Snapshot *snapshot = xcalloc(sizeof(*snapshot));

    *snapshot = (Snapshot){.asked_at = clock_now(), .done = done, .data = data};
    DL_APPEND(service->snapshots, snapshot);
    if (!service->stopping)
        do_chores(service, clock_now() + TASK_SLICE);
    complete_snapshots(service, service->stopping ? -ECANCELED : 0);
}

TrackerHooks lifecycle_init(Service *service)
{
    service->chores = (Task){.step = do_chores, .data = service};
    service->hurry = timer_new(service->event, on_hurry, service);
    return (TrackerHooks){on_joined, on_exited, on_forgotten, service};
}

void lifecycle_cancel(Service *service)
{
    complete_snapshots(service, -ECANCELED);
}

void lifecycle_deinit(Service *service)
{
    sd_event_source_unref(service->hurry);
    buffer_deinit(&service->latecomers);
    buffer_deinit(&service->reviews);
    buffer_deinit(&service->doomed);
}
