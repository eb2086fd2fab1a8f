/* Brings what is known of a family, or of all, up to date: who is alive, who is new, and what
 * they use. A survey works in slices, and stops waiting for workers at its deadline. */
#pragma once

#include "procd/jobs/service.h"

#define REFRESH_DEADLINE (400 * MSEC)

typedef enum {
    /* Also find each member's exact start time. */
    REFRESH_START_TIMES = 1 << 0,
    REFRESH_PROPORTIONAL = 1 << 1,
    /* For an admin to look at: also HTCondor's names, and cgroups that are not ours. */
    REFRESH_DETAILS = 1 << 2,
    /* The periodic one, for which nobody waits. */
    REFRESH_PERIODIC = 1 << 3,
    /* Only who is there matters: ask workers for no more than identities. */
    REFRESH_MEMBERS_ONLY = 1 << 4,
    /* Nobody will see its figures, so those of a process that has not run may be old. */
    REFRESH_UNSEEN = 1 << 5,
} RefreshFlags;

/* Covers the subfamilies too; family 0 is all. It may complete with -ECANCELED. The family may
 * be gone by then. */
void refresh_start(Service *service, int64_t family_id, unsigned flags, Completion *done,
                   void *data);
/* The same, but all is only what that user may see. */
void refresh_start_for(Service *service, uid_t viewer, int64_t family_id, unsigned flags,
                       Completion *done, void *data);
/* Covers these processes and the children that they are found to have. */
void refresh_processes(Service *service, const ProcessRef *refs, size_t count, Completion *done,
                       void *data);
/* The same for one process, once the request in hand has been answered. */
void refresh_later(Service *service, ProcessRef ref);
/* Makes the survey wait for a read, up to its deadline. Release each hold once, however late. */
void refresh_hold(Refresh *survey);
void refresh_release(Refresh *survey);

/* For done, when nobody waits. */
Completion complete_nothing;

void refreshes_tick(Service *service, int64_t now);
void refreshes_cancel(Service *service);
