/* The database of finished families. Only a worker touches it, since its disk may hang. */
#pragma once

#include "procd/driver/worker.h"
#include "procd/model/tracker.h"

#define HISTORY_FORMAT 1

typedef struct {
    const char *path;
    int64_t most_bytes, most_age;
} HistoryFile;

/* Families are in the order of these two. The time is since 1970. */
typedef struct {
    int64_t finished, id;
} HistoryKey;

/* The strings that follow a row, each with its NUL. An empty one is unknown. */
enum {
    ROW_NAME,
    ROW_JOB_ID,
    ROW_SLOT,
    ROW_OWNER,
    /* As JSON. */
    ROW_FAMILY,
    ROW_SERIES,
    ROW_STRINGS,
};

typedef struct {
    HistoryKey key;
    /* uid may be UNKNOWN. */
    int64_t root_pid, uid, registrant;
    bool is_daemon, has_failed;
} HistoryRow;

/* Numbers that are 0, but a uid that is UNKNOWN, and empty strings select everything. */
typedef struct {
    HistoryFile file;
    HistoryKey before;
    int64_t limit, since, viewer;
    /* One of these four has to match, and one of the next two. */
    int64_t id, root_pid, cluster;
    char name[MAX_NAME_BYTES + 1];
    int64_t uid;
    char owner[MAX_NAME_BYTES + 1];
    bool failed, no_daemons, with_series;
} HistoryQuery;

static inline bool history_query_names_any(const HistoryQuery *query)
{
    return query->id || query->root_pid || query->cluster || *query->name;
}

/* Both fail with EIO, and a message as their result. */

/* Takes a HistoryFile and any number of rows, unaligned. It skips those that it has already, and
 * drops the oldest to keep within the bounds. Gives the file's inode number. */
WorkFunction history_db_write;
/* Takes a HistoryQuery. Gives the newest that fit, each as an unaligned HistoryKey, ROW_FAMILY and
 * ROW_SERIES. Returns whether there may be more. */
WorkFunction history_db_read;
