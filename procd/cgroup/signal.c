/* Carries orders out through cgroups. Signals go one at a time, which keeps them in their order. */
#include <errno.h>

#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"
#include "procd/driver/process.h"

/* Below the pool's deadline, so that waiting for a freeze is not taken for a hang. */
#define FREEZE_TIMEOUT (100 * MSEC)
/* What has outlived kills for about this long is asleep in the kernel, and will not freeze. */
#define FREEZE_HOPELESS SEC
#define MAX_SPARED 12288

typedef struct {
    CgroupRef cgroup;
    CgroupSignal signal;
    pid_t spared[];
} SignalWork;

static int signal_work(const void *request, size_t size, UNUSED WorkResult *result)
{
    const SignalWork *work = request;

    if (work->signal.number)
        return cgroups_signal(&work->cgroup, &work->signal, work->spared,
                              (size - sizeof(*work)) / sizeof(pid_t));
    cgroups_thaw(&work->cgroup);
    return 0;
}

static void queue_signal(Cgroup *cgroup, QueuedSignal signal)
{
    BUFFER_FOREACH (&cgroup->signals, QueuedSignal, queued)
        if (queued->number == signal.number && queued->sender == signal.sender)
            return;
    BUFFER_PUSH(&cgroup->signals, signal);
    cgroup_wake(cgroup);
}

void cgroup_queue_signal(Cgroup *cgroup, int number, uid_t sender)
{
    queue_signal(cgroup, (QueuedSignal){number, sender, 0});
}

/* Orders may have changed since the signal was queued. */
static bool is_due(const Cgroup *cgroup, QueuedSignal signal)
{
    if (signal.number == SIGKILL)
        return orders_kill_members(cgroup->family);
    if (signal.number == SIGSTOP)
        return orders_find(cgroup->family, SIGSTOP, signal.sender);
    FAMILY_FOREACH (cgroup->manager->tracker, cgroup->family, family)
        if (signal.number == SIGCONT && orders_find(family, SIGSTOP, ANY_SENDER))
            return false;
    return true;
}

static void on_signalled(void *data, int status, const WorkResult *result)
{
    Cgroup *cgroup = data;
    Tracker *tracker = cgroup->manager->tracker;
    QueuedSignal sent = cgroup->sending;

    if (status == -ETIME && !result) {
        log_warning("a signal through a family's cgroup hangs");
        return;
    }
    cgroup->signalling = false;
    cgroup_wake(cgroup);
    if (!cgroup->family)
        return;
    /* The worker may have died between freezing and thawing. */
    if (status == -EPIPE && sent.tries++ < POOL_MAX_WORKERS) {
        queue_signal(cgroup, (QueuedSignal){.tries = sent.tries});
        queue_signal(cgroup, sent);
    }
    if (sent.number != SIGSTOP)
        return;
    /* Whoever it has stopped must be a member. */
    cgroup_read_soon(cgroup);
    if (is_due(cgroup, sent))
        return;
    /* The family was continued while this was under way. */
    FAMILY_FOREACH (tracker, cgroup->family, family)
        orders_add(tracker, family, (SignalOrder){SIGCONT, .sender = sent.sender});
    family_request_update(tracker, cgroup->family);
}

static void send_signal(Cgroup *cgroup)
{
    CLEANUP(buffer_deinit) Buffer work = {0};
    int64_t killed_at = orders_given_at(cgroup->family, SIGKILL);
    bool hopeless = killed_at && clock_now() - killed_at > FREEZE_HOPELESS;
    SignalWork head = {cgroup_ref(cgroup, false),
                       {cgroup->sending.number, cgroup->sending.sender,
                        hopeless ? 0 : FREEZE_TIMEOUT, procfs_self()}};
    const Process *member;

    BUFFER_PUSH(&work, head);
    buffer_append(&work, cgroup->others.data, cgroup->others.size);
    for (const Cgroup *other = NULL; (other = cgroup_next_namesake(cgroup, other));)
        DL_FOREACH (other->family->members, member)
            if (!member->exited && !family_contains(cgroup->family, other->family))
                BUFFER_PUSH(&work, member->pid);
    if (work.size > sizeof(head) + MAX_SPARED * sizeof(pid_t))
        return;
    cgroup->signalling = cgroup->was_signalled = true;
    pool_submit(cgroup->manager->control_pool,
                &(Work){signal_work, work.data, work.size, .done = on_signalled,
                        .late = on_signalled, .data = cgroup, .user = cgroup->sending.sender});
}

void cgroup_start_signal(Cgroup *cgroup)
{
    while (!cgroup->signalling && cgroup->signals.size) {
        cgroup->sending = BUFFER_AT(&cgroup->signals, QueuedSignal, 0);
        buffer_drop_front(&cgroup->signals, sizeof(QueuedSignal));
        if (cgroup->family->cgroup.state == CGROUP_ACTIVE && is_due(cgroup, cgroup->sending) &&
            !(cgroup->sending.number && cgroup_is_contested(cgroup)))
            send_signal(cgroup);
    }
}

/* Whether the same signal to the cgroup of an ancestor, no higher than top, reaches the family. */
static bool is_covered(const Family *family, const Family *top, const SignalOrder *order)
{
    const Cgroup *around = family == top ? NULL : cgroup_around(family->parent);

    return around && !around->family->cgroup.named && !family->cgroup.named &&
           family->id > around->family->id && family_contains(top, around->family) &&
           orders_find(around->family, order->signal, order->sender);
}

void cgroup_manager_enforce(CgroupManager *manager, Family *top)
{
    FAMILY_FOREACH (manager->tracker, top, family)
        BUFFER_FOREACH (&family->orders, SignalOrder, order)
            if (family->cgroup.populated && !is_covered(family, top, order))
                cgroup_queue_signal(family->cgroup.work, order->signal, order->sender);
}
