/* The spawn helper: a child runs its program if, and only if, it was registered. */
#include "scripted.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOT_REGISTERED 125

static const procd_spawn_options exit_7 = {
    .size = sizeof(procd_spawn_options),
    .argv = (const char *const[]){"sh", "-c", "exit $STATUS", NULL},
    .envp = (const char *const[]){"STATUS=7", NULL},
};

static int accept_registration(pid_t pid)
{
    char parameters[64];
    int fd = server_accept();

    (void)snprintf(parameters, sizeof(parameters), "Register','parameters':{'pid':%d,", pid);
    server_expect(fd, parameters);
    return fd;
}

START_TEST(the_child_waits_for_the_reply)
{
    pid_t pid;
    struct outcomes *outcomes = submit_spawn(&exit_7, LONG_MS, &pid);
    int fd = accept_registration(pid);

    turn_for(3 * SHORT_MS);
    ck_assert_int_eq(waitpid(pid, NULL, WNOHANG), 0);
    server_write(fd, REGISTERED(5));
    ck_assert_int_eq(await_success(outcomes)->id, 5);
    ck_assert_int_eq(await_success(outcomes)->pid, pid);
    ck_assert_int_eq(reap(pid), 7);
}
END_TEST

START_TEST(a_refused_child_never_runs)
{
    pid_t pid;
    struct outcomes *outcomes = submit_spawn(&exit_7, LONG_MS, &pid);

    server_write(accept_registration(pid), ERROR("NotPermitted", "'reason':'no'"));
    await_error(outcomes, -EPERM);
    ck_assert_int_eq(outcomes->replies[0]->pid, pid);
    ck_assert_int_eq(outcomes->replies[0]->id, PROCD_UNKNOWN);
    ck_assert_int_eq(reap(pid), NOT_REGISTERED);
}
END_TEST

START_TEST(a_registration_that_comes_too_late_is_undone)
{
    pid_t pid;
    struct outcomes *outcomes = submit_spawn(&exit_7, WRITTEN_MS, &pid);
    int fd = accept_registration(pid);

    await_error(outcomes, -ETIMEDOUT);
    ck_assert_int_eq(reap(pid), NOT_REGISTERED);
    server_write(fd, REGISTERED(5));
    server_expect(fd, "Unregister','parameters':{'id':5}");
    ck_assert_int_eq(outcomes->count, 1);
}
END_TEST

START_TEST(a_registration_whose_reply_was_lost_is_made_afresh)
{
    pid_t pid;
    struct outcomes *outcomes = submit_spawn(&exit_7, LONG_MS, &pid);

    close(accept_registration(pid));

    int fd = accept_registration(pid);
    server_write(fd, ERROR("AlreadyRegistered", "'id':5"));
    server_expect(fd, "Unregister','parameters':{'id':5}");
    server_expect(fd, ".Register");
    server_write(fd, "{'parameters':{'usage':" USAGE "}}|" REGISTERED(6));
    ck_assert_int_eq(await_success(outcomes)->id, 6);
    ck_assert_int_eq(reap(pid), 7);
}
END_TEST

static int refuse(void *data)
{
    (void)data;
    return -ENOENT;
}

static const struct {
    const char *program;
    int (*setup)(void *);
    int cause;
    int status;
} misfires[] = {
    {"procd-no-such-program", NULL, ENOENT, 127},
    {"/dev/null", NULL, EACCES, 126},
    {"true", refuse, ENOENT, 126},
};

START_TEST(a_program_that_cannot_run_is_told_from_a_refusal)
{
    const char *argv[] = {misfires[_i].program, NULL};
    procd_spawn_options options = {.size = sizeof(options), .argv = argv};
    pid_t pid;

    setenv("PATH", "/usr/bin:/bin", 1);
    options.setup = misfires[_i].setup;

    struct outcomes *outcomes = submit_spawn(&options, LONG_MS, &pid);
    server_write(accept_registration(pid), REGISTERED(5));
    ck_assert_int_eq(await_error(outcomes, -ENOEXEC)->cause, misfires[_i].cause);
    ck_assert_int_eq(outcomes->replies[0]->id, 5);
    ck_assert_int_eq(reap(pid), misfires[_i].status);
}
END_TEST

