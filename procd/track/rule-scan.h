/* Finds processes that descent does not lead to, and tries the rules on them. With events the
 * newcomers are known; when polling, and after lost events, /proc is listed. One sweep runs at a
 * time, and serves everybody who asked before it began. */
#pragma once

#include "procd/jobs/service.h"

void rule_scan_init(Service *service);
/* Completes those who wait, with -ECANCELED. */
void rule_scan_cancel(Service *service);
void rule_scan_deinit(Service *service);
void rule_scan_tick(Service *service, int64_t now);

/* Returns the number of a sweep that will begin soon, or 0 if it could find nothing. */
int64_t rule_scan_request(Service *service);
/* The sweep, or 0, without which a walk of the family tree would miss processes. */
int64_t rule_scan_for_refresh(Service *service);
/* Makes the next sweep list /proc. */
void rule_scan_repair(Service *service);
bool rule_scan_is_done(const Service *service, int64_t number);
/* Whether that sweep, or a later one, got to the end before its deadline. */
bool rule_scan_was_thorough(const Service *service, int64_t number);
void rule_scan_await(Service *service, int64_t number, Completion *done, void *data);
