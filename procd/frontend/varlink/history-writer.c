#include "procd/frontend/varlink/history-writer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"
#include "procd/frontend/varlink/render.h"

/* Each batch is a transaction, and waits for the disk. */
#define BATCH_DELAY SEC
#define BATCH_FAMILIES 64
#define RETRY_DELAY (5 * SEC)
#define PRUNE_INTERVAL (3600 * SEC)
#define HANG_TIME (2 * SEC)
/* SQLite makes this worker larger than all others together, and most jobs run for hours. */
#define IDLE_TIME (10 * SEC)

void history_writer_report(HistoryWriter *writer, const char *fault)
{
    writer->failing = fault != NULL;
    if (fault)
        feature_set("history", FEATURE_FAILING,
                    "Make room on the disk, or move the file away if it is damaged. procd keeps "
                    "trying, and keeps the last 8,000 families in memory.",
                    "cannot use %s: %s", writer->file.path, fault);
    else
        feature_set("history", FEATURE_OK, NULL, "kept in %s", writer->file.path);
}

HistoryRow history_row_of(const Family *family, const char *strings[ROW_STRINGS])
{
    bool is_native = family->origin == ORIGIN_NATIVE;
    const JobInfo *job = family->job;

    strings[ROW_NAME] = family_name(family);
    strings[ROW_JOB_ID] = family_label(family, "job_id");
    strings[ROW_SLOT] = family_label(family, "slot");
    /* Whoever registers a native family chooses its labels, and could name anybody. */
    strings[ROW_OWNER] = is_native ? NULL : family_label(family, "owner");
    return (HistoryRow){
        {family->registered_wall + family->finished_at - family->registered_at, family->id},
        family->root_pid,
        family->uid == NO_UID ? UNKNOWN : family->uid,
        family->registrant,
        !is_native && (family_label(family, "daemon") || family_label(family, "helper")),
        family->root_status > 0 || (family->root_status == UNKNOWN && job && job->killed_by),
    };
}

static void append_json(Buffer *out, json_t *json)
{
    if (json)
        message_append_json(out, json);
    buffer_append(out, "", 1);
}

static void append_family(HistoryWriter *writer, const Family *family, bool with_labels,
                          Buffer *out)
{
    const char *strings[ROW_STRINGS];
    HistoryRow row = history_row_of(family, strings);
    json_t *json = render_family(&(Call){.service = writer->service}, family, true);

    BUFFER_PUSH(out, row);
    for (int i = 0; i < ROW_FAMILY; i++)
        buffer_append(out, strings[i] ? strings[i] : "", strings[i] ? strlen(strings[i]) + 1 : 1);
    if (!with_labels)
        json_object_clear(json_object_get(json, "labels"));
    append_json(out, json);
    append_json(out, family->job ? render_series(family->job) : NULL);
}

/* The oldest that the database lacks, with its position; or NULL. */
static Family *first_unwritten(const Tracker *tracker, size_t *ret_position)
{
    size_t position = tracker->history_dropped + tracker->history_size;
    Family *family = NULL;

    /* The list's head leads back to its tail. */
    for (; position > MAX(tracker->history_written, tracker->history_dropped); position--)
        family = family ? family->prev : tracker->history->prev;
    *ret_position = position;
    return family;
}

static WorkCallback on_written;

static void write_batch(void *data)
{
    HistoryWriter *writer = data;
    CLEANUP(buffer_deinit) Buffer batch = {0};

    if (writer->writing || writer->service->stopping)
        return;
    BUFFER_PUSH(&batch, writer->file);
    for (const Family *family = first_unwritten(&writer->service->tracker, &writer->batch_end);
         family; family = family->next, writer->batch_end++) {
        size_t before = batch.size;

        append_family(writer, family, true, &batch);
        /* Only labels that are full of control characters can be so long as JSON. */
        if (batch.size - before > WORK_MAX_BYTES / 2) {
            batch.size = before;
            append_family(writer, family, false, &batch);
        }
        if (batch.size > WORK_MAX_BYTES && before > sizeof(writer->file)) {
            batch.size = before;
            break;
        }
    }
    writer->writing = true;
    writer->n_new = 0;
    pool_submit(writer->pool, &(Work){history_db_write, batch.data, batch.size, .done = on_written,
                                      .data = writer});
}

static size_t count_unwritten(const Tracker *tracker)
{
    return tracker->history_dropped + tracker->history_size -
           MAX(tracker->history_written, tracker->history_dropped);
}

static void on_written(void *data, int status, const WorkResult *result)
{
    HistoryWriter *writer = data;
    Tracker *tracker = &writer->service->tracker;

    writer->writing = false;
    if (status == -ECANCELED)
        return;
    history_writer_report(writer, status == 0 ? NULL : result ? result->bytes : strerror(-status));
    if (status == 0) {
        ino_t before = writer->inode;

        memcpy(&writer->inode, result->bytes, sizeof(writer->inode));
        /* A new file is offered all that is in memory. */
        tracker->history_written = before && before != writer->inode ? 0 : writer->batch_end;
    }

    size_t left = count_unwritten(tracker);
    bool has_batch = left >= BATCH_FAMILIES || writer->hurries;
    timer_arm(writer->timer, status      ? RETRY_DELAY
                             : !left     ? PRUNE_INTERVAL
                             : has_batch ? 0
                                         : BATCH_DELAY);
}

static void on_finished(void *data, UNUSED const Notice *notice)
{
    HistoryWriter *writer = data;

    if (count_unwritten(&writer->service->tracker) == MAX_UNWRITTEN_HISTORY)
        log_warning("%zu finished families have been lost to the history", ++writer->lost);
    writer->n_new++;
    if (!writer->failing && (writer->n_new == 1 || writer->n_new == BATCH_FAMILIES))
        timer_arm(writer->timer, writer->n_new == 1 && !writer->hurries ? BATCH_DELAY : 0);
}

void history_writer_tick(HistoryWriter *writer)
{
    if (!writer)
        return;
    pool_end_idle(writer->pool, IDLE_TIME);
    if (!writer->failing && pool_is_hung(writer->pool, HANG_TIME)) {
        history_writer_report(writer, "it does not respond");
        timer_arm(writer->timer, RETRY_DELAY);
    }
}

bool history_writer_flush(HistoryWriter *writer)
{
    if (!writer || writer->failing || !count_unwritten(&writer->service->tracker))
        return false;
    writer->hurries = true;
    write_batch(writer);
    return true;
}

HistoryWriter *history_writer_new(Service *service, const char *path)
{
    if (!path) {
        feature_set("history", FEATURE_OFF, NULL, "only the last 1,000 families are kept");
        return NULL;
    }
    HistoryWriter *writer = xcalloc(sizeof(*writer));

    *writer = (HistoryWriter){
        service,
        {path, service->settings->history_size, service->settings->history_age},
        pool_new(0, 1),
        {NOTICE_BIT(NOTICE_FINISHED), on_finished, .data = writer},
        .timer = timer_new(write_batch, writer),
    };
    /* What the state holds is offered again, and the database skips what it has. */
    service->tracker.history_written = 0;
    tracker_subscribe(&service->tracker, &writer->subscriber);
    timer_arm(writer->timer, BATCH_DELAY);
    history_writer_report(writer, NULL);
    return writer;
}

void history_writer_free(HistoryWriter *writer)
{
    if (!writer)
        return;
    tracker_unsubscribe(&writer->service->tracker, &writer->subscriber);
    pool_free(writer->pool);
    timer_free(writer->timer);
    free(writer);
}
