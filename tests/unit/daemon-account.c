/* CPU time is counted once, and for the right family. */
#include "procd/model/account.h"
#include "procd/model/io.h"
#include "procd/model/memory.h"
#include "procd/model/series.h"
#include "tests/unit/daemon-tests.h"

static Tracker tracker;
static Family *starters, *job;
static Process *starter, *root;

static void setup(void)
{
    starters = tracker_start(&tracker);
    starter = starters->root;
    root = spawn(&tracker, starter, 100);
    job = enrol(&tracker, root);
}

static void teardown(void)
{
    tracker_deinit(&tracker);
}

static Cpu msec(int64_t count)
{
    return (Cpu){.user = count * MSEC};
}

static void live_and_die(Process *process, int64_t milliseconds)
{
    account_cpu(&tracker, process, msec(milliseconds));
    bury(&tracker, process);
}

static void run_children(int count, int64_t recorded_milliseconds)
{
    tracker.exit_records = true;
    for (int i = 0; i < count; i++)
        live_and_die(spawn(&tracker, root, 101), recorded_milliseconds);
}

START_TEST(a_parents_time_corrects_exit_records_either_way)
{
    static const int64_t RECORDED[] = {7, 10, 11};

    run_children(100, RECORDED[_i]);
    account_reaped(&tracker, root, msec(1000));
    ck_assert_int_eq(charged(&tracker, job), 1000 * MSEC);
}

START_TEST(children_that_nobody_waits_for_keep_their_records)
{
    run_children(100, 10);
    account_reaped(&tracker, root, msec(0));
    ck_assert_int_eq(charged(&tracker, job), 1000 * MSEC);
    run_children(100, 10);
    account_reaped(&tracker, root, msec(500));
    ck_assert_int_eq(charged(&tracker, job), 2000 * MSEC);
}

START_TEST(what_the_starter_reaps_is_the_jobs)
{
    account_reaped(&tracker, root, msec(300));
    live_and_die(root, 100);
    account_reaped(&tracker, starter, msec(4000));
    ck_assert_int_eq(charged(&tracker, job), 4000 * MSEC);
    ck_assert_int_eq(charged(&tracker, starters), 4000 * MSEC);
}

START_TEST(one_job_is_not_charged_for_another_that_ended_with_it)
{
    Process *busy = spawn(&tracker, starter, 200);

    enrol(&tracker, busy);
    live_and_die(busy, 100);
    live_and_die(root, 0);
    account_reaped(&tracker, starter, msec(900));
    ck_assert_int_le(charged(&tracker, job), 20 * MSEC);
    ck_assert_int_eq(charged(&tracker, starters), 900 * MSEC);
}

START_TEST(a_reading_from_before_the_reaping_does_not_charge_the_job_twice)
{
    Process *other = spawn(&tracker, starter, 200);

    live_and_die(root, 100);
    account_reaped(&tracker, starter, msec(0));
    account_reaped(&tracker, other, msec(500));
    account_reaped(&tracker, starter, msec(100));
    ck_assert_int_eq(charged(&tracker, job), 100 * MSEC);
    ck_assert_int_eq(charged(&tracker, starters), 600 * MSEC);
}

START_TEST(a_starters_past_is_not_the_jobs)
{
    starter->reaped_known = false;
    live_and_die(root, 100);
    account_reaped(&tracker, starter, msec(50000));
    ck_assert_int_eq(charged(&tracker, job), 100 * MSEC);
}

/* A child and its parent are killed together, so the child goes past the shell to the subreaper. */
START_TEST(a_subreaper_does_not_count_an_orphan_again)
{
    Process *shell = spawn(&tracker, root, 101), *parent = spawn(&tracker, shell, 102);

    live_and_die(spawn(&tracker, parent, 103), 60000);
    live_and_die(parent, 10);
    account_reaped(&tracker, shell, msec(10));
    account_reaped(&tracker, root, msec(60000));
    ck_assert_int_eq(charged(&tracker, job), 60010 * MSEC);
}

START_TEST(when_polling_an_old_orphan_does_not_hide_later_children)
{
    live_and_die(spawn(&tracker, root, 101), 5000);
    account_reaped(&tracker, root, msec(0));
    account_age(&tracker);
    account_age(&tracker);
    account_reaped(&tracker, root, msec(700));
    ck_assert_int_eq(charged(&tracker, job), 5700 * MSEC);
}

START_TEST(io_counts_once_if_a_parents_end_is_known_before_its_childs)
{
    Process *shell = spawn(&tracker, root, 101), *writer = spawn(&tracker, shell, 102);

    io_note_record(writer, (Io){.written = MIB});
    account_pass_up(&tracker, shell);
    bury(&tracker, writer);
    bury(&tracker, shell);
    io_note_reading(&tracker, root, (Io){.written = MIB});
    account_tally(&tracker, job, test_clock());
    ck_assert_int_eq(job->usage.io_write_bytes, MIB);
}

