#include "procd/linux/history-db.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define APPLICATION_ID 0x70726f63
#define BUSY_MSEC 1000
#define PAGE_ROWS 64
#define PRUNED_AT_ONCE "16"

#define CLUSTER "CAST(job_id AS INTEGER)"
#define INDEX(name, condition) \
    "CREATE INDEX by_" name " ON families (" name ", finished_usec, id) " condition ";"

/* clang-format off */
static const char SCHEMA[] =
    "CREATE TABLE families (finished_usec INTEGER NOT NULL, id INTEGER NOT NULL,"
    " root_pid INTEGER, uid INTEGER, registrant INTEGER, daemon INTEGER, failed INTEGER,"
    " name TEXT, job_id TEXT, slot TEXT COLLATE NOCASE, owner TEXT COLLATE NOCASE,"
    " family TEXT NOT NULL, series TEXT, UNIQUE (finished_usec, id));"
    "CREATE INDEX by_id ON families (id);"
    INDEX("root_pid", "")
    INDEX("name", "")
    INDEX("uid", "")
    INDEX("registrant", "WHERE registrant IS NOT NULL")
    INDEX("failed", "WHERE failed IS NOT NULL")
    INDEX("job_id", "WHERE job_id IS NOT NULL")
    "CREATE INDEX by_cluster ON families (" CLUSTER ", finished_usec, id);"
    INDEX("slot", "WHERE slot IS NOT NULL")
    INDEX("owner", "WHERE owner IS NOT NULL");

/* A plus keeps SQLite from choosing that column's index. */
#define CONDITIONS \
    "(finished_usec, id) < (:before_usec, :before_id) AND finished_usec >= :since" \
    " AND (:viewer = 0 OR +uid = :viewer OR +registrant = :viewer)" \
    " AND (NOT :failed OR +failed) AND (NOT :no_daemons OR daemon IS NULL)" \
    " AND (:uid < 0 AND :owner = '' OR +owner = :owner OR +owner IS NULL AND +uid = :uid)"
#define NEWEST "ORDER BY finished_usec DESC, id DESC LIMIT :limit"
#define WHERE(condition) \
    "SELECT * FROM (SELECT rowid FROM families WHERE " condition " AND " CONDITIONS " " NEWEST ")"
#define OR(condition) " UNION ALL " WHERE(condition)
#define SELECT(rows) \
    "SELECT finished_usec, id, family, CASE WHEN :with_series THEN series END FROM families" \
    " WHERE rowid IN (" rows ") " NEWEST

/* Each follows the indexes that narrow it most, so that its time goes by its answer. */
static const char *choose_statement(const HistoryQuery *query)
{
    if (history_query_names_any(query))
        return SELECT(WHERE("id = :id") OR("root_pid = :root_pid") OR("name = :name")
                      OR("job_id = :name") OR("slot = :slot")
                      OR(CLUSTER " = nullif(:cluster, 0)"));
    if (query->uid >= 0 || *query->owner)
        return SELECT(WHERE("owner = :owner") OR("uid = :uid"));
    if (query->viewer)
        return SELECT(WHERE("uid = :viewer") OR("registrant = :viewer"));
    return query->failed ? SELECT(WHERE("failed = 1")) : SELECT(WHERE("1"));
}
/* clang-format on */

/* The worker keeps it open while the path leads to the same file. */
static sqlite3 *database;
static struct stat opened;

static int fail(WorkResult *result, const char *reason)
{
    result->size = 1 + (size_t)snprintf(result->bytes, sizeof(result->bytes), "%.200s",
                                        reason ? reason : sqlite3_errmsg(database));
    sqlite3_close_v2(database);
    database = NULL;
    return -EIO;
}

static void finalize(sqlite3_stmt **statement)
{
    sqlite3_finalize(*statement);
}

static bool execute(const char *text)
{
    return sqlite3_exec(database, text, NULL, NULL, NULL) == SQLITE_OK;
}

