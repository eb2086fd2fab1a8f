/* procctl switch: moves a running node from condor_procd to procd, or back.
 *
 * condor_procd is kept waiting between two requests, and killed there. We hold its FIFOs meanwhile,
 * so the daemons' next requests queue up for the procd that the master then starts. */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "commands.h"
#include "condor-config.h"
#include "handover.h"
#include "launch.h"
#include "observe.h"
#include "stock.h"
#include "text.h"

/* A child that has just been given its tracking gid gets this long to take it. */
#define SETTLE_MSEC 100
#define TAKE_OVER_USEC (30 * USEC_PER_SEC)
#define MASTER_WAIT_USEC USEC_PER_SEC

struct plan {
    struct condor condor;
    char *program, *config, *socket, *handover, *dialect;
    int timeout_ms;
};

static void plan_deinit(struct plan *plan)
{
    condor_deinit(&plan->condor);
    free(plan->program);
    free(plan->config);
    free(plan->socket);
    free(plan->handover);
    free(plan->dialect);
}

PRINTF_LIKE(1) static void say(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    AUTO_FREE char *text = string_vprintf(format, arguments);
    va_end(arguments);
    AUTO_FREE char *escaped = text_escape(text);
    puts(escaped);
    fflush(stdout);
}

/* The master would give up, and end every job, if the program did not start. */
static int try_program(struct plan *plan)
{
    AUTO_FREE char *socket = string_printf("%s.trial.sock", plan->condor.address);
    pid_t pid = 0;
    int status =
        launch_observer(plan->program, plan->condor.master, socket, plan->condor.environment, &pid);
    AUTO_REPLY const procd_reply *reply =
        status ? NULL : daemon_status_at(socket, plan->timeout_ms);

    if (reply && reply->status->dialect)
        plan->dialect = must(strdup(reply->status->dialect));
    if (pid > 0) {
        kill(pid, reply ? SIGTERM : SIGKILL);
        waitpid(pid, NULL, 0);
    }
    if (status == STATUS_OK && !plan->dialect)
        return FAIL(STATUS_FAILED, "%s does not work as a procd", plan->program);
    return status;
}

static int check(struct plan *plan)
{
    AUTO_FREE char *found = launch_find_program();
    AUTO_FREE char *restarts = condor_setting(&plan->condor, "RESTART_PROCD_ON_ERROR", true);
    AUTO_FREE char *current = condor_setting(&plan->condor, "PROCD", true);

    if (!current)
        return FAIL(STATUS_FAILED, "the master does not answer 'condor_config_val -master PROCD'");
    if (restarts && strchr("fFnN0", restarts[0]) && strncmp(restarts, "Not defined", 11) != 0)
        return FAIL(STATUS_FAILED, "set RESTART_PROCD_ON_ERROR = true first, or the master would "
                                   "end in place of starting procd");
    /* Only its folder is resolved, so that a link to the current release stays one. */
    char *slash = strrchr(found, '/');
    AUTO_FREE char *folder = slash ? (*slash = '\0', realpath(found, NULL)) : NULL;
    if (!folder)
        return FAIL(STATUS_FAILED, "cannot find procd beside procctl, or in " SBINDIR);
    plan->program = string_printf("%s/%s", folder, slash + 1);
    if (strpbrk(plan->program, "$\n\\"))
        return FAIL(STATUS_FAILED, "HTCondor would misread the path %s", plan->program);
    return try_program(plan);
}

