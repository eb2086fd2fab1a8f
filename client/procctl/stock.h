/* A client of condor_procd. Functions return exit statuses, having complained. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "procd/driver/handover.h"

struct stock {
    const char *address;
    char dialect;
    /* Held for reading and writing, these keep condor_procd's end from HTCondor's daemons. */
    int requests, watchdog;
    /* The reply FIFO at which condor_procd is being kept waiting, or -1. */
    int held;
    int serial;
    /* The result of stock_dump: each family, and then its members. */
    HandoverRecord *records;
    size_t n_records;
};

#define AUTO_STOCK CLEANUP(stock_close)
int stock_open(struct stock *stock, const char *address, const char *dialect);
/* Lets condor_procd go on. */
void stock_close(struct stock *stock);

/* Has it scan all processes. */
int stock_snapshot(struct stock *stock);
/* With hold, condor_procd serves nobody after this until it is closed. */
int stock_dump(struct stock *stock, bool hold);
/* Fills in the usage of a family, unless that has gone. */
int stock_usage(struct stock *stock, HandoverRecord *family);
/* The record of the family with that root in the last dump, or NULL. */
HandoverRecord *stock_family(const struct stock *stock, int64_t root);
