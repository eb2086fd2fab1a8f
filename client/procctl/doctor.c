/*
 * procctl doctor. The daemon reports on its own features; procctl adds findings about the node.
 * Both are gathered as JSON, from which the text is written.
 */
#include <inttypes.h>
#include <limits.h>
#include <string.h>

#include "commands.h"
#include "describe.h"
#include "family.h"
#include "format.h"
#include "listings.h"
#include "procd/base/value.h"
#include "text.h"

#define DETAIL_INDENT 23
/* More findings of one kind than this are only counted in the text. */
#define MOST_PRINTED 10
/* An observer turns these off whatever its settings say. */
#define UNUSED_BY_OBSERVER "marks state history cgroup instructions"

static void check_add(json_t *checks, const char *name, const char *state, const char *detail,
                      const char *advice)
{
    json_push(checks, json_pack("{ss ss ss ss?}", "name", name, "state", state, "detail", detail,
                                "advice", advice));
}

static const char *family_name(const procd_reply *families, int64_t id)
{
    const procd_family *family = family_in_list(families, id);

    return family ? family->name : "a family that has finished";
}

static void find_hung_processes(json_t *findings, const procd_reply *families,
                                const procd_reply *processes, bool stuck)
{
    for (size_t i = 0; i < processes->n_processes; i++) {
        const procd_process *process = processes->processes[i];

        if ((stuck ? process->stuck_usec : process->lingering_usec) < 0)
            continue;
        AUTO_FREE char *description = process_describe(process);
        AUTO_FREE char *detail =
            string_printf("%s in %s (id:%" PRId64 ")", description,
                          family_name(families, process->family_id), process->family_id);
        check_add(findings, stuck ? "stuck" : "lingering", "failing", detail,
                  stuck ? "Look for a hung file system or device in dmesg. Meanwhile ps may hang; "
                          "procctl does not."
                        : "A process cannot die while it waits in the kernel; look in dmesg. "
                          "procd keeps trying, and delays nobody.");
    }
}

static bool may_own_starter(const procd_reply *processes, int64_t pid)
{
    for (size_t i = 0; i < processes->n_processes; i++) {
        const char *command = processes->processes[i]->command;

        if (processes->processes[i]->pid == pid)
            return strncmp(command, "condor_start", 12) == 0 || !strcmp(command, "condor_schedd");
    }
    return false;
}

/* Only those who see the master see a starter's parent. */
static void find_lone_starters(json_t *findings, const procd_reply *families,
                               const procd_reply *processes)
{
    if (families->n_families == 0 || strcmp(families->families[0]->origin, "master") != 0)
        return;
    for (size_t i = 0; i < processes->n_processes; i++) {
        const procd_process *process = processes->processes[i];

        if (strcmp(process->command, "condor_starter") != 0 || process->parent_pid < 0 ||
            may_own_starter(processes, process->parent_pid))
            continue;
        AUTO_FREE char *detail =
            string_printf("the starter with pid %" PRId64 " has no startd", process->pid);
        check_add(findings, "starters", "failing", detail,
                  "Its job runs on unaccounted. StartLog says why the startd ended.");
    }
}

static void find_orphans(json_t *findings, const procd_reply *families)
{
    for (size_t i = 0; i < families->n_families; i++) {
        const procd_family *family = families->families[i];
        int64_t count = family->usage->processes;

        if (!family->orphaned)
            continue;
        AUTO_FREE char *detail =
            string_printf("%s (id:%" PRId64 ", %" PRId64 " %s) was left by an earlier master",
                          family->name, family->id, count, plural(count, "process", "processes"));
        check_add(findings, "orphaned", "failing", detail,
                  "See them with 'procctl list --orphaned'; end them with "
                  "'procctl kill --orphaned'.");
    }
}

static void find_count(json_t *findings, const char *name, int64_t count, const char *what,
                       const char *advice)
{
    AUTO_FREE char *detail = string_printf("%s since the start: %" PRId64, what, count);

    if (count > 0)
        check_add(findings, name, "note", detail, advice);
}

static void find_counts(json_t *findings, const procd_status *status)
{
    find_count(findings, "restarts", status->restarts, "restarts after a crash or a hang",
               "No request was lost. The daemon's log says what happened.");
    find_count(findings, "lost events", status->events_lost, "events that the kernel dropped",
               "Scans have repaired membership. If it recurs, raise event_buffer.");
    find_count(findings, "refusals", status->connections_refused, "connections refused",
               "Look for a client that leaks them, or raise connections_per_user or the daemon's "
               "limit on open files.");
    find_count(findings, "bad requests", status->bad_requests, "requests not understood",
               "The daemon's log says more. Under HTCondor, check the setting dialect.");
    find_count(findings, "log", status->log_lines_dropped, "log lines that could not be written",
               "Check that the log's folder exists, and that its disk is neither full nor hung.");
    find_count(findings, "log repeats", status->log_lines_suppressed,
               "repeated warnings that the rate limit left out",
               "The daemon's log has the first few of each kind.");
}

/* The daemon counts for all users; others than root see only their own processes. */
static void find_unseen(json_t *findings, const procd_status *status)
{
    if (json_array_size(findings) == 0 &&
        status->stuck_processes + status->lingering_families + status->orphaned_families > 0)
        check_add(findings, "others", "note",
                  "processes that you cannot see are stuck, lingering or orphaned",
                  "Root sees those of every family.");
}

