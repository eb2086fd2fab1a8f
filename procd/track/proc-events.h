/* Feeds the kernel's process events and exit records to the tracker. */
#pragma once

#include "procd/jobs/service.h"

/* Sets service->follower if the kernel passes the self-test. If not, it returns a message for the
 * caller to free. */
char *proc_events_start(Service *service);
void proc_events_stop(Service *service);
/* Takes in everything that is queued. */
void proc_events_drain(Service *service);
/* Takes each event as it comes for a while, to catch up with a job that forks to flee a kill. */
void proc_events_closely(Service *service);
