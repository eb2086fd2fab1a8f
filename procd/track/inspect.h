/* Has workers read a process's command line and wait channel into its details. */
#pragma once

#include "procd/track/monitor.h"

/* done is called once for each that this returns, however late. */
int inspect_process(Monitor *monitor, Process *process, void (*done)(void *data), void *data);
/* Frees details that nobody has asked for lately. */
void inspect_expire(Process *process);
