#include "procd/track/listing.h"

/* A process shows in /proc a moment after it got its pid, so listings overlap by this much. */
#define OVERLAP (100 * MSEC)
/* All are listed now and then, to forget the dead and to find any whose pid was chosen. */
#define REST_PER_PROCESS (30 * MSEC)
#define FEWEST 1000

void listing_init(Listing *listing)
{
    PidMoment now = {clock_now(), procfs_pid_rounds(), procfs_last_pid()};

    *listing = (Listing){now, now, now, .all_at = now.time + FEWEST * REST_PER_PROCESS};
}

bool listing_begin(Listing *listing, int64_t since)
{
    const PidMoment *settled = &listing->settled;
    PidMoment now = {clock_now(), listing->recent.rounds, procfs_last_pid()};

    if (now.time - listing->recent.time > OVERLAP && now.last_pid != listing->recent.last_pid)
        now.rounds = procfs_pid_rounds();
    bool wrapped = settled->last_pid <= 0 || now.last_pid < settled->last_pid ||
                   now.rounds - settled->rounds > PID_ROUND / 4;
    bool all = wrapped || since < settled->time || now.time >= listing->all_at;
    /* What is older than the daemon can join no family, unless it was in one before. */
    if (wrapped)
        listing->first.last_pid = 0;
    pid_t oldest = since < listing->first.time ? 0 : MAX(listing->first.last_pid, 0);
    pid_t after = all ? oldest : settled->last_pid;

    listing->began = now;
    listing->count = 0;
    listing->is_whole = all;
    listing->last_pid = after ? now.last_pid : 0;
    listing->open = procfs_list(after);
    return listing->open != NULL;
}

bool listing_next(Listing *listing, pid_t *ret_pid, uint32_t *ret_inode)
{
    listing->count++;
    return procfs_list_next(listing->open, ret_pid, ret_inode) &&
           (!listing->last_pid || *ret_pid <= listing->last_pid || *ret_pid <= procfs_last_pid());
}

void listing_end(Listing *listing, bool complete)
{
    procfs_list_close(listing->open);
    listing->open = NULL;
    if (complete && listing->is_whole)
        listing->all_at = listing->began.time + MAX(listing->count, FEWEST) * REST_PER_PROCESS;
    if (complete && listing->began.time - listing->recent.time > OVERLAP) {
        listing->settled = listing->recent;
        listing->recent = listing->began;
    }
}
