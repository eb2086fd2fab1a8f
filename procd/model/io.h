/* Counts the I/O of families that have no cgroup to do it. */
#pragma once

#include "procd/model/tracker.h"

/* What /proc/PID/io has shown. */
void io_note_reading(Tracker *tracker, Process *process, Io io);
/* What the exit record of one thread says. */
void io_note_record(Process *process, Io io);
/* Call when the process has ended. Only the first call counts. */
void io_pass_up(Tracker *tracker, Process *process);
/* Adds what the process has done for its family. */
void io_add_to_usage(Usage *usage, const Process *process);
