/* CPU time is counted once, where it is first seen.
 *
 * A process's own time comes from its clock while it lives, and from its exit records. Its
 * parent's time for reaped children later shows the same again, exactly, along with whatever we
 * missed. So at each death the parent is expected to show that time, and only a rise beyond what
 * is expected is new.
 *
 * Expected time that the parent does not show (the child was not waited for, or was orphaned)
 * moves to the family's unclaimed time, where it cancels what a subreaper might show. */
#include "procd/model/account.h"

#include <stdlib.h>

#include "procd/model/io.h"
#include "procd/model/job.h"
#include "procd/model/memory.h"

/* Exit records are sampled by timer ticks, and parents' times are rounded to two of them. */
#define SAMPLING_ERROR (20 * MSEC)
/* A shortfall within this part of a parent's rise is put down to that sampling. */
#define OVERSHOOT_DIVISOR 8
#define RATE_WINDOW SEC

void account_cpu(Tracker *tracker, Process *process, Cpu cpu)
{
    if (cpu_advance(&process->cpu, cpu))
        process_changed(tracker, process);
}

void account_clock(Tracker *tracker, Process *process, Cpu cpu)
{
    /* Exit records are estimates, which can add up to too much. */
    if (cpu_total(process->exited_threads) > cpu_total(cpu))
        process->exited_threads = cpu;
    account_cpu(tracker, process, cpu);
}

void account_exited_threads(Tracker *tracker, Process *process, Cpu cpu)
{
    process->exited_threads = cpu_add(process->exited_threads, cpu);
    if (process->ending || process->exited)
        account_cpu(tracker, process, process->exited_threads);
}

/* When there is no room, the family with the least at stake makes way. */
static void note_child_family(Process *parent, int64_t family_id, int64_t deaths)
{
    if (!parent->child_families)
        parent->child_families = xcalloc(MAX_CHILD_FAMILIES * sizeof(ChildFamily));

    ChildFamily *least = parent->child_families;
    for (ChildFamily *child_family = parent->child_families;
         child_family < parent->child_families + MAX_CHILD_FAMILIES; child_family++) {
        if (child_family->family_id == family_id) {
            child_family->deaths += deaths;
            return;
        }
        least = child_family->deaths < least->deaths ? child_family : least;
    }
    *least = (ChildFamily){family_id, deaths};
}

int64_t account_deaths_owed(const Process *reaper, const Family *family)
{
    for (int i = 0; reaper->child_families && i < MAX_CHILD_FAMILIES; i++)
        if (reaper->child_families[i].family_id == family->id)
            return reaper->child_families[i].deaths;
    return 0;
}

void account_pass_up(Tracker *tracker, Process *process)
{
    Process *parent = process->parent;
    int64_t total =
        cpu_total(process->cpu) + cpu_total(process->reaped) + process->expected_child_cpu;
    int64_t deaths = process->deaths + 1;

    io_pass_up(tracker, process);
    /* Its real parent may be the root, which will show this time when it has been found. */
    if (process->family && family_awaits_root(process->family) && !process->passed_up &&
        !(parent && parent->family == process->family)) {
        process->family->unclaimed[0] += total;
        family_changed(tracker, process->family);
    }
    if (!process->family || !parent || !parent->family)
        return;
    parent->expected_child_cpu += total - process->passed_up;
    parent->deaths += deaths;
    parent->reaped_news++;
    if (parent->family != process->family && !process->reparented) {
        note_child_family(parent, process->family->id, deaths);
        process->family->reaper = process_ref(parent);
    }
    process->passed_up = total;
    process->deaths = 0;
    process_changed(tracker, process);
    process_changed(tracker, parent);
}

static int64_t absorb(Tracker *tracker, Family *family, int64_t surplus)
{
    for (int age = 1; family && age >= 0; age--) {
        int64_t taken = MIN(surplus, family->unclaimed[age]);

        if (taken <= 0)
            continue;
        family->unclaimed[age] -= taken;
        surplus -= taken;
        family_changed(tracker, family);
    }
    return surplus;
}

static void charge(Tracker *tracker, Family *family, int64_t amount, Cpu shares)
{
    if (amount == 0)
        return;
    family->exited_cpu = cpu_add(family->exited_cpu, cpu_split(amount, shares));
    family_changed(tracker, family);
}

/* When a starter reaps a job's root, the correction belongs to the job. Where it cannot be told
 * whose it is, each family gets no more than sampling could have cost it. */