static size_t count_failing(const json_t *checks)
{
    size_t count = 0, i;
    json_t *check;

    json_array_foreach (checks, i, check)
        count += strcmp(string_member(check, "state"), "failing") == 0;
    return count;
}

static void print_indented(const char *text, bool is_new_line)
{
    size_t width = output_width();

    printf("%*s", is_new_line ? DETAIL_INDENT : 0, "");
    text_print_wrapped(stdout, text, DETAIL_INDENT, width ? (int)width : INT_MAX);
}

static void print_check(const json_t *check)
{
    const char *state = string_member(check, "state");
    AUTO_FREE char *start =
        string_printf("%-7s %-*s ", state, DETAIL_INDENT - 9, string_member(check, "name"));
    AUTO_FREE char *escaped = text_escape(start);
    enum emphasis emphasis = strcmp(state, "ok") == 0 ? EMPHASIS_NONE : EMPHASIS_WARNING;

    output_print(escaped, strcmp(state, "failing") == 0 ? EMPHASIS_ALARM : emphasis);
    print_indented(string_member(check, "detail"), false);
}

/* Checks of one name follow each other, and share their advice. */
static void print_checks(const json_t *checks)
{
    size_t i, of_name = 0;
    json_t *check;

    if (json_array_size(checks) > 0)
        putchar('\n');
    json_array_foreach (checks, i, check) {
        const char *next = string_member(json_array_get(checks, i + 1), "name");

        if (++of_name <= MOST_PRINTED)
            print_check(check);
        if (next && strcmp(next, string_member(check, "name")) == 0)
            continue;
        if (of_name > MOST_PRINTED)
            printf("%*sand %zu more\n", DETAIL_INDENT, "", of_name - MOST_PRINTED);
        if (string_member(check, "advice")) {
            AUTO_FREE char *advice = string_printf("-> %s", string_member(check, "advice"));

            print_indented(advice, true);
        }
        of_name = 0;
    }
}

static void print_daemon(const procd_status *status)
{
    AUTO_FREE char *version = text_escape(status->version);
    AUTO_FREE char *socket = text_escape(status->socket);

    printf("procd %s, pid %" PRId64 ", up %s, ", version, status->pid,
           format_duration(status->uptime_usec).text);
    if (status->master_pid > 0)
        printf("%s HTCondor (master %" PRId64 ")\n", status->address ? "serving" : "observing",
               status->master_pid);
    else
        puts(status->address ? "serving HTCondor" : "standalone");
    printf("Socket: %s\n", socket);
    printf("Tracks %" PRId64 " %s in %" PRId64 " %s; the best tracking here: %s\n",
           status->processes, plural(status->processes, "process", "processes"), status->families,
           plural(status->families, "family", "families"), status->tracking);
}

static void print_report(const procd_status *status, const json_t *features, const json_t *findings,
                         size_t failing)
{
    print_daemon(status);
    print_checks(features);
    print_checks(findings);
    if (failing == 0)
        puts("\nNothing needs attention.");
    else
        printf("\n%zu %s attention.\n", failing,
               plural((int64_t)failing, "thing needs", "things need"));
}

static int gather_findings(struct connection *connection, const procd_status *daemon,
                           json_t *findings)
{
    AUTO_REPLY const procd_reply *families = NULL;
    AUTO_REPLY const procd_reply *processes = NULL;
    int status = connection_call(connection, procd_request_list(PROCD_ALL_FAMILIES), &families);

    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_list_processes(PROCD_ALL_FAMILIES),
                                 &processes);
    if (status != STATUS_OK)
        return status;
    find_hung_processes(findings, families, processes, true);
    find_hung_processes(findings, families, processes, false);
    find_orphans(findings, families);
    find_lone_starters(findings, families, processes);
    if (strcmp(daemon->mode, "observer") == 0)
        check_add(findings, "observer", "failing",
                  "condor_procd controls the jobs, and one that daemonizes can escape it",
                  "'procctl compare' shows what it has lost, and 'procctl switch' replaces it.");
    find_unseen(findings, daemon);
    find_counts(findings, daemon);
    return STATUS_OK;
}

int command_doctor(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    json_auto_t *features = must(json_array());
    json_auto_t *findings = must(json_array());
    int status = connection_call(connection, procd_request_get_status(), &reply);

    if (status != STATUS_OK ||
        (status = gather_findings(connection, reply->status, findings)) != STATUS_OK)
        return status;
    for (size_t i = 0; i < reply->status->n_features; i++) {
        const procd_feature *feature = reply->status->features[i];

        if (strcmp(reply->status->mode, "observer") != 0 ||
            !value_is_among(feature->name, UNUSED_BY_OBSERVER))
            check_add(features, feature->name, feature->state, feature->detail, feature->advice);
    }

    size_t failing = count_failing(features) + count_failing(findings);
    if (GIVEN(options, JSON)) {
        json_t *report = row_to_json(&(struct row){&status_listing, .item = reply->status}, NULL);

        json_put(report, "healthy", json_boolean(failing == 0));
        json_put(report, "features", json_incref(features));
        json_put(report, "findings", json_incref(findings));
        json_print(stdout, report);
    } else {
        print_report(reply->status, features, findings, failing);
    }
    return failing == 0 ? STATUS_OK : STATUS_FAILED;
}
