#include "procd/jobs/enforce.h"

#include <errno.h>
#include <stdlib.h>

#include "procd/base/log.h"
#include "procd/cgroup/manager.h"
#include "procd/driver/process.h"
#include "procd/jobs/outcome.h"
#include "procd/store/store.h"
#include "procd/track/proc-events.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"
#include "procd/track/signal-batch.h"

/* Orders are checked after half the time since they were given, within these bounds. */
#define CHECK_SOONEST (2 * MSEC)
#define CHECK_LATEST SEC
/* From this age on, each check sends the signals again. */
#define REPEAT_AFTER (250 * MSEC)
/* A kill that has not emptied its family after this long is reported. */
#define LINGER_AFTER (2 * SEC)
/* How long a kill waits for a rule scan that reads every process. */
#define SEARCH_TIME (30 * SEC)
/* How long a snapshot waits for the killed to die. A startd that counts any sleeps a second. */
#define DYING_TIME (250 * MSEC)

/* Exists while the family is being killed, or some member has yet to get its signal. */
typedef struct OrderCheck OrderCheck;
struct OrderCheck {
    Service *service;
    Family *family;
    Timer *timer;
    int64_t since;
    OrderCheck *prev, *next;
};

typedef struct Enforcer {
    Subscriber subscriber;
    OrderCheck *checks;
    /* ProcessRef of those that have joined a family that is under orders. */
    Buffer pending_signals;
    Task task;
    Timer *newcomer_timer;
    /* Numbered by the time at which they began to wait. */
    Waiters snapshots;
    Timer *snapshot_timer;
} Enforcer;

typedef struct {
    Service *service;
    Family *family;
    Completion *done;
    void *data;
} PendingOp;

static PendingOp *op_begin(Service *service, Family *family, Completion *done, void *data)
{
    PendingOp *op = xcalloc(sizeof(*op));

    *op = (PendingOp){service, family, done, data};
    family->pending_ops++;
    return op;
}

static void op_end(void *data, int error, const char *reason)
{
    CLEANUP(freep) PendingOp *op = data;

    family_end_op(&op->service->tracker, op->family);
    family_request_update(&op->service->tracker, op->family);
    complete(op->done, op->data, error, reason);
}

static void send_signals(Service *service, Family *family, Completion *done, void *data)
{
    cgroup_manager_enforce(service->cgroups, family);
    signal_batch_enforce(service->monitor, family, op_end, op_begin(service, family, done, data));
}

static void check_free(OrderCheck *check)
{
    DL_DELETE(check->service->enforcer->checks, check);
    check->family->order_check = NULL;
    timer_free(check->timer);
    free(check);
}

static void report_lingering(Tracker *tracker, Family *top)
{
    FAMILY_FOREACH (tracker, top, family) {
        if (family->state != FAMILY_KILLING || !(family->alive || family->cgroup.populated))
            continue;
        log_warning(
            "family %d (%s) is lingering: %lld of its processes are still alive after a kill",
            family->root_pid, family_name(family), (long long)family->alive);
        family_set_state(tracker, family, FAMILY_LINGERING);
    }
}

bool enforce_is_searching(const Service *service, const Family *family)
{
    int64_t killed_at = orders_given_at(family, SIGKILL);

    return killed_at && clock_now() - killed_at < SEARCH_TIME &&
           !rule_scan_was_thorough(service->monitor, family->rule_scan_needed);
}

static void search_again(Service *service, Family *top)
{
    FAMILY_FOREACH (&service->tracker, top, family) {
        if (rule_scan_is_done(service->monitor, family->rule_scan_needed) &&
            enforce_is_searching(service, family))
            family->rule_scan_needed = rule_scan_request(service->monitor);
        if (family->alive == 0)
            family_request_update(&service->tracker, family);
    }
}

