/*
 * procctl run. The command never starts unless a daemon has taken its family and its limits. From
 * then on, a failure of the daemon affects neither the command nor its exit status.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"
#include "family.h"
#include "leftovers.h"
#include "listings.h"
#include "outcome.h"
#include "plot.h"
#include "series.h"

/* Not an exit status: this daemon will not do, and the command has not run. */
#define REFUSED (-1)
/* A spawn's deadline covers exec too, which a cold network file system makes slow. */
#define LEAST_SPAWN_MSEC 120000
/* A signal waits this long for a command that it can be passed on to. */
#define SIGNAL_DELAY_USEC USEC_PER_SEC
#define SIGNAL_CHECK_MSEC 100

enum {
    FILE_REPORT,
    FILE_SERIES,
    FILE_PLOT,
    N_FILES,
};

struct run {
    struct connection *connection;
    const struct options *options;
    struct child child;
    struct private_daemon daemon;
    struct outcome outcome;
    json_t *name;
    char *marker; /* NAME=value, in the command's environment */
    FILE *files[N_FILES];
    int64_t id;
    bool has_cgroup;
    const procd_reply *refusal; /* of the daemon that was found */
    char *refuser;
    const procd_reply *final, *unregistered;
};

static void run_deinit(struct run *run)
{
    private_daemon_stop(&run->daemon);
    procd_reply_unref(run->refusal);
    procd_reply_unref(run->final);
    procd_reply_unref(run->unregistered);
    json_decref(run->name);
    free(run->refuser);
    free(run->marker);
    for (int i = 0; i < N_FILES; i++)
        if (run->files[i])
            fclose(run->files[i]);
}

static json_t *family_name(const struct options *options)
{
    const char *command = options->operands[0], *base = basename(command);
    AUTO_FREE char *name = must(strndup(*base ? base : "run", MAX_NAME_BYTES));

    return json_from_bytes(options->name ? options->name : name);
}

/* A name of its own for each run, so that nested runs keep each other's markers. */
static char *marker_export(void)
{
    uint64_t nonce = (uint64_t)monotonic_usec();
    AUTO_FREE char *name = string_printf("PROCCTL_RUN_%d", (int)getpid());
    AUTO_FREE char *value = string_printf("%" PRIx64, nonce);

    must(setenv(name, value, 1) == 0 ? name : NULL);
    return string_printf("%s=%s", name, value);
}

static int complain_of_exec(const char *command, int error)
{
    if (error == ENOENT && !strchr(command, '/'))
        return FAIL(STATUS_COMMAND_NOT_FOUND, "cannot run '%s': command not found", command);
    return FAIL(error == ENOENT ? STATUS_COMMAND_NOT_FOUND : STATUS_CANNOT_EXECUTE,
                "cannot run '%s': %s", command, strerror(error));
}

static void keep_reply(const procd_reply *reply, void *slot)
{
    *(const procd_reply **)slot = procd_reply_ref(reply);
}

/* Returns 0 once there is a reply, or the signal that has ended the wait and the child. */
static int run_await_spawn(struct run *run, pid_t pid, const procd_reply *const *reply)
{
    int64_t no_signal_at = monotonic_usec();

    while (!*reply) {
        int pending = child_pending_signal(&run->child);

        if (!pending) {
            no_signal_at = monotonic_usec();
        } else if (monotonic_usec() - no_signal_at > SIGNAL_DELAY_USEC) {
            kill(pid, SIGKILL);
            /* The callback must run while its slot exists. */
            procd_client_free(run->connection->client);
            run->connection->client = NULL;
            return pending;
        }
        procd_client_wait(run->connection->client, SIGNAL_CHECK_MSEC);
    }
    return 0;
}

