/*
 * The library against a real daemon. test_library.py starts one, sets PROCD_SOCKET, and runs one
 * case at a time.
 */
#include "support.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PIPELINED_CALLS 50000

static const char *const sleeper[] = {"sleep", "30", NULL};

static const procd_reply *call(procd_request *request)
{
    return await_success(submit(request, LONG_MS));
}

static const procd_reply *spawn(const char *name, const char *const *argv)
{
    procd_register_options family = {
        .size = sizeof(family),
        .name = name,
        .labels = (procd_label[]){{"owner", "zo\xc3\xab"}},
        .n_labels = 1,
        .watcher_pid = getpid(),
        .flags = PROCD_REGISTER_KILL_ON_WATCHER_DEATH | PROCD_REGISTER_NO_CGROUP,
    };
    procd_spawn_options options = {.size = sizeof(options), .argv = argv, .family = &family};

    return await_success(submit_spawn(&options, LONG_MS, NULL));
}

static const procd_event *await_event(struct outcomes *events, int *next, procd_event_type type)
{
    for (;;) {
        const procd_event *event = await(events, (*next)++)->event;

        ck_assert_ptr_nonnull(event);
        if (event->type == type)
            return event;
    }
}

static pid_t server_pid(void)
{
    return (pid_t)call(procd_request_get_status())->status->server_pid;
}

START_TEST(queries)
{
    const procd_reply *job = spawn("alpha", sleeper);
    const procd_family *family = call(procd_request_get(job->id))->family;

    ck_assert_int_eq(family->root_pid, job->pid);
    ck_assert_int_eq(family->watcher_pid, getpid());
    ck_assert_int_eq(family->uid, getuid());
    ck_assert_str_eq(family->tracking, job->tracking);
    ck_assert_str_eq(procd_family_label(family, "owner"), "zo\xc3\xab");
    ck_assert(family->root_alive && family->kill_on_watcher_death);

    ck_assert_int_eq(call(procd_request_lookup_name("alpha"))->id, job->id);
    ck_assert_int_eq(call(procd_request_lookup_root((pid_t)job->pid))->id, job->id);
    ck_assert_int_eq(call(procd_request_which((pid_t)job->pid))->id, job->id);
    ck_assert_str_eq(call(procd_request_list(PROCD_ALL_FAMILIES))->families[0]->name, "alpha");
    ck_assert_int_eq(call(procd_request_get_usage(job->id))->usage->processes, 1);
    ck_assert_int_eq(call(procd_request_list_usage())->usages[0]->id, job->id);
    ck_assert_int_eq(call(procd_request_list_processes(job->id))->processes[0]->pid, job->pid);

    const procd_status *status = call(procd_request_get_status())->status;
    ck_assert_str_eq(status->socket, getenv("PROCD_SOCKET"));
    ck_assert_uint_gt(status->n_features, 0);
    ck_assert_uint_gt(status->latencies[0]->n_counts, 0);
    ck_assert_uint_eq(status->latencies[0]->n_counts, status->latencies[0]->n_bounds_usec);
}
END_TEST

START_TEST(actions)
{
    const procd_reply *job = spawn("alpha", sleeper);
    const procd_reply *other = spawn("beta", sleeper);

    call(procd_request_track_environment(job->id, (const char *[]){"PROCD_TEST=alpha", NULL}));
    await_error(submit(procd_request_track_group(job->id, PROCD_UNKNOWN), LONG_MS), -EBUSY);
    call(procd_request_suspend(job->id));
    ck_assert_str_eq(call(procd_request_get(job->id))->family->state, "suspended");
    call(procd_request_continue(job->id));
    call(procd_request_signal(job->id, SIGUSR1, PROCD_SIGNAL_ROOT_ONLY));
    ck_assert_int_eq(reap((pid_t)job->pid), 128 + SIGUSR1);
    call(procd_request_kill(other->id));
    ck_assert_int_eq(reap((pid_t)other->pid), 128 + SIGKILL);

    ck_assert_int_eq(call(procd_request_unregister(job->id))->usage->processes, 0);
    ck_assert_int_eq(call(procd_request_history(1))->families[0]->id, job->id);
}
END_TEST

START_TEST(errors)
{
    static char long_name[100000];
    const procd_reply *job = spawn("twin", sleeper);
    procd_limit_options limits = {.size = sizeof(limits), .pids = 10};

    spawn("twin", sleeper);
    memset(long_name, 'x', sizeof(long_name) - 1);

    /* All at once, so that each has to get past the failures before it. */
    struct outcomes *large = submit(procd_request_lookup_name(long_name), LONG_MS);
    struct outcomes *again = submit(procd_request_register((pid_t)job->pid, NULL), LONG_MS);
    struct outcomes *twins = submit(procd_request_lookup_name("twin"), LONG_MS);
    struct outcomes *login = submit(procd_request_track_login(job->id, "no-such-login"), LONG_MS);
    struct outcomes *limit = submit(procd_request_set_limits(job->id, &limits), LONG_MS);
    struct outcomes *signal = submit(procd_request_signal(job->id, 1000, 0), LONG_MS);

    ck_assert_str_eq(await_error(large, -EDQUOT)->limit, "message_bytes");
    ck_assert_int_eq(await_error(again, -EEXIST)->id, job->id);
    ck_assert_uint_eq(await_error(twins, -ENOTUNIQ)->n_ids, 2);
    ck_assert_str_eq(await_error(login, -ENXIO)->login, "no-such-login");
    ck_assert_ptr_nonnull(await_error(limit, -EOPNOTSUPP)->reason);
    ck_assert_str_eq(await_error(signal, -EINVAL)->parameter, "signal");
    await_error(submit_watch(job->id + 100, 0), -ENOENT);
}
END_TEST

