/* What start-up has to know about the daemon's parent. Reading it can hang, so a worker does. */
#pragma once

#include "procd/base/util.h"

typedef struct {
    /* As dialect_of_process returns it. */
    int dialect;
    /* Of the root family's process, in clock ticks; or UNKNOWN. */
    int64_t root_start;
} ParentFacts;

/* root_pid is that of the option -P, or 0. */
ParentFacts parent_examine(pid_t parent, pid_t root_pid);
