/* Membership and the rules, on scripted events. */
#include <errno.h>

#include "procd/model/account.h"
#include "procd/model/orders.h"
#include "procd/model/rules.h"
#include "tests/unit/daemon-tests.h"

static Tracker tracker;
static Family *top, *job;
static Process *root;

static void setup(void)
{
    top = tracker_start(&tracker);
    root = spawn(&tracker, top->root, 100);
    job = enrol(&tracker, root);
}

static void teardown(void)
{
    tracker_deinit(&tracker);
}

START_TEST(a_fork_that_is_read_after_its_parent_died_stays_in_the_family)
{
    Process *middle = spawn(&tracker, root, 101);

    tracker_gone(&tracker, middle);
    Process *orphan = spawn(&tracker, tracker_find(&tracker, 101), 102);
    tracker_settle(&tracker);
    ck_assert_ptr_eq(orphan->family, job);
    ck_assert_ptr_null(tracker_find(&tracker, 101));
    ck_assert_int_eq(job->alive, 2);
    ck_assert_int_eq(top->alive, 3);
}

START_TEST(a_recycled_pid_is_a_stranger)
{
    ProcessRef ref = process_ref(root);

    ck_assert_ptr_null(spawn(&tracker, NULL, 100));
    ck_assert_ptr_null(tracker_resolve(&tracker, ref));
    ck_assert_ptr_null(job->root);
    ck_assert_int_eq(job->alive, 0);
}

START_TEST(a_late_fork_event_does_not_replace_a_process_that_was_found_first)
{
    int64_t found_at = test_clock();
    Process *found = tracker_add(&tracker, 101, found_at);

    tracker_adopt(&tracker, found, root);
    ck_assert_ptr_eq(tracker_fork(&tracker, root, 101, found_at + MSEC), found);
    ck_assert_int_eq(job->alive, 2);
}

START_TEST(identity_rests_on_the_boot_clock_alone)
{
    int64_t tick = 10 * MSEC, born = root->seen / tick;

    ck_assert(process_started_at(root, born, tick));
    ck_assert(!process_started_at(root, born + 1, tick));
    root->start_ticks = born - 5;
    ck_assert(!process_started_at(root, born, tick));
    ck_assert(process_started_at(root, born - 5, tick));
}

START_TEST(a_dead_roots_pid_still_names_its_family)
{
    Family *family;

    bury(&tracker, root);
    root = spawn(&tracker, top->root, 100);
    ck_assert_int_eq(family_register(&tracker, root, ORIGIN_STOCK, 0, 1, &family), -EEXIST);
    ck_assert_int_eq(family_register(&tracker, root, ORIGIN_NATIVE, 0, 1, &family), 0);
    ck_assert_ptr_eq(family_find_by_root(&tracker, 100), job);
}

START_TEST(nesting_and_history_are_bounded)
{
    Family *family = job;

    while (family_depth(family) < MAX_FAMILY_DEPTH)
        family = enrol(&tracker, spawn(&tracker, family->root, family->root_pid + 1));
    Process *deepest = spawn(&tracker, family->root, 999);
    ck_assert_int_eq(family_register(&tracker, deepest, ORIGIN_STOCK, 0, 1, &family), -ELOOP);

    for (pid_t pid = 1000; pid <= 1000 + MAX_HISTORY; pid++)
        dissolve(&tracker, enrol(&tracker, spawn(&tracker, top->root, pid)));
    ck_assert_uint_eq(tracker.history_size, MAX_HISTORY);
    ck_assert_int_eq(tracker.history->root_pid, 1001);
}

static Family *claimant(Process *process, uid_t uid, const uint64_t *markers, size_t n_markers)
{
    RuleInputs inputs = {.born = process->seen,
                         .real_uid = uid,
                         .effective_uid = uid,
                         .markers = markers,
                         .n_markers = n_markers};

    return rules_match(&tracker, process, &inputs);
}

START_TEST(the_environment_rule_needs_every_marker_and_the_latest_wins)
{
    const uint64_t markers[] = {1, 2, 3};
    Family *inner = enrol(&tracker, spawn(&tracker, root, 101));

    rule_add(&tracker, job, RULE_ENVIRONMENT, markers, 2);
    rule_add(&tracker, inner, RULE_ENVIRONMENT, markers, 3);
    Process *outsider = spawn(&tracker, NULL, 200);
    ck_assert(outsider->candidate);
    ck_assert_ptr_eq(claimant(outsider, 7, markers, 3), inner);
    ck_assert_ptr_eq(claimant(outsider, 7, markers, 2), job);
    ck_assert_ptr_null(claimant(outsider, 7, markers + 1, 2));
}

START_TEST(a_rule_takes_nothing_from_another_job_or_from_before_its_own)
{
    Process *elder = spawn(&tracker, top->root, 150);
    Family *other = enrol(&tracker, spawn(&tracker, top->root, 200));

    rule_add(&tracker, other, RULE_LOGIN, &(uint64_t){7}, 1);
    ck_assert_ptr_eq(claimant(spawn(&tracker, root, 201), 7, NULL, 0), job);
    ck_assert_ptr_eq(claimant(elder, 7, NULL, 0), top);
    ck_assert_ptr_eq(claimant(spawn(&tracker, top->root, 202), 7, NULL, 0), other);
}

