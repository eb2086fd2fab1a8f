/* The state file: every later release must open the fixtures and find all of this in them. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "procd/model/account.h"
#include "procd/model/orders.h"
#include "procd/model/rules.h"
#include "procd/store/format.h"
#include "tests/unit/daemon-tests.h"

#define BOOT_ID "00000000-1111-2222-3333-444444444444"
enum {
    FORMAT_OFFSET = 12
};

static Tracker tracker;
static char file[4096];
static size_t file_size;

static void read_fixture(const char *path)
{
    CLEANUP(buffer_deinit) Buffer contents = {0};

    ck_assert_ptr_nonnull(buffer_read_file(&contents, AT_FDCWD, path, SIZE_MAX));
    ck_assert_uint_le(contents.size, sizeof(file));
    file_size = contents.size;
    memcpy(file, contents.data, file_size);
}

static void setup(void)
{
    read_fixture(FIXTURES "/state-format-1.bin");
    tracker_init(&tracker);
}

static void teardown(void)
{
    tracker_deinit(&tracker);
}

static StateVerdict load(const char *bytes, size_t size)
{
    tracker_deinit(&tracker);
    tracker_init(&tracker);
    return state_decode(&tracker, BOOT_ID, bytes, size);
}

static void check_job(const Family *job)
{
    ck_assert_int_eq(job->id, 3);
    ck_assert_int_eq(job->parent->root_pid, 50);
    ck_assert_int_eq(job->watcher->pid, 50);
    ck_assert_str_eq(job->name, "12.0");
    ck_assert_str_eq(family_label(job, "slot"), "slot1_7");
    ck_assert_str_eq(job->command, "sh");
    ck_assert_uint_eq(job->uid, 1000);
    ck_assert_uint_eq(job->registrant, 1001);
    ck_assert_int_eq(job->snapshot_seconds, 15);
    ck_assert(job->kill_on_watcher_death);
    ck_assert_int_eq(job->registered_wall, 1798000000 * SEC);
    ck_assert_int_eq(orders_find(job, SIGSTOP, 1002)->given_at, 70 * SEC);
    ck_assert_int_eq(orders_find(job, SIGKILL, 1003)->given_at, 80 * SEC);
    ck_assert_int_eq(job->state, FAMILY_KILLING);
    ck_assert_int_eq(rules_group_of(job), 7000);
    ck_assert_uint_eq(job->rules->next->values[1], text_hash("B=2"));
    ck_assert_int_eq(job->usage.memory_peak, 400 * MIB);
    ck_assert_int_eq(job->usage.cpu_user, 5 * SEC);
}

static void check_cgroup(const FamilyCgroup *cgroup)
{
    ck_assert_str_eq(cgroup->path, "/jobs/3");
    ck_assert_int_eq(cgroup->limits.memory, 64 * MIB);
    ck_assert_int_eq(cgroup->limits.cpu_rate, 1500 * MSEC);
    ck_assert_int_eq(cgroup->limits.pids, 500);
    ck_assert_int_eq(cgroup->usage.oom_kills, 1);
    ck_assert_int_eq(cgroup->usage.io_pressure, UNKNOWN);
    ck_assert_int_eq(cgroup->oom.pid, 102);
    ck_assert_str_eq(cgroup->oom.command, "hog");
}

static void check_everything(void)
{
    Family *job = family_find_by_root(&tracker, 100);
    const Process *orphan = tracker_find(&tracker, 101);

    ck_assert_ptr_nonnull(job);
    check_job(job);
    check_cgroup(&job->cgroup);
    ck_assert_ptr_eq(orphan->family, job);
    ck_assert_ptr_eq(orphan->parent, job->root);
    ck_assert_int_eq(orphan->start_ticks, 654);
    ck_assert_uint_eq(orphan->proc_inode, 4000000000);
    ck_assert_uint_ne(orphan->epoch, tracker.epoch);
    ck_assert_int_eq(job->root->expected_child_cpu, 3 * SEC);
    ck_assert_ptr_null(tracker_find(&tracker, 102));
    ck_assert_int_eq(charged(&tracker, job), 6 * SEC);
    ck_assert_int_eq(tracker.tops->alive, 4);
    ck_assert_int_eq(tracker.tops->origin, ORIGIN_MASTER);
    ck_assert_uint_eq(tracker.history_size, 1);
    ck_assert_int_eq(tracker.history->root_status, 9);
    ck_assert_int_eq(tracker.history->end_reason, END_UNREGISTERED);
    ck_assert_int_eq(tracker.next_family_id, 5);
}

START_TEST(format_1_opens_whole_and_so_does_what_is_saved_from_it)
{
    CLEANUP(buffer_deinit) Buffer saved = {0};

    ck_assert_int_eq(load(file, file_size), STATE_WHOLE);
    check_everything();
    state_encode_all(&tracker, BOOT_ID, &saved);
    ck_assert_int_eq(load(saved.data, saved.size), STATE_WHOLE);
    check_everything();
}

/* The first fixture's family, with a cgroup as a daemon saves it. */
static const char *const WITH_CGROUP[] = {FIXTURES "/state-format-1-cgroup.bin",
                                          FIXTURES "/state-format-2.bin"};

