/* Pairing, deadlines, connecting, and what is sent again after a hang-up. */
#include "scripted.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Larger than a socket's buffer. */
static procd_request *huge_request(void)
{
    static char name[4 << 20];

    memset(name, 'x', sizeof(name) - 1);
    return procd_request_lookup_name(name);
}

static void skip_message(int fd)
{
    static char bytes[1 << 16];

    for (;;) {
        ssize_t got = recv(fd, bytes, sizeof(bytes), MSG_PEEK);
        const char *end = got > 0 ? memchr(bytes, 0, (size_t)got) : NULL;

        if (got > 0)
            ck_assert_int_gt(read(fd, bytes, (size_t)(end ? end - bytes + 1 : got)), 0);
        else
            turn(fd);
        if (end)
            return;
    }
}

START_TEST(replies_pair_in_order_however_they_are_cut)
{
    struct outcomes *first = submit(procd_request_which(1), LONG_MS);
    struct outcomes *second = submit(procd_request_which(2), LONG_MS);
    int fd = server_accept();

    server_expect(fd, "'pid':1");
    server_expect(fd, "'pid':2");
    for (const char *byte = ID(11) ID(22); *byte; byte++) {
        server_write(fd, (char[]){*byte, 0});
        turn(-1);
    }
    ck_assert_int_eq(await_success(first)->id, 11);
    ck_assert_int_eq(await_success(second)->id, 22);
    ck_assert_int_eq(procd_client_timeout(client), -1);
}
END_TEST

START_TEST(a_late_reply_goes_to_nobody)
{
    struct outcomes *early = submit(procd_request_which(1), WRITTEN_MS);
    int fd = server_accept();

    server_read(fd);
    ck_assert(await_error(early, -ETIMEDOUT)->in_doubt);

    struct outcomes *next = submit(procd_request_which(2), LONG_MS);
    server_read(fd);
    server_write(fd, ID(11) ID(22));
    ck_assert_int_eq(await_success(next)->id, 22);
    ck_assert_int_eq(early->count, 1);
}
END_TEST

START_TEST(a_short_deadline_does_not_wait_behind_a_long_one)
{
    struct outcomes *long_call = submit(procd_request_which(1), LONG_MS);

    await_error(submit(procd_request_which(2), SHORT_MS), -ETIMEDOUT);
    ck_assert_int_eq(long_call->count, 0);
    server_write(server_accept(), ID(11));
    ck_assert_int_eq(await_success(long_call)->id, 11);
}
END_TEST

START_TEST(a_reply_that_waited_for_the_application_has_not_timed_out)
{
    struct outcomes *outcomes = submit(procd_request_which(1), WRITTEN_MS);

    server_write(server_accept(), ID(11));
    poll(NULL, 0, WRITTEN_MS + SHORT_MS);
    ck_assert_int_eq(await_success(outcomes)->id, 11);
}
END_TEST

START_TEST(a_half_written_call_is_finished_and_an_unwritten_one_is_dropped)
{
    struct outcomes *half = submit(huge_request(), WRITTEN_MS);
    struct outcomes *unwritten = submit(procd_request_kill(7), SHORT_MS);
    int fd = server_accept();

    ck_assert(!await_error(unwritten, -ETIMEDOUT)->in_doubt);
    ck_assert(await_error(half, -ETIMEDOUT)->in_doubt);
    ck_assert_msg(procd_client_timeout(client) == -1, "a full socket makes the host spin");

    struct outcomes *next = submit(procd_request_which(2), LONG_MS);
    skip_message(fd);
    server_expect(fd, "Which");
    server_write(fd, ID(11) ID(22));
    ck_assert_int_eq(await_success(next)->id, 22);
}
END_TEST

START_TEST(a_request_waits_for_the_daemon_to_appear)
{
    server_stop_listening();

    struct outcomes *long_call = submit(procd_request_ping(), LONG_MS);
    const procd_error *error = await_error(submit(procd_request_ping(), SHORT_MS), -ETIMEDOUT);
    ck_assert_int_eq(error->cause, ENOENT);
    ck_assert(!error->in_doubt);

    server_listen(8);
    server_write(server_accept(), OK);
    await_success(long_call);
}
END_TEST

