/* The processes that a refresh or a batch of signals has to go through. If they are a family's,
 * those that are found meanwhile are added, whoever has found them. */
#pragma once

#include "procd/track/monitor.h"

typedef struct {
    /* ProcessRef */
    Buffer refs;
    /* The ids of the outermost families. */
    Buffer tops;
    /* The tracker's sequence number when members were last collected. */
    int64_t collected;
    int64_t deadline;
    int rounds;
} Members;

void members_add(Members *members, const Process *process);
/* Adds those of the subfamilies too. */
void members_add_family(Members *members, const Tracker *tracker, Family *top);
/* Call at the end of the list. Returns whether it has become longer. */
bool members_add_found(Members *members, const Tracker *tracker);
void members_deinit(Members *members);

static inline size_t members_count(const Members *members)
{
    return BUFFER_COUNT(&members->refs, ProcessRef);
}

static inline ProcessRef members_at(const Members *members, size_t index)
{
    return BUFFER_AT(&members->refs, ProcessRef, index);
}
