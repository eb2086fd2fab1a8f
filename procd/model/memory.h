/* A family's memory: anonymous, shared and hugetlb pages, each counted once. */
#pragma once

#include "procd/model/tracker.h"

/* So much of a family is counted without a reading, and is not worth one. */
#define MEMORY_TOLERANCE (4 * MIB)

/* Sets the memory and the peak of a family and of its subfamilies. */
void memory_tally(Tracker *tracker, Family *family, int64_t now);
/* Whether the family's own members hold memory that only their proportional sizes can explain. */
bool memory_is_uncertain(const Family *family);
/* Whether the process's highest resident size might raise its family's peak. */
bool memory_has_spike(const Process *process);
/* Counts as much of that size as its minor page faults show not to have been mapped files. */
void memory_note_spike(Tracker *tracker, Process *process, int64_t faults);
