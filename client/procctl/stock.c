#include "stock.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util.h"

/* On a large node it can be many scans behind. */
#define PATIENCE_USEC (120 * USEC_PER_SEC)
#define MOST_RECORDS (1 << 22)

/* As numbered from HTCondor 9.11, which is dialect D. Before, each was one more. */
enum command {
    GET_USAGE = 9,
    TAKE_SNAPSHOT = 11,
    DUMP = 12,
};

struct request {
    int32_t pid, serial, command, family;
};

static int open_fifo(const char *path, int mode)
{
    struct stat info;

    if (lstat(path, &info) < 0 || !S_ISFIFO(info.st_mode))
        return -1;
    return open(path, mode | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
}

int stock_open(struct stock *stock, const char *address, const char *dialect)
{
    AUTO_FREE char *watchdog = string_printf("%s.watchdog", address);

    *stock = (struct stock){address, dialect[0], open_fifo(address, O_RDWR),
                            open_fifo(watchdog, O_RDWR), .held = -1};
    if (stock->requests < 0 || stock->watchdog < 0)
        return FAIL(STATUS_NOT_PERMITTED, "cannot open the FIFOs at %s: %s", address,
                    strerror(errno));
    return STATUS_OK;
}

void stock_close(struct stock *stock)
{
    if (stock->address) {
        close(stock->held);
        close(stock->requests);
        close(stock->watchdog);
    }
    free(stock->records);
    *stock = (struct stock){0};
}

static char *reply_path(const struct stock *stock, const struct request *request)
{
    return string_printf("%s.%d.%d", stock->address, request->pid, request->serial);
}

static struct request request_new(struct stock *stock, enum command command, int32_t family)
{
    return (struct request){getpid(), stock->serial++, (int)command + (stock->dialect < 'D'),
                            family};
}

static int open_reply(const struct stock *stock, const struct request *request, int mode)
{
    AUTO_FREE char *path = reply_path(stock, request);

    return mkfifo(path, 0600) < 0 && errno != EEXIST ? -1 : open_fifo(path, mode);
}

static void remove_reply(const struct stock *stock, const struct request *request)
{
    AUTO_FREE char *path = reply_path(stock, request);

    unlink(path);
}

static bool await(int fd, short events)
{
    errno = ETIMEDOUT;
    return poll(&(struct pollfd){fd, events, 0}, 1, PATIENCE_USEC / USEC_PER_MSEC) > 0;
}

static bool send_bytes(const struct stock *stock, const void *bytes, size_t size)
{
    return await(stock->requests, POLLOUT) && write(stock->requests, bytes, size) == (ssize_t)size;
}

static bool receive(int fd, void *bytes, size_t size)
{
    for (ssize_t count; size > 0; size -= (size_t)count, bytes = (char *)bytes + count)
        if (!await(fd, POLLIN) || (count = read(fd, bytes, size)) <= 0)
            return false;
    return true;
}

static int end_exchange(const struct stock *stock, const struct request *request, int fd, bool ok)
{
    int status = ok ? STATUS_OK
                    : FAIL(STATUS_FAILED, "condor_procd at %s does not answer: %s", stock->address,
                           strerror(errno));

    close(fd);
    remove_reply(stock, request);
    return status;
}

int stock_snapshot(struct stock *stock)
{
    struct request request = request_new(stock, TAKE_SNAPSHOT, 0);
    int fd = open_reply(stock, &request, O_RDWR);
    int32_t status;

    return end_exchange(stock, &request, fd,
                        fd >= 0 && send_bytes(stock, &request, offsetof(struct request, family)) &&
                            receive(fd, &status, sizeof(status)));
}

int stock_usage(struct stock *stock, HandoverRecord *family)
{
    struct request request = request_new(stock, GET_USAGE, family->pid);
    int fd = open_reply(stock, &request, O_RDWR);
    int32_t status;
    /* Seconds in user mode and in the kernel, a rate, and the peak in KiB. */
    int64_t usage[4] = {0};
    bool ok = fd >= 0 && send_bytes(stock, &request, sizeof(request)) &&
              receive(fd, &status, sizeof(status)) && (status || receive(fd, usage, sizeof(usage)));

    family->cpu_user = usage[0] * USEC_PER_SEC;
    family->cpu_system = usage[1] * USEC_PER_SEC;
    family->image_peak = usage[3] * 1024;
    return end_exchange(stock, &request, fd, ok);
}

static bool receive_family(struct stock *stock, int fd)
{
    struct {
        int32_t parent, root, watcher, count;
    } head;
    struct {
        int32_t pid, parent;
        int64_t start_ticks, user, system;
    } member;

    if (!receive(fd, &head, sizeof(head)) || head.count < 0 ||
        stock->n_records + (size_t)head.count > MOST_RECORDS)
        return false;
    stock->records = must(reallocarray(stock->records, stock->n_records + 1 + (size_t)head.count,
                                       sizeof(*stock->records)));
    stock->records[stock->n_records++] =
        (HandoverRecord){HANDOVER_FAMILY, head.root, head.parent, .watcher = head.watcher};
    for (; head.count > 0 && receive(fd, &member, sizeof(member)); head.count--)
        stock->records[stock->n_records++] =
            (HandoverRecord){HANDOVER_MEMBER, member.pid, .time = member.start_ticks};
    return head.count == 0;
}

/* condor_procd writes its replies with blocking calls, so a full FIFO keeps it waiting. */
static int open_full_reply(const struct stock *stock, const struct request *request)
{
    int reader = open_reply(stock, request, O_RDONLY),
        writer = open_reply(stock, request, O_WRONLY);
    static const char PAGE[4096];

    while (write(writer, PAGE, sizeof(PAGE)) > 0)
        continue;
    close(writer);
    return reader;
}

/* The FIFO counts as hung up until condor_procd has opened it. */
static bool await_writer(int fd)
{
    int64_t deadline = monotonic_usec() + PATIENCE_USEC;
    struct pollfd state = {fd, .events = 0};

    errno = ETIMEDOUT;
    while (poll(&state, 1, 0) > 0 && msec_until(deadline) > 0)
        poll(NULL, 0, 1);
    return state.revents == 0;
}

/* The two requests go in one write, so that nothing changes between them. */
int stock_dump(struct stock *stock, bool hold)
{
    struct request requests[2];
    int32_t status, count;

    requests[0] = request_new(stock, DUMP, 0);
    requests[1] = request_new(stock, GET_USAGE, 0);
    int fd = open_reply(stock, requests, O_RDWR);
    stock->held = hold ? open_full_reply(stock, &requests[1]) : -1;
    stock->n_records = 0;

    bool ok = fd >= 0 && (!hold || stock->held >= 0) &&
              send_bytes(stock, requests, sizeof(*requests) * (1 + hold)) &&
              receive(fd, &status, sizeof(status)) && status == 0 &&
              receive(fd, &count, sizeof(count));
    while (ok && count-- > 0)
        ok = receive_family(stock, fd);
    int result = end_exchange(stock, requests, fd, ok && (!hold || await_writer(stock->held)));
    remove_reply(stock, &requests[1]);
    return result;
}

HandoverRecord *stock_family(const struct stock *stock, int64_t root)
{
    for (size_t i = 0; i < stock->n_records; i++)
        if (stock->records[i].kind == HANDOVER_FAMILY && stock->records[i].pid == root)
            return &stock->records[i];
    return NULL;
}
