/* What the daemon's unit tests share. */
#pragma once

#include <check.h>

#include "procd/model/tracker.h"

/* A tracker whose hooks do nothing, with a master (pid 1) in a family of its own. */
Family *tracker_start(Tracker *tracker);
/* Each of these happens a second after the one before. */
Process *spawn(Tracker *tracker, Process *parent, pid_t pid);
Family *enrol(Tracker *tracker, Process *root);
void bury(Tracker *tracker, Process *process);
void dissolve(Tracker *tracker, Family *family);
int64_t test_clock(void);
/* The CPU time that a client would be told. */
int64_t charged(Tracker *tracker, Family *family);

void add_account_tests(TCase *tests);
void add_codec_tests(TCase *tests);
void add_model_tests(TCase *tests);
void add_procfs_tests(TCase *tests);
void add_state_tests(TCase *tests);
void add_tracker_tests(TCase *tests);
