/* Brings what is known of a family, or of all, up to date: who is alive, who is new, and what
 * they use. A refresh works in slices, and stops waiting for workers at its deadline. */
#pragma once

#include "procd/model/request.h"
#include "procd/track/monitor.h"

#define REFRESH_DEADLINE (400 * MSEC)

/* Covers the subfamilies too; family 0 is all. flags are RefreshFlags. It may complete with
 * -ECANCELED. The family may be gone by then. */
void refresh_start(Monitor *monitor, int64_t family_id, unsigned flags, Completion *done,
                   void *data);
/* The same, but all is only what that user may see. */
void refresh_start_for(Monitor *monitor, uid_t viewer, int64_t family_id, unsigned flags,
                       Completion *done, void *data);
/* Covers only these processes. */
void refresh_processes(Monitor *monitor, const ProcessRef *refs, size_t count, unsigned flags,
                       Completion *done, void *data);
/* The same for one process, once the request in hand has been answered. */
void refresh_later(Monitor *monitor, ProcessRef ref);
/* Makes the refresh wait for a read, up to its deadline. Release each hold once, however late. */
void refresh_hold(Refresh *refresh);
void refresh_release(Refresh *refresh);

void refreshes_tick(Monitor *monitor, int64_t now);
void refreshes_cancel(Monitor *monitor);
