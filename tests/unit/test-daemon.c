/* Runs the daemon's unit tests. */
#include <stdlib.h>

#include "procd/model/account.h"
#include "tests/unit/daemon-tests.h"

static int64_t now;

int64_t test_clock(void)
{
    return now += SEC;
}

Family *tracker_start(Tracker *tracker)
{
    Family *family;

    now = 0;
    tracker_init(tracker);
    Process *master = tracker_add(tracker, 1, test_clock());
    master->reaped_known = true;
    ck_assert_int_eq(family_register(tracker, master, ORIGIN_MASTER, 0, test_clock(), &family), 0);
    return family;
}

Process *spawn(Tracker *tracker, Process *parent, pid_t pid)
{
    return tracker_fork(tracker, parent, pid, test_clock());
}

Family *enrol(Tracker *tracker, Process *root)
{
    Family *family;

    ck_assert_int_eq(family_register(tracker, root, ORIGIN_STOCK, 0, test_clock(), &family), 0);
    return family;
}

void bury(Tracker *tracker, Process *process)
{
    tracker_gone(tracker, process);
    tracker_settle(tracker);
}

void dissolve(Tracker *tracker, Family *family)
{
    family_release(tracker, family, END_UNREGISTERED);
    family_finish(tracker, family, test_clock());
}

int64_t charged(Tracker *tracker, Family *family)
{
    account_tally(tracker, family, test_clock());
    return family->usage.cpu_user + family->usage.cpu_system;
}

int main(void)
{
    static const struct {
        const char *name;
        void (*add)(TCase *tests);
    } PARTS[] = {
        {"tracker", add_tracker_tests}, {"account", add_account_tests}, {"model", add_model_tests},
        {"procfs", add_procfs_tests},   {"codec", add_codec_tests},     {"state", add_state_tests},
    };
    Suite *suite = suite_create("daemon");

    for (size_t i = 0; i < ARRAY_SIZE(PARTS); i++) {
        TCase *tests = tcase_create(PARTS[i].name);

        tcase_set_timeout(tests, 120);
        PARTS[i].add(tests);
        suite_add_tcase(suite, tests);
    }

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
