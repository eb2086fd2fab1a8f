/* Makes, limits and removes a family's cgroup. The root goes in first; then come the members that
 * it forked on the way, and later those that a rule claims. One that somebody moves out again is
 * left where it is. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"
#include "procd/driver/process.h"
#include "procd/model/account.h"
#include "procd/track/proc-events.h"

/* Below the five seconds after which procctl gives up. */
#define REQUIRED_TIMEOUT (3 * SEC)
/* A caller who can do without a cgroup is not kept waiting for one. */
#define OPTIONAL_TIMEOUT (400 * MSEC)
/* How long a new run waits for the last figures of the old one that has its name. */
#define HANDOVER_TIMEOUT (200 * MSEC)
#define PLACE_TRIES 3
#define MOVE_ROUNDS 4
#define MOVES_AT_ONCE 3072

typedef struct {
    CgroupRef cgroup;
    Limits limits;
    MovePolicy policy;
    CgroupProcess processes[];
} WriteWork;

static int place_work(const void *request, UNUSED size_t size, WorkResult *result)
{
    CgroupPlacement placement = *(const CgroupPlacement *)request;
    int status = cgroups_place(&placement, (void *)result->bytes);

    result->size = status < 0 ? sizeof(CgroupError) : sizeof(placement);
    if (status == 0)
        memcpy(result->bytes, &placement, sizeof(placement));
    return status;
}

static int move_work(const void *request, size_t size, UNUSED WorkResult *result)
{
    const WriteWork *work = request;

    return cgroups_move(&work->cgroup, &work->policy, work->processes,
                        (size - sizeof(*work)) / sizeof(CgroupProcess));
}

static int limit_work(const void *request, UNUSED size_t size, WorkResult *result)
{
    const WriteWork *work = request;

    result->size = sizeof(CgroupError);
    return cgroups_limit(&work->cgroup, work->limits, (void *)result->bytes);
}

static int remove_work(const void *request, UNUSED size_t size, UNUSED WorkResult *result)
{
    return cgroups_remove(request);
}

static void answer(Cgroup *cgroup, WriteRequest *request, int error, const char *reason)
{
    bool placing = request->step == WRITE_NAME || request->step == WRITE_ROOT;

    if (error && placing && cgroup->family) {
        string_set(&cgroup->family->cgroup.reason, reason);
        family_changed(cgroup->manager->tracker, cgroup->family);
    }
    if (!request->required || request->step == WRITE_MEMBERS)
        error = 0;
    complete(request->done, request->data, error, reason);
    request->done = NULL;
    request->overdue_at = 0;
}

static void end_request(Cgroup *cgroup, WriteRequest *request, int error, const char *reason)
{
    answer(cgroup, request, error, reason);
    if (request->step == WRITE_ROOT && cgroup->family)
        cgroup_set_state(cgroup, cgroup->family->cgroup.named ? CGROUP_INACTIVE : CGROUP_NONE,
                         reason);
    LL_DELETE(cgroup->requests, request);
    cgroup->manager->n_requests--;
    free(request->name);
    free(request);
}

static int64_t timeout_of(const WriteRequest *request)
{
    return request->required ? REQUIRED_TIMEOUT : OPTIONAL_TIMEOUT;
}

void cgroup_expire_requests(Cgroup *cgroup)
{
    const CgroupManager *manager = cgroup->manager;
    WriteRequest *request, *next;

    /* A probe that is only short of CPU is waited for. */
    if (cgroup->family && manager->probing && !pool_is_hung(manager->probe_pool, REQUIRED_TIMEOUT))
        return;
    LL_FOREACH_SAFE (cgroup->requests, request, next) {
        const char *reason = !cgroup->family ? "the family or the daemon has ended"
                             : request->step == WRITE_LIMITS
                                 ? "setting the limit hangs in the kernel, and may yet succeed"
                                 : "moving the process into a cgroup hangs in the kernel";

        if (cgroup->family && (!request->overdue_at || clock_now() < request->overdue_at))
            continue;
        if (cgroup->family)
            log_warning("a write to the cgroup of family %d (%s) hangs", cgroup->family->root_pid,
                        family_name(cgroup->family));
        if (request == cgroup->requests && cgroup->writing_request)
            answer(cgroup, request, -EOPNOTSUPP, reason);
        else
            end_request(cgroup, request, -EOPNOTSUPP, reason);
    }
}