START_TEST(fail_fast_names_the_socket_and_the_cause)
{
    server_stop_listening();
    client_replace(PROCD_CLIENT_FAIL_FAST);

    const procd_error *error = await_error(submit(procd_request_ping(), LONG_MS), -ENOTCONN);
    ck_assert_int_eq(error->cause, ENOENT);
    ck_assert_ptr_nonnull(strstr(error->message, server_path));
    ck_assert_ptr_nonnull(strstr(error->message, strerror(ENOENT)));
}
END_TEST

START_TEST(a_full_backlog_does_not_block_or_fail_fast)
{
    server_stop_listening();
    server_listen(0);
    submit(procd_request_ping(), LONG_MS);
    client_replace(PROCD_CLIENT_FAIL_FAST);

    struct outcomes *long_call = submit(procd_request_ping(), LONG_MS);
    ck_assert_int_eq(await_error(submit(procd_request_ping(), SHORT_MS), -ETIMEDOUT)->cause,
                     EAGAIN);
    close(server_accept());
    server_write(server_accept(), OK);
    await_success(long_call);
}
END_TEST

START_TEST(a_path_too_long_for_an_address_connects)
{
    char path[512];

    (void)snprintf(path, sizeof(path), "%0200d%s", 0, server_path);
    memset(path, '/', 200);
    procd_client_free(client);
    ck_assert_int_eq(procd_client_new(path, PROCD_CLIENT_FAIL_FAST, &client), 0);

    struct outcomes *outcomes = submit(procd_request_ping(), LONG_MS);
    server_write(server_accept(), OK);
    await_success(outcomes);
}
END_TEST

START_TEST(only_repeatable_calls_are_sent_again)
{
    struct outcomes *once[] = {
        submit(procd_request_signal(1, 10, 0), LONG_MS),
        submit(procd_request_register(100, NULL), LONG_MS),
        submit(procd_request_unregister(1), LONG_MS),
        submit(procd_request_track_group(1, PROCD_UNKNOWN), LONG_MS),
    };
    struct outcomes *kill = submit(procd_request_kill(1), LONG_MS);
    struct outcomes *which = submit(procd_request_which(100), LONG_MS);
    int fd = server_accept();

    for (int i = 0; i < 6; i++)
        server_read(fd);
    server_write(fd, "{'parame");
    close(fd);

    fd = server_accept();
    server_expect(fd, "Kill");
    server_expect(fd, "Which");
    server_write(fd, OK ID(5));
    await_success(kill);
    ck_assert_int_eq(await_success(which)->id, 5);
    for (int i = 0; i < 4; i++)
        ck_assert(await_error(once[i], -ECONNRESET)->in_doubt);
}
END_TEST

START_TEST(a_call_that_timed_out_is_not_sent_again)
{
    await_error(submit(procd_request_kill(1), WRITTEN_MS), -ETIMEDOUT);
    close(server_accept());
    server_expect_silence(-1);
}
END_TEST

/* With SIGPIPE at its default, as here, a careless write would end the test. */
START_TEST(a_call_is_not_lost_on_a_connection_that_died_while_idle)
{
    struct outcomes *ping = submit(procd_request_ping(), LONG_MS);
    int fd = server_accept();

    server_write(fd, OK);
    await_success(ping);
    close(fd);

    struct outcomes *signal = submit(procd_request_signal(1, 10, 0), LONG_MS);
    fd = server_accept();
    server_expect(fd, "Signal");
    server_write(fd, OK);
    await_success(signal);
}
END_TEST

START_TEST(a_call_that_brings_the_daemon_down_is_given_up)
{
    struct outcomes *outcomes = submit(procd_request_ping(), LONG_MS);

    for (int i = 0; i < 3; i++) {
        int fd = server_accept();

        server_read(fd);
        close(fd);
    }
    await_error(outcomes, -ECONNRESET);
    server_expect_silence(-1);
}
END_TEST

START_TEST(a_refused_connection_fails_every_call_by_name)
{
    struct outcomes *both[] = {
        submit(procd_request_signal(1, 10, 0), LONG_MS),
        submit(procd_request_ping(), LONG_MS),
    };
    int fd = server_accept();

    server_write(fd, REFUSAL);
    close(fd);
    for (int i = 0; i < 2; i++) {
        const procd_error *error = await_error(both[i], -EDQUOT);

        ck_assert_str_eq(error->limit, "connections_per_user");
        ck_assert(!error->in_doubt);
    }
}
END_TEST