START_TEST(within_a_tick_pids_tell_who_is_older_even_if_they_wrap)
{
    Family *late = enrol(&tracker, spawn(&tracker, top->root, 32760));
    RuleInputs inputs = {
        .born = late->registered_at - 1, .slack = 2, .real_uid = 7, .effective_uid = 7};

    rule_add(&tracker, late, RULE_LOGIN, &(uint64_t){7}, 1);
    ck_assert_ptr_null(rules_match(&tracker, spawn(&tracker, NULL, 32759), &inputs));
    ck_assert_ptr_eq(rules_match(&tracker, spawn(&tracker, NULL, 32761), &inputs), late);
    ck_assert_ptr_eq(rules_match(&tracker, spawn(&tracker, NULL, 301), &inputs), late);
}

START_TEST(a_users_rule_takes_only_that_users_processes)
{
    const uint64_t marker = 5;

    job->registrant = 7;
    rule_add(&tracker, job, RULE_ENVIRONMENT, &marker, 1);
    Process *outsider = spawn(&tracker, NULL, 200);
    ck_assert_ptr_null(claimant(outsider, 8, &marker, 1));
    ck_assert_ptr_eq(claimant(outsider, 7, &marker, 1), job);
}

START_TEST(all_of_a_familys_rules_go_with_it)
{
    Family *later = enrol(&tracker, spawn(&tracker, top->root, 200));

    rule_add(&tracker, job, RULE_LOGIN, &(uint64_t){7}, 1);
    rule_add(&tracker, later, RULE_LOGIN, &(uint64_t){7}, 1);
    rule_add(&tracker, later, RULE_GROUP, &(uint64_t){900}, 1);
    rule_add(&tracker, later, RULE_GROUP, &(uint64_t){901}, 1);
    dissolve(&tracker, later);
    ck_assert(!rules_use_group(&tracker, 900) && !rules_use_group(&tracker, 901));
    ck_assert_int_eq(top->rules_below, 1);
    ck_assert_ptr_eq(claimant(spawn(&tracker, NULL, 300), 7, NULL, 0), job);
}

START_TEST(a_cycle_of_parents_moves_each_process_once)
{
    Process *a = spawn(&tracker, top->root, 200), *b = spawn(&tracker, a, 201);

    process_set_parent(a, b);
    tracker_move_tree(&tracker, a, job);
    ck_assert_int_eq(job->alive, 3);
    bury(&tracker, a);
    ck_assert_ptr_null(b->parent);
}

START_TEST(counters_of_subfamilies_add_up_and_outlive_them)
{
    Family *other = enrol(&tracker, spawn(&tracker, top->root, 200));

    job->instructions = 30;
    other->instructions = 12;
    other->cgroup.usage.io_read_bytes = 5 * MIB * MIB;
    dissolve(&tracker, other);
    account_tally(&tracker, top, test_clock());
    ck_assert_int_eq(top->usage.instructions, 42);
    ck_assert_int_eq(top->usage.io_read_bytes, 5 * MIB * MIB);
    ck_assert_int_eq(top->usage.io_write_bytes, UNKNOWN);
}

START_TEST(a_continuation_reaches_a_member_that_is_registered_meanwhile)
{
    Process *child = spawn(&tracker, root, 101);

    orders_give(&tracker, job, SIGSTOP, 0, test_clock());
    orders_give(&tracker, job, SIGCONT, 0, test_clock());
    ck_assert_int_eq(orders_choose_signal(enrol(&tracker, child), 1000, 1000), SIGCONT);
}

START_TEST(a_root_that_is_found_late_does_not_undo_a_continuation)
{
    Process *child = spawn(&tracker, root, 101);

    orders_give(&tracker, job, SIGSTOP, 0, test_clock());
    Family *late = family_create(&tracker, job, 101, NO_UID, ORIGIN_STOCK, 0, test_clock());
    orders_give(&tracker, late, SIGCONT, 0, test_clock());
    family_set_root(&tracker, late, child);
    ck_assert_int_eq(orders_choose_signal(late, 1000, 1000), SIGCONT);
}

START_TEST(a_family_that_has_had_its_root_awaits_no_other)
{
    Process *child = spawn(&tracker, root, 101);
    Family *late = family_create(&tracker, job, 101, NO_UID, ORIGIN_STOCK, 0, test_clock());

    late->queued = true;
    ck_assert(family_awaits_root(late));
    memcpy(child->sample.command, "job", sizeof("job"));
    family_set_root(&tracker, late, child);
    tracker_gone(&tracker, child);
    tracker_settle(&tracker);
    ck_assert(!family_awaits_root(late));
}

void add_tracker_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_fork_that_is_read_after_its_parent_died_stays_in_the_family);
    tcase_add_test(tests, a_recycled_pid_is_a_stranger);
    tcase_add_test(tests, a_late_fork_event_does_not_replace_a_process_that_was_found_first);
    tcase_add_test(tests, identity_rests_on_the_boot_clock_alone);
    tcase_add_test(tests, a_dead_roots_pid_still_names_its_family);
    tcase_add_test(tests, nesting_and_history_are_bounded);
    tcase_add_test(tests, the_environment_rule_needs_every_marker_and_the_latest_wins);
    tcase_add_test(tests, a_rule_takes_nothing_from_another_job_or_from_before_its_own);
    tcase_add_test(tests, within_a_tick_pids_tell_who_is_older_even_if_they_wrap);
    tcase_add_test(tests, a_users_rule_takes_only_that_users_processes);
    tcase_add_test(tests, all_of_a_familys_rules_go_with_it);
    tcase_add_test(tests, a_cycle_of_parents_moves_each_process_once);
    tcase_add_test(tests, counters_of_subfamilies_add_up_and_outlive_them);
    tcase_add_test(tests, a_continuation_reaches_a_member_that_is_registered_meanwhile);
    tcase_add_test(tests, a_root_that_is_found_late_does_not_undo_a_continuation);
    tcase_add_test(tests, a_family_that_has_had_its_root_awaits_no_other);
}
