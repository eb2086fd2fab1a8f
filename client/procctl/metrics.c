/*
 * procctl metrics. The metrics are gathered as JSON, which --json prints as it is, and from which
 * Prometheus's text format is written.
 */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "listings.h"
#include "text.h"
#include "totals.h"

/* Adds a metric, and returns the array for its samples. */
static json_t *metric_add(json_t *metrics, const char *name, const char *type, const char *help)
{
    json_t *samples = must(json_array());

    json_push(metrics, json_pack("{ss ss ss so}", "name", name, "type", type, "help", help,
                                 "samples", samples));
    return samples;
}

/* Takes over the labels and the value. */
static void sample_add(json_t *samples, const char *name, json_t *labels, json_t *value)
{
    json_push(samples, json_pack("{ss so so}", "name", name, "labels", labels, "value", value));
}

static json_t *seconds(int64_t usec)
{
    return json_real((double)usec / USEC_PER_SEC);
}

static json_t *sample_value(const struct column *column, const struct value *value)
{
    if (column->type == VALUE_DURATION || column->type == VALUE_TIME)
        return seconds(value->number);
    return column->type == VALUE_CORES ? json_real(value->real) : json_integer(value->number);
}

/* labels has an object for each row. */
static void add_column(json_t *metrics, const char *name, const struct column *column,
                       const struct row *rows, const json_t *labels)
{
    AUTO_FREE char *help =
        string_printf("%c%s.", toupper((unsigned char)*column->help), column->help + 1);
    const char *type = strcmp(strrchr(name, '_'), "_total") == 0 ? "counter" : "gauge";
    json_t *samples = NULL;

    for (size_t i = 0; i < json_array_size(labels); i++) {
        struct value value;

        row_value(&rows[i], column, &value);
        if (!value.known)
            continue;
        if (!samples)
            samples = metric_add(metrics, name, type, help);
        sample_add(samples, name, json_incref(json_array_get(labels, i)),
                   sample_value(column, &value));
    }
}

/* One metric for each column that names one. */
static void add_columns(json_t *metrics, const char *prefix, const struct row *rows,
                        const json_t *labels)
{
    const struct column *column;

    for (size_t i = 0; json_array_size(labels) && (column = listing_column(rows->listing, i));
         i++) {
        AUTO_FREE char *name =
            column->metric ? string_printf("%s%s", prefix, column->metric) : NULL;

        if (name)
            add_column(metrics, name, column, rows, labels);
    }
}

static void add_latency(json_t *samples, const procd_latency *latency)
{
    static const char bucket[] = "procd_request_duration_seconds_bucket";
    const char *protocol = latency->protocol;
    int64_t so_far = 0;

    for (size_t i = 0; i < latency->n_bounds_usec && i < latency->n_counts; i++) {
        AUTO_FREE char *bound = string_printf("%g", (double)latency->bounds_usec[i] / USEC_PER_SEC);

        so_far += latency->counts[i];
        sample_add(samples, bucket, json_pack("{ss ss}", "protocol", protocol, "le", bound),
                   json_integer(so_far));
    }
    sample_add(samples, bucket, json_pack("{ss ss}", "protocol", protocol, "le", "+Inf"),
               json_integer(latency->count));
    sample_add(samples, "procd_request_duration_seconds_sum",
               json_pack("{ss}", "protocol", protocol), seconds(latency->sum_usec));
    sample_add(samples, "procd_request_duration_seconds_count",
               json_pack("{ss}", "protocol", protocol), json_integer(latency->count));
}

static void add_daemon(json_t *metrics, const procd_status *status)
{
    json_auto_t *no_labels = must(json_pack("[{}]"));
    json_t *samples = metric_add(metrics, "procd_info", "gauge", "What the daemon is; always 1.");

    sample_add(samples, "procd_info",
               json_pack("{ss ss ss}", "version", status->version, "mode", status->mode, "tracking",
                         status->tracking),
               json_integer(1));
    add_columns(metrics, "procd_", &(struct row){&status_listing, .item = status}, no_labels);

    samples = metric_add(metrics, "procd_feature_info", "gauge",
                         "Whether a feature is ok, off or failing; always 1.");
    for (size_t i = 0; i < status->n_features; i++)
        sample_add(samples, "procd_feature_info",
                   json_pack("{ss ss}", "feature", status->features[i]->name, "state",
                             status->features[i]->state),
                   json_integer(1));

    samples = metric_add(metrics, "procd_request_duration_seconds", "histogram",
                         "Time from reading a request to answering it.");
    for (size_t i = 0; i < status->n_latencies; i++)
        add_latency(samples, status->latencies[i]);
}

/* Those of the columns that are known, as strings under their JSON keys. */
static json_t *row_labels(const struct row *row, const struct selection *selection)
{
    json_t *labels = must(json_object());

    for (size_t i = 0; i < selection->count; i++) {
        const struct column *column = selection->columns[i];
        struct value value;

        row_value(row, column, &value);
        if (value.known)
            json_put(labels, column->key,
                     column->type == VALUE_TEXT ? json_from_bytes(value.text)
                                                : json_sprintf("%" PRId64, value.number));
    }
    return labels;
}

/* A change of label ends a series, so all but the name, which rarely changes, go on the info. */
static void add_families(json_t *metrics, const procd_reply *reply)
{
    AUTO_FREE struct row *rows = family_rows(reply);
    json_auto_t *labels = must(json_array());
    struct selection identity, info;
    json_t *samples =
        metric_add(metrics, "procd_family_info", "gauge", "What a family is; always 1.");

    selection_parse(&identity, &family_listing, "id,name", NULL);
    selection_parse(&info, &family_listing, "id,name,parent,pid,user,slot,job,state,tracking",
                    NULL);
    for (size_t i = 0; i < reply->n_families; i++) {
        json_push(labels, row_labels(&rows[i], &identity));
        sample_add(samples, "procd_family_info", row_labels(&rows[i], &info), json_integer(1));
    }
    add_columns(metrics, "procd_family_", rows, labels);
}