static void check_orders(void *data)
{
    OrderCheck *check = data;
    Service *service = check->service;
    Family *family = check->family;
    int64_t killed_at = orders_given_at(family, SIGKILL);
    int64_t age = clock_now() - (killed_at ? killed_at : check->since);

    if (!killed_at && orders_are_delivered(family)) {
        check_free(check);
        return;
    }
    timer_arm(check->timer, MIN(MAX(age / 2, CHECK_SOONEST), CHECK_LATEST));
    if (family->pending_ops)
        return;
    proc_events_sync(service->monitor);
    if (age >= LINGER_AFTER)
        report_lingering(&service->tracker, family);
    if (age >= REPEAT_AFTER)
        send_signals(service, family, NULL, NULL);
    if (!killed_at)
        return;
    search_again(service, family);
    refresh_start(service->monitor, family->id, 0, op_end, op_begin(service, family, NULL, NULL));
}

void enforce_watch(Service *service, Family *family)
{
    /* Events report the deaths by themselves. */
    bool must_look = orders_find(family, SIGKILL, ANY_SENDER) &&
                     (!service->monitor->source->reports_forks || family->cgroup.path ||
                      enforce_is_searching(service, family));

    if (family->order_check)
        return;
    OrderCheck *check = family->order_check = xcalloc(sizeof(*check));
    *check = (OrderCheck){service, family, timer_new(check_orders, check), .since = clock_now()};
    DL_APPEND(service->enforcer->checks, check);
    timer_arm(check->timer, must_look ? CHECK_SOONEST : REPEAT_AFTER);
}

static bool has_login_rule(const Tracker *tracker, Family *top)
{
    const Rule *rule;

    FAMILY_FOREACH (tracker, top, family)
        LL_FOREACH (family->rules, rule)
            if (rule->key.kind == RULE_LOGIN)
                return true;
    return false;
}

/* What the account starts once a kill has been answered, such as a file transfer, is not the job.
 */
static void on_kill_scanned(void *data, int error, const char *reason)
{
    const PendingOp *op = data;

    FAMILY_FOREACH (&op->service->tracker, op->family, family)
        if (orders_kill_members(family))
            rules_set_until(family, RULE_LOGIN, clock_now());
    op_end(data, error, reason);
}

static void close_rules(const Service *service, Family *family, int64_t time)
{
    /* Where forks are missed, only a rule catches a job that keeps forking and exiting. */
    int64_t grace = monitor_is_current(service->monitor) ? 0 : LINGER_AFTER;

    rules_set_until(family, RULE_GROUP, time + grace);
    rules_set_until(family, RULE_ENVIRONMENT, time + grace);
    rules_set_until(family, RULE_LOGIN, time);
}

void enforce_close_rules(Service *service, Family *family)
{
    rules_set_until(family, RULE_LOGIN, clock_now());
    if (orders_kill_members(family))
        close_rules(service, family, clock_now());
}

void enforce_end_kill(Service *service, Family *top)
{
    orders_drop(&service->tracker, top, SIGKILL);
    if (top->order_check && orders_are_delivered(top))
        check_free(top->order_check);
    FAMILY_FOREACH (&service->tracker, top, family)
        if (!family->end_reason && !orders_kill_members(family))
            rules_set_until(family, RULE_LOGIN, 0);
}

static void on_kill_saved(void *data, UNUSED int error, UNUSED const char *reason)
{
    PendingOp *op = data;

    if (!op->service->stopping)
        send_signals(op->service, op->family, NULL, NULL);
    op_end(op, 0, NULL);
}

int64_t enforce_kill(Service *service, Family *top, uid_t sender)
{
    Tracker *tracker = &service->tracker;

    tracker_notify(tracker, (Notice){NOTICE_KILLED, .family = top});
    int64_t scan = rule_scan_for_family(service->monitor, top);
    if (top->state == FAMILY_EMPTY && !top->cgroup.path && !scan)
        return 0;
    if (has_login_rule(tracker, top))
        rule_scan_await(service->monitor, scan, on_kill_scanned,
                        op_begin(service, top, NULL, NULL));
    if (!orders_give(tracker, top, SIGKILL, sender, clock_now()))
        return scan;
    outcome_log_order(service, top, "killing");
    FAMILY_FOREACH (tracker, top, family) {
        family->rule_scan_needed = MAX(family->rule_scan_needed, scan);
        if (family != top)
            family_request_update(tracker, family);
    }
    enforce_watch(service, top);
    /* The reply waits for the save, which would have to share the processors with the dying. */
    store_commit(service->store, on_kill_saved, op_begin(service, top, NULL, NULL));
    return scan;
}

