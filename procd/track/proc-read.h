/* The reads of one process that can hang. A worker does them, starting with the start time, by
 * which the process's identity is confirmed. One that hangs marks the process as stuck. */
#pragma once

#include "procd/jobs/service.h"
#include "procd/linux/procfs.h"

typedef enum {
    INSPECT_STAT,
    /* What the rules ask about. */
    INSPECT_TRAITS,
    INSPECT_PROPORTIONAL,
    /* Only whether it is stuck. */
    INSPECT_PROBE,
    INSPECT_COUNTER,
} InspectKind;

typedef struct {
    ProcStat stat;
    uint32_t stamp;
    /* The process's count of that name when the reading was asked for. */
    uint32_t reaped_news;
    /* The CPU clock, from before the traits were read. */
    int64_t clock;
    int64_t proportional;
    /* The callback owns it. A descriptor, or -errno. */
    int counter;
    uid_t real_uid, effective_uid;
    size_t n_groups, n_markers;
    /* The groups, and then the markers. */
    uint64_t values[];
} Inspection;

/* Called once, later. Both pointers are NULL if the process is gone, stuck or another. */
typedef void InspectCallback(void *data, Process *process, const Inspection *inspection);

void inspect(Service *service, Process *process, InspectKind kind, InspectCallback *done,
             void *data);
