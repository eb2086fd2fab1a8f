/* What follows from births and deaths: a kill that lasts, a watcher's death, a family that has
 * become empty, and its end. */
#pragma once

#include "procd/jobs/service.h"

/* A kill that has not emptied its family after this long is reported. */
#define LINGER_AFTER (2 * SEC)

TrackerHooks lifecycle_init(Service *service);
void lifecycle_cancel(Service *service);
void lifecycle_deinit(Service *service);

/* Kills the family and its subfamilies, and whatever joins them until they are empty. */
void lifecycle_doom(Service *service, Family *family, uid_t sender);
/* Carries on with the kill or the suspension that a saved family is under. */
void lifecycle_resume(Service *service, Family *family);
/* Unregisters it, after a last survey whose result goes to ret_usage unless that is NULL. */
void lifecycle_release(Service *service, Family *family, EndReason reason, Usage *ret_usage,
                       Completion *done, void *data);
/* Completes when the families that were killed just now are empty, or have had their time. */
void lifecycle_await_kills(Service *service, Completion *done, void *data);
