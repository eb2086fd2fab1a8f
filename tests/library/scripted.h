/*
 * A server that does what each test says, for faults that the daemon cannot be made to show. It
 * shares the test's thread, so a library call that blocked would hang the test.
 */
#pragma once

#include "support.h"

/* In the texts below, ' stands for " and | for the NUL that ends a message. */
#define OK "{}|"
#define ID(n) "{'parameters':{'id':" #n "}}|"
#define REGISTERED(n) "{'parameters':{'id':" #n ",'tracking':'events'}}|"
#define ERROR(name, parameters) \
    "{'error':'io.procd.Tracker." name "','parameters':{" parameters "}}|"
#define REFUSAL ERROR("LimitExceeded", "'limit':'connections_per_user','maximum':256")
#define USAGE                                                                           \
    "{'processes':1,'threads':2,'cpu_user_usec':3,'cpu_system_usec':4,'cpu_percent':5," \
    "'memory_bytes':6,'memory_peak_bytes':7}"

extern char server_path[];

void server_listen(int backlog);
void server_stop_listening(void);
/* These turn the client's loop while they wait. */
int server_accept(void);
const char *server_read(int fd);
void server_expect(int fd, const char *part);
void server_write(int fd, const char *text);
void server_expect_silence(int fd);

void client_replace(unsigned flags);
TCase *scripted_add_case(Suite *suite, const char *name);

void add_call_tests(Suite *suite);
void add_callback_tests(Suite *suite);
void add_codec_tests(Suite *suite);
void add_spawn_tests(Suite *suite);
void add_timer_tests(Suite *suite);
void add_watch_tests(Suite *suite);