START_TEST(a_call_that_is_too_large_costs_the_next_nothing)
{
    struct outcomes *large = submit(huge_request(), LONG_MS);
    struct outcomes *next = submit(procd_request_signal(1, 10, 0), LONG_MS);
    int fd = server_accept();

    server_write(fd, ERROR("LimitExceeded", "'limit':'message_bytes','maximum':65536"));
    close(fd);
    ck_assert_int_eq(await_error(large, -EDQUOT)->maximum, 65536);
    fd = server_accept();
    server_expect(fd, "Signal");
    server_write(fd, OK);
    await_success(next);
}
END_TEST

START_TEST(a_reply_without_end_is_cut_off)
{
    static char spaces[1 << 16];
    struct outcomes *outcomes = submit(procd_request_ping(), LONG_MS);
    int fd = server_accept();

    memset(spaces, ' ', sizeof(spaces));
    while (outcomes->count == 0) {
        send(fd, spaces, sizeof(spaces), MSG_NOSIGNAL);
        turn(-1);
    }
    ck_assert_ptr_nonnull(strstr(await_error(outcomes, -EPROTO)->message, "too large"));
}
END_TEST

START_TEST(a_reply_that_nobody_asked_for_ends_the_connection)
{
    struct outcomes *first = submit(procd_request_which(1), LONG_MS);

    server_write(server_accept(), ID(11) ID(99));
    await_success(first);

    struct outcomes *second = submit(procd_request_which(2), LONG_MS);
    server_write(server_accept(), ID(22));
    ck_assert_int_eq(await_success(second)->id, 22);
}
END_TEST

START_TEST(the_search_follows_the_environment)
{
    char *address = strndup(server_path, strlen(server_path) - strlen(".sock"));
    procd_search *search;

    setenv("CONDOR_PROCD_ADDRESS", address, 1);
    setenv("PROCD_SOCKET", "", 1);
    ck_assert_int_eq(procd_search_new(&search), 0);
    ck_assert_str_eq(search->path, server_path);
    ck_assert_str_eq(search->places[0]->source, "$CONDOR_PROCD_ADDRESS");
    procd_search_free(search);

    /* Whoever names a socket does not want a kill to reach some other daemon. */
    setenv("PROCD_SOCKET", address, 1);
    ck_assert_int_eq(procd_search_new(&search), 0);
    ck_assert_ptr_null(search->path);
    ck_assert_uint_eq(search->n_places, 1);
    ck_assert_int_eq(search->places[0]->error, -ENOENT);
    ck_assert_ptr_null(search->places[1]);
    procd_search_free(search);
    free(address);
}
END_TEST

void add_call_tests(Suite *suite)
{
    TCase *tests = scripted_add_case(suite, "calls");

    tcase_add_test(tests, replies_pair_in_order_however_they_are_cut);
    tcase_add_test(tests, a_late_reply_goes_to_nobody);
    tcase_add_test(tests, a_short_deadline_does_not_wait_behind_a_long_one);
    tcase_add_test(tests, a_reply_that_waited_for_the_application_has_not_timed_out);
    tcase_add_test(tests, a_half_written_call_is_finished_and_an_unwritten_one_is_dropped);
    tcase_add_test(tests, a_request_waits_for_the_daemon_to_appear);
    tcase_add_test(tests, fail_fast_names_the_socket_and_the_cause);
    tcase_add_test(tests, a_full_backlog_does_not_block_or_fail_fast);
    tcase_add_test(tests, a_path_too_long_for_an_address_connects);
    tcase_add_test(tests, only_repeatable_calls_are_sent_again);
    tcase_add_test(tests, a_call_that_timed_out_is_not_sent_again);
    tcase_add_test(tests, a_call_is_not_lost_on_a_connection_that_died_while_idle);
    tcase_add_test(tests, a_call_that_brings_the_daemon_down_is_given_up);
    tcase_add_test(tests, a_refused_connection_fails_every_call_by_name);
    tcase_add_test(tests, a_call_that_is_too_large_costs_the_next_nothing);
    tcase_add_test(tests, a_reply_without_end_is_cut_off);
    tcase_add_test(tests, a_reply_that_nobody_asked_for_ends_the_connection);
    tcase_add_test(tests, the_search_follows_the_environment);
}
