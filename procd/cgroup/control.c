/* Writes to a cgroup that a family has: limits, signals, thawing and removal. */
#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"
#include "procd/track/refresh.h"
#include "procd/track/signal-batch.h"

/* Below the pool's deadline, so that waiting for a freeze is not taken for a hang. */
#define FREEZE_TIMEOUT (100 * MSEC)
/* What has outlived kills for about this long is asleep in the kernel, and will not freeze. */
#define FREEZE_HOPELESS SEC

typedef struct {
    const struct cgroups_layout *layout;
    struct cgroups_group group;
    struct cgroups_limits limits;
    struct cgroups_signal signal;
} ControlRequest;

static void control_submit(Order *order, WorkFunction *function, ControlRequest request)
{
    CgroupManager *confine = order->cell->confine;

    request.layout = &confine->layout;
    cell_get_group(order->cell, &request.group);
    order_submit(order, confine->control_pool, function, &request, sizeof(request));
}

struct cgroups_limits limits_for_kernel(const Limits *limits)
{
    return (struct cgroups_limits){limits->memory, limits->cpu_rate, limits->pids};
}

static void limits_overlay(Limits *limits, const Limits *change)
{
    limits->memory = change->memory != UNKNOWN ? change->memory : limits->memory;
    limits->cpu_rate = change->cpu_rate != UNKNOWN ? change->cpu_rate : limits->cpu_rate;
    limits->pids = change->pids != UNKNOWN ? change->pids : limits->pids;
}

void cell_note_limits(Cell *cell, const Limits *limits, uid_t caller)
{
    limits_overlay(&cell->family->cgroup.limits, limits);
    if (caller == 0)
        limits_overlay(&cell->ceiling, limits);
    cell_save(cell);
}

static bool limit_exceeds(int64_t limit, int64_t ceiling)
{
    return ceiling > 0 && (limit == 0 || limit > ceiling);
}

static int limit_in_worker(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const ControlRequest *request = bytes;
    int status =
        cgroups_limit(request->layout, &request->group, &request->limits, (void *)result->bytes);

    result->size = status < 0 ? sizeof(struct cgroups_reason) : 0;
    return status;
}

static bool limit_is_blocked(const Order *order)
{
    return order->cell->placing || order->cell->limiting;
}

static void limit_start(Order *order)
{
    Cell *cell = order->cell;
    const Limits *limits = &order->limits;

    if (!cell->placed) {
        const char *why = cell->family->cgroup.reason;
        CLEANUP(freep)
        char *reason =
            xasprintf("the family has no cgroup of procd's%s%s", why ? ": " : "", why ? why : "");

        order_end(order, -EOPNOTSUPP, reason);
    } else if (order->caller != 0 && (limit_exceeds(limits->memory, cell->ceiling.memory) ||
                                      limit_exceeds(limits->cpu_rate, cell->ceiling.cpu_rate) ||
                                      limit_exceeds(limits->pids, cell->ceiling.pids))) {
        order_end(order, -EPERM, "a privileged caller has set a lower limit");
    } else {
        cell->limiting = order;
        control_submit(order, limit_in_worker,
                       (ControlRequest){.limits = limits_for_kernel(limits)});
    }
}

static void limit_finish(Order *order, int status, const WorkResult *result)
{
    if (order->cell->limiting == order)
        order->cell->limiting = NULL;
    if (status < 0) {
        order_end(order, -EOPNOTSUPP, order_reason(status, result));
        return;
    }
    if (order->cell->family && order->cell->placed)
        cell_note_limits(order->cell, &order->limits, order->caller);
    order_end(order, 0, NULL);
}

static void limit_overdue(Order *order)
{
    order_answer(order, -EOPNOTSUPP, "setting the limit hangs in the kernel, and may yet succeed");
}

void cgroup_manager_set_limits(CgroupManager *confine, Family *family, const Limits *limits,
                               uid_t caller, Completion *done, void *data)
{
    static const OrderKind kind = {.blocked = limit_is_blocked,
                                   .start = limit_start,
                                   .finish = limit_finish,
                                   .overdue = limit_overdue};
    Order *order = order_new(cell_obtain(confine, family), &kind, done, data);

    order->limits = *limits;
    order->caller = caller;
    order_begin(order);
}

static int thaw_in_worker(const void *bytes, UNUSED size_t size, UNUSED WorkResult *result)
{
    const ControlRequest *request = bytes;

    cgroups_thaw(request->layout, &request->group);
    return 0;
}

static void thaw_start(Order *order)
{
    control_submit(order, thaw_in_worker, (ControlRequest){0});
}

static void thaw_finish(Order *order, int status, UNUSED const WorkResult *result)
{
    if (status == -EPIPE && order->cell->name && order->rounds++ < POOL_MAX_WORKERS)
        thaw_start(order);
    else
        order_end(order, 0, NULL);
}

void cell_thaw(Cell *cell)
{
    static const OrderKind kind = {.start = thaw_start, .finish = thaw_finish};

    order_begin(order_new(cell, &kind, NULL, NULL));
}

static int signal_in_worker(const void *bytes, UNUSED size_t size, UNUSED WorkResult *result)
{
    const ControlRequest *request = bytes;

    return cgroups_signal(request->layout, &request->group, &request->signal);
}

