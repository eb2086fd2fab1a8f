/* How a job ended: who ordered its kill, what it left behind, and its exit status. */
#pragma once

#include "procd/jobs/jobs.h"

void outcome_init(Service *service);
void outcome_deinit(Service *service);
/* Logs that the caller has asked for this, as in "killing". */
void outcome_log_order(const Service *service, const Family *family, const char *verb);
void outcome_note_signal(Service *service, Family *family, int signal);
/* Whether a family that is about to finish has to wait for a read. It is updated after that. */
bool outcome_is_pending(Service *service, Family *family);
