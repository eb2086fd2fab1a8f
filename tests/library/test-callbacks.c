/* What a callback may do to the client that is calling it. */
#include "scripted.h"

#include <errno.h>
#include <signal.h>
#include <sys/time.h>

static void send_another(const procd_reply *reply, void *outcomes)
{
    (void)reply;
    ck_assert_int_eq(procd_send(client, procd_request_which(2), LONG_MS, record, outcomes), 0);
}

START_TEST(a_callback_may_send)
{
    struct outcomes *second = outcomes_new();

    procd_send(client, procd_request_ping(), LONG_MS, send_another, second);

    int fd = server_accept();
    server_expect(fd, "Ping");
    server_write(fd, OK);
    server_expect(fd, "Which");
    server_write(fd, ID(22));
    ck_assert_int_eq(await_success(second)->id, 22);
}
END_TEST

static void try_to_block(const procd_reply *reply, void *outcomes)
{
    const procd_reply *inner = reply;

    ck_assert_int_eq(procd_client_process(client), -EDEADLK);
    ck_assert_int_eq(procd_client_wait(client, -1), -EDEADLK);
    ck_assert_int_eq(procd_call(client, procd_request_ping(), LONG_MS, &inner), -EDEADLK);
    ck_assert_ptr_null(inner);
    record(reply, outcomes);
}

START_TEST(a_callback_may_not_block)
{
    struct outcomes *outcomes = outcomes_new();

    procd_send(client, procd_request_ping(), SHORT_MS, try_to_block, outcomes);
    await_error(outcomes, -ETIMEDOUT);
}
END_TEST

static void free_client(const procd_reply *reply, void *others)
{
    const struct outcomes *outcomes = others;

    (void)reply;
    procd_client_free(client);
    ck_assert_msg(outcomes->count == 2, "a callback is still to come after the free");
}

START_TEST(a_callback_may_free_the_client)
{
    struct outcomes *others = outcomes_new();

    procd_send(client, procd_request_ping(), LONG_MS, free_client, others);
    procd_send(client, procd_request_ping(), LONG_MS, record, others);
    procd_send(client, procd_request_ping(), LONG_MS, record, others);

    int fd = server_accept();
    for (int i = 0; i < 3; i++)
        server_read(fd);
    server_write(fd, OK OK);
    ck_assert_int_eq(procd_client_wait(client, -1), -ECANCELED);
    client = NULL;
    ck_assert_int_eq(others->count, 2);
    ck_assert_ptr_null(others->replies[0]->error);
    ck_assert_int_eq(others->replies[1]->error->code, -ECANCELED);
}
END_TEST

START_TEST(a_blocking_call_survives_a_callback_that_frees_the_client)
{
    struct outcomes *others = outcomes_new();

    procd_send(client, procd_request_ping(), SHORT_MS, free_client, others);
    procd_send(client, procd_request_ping(), LONG_MS, record, others);
    procd_send(client, procd_request_ping(), LONG_MS, record, others);
    ck_assert_int_eq(procd_call(client, procd_request_ping(), LONG_MS, NULL), -ECANCELED);
    client = NULL;
}
END_TEST

static void send_while_closing(const procd_reply *reply, void *outcomes)
{
    ck_assert_int_eq(procd_send(client, procd_request_ping(), LONG_MS, record, NULL), -ESHUTDOWN);
    ck_assert_int_eq(procd_watch_new(client, 0, 0, record, NULL, NULL), -ESHUTDOWN);
    procd_client_free(client);
    record(reply, outcomes);
}

START_TEST(freeing_cancels_each_request_once)
{
    struct outcomes *sent = submit(procd_request_ping(), LONG_MS);
    struct outcomes *unsent = outcomes_new();

    procd_send(client, procd_request_ping(), LONG_MS, send_while_closing, unsent);
    client_replace(0);
    ck_assert(await_error(sent, -ECANCELED)->in_doubt);
    ck_assert(!await_error(unsent, -ECANCELED)->in_doubt);
}
END_TEST

static void send_bad_request_for_ever(const procd_reply *reply, void *count)
{
    (void)reply;
    ++*(int *)count;
    procd_send(client, procd_request_lookup_name(NULL), LONG_MS, send_bad_request_for_ever, count);
}

START_TEST(a_callback_that_always_fails_again_does_not_capture_the_loop)
{
    static int count;

    send_bad_request_for_ever(NULL, &count);
    turn(-1);
    ck_assert_int_eq(count, 2);
}
END_TEST

START_TEST(a_send_that_fails_has_no_callback)
{
    struct outcomes *outcomes = outcomes_new();

    ck_assert_int_eq(procd_send(client, NULL, LONG_MS, record, outcomes), -ENOMEM);
    ck_assert_int_eq(procd_send(client, procd_request_ping(), 0, record, outcomes), -EINVAL);
    ck_assert_int_eq(procd_send(client, procd_request_ping(), -1, record, outcomes), -EINVAL);
    client_replace(0);
    ck_assert_int_eq(outcomes->count, 0);
}
END_TEST

static void ignore_signal(int number)
{
    (void)number;
}

START_TEST(signals_neither_end_nor_prolong_a_blocking_call)
{
    const struct itimerval each_millisecond = {{.tv_usec = 1000}, {.tv_usec = 1000}};

    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore_signal}, NULL);
    setitimer(ITIMER_REAL, &each_millisecond, NULL);
    int waited = procd_client_wait(client, -1);
    int called = procd_call(client, procd_request_ping(), SHORT_MS, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    ck_assert_int_eq(waited, -EINTR);
    ck_assert_int_eq(called, -ETIMEDOUT);
}
END_TEST

void add_callback_tests(Suite *suite)
{
    TCase *tests = scripted_add_case(suite, "callbacks");

    tcase_add_test(tests, a_callback_may_send);
    tcase_add_test(tests, a_callback_may_not_block);
    tcase_add_test(tests, a_callback_may_free_the_client);
    tcase_add_test(tests, a_blocking_call_survives_a_callback_that_frees_the_client);
    tcase_add_test(tests, freeing_cancels_each_request_once);
    tcase_add_test(tests, a_callback_that_always_fails_again_does_not_capture_the_loop);
    tcase_add_test(tests, a_send_that_fails_has_no_callback);
    tcase_add_test(tests, signals_neither_end_nor_prolong_a_blocking_call);
}