START_TEST(blocking)
{
    procd_spawn_options options = {.size = sizeof(options), .argv = sleeper};
    const procd_reply *job;
    const procd_reply *missing;

    ck_assert_int_eq(procd_spawn_call(client, &options, LONG_MS, &job), 0);
    ck_assert_int_eq(procd_call(client, procd_request_kill(job->id), LONG_MS, NULL), 0);
    ck_assert_int_eq(reap((pid_t)job->pid), 128 + SIGKILL);
    ck_assert_int_eq(procd_call(client, procd_request_get(job->id + 9), LONG_MS, &missing),
                     -ENOENT);
    ck_assert_str_eq(missing->error->name, "io.procd.Tracker.NoSuchFamily");
    procd_reply_unref(missing);
    procd_reply_unref(job);
}
END_TEST

static int answered;
static int timed_out;
static int never_sent;

static void count_reply(const procd_reply *reply, void *expected_code)
{
    /* A passing ck_assert costs a write, which is too much here. */
    if ((reply->error ? reply->error->code : 0) != *(const int *)expected_code)
        ck_abort_msg("reply %d is another call's", answered);
    answered++;
}

START_TEST(pipelining)
{
    static int codes[] = {0, -ENOENT, 0};

    for (int i = 0; i < PIPELINED_CALLS; i++)
        procd_send(client, codes[i % 3] ? procd_request_get(999) : procd_request_ping(), LONG_MS,
                   count_reply, &codes[i % 3]);
    call(procd_request_ping());
    ck_assert_int_eq(answered, PIPELINED_CALLS);
}
END_TEST

static void count_timeout(const procd_reply *reply, void *userdata)
{
    (void)userdata;
    if (!reply->error || reply->error->code != -ETIMEDOUT)
        ck_abort_msg("a stopped daemon answered");
    timed_out++;
    never_sent += !reply->error->in_doubt;
}

static void stop_process(pid_t pid)
{
    char path[32];
    char status[512] = "";

    (void)snprintf(path, sizeof(path), "/proc/%d/status", pid);
    kill(pid, SIGSTOP);
    while (!strstr(status, "State:\tT")) {
        FILE *file = fopen(path, "re");

        ck_assert_ptr_nonnull(file);
        ck_assert_uint_gt(fread(status, 1, sizeof(status) - 1, file), 0);
        (void)fclose(file);
        usleep(1000);
    }
}

START_TEST(stopped)
{
    pid_t daemon = server_pid();

    stop_process(daemon);
    for (int i = 0; i < PIPELINED_CALLS; i++) {
        procd_send(client, procd_request_get(999), 500, count_timeout, NULL);
        if (i % 1000 == 0)
            procd_client_process(client);
    }
    while (timed_out < PIPELINED_CALLS)
        turn(-1);
    ck_assert_msg(never_sent > 0 && never_sent < PIPELINED_CALLS, "the socket did not fill");

    kill(daemon, SIGCONT);
    ck_assert_int_eq(server_pid(), daemon);
    ck_assert_int_eq(timed_out, PIPELINED_CALLS);
}
END_TEST

START_TEST(late)
{
    pid_t daemon = server_pid();

    stop_process(daemon);
    procd_send(client, procd_request_register(getpid(), NULL), WRITTEN_MS, count_timeout, NULL);
    while (timed_out == 0)
        turn(-1);
    ck_assert_int_eq(never_sent, 0);

    kill(daemon, SIGCONT);
    ck_assert_uint_eq(call(procd_request_list(PROCD_ALL_FAMILIES))->n_families, 0);
}
END_TEST

/* test_library.py starts another daemon when this one has died. */
START_TEST(restart)
{
    const procd_reply *job = spawn("alpha", sleeper);
    struct outcomes *events = submit_watch(PROCD_ALL_FAMILIES, 0);
    int next = 0;

    await_event(events, &next, PROCD_EVENT_SYNCED);
    kill((pid_t)call(procd_request_get_status())->status->pid, SIGKILL);
    await_event(events, &next, PROCD_EVENT_DISCONNECTED);
    ck_assert_int_eq(call(procd_request_lookup_name("alpha"))->id, job->id);
    ck_assert_int_eq(await_event(events, &next, PROCD_EVENT_PRESENT)->family->id, job->id);
    await_event(events, &next, PROCD_EVENT_SYNCED);
    call(procd_request_kill(job->id));
    ck_assert_int_eq(await_event(events, &next, PROCD_EVENT_EMPTY)->family->usage->processes, 0);
}
END_TEST

static void setup(void)
{
    ck_assert_msg(getenv("PROCD_SOCKET"), "this program needs a daemon of its own");
    ck_assert_int_eq(procd_client_new(NULL, 0, &client), 0);
}

int main(void)
{
    const TTest *tests[] = {queries, actions, errors, blocking, pipelining, stopped, late, restart};
    Suite *suite = suite_create("libprocd and procd");

    for (size_t i = 0; i < sizeof(tests) / sizeof(*tests); i++)
        tcase_add_test(support_add_case(suite, tests[i]->name, setup, support_teardown), tests[i]);
    return support_run(suite);
}
