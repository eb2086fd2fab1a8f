/* Changes go out in batches, one at a time, so a slow disk makes them larger and not more. */
#include "procd/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/store/file.h"
#include "procd/store/format.h"

#define SAVE_DELAY (20 * MSEC)
/* After this long, acknowledgements stop waiting for the disk. */
#define TIMEOUT (400 * MSEC)
#define RETRY_DELAY SEC
/* An empty frame now and then keeps cleaners of old files away, and notices a removal. */
#define TOUCH_INTERVAL (60 * SEC)
/* The file is written anew before it outgrows this, or twice its size when last written. */
#define MIN_FILE_LIMIT MIB
enum {
    PIECE_BYTES = WORK_MAX_BYTES - 2 * PATH_MAX
};

typedef struct {
    int64_t batch;
    Completion *done;
    void *data;
} Waiter;

struct Store {
    Service *service;
    char *path;
    char boot_id[BOOT_ID_SIZE + 1];
    /* NULL on a tmpfs. */
    Pool *pool;
    sd_event_source *timer;
    /* pid_t of saved processes that are gone. */
    Buffer forgotten;
    /* Waiter, oldest first. */
    Buffer waiters;
    /* The batch being written, while its size is not 0. */
    Buffer batch;
    size_t batch_sent;
    bool batch_is_file;
    int64_t batch_number, batch_began;
    /* file_limit is 0 when the next batch must be a whole file. */
    size_t file_size, file_limit;
    bool failing;
};

static bool has_changes(const Store *store)
{
    const Tracker *tracker = &store->service->tracker;

    return tracker->changed_families || tracker->changed_processes || store->forgotten.size;
}

static void release_waiters(Store *store, int64_t batch)
{
    CLEANUP(buffer_deinit) Buffer waiters = buffer_take(&store->waiters);
    size_t count = 0;

    while (count < BUFFER_COUNT(&waiters, Waiter) &&
           BUFFER_AT(&waiters, Waiter, count).batch <= batch)
        count++;
    for (size_t i = count; i < BUFFER_COUNT(&waiters, Waiter); i++)
        BUFFER_PUSH(&store->waiters, BUFFER_AT(&waiters, Waiter, i));
    for (size_t i = 0; i < count; i++)
        BUFFER_AT(&waiters, Waiter, i).done(BUFFER_AT(&waiters, Waiter, i).data, 0, NULL);
}

static void report_success(Store *store)
{
    store->failing = false;
    service_set_feature(store->service, "state", FEATURE_OK, NULL, "saved in %s", store->path);
}

static void report_failure(Store *store, const char *cause)
{
    store->failing = true;
    service_set_feature(store->service, "state", FEATURE_FAILING,
                        "Free some space there, or mend the disk. Until then a restart of the "
                        "daemon loses the latest changes.",
                        "cannot save in %s: %s", store->path, cause);
    release_waiters(store, INT64_MAX);
}

/* A daemon whose files were removed must not replace those of one that has come since. */
static bool owns_name(const Store *store)
{
    return lock_is_held(store->service->lock);
}

static void save(Store *store);

static void end_batch(Store *store, int error)
{
    buffer_deinit(&store->batch);
    if (error) {
        store->file_limit = 0;
        /* The file may merely have been removed, or the worker killed. */
        if (store->batch_is_file)
            report_failure(store, strerror(-error));
        else
            save(store);
        return;
    }
    if (store->failing)
        report_success(store);
    release_waiters(store, store->batch_number);
    if (store->waiters.size)
        save(store);
}

/* Returns the size of the next piece of the batch. */
static size_t make_piece(Store *store, StatePiece *piece)
{
    size_t size = MIN(store->batch.size - store->batch_sent, PIECE_BYTES);
    char *bytes = stpcpy(piece->path_and_bytes, store->path) + 1;

    memcpy(bytes, store->batch.data + store->batch_sent, size);
    piece->begins_file = store->batch_is_file && store->batch_sent == 0;
    store->batch_sent += size;
    piece->ends_file = store->batch_is_file && store->batch_sent == store->batch.size;
    return (size_t)(bytes + size - (char *)piece);
}