static int hang(void *data)
{
    (void)data;
    sleep(LONG_MS / 1000);
    return -ETIME;
}

START_TEST(a_child_that_hangs_before_exec_is_left_to_the_daemon_to_kill)
{
    procd_spawn_options options = exit_7;
    pid_t pid;

    options.setup = hang;

    struct outcomes *outcomes = submit_spawn(&options, 2 * WRITTEN_MS, &pid);
    int fd = accept_registration(pid);
    server_write(fd, REGISTERED(5));
    ck_assert(await_error(outcomes, -ETIMEDOUT)->in_doubt);
    server_expect(fd, "Kill','parameters':{'id':5}");
    kill(pid, SIGKILL);
    reap(pid);
}
END_TEST

static void exit_99(int number)
{
    (void)number;
    _exit(99);
}

START_TEST(the_applications_handlers_and_mask_stay_out_of_the_child)
{
    sigset_t blocked;
    pid_t pid;

    sigemptyset(&blocked);
    sigaddset(&blocked, SIGUSR1);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = exit_99}, NULL);
    sigprocmask(SIG_SETMASK, &blocked, NULL);

    struct outcomes *outcomes = submit_spawn(&exit_7, LONG_MS, &pid);
    kill(pid, SIGUSR1);
    ck_assert_int_eq(reap(pid), 128 + SIGUSR1);
    server_write(accept_registration(pid), REGISTERED(5));
    ck_assert_int_eq(await_error(outcomes, -ENOEXEC)->cause, ESRCH);

    sigprocmask(SIG_SETMASK, NULL, &blocked);
    ck_assert(sigismember(&blocked, SIGUSR1) && !sigismember(&blocked, SIGUSR2));
}
END_TEST

START_TEST(waiting_children_end_with_the_client)
{
    pid_t pid;
    struct outcomes *outcomes = submit_spawn(&exit_7, LONG_MS, &pid);

    client_replace(0);
    await_error(outcomes, -ECANCELED);
    ck_assert_int_eq(reap(pid), NOT_REGISTERED);
}
END_TEST

START_TEST(waiting_children_end_with_their_parent)
{
    int status;

    prctl(PR_SET_CHILD_SUBREAPER, 1);

    pid_t parent = fork();
    if (parent == 0) {
        for (int i = 0; i < 3; i++)
            procd_spawn(client, &exit_7, LONG_MS, NULL, NULL, NULL);
        _exit(0);
    }
    ck_assert_int_eq(reap(parent), 0);
    for (int i = 0; i < 3; i++) {
        ck_assert_int_gt(wait(&status), 0);
        ck_assert_int_eq(WEXITSTATUS(status), NOT_REGISTERED);
    }
}
END_TEST

void add_spawn_tests(Suite *suite)
{
    TCase *tests = scripted_add_case(suite, "spawn");

    tcase_add_test(tests, the_child_waits_for_the_reply);
    tcase_add_test(tests, a_refused_child_never_runs);
    tcase_add_test(tests, a_registration_that_comes_too_late_is_undone);
    tcase_add_test(tests, a_registration_whose_reply_was_lost_is_made_afresh);
    tcase_add_loop_test(tests, a_program_that_cannot_run_is_told_from_a_refusal, 0,
                        sizeof(misfires) / sizeof(*misfires));
    tcase_add_test(tests, a_child_that_hangs_before_exec_is_left_to_the_daemon_to_kill);
    tcase_add_test(tests, the_applications_handlers_and_mask_stay_out_of_the_child);
    tcase_add_test(tests, waiting_children_end_with_the_client);
    tcase_add_test(tests, waiting_children_end_with_their_parent);
}
