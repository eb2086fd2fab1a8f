/* The sizes in /proc/PID/status count a page once for each process that maps it, so their sum can
 * be many times too high. Proportional sizes add up, but are read only now and then. Between those
 * readings the total is a lower bound, so that no double counting can reach a peak: a process's
 * last proportional size, less what it has lost since, plus the anonymous pages that it has gained,
 * which are its own. A family has at least as much of each kind as its largest member. */
#include "procd/model/memory.h"

#include "procd/model/job.h"

typedef struct {
    int64_t counted[MEMORY_KINDS], largest[MEMORY_KINDS];
    /* Anonymous and shared memory, from cgroups where families have them. */
    int64_t charged;
} MemorySum;

static int64_t lower_bound(const Process *process, MemoryKind kind)
{
    const MemoryShare *share = process->share;

    if (!share || share->borrowed)
        return 0;
    int64_t change = process->sample.by_kind[kind] - share->size[kind];
    return MAX(share->proportional[kind] + (kind == MEMORY_ANON ? change : MIN(change, 0)), 0);
}

bool memory_is_uncertain(const Family *family)
{
    /* A cgroup counts all but hugetlb pages. */
    MemoryKind first = family->cgroup.usage.memory == UNKNOWN ? MEMORY_ANON : MEMORY_HUGETLB;
    const Process *member;
    int64_t unexplained = 0;

    DL_FOREACH (family->members, member)
        for (MemoryKind kind = first; kind < MEMORY_KINDS && process_is_living(member); kind++)
            unexplained += member->sample.by_kind[kind] - lower_bound(member, kind);
    return unexplained > MEMORY_TOLERANCE;
}

static MemorySum sum_members(const Family *family)
{
    MemorySum sum = {0};
    const Process *member;
    int64_t allowance = MEMORY_TOLERANCE;

    DL_FOREACH (family->members, member) {
        for (MemoryKind kind = 0; kind < MEMORY_KINDS && process_is_living(member); kind++) {
            int64_t size = member->sample.by_kind[kind];
            int64_t unread = member->share ? 0 : MIN(size, allowance);

            allowance -= unread;
            sum.counted[kind] += lower_bound(member, kind) + unread;
            sum.largest[kind] = MAX(sum.largest[kind], size);
        }
    }
    sum.charged = sum.counted[MEMORY_ANON] + sum.counted[MEMORY_SHARED];
    return sum;
}

static MemorySum tally(Tracker *tracker, Family *family, int64_t now)
{
    MemorySum sum = sum_members(family);
    Usage *usage = &family->usage;
    int64_t peak = usage->memory_peak, least[MEMORY_KINDS];
    Family *child;

    DL_FOREACH (family->children, child) {
        MemorySum part = tally(tracker, child, now);

        for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++) {
            sum.counted[kind] += part.counted[kind];
            sum.largest[kind] = MAX(sum.largest[kind], part.largest[kind]);
        }
        sum.charged += part.charged;
        peak = MAX(peak, child->usage.memory_peak);
    }
    if (family->cgroup.usage.memory != UNKNOWN)
        sum.charged = family->cgroup.usage.memory;
    for (MemoryKind kind = 0; kind < MEMORY_KINDS; kind++)
        least[kind] = MAX(sum.counted[kind], sum.largest[kind]);
    /* What a process had touched before it was moved stays charged to its old cgroup. */
    usage->memory =
        MAX(sum.charged, least[MEMORY_ANON] + least[MEMORY_SHARED]) + least[MEMORY_HUGETLB];
    if (MAX(peak, usage->memory) > usage->memory_peak) {
        usage->memory_peak = MAX(peak, usage->memory);
        family_changed(tracker, family);
    }
    if (family->job)
        job_note_memory(family, now);
    return sum;
}

void memory_tally(Tracker *tracker, Family *family, int64_t now)
{
    tally(tracker, family, now);
}

bool memory_has_spike(const Process *process)
{
    /* Faults say little about a process that is known to map large files. */
    return process->family && process->resident_peak > process->judged_peak &&
           process->largest_cache < process->resident_peak / 8 &&
           process->resident_peak - process->largest_cache >
               MAX(process->family->usage.memory_peak, process->largest_memory) + MEMORY_TOLERANCE;
}

void memory_note_spike(Tracker *tracker, Process *process, int64_t faults)
{
    int64_t peak = process->resident_peak;
    int64_t anonymous = MIN(peak_without_files(peak, faults), peak - process->largest_cache);

    process->judged_peak = 0;
    if (memory_has_spike(process) && anonymous > process->family->usage.memory_peak) {
        process->family->usage.memory_peak = anonymous;
        family_changed(tracker, process->family);
    }
    process->judged_peak = peak;
}
