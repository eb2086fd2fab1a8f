/* Tells of kills for lack of memory. The cgroup counts them, and names no victim: that is the
 * member which died of a SIGKILL not ours at the time, or, where exits are not reported to us, a
 * large one that vanished. */
#include <string.h>
#include <sys/wait.h>

#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"

/* The count rises before the victim has exited. */
#define VICTIM_TIMEOUT (2 * SEC)
/* A death is forgotten after this long, or the next kill would be laid to it. */
#define VICTIM_MEMORY (3 * SEC)
/* A process that merely vanished has to have held the limit divided by this. */
#define SUSPECT_SHARE 4

static bool could_be_victim(const Victim *suspect, int64_t limit)
{
    return suspect->pid && clock_now() - suspect->at <= VICTIM_MEMORY &&
           (suspect->killed || (limit > 0 && suspect->memory >= limit / SUSPECT_SHARE));
}

void cgroup_note_exit(const Process *process, int64_t status)
{
    Cgroup *cgroup = cgroup_around(process->family);
    Victim victim = {process->pid, .memory = MAX(process->largest_memory, process->resident_peak),
                     .killed =
                         status != UNKNOWN && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL};

    if (!cgroup || orders_kill_members(process->family) || (status != UNKNOWN && !victim.killed))
        return;
    victim.at = clock_now();
    memcpy(victim.command, process->sample.command, COMMAND_SIZE);
    if (victim.killed > cgroup->suspect.killed ||
        (victim.killed == cgroup->suspect.killed && victim.memory >= cgroup->suspect.memory) ||
        victim.at - cgroup->suspect.at > (victim.killed ? SEC : VICTIM_MEMORY))
        cgroup->suspect = victim;
    if (could_be_victim(&victim, cgroup->family->cgroup.limits.memory))
        cgroup_read_soon(cgroup);
}

static const CgroupOom *find_unreported(const Cgroup *cgroup, const CgroupSample *sample)
{
    for (const CgroupOom *oom = sample->ooms; oom < sample->ooms + sample->n_ooms; oom++) {
        bool reported = false;

        for (size_t i = 0; i < MAX_OOM_CGROUPS; i++)
            reported |= cgroup->reported_ooms[i].path_hash == text_hash(oom->path) &&
                        cgroup->reported_ooms[i].kills == oom->kills;
        if (!reported)
            return oom;
    }
    return NULL;
}

/* oom is NULL if the job has removed the cgroup that it happened in. */
static void report(Cgroup *cgroup, int64_t kills, const CgroupOom *oom, Victim victim)
{
    Tracker *tracker = cgroup->manager->tracker;

    for (Cgroup *each = cgroup; each; each = cgroup_around(each->family->parent)) {
        FamilyCgroup *shown = &each->family->cgroup;

        shown->usage.oom_kills = MAX(shown->usage.oom_kills, 0) + kills;
        family_changed(tracker, each->family);
        if (each != cgroup && (!oom || strcmp(oom->path, shown->path) != 0))
            continue;
        shown->oom.time = clock_wall();
        string_set(&shown->oom.cgroup, oom ? oom->path : NULL);
        shown->oom.limit = oom && oom->limit ? oom->limit : UNKNOWN;
        shown->oom.peak = oom ? oom->peak : UNKNOWN;
        shown->oom.pid = victim.pid;
        memcpy(shown->oom.command, victim.command, COMMAND_SIZE);
    }
    log_info("family %d (%s): the kernel has killed %lld processes for lack of memory in %s",
             cgroup->family->root_pid, family_name(cgroup->family), (long long)kills,
             oom ? oom->path : cgroup->family->cgroup.path);
    tracker_notify(tracker, (Notice){.kind = NOTICE_OOM, .family = cgroup->family});
}

void cgroup_note_oom_kills(Cgroup *cgroup, const CgroupSample *sample)
{
    FamilyCgroup *shown = &cgroup->family->cgroup;
    int64_t kills = sample->usage.oom_kills - shown->oom_kills_seen;
    int64_t since = cgroup->oom_pending_since ? cgroup->oom_pending_since : clock_now();

    cgroup->oom_pending_since = 0;
    if (sample->usage.oom_kills == UNKNOWN)
        return;
    shown->usage.oom_kills = MAX(shown->usage.oom_kills, 0);
    if (kills > 0) {
        const CgroupOom *oom = find_unreported(cgroup, sample);
        bool known = could_be_victim(&cgroup->suspect, oom ? oom->limit : 0);

        if (!known && cgroup->family->alive && clock_now() - since < VICTIM_TIMEOUT) {
            cgroup->oom_pending_since = since;
            return;
        }
        report(cgroup, kills, oom, known ? cgroup->suspect : (Victim){0});
        cgroup->suspect = (Victim){0};
    }
    for (unsigned i = 0; i < sample->n_ooms; i++) {
        cgroup->reported_ooms[i].path_hash = text_hash(sample->ooms[i].path);
        cgroup->reported_ooms[i].kills = sample->ooms[i].kills;
    }
    /* On v1 the count falls when the job removes a cgroup. */
    shown->oom_kills_seen = sample->usage.oom_kills;
    if (kills != 0)
        family_changed(cgroup->manager->tracker, cgroup->family);
}
