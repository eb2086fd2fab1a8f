/* Gives HTCondor's families the names that admins know: daemon, slot, owner and job id. */
#pragma once

#include "procd/jobs/jobs.h"

void naming_init(Service *service);
void naming_deinit(Service *service);
void naming_tick(Service *service);
