/* Seeded random events, with restarts from the saved state, against a model of plain arrays. */
#include <stdlib.h>

#include "procd/model/account.h"
#include "procd/store/format.h"
#include "tests/unit/daemon-tests.h"

#define BOOT_ID "00000000-1111-2222-3333-444444444444"

/* Few pids, so that they are recycled all the time. */
enum {
    PIDS = 40,
    STEPS = 4000,
    SEEDS = 25
};

static struct {
    bool alive;
    pid_t parent;
    int64_t family, cpu, reaped;
} processes[PIDS];

/* By id. */
static struct {
    bool registered;
    int64_t parent, dead_cpu;
    pid_t root;
} families[STEPS + 2];

static Tracker tracker;
static Buffer file, forgotten;
static unsigned seed;

static int roll(int sides)
{
    return rand_r(&seed) % sides;
}

static void note_forgotten(UNUSED void *data, const Notice *notice)
{
    if (notice->process->saved)
        BUFFER_PUSH(&forgotten, notice->process->pid);
}

static Subscriber subscriber = {NOTICE_BIT(NOTICE_FORGOTTEN), .handler = note_forgotten};

static bool is_within(int64_t family, int64_t ancestor)
{
    while (family && family != ancestor)
        family = families[family].parent;
    return family != 0;
}

static void do_fork(pid_t parent)
{
    pid_t pid = 1 + roll(PIDS - 1);

    if (processes[pid].alive)
        return;
    processes[pid] = (__typeof__(processes[0])){true, parent, .family = processes[parent].family};
    spawn(&tracker, tracker_find(&tracker, parent), pid);
}

/* A parent waits for each child at once, and the master takes the orphans. */
static void do_exit(pid_t pid)
{
    Process *process = tracker_find(&tracker, pid);
    pid_t parent = processes[pid].parent;

    processes[pid].alive = false;
    processes[parent].reaped += processes[pid].cpu + processes[pid].reaped;
    families[processes[pid].family].dead_cpu += processes[pid].cpu;
    for (pid_t child = 1; child < PIDS; child++)
        if (processes[child].parent == pid)
            processes[child].parent = 1;
    process_set_parent(process, tracker_find(&tracker, parent));
    bury(&tracker, process);
}

static void do_register(pid_t pid)
{
    bool taken = false;
    Family *family;

    for (int64_t id = 1; id < tracker.next_family_id; id++)
        taken |= families[id].registered && families[id].root == pid;
    int error = family_register(&tracker, tracker_find(&tracker, pid), ORIGIN_STOCK, 0,
                                test_clock(), &family);
    ck_assert_int_eq(error != 0, taken);
    if (error)
        return;
    families[family->id] = (__typeof__(families[0])){true, processes[pid].family, .root = pid};
    processes[pid].family = family->id;
}

static void do_unregister(pid_t root)
{
    Family *family = family_find_by_root(&tracker, root);

    if (!family)
        return;
    int64_t id = family->id, parent = families[id].parent;
    families[id].registered = false;
    families[parent].dead_cpu += families[id].dead_cpu;
    for (pid_t pid = 1; pid < PIDS; pid++)
        if (processes[pid].family == id)
            processes[pid].family = parent;
    for (int64_t other = 1; other < tracker.next_family_id; other++)
        if (families[other].parent == id)
            families[other].parent = parent;
    dissolve(&tracker, family);
}

static void do_save(void)
{
    state_encode_changes(&tracker, &forgotten, &file);
    forgotten.size = 0;
}

static void do_restart(void)
{
    do_save();
    tracker_deinit(&tracker);
    tracker_init(&tracker);
    ck_assert_int_eq(state_decode(&tracker, BOOT_ID, file.data, file.size), STATE_WHOLE);
    tracker_subscribe(&tracker, &subscriber);
    tracker.exit_records = true;
    file.size = 0;
    state_encode_all(&tracker, BOOT_ID, &file);
}

static void check_family(int64_t id)
{
    Family *family = family_find(&tracker, id);
    int64_t alive = 0, cpu = 0;

    for (pid_t pid = 1; pid < PIDS; pid++) {
        if (processes[pid].alive && is_within(processes[pid].family, id)) {
            alive++;
            cpu += processes[pid].cpu;
        }
    }
    for (int64_t other = 1; other < tracker.next_family_id; other++)
        if (families[other].registered && is_within(other, id))
            cpu += families[other].dead_cpu;
    ck_assert_ptr_nonnull(family);
    ck_assert_int_eq(family->parent ? family->parent->id : 0, families[id].parent);
    ck_assert_int_eq(family->alive, alive);
    ck_assert_int_eq(charged(&tracker, family), cpu);
    ck_assert_int_eq(family->usage.processes, alive);
}

static void step(pid_t pid)
{
    Process *process = tracker_find(&tracker, pid);
    int choice = roll(100);

    ck_assert_int_eq(process != NULL, processes[pid].alive);
    if (choice < 8 && pid != 1)
        do_unregister(pid);
    if (!process)
        return;
    ck_assert_int_eq(process->family->id, processes[pid].family);
    if (choice < 35)
        do_fork(pid);
    else if (choice < 47 && pid != 1)
        do_exit(pid);
    else if (choice < 55)
        do_register(pid);
    else if (choice < 75)
        account_cpu(&tracker, process, (Cpu){.user = processes[pid].cpu += roll(50000)});
    else if (choice < 85)
        account_reaped(&tracker, process, (Cpu){.user = processes[pid].reaped});
    else if (choice < 93)
        check_family(processes[pid].family);
    else if (choice < 99)
        do_save();
    else
        do_restart();
}

START_TEST(the_tracker_agrees_with_the_model)
{
    seed = (unsigned)_i;
    tracker_start(&tracker);
    tracker_subscribe(&tracker, &subscriber);
    tracker.exit_records = true;
    processes[1] = (__typeof__(processes[0])){true, .family = 1};
    families[1] = (__typeof__(families[0])){true, .root = 1};
    state_encode_all(&tracker, BOOT_ID, &file);

    for (int i = 0; i < STEPS; i++)
        step(1 + roll(PIDS - 1));
    ck_assert_int_gt(tracker.next_family_id, 20);
    for (int64_t id = 1; id < tracker.next_family_id; id++)
        if (families[id].registered)
            check_family(id);
    tracker_deinit(&tracker);
    buffer_deinit(&file);
    buffer_deinit(&forgotten);
}

void add_model_tests(TCase *tests)
{
    tcase_add_loop_test(tests, the_tracker_agrees_with_the_model, 0, SEEDS);
}