void operation_kill(Service *service, Family *top, uid_t sender, bool after_rules, Completion *done,
                    void *data)
{
    /* Each kill covers what the account has started up to then. */
    FAMILY_FOREACH (&service->tracker, top, family)
        if (!family->end_reason && family_is_visible(family, sender) &&
            rules_set_until(family, RULE_LOGIN, 0))
            rule_scan_after_new_rule(service->monitor, family);

    int64_t scan = enforce_kill(service, top, sender);
    after_rules |= has_login_rule(&service->tracker, top);
    rule_scan_await(service->monitor, after_rules ? scan : 0, done, data);
}

void operation_suspend(Service *service, Family *family, uid_t sender, Completion *done, void *data)
{
    outcome_log_order(service, family, "suspending");
    orders_give(&service->tracker, family, SIGSTOP, sender, clock_now());
    tracker_notify(&service->tracker, (Notice){NOTICE_SUSPENDED, .family = family});
    rule_scan_for_family(service->monitor, family);
    send_signals(service, family, done, data);
}

void operation_continue(Service *service, Family *family, uid_t sender, Completion *done,
                        void *data)
{
    if (sender != 0 && orders_find(family, SIGSTOP, ANY_SENDER) &&
        (orders_find(family, SIGSTOP, 0) || !orders_find(family, SIGSTOP, sender))) {
        complete(done, data, -EPERM, "somebody else suspended this family");
        return;
    }
    outcome_log_order(service, family, "continuing");
    orders_give(&service->tracker, family, SIGCONT, sender, clock_now());
    tracker_notify(&service->tracker, (Notice){NOTICE_CONTINUED, .family = family});
    send_signals(service, family, done, data);
}

/* Every member had been stopped, so if none is now, the family was continued after the last
 * good save. */
static bool was_continued(const Tracker *tracker, Family *top)
{
    const Process *member;
    ProcStatus status;
    bool running = false;

    BUFFER_FOREACH (&top->orders, SignalOrder, order)
        if (order->signal == SIGSTOP && !order->delivered)
            return false;
    FAMILY_FOREACH (tracker, top, family) {
        DL_FOREACH (family->members, member) {
            int error = procfs_status_of(member->pid, &status);

            if (error ? error != -ESRCH
                      : status.sample.state == 'T' || status.sample.state == 't' ||
                            status.stop_pending)
                return false;
            running |= !error && !procfs_is_dead(&status);
        }
        /* Its subfamilies may have been suspended since. */
        if (running && family == top)
            break;
    }
    /* A late registration can be suspended before any of its members has been found. */
    return running || !top->queued;
}

void enforce_resume(Service *service)
{
    Tracker *tracker = &service->tracker;

    FAMILY_FOREACH (tracker, (Family *)NULL, family) {
        int64_t killed_at = orders_given_at(family, SIGKILL);

        if (orders_find(family, SIGSTOP, ANY_SENDER) && was_continued(tracker, family)) {
            log_warning("family %d was saved as suspended, but none of its processes is stopped",
                        family->root_pid);
            orders_drop(tracker, family, SIGSTOP);
        }
        if (killed_at && family->end_reason)
            close_rules(service, family, killed_at);
        else if (killed_at || family->end_reason)
            rules_set_until(family, RULE_LOGIN, MAX(killed_at, family->registered_at));
    }
    FAMILY_FOREACH (tracker, (Family *)NULL, family) {
        signal_batches_resume(service->monitor, family);
        if (!family->orders.size)
            continue;
        family->rule_scan_needed = rule_scan_for_family(service->monitor, family);
        if (orders_find(family, SIGKILL, ANY_SENDER))
            enforce_watch(service, family);
        if (!family->parent || !family->parent->orders.size)
            send_signals(service, family, NULL, NULL);
    }
}

