/* Passes finished families to the database, in batches, as the interface shows them. */
#pragma once

#include "procd/jobs/jobs.h"
#include "procd/linux/history-db.h"

typedef struct HistoryWriter HistoryWriter;

struct HistoryWriter {
    Service *service;
    HistoryFile file;
    /* Queries use it too. */
    Pool *pool;
    Subscriber subscriber;
    Timer *timer;
    /* How many families have finished since the last batch began. */
    size_t n_new;
    /* The last position in the history that is in the batch under way, if there is one. */
    size_t batch_end;
    bool writing, failing, hurries;
    size_t lost;
    /* Of the file that took the last batch, or 0. */
    ino_t inode;
};

/* Call it before the state is loaded. With a NULL path it returns NULL. */
HistoryWriter *history_writer_new(Service *service, const char *path);
void history_writer_free(HistoryWriter *writer);
void history_writer_tick(HistoryWriter *writer);
/* Stops gathering batches. Returns whether anything is left to write, and may yet be. */
bool history_writer_flush(HistoryWriter *writer);
void history_writer_report(HistoryWriter *writer, const char *fault);
/* The strings are those of the family itself, up to ROW_FAMILY. */
HistoryRow history_row_of(const Family *family, const char *strings[ROW_STRINGS]);
