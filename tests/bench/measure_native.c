/* The Varlink socket, through libprocd and procctl, beside a bare echo on a Unix socket. */
#include "bench.h"

#include <fcntl.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    CALLS_MOST = 10000,
    LISTS_MOST = 30,
    PIPELINE_DEPTH = 256,
    SMALL_FAMILY = 3
};

struct pipeline {
    int64_t sent;
    int64_t answered;
};

procd_client *native_client_new(const struct node *node)
{
    procd_client *client;
    int r = procd_client_new(node->socket_path, PROCD_CLIENT_FAIL_FAST, &client);
    if (r < 0)
        fail("%s: %s", node->socket_path, strerror(-r));
    return client;
}

void native_check(const procd_reply *reply)
{
    if (!reply || reply->error)
        fail("a call failed: %s", reply ? reply->error->message : "out of memory");
}

const procd_reply *native_call(procd_client *client, procd_request *request)
{
    const procd_reply *reply;
    procd_call(client, request, NATIVE_TIMEOUT_MS, &reply);
    native_check(reply);
    return reply;
}

static const procd_reply *native_status(const struct node *node)
{
    procd_client *client = native_client_new(node);
    const procd_reply *reply = native_call(client, procd_request_get_status());
    procd_client_free(client);
    return reply;
}

int64_t native_events_lost(const struct node *node)
{
    const procd_reply *reply = native_status(node);
    int64_t lost = reply->status->events_lost;
    procd_reply_unref(reply);
    return lost;
}

static bool feature_works(const procd_status *status, const char *name)
{
    for (size_t i = 0; i < status->n_features; i++)
        if (strcmp(status->features[i]->name, name) == 0)
            return strcmp(status->features[i]->state, "ok") == 0;
    return false;
}

/* What the figures were taken with, in the daemon's own words. */
void measure_tracking(struct node *node)
{
    const procd_reply *reply = native_status(node);
    value_print("has_events", feature_works(reply->status, "events"));
    value_print("has_state", feature_works(reply->status, "state"));
    procd_reply_unref(reply);
}

static _Noreturn void echo_serve(int fd)
{
    char message[256];
    for (;;) {
        int length = must(read(fd, message, sizeof(message)), "echo");
        must(write(fd, message, (size_t)length), "echo");
    }
}

static void echo_latency(const struct node *node)
{
    char message[] = "{\"method\":\"io.procd.Tracker.Ping\"}";
    int ends[2];
    must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "socketpair");
    pid_t server = helper_fork();
    if (server == 0)
        echo_serve(ends[1]);
    struct samples *waits = samples_new();
    double start = now_usec();
    for (int count = 0; node_wants_sample(node, start, count, CALLS_MOST); count++) {
        double began = now_usec();
        must(write(ends[0], message, sizeof(message)), "echo");
        must(read(ends[0], message, sizeof(message)), "echo");
        samples_add(waits, now_usec() - began);
    }
    helper_stop(server);
    close(ends[0]);
    close(ends[1]);
    samples_finish(waits, "echo");
}

/* The usage of a family, or with family 0 a ping. */
static procd_request *request_new(int64_t family)
{
    return family ? procd_request_get_usage(family) : procd_request_ping();
}

static void call_latency(const struct node *node, procd_client *client, int64_t family,
                         const char *name)
{
    struct samples *waits = samples_new();
    double start = now_usec();
    for (int count = 0; node_wants_sample(node, start, count, CALLS_MOST); count++) {
        double began = now_usec();
        procd_reply_unref(native_call(client, request_new(family)));
        samples_add(waits, now_usec() - began);
    }
    samples_finish(waits, name);
}

static void pipeline_on_reply(const procd_reply *reply, void *userdata)
{
    struct pipeline *pipeline = userdata;
    native_check(reply);
    pipeline->answered++;
}

static void call_rate(const struct node *node, procd_client *client, int64_t family,
                      const char *name)
{
    struct pipeline pipeline = {0};
    double start = now_usec();
    bool sending;
    do {
        sending = now_usec() - start < node->options->seconds * 1e6;
        for (; sending && pipeline.sent - pipeline.answered < PIPELINE_DEPTH; pipeline.sent++)
            if (procd_send(client, request_new(family), NATIVE_TIMEOUT_MS, pipeline_on_reply,
                           &pipeline) < 0)
                fail("cannot queue a call");
        if (pipeline.answered < pipeline.sent)
            procd_client_wait(client, -1);
    } while (sending || pipeline.answered < pipeline.sent);
    value_print(name, 1e6 * (double)pipeline.answered / (now_usec() - start));
}

static int lines_count(int fd)
{
    char text[65536];
    int lines = 0;
    for (int length; (length = must(read(fd, text, sizeof(text)), "read")) > 0;)
        for (int i = 0; i < length; i++)
            lines += text[i] == '\n';
    return lines;
}

static void list_latency(const struct node *node, const char *command)
{
    const char *procctl = node->options->procctl;
    struct samples *waits = samples_new();
    double start = now_usec();
    for (int count = 0; node_wants_sample(node, start, count, LISTS_MOST); count++) {
        int output[2];
        must(pipe2(output, O_CLOEXEC), "pipe");
        double began = now_usec();
        pid_t pid = helper_fork();
        if (pid == 0) {
            must(dup2(output[1], STDOUT_FILENO), "dup2");
            must(execl(procctl, procctl, "--socket", node->socket_path, command, NULL), procctl);
        }
        close(output[1]);
        int lines = lines_count(output[0]);
        helper_wait(pid);
        samples_add(waits, now_usec() - began);
        close(output[0]);
        if (lines < node->options->slots)
            fail("procctl listed %d lines for %d families", lines, node->options->slots);
    }
    samples_finish(waits, command);
}

void measure_native(struct node *node)
{
    struct job job = job_start(node, SMALL_FAMILY, NULL);
    procd_client *client = native_client_new(node);
    const procd_reply *found = native_call(client, procd_request_lookup_root(job.root));
    echo_latency(node);
    call_latency(node, client, 0, "ping");
    call_latency(node, client, found->id, "native_usage");
    call_rate(node, client, 0, "ping_rate");
    call_rate(node, client, found->id, "native_usage_rate");
    procd_reply_unref(found);
    procd_client_free(client);
    job_end(node, &job, NULL);
    list_latency(node, "list");
}

void measure_jobs(struct node *node)
{
    list_latency(node, "jobs");
}
