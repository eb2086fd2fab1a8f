/*
 * A batch starter in one poll loop: it runs a command many times, in up to 1,024 slots at once,
 * kills what each job leaves behind, and prints what each used. It never waits for procd.
 *
 *   cc starter.c $(pkg-config --cflags --libs libprocd) -o starter
 *   ./starter [-s SLOTS] [-j JOBS] [-t TIMEOUT_MS] COMMAND [ARGUMENT...]
 */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <procd/procd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define SLOTS_MAX 1024
/* Each child that waits for its registration takes one descriptor. */
#define STARTING_MAX 128

enum state {
    FREE,
    STARTING, /* until procd_spawn() calls back */
    RUNNING,  /* until the root has been reaped */
    DRAINING, /* killed; until no process is left */
    ENDING,   /* until it has been unregistered */
    N_STATES,
};

struct slot {
    enum state state;
    int job;
    int64_t family;
    pid_t pid; /* 0 once reaped */
    int status;
};

static struct slot slots[SLOTS_MAX];
static int in_state[N_STATES];
static int n_slots = SLOTS_MAX;
static int n_jobs;
static int timeout_ms = 10000;
static int started;
static int failed;
static const char *const *command;
static procd_client *client;

static void check(int result, const char *what)
{
    if (result < 0) {
        (void)fprintf(stderr, "starter: %s: %s\n", what, strerror(-result));
        exit(EXIT_FAILURE);
    }
}

static void slot_enter(struct slot *slot, enum state state)
{
    in_state[slot->state]--;
    in_state[state]++;
    slot->state = state;
}

static void slot_send(struct slot *slot, procd_request *request, procd_callback *callback)
{
    check(procd_send(client, request, timeout_ms, callback, slot), "procd_send");
}

static void slot_fail(struct slot *slot, const procd_error *error)
{
    printf("job %d failed: %s\n", slot->job, error->message);
    failed++;
    slot_enter(slot, FREE);
}

static void on_unregistered(const procd_reply *reply, void *userdata)
{
    struct slot *slot = userdata;
    const procd_usage *usage = reply->usage;

    if (reply->error) {
        slot_fail(slot, reply->error);
        return;
    }
    printf("job %d ended: status %d, %" PRId64 " ms of CPU, %" PRId64 " KiB at most\n", slot->job,
           WIFEXITED(slot->status) ? WEXITSTATUS(slot->status) : 128 + WTERMSIG(slot->status),
           (usage->cpu_user_usec + usage->cpu_system_usec) / 1000, usage->memory_peak_bytes / 1024);
    slot_enter(slot, FREE);
}

static void on_drain_checked(const procd_reply *reply, void *userdata)
{
    struct slot *slot = userdata;

    if (slot->state == DRAINING && (reply->error || reply->usage->processes == 0)) {
        slot_enter(slot, ENDING);
        slot_send(slot, procd_request_unregister(slot->family), on_unregistered);
    }
}

static void slot_check_drained(struct slot *slot)
{
    slot_send(slot, procd_request_get_usage(slot->family), on_drain_checked);
}

static void on_killed(const procd_reply *reply, void *userdata)
{
    struct slot *slot = userdata;

    if (reply->error) {
        slot_fail(slot, reply->error);
        return;
    }
    /* The family may have been empty already, in which case no event will come. */
    slot_enter(slot, DRAINING);
    slot_check_drained(slot);
}

static void slot_kill_if_reaped(struct slot *slot)
{
    if (slot->state == RUNNING && slot->pid == 0)
        slot_send(slot, procd_request_kill(slot->family), on_killed);
}

static void on_spawned(const procd_reply *reply, void *userdata)
{
    struct slot *slot = userdata;

    if (reply->error) {
        if (reply->id != PROCD_UNKNOWN)
            slot_send(slot, procd_request_unregister(reply->id), NULL);
        slot_fail(slot, reply->error);
        return;
    }
    slot->family = reply->id;
    slot_enter(slot, RUNNING);
    slot_kill_if_reaped(slot);
}

static void slot_start(struct slot *slot)
{
    char name[32];
    procd_register_options family = {
        .size = sizeof(family),
        .name = name,
        .watcher_pid = getpid(),
        .flags = PROCD_REGISTER_KILL_ON_WATCHER_DEATH,
    };
    procd_spawn_options options = {.size = sizeof(options), .argv = command, .family = &family};

    (void)snprintf(name, sizeof(name), "slot%td", slot - slots + 1);
    slot->job = ++started;
    slot_enter(slot, STARTING);
    check(procd_spawn(client, &options, timeout_ms, on_spawned, slot, &slot->pid), "procd_spawn");
}