/* The usage is asked for first, so that the daemons wait for nothing but the last dump. */
static int read_families(struct stock *stock)
{
    int status = stock_snapshot(stock);

    if (status || (status = stock_dump(stock, false)))
        return status;
    AUTO_FREE HandoverRecord *earlier = stock->records;
    size_t count = 0;
    stock->records = NULL;
    for (size_t i = 0; i < stock->n_records && !status; i++) {
        earlier[count] = earlier[i];
        if (earlier[count].kind == HANDOVER_FAMILY)
            status = stock_usage(stock, &earlier[count++]);
    }
    if (status || (status = stock_dump(stock, true)))
        return status;
    for (HandoverRecord *record = stock->records; record < stock->records + stock->n_records;
         record++)
        for (size_t i = 0; i < count && record->kind == HANDOVER_FAMILY; i++)
            if (earlier[i].pid == record->pid && earlier[i].watcher == record->watcher)
                *record = (HandoverRecord){HANDOVER_FAMILY,
                                           record->pid,
                                           record->parent,
                                           record->watcher,
                                           0,
                                           earlier[i].cpu_user,
                                           earlier[i].cpu_system,
                                           earlier[i].image_peak};
    return STATUS_OK;
}

/* A master that waits for a reply cannot start a procd. Half a reply makes it do so. */
static void wake_master(const struct condor *condor)
{
    AUTO_FREE char *pattern = string_printf("%s.%d.[0-9]*", condor->address, condor->master);
    glob_t found;

    if (glob(pattern, 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        int fd = open(found.gl_pathv[i], O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);

        if (fcntl(fd, F_GETPIPE_SZ) > 0 && write(fd, "", 1) < 0)
            complain("cannot wake the master: %s", strerror(errno));
        close(fd);
    }
    globfree(&found);
}

static int await_procd(const struct plan *plan)
{
    int64_t began = monotonic_usec(), wake_at = began + MASTER_WAIT_USEC;

    while (monotonic_usec() - began < TAKE_OVER_USEC) {
        AUTO_REPLY const procd_reply *reply = daemon_status_at(plan->socket, plan->timeout_ms);

        if (reply && reply->status->master_pid == plan->condor.master && reply->status->address) {
            say("procd (pid %lld) now serves HTCondor.", (long long)reply->status->pid);
            return STATUS_OK;
        }
        if (monotonic_usec() > wake_at && access(plan->handover, F_OK) == 0) {
            wake_master(&plan->condor);
            wake_at += MASTER_WAIT_USEC;
        }
        poll(NULL, 0, 5);
    }
    complain("the master has not started procd");
    explain("MasterLog says why. condor_procd has been stopped, and cannot take its jobs back.");
    return STATUS_TIMEOUT;
}

/* Up to the kill, all of this can be undone. */
static int stop_stock(const struct plan *plan, struct stock *stock)
{
    AUTO_CONDOR struct condor now = {0};
    int status = config_check(&plan->condor, plan->program);

    if (status || (status = config_reload(&plan->condor)) ||
        (status = stock_open(stock, plan->condor.address, plan->dialect)) ||
        (status = condor_find(&now, plan->socket, false)) || (status = read_families(stock)))
        return status;
    handover_add_observed(stock, plan->socket, plan->timeout_ms);
    if ((status = handover_write(stock, plan->condor.master, plan->handover)) != STATUS_OK)
        return status;
    poll(NULL, 0, SETTLE_MSEC);
    observer_stop(plan->socket, plan->timeout_ms);
    if (now.procd != plan->condor.procd || kill(now.procd, SIGKILL) < 0)
        return FAIL(STATUS_FAILED, "cannot stop condor_procd (pid %d)", plan->condor.procd);
    return STATUS_OK;
}

/* After --back, or if the setting has been lost, the master's next procd would be condor_procd. */
static int keep_procd(struct plan *plan, bool is_dry)
{
    say("This HTCondor uses procd already.");
    if (!config_names(&plan->condor, NULL))
        return STATUS_OK;
    int status = check(plan);
    if (status)
        return status;
    say("%s PROCD = %s in %s again.", is_dry ? "Would set" : "Setting", plan->program,
        plan->config);
    if ((status = config_may_add(&plan->condor, plan->config)) || is_dry ||
        (status = config_add(plan->config, plan->program)))
        return status;
    if ((status = config_check(&plan->condor, plan->program)) == STATUS_OK)
        return config_reload(&plan->condor);

    AUTO_FREE char *removed = NULL;
    if (config_remove(plan->config, &removed) == STATUS_OK)
        explain("The node is as it was.");
    return status;
}

static int switch_over(struct plan *plan, bool is_dry)
{
    AUTO_STOCK struct stock stock = {0};
    AUTO_FREE char *removed = NULL;

    if (!plan->condor.is_stock)
        return keep_procd(plan, is_dry);
    int status = check(plan);
    if (status)
        return status;
    bool is_set = config_names(&plan->condor, plan->program);
    if (!is_set && (status = config_may_add(&plan->condor, plan->config)))
        return status;
    if (is_set)
        say("%s PROCD = %s,", is_dry ? "Would keep" : "Keeping", plan->program);
    else
        say("%s PROCD = %s in %s,", is_dry ? "Would set" : "Setting", plan->program, plan->config);
    say("%s the master (pid %d), and %s the jobs of condor_procd (pid %d).",
        is_dry ? "reconfigure" : "reconfiguring", plan->condor.master,
        is_dry ? "take over" : "taking over", plan->condor.procd);
    if (is_dry || (!is_set && (status = config_add(plan->config, plan->program))))
        return status;
    if ((status = stop_stock(plan, &stock)) == STATUS_OK)
        return await_procd(plan);

    stock_close(&stock);
    unlink(plan->handover);
    if (is_set ||
        (config_remove(plan->config, &removed) == STATUS_OK && !config_reload(&plan->condor)))
        explain("The node is as it was.");
    return status;
}

/* Only the tool tells the startd to let its jobs end, and not if it cannot find the startd or is
 * given -master. The master's own signal would evict them. */
static int restart_peacefully(const struct condor *condor)
{
    AUTO_FREE char *daemons = condor_setting(condor, "DAEMON_LIST", true);
    AUTO_FREE char *answer = condor_run(condor, "condor_config_val", "-startd", "PROCD", NULL);

    if (!answer && (!daemons || strcasestr(daemons, "STARTD")))
        return FAIL(STATUS_FAILED, "the startd does not answer, so it cannot be told to drain");
    AUTO_FREE char *output = condor_run(condor, "condor_restart", "-peaceful", NULL);
    return output ? STATUS_OK : FAIL(STATUS_FAILED, "'condor_restart -peaceful' has failed");
}

static int switch_back(struct plan *plan, bool is_dry)
{
    if (plan->condor.is_stock) {
        say("This HTCondor uses condor_procd already.");
        return STATUS_OK;
    }
    int status = config_may_remove(&plan->condor, plan->config);
    if (status)
        return status;
    say("%s PROCD out of %s, and %s HTCondor once its jobs have ended.",
        is_dry ? "Would take" : "Taking", plan->config, is_dry ? "restart" : "restarting");
    if (is_dry || (status = config_remove(plan->config, &plan->program)))
        return status;

    status = config_check(&plan->condor, NULL);
    if (status == STATUS_OK && restart_peacefully(&plan->condor) == STATUS_OK) {
        say("No new job starts until then. procd serves those that are running.");
        return STATUS_OK;
    }
    if (!plan->program || config_add(plan->config, plan->program) == STATUS_OK)
        explain("The node is as it was.");
    return STATUS_FAILED;
}

int command_switch(struct connection *connection, const struct options *options)
{
    CLEANUP(plan_deinit) struct plan plan = {.timeout_ms = options->timeout_ms};
    int status = condor_find(&plan.condor, connection->path, false);

    if (status != STATUS_OK)
        return status;
    plan.socket = condor_socket(&plan.condor);
    plan.handover = string_printf("%s" HANDOVER_SUFFIX, plan.condor.address);
    plan.config = config_choose_file(&plan.condor);
    if (!plan.config)
        return STATUS_FAILED;
    /* An interruption must not leave it half done. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGQUIT, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    return (GIVEN(options, BACK) ? switch_back : switch_over)(&plan, GIVEN(options, DRY_RUN));
}
