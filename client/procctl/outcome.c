/* The summary on stderr, the explanation of an OOM kill, and the report. */
#include "outcome.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "describe.h"
#include "details.h"
#include "format.h"
#include "listings.h"
#include "series.h"

#define LEAST_STEPS_DRAWN 5
#define SUMMARY_WIDTH 80

static bool is_tracked_by(const struct outcome *outcome, const char *tracking)
{
    return outcome->family && strcmp(outcome->family->tracking, tracking) == 0;
}

/*
 * What procctl reaped is a second estimate of the same totals, and without a cgroup it may be the
 * better one: polling can miss a short command altogether.
 */
static procd_usage best_usage(const struct outcome *outcome)
{
    const struct child *child = outcome->child;
    procd_usage usage;

    if (outcome->usage) {
        usage = *outcome->usage;
    } else {
        memset(&usage, 0xff, sizeof(usage)); /* PROCD_UNKNOWN in every integer */
        usage.cpu_percent = PROCD_UNKNOWN;
    }
    if (is_tracked_by(outcome, "cgroup"))
        return usage;
    if (child->user_usec + child->system_usec > usage.cpu_user_usec + usage.cpu_system_usec) {
        usage.cpu_user_usec = child->user_usec;
        usage.cpu_system_usec = child->system_usec;
    }
    /* Its page faults alone cannot tell a large mapped file from memory. */
    int64_t peak =
        MIN(child->memory_peak_bytes, child->resident_peak_bytes - MAX(usage.mapped_peak_bytes, 0));
    if (!is_tracked_by(outcome, "events") && peak > usage.memory_peak_bytes)
        usage.memory_peak_bytes = peak;
    return usage;
}

void outcome_print_summary(const struct outcome *outcome)
{
    procd_usage usage = best_usage(outcome);
    AUTO_FREE char *end = exit_describe(outcome->child->exit_code, outcome->child->exit_signal);
    AUTO_FREE char *used = usage_describe(&usage);
    int64_t killed = outcome->left_behind - outcome->survivors;

    complain("%s %s after %s", outcome->name, end, format_duration(outcome->wall_usec).text);
    if (outcome->child->timed_out)
        explain("It had reached its time limit");
    explain("%s", used);
    if (series_length(family_series(outcome->family)) >= LEAST_STEPS_DRAWN)
        details_print_sparklines(stderr, family_series(outcome->family), 2, SUMMARY_WIDTH);
    if (usage.throttled_usec > 0)
        explain("Held back by its CPU limit for %s", format_duration(usage.throttled_usec).text);
    if (killed > 0)
        explain("Killed %" PRId64 " %s that it left behind", killed,
                plural(killed, "process", "processes"));
    if (outcome->survivors > 0)
        explain("Could not kill %" PRId64 " %s that it left behind", outcome->survivors,
                plural(outcome->survivors, "process", "processes"));
}

void outcome_explain_oom(const struct outcome *outcome)
{
    const procd_family *family = outcome->family;

    if (!family || (!family->last_oom && outcome->usage->oom_kills <= 0))
        return;

    procd_oom oom = {
        .limit_bytes = family->limits ? family->limits->memory_bytes : PROCD_UNKNOWN,
        .peak_bytes = outcome->usage->memory_peak_bytes,
    };
    if (family->last_oom)
        oom = *family->last_oom;
    /* Without process events, the daemon may not know the victim. */
    if (oom.pid <= 0 && outcome->child->exit_signal == SIGKILL) {
        oom.pid = outcome->child->pid;
        oom.command = basename(outcome->argv[0]);
    }

    AUTO_FREE char *description = oom_describe(&oom);
    complain("%s ran out of memory (OOM)", outcome->name);
    explain("T%s", description + 1);
    if (outcome->usage->oom_kills > 1)
        explain("It killed %" PRId64 " processes in all", outcome->usage->oom_kills);
}

json_t *outcome_to_json(const struct outcome *outcome)
{
    procd_usage usage = best_usage(outcome);
    procd_family family = outcome->family ? *outcome->family : (procd_family){0};
    struct row row =
        outcome->family ? family_row(&family) : (struct row){.listing = &family_listing};
    json_t *command = must(json_array());

    /* A daemon that polls does not learn these. */
    family.root_exit_code = outcome->child->exit_code;
    family.root_exit_signal = outcome->child->exit_signal;
    row.usage = &usage;
    json_t *report = row_to_json(&row, NULL);
    for (char *const *word = outcome->argv; *word; word++)
        json_push(command, json_from_bytes(*word));
    json_put(report, "name", json_from_bytes(outcome->name));
    json_put(report, "root_pid", json_integer(outcome->child->pid));
    json_put(report, "root_exit_code", json_from_known(outcome->child->exit_code));
    json_put(report, "root_exit_signal", json_from_known(outcome->child->exit_signal));
    json_put(report, "command", command);
    json_put(report, "series", series_to_json(outcome->family));
    json_put(report, "exit_status", json_integer(outcome->status));
    json_put(report, "wall_usec", json_integer(outcome->wall_usec));
    json_put(report, "left_behind", json_integer(outcome->left_behind));
    json_put(report, "survivors", json_integer(outcome->survivors));
    json_put(report, "timed_out", json_boolean(outcome->child->timed_out));
    json_put(report, "private_daemon", json_boolean(outcome->private_daemon));
    return report;
}
