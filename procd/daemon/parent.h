/* What start-up has to know about the daemon's parent. Reading it can hang, so a worker does. */
#pragma once

#include <systemd/sd-event.h>

#include "procd/daemon/settings.h"
#include "procd/frontend/stock/dialect.h"

typedef struct {
    Dialect dialect;
    /* Of the root family's process, in clock ticks; or UNKNOWN. */
    int64_t root_start;
} ParentFacts;

/* On failure *error is a message for the caller to free. */
int parent_examine(sd_event *event, const Settings *settings, ParentFacts *ret, char **error);
