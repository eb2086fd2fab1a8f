/* Gives a family its cgroup. The root goes first; then come the members that it forked on the way,
 * and later those that a rule claims. One that somebody moves out again is left where it is. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/cgroup/family-cgroup.h"
#include "procd/linux/procfs.h"
#include "procd/model/account.h"

/* A caller who can do without a cgroup is not kept waiting for one. */
#define OPTIONAL_TIMEOUT (400 * MSEC)

enum {
    PLACE_TRIES = 3,
    GATHER_ROUNDS = 4,
    GATHER_MAX = 3072,
};

typedef struct {
    const struct cgroups_layout *layout;
    struct cgroups_placement placement;
} PlaceRequest;

typedef struct {
    const struct cgroups_layout *layout;
    struct cgroups_group group;
    struct cgroups_policy policy;
    struct cgroups_process processes[];
} GatherRequest;

static int place_in_worker(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const PlaceRequest *request = bytes;
    struct cgroups_placement placement = request->placement;
    struct cgroups_reason reason = {0};
    int status = cgroups_place(request->layout, &placement, &reason);

    result->size = status < 0 ? sizeof(reason) : sizeof(placement);
    memcpy(result->bytes, status < 0 ? (void *)&reason : (void *)&placement, result->size);
    return status;
}

static int gather_in_worker(const void *bytes, size_t size, UNUSED WorkResult *result)
{
    const GatherRequest *request = bytes;
    size_t count = (size - sizeof(*request)) / sizeof(request->processes[0]);

    return cgroups_gather(request->layout, &request->group, request->processes, count,
                          &request->policy);
}

static struct cgroups_process process_identity(const Process *process)
{
    int64_t born_by =
        process->start_ticks != UNKNOWN ? process->start_ticks : process->seen / procfs_tick_usec();

    return (struct cgroups_process){process->pid, (uint64_t)born_by};
}

static struct cgroups_policy cell_policy(const Cell *cell)
{
    const Family *top = cell->family;
    uid_t registrant = top->registrant;

    while (top->parent)
        top = top->parent;
    return (struct cgroups_policy){
        .from_home_only = !cell->named && top->origin != ORIGIN_NATIVE,
        .owner = registrant == 0 ? CGROUPS_ANY_USER : registrant,
    };
}

static void cell_add_stray(Cell *cell, const Process *process)
{
    struct cgroups_process stray = process_identity(process);

    if (!process->is_daemon && !process->exited)
        BUFFER_PUSH(&cell->strays, stray);
}

static void gather_start(Order *order)
{
    Cell *cell = order->cell;
    CLEANUP(buffer_deinit) Buffer request = {0};
    GatherRequest head = {.layout = &cell->confine->layout, .policy = cell_policy(cell)};
    size_t size = MIN(cell->strays.size, GATHER_MAX * sizeof(struct cgroups_process));

    cell_get_group(cell, &head.group);
    BUFFER_PUSH(&request, head);
    buffer_append(&request, cell->strays.data + cell->strays.size - size, size);
    cell->strays.size -= size;
    order_submit(order, cell->confine->move_pool, gather_in_worker, request.data, request.size);
}

/* Whoever was moved may have forked just before. */
static void gather_finish(Order *order, int moved, UNUSED const WorkResult *result)
{
    Cell *cell = order->cell;
    CgroupManager *confine = cell->confine;
    const Process *member;

    if (moved > 0 && order->rounds++ < GATHER_ROUNDS && !confine->monitor->stopping) {
        proc_events_sync(confine->monitor);
        DL_FOREACH (cell->family ? cell->family->members : NULL, member)
            if (member != cell->family->root || order->rounds > 1)
                cell_add_stray(cell, member);
    }
    if (cell->family && cell->placed && cell->strays.size && !confine->monitor->stopping)
        gather_start(order);
    else
        order_end(order, 0, NULL);
}

static void gather_overdue(Order *order)
{
    order_answer(order, 0, NULL);
}

static const OrderKind GATHER = {
    .start = gather_start, .finish = gather_finish, .overdue = gather_overdue};