START_TEST(each_format_keeps_a_cgroups_name_and_baseline)
{
    read_fixture(WITH_CGROUP[_i]);
    ck_assert_int_eq(file[FORMAT_OFFSET], _i + 1);
    ck_assert_int_eq(load(file, file_size), STATE_WHOLE);
    check_everything();

    const FamilyCgroup *cgroup = &family_find_by_root(&tracker, 100)->cgroup;
    ck_assert_str_eq(cgroup->name, "/family-2/family-3");
    ck_assert_int_eq(cgroup->state, CGROUP_ACTIVE);
    ck_assert(!cgroup->named);
    ck_assert_int_eq(cgroup->offsets->before.cpu_user, 11);
    ck_assert_int_eq(cgroup->offsets->baseline.cpu_system, 12);
    ck_assert_int_eq(cgroup->offsets->baseline.io_pressure, 13);
    ck_assert_int_eq(cgroup->oom_kills_seen, 1);
    ck_assert_int_eq(cgroup->ceiling.pids, 500);
    ck_assert_str_eq(tracker.cgroup_tops[0], "/sys/fs/cgroup/freezer/procd-1a2b3c4d");
    ck_assert_str_eq(tracker.cgroup_tops[1], "/sys/fs/cgroup/memory/procd-1a2b3c4d");
    ck_assert_ptr_null(tracker.cgroup_tops[2]);
    ck_assert_uint_eq(orders_find(tracker.tops, SIGCONT, ANY_SENDER)->sender, 1004);
}

START_TEST(a_torn_tail_loses_only_itself)
{
    CLEANUP(buffer_deinit) Buffer longer = {0};

    load(file, file_size);
    state_encode_all(&tracker, BOOT_ID, &longer);
    file_size = longer.size;
    enrol(&tracker, spawn(&tracker, tracker.tops->root, 300));
    state_encode_changes(&tracker, &(Buffer){0}, &longer);
    for (size_t size = file_size + 1; size < longer.size; size++) {
        ck_assert_int_eq(load(longer.data, size), STATE_TORN);
        ck_assert_ptr_null(family_find_by_root(&tracker, 300));
    }
    check_everything();
    ck_assert_int_eq(load(longer.data, longer.size), STATE_WHOLE);
    ck_assert_ptr_nonnull(family_find_by_root(&tracker, 300));
}

START_TEST(no_changed_byte_goes_unnoticed)
{
    size_t torn = 0;

    for (size_t i = 0; i < file_size; i++) {
        file[i] ^= 0x10;
        StateVerdict verdict = load(file, file_size);
        file[i] ^= 0x10;

        ck_assert_int_ne(verdict, STATE_WHOLE);
        ck_assert_int_eq(tracker.by_id != NULL, verdict == STATE_TORN);
        /* Only the last frame can pass for torn. */
        ck_assert(!torn || verdict == STATE_TORN);
        torn += verdict == STATE_TORN;
    }
    ck_assert_uint_lt(torn, file_size / 2);
}

START_TEST(other_boots_and_newer_formats_are_told_apart)
{
    ck_assert_int_eq(
        state_decode(&tracker, "99999999-1111-2222-3333-444444444444", file, file_size),
        STATE_OTHER_BOOT);
    file[FORMAT_OFFSET] = STATE_FORMAT + 1;
    ck_assert_int_eq(load(file, file_size), STATE_NEWER);
    ck_assert_ptr_null(tracker.by_id);
}

/* The folder stands in for the lock. */
static int write_piece(const char *path, char *folder, bool first)
{
    struct stat info;

    ck_assert_int_eq(stat(folder, &info), 0);
    StatePiece piece = {path, {folder, -1, info.st_ino}, .first = first, .last = !first};
    return state_file_write(&piece, sizeof(piece), NULL);
}

START_TEST(a_displaced_writer_leaves_its_successors_file_alone)
{
    char folder[] = "/tmp/procd-state-XXXXXX";

    ck_assert_ptr_nonnull(mkdtemp(folder));
    CLEANUP(freep) char *path = xasprintf("%s/state", folder);
    CLEANUP(freep) char *fresh = xasprintf("%s.new", path);
    ck_assert_int_eq(write_piece(path, folder, true), 0);
    ck_assert_int_eq(unlink(fresh), 0);
    ck_assert_int_eq(close(creat(fresh, 0600)), 0);

    ck_assert_int_eq(write_piece(path, folder, false), -ESTALE);
    ck_assert_int_eq(unlink(fresh), 0);
    ck_assert_int_eq(rmdir(folder), 0);
}

void add_state_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, format_1_opens_whole_and_so_does_what_is_saved_from_it);
    tcase_add_loop_test(tests, each_format_keeps_a_cgroups_name_and_baseline, 0, 2);
    tcase_add_test(tests, a_torn_tail_loses_only_itself);
    tcase_add_test(tests, no_changed_byte_goes_unnoticed);
    tcase_add_test(tests, other_boots_and_newer_formats_are_told_apart);
    tcase_add_test(tests, a_displaced_writer_leaves_its_successors_file_alone);
}
