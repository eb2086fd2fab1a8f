/* CPU time is counted once, where it is first seen.
 *
 * A process's own time comes from its clock while it lives, and from its exit records. Its
 * parent's time for reaped children later shows the same again, exactly, along with whatever we
 * missed. So a death is booked as a debt on the parent, and only a rise beyond the debt is new.
 *
 * A debt that the parent does not show (the child was not waited for, or was orphaned) moves to
 * the family's unclaimed time, where it cancels what a subreaper might show. */
#include "procd/model/account.h"

#include <stdlib.h>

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

void account_exited_threads(Tracker *tracker, Process *process, Cpu cpu)
{
    process->exited_threads = cpu_add(process->exited_threads, cpu);
    if (process->ending || process->exited)
        account_cpu(tracker, process, process->exited_threads);
}

/* When there is no room, the heir with the least at stake makes way. */
static void note_heir(Process *parent, int64_t family_id, int64_t deaths)
{
    if (!parent->heirs)
        parent->heirs = xcalloc(MAX_HEIRS * sizeof(Heir));

    Heir *least = parent->heirs;
    for (Heir *heir = parent->heirs; heir < parent->heirs + MAX_HEIRS; heir++) {
        if (heir->family_id == family_id) {
            heir->deaths += deaths;
            return;
        }
        least = heir->deaths < least->deaths ? heir : least;
    }
    *least = (Heir){family_id, deaths};
}

int64_t account_deaths_owed(const Process *reaper, const Family *family)
{
    for (int i = 0; reaper->heirs && i < MAX_HEIRS; i++)
        if (reaper->heirs[i].family_id == family->id)
            return reaper->heirs[i].deaths;
    return 0;
}

void account_pass_up(Tracker *tracker, Process *process)
{
    Process *parent = process->parent;
    int64_t total = cpu_total(process->cpu) + cpu_total(process->reaped) + process->debt;
    int64_t deaths = process->deaths + 1;

    if (!process->family || !parent || !parent->family)
        return;
    parent->debt += total - process->passed_up;
    parent->deaths += deaths;
    parent->reaped_news++;
    if (parent->family != process->family) {
        note_heir(parent, process->family->id, deaths);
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

static void bank(Tracker *tracker, Family *family, int64_t amount, Cpu shares)
{
    if (amount == 0)
        return;
    family->banked = cpu_add(family->banked, cpu_split(amount, shares));
    family_changed(tracker, family);
}

/* When a starter reaps a job's root, the correction belongs to the job. Where it cannot be told
 * whose it is, each heir gets no more than sampling could have cost it. */
static void bank_correction(Tracker *tracker, Process *process, int64_t amount, Cpu shares)
{
    int64_t rest = amount;

    for (int i = 0; process->reaped_known && process->heirs && i < MAX_HEIRS; i++) {
        const Heir *heir = &process->heirs[i];
        Family *family = family_find(tracker, heir->family_id);
        int64_t share = amount;

        if (!family)
            continue;
        if (tracker->exit_records ? heir->deaths < process->deaths : process->heirs[1].deaths) {
            share = (int64_t)((double)amount * (double)heir->deaths / (double)process->deaths);
            share = MIN(share, heir->deaths * SAMPLING_ERROR);
        }
        bank(tracker, family, share, shares);
        rest -= share;
    }
    bank(tracker, process->family, rest, shares);
    process->deaths = 0;
    free(process->heirs);
    process->heirs = NULL;
}

static bool is_overshoot(const Tracker *tracker, const Process *process, int64_t rise)
{
    int64_t shortfall = process->debt - rise;

    return tracker->exit_records && rise > 0 &&
           shortfall <= MIN(rise / OVERSHOOT_DIVISOR, process->deaths * SAMPLING_ERROR);
}

void account_reaped(Tracker *tracker, Process *process, Cpu reaped)
{
    Cpu rise = cpu_subtract(reaped, process->reaped);
    int64_t surplus = cpu_total(rise) - process->debt;

    if (!process->family || cpu_total(rise) < 0)
        return;
    if (surplus >= 0 && cpu_total(rise) > 0) {
        surplus = absorb(tracker, process->family, surplus);
        for (int i = 0; process->heirs && i < MAX_HEIRS; i++)
            surplus = absorb(tracker, family_find(tracker, process->heirs[i].family_id), surplus);
        bank_correction(tracker, process, surplus, rise);
    } else if (surplus < 0 && is_overshoot(tracker, process, cpu_total(rise))) {
        bank_correction(tracker, process, surplus, rise);
    } else if (surplus < 0) {
        /* The heirs stay on record: their dead may be reaped yet. */
        process->family->unclaimed[0] -= surplus;
        family_changed(tracker, process->family);
    }

    if (cpu_total(rise) || process->debt)
        process_changed(tracker, process);
    process->reaped = reaped;
    process->reaped_known = true;
    process->debt = 0;
    /* A zombie's parent has been told too little or too much. */
    if (process->passed_up)
        account_pass_up(tracker, process);
}

void account_peak(Tracker *tracker, Process *process, int64_t memory, int64_t image)
{
    Family *family = process->family;

    if (!family || (memory <= family->usage.memory_peak && image <= family->usage.image_peak))
        return;
    family->usage.memory_peak = MAX(family->usage.memory_peak, memory);
    family->usage.image_peak = MAX(family->usage.image_peak, image);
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
        if (!process_is_living(member))
            continue;
        sum.processes++;
        sum.threads += member->sample.threads;
        sum.memory += member->sample.memory;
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

/* Nesting is limited to MAX_FAMILY_DEPTH. */
void account_tally(Tracker *tracker, Family *family, int64_t now)
{
    Usage usage = sum_members(family);
    Cpu cpu = usage_cpu(&family->usage);
    Family *child;

    DL_FOREACH (family->children, child) {
        account_tally(tracker, child, now);
        usage_add(&usage, &child->usage);
    }
    usage.cpu_user += family->banked.user;
    usage.cpu_system += family->banked.system;
    usage_add_counters(&usage, &family->bequeathed);
    usage.instructions = MAX(usage.instructions, family->instructions);
    usage_overlay(&usage, &family->cgroup.usage);
    usage.memory_peak = MAX(usage.memory_peak, usage.memory);
    usage.image_peak = MAX(usage.image_peak, usage.image);

    bool advanced = cpu_advance(&cpu, usage_cpu(&usage));
    if (usage_keep_highs(&usage, &family->usage) || advanced)
        family_changed(tracker, family);
    usage.cpu_user = cpu.user;
    usage.cpu_system = cpu.system;
    usage.cpu_rate = usage.processes ? measure_rate(family, cpu_total(cpu), now) : 0;
    family->usage = usage;
}

void account_bequeath(Tracker *tracker, Family *family)
{
    Family *parent = family->parent, *child;
    Usage staying = sum_members(family);

    if (!parent)
        return;
    DL_FOREACH (family->children, child)
        usage_add(&staying, &child->usage);
    parent->banked =
        cpu_add(parent->banked, cpu_subtract(usage_cpu(&family->usage), usage_cpu(&staying)));
    parent->unclaimed[0] += family->unclaimed[0] + family->unclaimed[1];
    parent->usage.memory_peak = MAX(parent->usage.memory_peak, family->usage.memory_peak);
    parent->usage.image_peak = MAX(parent->usage.image_peak, family->usage.image_peak);
    /* Subfamilies that live on bring their counters along, and these include them. */
    usage_add_counters(&parent->bequeathed,
                       family->children ? &family->bequeathed : &family->usage);
    family_changed(tracker, parent);
}
