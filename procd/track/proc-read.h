/* The reads of one process that can hang. A worker does them, starting with the start time, by
 * which the process's identity is confirmed. One that hangs marks the process as stuck. */
#pragma once

#include "procd/driver/process.h"
#include "procd/track/monitor.h"

typedef enum {
    READ_STAT,
    READ_STAT_AND_IO,
    /* What the rules ask about. */
    READ_RULE_INPUTS,
    READ_MEMORY,
    /* Only whether it is stuck. */
    READ_PROBE,
    READ_COUNTER,
} ProcReadKind;

typedef struct {
    ProcStat stat;
    uint32_t proc_inode;
    /* The process's count of that name when the reading was asked for. */
    uint32_t reaped_news;
    /* Until this reading, the process was not known to be the same. */
    bool identified;
    /* The CPU clock, from before the inputs were read. */
    int64_t clock;
    Io io;
    ProcMemory memory;
    /* It runs in its parent's address space, or in that of its next older sibling. */
    bool borrows_memory;
    /* How long the reading took. */
    int64_t cost;
    /* The callback owns it. A descriptor, or -errno. */
    int counter;
    uid_t real_uid, effective_uid;
    /* Of the marker that its parent gave to an HTCondor child: the hash, and that child; or 0. */
    uint64_t ancestor_marker;
    pid_t ancestor_pid;
    /* It has the markers of earlier generations, at least. */
    bool has_ancestors;
    size_t n_groups, n_markers;
    /* The groups, and then the markers as RuleInputs has them. */
    uint64_t values[];
} ProcReading;

/* Called once, later. Both pointers are NULL if the process is gone, stuck or another. */
typedef void ProcReadCallback(void *data, Process *process, const ProcReading *answer);

void proc_read(Monitor *monitor, Process *process, ProcReadKind kind, ProcReadCallback *done,
               void *data);
