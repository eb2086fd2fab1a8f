#include "procd/linux/queue.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "procd/base/health.h"
#include "procd/driver/process.h"
#include "procd/driver/state-file.h"
#include "procd/linux/loop.h"
#include "procd/linux/supervision.h"

#define RECORD_SIZE ((off_t)sizeof(QueueRecord))
/* Space is given back after this many records. */
#define PUNCH_RECORDS 2048
#define ADVICE "Load libprocd-condor.so into the master, so that HTCondor never waits for procd."

static struct {
    char *path, *wakeup_path;
    int fd, wakeup;
    QueueHeader *header;
    sd_event_source *source;
    void (*ready)(void *data);
    /* The header's counts of those names, as last seen. */
    unsigned appended, clients;
    int64_t punched;
    /* For punching holes; NULL on a tmpfs. */
    Pool *pool;
} queue = {.fd = -1, .wakeup = -1};

static bool is_private(int fd, mode_t type, uid_t owner)
{
    struct stat info;

    return fstat(fd, &info) == 0 && (info.st_mode & (S_IFMT | 077)) == type && info.st_nlink == 1 &&
           info.st_uid == owner;
}

static int open_existing(const char *path, mode_t type, uid_t owner)
{
    struct stat info;
    /* Merely opening a device can have effects. */
    bool has_type = lstat(path, &info) == 0 && (info.st_mode & S_IFMT) == type;
    int fd = has_type ? open(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC) : -1;

    if (!is_private(fd, type, owner))
        closep(&fd);
    return fd;
}

static int open_new(const char *path, mode_t type, uid_t owner)
{
    unlink(path);
    int fd = mknod(path, type | 0600, 0) < 0 ? -1 : open_existing(path, type, geteuid());

    if (fd >= 0 && fchown(fd, owner, (gid_t)-1) < 0)
        closep(&fd);
    return fd;
}

static uint64_t this_boot(void)
{
    char boot_id[BOOT_ID_SIZE + 1];

    state_file_boot_id(boot_id);
    return text_hash(boot_id);
}

static bool is_usable(void)
{
    uint64_t start[2];

    return pread(queue.fd, start, sizeof(start), 0) == sizeof(start) && start[0] == QUEUE_MAGIC &&
           start[1] == this_boot() && lseek(queue.fd, 0, SEEK_END) >= QUEUE_RECORDS_OFFSET;
}

/* Touching a page that cannot be allocated would raise SIGBUS. */
static bool allocate(size_t offset, size_t size)
{
    errno = posix_fallocate(queue.fd, (off_t)offset, (off_t)size);
    return errno == 0;
}

static bool open_files(uid_t owner)
{
    queue.fd = open_existing(queue.path, S_IFREG, owner);
    queue.wakeup = open_existing(queue.wakeup_path, S_IFIFO, owner);
    if (queue.wakeup < 0)
        queue.wakeup = open_new(queue.wakeup_path, S_IFIFO, owner);
    if (!is_usable()) {
        closep(&queue.fd);
        queue.fd = open_new(queue.path, S_IFREG, owner);
        if (queue.fd < 0 || ftruncate(queue.fd, QUEUE_RECORDS_OFFSET) < 0 ||
            !allocate(0, offsetof(QueueHeader, marks)))
            return false;
    }
    if (queue.wakeup < 0 || fcntl(queue.fd, F_SETLK, &(struct flock){.l_type = F_RDLCK}) < 0)
        return false;
    void *mapping =
        mmap(NULL, sizeof(QueueHeader), PROT_READ | PROT_WRITE, MAP_SHARED, queue.fd, 0);
    queue.header = mapping == MAP_FAILED ? NULL : mapping;
    return queue.header != NULL;
}

static void report_clients(void)
{
    CLEANUP(buffer_deinit) Buffer names = {0};

    queue.clients = queue.header->clients;
    for (size_t i = 0; i < ARRAY_SIZE(QUEUE_CLIENTS); i++) {
        if (queue.clients & 1U << i) {
            buffer_append_text(&names, names.size ? ", " : "");
            buffer_append_text(&names, QUEUE_CLIENTS[i]);
        }
    }
    if (names.size)
        feature_set("adapter", FEATURE_OK, NULL, "used by %.*s", (int)names.size, names.data);
    else
        feature_set("adapter", FEATURE_OFF, ADVICE, "no HTCondor daemon has it");
}

void queue_open(const Settings *settings, pid_t master, int dialect)
{
    int mark_limit = marks_first_free_limit();
    const char *obstacle = !settings->state || !settings->marks
                               ? "it needs the settings state and marks"
                           : mark_limit < 0 ? "no resource limit is free for marks"
                                            : NULL;

    queue.path = xasprintf("%s.queue", settings->address);
    queue.wakeup_path = xasprintf("%s.wakeup", settings->address);
    if (obstacle || !open_files(settings->client_uid)) {
        feature_set("adapter", FEATURE_OFF, NULL, "not offered: %s",
                    obstacle ? obstacle : strerror(errno));
        queue_close(true);
        return;
    }
    QueueHeader *header = queue.header;
    if (header->master != master)
        header->clients = 0;
    header->id = header->id ? header->id : clock_now();
    header->boot = this_boot();
    header->master = master;
    header->dialect = dialect;
    header->mark_limit = mark_limit;
    header->slots_used = 0;
    header->done = header->released;
    header->heartbeat = clock_now();
    /* What a server of the same supervisor had read is in the journal. */
    header->starts += !supervision_is_successor();
    header->magic = QUEUE_MAGIC;
    queue.appended = header->appended - 1;
    queue.pool = state_file_is_in_memory(queue.path) ? NULL : pool_new(0, 1);
    report_clients();
}