static void on_event(const procd_reply *reply, void *userdata)
{
    const procd_event *event = reply->event;

    (void)userdata;
    if (reply->error) {
        (void)fprintf(stderr, "starter: %s\n", reply->error->message);
        exit(EXIT_FAILURE);
    }

    /* After either of these, any family may have emptied unseen. */
    bool missed = event->type == PROCD_EVENT_SYNCED || event->type == PROCD_EVENT_LOST;
    if (!missed && event->type != PROCD_EVENT_EMPTY)
        return;
    for (struct slot *slot = slots; slot < slots + n_slots; slot++)
        if (slot->state == DRAINING && (missed || slot->family == event->family_id))
            slot_check_drained(slot);
}

static void reap_children(int signal_fd)
{
    struct signalfd_siginfo info;
    int status;
    pid_t pid;

    if (read(signal_fd, &info, sizeof(info)) < 0)
        return;
    while ((pid = waitpid(-1, &status, WNOHANG)) > 0)
        for (struct slot *slot = slots; slot < slots + n_slots; slot++)
            if (slot->pid == pid) {
                slot->pid = 0;
                slot->status = status;
                slot_kill_if_reaped(slot);
            }
}

static void show_progress(int timer_fd)
{
    uint64_t ticks;

    if (read(timer_fd, &ticks, sizeof(ticks)) > 0)
        printf("slots: %d starting, %d running, %d ending\n", in_state[STARTING], in_state[RUNNING],
               in_state[DRAINING] + in_state[ENDING]);
}

static void run(int signal_fd, int timer_fd)
{
    struct pollfd fds[] = {
        {.fd = procd_client_fd(client), .events = POLLIN},
        {.fd = signal_fd, .events = POLLIN},
        {.fd = timer_fd, .events = POLLIN},
    };

    in_state[FREE] = n_slots;
    while (started < n_jobs || in_state[FREE] < n_slots) {
        for (struct slot *slot = slots; slot < slots + n_slots; slot++)
            if (slot->state == FREE && started < n_jobs && in_state[STARTING] < STARTING_MAX)
                slot_start(slot);

        if (poll(fds, 3, procd_client_timeout(client)) < 0 && errno != EINTR)
            check(-errno, "poll");
        if (fds[1].revents)
            reap_children(signal_fd);
        if (fds[2].revents)
            show_progress(timer_fd);
        check(procd_client_process(client), "procd_client_process");
    }
}

static _Noreturn void usage(void)
{
    (void)fputs("usage: starter [-s SLOTS (1 to 1024)] [-j JOBS] [-t TIMEOUT_MS] COMMAND...\n",
                stderr);
    exit(2);
}

static int parse_count(const char *text, int maximum)
{
    char *end;
    long value = strtol(text, &end, 10);

    if (*end || value < 1 || value > maximum)
        usage();
    return (int)value;
}

static void parse_arguments(int argc, char **argv)
{
    for (int option; (option = getopt(argc, argv, "+s:j:t:")) != -1;)
        if (option == 's')
            n_slots = parse_count(optarg, SLOTS_MAX);
        else if (option == 'j')
            n_jobs = parse_count(optarg, INT32_MAX);
        else if (option == 't')
            timeout_ms = parse_count(optarg, INT32_MAX);
        else
            usage();
    if (optind == argc)
        usage();
    if (n_jobs == 0)
        n_jobs = n_slots;
    command = (const char *const *)argv + optind;
}

int main(int argc, char **argv)
{
    const struct itimerspec each_second = {{.tv_sec = 1}, {.tv_sec = 1}};
    sigset_t child_ended;

    parse_arguments(argc, argv);
    (void)setvbuf(stdout, NULL, _IOLBF, 0);

    sigemptyset(&child_ended);
    sigaddset(&child_ended, SIGCHLD);
    sigprocmask(SIG_BLOCK, &child_ended, NULL);
    int signal_fd = signalfd(-1, &child_ended, SFD_NONBLOCK | SFD_CLOEXEC);
    int timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (signal_fd < 0 || timer_fd < 0 || timerfd_settime(timer_fd, 0, &each_second, NULL) < 0)
        check(-errno, "cannot set up the loop");

    check(procd_client_new(NULL, 0, &client), "procd_client_new");
    check(procd_watch_new(client, PROCD_ALL_FAMILIES, 0, on_event, NULL, NULL), "procd_watch_new");
    run(signal_fd, timer_fd);
    procd_client_free(client);

    printf("%d jobs, %d failed\n", n_jobs, failed);
    return failed > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
