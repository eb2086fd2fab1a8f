/* What the library's tests share: a client, and a record of its callbacks. */
#pragma once

#include <check.h>
#include <procd/procd.h>

/* A deadline that no test should reach, and one that is meant to pass. */
#define LONG_MS 60000
#define SHORT_MS 30
/* A deadline that is meant to pass, but not before a busy machine has written the request. */
#define WRITTEN_MS 2000
#define OUTCOMES_MAX 64

/* The replies that one callback got. */
struct outcomes {
    int count;
    const procd_reply *replies[OUTCOMES_MAX];
};

extern procd_client *client;

void record(const procd_reply *reply, void *outcomes);
/* Freed by support_teardown(), after the client. */
struct outcomes *outcomes_new(void);
struct outcomes *submit(procd_request *request, int timeout_ms);
struct outcomes *submit_watch(int64_t id, unsigned flags);
struct outcomes *submit_spawn(const procd_spawn_options *options, int timeout_ms, pid_t *ret_pid);

/* One turn of a host's loop. It ends early if other_fd, which may be -1, is readable. */
void turn(int other_fd);
void turn_for(int milliseconds);
const procd_reply *await(struct outcomes *outcomes, int index);
/* These check that the first reply is also the only one. */
const procd_reply *await_success(struct outcomes *outcomes);
const procd_error *await_error(struct outcomes *outcomes, int code);
/* Reaps a child, and returns its exit code or 128 plus its signal. */
int reap(pid_t pid);

void support_teardown(void);
TCase *support_add_case(Suite *suite, const char *name, SFun setup, SFun teardown);
int support_run(Suite *suite);
