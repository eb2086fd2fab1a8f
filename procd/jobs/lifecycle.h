/* What follows from deaths: a family loses its watcher, becomes empty, and finishes. */
#pragma once

#include "procd/jobs/jobs.h"

void lifecycle_init(Service *service);
void lifecycle_deinit(Service *service);

/* Does the updates that have been requested, until the time is up. */
void lifecycle_update_families(Service *service, int64_t until);
/* Unregisters it, after a last refresh whose result goes to ret_usage unless that is NULL. */
void lifecycle_release(Service *service, Family *family, EndReason reason, Usage *ret_usage,
                       Completion *done, void *data);
/* Call before registering a root. Releases a family that was only guessed to have its pid. */
void lifecycle_make_way(Service *service, pid_t root_pid);
