/* The figures that are kept about processes and families. */
#pragma once

#include "procd/base/util.h"
#include "procd/model/figures.h"

#define UNKNOWN INT64_C(-1)

typedef struct {
    int64_t user, system;
} Cpu;

/* Bytes that came from storage, or were sent on their way to it. */
typedef struct {
    int64_t read, written;
} Io;

/* Each figure is in bytes, microseconds or a count, or is UNKNOWN. */
#define USAGE_MEMBER(slot, field, ...) int64_t field;
typedef struct {
    ALL_FIGURES(USAGE_MEMBER)
} Usage;

#define N_FIGURES (sizeof(Usage) / sizeof(int64_t))

/* 0 is no limit. In a request for a change, UNKNOWN leaves a limit as it is. */
typedef struct {
    int64_t memory;
    /* CPU time in each second. */
    int64_t cpu_rate;
    int64_t pids;
} Limits;

/* HTCondor's usage record, as it has been since 9.1. Sizes are in KiB. */
typedef struct {
    int64_t user_seconds, system_seconds;
    double percent_cpu;
    int64_t max_image, total_image, total_rss, total_pss;
    uint8_t pss_available, padding[3];
    int32_t processes;
    int64_t reads, writes, read_bytes, write_bytes;
    int64_t instructions;
    double io_wait;
} StockUsage;
_Static_assert(sizeof(StockUsage) == 112, "the record has no hidden padding");

StockUsage stock_usage_of(const Usage *usage);

/* The figure that has this position in the state file. */
int64_t *usage_figure(Usage *usage, size_t slot);
Usage usage_unknown(void);
/* Zero for what can be told from processes alone, and the rest unknown. */
Usage usage_of_nobody(void);
/* Replaces each figure of usage that better knows. */
void usage_overlay(Usage *usage, const Usage *better);
/* Adds what part knows, peaks by their maximum. */
void usage_add(Usage *sum, const Usage *part);
void usage_subtract(Usage *usage, const Usage *part);
/* Makes a cgroup's counters count on from before, in place of from baseline. */
void usage_rebase(Usage *usage, const Usage *baseline, const Usage *before);
/* Adds only the figures that accumulate, and not CPU time. */
void usage_add_counters(Usage *sum, const Usage *part);
/* Keeps counters and peaks from falling below old. Returns whether any has risen. */
bool usage_keep_highs(Usage *usage, const Usage *old);

static inline int64_t cpu_total(Cpu cpu)
{
    return cpu.user + cpu.system;
}

static inline Cpu cpu_add(Cpu a, Cpu b)
{
    return (Cpu){a.user + b.user, a.system + b.system};
}

static inline Cpu cpu_subtract(Cpu a, Cpu b)
{
    return (Cpu){a.user - b.user, a.system - b.system};
}

/* Splits total in the proportion of shares. */
Cpu cpu_split(int64_t total, Cpu shares);
/* Raises *cpu to the total of target, as near its split as can be with neither part falling. */
bool cpu_advance(Cpu *cpu, Cpu target);
