/* procctl compare: an observer's view of each job, beside that of condor_procd. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "commands.h"
#include "condor.h"
#include "format.h"
#include "listings.h"
#include "stock.h"
#include "table.h"
#include "text.h"

#define MOST_PRINTED 20

struct comparison {
    int64_t root_pid;
    const char *job_id;
    int64_t processes, stock_processes, lost_processes;
    int64_t cpu_usec, stock_cpu_usec, missed_cpu_usec;
};

#define MEMBER(heading, member, kind)                                                 \
    {                                                                                 \
        heading, #member, VALUE_##kind, .offset = offsetof(struct comparison, member) \
    }

static const struct column columns[] = {
    MEMBER("PID", root_pid, ID),
    MEMBER("JOB", job_id, TEXT),
    MEMBER("PROCS", processes, COUNT),
    MEMBER("STOCK-PROCS", stock_processes, COUNT),
    MEMBER("LOST", lost_processes, COUNT),
    MEMBER("TIME", cpu_usec, DURATION),
    MEMBER("STOCK-TIME", stock_cpu_usec, DURATION),
    MEMBER("MISSED", missed_cpu_usec, DURATION),
};
static const struct listing listing = {.groups = {{columns, ARRAY_LENGTH(columns)}}};

struct views {
    /* Ours. Only a process that is in both lists was there for condor_procd to find. */
    const procd_reply *families, *before, *after;
    struct stock stock;
    int64_t answer_usec;
    /* A hash of condor_procd's view: for each pid, the root of its family. */
    json_t *stock_roots, *survivors;
};

static void views_deinit(struct views *views)
{
    procd_reply_unref(views->families);
    procd_reply_unref(views->before);
    procd_reply_unref(views->after);
    stock_close(&views->stock);
    json_decref(views->stock_roots);
    json_decref(views->survivors);
}

static struct formatted key_of(int64_t pid)
{
    struct formatted key;

    snprintf(key.text, sizeof(key.text), "%" PRId64, pid);
    return key;
}

static void index_views(struct views *views)
{
    int64_t root = 0;

    views->stock_roots = must(json_object());
    views->survivors = must(json_object());
    for (size_t i = 0; i < views->stock.n_records; i++) {
        const HandoverRecord *record = &views->stock.records[i];

        if (record->kind == HANDOVER_FAMILY)
            root = record->pid;
        else
            json_put(views->stock_roots, key_of(record->pid).text, json_integer(root));
    }
    for (size_t i = 0; i < views->after->n_processes; i++)
        json_put(views->survivors, key_of(views->after->processes[i]->pid).text, json_true());
}

static int gather(struct connection *connection, const struct condor *condor, struct views *views)
{
    AUTO_REPLY const procd_reply *daemon = NULL;
    int status = connection_call(connection, procd_request_get_status(), &daemon);

    if (status == STATUS_OK && strcmp(daemon->status->mode, "observer") != 0)
        return FAIL(STATUS_FAILED, "this procd is no observer; see 'procctl help observe'");
    if (status || (status = stock_open(&views->stock, condor->address, daemon->status->dialect)) ||
        (status = connection_call(connection, procd_request_list(0), &views->families)) ||
        (status = connection_call(connection, procd_request_list_processes(0), &views->before)))
        return status;

    int64_t began = monotonic_usec();
    status = stock_snapshot(&views->stock);
    views->answer_usec = monotonic_usec() - began;
    if (status || (status = stock_dump(&views->stock, false)) ||
        (status = connection_call(connection, procd_request_list_processes(0), &views->after)))
        return status;
    index_views(views);
    return STATUS_OK;
}

/* The family of a starter's job, or of a starter that has none. */
static bool is_job(const procd_reply *families, size_t index)
{
    const procd_family *family = families->families[index];
    bool has_subfamily =
        index + 1 < families->n_families && families->families[index + 1]->parent_id == family->id;

    return procd_family_label(family, "job_id") && !has_subfamily;
}

/* A starter that makes its own cgroup registers no job, which is then among its own members. */
static HandoverRecord *counterpart(const struct views *views, size_t index)
{
    const procd_family *const *families = views->families->families;
    HandoverRecord *record = stock_family(&views->stock, families[index]->root_pid);

    if (!record && index > 0 && families[index - 1]->id == families[index]->parent_id)
        record = stock_family(&views->stock, families[index - 1]->root_pid);
    return record;
}

