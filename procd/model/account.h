/* Turns clock readings, exit records and parents' children's times into one total. */
#pragma once

#include "procd/model/tracker.h"

/* The process's own CPU time so far. */
void account_cpu(Tracker *tracker, Process *process, Cpu cpu);
/* The same from its CPU clock, which is exact. */
void account_clock(Tracker *tracker, Process *process, Cpu cpu);
/* The CPU time of threads that have exited since the last call. */
void account_exited_threads(Tracker *tracker, Process *process, Cpu cpu);
/* The process's time for reaped children. Those must have been settled first. */
void account_reaped(Tracker *tracker, Process *process, Cpu reaped);
/* Tells a dead process's parent what it will find on reaping it. It may be repeated. */
void account_pass_up(Tracker *tracker, Process *process);
/* The process has been moved out of a family that has been charged for its dead children. */
void account_move_children(Tracker *tracker, Process *process, Family *from);
/* How many of the family's dead the next reading of a process outside it will account for. */
int64_t account_deaths_owed(const Process *reaper, const Family *family);
/* The highest resident size that the process has had, which counts for HTCondor's image size. */
void account_resident_peak(Tracker *tracker, Process *process, int64_t size);
/* For polling: call after each pass in which every parent was read. */
void account_age(Tracker *tracker);
/* Brings the usage of a family and of its subfamilies up to date. */
void account_tally(Tracker *tracker, Family *family, int64_t now);
/* Hands to the parent what the members and subfamilies will not take with them. */
void account_pass_to_parent(Tracker *tracker, Family *family);
