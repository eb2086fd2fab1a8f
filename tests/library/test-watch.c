/* Watches: their events, their renewal and their end. */
#include "scripted.h"

#include <errno.h>
#include <unistd.h>

#define EVENT(kind) "{'parameters':{'event':{'kind':'" kind "','time_usec':1}},'continues':true}|"

START_TEST(a_watch_is_renewed_and_says_so_once)
{
    client_replace(PROCD_CLIENT_FAIL_FAST);

    struct outcomes *events = submit_watch(7, PROCD_WATCH_PROCESSES);
    int fd = server_accept();

    server_write(fd, EVENT("synced") EVENT("from_the_future") "{'parame");
    server_stop_listening();
    close(fd);
    ck_assert_int_eq(await(events, 0)->event->type, PROCD_EVENT_SYNCED);
    ck_assert_int_eq(await(events, 1)->event->type, PROCD_EVENT_OTHER);
    ck_assert_str_eq(await(events, 1)->event->kind, "from_the_future");
    ck_assert_int_eq(await(events, 2)->event->type, PROCD_EVENT_DISCONNECTED);

    turn_for(SHORT_MS);
    server_listen(8);
    server_write(server_accept(), REFUSAL);
    fd = server_accept();
    server_expect(fd, "Watch','parameters':{'id':7,'processes':true},'more':true}");
    server_write(fd, EVENT("synced"));
    ck_assert_int_eq(await(events, 3)->event->type, PROCD_EVENT_SYNCED);
}
END_TEST

static const struct {
    const char *text;
    int code;
} endings[] = {
    {ERROR("NoSuchFamily", "") EVENT("synced"), -ENOENT},
    {REFUSAL, -EDQUOT},
    {"nonsense|" EVENT("synced"), -EPROTO},
};

START_TEST(an_error_ends_a_watch)
{
    struct outcomes *events = submit_watch(7, 0);
    int fd = server_accept();

    server_write(fd, endings[_i].text);
    close(fd);
    server_expect_silence(-1);
    await_error(events, endings[_i].code);
}
END_TEST

START_TEST(a_new_watch_fails_fast)
{
    server_stop_listening();
    client_replace(PROCD_CLIENT_FAIL_FAST);
    ck_assert_int_eq(await_error(submit_watch(0, 0), -ENOTCONN)->cause, ENOENT);
}
END_TEST

static procd_watch *watches[2];

static void free_both_watches(const procd_reply *reply, void *outcomes)
{
    record(reply, outcomes);
    procd_watch_free(watches[0]);
    procd_watch_free(watches[1]);
}

START_TEST(a_freed_watch_gets_no_event_that_was_already_read)
{
    struct outcomes *events = outcomes_new();

    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(procd_watch_new(client, 0, 0, free_both_watches, events, &watches[i]), 0);
        server_write(server_accept(), EVENT("synced") EVENT("killed"));
    }
    await(events, 0);
    server_expect_silence(-1);
    ck_assert_int_eq(events->count, 1);
}
END_TEST

static void free_client(const procd_reply *reply, void *outcomes)
{
    record(reply, outcomes);
    procd_client_free(client);
}

START_TEST(a_freed_client_gets_no_event_that_was_already_read)
{
    struct outcomes *events = outcomes_new();

    ck_assert_int_eq(procd_watch_new(client, 0, 0, free_client, events, NULL), 0);
    server_write(server_accept(), EVENT("synced") EVENT("killed"));
    ck_assert_int_eq(procd_client_wait(client, -1), -ECANCELED);
    client = NULL;
    ck_assert_int_eq(events->count, 1);
}
END_TEST

void add_watch_tests(Suite *suite)
{
    TCase *tests = scripted_add_case(suite, "watch");

    tcase_add_test(tests, a_watch_is_renewed_and_says_so_once);
    tcase_add_loop_test(tests, an_error_ends_a_watch, 0, sizeof(endings) / sizeof(*endings));
    tcase_add_test(tests, a_new_watch_fails_fast);
    tcase_add_test(tests, a_freed_watch_gets_no_event_that_was_already_read);
    tcase_add_test(tests, a_freed_client_gets_no_event_that_was_already_read);
}
