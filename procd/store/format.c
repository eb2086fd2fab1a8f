#include "procd/store/format.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "procd/model/job.h"
#include "procd/model/orders.h"
#include "procd/store/record.h"

#define MAGIC "procd state\n"

typedef struct {
    char magic[sizeof(MAGIC) - 1];
    uint32_t format;
    char boot_id[BOOT_ID_SIZE];
    uint32_t checksum;
} FileHeader;

typedef struct {
    uint32_t size, checksum, header_checksum;
} FrameHeader;

/* The latest record with some key. */
typedef struct {
    int64_t key;
    Codec codec;
    UT_hash_handle hh;
} Latest;

typedef struct {
    Latest *families, *processes, *series;
    /* Codec, in the order of their ends. */
    Buffer history;
    int64_t next_family_id, next_rule_order;
    Codec cgroup_tops, queue;
    bool format_1;
} Index;

static uint32_t checksum(const void *bytes, size_t size)
{
    return htole32((uint32_t)crc32(0, bytes, (unsigned)size));
}

/* A record is its type, its size, and that many bytes. */
static void put_record(Buffer *out, RecordType type, Codec *fields)
{
    Codec codec = {.out = out};

    codec_number(&codec, type);
    codec_number(&codec, (int64_t)fields->out->size);
    buffer_append(out, fields->out->data, fields->out->size);
    fields->out->size = 0;
}

static void put_family(Tracker *tracker, Family *family, bool whole, Codec *fields, Buffer *out)
{
    FamilyLinks links = {family->id,
                         family->finished_at,
                         family->parent ? family->parent->id : 0,
                         family->root != NULL,
                         family->watcher != NULL,
                         tracker_resolve(tracker, family->reaper) ? family->reaper.pid : 0};

    codec_family_links(fields, &links);
    codec_family(fields, tracker, family);
    codec_rules(fields, tracker, family);
    codec_family_mark(fields, tracker, family);
    codec_job(fields, family);
    codec_postponed_signals(fields, &family->postponed_signals);
    put_record(out, RECORD_FAMILY, fields);
    family_unchanged(tracker, family);
    if (!family->job || !(whole || family->job->series_changed || family->finished_at))
        return;
    family->job->series_changed = false;
    codec_number(fields, family->id);
    codec_series(fields, family->job);
    put_record(out, RECORD_SERIES, fields);
}

static void put_gone(pid_t pid, Codec *fields, Buffer *out)
{
    codec_number(fields, pid);
    put_record(out, RECORD_PROCESS_GONE, fields);
}

static void put_process(Tracker *tracker, Process *process, Codec *fields, Buffer *out)
{
    ProcessLinks links = {process->pid, process->family ? process->family->id : 0,
                          process->parent ? process->parent->pid : 0};
    bool was_saved = process->saved;

    process_unchanged(tracker, process);
    process->saved = process->family || process->watched;
    if (process->saved) {
        codec_process_links(fields, &links);
        codec_process(fields, process);
        put_record(out, RECORD_PROCESS, fields);
    } else if (was_saved) {
        put_gone(process->pid, fields, out);
    }
}

static size_t frame_begin(Tracker *tracker, Codec *fields, Buffer *out)
{
    size_t start = out->size;

    BUFFER_PUSH(out, (FrameHeader){0});
    codec_number(fields, tracker->next_family_id);
    codec_number(fields, tracker->next_rule_order);
    put_record(out, RECORD_COUNTERS, fields);
    if (tracker->queue_registered) {
        codec_queue(fields, tracker);
        put_record(out, RECORD_QUEUE, fields);
    }
    if (tracker->cgroup_tops_changed) {
        codec_cgroup_tops(fields, tracker->cgroup_tops);
        put_record(out, RECORD_CGROUP_TOPS, fields);
    }
    tracker->cgroup_tops_changed = false;
    return start;
}

static void frame_end(Buffer *out, size_t start)
{
    size_t size = out->size - start - sizeof(FrameHeader);
    FrameHeader header = {.size = htole32((uint32_t)size),
                          .checksum = checksum(out->data + out->size - size, size)};

    header.header_checksum = checksum(&header, offsetof(FrameHeader, header_checksum));
    memcpy(out->data + start, &header, sizeof(header));
}

void state_encode_changes(Tracker *tracker, const Buffer *forgotten, Buffer *out)
{
    CLEANUP(buffer_deinit) Buffer scratch = {0};
    Codec fields = {.out = &scratch};
    size_t start = frame_begin(tracker, &fields, out);

    for (size_t i = 0; i < BUFFER_COUNT(forgotten, pid_t); i++)
        put_gone(BUFFER_AT(forgotten, pid_t, i), &fields, out);
    while (tracker->changed_families)
        put_family(tracker, tracker->changed_families, false, &fields, out);
    while (tracker->changed_processes)
        put_process(tracker, tracker->changed_processes, &fields, out);
    frame_end(out, start);
}

