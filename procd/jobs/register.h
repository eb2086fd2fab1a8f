/* The parts of registration that start-up and the adapter's queue need too. */
#pragma once

#include "procd/jobs/jobs.h"

/* Finds or makes HTCondor's family 0. Fails with ESRCH. */
int register_master(Service *service, pid_t pid, int64_t start_ticks);
/* Begins to watch a new or a saved family's root and watcher, and to count its instructions. */
void register_attach(Service *service, Family *family);
void register_announce(Service *service, Family *family);
