/* Sums over the jobs that are running, for each user or for the node. */
#pragma once

#include "column.h"

extern const struct listing totals_listing;

#define TOTALS_DEFAULTS                                                       \
    "user,jobs,req-cpu,cores,req-mem,mem,req-gpu,procs,read/s,write/s,forks/" \
    "s,idle,over,forking,blocked"

struct totals {
    struct row *rows;
    size_t count;
    struct total *items;
};

/* Without by_user there is always one row. It borrows from the jobs. */
struct totals totals_new(const struct row *jobs, size_t count, bool by_user);
void totals_deinit(struct totals *totals);