static void charge_correction(Tracker *tracker, Process *process, int64_t amount, Cpu shares)
{
    int64_t rest = amount;

    for (int i = 0; process->reaped_known && process->child_families && i < MAX_CHILD_FAMILIES;
         i++) {
        const ChildFamily *child_family = &process->child_families[i];
        Family *family = family_find(tracker, child_family->family_id);
        int64_t share = amount;

        if (!family)
            continue;
        if (tracker->exit_records ? child_family->deaths < process->deaths
                                  : process->child_families[1].deaths) {
            share =
                (int64_t)((double)amount * (double)child_family->deaths / (double)process->deaths);
            share = MIN(share, child_family->deaths * SAMPLING_ERROR);
        }
        charge(tracker, family, share, shares);
        rest -= share;
    }
    charge(tracker, process->family, rest, shares);
    process->deaths = 0;
    free(process->child_families);
    process->child_families = NULL;
}

static bool is_overshoot(const Tracker *tracker, const Process *process, int64_t rise)
{
    int64_t shortfall = process->expected_child_cpu - rise;

    return tracker->exit_records && rise > 0 &&
           shortfall <= MIN(rise / OVERSHOOT_DIVISOR, process->deaths * SAMPLING_ERROR);
}

void account_reaped(Tracker *tracker, Process *process, Cpu reaped)
{
    int64_t still_expected = 0;
    Cpu rise = cpu_subtract(reaped, process->reaped);
    int64_t surplus = cpu_total(rise) - process->expected_child_cpu;

    if (!process->family || cpu_total(rise) < 0)
        return;
    if (surplus >= 0 && cpu_total(rise) > 0) {
        surplus = absorb(tracker, process->family, surplus);
        for (int i = 0; process->child_families && i < MAX_CHILD_FAMILIES; i++)
            surplus = absorb(tracker, family_find(tracker, process->child_families[i].family_id),
                             surplus);
        charge_correction(tracker, process, surplus, rise);
    } else if (surplus < 0 && is_overshoot(tracker, process, cpu_total(rise))) {
        charge_correction(tracker, process, surplus, rise);
    } else if (surplus < 0 && process->child_families && process_reaped_is_stale(process)) {
        /* The reading may be from before the reaping. As the family's, this time could be cancelled
         * by another member's, and then be charged to the subfamily again. */
        still_expected = -surplus;
    } else if (surplus < 0) {
        /* The child families stay on record: their dead may be reaped yet. */
        process->family->unclaimed[0] -= surplus;
        family_changed(tracker, process->family);
    }

    if (cpu_total(rise) || process->expected_child_cpu)
        process_changed(tracker, process);
    process->reaped = reaped;
    process->reaped_known = true;
    process->expected_child_cpu = still_expected;
    /* A zombie's parent has been told too little or too much. */
    if (process->passed_up)
        account_pass_up(tracker, process);
}

void account_move_children(Tracker *tracker, Process *process, Family *from)
{
    Cpu cpu = cpu_add(process->reaped, cpu_split(process->expected_child_cpu, process->reaped));

    if (!from || !cpu_total(cpu))
        return;
    cpu = (Cpu){MAX(MIN(cpu.user, from->exited_cpu.user), 0),
                MAX(MIN(cpu.system, from->exited_cpu.system), 0)};
    from->exited_cpu = cpu_subtract(from->exited_cpu, cpu);
    process->family->exited_cpu = cpu_add(process->family->exited_cpu, cpu);
    family_changed(tracker, from);
    family_changed(tracker, process->family);
}

void account_resident_peak(Tracker *tracker, Process *process, int64_t size)
{
    Family *family = process->family;

    process->resident_peak = size;
    process->judged_peak = MIN(process->judged_peak, size);
    if (!family ||
        (size <= family->usage.image_peak && process->sample.memory <= family->usage.memory_peak))
        return;
    family->usage.image_peak = MAX(family->usage.image_peak, size);
    family->usage.memory_peak = MAX(family->usage.memory_peak, process->sample.memory);
    family_changed(tracker, family);
}

/* Without exit records, parents are the only witnesses of short-lived children, and unclaimed
 * time that was kept for ever would hide them. */
void account_age(Tracker *tracker)
{
    FAMILY_FOREACH (tracker, (Family *)NULL, family) {
        if (!family->unclaimed[0] && !family->unclaimed[1])
            continue;
        family->unclaimed[1] = family->unclaimed[0];
        family->unclaimed[0] = 0;
        family_changed(tracker, family);
    }
}

static Usage sum_members(const Family *family)
{
    Usage sum = usage_of_nobody();
    const Process *member;

    DL_FOREACH (family->members, member) {
        sum.cpu_user += member->cpu.user;
        sum.cpu_system += member->cpu.system;
        io_add_to_usage(&sum, member);
        if (!process_is_living(member))
            continue;
        sum.processes++;
        sum.blocked_processes += member->blocked_since != 0;
        sum.threads += member->sample.threads;
        sum.cache += member->sample.cache;
        sum.swap += member->sample.swap;
        sum.image += member->sample.image;
        sum.resident += member->sample.resident;
        if (member->proportional != UNKNOWN)
            sum.proportional = MAX(sum.proportional, 0) + member->proportional;
    }
    return sum;
}

static Cpu usage_cpu(const Usage *usage)
{
    return (Cpu){usage->cpu_user, usage->cpu_system};
}

