/*
 * procctl metrics. The metrics are gathered as JSON, which --json prints as it is, and from which
 * Prometheus's text format is written.
 */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "commands.h"
#include "listings.h"
#include "text.h"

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

/* One metric for each column that names one. labels has an object for each row. */
static void add_columns(json_t *metrics, const char *prefix, const struct row *rows,
                        const json_t *labels)
{
    const struct column *column;

    for (size_t i = 0; json_array_size(labels) && (column = listing_column(rows->listing, i));
         i++) {
        if (!column->metric)
            continue;

        AUTO_FREE char *name = string_printf("%s%s", prefix, column->metric);
        AUTO_FREE char *help =
            string_printf("%c%s.", toupper((unsigned char)*column->help), column->help + 1);
        const char *type = strcmp(strrchr(name, '_'), "_total") == 0 ? "counter" : "gauge";
        json_t *samples = NULL;

        for (size_t j = 0; j < json_array_size(labels); j++) {
            struct value value;

            row_value(&rows[j], column, &value);
            if (!value.known)
                continue;
            if (!samples)
                samples = metric_add(metrics, name, type, help);
            sample_add(samples, name, json_incref(json_array_get(labels, j)),
                       sample_value(column, &value));
        }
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

static void print_sample(const json_t *sample)
{
    json_t *labels = json_object_get(sample, "labels"), *value = json_object_get(sample, "value");
    const char *separator = "{", *key;
    json_t *label;

    fputs(string_member(sample, "name"), stdout);
    json_object_foreach (labels, key, label) {
        printf("%s%s=\"", separator, key);
        text_print_label(stdout, json_string_value(label));
        putchar('"');
        separator = ",";
    }
    fputs(json_object_size(labels) > 0 ? "} " : " ", stdout);
    if (json_is_integer(value))
        printf("%" JSON_INTEGER_FORMAT "\n", json_integer_value(value));
    else
        printf("%.15g\n", json_real_value(value));
}

static void print_metrics(const json_t *metrics)
{
    json_t *metric, *sample;
    size_t i, j;

    json_array_foreach (metrics, i, metric) {
        const char *name = string_member(metric, "name");

        printf("# HELP %s %s\n# TYPE %s %s\n", name, string_member(metric, "help"), name,
               string_member(metric, "type"));
        json_array_foreach (json_object_get(metric, "samples"), j, sample)
            print_sample(sample);
    }
}

int command_metrics(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *daemon = NULL;
    AUTO_REPLY const procd_reply *families = NULL;
    int status = connection_call(connection, procd_request_get_status(), &daemon);

    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_list(PROCD_ALL_FAMILIES), &families);
    if (status != STATUS_OK)
        return status;

    json_auto_t *metrics = must(json_array());
    add_daemon(metrics, daemon->status);
    add_families(metrics, families);
    if (GIVEN(options, JSON))
        json_print(stdout, json_incref(metrics));
    else
        print_metrics(metrics);
    return STATUS_OK;
}
