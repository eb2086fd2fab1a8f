/* Goes through /proc for the processes that descent does not show. Pids are handed out in order, so
 * most listings cover only those that are new. */
#pragma once

#include "procd/driver/process.h"

typedef struct {
    int64_t time, rounds;
    pid_t last_pid;
} PidMoment;

typedef struct {
    /* Every process that was born before settled has been listed. recent will take its place. */
    PidMoment settled, recent;
    /* The daemon's start. Its last_pid is 0 once the pids may have wrapped. */
    PidMoment first;
    /* When all processes are due to be listed again. */
    int64_t all_at;

    /* Of the one that is running, if open is not NULL. A last_pid of 0 means that it has no bound.
     */
    ProcListing *open;
    bool is_whole;
    pid_t last_pid;
    PidMoment began;
    int64_t count;
} Listing;

void listing_init(Listing *listing);
/* It covers at least all that were born since that time. Returns false on failure, with errno. */
bool listing_begin(Listing *listing, int64_t since);
bool listing_next(Listing *listing, pid_t *ret_pid, uint32_t *ret_inode);
/* Unless it is complete, the next one covers the same processes again. */
void listing_end(Listing *listing, bool complete);