void queue_identify(OwnedFile *records, OwnedFile *wakeup)
{
    *records = owned_file_identify(queue.path, queue.fd);
    *wakeup = owned_file_identify(queue.wakeup_path, queue.wakeup);
}

void queue_close(bool remove)
{
    if (remove && queue.path) {
        owned_file_remove(queue.path, queue.fd);
        owned_file_remove(queue.wakeup_path, queue.wakeup);
    }
    if (queue.header)
        munmap(queue.header, sizeof(QueueHeader));
    pool_free(queue.pool);
    sd_event_source_unref(queue.source);
    closep(&queue.fd);
    closep(&queue.wakeup);
    free(queue.path);
    free(queue.wakeup_path);
    queue = (__typeof__(queue)){.fd = -1, .wakeup = -1};
}

static int on_wakeup(UNUSED sd_event_source *source, int fd, UNUSED uint32_t events, void *data)
{
    char bytes[4096];

    if (read(fd, bytes, sizeof(bytes)) > 0)
        queue.ready(data);
    return 0;
}

int64_t queue_attach(void (*ready)(void *data), void *data)
{
    queue.ready = ready;
    if (queue.header &&
        sd_event_add_io(loop_event(), &queue.source, queue.wakeup, EPOLLIN, on_wakeup, data) < 0)
        abort();
    return queue.header ? queue.header->id : 0;
}

void queue_tick(int64_t rest)
{
    if (queue.clients != queue.header->clients)
        report_clients();
    if (!queue.clients)
        return;
    queue.header->heartbeat = clock_now() + rest;
    /* An adapter can die between its write and its count. */
    queue.appended = queue.header->appended - 1;
}

bool queue_has_news(void)
{
    return queue.appended != queue.header->appended;
}

void queue_read(int64_t first, size_t count, Buffer *records)
{
    unsigned appended = queue.header->appended;
    size_t wanted = count * sizeof(QueueRecord);
    ssize_t size = pread(queue.fd, buffer_reserve(records, wanted), wanted,
                         QUEUE_RECORDS_OFFSET + first * RECORD_SIZE);

    if (size > 0)
        records->size += (size_t)(size - size % RECORD_SIZE);
    if (size < (ssize_t)wanted)
        queue.appended = appended;
}

int64_t queue_count_records(void)
{
    return MAX(lseek(queue.fd, 0, SEEK_END) - QUEUE_RECORDS_OFFSET, 0) / RECORD_SIZE;
}

bool queue_sleep(void)
{
    if (!queue.header->asleep)
        queue.header->asleep = true;
    return !queue_has_news();
}

typedef struct {
    OwnedFile file;
    int64_t records;
} Punch;

static void punch(int fd, int64_t records)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, QUEUE_RECORDS_OFFSET,
              records * RECORD_SIZE);
}

static int punch_work(const void *request, UNUSED size_t size, UNUSED WorkResult *result)
{
    const Punch *work = request;
    CLEANUP(closep) int fd = open(work->file.path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    OwnedFile found = owned_file_identify(work->file.path, fd);

    if (found.device == work->file.device && found.inode == work->file.inode)
        punch(fd, work->records);
    return 0;
}

void queue_report_done(int64_t next)
{
    queue.header->done = next;
}

void queue_release(int64_t next)
{
    queue.header->released = next;
    if (next - queue.punched < PUNCH_RECORDS)
        return;
    queue.punched = next;

    Punch work = {owned_file_identify(queue.path, queue.fd), next};
    if (queue.pool)
        pool_submit(queue.pool, &(Work){punch_work, &work, .size = sizeof(work)});
    else
        punch(queue.fd, next);
}

int64_t queue_most_ahead(void)
{
    return 4096;
}

int64_t queue_first_unreleased(void)
{
    return MIN(MAX(queue.header->released, 0), queue_count_records());
}

static int take_slot(void)
{
    QueueHeader *header = queue.header;
    unsigned used = MIN(header->slots_used, QUEUE_USAGE_SLOTS);

    for (unsigned i = 0; i < used; i++)
        if (!header->marks[i])
            return (int)i + 1;
    if (used == QUEUE_USAGE_SLOTS ||
        !allocate(offsetof(QueueHeader, marks) + used * sizeof(uint64_t), sizeof(uint64_t)) ||
        !allocate(offsetof(QueueHeader, slots) + used * sizeof(QueueSlot), sizeof(QueueSlot)))
        return 0;
    header->marks[used] = 0;
    header->slots_used = used + 1;
    return (int)used + 1;
}

void queue_publish(int *slot, uint64_t mark, QueueUsage usage)
{
    bool is_new = *slot == 0, asked_for = usage.measured_at != 0;

    if (is_new && !(*slot = take_slot()))
        return;
    QueueSlot *shared = &queue.header->slots[*slot - 1];
    if (!is_new)
        usage.measured_at = MAX(usage.measured_at, shared->usage.measured_at);
    shared->version |= 1;
    shared->usage = usage;
    queue.header->marks[*slot - 1] = mark;
    shared->version++;
    if (asked_for) {
        queue.header->answers++;
        syscall(SYS_futex, &queue.header->answers, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
    }
}

void queue_unpublish(int *slot)
{
    if (*slot)
        queue.header->marks[*slot - 1] = 0;
    *slot = 0;
}