static CgroupProcess identify(const Process *process)
{
    return (CgroupProcess){process->pid, process->start_ticks != UNKNOWN
                                             ? process->start_ticks
                                             : process->seen / procfs_tick_usec()};
}

static void add_unplaced(Cgroup *cgroup, const Process *process)
{
    CgroupProcess unplaced = identify(process);

    if (!process->is_daemon && !process->exited)
        BUFFER_PUSH(&cgroup->unplaced, unplaced);
}

void cgroup_note_joined(CgroupManager *manager, const Process *process)
{
    Cgroup *cgroup = cgroup_around(process->family);

    /* A new family's root is about to get a cgroup of its own, or to stay where it is. */
    if (!cgroup || manager->adopting || process->roots)
        return;
    add_unplaced(cgroup, process);
    cgroup_wake(cgroup);
}

/* Whoever was moved may have forked just before. */
static void add_members(Cgroup *cgroup)
{
    const Process *member;

    proc_events_sync(cgroup->manager->monitor);
    DL_FOREACH (cgroup->family->members, member)
        if (member != cgroup->family->root)
            add_unplaced(cgroup, member);
}

static void overlay_limits(Limits *limits, const Limits *change)
{
    limits->memory = change->memory != UNKNOWN ? change->memory : limits->memory;
    limits->cpu_rate = change->cpu_rate != UNKNOWN ? change->cpu_rate : limits->cpu_rate;
    limits->pids = change->pids != UNKNOWN ? change->pids : limits->pids;
}

static void note_limits(Cgroup *cgroup, const WriteRequest *request)
{
    overlay_limits(&cgroup->family->cgroup.limits, &request->limits);
    if (request->caller == 0)
        overlay_limits(&cgroup->family->cgroup.ceiling, &request->limits);
    family_changed(cgroup->manager->tracker, cgroup->family);
}

static void activate(Cgroup *cgroup, const CgroupPlacement *placement)
{
    Family *family = cgroup->family;
    FamilyCgroup *shown = &family->cgroup;

    if (!shown->named)
        cgroup_set_name(cgroup, placement->cgroup.name, false);
    shown->path =
        xasprintf("%s%s", shown->named ? "" : cgroups_top(cgroup->manager->layout), shown->name);
    cgroup_offsets(shown)->baseline = placement->baseline;
    shown->oom_kills_seen = MAX(placement->baseline.oom_kills, 0);
    shown->needs_baseline |= cgroup_has_subfamily_outside(cgroup);
    cgroup->awaits_memory = true;
    cgroup->excluded_id = placement->excluded_id;
    cgroup->read_at = clock_now();
    cgroup->move_rounds = MOVE_ROUNDS;
    cgroup_set_state(cgroup, CGROUP_ACTIVE, NULL);
    add_members(cgroup);
    /* A named cgroup lies outside those of the enclosing families. */
    for (Family *outer = family->parent; outer && shown->named; outer = outer->parent)
        outer->cgroup.needs_baseline = outer->cgroup.state == CGROUP_ACTIVE;
}

static const char *describe_failure(int status, const WorkResult *result)
{
    if (result)
        return result->bytes;
    return status == -EPIPE ? "the worker that was writing the cgroup has died"
                            : "writes to cgroups hang in the kernel";
}

static void end_placement(Cgroup *cgroup, int status, const WorkResult *result)
{
    WriteRequest *request = cgroup->requests;

    /* Its worker was killed, perhaps to make room while the kernel is slow for everybody. */
    if (status == -EPIPE && request->done && ++request->tries < PLACE_TRIES)
        return;
    if (status < 0) {
        log_line(request->required ? LOG_WARNING : LOG_INFO, "no cgroup for a family: %s",
                 describe_failure(status, result));
        end_request(cgroup, request, -EOPNOTSUPP, describe_failure(status, result));
        return;
    }
    activate(cgroup, (const void *)result->bytes);
    note_limits(cgroup, request);
    request->step = WRITE_MEMBERS;
}

