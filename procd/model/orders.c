#include "procd/model/orders.h"

const SignalOrder *orders_find(const Family *family, int signal, uid_t sender)
{
    BUFFER_FOREACH (&family->orders, SignalOrder, order)
        if (order->signal == signal && (sender == ANY_SENDER || order->sender == sender))
            return order;
    return NULL;
}

/* They are kept oldest first. */
int64_t orders_given_at(const Family *family, int signal)
{
    const SignalOrder *order = orders_find(family, signal, ANY_SENDER);

    return order ? order->given_at : 0;
}

static void orders_changed(Tracker *tracker, Family *family)
{
    family_changed(tracker, family);
    if (family->state != FAMILY_EMPTY)
        family_set_state(tracker, family, family_active_state(family));
}

/* Drops those that were not given, or found undelivered, after that sequence number. */
static void drop_some(Tracker *tracker, Family *family, int signal, uid_t sender, int64_t sequence)
{
    size_t kept = 0;

    BUFFER_FOREACH (&family->orders, SignalOrder, order)
        if (order->signal != signal || (sender != ANY_SENDER && order->sender != sender) ||
            order->sequence > sequence)
            BUFFER_AT(&family->orders, SignalOrder, kept++) = *order;
    if (kept == BUFFER_COUNT(&family->orders, SignalOrder))
        return;
    family->orders.size = kept * sizeof(SignalOrder);
    orders_changed(tracker, family);
}

void orders_drop(Tracker *tracker, Family *family, int signal)
{
    drop_some(tracker, family, signal, ANY_SENDER, INT64_MAX);
}

void orders_add(Tracker *tracker, Family *family, SignalOrder order)
{
    SignalOrder *same = (SignalOrder *)orders_find(family, order.signal, order.sender);

    order.sequence = ++tracker->sequence;
    if (same && same->given_at)
        order.given_at = same->given_at;
    if (same)
        *same = order;
    else
        BUFFER_PUSH(&family->orders, order);
    orders_changed(tracker, family);
}

bool orders_give(Tracker *tracker, Family *top, int signal, uid_t sender, int64_t now)
{
    uid_t lifted = sender == 0 ? ANY_SENDER : sender;
    bool given = false;

    FAMILY_FOREACH (tracker, top, family) {
        const SignalOrder *suspension = orders_find(family, SIGSTOP, lifted);
        SignalOrder order = {signal, sender, .given_at = now};

        if (signal == SIGKILL && orders_find(family, signal, sender))
            continue;
        if (!family_is_visible(family, sender) && !(signal == SIGCONT && suspension))
            continue;
        if (signal == SIGCONT)
            order.given_at = suspension ? suspension->given_at : 0;
        orders_add(tracker, family, order);
        if (signal == SIGCONT)
            drop_some(tracker, family, SIGSTOP, lifted, INT64_MAX);
        given = true;
    }
    return given;
}

void orders_inherit(Tracker *tracker, Family *family)
{
    BUFFER_FOREACH (&family->parent->orders, SignalOrder, order)
        if (order->signal == SIGCONT || family_is_visible(family, order->sender))
            orders_add(tracker, family, *order);
    /* The parent's signals may still be on their way, and would no longer reach this family. */
    if (!orders_are_delivered(family))
        family_request_update(tracker, family);
}

void orders_mark_delivered(Tracker *tracker, Family *top, int64_t sequence, bool all_known)
{
    FAMILY_FOREACH (tracker, top, family) {
        if (family->end_reason && orders_find(family, SIGCONT, ANY_SENDER))
            family_request_update(tracker, family);
        if (all_known)
            drop_some(tracker, family, SIGCONT, ANY_SENDER, sequence);
        BUFFER_FOREACH (&family->orders, SignalOrder, order) {
            if (order->delivered || order->sequence > sequence)
                continue;
            order->delivered = all_known;
            order->given_at = order->signal == SIGCONT ? 0 : order->given_at;
            orders_changed(tracker, family);
        }
    }
}

void orders_mark_undelivered(Tracker *tracker, Family *family)
{
    BUFFER_FOREACH (&family->orders, SignalOrder, order) {
        if (order->delivered)
            family_changed(tracker, family);
        order->delivered = false;
        order->sequence = ++tracker->sequence;
    }
    family_request_update(tracker, family);
}

void orders_postpone_signal(Tracker *tracker, Family *family, RootSignal signal)
{
    BUFFER_PUSH(&family->postponed_signals, signal);
    family_changed(tracker, family);
}

void orders_forget_signal(Tracker *tracker, Family *family, RootSignal signal)
{
    CLEANUP(buffer_deinit) Buffer signals = buffer_take(&family->postponed_signals);
    bool found = false;

    BUFFER_FOREACH (&signals, RootSignal, other) {
        if (!found && other->signal == signal.signal && other->sender == signal.sender)
            found = true;
        else
            BUFFER_PUSH(&family->postponed_signals, *other);
    }
    family_changed(tracker, family);
}

bool orders_are_delivered(const Family *family)
{
    BUFFER_FOREACH (&family->orders, SignalOrder, order)
        if (!order->delivered)
            return false;
    return true;
}

bool orders_kill_members(const Family *family)
{
    while (family && !orders_find(family, SIGKILL, ANY_SENDER))
        family = family->parent;
    return family != NULL;
}

bool orders_depend_on_owner(const Family *family)
{
    for (; family; family = family->parent)
        BUFFER_FOREACH (&family->orders, SignalOrder, order)
            if (order->sender != 0)
                return true;
    return false;
}

static bool reaches(const Family *family, int signal, uid_t real_uid, uid_t saved_uid)
{
    BUFFER_FOREACH (&family->orders, SignalOrder, order)
        if (order->signal == signal && may_signal(order->sender, real_uid, saved_uid))
            return true;
    return false;
}

int orders_choose_signal(const Family *family, uid_t real_uid, uid_t saved_uid)
{
    /* A kill also reaches its sender's processes in subfamilies that the sender cannot see. */
    for (const Family *around = family; around; around = around->parent)
        if (reaches(around, SIGKILL, real_uid, saved_uid))
            return SIGKILL;
    if (!family)
        return 0;
    if (reaches(family, SIGSTOP, real_uid, saved_uid))
        return SIGSTOP;
    return reaches(family, SIGCONT, real_uid, saved_uid) ? SIGCONT : 0;
}

FamilyState family_active_state(const Family *family)
{
    if (orders_given_at(family, SIGKILL))
        return family->state == FAMILY_LINGERING ? FAMILY_LINGERING : FAMILY_KILLING;
    /* A suspension that has been lifted shows until the members have been told. */
    return orders_given_at(family, SIGSTOP) || orders_given_at(family, SIGCONT) ? FAMILY_SUSPENDED
                                                                                : FAMILY_RUNNING;
}