/* Returns STATUS_OK once the command runs, another status if it cannot, or REFUSED. */
static int run_spawn(struct run *run, const procd_reply **ret_reply)
{
    struct connection *connection = run->connection;
    procd_register_options family = options_for_register(run->options);
    procd_spawn_options spawn = {
        .size = sizeof(spawn),
        .argv = (const char *const *)run->options->operands,
        .family = &family,
        .setup = child_setup,
        .setup_data = &run->child,
    };

    int pending = child_pending_signal(&run->child);
    if (pending)
        return STATUS_SIGNALLED + pending;
    family.name = run->outcome.name;
    family.watcher_pid = getpid();
    family.flags |= PROCD_REGISTER_KILL_ON_WATCHER_DEATH;
    run->outcome.wall_usec = -monotonic_usec();

    int timeout_ms =
        connection->timeout_ms > LEAST_SPAWN_MSEC ? connection->timeout_ms : LEAST_SPAWN_MSEC;
    pid_t pid;
    int r = procd_spawn(connection->client, &spawn, timeout_ms, keep_reply, ret_reply, &pid);
    if (r < 0)
        return FAIL(STATUS_RUN_FAILED, "cannot start a process: %s", strerror(-r));
    pending = run_await_spawn(run, pid, ret_reply);
    if (pending)
        return STATUS_SIGNALLED + pending;

    const procd_reply *reply = *ret_reply;
    r = reply->error ? reply->error->code : 0;
    if (r == 0) {
        run->child.pid = (pid_t)reply->pid;
        run->id = reply->id;
        run->has_cgroup = strcmp(reply->tracking, "cgroup") == 0;
        return STATUS_OK;
    }

    if (r == -ETIMEDOUT && reply->id > 0) /* It may hang in exec, so do not wait for it. */
        return FAIL(STATUS_RUN_FAILED, "cannot run '%s': %s", spawn.argv[0], reply->error->message);
    waitpid((pid_t)reply->pid, NULL, 0);
    if (reply->id <= 0)
        return REFUSED;
    procd_call(connection->client, procd_request_unregister(reply->id), connection->timeout_ms,
               NULL);
    if (r == -ENOEXEC)
        return complain_of_exec(spawn.argv[0], reply->error->cause);
    return FAIL(STATUS_RUN_FAILED, "cannot run '%s': %s", spawn.argv[0], reply->error->message);
}

/* A refusal is routine, unless the user named the daemon or it hangs or is at a limit. */
static void mention_refusal(const struct run *run)
{
    int code = run->refusal->error->code;
    bool named = run->options->socket || getenv("PROCD_SOCKET");

    if (!GIVEN(run->options, QUIET) && !GIVEN(run->options, JSON) &&
        (named || code == -ETIMEDOUT || code == -EDQUOT))
        complain("using a private procd instead of %s: %s", run->refuser,
                 run->refusal->error->message);
}

static int run_start_privately(struct run *run)
{
    AUTO_REPLY const procd_reply *reply = NULL;

    if (private_daemon_start(&run->daemon, run->connection) != STATUS_OK)
        return STATUS_RUN_FAILED;
    run->outcome.private_daemon = true;

    int status = run_spawn(run, &reply);
    if (status == STATUS_OK && run->refusal)
        mention_refusal(run);
    if (status != REFUSED || !reply)
        return status;
    complain("not running '%s': %s", run->options->operands[0], reply->error->message);
    if (run->refusal && strcmp(run->refusal->error->message, reply->error->message) != 0)
        explain("That was a private procd. The one at %s: %s", run->refuser,
                run->refusal->error->message);
    if (reply->error->code == -EOPNOTSUPP && geteuid() != 0 &&
        !strstr(reply->error->message, "the setting") &&
        !(run->refusal && strstr(run->refusal->error->message, "the setting")))
        explain("For a cgroup of your own: systemd-run --user --scope -p Delegate=yes procctl run");
    return STATUS_RUN_FAILED;
}

static int run_start(struct run *run)
{
    struct connection *connection = run->connection;
    /* Asked before signals are blocked, so that Ctrl-C ends the wait for a daemon that hangs. */
    bool answers = connection_open(connection, true) == STATUS_OK &&
                   connection_try(connection, procd_request_ping(), &run->refusal) == 0;

    child_prepare(&run->child);
    if (answers) {
        procd_reply_unref(run->refusal);
        run->refusal = NULL;

        int status = run_spawn(run, &run->refusal);
        if (status != REFUSED)
            return status;
    }
    if (run->refusal)
        run->refuser = must(strdup(connection->path));
    return run_start_privately(run);
}

/* Without a cgroup, this finds daemonized children that were born unobserved. */
static void run_add_marker(struct run *run)
{
    const char *markers[] = {run->marker, NULL};
    struct connection *connection = run->connection;

    /* One iteration sends the request. Signals must not wait for its reply. */
    if (!run->has_cgroup &&
        procd_send(connection->client, procd_request_track_environment(run->id, markers),
                   connection->timeout_ms, NULL, NULL) == 0)
        procd_client_wait(connection->client, 0);
}

static int run_get(struct run *run)
{
    procd_reply_unref(run->final);
    return connection_retry(run->connection, procd_request_get, run->id, &run->final);
}