static void end_removal(Cgroup *cgroup, int status)
{
    Cgroup *around = cgroup_around(cgroup->family->parent);

    if (status < 0) {
        cgroup_retry_later(cgroup);
        return;
    }
    cgroup_set_state(cgroup, CGROUP_NONE, NULL);
    /* It may have been waiting for this one to go. */
    if (around && around->family->end_reason)
        cgroup_read_soon(around);
    for (Family *outer = cgroup->family->parent; outer; outer = outer->parent)
        if (outer->cgroup.state == CGROUP_REMOVING)
            timer_arm(outer->cgroup.work->timer, 0);
}

static void on_written(void *data, int status, const WorkResult *result)
{
    Cgroup *cgroup = data;
    WriteRequest *request = cgroup->writing_request ? cgroup->requests : NULL;

    if (status == -ETIME && !result) {
        if (request)
            request->overdue_at = clock_now() + timeout_of(request);
        return;
    }
    cgroup->writing = cgroup->writing_request = false;
    cgroup_wake(cgroup);
    if (!cgroup->family || cgroup->manager->monitor->stopping) {
        manager_plan_stale_removal(cgroup->manager);
    } else if (request && request->step == WRITE_ROOT) {
        end_placement(cgroup, status, result);
    } else if (request && request->step == WRITE_LIMITS) {
        if (status == 0 && cgroup->family->cgroup.state == CGROUP_ACTIVE)
            note_limits(cgroup, request);
        end_request(cgroup, request, status ? -EOPNOTSUPP : 0,
                    status ? describe_failure(status, result) : NULL);
    } else if (cgroup->family->cgroup.state == CGROUP_REMOVING) {
        end_removal(cgroup, status);
    } else if (status > 0 && cgroup->move_rounds > 0) {
        cgroup->move_rounds--;
        add_members(cgroup);
    }
}

static void submit(Cgroup *cgroup, WriteRequest *request, WorkFunction *function, const void *bytes,
                   size_t size)
{
    bool moves = function == place_work || function == move_work;

    cgroup->writing = true;
    cgroup->writing_request = request != NULL;
    if (request)
        request->overdue_at = 0;
    pool_submit(moves ? cgroup->manager->move_pool : cgroup->manager->control_pool,
                &(Work){function, bytes, size, .done = on_written, .late = on_written,
                        .data = cgroup, .user = request ? request->caller : 0});
}

static MovePolicy move_policy(const Family *family)
{
    const Family *top = family;

    while (top->parent)
        top = top->parent;
    return (MovePolicy){top->origin != ORIGIN_NATIVE, family->registrant};
}

static void move_members(Cgroup *cgroup, WriteRequest *request)
{
    CLEANUP(buffer_deinit) Buffer work = {0};
    WriteWork head = {cgroup_ref(cgroup, false), .policy = move_policy(cgroup->family)};
    size_t size = MIN(cgroup->unplaced.size, MOVES_AT_ONCE * sizeof(CgroupProcess));

    cgroup->unplaced.size -= size;
    BUFFER_PUSH(&work, head);
    buffer_append(&work, cgroup->unplaced.data + cgroup->unplaced.size, size);
    submit(cgroup, request, move_work, work.data, work.size);
}

static void on_name_saved(void *data, UNUSED int error, UNUSED const char *reason)
{
    Cgroup *cgroup = data;

    cgroup->writing = cgroup->writing_request = false;
    cgroup_wake(cgroup);
}

