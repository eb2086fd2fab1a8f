/* Takes over the families of condor_procd; see driver/handover.h. */
#include "procd/driver/handover.h"

#include "procd/base/log.h"
#include "procd/jobs/rebuild.h"
#include "procd/model/account.h"
#include "procd/track/identity.h"

#define MAX_AGE (60 * SEC)

static void on_member(const RebuildRead *read, Process *process, const ProcReading *reading)
{
    Family *family = family_find(&read->service->tracker, read->family_id);

    if (!family || process->roots)
        return;
    /* A root that cannot be read keeps its pid for as long as its watcher has not reaped it. */
    if (reading ? reading->stat.start_ticks <= read->start_ticks
                : process->pid == family->root_pid && process->parent &&
                      process->parent->pid == family->watcher_pid)
        rebuild_move(read->service, process, family, reading);
}

static void take_member(Service *service, Family *family, const HandoverRecord *record)
{
    Process *process = identity_search(service->monitor, record->pid, &(Search){.even_dead = true});
    int64_t born = record->time * procfs_tick_usec();

    if (born < family->registered_at && family->origin == ORIGIN_STOCK) {
        family->registered_wall -= family->registered_at - born;
        family->registered_at = born;
    }
    if (process && !process->is_daemon)
        rebuild_read((RebuildRead){service, on_member, family->id, .start_ticks = record->time},
                     process, record->pid == family->root_pid ? READ_RULE_INPUTS : READ_STAT);
}

static Family *take_family(Service *service, const HandoverRecord *record)
{
    Tracker *tracker = &service->tracker;
    Family *family = family_find_by_root(tracker, record->pid);
    Family *parent = family_find_by_root(tracker, record->parent);

    if (family || !parent || family_depth(parent) >= MAX_FAMILY_DEPTH ||
        HASH_CNT(by_id, tracker->by_id) >= MAX_FAMILIES)
        return family;
    family = rebuild_add_family(service, parent, record->pid, clock_now());
    family->watcher_pid = MAX(record->watcher, 0);
    if (family->watcher_pid)
        family_set_watcher(tracker, family, identity_find(service->monitor, record->watcher));
    return family;
}

static bool is_sound(const HandoverRecord *record)
{
    return record->pid > 0 && (uint64_t)(record->time | record->cpu_user | record->cpu_system |
                                         record->image_peak) < UINT64_C(1) << 48;
}

bool handover_take_families(Service *service)
{
    const HandoverRecord *header = (const void *)service->handover.data;
    size_t count = BUFFER_COUNT(&service->handover, HandoverRecord);
    Family *family = NULL;

    if (count == 0)
        return false;
    service->handover.size = count * sizeof(*header);
    if (header->kind != HANDOVER_HEADER || header->pid != service->master_pid ||
        header->time < clock_wall() - MAX_AGE) {
        log_warning("what procctl switch has left is not for this daemon, and is ignored");
        return false;
    }
    for (const HandoverRecord *record = header + 1; record < header + count; record++) {
        if (record->kind == HANDOVER_FAMILY)
            family = is_sound(record) ? take_family(service, record) : NULL;
        else if (family && is_sound(record))
            take_member(service, family, record);
    }
    return true;
}

/* Subfamilies come first, since their time is part of their parents'. */
void handover_take_usage(Service *service)
{
    Tracker *tracker = &service->tracker;

    for (size_t i = BUFFER_COUNT(&service->handover, HandoverRecord); i-- > 1;) {
        const HandoverRecord *record = &BUFFER_AT(&service->handover, HandoverRecord, i);
        Family *family = family_find_by_root(tracker, record->pid);

        if (record->kind != HANDOVER_FAMILY || !family || !is_sound(record))
            continue;
        account_tally(tracker, family, clock_now());
        Cpu counted = {family->usage.cpu_user, family->usage.cpu_system}, cpu = counted;
        cpu_advance(&cpu, (Cpu){record->cpu_user, record->cpu_system});
        family->exited_cpu = cpu_add(family->exited_cpu, cpu_subtract(cpu, counted));
        family->usage.image_peak = MAX(family->usage.image_peak, record->image_peak);
        family_changed(tracker, family);
    }
}
