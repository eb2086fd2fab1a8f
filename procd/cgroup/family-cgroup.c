/* Cells: their names, what is saved of them, and the revisits that wait for a cgroup to
 * empty and to be removed, however long that takes. */
#include "procd/cgroup/family-cgroup.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/linux/cgroup/parse.h"
#include "procd/track/refresh.h"

#define BACKOFF_MIN (2 * MSEC)
#define BACKOFF_MAX (4 * SEC)

/* HTCondor gives every job of a slot the same name, so several cells may have it. */
struct Claim {
    char *name;
    Cell *cells;
    UT_hash_handle hh;
};

/* A location is the name on a line, "key number" lines, an empty line, and the tops. */
static const struct {
    const char *key;
    size_t offset;
} SAVED[] = {
    {"user_before", offsetof(Cell, cpu_before.user)},
    {"system_before", offsetof(Cell, cpu_before.system)},
    {"oom_kills", offsetof(Cell, oom_kills_seen)},
    {"memory_ceiling", offsetof(Cell, ceiling.memory)},
    {"cpu_ceiling", offsetof(Cell, ceiling.cpu_rate)},
    {"pids_ceiling", offsetof(Cell, ceiling.pids)},
    {"base_user", offsetof(Cell, baseline.cpu_user_usec)},
    {"base_system", offsetof(Cell, baseline.cpu_system_usec)},
    {"base_read_bytes", offsetof(Cell, baseline.io_read_bytes)},
    {"base_write_bytes", offsetof(Cell, baseline.io_write_bytes)},
    {"base_reads", offsetof(Cell, baseline.io_reads)},
    {"base_writes", offsetof(Cell, baseline.io_writes)},
    {"base_io_wait", offsetof(Cell, baseline.io_wait_usec)},
    {"base_throttled", offsetof(Cell, baseline.throttled_usec)},
    {"base_cpu_pressure", offsetof(Cell, baseline.cpu_pressure_usec)},
    {"base_memory_pressure", offsetof(Cell, baseline.memory_pressure_usec)},
    {"base_io_pressure", offsetof(Cell, baseline.io_pressure_usec)},
    {"base_peak", offsetof(Cell, baseline.kernel_peak_bytes)},
};

Cell *cell_of(const Family *family)
{
    return family->cgroup.private_data;
}

bool cgroup_manager_is_named(const Family *family)
{
    return cell_of(family) && cell_of(family)->placed && cell_of(family)->named;
}

Cell *cell_around(const Family *family)
{
    for (; family; family = family->parent)
        if (cell_of(family) && cell_of(family)->placed)
            return cell_of(family);
    return NULL;
}

Cell *cell_obtain(CgroupManager *confine, Family *family)
{
    Cell *cell = cell_of(family);

    if (cell)
        return cell;
    cell = xcalloc(sizeof(*cell));
    *cell = (Cell){.confine = confine, .family = family, .read_cpu = UNKNOWN};
    family->cgroup.private_data = cell;
    DL_APPEND(confine->cells, cell);
    confine->cell_count++;
    return cell;
}

static void cell_cancel_revisit(Cell *cell)
{
    if (cell->revisit_at)
        DL_DELETE2(cell->confine->revisits, cell, revisit_prev, revisit_next);
    cell->revisit_at = 0;
}

void cell_settle(Cell *cell)
{
    if (cell->family || cell->orders || cell->reading || cell->queued || cell->viewing)
        return;
    cell_cancel_revisit(cell);
    cell_set_name(cell, NULL, false);
    DL_DELETE(cell->confine->cells, cell);
    cell->confine->cell_count--;
    buffer_deinit(&cell->strays);
    free(cell);
}

static void cell_drop_claim(Cell *cell)
{
    Claim *claim = cell->claim;

    LL_DELETE2(claim->cells, cell, namesake);
    cell->claim = NULL;
    if (claim->cells)
        return;
    HASH_DEL(cell->confine->claims, claim);
    free(claim->name);
    free(claim);
}

static void cell_add_claim(Cell *cell)
{
    HASH_FIND_STR(cell->confine->claims, cell->name, cell->claim);
    if (!cell->claim) {
        cell->claim = xcalloc(sizeof(Claim));
        string_set(&cell->claim->name, cell->name);
        HASH_ADD_STR(cell->confine->claims, name, cell->claim);
    }
    LL_PREPEND2(cell->claim->cells, cell, namesake);
}

void cell_set_name(Cell *cell, const char *name, bool named)
{
    if (cell->claim)
        cell_drop_claim(cell);
    string_set(&cell->name, name);
    cell->named = named;
    if (named)
        cell_add_claim(cell);
}

void cell_get_group(const Cell *cell, struct cgroups_group *group)
{
    *group = (struct cgroups_group){.named = cell->named};
    snprintf(group->name, sizeof(group->name), "%s", cell->name ? cell->name : "");
}

Cell *cell_next_namesake(const Cell *cell, const Cell *after)
{
    Cell *next = after ? after->namesake : cell->claim ? cell->claim->cells : NULL;

    return next == cell ? cell->namesake : next;
}