/* Returns UNKNOWN on failure. */
static int64_t select_number(const char *text)
{
    CLEANUP(finalize) sqlite3_stmt *statement = NULL;

    sqlite3_prepare_v2(database, text, -1, &statement, NULL);
    return statement && sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_int64(statement, 0)
                                                              : UNKNOWN;
}

static bool create_schema(void)
{
    CLEANUP(freep)
    char *stamp = xasprintf("PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
                            HISTORY_FORMAT);

    return execute("PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE") && execute(SCHEMA) &&
           execute(stamp) && execute("COMMIT");
}

static void make_folders(const char *path)
{
    CLEANUP(freep) char *copy = xasprintf("%s", path);

    for (char *slash = copy; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(copy, 0700);
    }
}

/* HTCondor's account can write to the folder, and the daemon may be root. Returns a complaint. */
static const char *check_file(const char *path, struct stat *info)
{
    if (lstat(path, info) < 0 && errno == ENOENT) {
        make_folders(path);
        CLEANUP(closep) int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0)
            return strerror(errno);
    }
    if (lstat(path, info) < 0)
        return strerror(errno);
    if (!S_ISREG(info->st_mode) || info->st_uid != geteuid() || info->st_nlink != 1)
        return "it is not a plain file of the daemon's account";
    return info->st_mode & 077 && chmod(path, 0600) < 0 ? strerror(errno) : NULL;
}

static int open_database(const char *path, WorkResult *result)
{
    struct stat info;
    const char *complaint = check_file(path, &info);

    if (complaint)
        return fail(result, complaint);
    if (database && info.st_ino == opened.st_ino && info.st_dev == opened.st_dev && info.st_size)
        return 0;
    sqlite3_close_v2(database);
    opened = info;
    if (sqlite3_open_v2(path, &database, SQLITE_OPEN_READWRITE, NULL) != SQLITE_OK ||
        sqlite3_busy_timeout(database, BUSY_MSEC) != SQLITE_OK ||
        !execute("PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY") ||
        (select_number("SELECT count(*) FROM sqlite_master") == 0 && !create_schema()))
        return fail(result, NULL);

    int64_t application = select_number("PRAGMA application_id");
    if (application != APPLICATION_ID)
        return fail(result, application < 0 ? NULL : "it is another program's database");
    if (select_number("PRAGMA user_version") > HISTORY_FORMAT)
        return fail(result, "it has the format of a later release");
    return 0;
}

static bool insert_rows(const char *next, const char *end)
{
    CLEANUP(finalize) sqlite3_stmt *insert = NULL;
    HistoryRow row;

    sqlite3_prepare_v2(database,
                       "INSERT OR IGNORE INTO families VALUES (?, ?, ?, nullif(?, -1), "
                       "nullif(?, 0), nullif(?, 0), nullif(?, 0), ?, ?, ?, ?, ?, ?)",
                       -1, &insert, NULL);
    while (insert && next < end) {
        memcpy(&row, next, sizeof(row));
        next += sizeof(row);

        int64_t numbers[] = {row.key.finished, row.key.id,    row.root_pid,  row.uid,
                             row.registrant,   row.is_daemon, row.has_failed};
        int column = 1;
        for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
            sqlite3_bind_int64(insert, column++, numbers[i]);
        for (int i = 0; i < ROW_STRINGS; i++, next += strlen(next) + 1)
            sqlite3_bind_text(insert, column++, *next ? next : NULL, -1, SQLITE_STATIC);
        if (sqlite3_step(insert) != SQLITE_DONE)
            return false;
        sqlite3_reset(insert);
    }
    return insert != NULL;
}

static int64_t used_bytes(void)
{
    return (select_number("PRAGMA page_count") - select_number("PRAGMA freelist_count")) *
           select_number("PRAGMA page_size");
}

