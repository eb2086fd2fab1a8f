/* Finds processes that descent does not lead to, and tries marks and rules on them. With events the
 * new ones are known; when polling, and after lost events, /proc is listed. Scans are numbered. One
 * runs at a time, and serves everybody who asked before it began. Scan 0 is always done. */
#pragma once

#include "procd/track/monitor.h"

void rule_scan_init(Monitor *monitor);
/* Completes those who wait, with -ECANCELED. */
void rule_scan_cancel(Monitor *monitor);
void rule_scan_deinit(Monitor *monitor);
void rule_scan_tick(Monitor *monitor, int64_t now);

/* Returns the number of a scan that will begin soon, or 0 if it could find nothing. */
int64_t rule_scan_request(Monitor *monitor);
/* The same if a scan could add to this family or its subfamilies. */
int64_t rule_scan_for_family(Monitor *monitor, const Family *family);
/* The scan that follows the last gap in the events. */
int64_t rule_scan_after_last_gap(const Monitor *monitor);
/* That one; or where the kernel does not list children, the scan that takes the place of walks. */
int64_t rule_scan_for_refresh(Monitor *monitor);

/* Events have been missed. */
void rule_scan_after_gap(Monitor *monitor);
/* The family has a new rule, which has to be tried on all that was born since its registration. */
void rule_scan_after_new_rule(Monitor *monitor, const Family *family);

bool rule_scan_is_done(const Monitor *monitor, int64_t number);
/* Whether that scan, or a later one, read all that it had to before its deadline. */
bool rule_scan_was_thorough(const Monitor *monitor, int64_t number);
void rule_scan_await(Monitor *monitor, int64_t number, Completion *done, void *data);