START_TEST(io_is_kept_if_recycled_pids_make_a_cycle_of_dead_parents)
{
    Process *first = spawn(&tracker, root, 101), *second = spawn(&tracker, first, 102);
    Process *writer = spawn(&tracker, second, 103);

    io_pass_up(&tracker, second);
    io_pass_up(&tracker, first);
    process_set_parent(first, second);
    io_note_record(writer, (Io){.written = MIB});
    io_pass_up(&tracker, writer);
    account_tally(&tracker, job, test_clock());
    ck_assert_int_eq(job->usage.io_write_bytes, MIB);
}

START_TEST(neither_user_nor_system_time_falls)
{
    account_cpu(&tracker, root, (Cpu){100, 900});
    account_cpu(&tracker, root, (Cpu){1000, 100});
    account_cpu(&tracker, root, (Cpu){10, 10});
    ck_assert_int_eq(charged(&tracker, job), 1100);
    ck_assert_int_eq(job->usage.cpu_system, 900);
}

START_TEST(a_cgroups_total_replaces_ours_and_passes_to_the_parent)
{
    account_cpu(&tracker, root, msec(100));
    job->cgroup.usage.cpu_user = 900 * MSEC;
    job->cgroup.usage.cpu_system = 0;
    ck_assert_int_eq(charged(&tracker, starters), 900 * MSEC);
    dissolve(&tracker, job);
    account_cpu(&tracker, root, msec(150));
    ck_assert_int_eq(charged(&tracker, starters), 950 * MSEC);
}

START_TEST(a_peak_outlives_its_process_and_its_family)
{
    account_resident_peak(&tracker, root, 500 * MIB);
    /* Those of 400 MiB of anonymous pages, and of 100 MiB of a file. */
    memory_note_spike(&tracker, root, 400 * 256 + 100 * 16);
    bury(&tracker, root);
    dissolve(&tracker, job);
    account_tally(&tracker, starters, test_clock());
    ck_assert_int_eq(starters->usage.memory_peak, 400 * MIB);
    ck_assert_int_eq(starters->usage.image_peak, 500 * MIB);
    ck_assert_int_eq(starters->usage.memory, 0);
}

START_TEST(a_series_stays_small_and_keeps_its_peaks_and_its_sums)
{
    const int64_t step = 20 * SEC, month = 30 * 86400 * SEC, spike = step * 77777;
    Series series = {0};
    double cpu = 0;

    for (int64_t age = step; age <= month; age += step) {
        series_add(&series, age - step, age,
                   (SeriesPoint){(float)SEC, .cpu_percent = age == spike ? 800 : 5});
        series_note_levels(&series, age, MIB, age == spike ? 900 * MIB : 0, age == spike ? 70 : 1);
        ck_assert(series.count <= SERIES_MAX_POINTS);
    }
    ck_assert_uint_ge(series.count, SERIES_MAX_POINTS / 2);
    for (size_t i = 0; i < series.count; i++) {
        bool has_spike = (int64_t)i == (spike - 1) / series.step;

        ck_assert_uint_eq(series.points[i].memory_kib, has_spike ? 900 * KIB : KIB);
        ck_assert_uint_eq(series.points[i].processes, has_spike ? 70 : 1);
        ck_assert_uint_eq(series.points[i].cpu_percent, has_spike ? 800 : 5);
        cpu += series.points[i].cpu;
    }
    ck_assert_double_eq_tol(cpu / (double)month, 0.05, 0.0001);
    free(series.points);
}

void add_account_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_loop_test(tests, a_parents_time_corrects_exit_records_either_way, 0, 3);
    tcase_add_test(tests, children_that_nobody_waits_for_keep_their_records);
    tcase_add_test(tests, what_the_starter_reaps_is_the_jobs);
    tcase_add_test(tests, one_job_is_not_charged_for_another_that_ended_with_it);
    tcase_add_test(tests, a_reading_from_before_the_reaping_does_not_charge_the_job_twice);
    tcase_add_test(tests, a_starters_past_is_not_the_jobs);
    tcase_add_test(tests, a_subreaper_does_not_count_an_orphan_again);
    tcase_add_test(tests, when_polling_an_old_orphan_does_not_hide_later_children);
    tcase_add_test(tests, io_counts_once_if_a_parents_end_is_known_before_its_childs);
    tcase_add_test(tests, io_is_kept_if_recycled_pids_make_a_cycle_of_dead_parents);
    tcase_add_test(tests, neither_user_nor_system_time_falls);
    tcase_add_test(tests, a_cgroups_total_replaces_ours_and_passes_to_the_parent);
    tcase_add_test(tests, a_series_stays_small_and_keeps_its_peaks_and_its_sums);
    tcase_add_test(tests, a_peak_outlives_its_process_and_its_family);
}
