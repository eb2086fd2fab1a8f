/* Gives HTCondor's families the names that admins know: daemon, slot, owner and job id. */
#pragma once

#include "procd/jobs/service.h"

/* Has a new family visited once its root has had time to exec, so that short jobs get names. */
void naming_expect(Service *service, const Family *family);
void naming_tick(Service *service, int64_t now);
/* Part of a survey, after its processes have been looked at. */
void naming_visit(Service *service, Family *family, Refresh *survey);