static void signal_start(Order *order)
{
    int64_t killed_at = orders_given_at(order->cell->family, SIGKILL);
    bool hopeless = killed_at && clock_now() - killed_at > FREEZE_HOPELESS;
    struct cgroups_signal signal = {
        .number = order->signal,
        .daemon = getpid(),
        .sender = order->caller == 0 ? CGROUPS_ANY_USER : order->caller,
        .freeze_usec = hopeless ? 0 : FREEZE_TIMEOUT,
    };

    if (!order->cell->placed)
        order->kind->finish(order, -ENOENT, NULL);
    else
        control_submit(order, signal_in_worker, (ControlRequest){.signal = signal});
}

static void cell_signal(Cell *cell, int signal, uid_t sender);

/* The family may have been continued, or have emptied, while a signal was under way. */
static void cell_follow_signal_up(Cell *cell, const Order *last)
{
    Family *family = cell->family;
    int next = cell->next_signal;

    cell->next_signal = 0;
    if (next == SIGKILL ? orders_kill_members(family)
                        : next == (orders_given_at(family, SIGSTOP) ? SIGSTOP : SIGCONT))
        cell_signal(cell, next, cell->next_sender);
    else if (last->signal == SIGSTOP && !orders_given_at(family, SIGSTOP))
        signal_batch_send(cell->confine->monitor, family, SIGCONT, false, last->caller, NULL, NULL);
}

static void signal_finish(Order *order, int status, UNUSED const WorkResult *result)
{
    Cell *cell = order->cell;

    cell->signalling = false;
    if (status == -ETIMEDOUT && cell->name)
        log_debug("cgroup %s did not freeze in time, and is thawed again", cell->name);
    /* The worker may have died between freezing and thawing. */
    if (status == -EPIPE && cell->placed && cell->family)
        cell_thaw(cell);
    /* Whoever it has stopped must be a member. The service follows a kill up by itself. */
    if (order->signal == SIGSTOP && cell->family && cell->placed)
        cell_read(cell, true);
    if (cell->family && !cell->confine->monitor->stopping)
        cell_follow_signal_up(cell, order);
    order_end(order, 0, NULL);
}

static void cell_signal(Cell *cell, int signal, uid_t sender)
{
    static const OrderKind kind = {.start = signal_start, .finish = signal_finish};

    /* One at a time keeps them in their order, and a flood of them out of the pool. */
    if (cell->signalling) {
        if (cell->next_signal != SIGKILL) {
            cell->next_signal = signal;
            cell->next_sender = sender;
        }
        return;
    }

    Order *order = order_new(cell, &kind, NULL, NULL);

    order->signal = signal;
    order->caller = sender;
    cell->signalling = cell->signalled = true;
    order_begin(order);
}

/* Whether a signal to the cgroup of an ancestor, no higher than top, reaches this one. */
static bool cell_is_covered(const Cell *cell, const Family *top)
{
    const Cell *around = cell->family == top ? NULL : cell_around(cell->family->parent);

    return around && !around->named && !cell->named && family_contains(top, around->family);
}

static void confine_signal(CgroupManager *confine, Family *family, int signal, uid_t sender)
{
    /* A subfamily that was not this sender's to continue would be reached too. */
    FAMILY_FOREACH (confine->monitor->tracker, family, each)
        if (signal == SIGCONT && orders_given_at(each, SIGSTOP))
            return;

    FAMILY_FOREACH (confine->monitor->tracker, family, each) {
        Cell *cell = cell_of(each);

        if (cell && cell->placed && each->cgroup.populated && !cell_is_covered(cell, family))
            cell_signal(cell, signal, sender);
    }
}

void cgroup_manager_enforce(CgroupManager *confine, Family *family)
{
    BUFFER_FOREACH (&family->orders, SignalOrder, order)
        confine_signal(confine, family, order->signal, order->sender);
}

static int remove_in_worker(const void *bytes, UNUSED size_t size, UNUSED WorkResult *result)
{
    const ControlRequest *request = bytes;

    return cgroups_remove(request->layout, &request->group);
}

static void cell_give_up_name(Cell *cell)
{
    Cell *around = cell_around(cell->family->parent);

    if (!cell->named)
        confine_plan_sweep(cell->confine);
    cell->placed = cell->family->cgroup.populated = false;
    cell_set_name(cell, NULL, false);
    cell_save(cell);
    family_request_update(cell->confine->monitor->tracker, cell->family);
    /* It may have been waiting for this one to go. */
    if (around && around->family->end_reason != END_NONE)
        cell_revisit(around);
}

static void remove_start(Order *order)
{
    control_submit(order, remove_in_worker, (ControlRequest){0});
}

static void remove_finish(Order *order, int status, UNUSED const WorkResult *result)
{
    Cell *cell = order->cell;

    cell->removing = false;
    if (cell->family && status == 0)
        cell_give_up_name(cell);
    else if (cell->family)
        cell_revisit_later(cell);
    order_end(order, 0, NULL);
}

void cell_remove(Cell *cell)
{
    static const OrderKind kind = {.start = remove_start, .finish = remove_finish};

    /* The last family that has the name removes it. */
    for (const Cell *other = NULL; (other = cell_next_namesake(cell, other));)
        if (other->family) {
            cell_give_up_name(cell);
            return;
        }
    cell->removing = true;
    order_begin(order_new(cell, &kind, NULL, NULL));
}