static void take_name(Cgroup *cgroup, WriteRequest *request)
{
    FamilyCgroup *shown = &cgroup->family->cgroup;
    char name[CGROUP_NAME_SIZE] = "";
    const char *refusal = NULL;

    if (!cgroup->manager->monitor->settings->cgroups)
        refusal = "the setting cgroups is off";
    else if (request->name &&
             (cgroups_path_clean(request->name, strlen(request->name), name, sizeof(name)) < 0 ||
              !*name))
        refusal = "the name is not that of a cgroup within the hierarchy";
    else if (shown->named && shown->state == CGROUP_ACTIVE && strcmp(name, shown->name) != 0)
        refusal = "the family is in another cgroup already";
    if (refusal || (shown->state == CGROUP_ACTIVE && (shown->named || !*name))) {
        end_request(cgroup, request, refusal ? -EOPNOTSUPP : 0, refusal);
        return;
    }
    if (shown->state != CGROUP_NONE)
        cgroup_set_state(cgroup, CGROUP_NONE, NULL);
    cgroup_set_state(cgroup, CGROUP_PLACING, NULL);
    request->step = WRITE_ROOT;
    if (!*name)
        return;
    /* No search finds a named cgroup, so a successor must know of it before it is made. */
    cgroup_set_name(cgroup, name, true);
    cgroup->writing = cgroup->writing_request = true;
    store_commit(cgroup->manager->store, on_name_saved, cgroup);
}

/* An earlier run's kill must not reach the new one, nor its leftovers pass for the new one's. */
static bool must_wait(const Cgroup *cgroup, const WriteRequest *request)
{
    bool wait = false;

    for (Cgroup *other = NULL; (other = cgroup_next_namesake(cgroup, other));) {
        bool unread = other->family->cgroup.state == CGROUP_ACTIVE &&
                      other->sampled_at < request->began &&
                      clock_now() - request->began < HANDOVER_TIMEOUT;

        if (unread && other->read_at < request->began)
            cgroup_read_soon(other);
        wait |= unread || other->signalling || other->writing;
    }
    for (const Family *outer = cgroup->family->parent; outer; outer = outer->parent)
        wait |= outer->cgroup.state == CGROUP_PLACING;
    return wait;
}

static const char *why_not_place(const Cgroup *cgroup, const Cgroup *around)
{
    const Family *family = cgroup->family;

    if (family->cgroup.named ? cgroup->manager->layout->count == 0 : !cgroup->manager->available)
        return cgroup->manager->reason;
    if (family->root && family->root->is_daemon)
        return "the process is procd's own";
    if (family->cgroup.named)
        return NULL;
    if (!family->root || family->root->exited)
        return "the process has ended";
    return around && around->family->cgroup.named
               ? "it stays in the cgroup that HTCondor has asked for"
               : NULL;
}

static void place_root(Cgroup *cgroup, WriteRequest *request)
{
    Family *family = cgroup->family;
    const Cgroup *around = cgroup_around(family->parent);
    CgroupPlacement placement = {.cgroup.layout = cgroup->manager->layout,
                                 .family_id = family->id,
                                 .limits = request->limits,
                                 .policy = move_policy(family)};

    if (why_not_place(cgroup, around)) {
        end_request(cgroup, request, -EOPNOTSUPP, why_not_place(cgroup, around));
        return;
    }
    if (family->cgroup.named || around)
        placement.cgroup = cgroup_ref(family->cgroup.named ? cgroup : around, true);
    if (family->root && !family->root->exited)
        placement.process = identify(family->root);
    for (Cgroup *other = NULL; (other = cgroup_next_namesake(cgroup, other));) {
        placement.in_use |= !other->family->end_reason;
        family->cgroup.reused |= other->family->alive > 0;
        account_tally(cgroup->manager->tracker, other->family, clock_now());
        if (other->family->cgroup.state == CGROUP_ACTIVE)
            cgroup_set_state(other, CGROUP_INACTIVE, "a later family has taken over its cgroup");
    }
    family->cgroup.needs_baseline = family->cgroup.reused;
    account_tally(cgroup->manager->tracker, family, clock_now());
    cgroup_offsets(&family->cgroup)->before = family->usage;
    submit(cgroup, request, place_work, &placement, sizeof(placement));
}