void state_encode_all(Tracker *tracker, const char *boot_id, Buffer *out)
{
    CLEANUP(buffer_deinit) Buffer scratch = {0};
    Codec fields = {.out = &scratch};
    FileHeader header = {.format = htole32(STATE_FORMAT)};
    Family *finished;

    memcpy(header.magic, MAGIC, sizeof(header.magic));
    memcpy(header.boot_id, boot_id, BOOT_ID_SIZE);
    header.checksum = checksum(&header, offsetof(FileHeader, checksum));
    BUFFER_PUSH(out, header);
    tracker->cgroup_tops_changed = true;

    size_t start = frame_begin(tracker, &fields, out);
    DL_FOREACH (tracker->history, finished)
        put_family(tracker, finished, true, &fields, out);
    FAMILY_FOREACH (tracker, (Family *)NULL, family)
        put_family(tracker, family, true, &fields, out);
    for (Process *process = tracker->processes; process; process = process->hh.next)
        put_process(tracker, process, &fields, out);
    frame_end(out, start);
    /* So that the tail, which is what gets torn, is never everything. */
    frame_end(out, frame_begin(tracker, &fields, out));
}

/* With a NULL record, the key is dropped. */
static void index_set(Latest **table, int64_t key, const Codec *record)
{
    Latest *latest;

    HASH_FIND(hh, *table, &key, sizeof(key), latest);
    if (latest && !record) {
        HASH_DEL(*table, latest);
        free(latest);
    }
    if (!record)
        return;
    if (!latest) {
        latest = xcalloc(sizeof(*latest));
        latest->key = key;
        HASH_ADD(hh, *table, key, sizeof(key), latest);
    }
    latest->codec = *record;
}

static void index_deinit(Index *index)
{
    while (index->families)
        index_set(&index->families, index->families->key, NULL);
    while (index->processes)
        index_set(&index->processes, index->processes->key, NULL);
    while (index->series)
        index_set(&index->series, index->series->key, NULL);
    buffer_deinit(&index->history);
}

static void index_record(Index *index, int64_t type, Codec record)
{
    Codec head = record;
    int64_t key = codec_number(&head, 0), second = codec_number(&head, 0);

    if (type == RECORD_CGROUP_TOPS)
        index->cgroup_tops = record;
    if (type == RECORD_QUEUE)
        index->queue = record;
    if (type == RECORD_SERIES)
        index_set(&index->series, key, &record);
    if (key <= 0 || key > INT64_MAX / 2 || (type >= RECORD_PROCESS && key > INT32_MAX))
        return;
    if (type == RECORD_COUNTERS) {
        index->next_family_id = key;
        index->next_rule_order = MIN(second, INT64_MAX / 2);
    } else if (type == RECORD_FAMILY) {
        index_set(&index->families, key, second ? NULL : &record);
        if (second)
            BUFFER_PUSH(&index->history, record);
    } else if (type == RECORD_PROCESS || type == RECORD_PROCESS_GONE) {
        index_set(&index->processes, key, type == RECORD_PROCESS ? &record : NULL);
    }
}

static void index_frame(Index *index, Codec frame)
{
    while (frame.next < frame.end) {
        int64_t type = codec_number(&frame, 0), size = codec_number(&frame, 0);

        if (size < 0 || size > frame.end - frame.next)
            return;
        index_record(index, type, (Codec){NULL, frame.next, frame.next + size, index->format_1});
        frame.next += size;
    }
}

static bool frame_read(const unsigned char *next, const unsigned char *end, Codec *ret)
{
    FrameHeader header;

    if ((size_t)(end - next) < sizeof(header))
        return false;
    memcpy(&header, next, sizeof(header));
    next += sizeof(header);

    size_t size = le32toh(header.size);
    if (size > (size_t)(end - next) ||
        header.header_checksum != checksum(&header, offsetof(FrameHeader, header_checksum)) ||
        header.checksum != checksum(next, size))
        return false;
    *ret = (Codec){.next = next, .end = next + size};
    return true;
}

static StateVerdict index_file(Index *index, const unsigned char *first, const unsigned char *end)
{
    const unsigned char *next = first;
    Codec frame;

    for (; frame_read(next, end, &frame); next = frame.end)
        index_frame(index, frame);
    /* The first frame is whole before the file gets its name. */
    if (next == first)
        return STATE_DAMAGED;
    if (next == end)
        return STATE_WHOLE;
    while (++next < end)
        if (frame_read(next, end, &frame))
            return STATE_DAMAGED;
    return STATE_TORN;
}

