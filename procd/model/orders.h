/* Kills, suspensions and continuations that have been acknowledged and are still in force.
 *
 * A family keeps each sender's orders apart, so that none uses up or hides another's. A kill lasts
 * until the family is empty, a suspension until it is lifted, and a continuation until every
 * member has been sent its SIGCONT. */
#pragma once

#include <signal.h>

#include "procd/model/tracker.h"

typedef struct {
    /* SIGKILL, SIGSTOP or SIGCONT. */
    int signal;
    /* Whose rights it is sent with; 0 if privileged. */
    uid_t sender;
    /* For a continuation, when the suspension that it lifts was given, or 0. */
    int64_t given_at;
    /* Every member has been sent the signal. Signals sent before sequence do not count. */
    bool delivered;
    int64_t sequence;
} SignalOrder;

/* A single signal for a family's root. */
typedef struct {
    int signal;
    uid_t sender;
} RootSignal;

/* Gives the order to those of the family and its subfamilies that the sender may see. Returns
 * false if they were all under it already. */
bool orders_give(Tracker *tracker, Family *top, int signal, uid_t sender, int64_t now);
/* Adds one to the family alone. */
void orders_add(Tracker *tracker, Family *family, SignalOrder order);
/* Drops the family's orders with that signal. */
void orders_drop(Tracker *tracker, Family *family, int signal);
/* Gives a new family those of its parent's kills and suspensions whose senders may see it. */
void orders_inherit(Tracker *tracker, Family *family);
/* Signals that were begun at that sequence number have reached the subtree's known members. Unless
 * all are known, the orders have to be carried out again, but a continued family counts as running.
 */
void orders_mark_delivered(Tracker *tracker, Family *top, int64_t sequence, bool all_known);
/* A member of the family could not be signalled. */
void orders_mark_undelivered(Tracker *tracker, Family *family);

/* These add a signal to the family's postponed ones, and take the oldest such off. */
void orders_postpone_signal(Tracker *tracker, Family *family, RootSignal signal);
void orders_forget_signal(Tracker *tracker, Family *family, RootSignal signal);

/* With ANY_SENDER, anybody's. */
const SignalOrder *orders_find(const Family *family, int signal, uid_t sender);
#define ANY_SENDER NO_UID
/* When the earliest such order was given, or 0. */
int64_t orders_given_at(const Family *family, int signal);
/* The state that its orders give a family while it is not empty. */
FamilyState family_active_state(const Family *family);
bool orders_are_delivered(const Family *family);
/* Whether the family, or one around it, is being killed. */
bool orders_kill_members(const Family *family);
/* Whether the signal for a member may depend on who owns it. */
bool orders_depend_on_owner(const Family *family);
/* The signal that is due to a member with this real and saved user id, or 0. */
int orders_choose_signal(const Family *family, uid_t real_uid, uid_t saved_uid);

/* The kernel's own rule for kill(2). */
static inline bool may_signal(uid_t sender, uid_t real_uid, uid_t saved_uid)
{
    return sender == 0 || sender == real_uid || sender == saved_uid;
}
