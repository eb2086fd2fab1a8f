/* The life of one cgroup write. Its caller waits for a bounded time; the write itself is followed
 * for as long as it takes, since the kernel may yet carry it out. */
#include <errno.h>
#include <stdlib.h>

#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"

/* Below the five seconds after which procctl gives up. */
#define ORDER_TIMEOUT (3 * SEC)

Order *order_new(Cell *cell, const OrderKind *kind, Completion *done, void *data)
{
    Order *order = xcalloc(sizeof(*order));

    *order =
        (Order){.kind = kind, .cell = cell, .done = done, .data = data, .patience = ORDER_TIMEOUT};
    cell->orders++;
    DL_APPEND(cell->confine->orders, order);
    return order;
}

static bool order_is_blocked(const Order *order)
{
    return order->cell->confine->probing || (order->kind->blocked && order->kind->blocked(order));
}

void order_begin(Order *order)
{
    order->waiting = false;
    order->overdue_at = 0;
    if (order->cell->confine->monitor->stopping || !order->cell->family) {
        order->kind->finish(order, -ECANCELED, NULL);
    } else if (order_is_blocked(order)) {
        order->waiting = true;
        order->overdue_at =
            clock_now() + (order->cell->confine->probing ? ORDER_TIMEOUT : order->patience);
    } else {
        order->kind->start(order);
    }
}

static void order_on_result(void *data, int status, const WorkResult *result)
{
    Order *order = data;
    CgroupManager *confine = order->cell->confine;
    bool awaited = order->cell->placing || order->cell->named || order->cell->limiting;

    if (status == -ETIME && !result) {
        order->overdue_at = clock_now() + order->patience;
        return;
    }
    order->overdue_at = 0;
    order->kind->finish(order, status, result);
    if (awaited)
        orders_review(confine);
}

void order_submit(Order *order, Pool *pool, WorkFunction *function, const void *request,
                  size_t size)
{
    Work work = {.function = function,
                 .request = request,
                 .size = size,
                 .done = order_on_result,
                 .late = order_on_result,
                 .data = order};

    if (order->cell->confine->monitor->stopping)
        order->kind->finish(order, -ECANCELED, NULL);
    else
        pool_submit(pool, &work);
}

void order_answer(Order *order, int error, const char *reason)
{
    Completion *done = order->done;

    order->done = NULL;
    complete(done, order->data, error, reason);
}

void order_end(Order *order, int error, const char *reason)
{
    Cell *cell = order->cell;

    if (order->ticket)
        *order->ticket = NULL;
    DL_DELETE(cell->confine->orders, order);
    order_answer(order, error, reason);
    free(order);
    cell->orders--;
    cell_settle(cell);
}

const char *order_reason(int status, const WorkResult *result)
{
    if (result && result->size == sizeof(struct cgroups_reason))
        return result->bytes;
    if (status == -ECANCELED)
        return "the family or the daemon has ended";
    if (status == -EPIPE)
        return "the worker that was writing the cgroup has died";
    return "writes to cgroups hang in the kernel";
}

static Order *orders_find_due(const CgroupManager *confine, int64_t now)
{
    Order *order;

    DL_FOREACH (confine->orders, order)
        if ((order->waiting && !order_is_blocked(order)) ||
            (order->overdue_at && order->overdue_at <= now))
            return order;
    return NULL;
}

/* A caller that is answered may end other orders, so each search starts afresh. */
void orders_review(CgroupManager *confine)
{
    int64_t now = clock_now();

    for (Order *order; (order = orders_find_due(confine, now));) {
        order->overdue_at = 0;
        if (order->waiting && !order_is_blocked(order)) {
            order_begin(order);
        } else if (order->waiting && confine->probing &&
                   !pool_is_hung(confine->probe_pool, order->patience)) {
            /* The probe is only short of CPU. */
            order->overdue_at = now + order->patience;
        } else if (order->waiting) {
            order->waiting = false;
            order->kind->finish(order, -ETIME, NULL);
        } else {
            log_warning("a write to the cgroup of family %lld hangs",
                        order->cell->family ? (long long)order->cell->family->id : 0);
            if (order->kind->overdue)
                order->kind->overdue(order);
        }
    }
}

/* For those that no pool has. */
void orders_cancel(CgroupManager *confine)
{
    while (confine->orders)
        confine->orders->kind->finish(confine->orders, -ECANCELED, NULL);
}