void cell_gather_strays(Cell *cell)
{
    if (!cell->placed || !cell->strays.size)
        return;

    Order *order = order_new(cell, &GATHER, NULL, NULL);

    /* Each member that is found later is reported by itself. */
    order->rounds = GATHER_ROUNDS;
    order_begin(order);
}

void confine_joined(CgroupManager *confine, Process *process)
{
    Cell *cell = cell_around(process->family);

    /* A new family's root is about to get a cgroup of its own, or to stay where it is. */
    if (!cell || confine->adopting || process->roots)
        return;
    cell_add_stray(cell, process);
    cell_revisit(cell);
}

static bool place_is_blocked(const Order *order)
{
    const Cell *cell = order->cell;

    for (const Cell *other = NULL; (other = cell_next_namesake(cell, other));)
        if (other->signalling || other->removing)
            return true;
    for (const Family *above = cell->family ? cell->family->parent : NULL; above;
         above = above->parent)
        if (cell_of(above) && cell_of(above)->placing)
            return true;
    return false;
}

static void place_refuse(Order *order, const char *reason)
{
    Family *family = order->cell->family;

    if (family) {
        string_set(&family->cgroup.reason, reason);
        family_changed(order->cell->confine->monitor->tracker, family);
    }
    order_answer(order, order->required ? -EOPNOTSUPP : 0, reason);
}

static void place_fail(Order *order, const char *reason)
{
    Cell *cell = order->cell;

    cell->placing = false;
    if (cell->family && cell->name)
        cell_revisit(cell);
    place_refuse(order, reason);
    order_end(order, 0, NULL);
}

/* An earlier job's kill must not reach the new one. Returns whether another job is using it. */
static bool cell_displace_namesakes(Cell *cell)
{
    bool shared = false;

    for (Cell *other = NULL; (other = cell_next_namesake(cell, other));) {
        const Family *family = other->family;

        if (!family)
            continue;
        shared |= family->end_reason == END_NONE && (family->alive > 0 || other->placing) &&
                  !orders_given_at(family, SIGKILL);
        if (other->placed) {
            cell_unplace(other, "a later family has taken over its cgroup");
            cell_revisit(other);
        }
    }
    return shared;
}

static const char *place_objection(const Cell *cell, const Cell *around)
{
    const CgroupManager *confine = cell->confine;

    if (cell->named ? confine->layout.count == 0 : !confine->available)
        return confine->reason;
    if (!cell->family->root || cell->family->root->exited)
        return "the process has ended";
    if (cell->family->root->is_daemon)
        return "the process is procd's own";
    if (!cell->named && around && around->named)
        return "it stays in the cgroup that HTCondor has asked for";
    return NULL;
}

static void place_start(Order *order)
{
    Cell *cell = order->cell;
    Family *family = cell->family;
    const Cell *around = cell_around(family->parent);
    const char *objection = place_objection(cell, around);

    if (objection) {
        place_fail(order, objection);
        return;
    }

    PlaceRequest request = {
        .layout = &cell->confine->layout,
        .placement = {.id = (uint64_t)family->id,
                      .process = process_identity(family->root),
                      .limits = limits_for_kernel(&order->limits),
                      .policy = cell_policy(cell),
                      .shared = cell_displace_namesakes(cell)},
    };

    if (cell->named || around)
        cell_get_group(cell->named ? cell : around, &request.placement.group);
    account_tally(cell->confine->monitor->tracker, family, clock_now());
    cell->cpu_before = (Cpu){family->usage.cpu_user, family->usage.cpu_system};
    order_submit(order, cell->confine->move_pool, place_in_worker, &request, sizeof(request));
}

static void cell_take_up(Cell *cell, const struct cgroups_placement *placement)
{
    FamilyCgroup *cgroup = &cell->family->cgroup;
    char path[CGROUPS_BASE_MAX + CGROUPS_NAME_MAX];

    if (!cell->named)
        cell_set_name(cell, placement->group.name, false);
    cell->placing = false;
    cell->placed = cgroup->populated = true;
    cell->baseline = placement->baseline;
    cell->oom_kills_seen = MAX(placement->oom_kills, 0);
    cell->read_at = clock_now();
    cgroups_describe(&cell->confine->layout, &placement->group, path, sizeof(path));
    string_set(&cgroup->path, path);
    string_set(&cgroup->reason, NULL);
}

