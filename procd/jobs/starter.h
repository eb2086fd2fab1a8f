/* Tells which of a starter's subfamilies is its job, and reads the job's ads in the sandbox. */
#pragma once

#include "procd/jobs/jobs.h"

void starters_init(Service *service);
void starters_deinit(Service *service);
