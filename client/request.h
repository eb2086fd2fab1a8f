/* A call, encoded and ready to be sent. */
#pragma once

#include "client/schema.h"

#include <procd/procd.h>

struct procd_request {
    enum result result;
    /* Doing it twice is the same as doing it once, so it may be sent again after a hang-up. */
    bool repeatable;
    const char *problem; /* with an argument; then there is no text */
    size_t size;         /* with the NUL, which ends a message on the wire too */
    char text[];
};

procd_request *procd_request_watch(int64_t id, unsigned flags);
/* Tells the daemon when the caller gives up, if the method takes that. Call it at most once. */
void procd_request_add_deadline(procd_request *request, int64_t due_nsec);

/*
 * Whether options, of a caller built against any release, can be read as our structure of
 * our_size bytes: those that a later release added must be at their defaults.
 */
bool procd_options_fit(const void *options, size_t our_size);