void cell_unplace(Cell *cell, const char *reason)
{
    FamilyCgroup *cgroup = &cell->family->cgroup;

    cell->placed = false;
    string_set(&cgroup->reason, reason);
    string_set(&cgroup->path, NULL);
    cgroup->limits = (Limits){0};
    cgroup->usage = usage_unknown();
    cgroup->populated = false;
    cgroup->drifted = 0;
    family_clear_cgroup_views(cell->family);
    if (!cell->named)
        cell_set_name(cell, NULL, false);
    cell_save(cell);
    family_request_update(cell->confine->monitor->tracker, cell->family);
}

static void location_add(Buffer *location, const char *key, int64_t value)
{
    char line[64];

    snprintf(line, sizeof(line), "%s %" PRId64 "\n", key, value);
    if (value > 0)
        buffer_append_text(location, line);
}

static int64_t *cell_field(Cell *cell, size_t index)
{
    return (int64_t *)(void *)((char *)cell + SAVED[index].offset);
}

void cell_save(Cell *cell)
{
    Buffer *location = &cell->family->cgroup.location;

    family_changed(cell->confine->monitor->tracker, cell->family);
    buffer_deinit(location);
    if (!cell->name)
        return;
    buffer_append_text(location, cell->name);
    buffer_append_text(location, "\n");
    location_add(location, "named", cell->named);
    location_add(location, "placed", cell->placed);
    for (size_t i = 0; i < ARRAY_SIZE(SAVED); i++)
        location_add(location, SAVED[i].key, *cell_field(cell, i));
    buffer_append_text(location, "\n");
    if (!cell->named)
        buffer_append_text(location, cell->confine->tops);
}

const char *cell_load(Cell *cell)
{
    Buffer *location = &cell->family->cgroup.location;
    char name[CGROUPS_NAME_MAX];

    *buffer_reserve(location, 1) = '\0';
    const char *text = location->data, *tops = strstr(text, "\n\n");

    if (!tops || cgroups_path_clean(text, strcspn(text, "\n"), name, sizeof(name)) < 0 || !*name) {
        cell_unplace(cell, "what was saved of its cgroup cannot be read");
        return "";
    }
    cell_set_name(cell, name, cgroups_parse_key(text, "named") > 0);
    cell->placed = cell->family->cgroup.populated = cgroups_parse_key(text, "placed") > 0;
    for (size_t i = 0; i < ARRAY_SIZE(SAVED); i++)
        *cell_field(cell, i) = MAX(cgroups_parse_key(text, SAVED[i].key), 0);
    return tops + 2;
}

static int revisit_compare(const Cell *a, const Cell *b)
{
    return (a->revisit_at > b->revisit_at) - (a->revisit_at < b->revisit_at);
}

static void cell_revisit_in(Cell *cell, int64_t delay)
{
    CgroupManager *confine = cell->confine;
    int64_t at = clock_now() + delay;

    if (confine->monitor->stopping || (cell->revisit_at && cell->revisit_at <= at))
        return;
    cell_cancel_revisit(cell);
    cell->revisit_at = at;
    DL_INSERT_INORDER2(confine->revisits, cell, revisit_compare, revisit_prev, revisit_next);
    if (confine->revisits == cell)
        timer_arm(confine->revisit_timer, delay);
}

void cell_revisit(Cell *cell)
{
    cell->backoff = 0;
    cell_revisit_in(cell, 0);
}

void cell_revisit_later(Cell *cell)
{
    if (cell->revisit_at)
        return;
    cell->backoff = MIN(MAX(2 * cell->backoff, BACKOFF_MIN), BACKOFF_MAX);
    cell_revisit_in(cell, cell->backoff);
}

/* Processes in a cgroup that is shared may be those of the other family. */
static bool cell_is_done(const Cell *cell)
{
    bool done = !cell->family->cgroup.populated;

    for (const Cell *other = NULL; (other = cell_next_namesake(cell, other));)
        done |= other->family && other->family->end_reason == END_NONE;
    return done && cell->family->end_reason != END_NONE;
}

/* Whatever is under way asks for another revisit when it ends. */
static void cell_attend(Cell *cell)
{
    const Family *family = cell->family;
    if (!family || !cell->name || cell->placing || cell->removing || cell->confine->probing)
        return;
    cell_gather_strays(cell);
    if (cell_is_done(cell))
        cell_remove(cell);
    else if (cell->placed && cell->oom_pending_since)
        /* When polling, it takes a survey to see the victim's death. */
        refresh_start(cell->confine->monitor, family->id, REFRESH_MEMBERS_ONLY, NULL, NULL);
    else if (cell->placed)
        cell_read(cell, true);
}

void confine_on_revisit(void *data)
{
    CgroupManager *confine = data;
    int64_t began = clock_now();

    while (confine->revisits && confine->revisits->revisit_at <= began &&
           clock_now() < began + TASK_SLICE) {
        Cell *cell = confine->revisits;

        cell_cancel_revisit(cell);
        cell_attend(cell);
    }
    if (confine->revisits)
        timer_arm(confine->revisit_timer, MAX(confine->revisits->revisit_at - clock_now(), 0));
}

bool cgroup_manager_release(UNUSED CgroupManager *confine, Family *family)
{
    Cell *cell = cell_of(family);

    if (!family->cgroup.location.size)
        return true;
    if (cell_is_done(cell) && !cell->revisit_at)
        cell_revisit(cell);
    return false;
}

void confine_forget(Family *family)
{
    Cell *cell = cell_of(family);

    if (!cell)
        return;
    family->cgroup.private_data = NULL;
    cell->family = NULL;
    cell_settle(cell);
}
