/* Sees kills, suspensions and continuations through. */
#pragma once

#include "procd/jobs/jobs.h"

void enforce_init(Service *service);
/* Completes those who wait, with -ECANCELED. */
void enforce_stop(Service *service);
void enforce_deinit(Service *service);

/* Carries on with the orders of the saved families. */
void enforce_resume(Service *service);
/* Kills the family. Returns the rule scan that may add to it. */
int64_t enforce_kill(Service *service, Family *family, uid_t sender);
/* Has the family's orders checked until every member has been sent its signal. */
void enforce_watch(Service *service, Family *family);
/* The family has been released, so its account and its markers may soon be another job's. */
void enforce_close_rules(Service *service, Family *family);
/* A killed family has been found empty. */
void enforce_end_kill(Service *service, Family *family);
/* Whether a killed family may yet have a process that a rule scan has failed to read. */
bool enforce_is_searching(const Service *service, const Family *family);
/* Completes when the families that were killed just now are empty, or have had their time. */
void enforce_await_kills(Service *service, Completion *done, void *data);
