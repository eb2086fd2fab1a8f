/* What procctl run says of a command that has ended. */
#pragma once

#include <jansson.h>
#include <procd/procd.h>

#include "child.h"

struct outcome {
    char *const *argv;
    const char *name;
    const struct child *child;
    const procd_family *family; /* NULL if the daemon could not be asked */
    const procd_usage *usage;   /* likewise */
    int64_t wall_usec;
    int64_t left_behind, survivors;
    bool private_daemon;
    int status;
};

void outcome_print_summary(const struct outcome *outcome);

/* Prints nothing unless the kernel killed a process for lack of memory. */
void outcome_explain_oom(const struct outcome *outcome);

json_t *outcome_to_json(const struct outcome *outcome);