static bool prune(const HistoryFile *file)
{
    CLEANUP(freep)
    char *too_old = xasprintf("DELETE FROM families WHERE finished_usec < %lld",
                              (long long)(clock_wall() - file->most_age));
    bool ok = execute(too_old);

    while (ok && used_bytes() > file->most_bytes) {
        ok = execute("DELETE FROM families WHERE rowid IN (SELECT rowid FROM families"
                     " ORDER BY finished_usec LIMIT " PRUNED_AT_ONCE ")");
        if (sqlite3_changes(database) == 0)
            break;
    }
    return ok;
}

int history_db_write(const void *request, size_t size, WorkResult *result)
{
    const HistoryFile *file = request;

    if (open_database(file->path, result) < 0)
        return -EIO;
    if (execute("BEGIN IMMEDIATE") &&
        insert_rows((const char *)(file + 1), (const char *)request + size) && prune(file) &&
        execute("COMMIT")) {
        result->size = sizeof(opened.st_ino);
        memcpy(result->bytes, &opened.st_ino, result->size);
        return 0;
    }
    return fail(result, NULL);
}

static void bind_query(sqlite3_stmt *statement, const HistoryQuery *query)
{
    const struct {
        const char *name;
        int64_t value;
    } numbers[] = {{":before_usec", query->before.finished},
                   {":before_id", query->before.id},
                   {":limit", MIN(query->limit, PAGE_ROWS)},
                   {":since", query->since},
                   {":viewer", query->viewer},
                   {":id", query->id},
                   {":root_pid", query->root_pid},
                   {":cluster", query->cluster},
                   {":uid", query->uid},
                   {":failed", query->failed},
                   {":no_daemons", query->no_daemons},
                   {":with_series", query->with_series}};

    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        sqlite3_bind_int64(statement, sqlite3_bind_parameter_index(statement, numbers[i].name),
                           numbers[i].value);
    sqlite3_bind_text(statement, sqlite3_bind_parameter_index(statement, ":name"), query->name, -1,
                      SQLITE_STATIC);
    sqlite3_bind_text(statement, sqlite3_bind_parameter_index(statement, ":slot"), query->name,
                      (int)strcspn(query->name, "@"), SQLITE_STATIC);
    sqlite3_bind_text(statement, sqlite3_bind_parameter_index(statement, ":owner"), query->owner,
                      -1, SQLITE_STATIC);
}

/* Returns false if it does not fit. */
static bool append_row(sqlite3_stmt *statement, WorkResult *result)
{
    HistoryKey key = {sqlite3_column_int64(statement, 0), sqlite3_column_int64(statement, 1)};
    const char *family = (const char *)sqlite3_column_text(statement, 2);
    const char *series = (const char *)sqlite3_column_text(statement, 3);
    char *next = result->bytes + result->size;

    family = family ? family : "";
    series = series ? series : "";
    if (result->size + sizeof(key) + strlen(family) + strlen(series) + 2 > sizeof(result->bytes))
        return false;
    next = stpcpy(stpcpy(mempcpy(next, &key, sizeof(key)), family) + 1, series) + 1;
    result->size = (size_t)(next - result->bytes);
    return true;
}

int history_db_read(const void *request, UNUSED size_t size, WorkResult *result)
{
    const HistoryQuery *query = request;
    CLEANUP(finalize) sqlite3_stmt *statement = NULL;
    int64_t count = 0;
    int step;

    if (open_database(query->file.path, result) < 0)
        return -EIO;
    if (sqlite3_prepare_v2(database, choose_statement(query), -1, &statement, NULL) != SQLITE_OK)
        return fail(result, NULL);
    bind_query(statement, query);
    while ((step = sqlite3_step(statement)) == SQLITE_ROW && append_row(statement, result))
        count++;
    if (step == SQLITE_ROW)
        return count ? true : fail(result, "a record is too large");
    return step == SQLITE_DONE ? count == MIN(query->limit, PAGE_ROWS) : fail(result, NULL);
}
