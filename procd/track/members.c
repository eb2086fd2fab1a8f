#include "procd/track/members.h"

/* Each round adds a generation. A job can make those faster than they are found, so beyond a few
 * there is a limit on the time. */
#define ROUNDS_TIMEOUT SEC
#define FREE_ROUNDS 16

void members_add(Members *members, const Process *process)
{
    ProcessRef ref = process_ref(process);

    BUFFER_PUSH(&members->refs, ref);
}

void members_add_family(Members *members, const Tracker *tracker, Family *top)
{
    BUFFER_PUSH(&members->tops, top->id);
    family_collect_members(tracker, top, 0, &members->refs);
    members->collected = tracker->sequence;
}

bool members_add_found(Members *members, const Tracker *tracker)
{
    size_t before = members_count(members);

    if (tracker->last_found <= members->collected)
        return false;
    if (++members->rounds == FREE_ROUNDS)
        members->deadline = clock_now() + ROUNDS_TIMEOUT;
    if (members->deadline && clock_now() > members->deadline)
        return false;
    BUFFER_FOREACH (&members->tops, int64_t, id) {
        Family *top = family_find(tracker, *id);

        if (top)
            family_collect_members(tracker, top, members->collected, &members->refs);
    }
    members->collected = tracker->sequence;
    return members_count(members) > before;
}

void members_deinit(Members *members)
{
    buffer_deinit(&members->refs);
    buffer_deinit(&members->tops);
}