static json_t *rows_labels(const struct row *rows, size_t count, const char *columns)
{
    json_t *labels = must(json_array());
    struct selection selection = {0};

    if (count && columns)
        selection_parse(&selection, rows->listing, columns, NULL);
    for (size_t i = 0; i < count; i++)
        json_push(labels, row_labels(&rows[i], &selection));
    return labels;
}

static void add_totals(json_t *metrics, const struct row *jobs, size_t count, bool by_user)
{
    CLEANUP(totals_deinit) struct totals totals = totals_new(jobs, count, by_user);
    json_auto_t *labels = rows_labels(totals.rows, totals.count, by_user ? "user" : NULL);

    add_columns(metrics, by_user ? "procd_user_" : "procd_node_", totals.rows, labels);
}

static void add_jobs(json_t *metrics, const procd_reply *reply, enum detail detail)
{
    static const char *const names[][2] = {
        {"time", "procd_job_cpu_seconds_total"},
        {"mem", "procd_job_memory_bytes"},
        {"peak", "procd_job_memory_peak_bytes"},
        {"procs", "procd_job_processes"},
        {"read", "procd_job_io_read_bytes_total"},
        {"written", "procd_job_io_write_bytes_total"},
        {"forks", "procd_job_forks_total"},
        {"blocked", "procd_job_blocked_processes"},
        {"d-for", "procd_job_blocked_for_seconds"},
        {"d-time", "procd_job_blocked_seconds_total"},
        {"idle-for", "procd_job_idle_for_seconds"},
        {"req-cpu", "procd_job_request_cpus"},
        {"req-mem", "procd_job_request_memory_bytes"},
        {"req-gpu", "procd_job_request_gpus"},
        {"started", "procd_job_start_time_seconds"},
    };
    AUTO_FREE struct row *rows = family_rows(reply);
    size_t count = 0;

    for (size_t i = 0; i < reply->n_families; i++)
        if (rows[i].job && !rows[i].job->nested)
            rows[count++] = rows[i];
    add_totals(metrics, rows, count, false);
    add_totals(metrics, rows, count, true);
    if (detail == DETAIL_TOTALS)
        return;

    json_auto_t *labels = rows_labels(rows, count, "id,job,user,slot");
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        add_column(metrics, names[i][1], listing_find(&family_listing, names[i][0]), rows, labels);
}

static void print_sample(FILE *stream, const json_t *sample)
{
    json_t *labels = json_object_get(sample, "labels"), *value = json_object_get(sample, "value");
    const char *separator = "{", *key;
    json_t *label;

    fputs(string_member(sample, "name"), stream);
    json_object_foreach (labels, key, label) {
        fprintf(stream, "%s%s=\"", separator, key);
        text_print_label(stream, json_string_value(label));
        putc('"', stream);
        separator = ",";
    }
    fputs(json_object_size(labels) > 0 ? "} " : " ", stream);
    if (json_is_integer(value))
        fprintf(stream, "%" JSON_INTEGER_FORMAT "\n", json_integer_value(value));
    else
        fprintf(stream, "%.15g\n", json_real_value(value));
}

static void print_metrics(FILE *stream, json_t *metrics, bool as_json)
{
    json_t *metric, *sample;
    size_t i, j;

    if (as_json) {
        json_print(stream, json_incref(metrics));
        return;
    }
    json_array_foreach (metrics, i, metric) {
        const char *name = string_member(metric, "name");

        fprintf(stream, "# HELP %s %s\n# TYPE %s %s\n", name, string_member(metric, "help"), name,
                string_member(metric, "type"));
        json_array_foreach (json_object_get(metric, "samples"), j, sample)
            print_sample(stream, sample);
    }
}

static int replace_file(const char *path, json_t *metrics, bool as_json)
{
    AUTO_FREE char *fresh = string_printf("%s.XXXXXX", path);
    mode_t mask = umask(0);
    struct stat info;

    umask(mask);
    if (lstat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return FAIL(STATUS_FAILED, "cannot replace %s: it is not a plain file", path);
    int fd = mkostemp(fresh, O_CLOEXEC);
    if (fd < 0)
        return FAIL(STATUS_FAILED, "cannot write %s: %s", path, strerror(errno));

    FILE *stream = must(fdopen(fd, "w"));
    print_metrics(stream, metrics, as_json);
    bool is_written = !ferror(stream) && fchmod(fd, 0666 & ~mask) == 0;
    if (fclose(stream) == 0 && is_written && rename(fresh, path) == 0)
        return STATUS_OK;
    complain("cannot write %s: %s", path, strerror(errno));
    unlink(fresh);
    return STATUS_FAILED;
}

int command_metrics(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *daemon = NULL;
    AUTO_REPLY const procd_reply *families = NULL;
    bool has_families = options->detail == DETAIL_FAMILIES;
    int status = connection_call(connection, procd_request_get_status(), &daemon);

    if (status == STATUS_OK)
        status = connection_call(connection,
                                 has_families ? procd_request_list(PROCD_ALL_FAMILIES)
                                              : procd_request_list_jobs(),
                                 &families);
    if (status != STATUS_OK)
        return status;

    json_auto_t *metrics = must(json_array());
    add_daemon(metrics, daemon->status);
    add_jobs(metrics, families, options->detail);
    if (has_families)
        add_families(metrics, families);
    if (options_output_file(options))
        return replace_file(options->output, metrics, GIVEN(options, JSON));
    print_metrics(stdout, metrics, GIVEN(options, JSON));
    return STATUS_OK;
}