static int64_t measure_rate(Family *family, int64_t cpu, int64_t now)
{
    bool first = family->rate_since == 0;
    int64_t born = family->root ? family->root->seen : family->registered_at;
    int64_t elapsed = now - (first ? born : family->rate_since);

    if (elapsed < (first ? RATE_WINDOW / 10 : RATE_WINDOW))
        return family->usage.cpu_rate;
    int64_t rate = (int64_t)((double)(cpu - family->rate_cpu) * SEC / (double)elapsed);
    if (elapsed >= RATE_WINDOW) {
        family->rate_since = now;
        family->rate_cpu = cpu;
    }
    return rate;
}

/* The dead that the root's parent has reaped, and the members that it had not by then. */
static Cpu least_cpu(const Family *family)
{
    Cpu cpu = family->parent_reaped;
    const Process *member;

    DL_FOREACH (family->members, member)
        if (member->unreaped_at > family->parent_reaped_at)
            cpu = cpu_add(cpu, member->cpu);
    return cpu;
}

/* What only the adapter has told of a subfamily is left out, since it also shows in its reaper's
 * time for children. */
static void add_subfamily(Usage *sum, const Family *child)
{
    usage_add(sum, &child->usage);
    sum->cpu_user -= child->uncounted.user;
    sum->cpu_system -= child->uncounted.system;
}

/* Nesting is limited to MAX_FAMILY_DEPTH. */
static void tally(Tracker *tracker, Family *family, int64_t now)
{
    Usage usage = sum_members(family);
    Cpu cpu = usage_cpu(&family->usage);
    Family *child;

    DL_FOREACH (family->children, child) {
        tally(tracker, child, now);
        add_subfamily(&usage, child);
    }
    usage.cpu_user += family->exited_cpu.user;
    usage.cpu_system += family->exited_cpu.system;
    usage_add_counters(&usage, &family->finished_usage);
    if (tracker->counts_io) {
        usage.io_read_bytes = MAX(usage.io_read_bytes, 0);
        usage.io_write_bytes = MAX(usage.io_write_bytes, 0);
    }
    usage.instructions = MAX(usage.instructions, family->instructions);
    usage_overlay(&usage, &family->cgroup.usage);
    /* The peaks of subfamilies may be sums over processes. */
    usage.image_peak =
        MAX(family->cgroup.usage.image == UNKNOWN ? usage.image_peak : 0, usage.image);

    bool advanced = cpu_advance(&cpu, usage_cpu(&usage));
    if (cpu_total(family->parent_reaped)) {
        advanced |= cpu_advance(&cpu, least_cpu(family));
        family->uncounted = cpu_subtract(cpu, usage_cpu(&usage));
    }
    if (usage_keep_highs(&usage, &family->usage) || advanced)
        family_changed(tracker, family);
    usage.cpu_user = cpu.user;
    usage.cpu_system = cpu.system;
    usage.cpu_rate = usage.processes ? measure_rate(family, cpu_total(cpu), now) : 0;
    family->usage = usage;
    if (family->job)
        job_sample(tracker, family, now);
}

/* A cgroup is not charged for what a process had touched before it was moved in. */
static void raise_to_memory(const Tracker *tracker, Family *top)
{
    FAMILY_FOREACH (tracker, top, family) {
        Usage *usage = &family->usage;
        int64_t uncharged = usage->memory - family->cgroup.usage.memory;

        if (family->cgroup.usage.image == UNKNOWN)
            continue;
        usage->resident += uncharged;
        usage->image += uncharged;
        usage->image_peak = MAX(usage->image_peak, usage->image);
    }
}

void account_tally(Tracker *tracker, Family *family, int64_t now)
{
    tally(tracker, family, now);
    memory_tally(tracker, family, now);
    raise_to_memory(tracker, family);
}

void account_pass_to_parent(Tracker *tracker, Family *family)
{
    Family *parent = family->parent, *child;
    Usage staying = sum_members(family);

    if (!parent)
        return;
    DL_FOREACH (family->children, child)
        add_subfamily(&staying, child);
    Cpu counted = cpu_subtract(usage_cpu(&family->usage), family->uncounted);
    parent->exited_cpu = cpu_add(parent->exited_cpu, cpu_subtract(counted, usage_cpu(&staying)));
    parent->unclaimed[0] += family->unclaimed[0] + family->unclaimed[1];
    parent->usage.memory_peak = MAX(parent->usage.memory_peak, family->usage.memory_peak);
    if (parent->cgroup.usage.image == UNKNOWN)
        parent->usage.image_peak = MAX(parent->usage.image_peak, family->usage.image_peak);
    /* Members and subfamilies that live on bring their counters along. */
    Usage leaving = family->usage;
    usage_subtract(&leaving, &staying);
    usage_add_counters(&parent->finished_usage, &leaving);
    family_changed(tracker, parent);
}
