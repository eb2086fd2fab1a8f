/* Drives the client as a host does, through its descriptor and its timeout alone. */
#include "support.h"

#include "client/timer.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/wait.h>

procd_client *client;

static struct outcomes pool[32];
static size_t pool_used;

void record(const procd_reply *reply, void *outcomes)
{
    struct outcomes *seen = outcomes;

    ck_assert_int_lt(seen->count, OUTCOMES_MAX);
    seen->replies[seen->count++] = procd_reply_ref(reply);
}

struct outcomes *outcomes_new(void)
{
    ck_assert_uint_lt(pool_used, sizeof(pool) / sizeof(*pool));
    return &pool[pool_used++];
}

struct outcomes *submit(procd_request *request, int timeout_ms)
{
    struct outcomes *outcomes = outcomes_new();

    ck_assert_int_eq(procd_send(client, request, timeout_ms, record, outcomes), 0);
    ck_assert_msg(outcomes->count == 0, "the callback ran inside procd_send()");
    return outcomes;
}

struct outcomes *submit_watch(int64_t id, unsigned flags)
{
    struct outcomes *outcomes = outcomes_new();

    ck_assert_int_eq(procd_watch_new(client, id, flags, record, outcomes, NULL), 0);
    ck_assert_int_eq(outcomes->count, 0);
    return outcomes;
}

struct outcomes *submit_spawn(const procd_spawn_options *options, int timeout_ms, pid_t *ret_pid)
{
    struct outcomes *outcomes = outcomes_new();

    ck_assert_int_eq(procd_spawn(client, options, timeout_ms, record, outcomes, ret_pid), 0);
    ck_assert_int_eq(outcomes->count, 0);
    return outcomes;
}

static void poll_and_process(int other_fd, int timeout_ms)
{
    struct pollfd fds[] = {{procd_client_fd(client), POLLIN, 0}, {other_fd, POLLIN, 0}};

    ck_assert_int_ge(poll(fds, 2, timeout_ms), 0);
    ck_assert_int_eq(procd_client_process(client), 0);
}

void turn(int other_fd)
{
    poll_and_process(other_fd, procd_client_timeout(client));
}

void turn_for(int milliseconds)
{
    for (int64_t end = procd_clock_after(milliseconds); procd_clock_nsec() < end;)
        poll_and_process(-1, 1);
}

const procd_reply *await(struct outcomes *outcomes, int index)
{
    while (outcomes->count <= index)
        turn(-1);
    return outcomes->replies[index];
}

const procd_reply *await_success(struct outcomes *outcomes)
{
    const procd_reply *reply = await(outcomes, 0);

    ck_assert_msg(!reply->error, "failed: %s", reply->error ? reply->error->message : "");
    ck_assert_int_eq(outcomes->count, 1);
    return reply;
}

const procd_error *await_error(struct outcomes *outcomes, int code)
{
    const procd_error *error = await(outcomes, 0)->error;

    ck_assert_msg(error, "it succeeded");
    ck_assert_msg(error->code == code, "%d, not %d: %s", error->code, code, error->message);
    ck_assert_int_eq(outcomes->count, 1);
    return error;
}

int reap(pid_t pid)
{
    int status;

    ck_assert_int_eq(waitpid(pid, &status, 0), pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

void support_teardown(void)
{
    procd_client_free(client);
    client = NULL;
    for (; pool_used > 0; pool_used--) {
        struct outcomes *outcomes = &pool[pool_used - 1];

        while (outcomes->count > 0) {
            procd_reply_unref(outcomes->replies[--outcomes->count]);
            outcomes->replies[outcomes->count] = NULL;
        }
    }
}

TCase *support_add_case(Suite *suite, const char *name, SFun setup, SFun teardown)
{
    TCase *test_case = tcase_create(name);

    tcase_set_timeout(test_case, 1.5 * LONG_MS / 1000);
    tcase_add_checked_fixture(test_case, setup, teardown);
    suite_add_tcase(suite, test_case);
    return test_case;
}

int support_run(Suite *suite)
{
    SRunner *runner = srunner_create(suite);

    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) > 0 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