static void write_on(void *data, int error, UNUSED const WorkResult *result)
{
    static char space[WORK_MAX_BYTES];
    Store *store = data;

    while (!error && store->batch_sent < store->batch.size) {
        size_t size = make_piece(store, (StatePiece *)space);

        if (store->pool) {
            pool_submit(store->pool,
                        &(Work){state_file_write, space, size, .done = write_on, .data = store});
            return;
        }
        error = state_file_write(space, size, NULL);
    }
    if (error != -ECANCELED)
        end_batch(store, error);
}

static void save(Store *store)
{
    Tracker *tracker = &store->service->tracker;

    if (store->batch.size)
        return;
    state_encode_changes(tracker, &store->forgotten, &store->batch);
    store->forgotten.size = 0;
    store->file_size += store->batch.size;
    store->batch_is_file = store->file_size > store->file_limit;
    if (store->batch_is_file) {
        store->batch.size = 0;
        state_encode_all(tracker, store->boot_id, &store->batch);
        store->file_size = store->batch.size;
        store->file_limit = MAX(2 * store->file_size, MIN_FILE_LIMIT);
    }
    store->batch_number++;
    store->batch_began = clock_now();
    store->batch_sent = 0;
    write_on(store, store->batch_is_file && !owns_name(store) ? -ESTALE : 0, NULL);
}

void service_commit(Service *service, Completion *done, void *data)
{
    Store *store = service->store;

    if (!store || service->stopping || store->failing ||
        !(has_changes(store) || store->batch.size)) {
        done(data, 0, NULL);
        return;
    }
    Waiter waiter = {store->batch_number + has_changes(store), done, data};
    BUFFER_PUSH(&store->waiters, waiter);
    save(store);
}

static int on_timer(UNUSED sd_event_source *source, UNUSED uint64_t time, void *data)
{
    Store *store = data;

    if (has_changes(store) && !store->failing)
        save(store);
    return 0;
}

void store_soon(Service *service)
{
    Store *store = service->store;

    if (store && has_changes(store))
        timer_arm(store->timer, SAVE_DELAY);
}

void store_forget(Service *service, const Process *process)
{
    /* While saving fails, the next batch is a whole file anyway. */
    if (service->store && process->saved &&
        (!service->store->failing || service->store->file_limit))
        BUFFER_PUSH(&service->store->forgotten, process->pid);
}

void store_tick(Service *service, int64_t now)
{
    Store *store = service->store;

    if (!store)
        return;
    int64_t age = now - store->batch_began;
    if (store->batch.size && !store->failing && pool_is_hung(store->pool, TIMEOUT)) {
        store->file_limit = 0;
        report_failure(store, "the write hangs");
    } else if (store->failing ? age > RETRY_DELAY : has_changes(store) || age > TOUCH_INTERVAL) {
        save(store);
    }
}

static bool is_in_memory(const char *path)
{
    CLEANUP(freep) char *copy = xasprintf("%s", path);
    struct statfs info;

    return statfs(dirname(copy), &info) == 0 && info.f_type == TMPFS_MAGIC;
}

void store_open(Service *service, const char *path)
{
    Store *store = xcalloc(sizeof(*store));

    store->service = service;
    string_set(&store->path, path);
    file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", store->boot_id, sizeof(store->boot_id));
    CLEANUP(freep) char *trouble = state_file_load(&service->tracker, path, store->boot_id);
    if (trouble)
        log_warning("%s", trouble);
    store->timer = timer_new(service->event, on_timer, store);
    if (!is_in_memory(path))
        store->pool = pool_new(service->event, 0, 1);
    service->store = store;
    report_success(store);
}

void store_close(Service *service, bool discard)
{
    Store *store = service->store;

    if (!store)
        return;
    release_waiters(store, INT64_MAX);
    service->store = NULL;
    pool_free(store->pool);
    if (discard && owns_name(store)) {
        CLEANUP(freep) char *fresh = xasprintf("%s.new", store->path);

        unlink(fresh);
        unlink(store->path);
    }
    sd_event_source_unref(store->timer);
    buffer_deinit(&store->forgotten);
    buffer_deinit(&store->waiters);
    buffer_deinit(&store->batch);
    free(store->path);
    free(store);
}