/* Returns STATUS_OK if the family is empty, and STATUS_TIMEOUT if processes linger. */
static int run_empty_family(struct run *run)
{
    AUTO_REPLY const procd_reply *killed = NULL;

    if (run_get(run) < 0)
        return FAIL(STATUS_FAILED, "lost track of %s: %s", run->outcome.name,
                    run->final->error->message);
    if (family_is(run->final->family, "empty"))
        return STATUS_OK;
    run->outcome.left_behind = run->final->family->usage->processes;
    if (connection_retry(run->connection, procd_request_kill, run->id, &killed) < 0)
        return FAIL(STATUS_FAILED, "cannot kill what %s left behind: %s", run->outcome.name,
                    killed->error->message);

    int status = family_wait(run->connection, run->id, 0);
    return run_get(run) < 0 ? STATUS_FAILED : status;
}

static void run_clean_up(struct run *run)
{
    struct outcome *outcome = &run->outcome;
    /* Nobody restarts a private daemon, so there is no use in waiting for one. */
    int status = outcome->private_daemon ? STATUS_OK : connection_await_restarts(run->connection);

    if (status == STATUS_OK)
        status = run_empty_family(run);
    if (run->final && run->final->family) {
        outcome->family = run->final->family;
        outcome->usage = outcome->family->usage;
    }
    /* A family that lingers stays registered, and so stays under its kill. */
    if (status == STATUS_OK && connection_retry(run->connection, procd_request_unregister, run->id,
                                                &run->unregistered) == 0)
        outcome->usage = run->unregistered->usage;

    private_daemon_stop(&run->daemon);
    child_reap(&run->child, &run->daemon);
    if (status != STATUS_TIMEOUT)
        outcome->survivors = leftovers_kill(&run->child, run->connection);
    else if (outcome->usage)
        outcome->survivors = outcome->usage->processes;
    if (run->child.killed_orphans + outcome->survivors > outcome->left_behind)
        outcome->left_behind = run->child.killed_orphans + outcome->survivors;
}

static const char *file_path(const struct options *options, int file)
{
    return (const char *[N_FILES]){options->report, options->series, options->plot}[file];
}

static int complain_of_file(const struct options *options, int file, int status)
{
    return FAIL(status, "cannot write the %s to %s: %s",
                ((const char *[N_FILES]){"report", "series", "plot"})[file],
                file_path(options, file), strerror(errno));
}

static FILE *open_file(const char *path)
{
    return strcmp(path, "-") == 0 ? fdopen(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), "w")
                                  : fopen(path, "we");
}

/* Closes the file. */
static bool write_file(FILE *stream, int file, const struct outcome *outcome)
{
    bool failed = file != FILE_REPORT && !family_series(outcome->family);

    errno = ENODATA;
    if (file == FILE_REPORT)
        json_print(stream, outcome_to_json(outcome));
    else if (!failed)
        (file == FILE_SERIES ? series_print_csv : plot_print)(stream, outcome->family);
    failed |= ferror(stream);
    return fclose(stream) == 0 && !failed;
}

static int run_report(struct run *run)
{
    const struct outcome *outcome = &run->outcome;
    int status = outcome->status;

    if (GIVEN(run->options, JSON)) {
        json_print_line(stderr, outcome_to_json(outcome));
    } else {
        if (!GIVEN(run->options, QUIET))
            outcome_print_summary(outcome);
        outcome_explain_oom(outcome);
    }
    for (int i = 0; i < N_FILES; i++) {
        if (run->files[i] && !write_file(run->files[i], i, outcome))
            status = complain_of_file(run->options, i, status ? status : STATUS_RUN_FAILED);
        run->files[i] = NULL;
    }
    return status;
}

int command_run(struct connection *connection, const struct options *options)
{
    CLEANUP(run_deinit) struct run run = {connection, options, .name = family_name(options)};
    struct child *child = &run.child;

    run.outcome = (struct outcome){options->operands, json_string_value(run.name), .child = child};
    for (int i = 0; i < N_FILES; i++)
        if (file_path(options, i) && !(run.files[i] = open_file(file_path(options, i))))
            return complain_of_file(options, i, STATUS_RUN_FAILED);
    if (GIVEN(options, TIMEOUT) && !GIVEN(options, TIME_LIMIT) && !GIVEN(options, JSON))
        complain(
            "--timeout limits only the wait for procd; to limit the command, use --time-limit");
    run.marker = marker_export();

    int status = run_start(&run);
    if (status != STATUS_OK)
        return status;
    run_add_marker(&run);
    child_wait(child, &run.daemon, options->time_limit_usec);
    run.outcome.wall_usec += monotonic_usec();
    run.outcome.status =
        child->exit_signal > 0 ? STATUS_SIGNALLED + child->exit_signal : child->exit_code;
    if (child->timed_out)
        run.outcome.status = STATUS_TIME_LIMIT;

    run_clean_up(&run);
    status = run_report(&run);
    child_share_interrupt(child);
    return status;
}
