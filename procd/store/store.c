/* Changes go out in batches, one at a time, so a slow disk makes them larger and not more. They
 * are always appended first, into reserved space, so that a full disk does not lose them. */
#include "procd/store/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/store/format.h"

#define SAVE_DELAY (20 * MSEC)
/* After this long, acknowledgements stop waiting for the disk. */
#define WRITE_TIMEOUT (400 * MSEC)
#define RETRY_DELAY SEC
/* An empty frame now and then keeps cleaners of old files away, and notices a removal. */
#define TOUCH_INTERVAL (60 * SEC)
/* The file is written anew once it outgrows this, and twice its size when last written. */
#define MIN_FILE_LIMIT MIB
#define PIECE_BYTES (WORK_MAX_BYTES - sizeof(StatePiece))

typedef enum {
    STORE_OK,
    /* The reserved space is in use, so changes are appended less often. */
    STORE_NO_RESERVE,
    /* Nobody waits for a save. */
    STORE_FAILING,
    STORE_STOPPED,
} StoreState;

struct Store {
    Tracker *tracker;
    Subscriber subscriber;
    StoreState state;
    const char *path;
    const Lock *lock;
    char boot_id[BOOT_ID_SIZE + 1];
    /* NULL on a tmpfs. */
    Pool *pool;
    Timer *timer;
    /* pid_t of saved processes that are gone. */
    Buffer forgotten;
    Waiters waiters;

    /* The batch that is being written: a frame to append, and then a whole new file. Either may be
     * empty. sent counts in the first that is not. */
    Buffer frame, file;
    size_t sent;
    int64_t batch_number, batch_began;
    /* Whether the file holds every earlier batch, so that it can be appended to. */
    bool is_current;
    size_t file_size, file_limit;
};

static bool has_changes(const Store *store)
{
    return store->tracker->changed_families || store->tracker->changed_processes ||
           store->forgotten.size;
}

static bool is_writing(const Store *store)
{
    return store->frame.size || store->file.size;
}

static void set_state(Store *store, StoreState state, const char *cause)
{
    store->state = state;
    if (state == STORE_OK)
        feature_set("state", FEATURE_OK, NULL, "saved in %s", store->path);
    else if (state != STORE_STOPPED)
        feature_set("state", FEATURE_FAILING,
                    "Free some space there, or repair the disk. Until then a restart of the "
                    "daemon may lose the latest changes.",
                    "cannot %s %s: %s", state == STORE_FAILING ? "save in" : "reserve space for",
                    store->path, cause);
    if (state >= STORE_FAILING)
        waiters_complete(&store->waiters, INT64_MAX, 0);
}

static void encode_batch(Store *store)
{
    if (store->is_current)
        state_encode_changes(store->tracker, &store->forgotten, &store->frame);
    store->forgotten.size = 0;
    store->file_size += store->frame.size;
    if (!store->is_current || store->file_size > store->file_limit)
        state_encode_all(store->tracker, store->boot_id, &store->file);
    store->batch_number++;
    store->batch_began = clock_now();
}

/* The frame or the file has been written, or has failed. */
static void end_write(Store *store, int status)
{
    bool appended = store->frame.size > 0;
    StoreState state = status == STATE_NO_RESERVE ? STORE_NO_RESERVE : STORE_OK;

    if (!appended) {
        store->file_size = status >= 0 ? store->file.size : store->file_size;
        store->file_limit = MAX(2 * store->file_size, MIN_FILE_LIMIT);
    }
    buffer_deinit(appended ? &store->frame : &store->file);
    store->sent = 0;
    if (status >= 0) {
        store->is_current = true;
        if (state != store->state)
            set_state(store, state, strerror(ENOSPC));
        waiters_complete(&store->waiters, store->batch_number, 0);
    } else if (appended) {
        /* The file may merely have been removed, or the worker killed. */
        store->is_current = false;
        if (!store->file.size)
            encode_batch(store);
    } else if (!store->is_current) {
        set_state(store, STORE_FAILING, strerror(-status));
    }
    if (!is_writing(store) && store->waiters.list.size)
        encode_batch(store);
}

static void note_result(Store *store, int status)
{
    if (status < 0 || store->sent == (store->frame.size ? store->frame.size : store->file.size))
        end_write(store, status);
}

static WorkCallback on_written;

