/* Feeds the kernel's process events and exit records to the tracker. */
#pragma once

#include "procd/track/monitor.h"

/* Sets monitor->source. On failure *error is a message for the caller to free. */
int proc_events_open(Monitor *monitor, char **error);
void proc_events_close(Monitor *monitor);
/* Takes in every event so far. Pointers to processes do not outlive this. */
void proc_events_sync(Monitor *monitor);