static void on_newcomer_timer(void *task)
{
    task_wake(task);
}

static void signal_newcomers(void *data, UNUSED int64_t until)
{
    Service *service = data;
    CLEANUP(buffer_deinit) Buffer all = buffer_take(&service->enforcer->pending_signals);
    Buffer due = {0};

    BUFFER_FOREACH (&all, ProcessRef, ref) {
        const Process *process = tracker_resolve(&service->tracker, *ref);

        if (process && !process->killed)
            BUFFER_PUSH(&due, *ref);
    }
    if (due.size)
        signal_batch_enforce_on(service->monitor, due);
}

static void on_notice(void *data, const Notice *notice)
{
    Service *service = data;
    Family *family = notice->family;

    if (notice->kind == NOTICE_FINISHED) {
        if (family->order_check)
            check_free(family->order_check);
    } else if (orders_kill_members(family) || orders_find(family, SIGSTOP, ANY_SENDER)) {
        ProcessRef ref = process_ref(notice->process);

        BUFFER_PUSH(&service->enforcer->pending_signals, ref);
        /* It need not be signalled twice. */
        if (notice->kind == NOTICE_JOINED && signal_batches_are_walking(service->monitor, family))
            timer_arm(service->enforcer->newcomer_timer, CHECK_SOONEST);
        else
            task_wake(&service->enforcer->task);
        if (service->monitor->source->follow_closely)
            service->monitor->source->follow_closely();
    }
}

static void complete_snapshots(void *data)
{
    Service *service = data;
    Enforcer *enforcer = service->enforcer;
    int64_t earliest = INT64_MAX;
    const OrderCheck *check;

    proc_events_sync(service->monitor);
    DL_FOREACH (enforcer->checks, check) {
        int64_t killed_at = orders_given_at(check->family, SIGKILL);

        if (killed_at && check->family->alive && clock_now() - killed_at < DYING_TIME)
            earliest = MIN(earliest, killed_at);
    }
    waiters_complete(&enforcer->snapshots, earliest - 1, 0);
    if (enforcer->snapshots.list.size)
        timer_arm(enforcer->snapshot_timer, CHECK_SOONEST / 2);
}

void enforce_await_kills(Service *service, Completion *done, void *data)
{
    waiters_add(&service->enforcer->snapshots, clock_now(), done, data);
    complete_snapshots(service);
}

void enforce_init(Service *service)
{
    Enforcer *enforcer = service->enforcer = xcalloc(sizeof(*enforcer));

    *enforcer = (Enforcer){
        .subscriber = {.kinds = NOTICE_BIT(NOTICE_FORK) | NOTICE_BIT(NOTICE_JOINED) |
                                NOTICE_BIT(NOTICE_FINISHED),
                       .handler = on_notice,
                       .data = service},
        .task = {.step = signal_newcomers, .data = service},
        .newcomer_timer = timer_new(on_newcomer_timer, &enforcer->task),
        .snapshot_timer = timer_new(complete_snapshots, service),
    };
    tracker_subscribe(&service->tracker, &enforcer->subscriber);
}

void enforce_stop(Service *service)
{
    waiters_complete(&service->enforcer->snapshots, INT64_MAX, -ECANCELED);
}

void enforce_deinit(Service *service)
{
    Enforcer *enforcer = service->enforcer;

    while (enforcer->checks)
        check_free(enforcer->checks);
    tracker_unsubscribe(&service->tracker, &enforcer->subscriber);
    task_cancel(&enforcer->task);
    timer_free(enforcer->newcomer_timer);
    timer_free(enforcer->snapshot_timer);
    buffer_deinit(&enforcer->pending_signals);
    free(enforcer);
}
