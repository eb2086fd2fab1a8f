/* A job's usage over time, in a bounded number of equal steps. When they are used up, neighbours
 * are merged: amounts are added, and of levels the higher one stays. */
#pragma once

#include "procd/base/util.h"

#define SERIES_MAX_POINTS 120

/* The state file holds these as they are. */
typedef struct {
    /* Amounts: microseconds, and bytes. */
    float cpu, read, written;
    /* Levels: the most within the step. */
    uint32_t memory_kib;
    uint16_t cpu_percent, processes;
} SeriesPoint;

/* All zero is empty. Times count from start, which is the job's age when procd came to it. */
typedef struct {
    int64_t start;
    int64_t step;
    size_t count;
    SeriesPoint *points;
    /* The last levels, which hold until the next are noted. */
    uint32_t memory_kib;
    uint16_t processes;
} Series;

void series_note_levels(Series *series, int64_t age, int64_t memory, int64_t peak,
                        int64_t processes);
/* Spreads the amounts evenly over that time, and puts the level of CPU at its middle. */
void series_add(Series *series, int64_t from, int64_t to, SeriesPoint amounts);