static bool exceeds(int64_t limit, int64_t ceiling)
{
    return ceiling > 0 && (limit == 0 || limit > ceiling);
}

static void set_limits(Cgroup *cgroup, WriteRequest *request)
{
    const FamilyCgroup *shown = &cgroup->family->cgroup;
    CLEANUP(freep)
    char *without = xasprintf("the family has no cgroup of procd's%s%s", shown->reason ? ": " : "",
                              shown->reason ? shown->reason : "");

    if (shown->state != CGROUP_ACTIVE)
        end_request(cgroup, request, -EOPNOTSUPP, without);
    else if (request->caller != 0 && (exceeds(request->limits.memory, shown->ceiling.memory) ||
                                      exceeds(request->limits.cpu_rate, shown->ceiling.cpu_rate) ||
                                      exceeds(request->limits.pids, shown->ceiling.pids)))
        end_request(cgroup, request, -EPERM, "a privileged caller has set a lower limit");
    else
        submit(cgroup, request, limit_work,
               &(WriteWork){cgroup_ref(cgroup, false), .limits = request->limits},
               sizeof(WriteWork));
}

/* The last family that has a name removes the cgroup. */
static void remove_if_done(Cgroup *cgroup)
{
    const Family *family = cgroup->family;

    if (!family->end_reason || !family->cgroup.name || family->cgroup.populated ||
        !cgroup->may_remove)
        return;
    if (family->cgroup.state != CGROUP_REMOVING)
        cgroup_set_state(cgroup, CGROUP_REMOVING, NULL);
    if (cgroup_next_namesake(cgroup, NULL)) {
        end_removal(cgroup, 0);
        return;
    }
    CgroupRef ref = cgroup_ref(cgroup, true);
    cgroup->may_remove = false;
    submit(cgroup, NULL, remove_work, &ref, sizeof(ref));
}

void cgroup_start_write(Cgroup *cgroup)
{
    while (!cgroup->writing) {
        WriteRequest *request = cgroup->requests;

        if (cgroup->family->cgroup.state != CGROUP_ACTIVE)
            cgroup->unplaced.size = 0;
        if (request && request->step == WRITE_LIMITS) {
            set_limits(cgroup, request);
        } else if (request && request->step == WRITE_NAME) {
            take_name(cgroup, request);
        } else if (request && request->step == WRITE_ROOT) {
            if (must_wait(cgroup, request)) {
                timer_arm(cgroup->timer, MSEC);
                return;
            }
            place_root(cgroup, request);
        } else if (cgroup->unplaced.size) {
            move_members(cgroup, request);
        } else if (request) {
            cgroup->move_rounds = 0;
            end_request(cgroup, request, 0, NULL);
        } else {
            remove_if_done(cgroup);
            return;
        }
    }
}

static void add_request(CgroupManager *manager, Family *family, WriteRequest first)
{
    Cgroup *cgroup = cgroup_obtain(manager, family);
    WriteRequest *request = memcpy(xcalloc(sizeof(first)), &first, sizeof(first));

    request->began = clock_now();
    request->overdue_at = request->began + timeout_of(request);
    LL_APPEND(cgroup->requests, request);
    manager->n_requests++;
    cgroup_wake(cgroup);
}

void cgroup_manager_place(CgroupManager *manager, Family *family, const Placement *placement,
                          Completion *done, void *data)
{
    add_request(manager, family,
                (WriteRequest){WRITE_NAME,
                               placement->name ? xasprintf("%s", placement->name) : NULL,
                               placement->limits, placement->caller, placement->required,
                               .done = done, .data = data});
}

void cgroup_manager_set_limits(CgroupManager *manager, Family *family, const Limits *limits,
                               uid_t caller, Completion *done, void *data)
{
    add_request(
        manager, family,
        (WriteRequest){WRITE_LIMITS, NULL, *limits, caller, true, .done = done, .data = data});
}

bool cgroup_manager_release(Family *family)
{
    if (family->cgroup.name)
        cgroup_wake(family->cgroup.work);
    return !family->cgroup.name;
}
