/* The heap of deadlines, against a plain array. */
#include "scripted.h"

#include "client/timer.h"

#include <stdlib.h>

#define N_TIMERS 200

START_TEST(the_first_timer_is_always_the_earliest)
{
    static struct timer all[N_TIMERS];
    struct timers timers = {NULL};
    unsigned seed = (unsigned)_i;

    for (int step = 0; step < 5000; step++) {
        struct timer *chosen = &all[rand_r(&seed) % N_TIMERS];
        int64_t earliest = INT64_MAX;
        int action = rand_r(&seed) % 4;

        if (action == 0 && timers.first)
            procd_timers_disarm(&timers, timers.first);
        else if (action == 1)
            procd_timers_disarm(&timers, chosen);
        else
            procd_timers_arm(&timers, chosen, rand_r(&seed) % 1000);

        for (int i = 0; i < N_TIMERS; i++)
            if (all[i].armed && all[i].due_nsec < earliest)
                earliest = all[i].due_nsec;
        ck_assert_int_eq(timers.first ? timers.first->due_nsec : INT64_MAX, earliest);
    }
}
END_TEST

void add_timer_tests(Suite *suite)
{
    TCase *tests = scripted_add_case(suite, "timer");

    tcase_add_loop_test(tests, the_first_timer_is_always_the_earliest, 0, 4);
}
