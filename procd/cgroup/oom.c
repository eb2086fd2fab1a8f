/* Tells of kills for lack of memory. The cgroup counts them, and names no victim: that is the
 * member which died of a SIGKILL not ours at the time, or, where exits are not reported to us, a
 * large one that vanished. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>

#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"

/* The count rises before the victim has exited. */
#define VICTIM_TIMEOUT (2 * SEC)
/* A death is forgotten after this long, or the next kill would be laid to it. */
#define VICTIM_MEMORY (3 * SEC)
/* In place of the size of a suspect who is known to have died of SIGKILL. */
#define CERTAIN INT64_MAX

enum {
    /* A suspect has held at least the limit divided by this. */
    SUSPECT_SHARE = 4,
};

static bool victim_fits(const Victim *suspect, int64_t limit)
{
    return suspect->memory_peak == CERTAIN ||
           (limit > 0 && suspect->memory_peak >= limit / SUSPECT_SHARE);
}

void confine_exited(Process *process, int64_t status)
{
    Cell *cell = cell_around(process->family);
    if (!cell || orders_given_at(process->family, SIGKILL))
        return;

    int64_t now = clock_now();

    if (status != UNKNOWN && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
        cell->suspect = process->family->victim;
        cell->suspect.memory_peak = CERTAIN;
        cell_revisit(cell);
    } else if (status == UNKNOWN && (process->largest_memory > cell->suspect.memory_peak ||
                                     now - cell->suspect.at > VICTIM_MEMORY)) {
        cell->suspect = (Victim){process->pid, .memory_peak = process->largest_memory, .at = now};
        memcpy(cell->suspect.command, process->sample.command, COMMAND_SIZE);
        if (victim_fits(&cell->suspect, cell->family->cgroup.limits.memory))
            cell_revisit(cell);
    }
}

/* The cgroup with kills that have not been reported. */
static const struct cgroups_oom *cell_find_oom(const Cell *cell,
                                               const struct cgroups_sample *sample)
{
    for (unsigned i = 0; i < sample->oom_count; i++) {
        const struct cgroups_oom *oom = &sample->ooms[i];
        uint64_t hash = text_hash(oom->path);
        bool reported = false;

        for (size_t j = 0; j < ARRAY_SIZE(cell->oom_marks); j++)
            reported |=
                cell->oom_marks[j].path_hash == hash && cell->oom_marks[j].kills == oom->kills;
        if (!reported)
            return oom;
    }
    return NULL;
}

static void cell_mark_ooms(Cell *cell, const struct cgroups_sample *sample)
{
    memset(cell->oom_marks, 0, sizeof(cell->oom_marks));
    for (unsigned i = 0; i < sample->oom_count; i++) {
        const struct cgroups_oom *oom = &sample->ooms[i];

        cell->oom_marks[i] = (OomMark){text_hash(oom->path), oom->kills};
    }
}

static const Victim *cell_find_victim(const Cell *cell, const struct cgroups_oom *oom, int64_t now)
{
    bool recent = cell->suspect.pid && now - cell->suspect.at <= VICTIM_MEMORY;

    return recent && victim_fits(&cell->suspect, oom ? oom->limit_bytes : 0) ? &cell->suspect
                                                                             : NULL;
}

static void family_record_oom(Family *family, const struct cgroups_oom *oom, const Victim *victim)
{
    Oom *record = &family->cgroup.oom;

    record->time = clock_wall();
    /* Without a description, the job has removed the cgroup that it happened in. */
    string_set(&record->cgroup, oom ? oom->path : NULL);
    record->limit = oom && oom->limit_bytes ? oom->limit_bytes : UNKNOWN;
    record->peak = oom ? oom->peak_bytes : UNKNOWN;
    record->pid = victim ? victim->pid : 0;
    snprintf(record->command, sizeof(record->command), "%s", victim ? victim->command : "");
}

static void cell_report_oom(Cell *cell, int64_t kills, const struct cgroups_oom *oom,
                            const Victim *victim)
{
    CgroupManager *confine = cell->confine;

    for (Cell *each = cell; each; each = cell_around(each->family->parent)) {
        FamilyCgroup *cgroup = &each->family->cgroup;

        cgroup->usage.oom_kills = MAX(cgroup->usage.oom_kills, 0) + kills;
        if (each == cell || (oom && strcmp(oom->path, cgroup->path) == 0))
            family_record_oom(each->family, oom, victim);
        family_changed(confine->monitor->tracker, each->family);
    }
    log_info("family %lld: the kernel has killed %lld for lack of memory in %s",
             (long long)cell->family->id, (long long)kills,
             oom ? oom->path : cell->family->cgroup.path);
    tracker_notify(confine->monitor->tracker, (Notice){.kind = NOTICE_OOM, .family = cell->family});
}

void cell_note_oom_kills(Cell *cell, const struct cgroups_sample *sample)
{
    Usage *usage = &cell->family->cgroup.usage;
    int64_t kills = sample->oom_kills - cell->oom_kills_seen, now = clock_now();

    if (sample->oom_kills == UNKNOWN) {
        cell->oom_pending_since = 0;
        return;
    }
    usage->oom_kills = MAX(usage->oom_kills, 0);
    if (kills > 0) {
        const struct cgroups_oom *oom = cell_find_oom(cell, sample);
        const Victim *victim = cell_find_victim(cell, oom, now);

        if (!cell->oom_pending_since) {
            cell->oom_pending_since = now;
            cell->backoff = 0;
        }
        if (!victim && cell->family->alive && now - cell->oom_pending_since < VICTIM_TIMEOUT)
            return;
        cell_report_oom(cell, kills, oom, victim);
        cell->suspect = (Victim){0};
        FAMILY_FOREACH (cell->confine->monitor->tracker, cell->family, family)
            family->victim = (Victim){0};
    }
    cell->oom_pending_since = 0;
    cell_mark_ooms(cell, sample);
    /* On v1 the count falls when the job removes a cgroup. */
    cell->oom_kills_seen = sample->oom_kills;
    if (kills != 0)
        cell_save(cell);
}