static void load_family(Tracker *tracker, const Index *index, Codec codec)
{
    FamilyLinks links = {0};
    const Latest *series;

    codec_family_links(&codec, &links);
    if (!links.finished_at && family_find(tracker, links.id))
        return;

    Family *family = family_new(), *parent = family_find(tracker, links.parent_id);
    family->id = links.id;
    family->finished_at = links.finished_at;
    codec_family(&codec, tracker, family);
    if (family->finished_at)
        buffer_deinit(&family->orders);
    family->state = family->finished_at ? FAMILY_FINISHED : family_active_state(family);
    family_insert(tracker, family, family_depth(parent) < MAX_FAMILY_DEPTH ? parent : NULL);
    codec_rules(&codec, tracker, family);
    if (codec.format_1)
        return;
    codec_family_mark(&codec, tracker, family);
    codec_job(&codec, family);
    codec_postponed_signals(&codec, &family->postponed_signals);
    HASH_FIND(hh, index->series, &links.id, sizeof(links.id), series);
    if (!series || !family->job)
        return;
    codec = series->codec;
    codec_number(&codec, 0);
    codec_series(&codec, family->job);
}

static void load_process(Tracker *tracker, Codec codec)
{
    ProcessLinks links = {0};

    codec_process_links(&codec, &links);

    Process *process = tracker_add(tracker, (pid_t)links.pid, 0);
    codec_process(&codec, process);
    process->epoch = 0;
    tracker_set_family(tracker, process, family_find(tracker, links.family_id));
}

static void link_process(Tracker *tracker, Codec codec)
{
    ProcessLinks links = {0};

    codec_process_links(&codec, &links);

    Process *process = tracker_find(tracker, (pid_t)links.pid);
    bool reparented = process->reparented;
    process_set_parent(process, tracker_find(tracker, (pid_t)links.parent_pid));
    process->reparented = reparented;
}

static void link_family(Tracker *tracker, Codec codec)
{
    FamilyLinks links = {0};

    codec_family_links(&codec, &links);

    Family *family = family_find(tracker, links.id);
    Process *root = tracker_find(tracker, family->root_pid);
    Process *reaper = tracker_find(tracker, (pid_t)links.reaper_pid);
    if (links.parent_id > links.id && family_find(tracker, links.parent_id))
        family_nest(tracker, family, family_find(tracker, links.parent_id));
    if (links.has_root && root && root->family == family) {
        family->root = root;
        root->roots = family;
    }
    if (links.has_watcher)
        family_set_watcher(tracker, family, tracker_find(tracker, family->watcher_pid));
    if (reaper)
        family->reaper = process_ref(reaper);
}

static int compare_keys(const Latest *a, const Latest *b)
{
    return (a->key > b->key) - (a->key < b->key);
}

static void load(Tracker *tracker, Index *index)
{
    const Latest *latest;

    codec_cgroup_tops(&index->cgroup_tops, tracker->cgroup_tops);
    codec_queue(&index->queue, tracker);
    for (size_t i = 0; i < BUFFER_COUNT(&index->history, Codec); i++)
        load_family(tracker, index, BUFFER_AT(&index->history, Codec, i));
    /* A family is younger than its parent, or else is nested afterwards. */
    HASH_SORT(index->families, compare_keys);
    for (latest = index->families; latest; latest = latest->hh.next)
        load_family(tracker, index, latest->codec);
    for (latest = index->processes; latest; latest = latest->hh.next)
        load_process(tracker, latest->codec);
    for (latest = index->processes; latest; latest = latest->hh.next)
        link_process(tracker, latest->codec);
    for (latest = index->families; latest; latest = latest->hh.next)
        link_family(tracker, latest->codec);
    tracker->next_family_id = MAX(index->next_family_id, 1);
    tracker->next_rule_order = index->next_rule_order;
}

StateVerdict state_decode(Tracker *tracker, const char *boot_id, const void *bytes, size_t size)
{
    CLEANUP(index_deinit) Index index = {0};
    const unsigned char *start = bytes;
    FileHeader header = {0};

    if (size < offsetof(FileHeader, boot_id))
        return STATE_DAMAGED;
    memcpy(&header, bytes, MIN(size, sizeof(header)));
    if (memcmp(header.magic, MAGIC, sizeof(header.magic)) != 0)
        return STATE_DAMAGED;
    if (le32toh(header.format) > STATE_FORMAT)
        return STATE_NEWER;
    if (size < sizeof(header) ||
        header.checksum != checksum(&header, offsetof(FileHeader, checksum)))
        return STATE_DAMAGED;
    if (memcmp(header.boot_id, boot_id, BOOT_ID_SIZE) != 0)
        return STATE_OTHER_BOOT;

    index.format_1 = le32toh(header.format) == 1;
    StateVerdict verdict = index_file(&index, start + sizeof(header), start + size);
    if (verdict != STATE_DAMAGED)
        load(tracker, &index);
    return verdict;
}
