/* What procctl switch leaves for the procd that takes over; see procd/driver/handover.h. */
#pragma once

#include <sys/types.h>

#include "stock.h"

/* Adds the processes and the CPU time that condor_procd has lost, if an observer knows of any. */
void handover_add_observed(struct stock *stock, const char *socket, int timeout_ms);
/* Returns an exit status, having complained. */
int handover_write(const struct stock *stock, pid_t master, const char *path);