static int64_t find_lost(const struct views *views, int64_t family_id, int64_t stock_root,
                         json_t *lost)
{
    int64_t count = 0;

    for (size_t i = 0; i < views->before->n_processes; i++) {
        const procd_process *process = views->before->processes[i];
        struct row row = process_row(process);

        if (process->family_id != family_id ||
            !json_object_get(views->survivors, key_of(process->pid).text))
            continue;
        const json_t *root = json_object_get(views->stock_roots, key_of(process->pid).text);
        if (root && (!stock_root || json_integer_value(root) == stock_root))
            continue;
        json_push(lost, row_to_json(&row, NULL));
        count++;
    }
    return count;
}

static int compare_job(struct views *views, const procd_family *family, HandoverRecord *record,
                       json_t *lost, struct comparison *ret)
{
    int status = stock_usage(&views->stock, record);
    const HandoverRecord *end = views->stock.records + views->stock.n_records, *next = record + 1;

    while (next < end && next->kind == HANDOVER_MEMBER)
        next++;
    *ret = (struct comparison){
        family->root_pid,
        procd_family_label(family, "job_id"),
        family->usage->processes,
        next - record - 1,
        find_lost(views, family->id, record->pid, lost),
        family->usage->cpu_user_usec + family->usage->cpu_system_usec,
        .stock_cpu_usec = record->cpu_user + record->cpu_system,
    };
    /* condor_procd reports each of the two in whole seconds. */
    int64_t seconds =
        family->usage->cpu_user_usec / USEC_PER_SEC + family->usage->cpu_system_usec / USEC_PER_SEC;
    ret->missed_cpu_usec = MAX(seconds * USEC_PER_SEC - ret->stock_cpu_usec, 0);
    return status;
}

static void print_report(const struct row *rows, size_t count, const json_t *lost, int64_t missed,
                         int64_t answer_usec)
{
    struct selection selection;
    json_t *process;
    size_t i;

    selection_parse(&selection, &listing, "all", "all");
    table_print(
        &(struct table){rows, count, &selection, &listing, output_width(), .headings = true});
    printf("\ncondor_procd has lost %zu %s, and missed %s of these jobs' CPU time.\n",
           json_array_size(lost), plural((int64_t)json_array_size(lost), "process", "processes"),
           format_duration(missed).text);
    json_array_foreach (lost, i, process) {
        AUTO_FREE char *command = text_escape(string_member(process, "command"));

        if (i < MOST_PRINTED)
            printf("  %" JSON_INTEGER_FORMAT " %s\n",
                   json_integer_value(json_object_get(process, "pid")), command);
    }
    printf("It took %s to scan the node, which it does for each start and each kill.\n",
           format_duration(answer_usec).text);
}

int command_compare(struct connection *connection, const struct options *options)
{
    AUTO_CONDOR struct condor condor = {0};
    CLEANUP(views_deinit) struct views views = {0};
    int status = condor_find(&condor, connection->path, false);

    if (status != STATUS_OK)
        return status;
    if (!condor.is_stock)
        return FAIL(STATUS_FAILED, "this HTCondor uses procd, so there is nothing to compare");
    if (!connection->path)
        connection->path = condor_socket(&condor);
    if ((status = gather(connection, &condor, &views)) != STATUS_OK)
        return status;

    AUTO_FREE struct comparison *jobs = array_new(views.families->n_families, sizeof(*jobs));
    AUTO_FREE struct row *rows = array_new(views.families->n_families, sizeof(*rows));
    json_auto_t *lost = must(json_array());
    int64_t missed = 0;
    size_t count = 0;
    for (size_t i = 0; i < views.families->n_families; i++) {
        const procd_family *family = views.families->families[i];
        HandoverRecord *record = is_job(views.families, i) ? counterpart(&views, i) : NULL;

        if (!record) {
            find_lost(&views, family->id, 0, lost);
            continue;
        }
        if ((status = compare_job(&views, family, record, lost, &jobs[count])) != STATUS_OK)
            return status;
        missed += jobs[count].missed_cpu_usec;
        rows[count] = (struct row){&listing, .item = &jobs[count]};
        count++;
    }
    if (GIVEN(options, JSON))
        json_print(stdout, json_pack("{so sO sI sI}", "jobs", rows_to_json(rows, count, NULL),
                                     "lost", lost, "missed_cpu_usec", (json_int_t)missed,
                                     "answer_usec", (json_int_t)views.answer_usec));
    else
        print_report(rows, count, lost, missed, views.answer_usec);
    return STATUS_OK;
}