static void write_pieces(Store *store)
{
    static _Alignas(StatePiece) char space[WORK_MAX_BYTES];
    StatePiece *piece = (StatePiece *)space;

    while (is_writing(store)) {
        const Buffer *source = store->frame.size ? &store->frame : &store->file;
        size_t size = MIN(source->size - store->sent, PIECE_BYTES);

        *piece =
            (StatePiece){store->path, *store->lock, .appends = source == &store->frame,
                         .first = store->sent == 0, .last = store->sent + size == source->size};
        memcpy(piece->bytes, source->data + store->sent, size);
        store->sent += size;
        size += offsetof(StatePiece, bytes);
        if (store->pool) {
            pool_submit(store->pool,
                        &(Work){state_file_write, piece, size, .done = on_written, .data = store});
            return;
        }
        note_result(store, state_file_write(piece, size, NULL));
    }
}

static void on_written(void *data, int status, UNUSED const WorkResult *result)
{
    Store *store = data;

    if (store->state == STORE_STOPPED)
        return;
    note_result(store, status);
    write_pieces(store);
}

static void save(Store *store)
{
    if (is_writing(store))
        return;
    encode_batch(store);
    write_pieces(store);
}

bool store_has_given_up(const Store *store)
{
    return !store || store->state >= STORE_FAILING;
}

void store_commit(Store *store, Completion *done, void *data)
{
    if (store_has_given_up(store) || !(has_changes(store) || is_writing(store))) {
        complete(done, data, 0, NULL);
        return;
    }
    waiters_add(&store->waiters, store->batch_number + has_changes(store), done, data);
    save(store);
}

static void on_timer(void *data)
{
    Store *store = data;

    if (has_changes(store) && store->state == STORE_OK)
        save(store);
}

static void on_notice(void *data, const Notice *notice)
{
    Store *store = data;

    if (notice->kind == NOTICE_FORGOTTEN) {
        /* While saving fails, the next batch is a whole file anyway. */
        if (!notice->process->saved || (!store->is_current && !is_writing(store)))
            return;
        BUFFER_PUSH(&store->forgotten, notice->process->pid);
    }
    timer_arm(store->timer, SAVE_DELAY);
}

void store_tick(Store *store)
{
    if (!store)
        return;
    int64_t age = clock_now() - store->batch_began;
    if (is_writing(store)) {
        if (store->state != STORE_FAILING && pool_is_hung(store->pool, WRITE_TIMEOUT))
            set_state(store, STORE_FAILING, "the write hangs");
    } else if (store->state == STORE_OK ? has_changes(store) || age > TOUCH_INTERVAL
                                        : age > RETRY_DELAY) {
        save(store);
    }
}

static void load(Store *store)
{
    CLEANUP(buffer_deinit) Buffer contents = {0};
    const Tracker *tracker = store->tracker;

    if (!state_file_read(store->path, &contents))
        return;
    StateVerdict verdict =
        state_decode(store->tracker, store->boot_id, contents.data, contents.size);
    if (verdict == STATE_DAMAGED || verdict == STATE_NEWER)
        state_file_set_aside(store->path,
                             verdict == STATE_NEWER ? "is of a newer format" : "is damaged");
    if (verdict == STATE_OTHER_BOOT)
        log_info("the saved state is from another boot, and is discarded");
    if (verdict == STATE_TORN)
        log_warning("the state file has a torn tail; its last change is lost");
    if (verdict == STATE_TORN || verdict == STATE_WHOLE)
        log_info("restored %u families and %u processes", HASH_CNT(by_id, tracker->by_id),
                 HASH_COUNT(tracker->processes));
}

Store *store_open(Tracker *tracker, const char *path, const Lock *lock)
{
    if (!path) {
        feature_set("state", FEATURE_OFF, "Set state = yes to survive a restart.",
                    "nothing is saved");
        return NULL;
    }
    Store *store = xcalloc(sizeof(*store));

    *store = (Store){
        .tracker = tracker,
        .subscriber = {.kinds = NOTICE_BIT(NOTICE_UNSAVED) | NOTICE_BIT(NOTICE_FORGOTTEN),
                       .handler = on_notice,
                       .data = store},
        .path = path,
        .lock = lock,
        .pool = state_file_is_in_memory(path) ? NULL : pool_new(0, 1),
        .timer = timer_new(on_timer, store),
    };
    state_file_boot_id(store->boot_id);
    load(store);
    tracker_subscribe(tracker, &store->subscriber);
    set_state(store, STORE_OK, NULL);
    return store;
}

void store_stop(Store *store)
{
    if (store)
        set_state(store, STORE_STOPPED, NULL);
}

void store_close(Store *store, bool discard)
{
    if (!store)
        return;
    pool_free(store->pool);
    if (discard)
        state_file_remove(store->path, store->lock);
    tracker_unsubscribe(store->tracker, &store->subscriber);
    timer_free(store->timer);
    buffer_deinit(&store->forgotten);
    buffer_deinit(&store->frame);
    buffer_deinit(&store->file);
    free(store);
}