static void place_finish(Order *order, int status, const WorkResult *result)
{
    Cell *cell = order->cell;

    /* Its worker was killed, perhaps to make room while the kernel is slow for everybody. */
    if (status == -EPIPE && order->done && ++order->rounds < PLACE_TRIES) {
        order_begin(order);
        return;
    }
    if (status < 0 || !cell->family) {
        const char *reason = order_reason(status < 0 ? status : -ECANCELED, result);

        log_line(order->required ? LOG_WARNING : LOG_INFO, "no cgroup for a family: %s", reason);
        confine_plan_sweep(cell->confine);
        place_fail(order, reason);
        return;
    }

    const struct cgroups_placement *placement = (const void *)result->bytes;

    /* Signalling or counting by that cgroup would take in the other family. */
    if (placement->shared) {
        cell->placing = false;
        cell_unplace(cell, "it shares the cgroup that HTCondor named with another family");
        cell_revisit(cell);
        order_end(order, 0, NULL);
        return;
    }
    cell_take_up(cell, placement);
    cell_note_limits(cell, &order->limits, order->caller);
    if (cell->family->end_reason != END_NONE || !cell->family->alive)
        cell_revisit(cell);
    order->kind = &GATHER;
    order->rounds = 0;
    gather_finish(order, 1, NULL);
}

static void place_overdue(Order *order)
{
    place_refuse(order, "moving the process into a cgroup hangs in the kernel");
}

static const OrderKind PLACE = {.blocked = place_is_blocked,
                                .start = place_start,
                                .finish = place_finish,
                                .overdue = place_overdue};

static void place_on_name_saved(void *data, UNUSED int error, UNUSED const char *reason)
{
    CLEANUP(freep) Order **ticket = data;

    if (!*ticket)
        return;
    (*ticket)->ticket = NULL;
    order_begin(*ticket);
}

/* Returns why not, or NULL. */
static const char *cell_take_name(Cell *cell, const char *given)
{
    char name[CGROUPS_NAME_MAX];

    if (cgroups_path_clean(given, strlen(given), name, sizeof(name)) < 0 || !*name)
        return "the name is not that of a cgroup within the hierarchy";
    if (cell->named && cell->placed && strcmp(name, cell->name) != 0)
        return "the family is in another cgroup already";
    if (cell->placed && !cell->named) {
        cell_unplace(cell, NULL);
        confine_plan_sweep(cell->confine);
    }
    cell_set_name(cell, name, true);
    cell_save(cell);
    return NULL;
}

void cgroup_manager_place(CgroupManager *confine, Family *family, const Placement *placement,
                          Completion *done, void *data)
{
    Cell *cell = cell_obtain(confine, family);
    Order *order = order_new(cell, &PLACE, done, data);
    const char *objection = NULL;

    order->limits = placement->limits;
    order->caller = placement->caller;
    order->required = placement->required;
    if (!order->required)
        order->patience = OPTIONAL_TIMEOUT;

    if (!confine->monitor->settings->cgroups)
        objection = "the setting cgroups is off";
    else if (cell->placing || cell->removing)
        objection = "an earlier write to the family's cgroup has not returned";
    else if (placement->name)
        objection = cell_take_name(cell, placement->name);
    if (objection) {
        place_refuse(order, objection);
        order_end(order, 0, NULL);
    } else if (cell->placed) {
        order_end(order, 0, NULL);
    } else if (cell->named) {
        /* No sweep finds a named cgroup, so a successor must know of it before it is made. */
        cell->placing = true;
        order->ticket = xcalloc(sizeof(Order *));
        *order->ticket = order;
        store_commit(confine->store, place_on_name_saved, order->ticket);
    } else {
        cell->placing = true;
        order_begin(order);
    }
}
