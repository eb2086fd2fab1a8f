/* What cgroups cost a job and its bystanders. All lie beneath the folders given as cgroup=. */
#include "bench.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CYCLES_MOST = 200,
    PLACINGS_MOST = 10,
    SMALL_FAMILY = 3,
    /* A move is slow only after a quiet spell, which is how a node's jobs arrive. */
    QUIET_USEC = 50000,
    USUAL_USEC = 200000,
};

struct placing {
    struct job job;
    procd_client *client;
    int64_t id;
};

void cgroup_enter(const char *folder, pid_t pid)
{
    char path[PATH_MAX];
    path_format(path, "%s/cgroup.procs", folder);
    int fd = must(open(path, O_WRONLY | O_CLOEXEC), path);
    must(dprintf(fd, "%d\n", pid), path);
    close(fd);
}

static struct job lone_job_start(struct node *node)
{
    struct job job = job_fork(node, 1, -1, NULL, false);
    job_await_ready(&job);
    return job;
}

static procd_request *register_request_new(pid_t root, bool cgroup)
{
    procd_register_options options = {
        .size = sizeof(options),
        .flags = cgroup ? PROCD_REGISTER_NEED_CGROUP : PROCD_REGISTER_NO_CGROUP,
    };
    return procd_request_register(root, &options);
}

static void native_job_end(procd_client *client, struct job *job, int64_t id)
{
    procd_reply_unref(native_call(client, procd_request_kill(id)));
    job_await_dead(job);
    job_reap(job);
    procd_reply_unref(native_call(client, procd_request_unregister(id)));
}

static double native_cycle(struct node *node, procd_client *client, bool cgroup)
{
    sleep_usec(QUIET_USEC);
    double start = now_usec();
    struct job job = lone_job_start(node);
    const procd_reply *reply = native_call(client, register_request_new(job.root, cgroup));
    native_job_end(client, &job, reply->id);
    procd_reply_unref(reply);
    return now_usec() - start;
}

/* The same job with no daemon: mkdir, move and rmdir, in the first hierarchy alone. */
static double bare_cycle(struct node *node)
{
    char folder[PATH_MAX];
    path_format(folder, "%s/bare", node->options->cgroups[0]);
    sleep_usec(QUIET_USEC);
    double start = now_usec();
    struct job job = lone_job_start(node);
    must(mkdir(folder, 0755), folder);
    cgroup_enter(folder, job.root);
    must(kill(job.root, SIGKILL), "kill");
    job_reap(&job);
    must(rmdir(folder), folder);
    return now_usec() - start;
}

static void cycles_measure(struct node *node)
{
    struct samples *with = samples_new();
    struct samples *without = samples_new();
    struct samples *bare = samples_new();
    procd_client *client = native_client_new(node);
    double start = now_usec();
    for (int count = 0; node_wants_sample(node, start, count, CYCLES_MOST); count++) {
        samples_add(with, native_cycle(node, client, true));
        samples_add(without, native_cycle(node, client, false));
        samples_add(bare, bare_cycle(node));
    }
    procd_client_free(client);
    samples_finish(with, "cycle_cgroup");
    samples_finish(without, "cycle_plain");
    samples_finish(bare, "cycle_bare");
}

static void placing_on_reply(const procd_reply *reply, void *userdata)
{
    struct placing *placing = userdata;
    native_check(reply);
    placing->id = reply->id;
}

/* Each on a connection of its own, as from separate starters. */
static void placings_run(struct placing *placings, int count)
{
    for (int i = 0; i < count; i++) {
        if (procd_send(placings[i].client, register_request_new(placings[i].job.root, true),
                       NATIVE_TIMEOUT_MS, placing_on_reply, &placings[i]) < 0)
            fail("cannot queue a call");
        procd_client_wait(placings[i].client, 0);
    }
    for (int i = 0; i < count; i++)
        while (placings[i].id == 0)
            procd_client_wait(placings[i].client, -1);
}

static void placings_measure(struct node *node)
{
    int count = node->options->placed_families;
    struct placing *placings = array_new(count, sizeof(*placings));
    struct samples *whole = samples_new();
    struct job small = job_start(node, SMALL_FAMILY, NULL);

    struct prober prober = prober_start(node, small.root);
    prober_record(&prober, true);
    sleep_usec(USUAL_USEC + node->options->seconds * 1e5);
    prober_record(&prober, false);
    prober_finish(&prober, "beside_nothing");

    prober = prober_start(node, small.root);
    double start = now_usec();
    for (int round = 0; node_wants_sample(node, start, round, PLACINGS_MOST); round++) {
        for (int i = 0; i < count; i++) {
            placings[i] = (struct placing){lone_job_start(node), native_client_new(node), 0};
            procd_reply_unref(native_call(placings[i].client, procd_request_ping()));
        }
        sleep_usec(QUIET_USEC);
        prober_record(&prober, true);
        double began = now_usec();
        placings_run(placings, count);
        samples_add(whole, now_usec() - began);
        prober_record(&prober, false);
        for (int i = 0; i < count; i++) {
            native_job_end(placings[i].client, &placings[i].job, placings[i].id);
            procd_client_free(placings[i].client);
        }
    }
    prober_finish(&prober, "beside_placing");
    samples_finish(whole, "placing_whole");
    job_end(node, &small, NULL);
    free(placings);
}

void measure_cgroup(struct node *node)
{
    if (node->options->n_cgroups == 0)
        fail("the measurement cgroup needs cgroup=FOLDER");
    cycles_measure(node);
    placings_measure(node);
}
