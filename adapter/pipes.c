/* Each forwarded request has a reply FIFO of its own, so that a reply which comes after the
 * deadline cannot pass for that of the next. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "adapter/adapter.h"

#define CHECK_MSEC 50
/* Room for a dump of 32,000 processes. */
#define LONG_REPLY_BYTES MIB

/* printf needs more stack than a cloned child has. */
static char *append_number(char *text, uint32_t number)
{
    if (number >= 10)
        text = append_number(text, number / 10);
    *text++ = (char)('0' + number % 10);
    *text = '\0';
    return text;
}

static bool send_request(const char *request, size_t size)
{
    /* Held for reading too, the FIFO cannot raise SIGPIPE. */
    CLEANUP(closep) int fifo = libc()->open(connection.address, O_RDWR | O_NONBLOCK | O_CLOEXEC);

    return fifo >= 0 && libc()->write(fifo, request, size) == (ssize_t)size;
}

/* The daemon closes the FIFO when the reply is whole. Returns 1 then, 0 before, or -1. */
static int pass_on(int fifo, size_t *passed)
{
    ssize_t count;

    if (poll(&(struct pollfd){fifo, POLLIN, 0}, 1, CHECK_MSEC) <= 0)
        return 0;
    static char bytes[PIPE_BUF];
    while ((count = libc()->read(fifo, bytes, sizeof(bytes))) > 0) {
        if (*passed == 0)
            fcntl(connection.replies, F_SETFL, O_NONBLOCK);
        if (count == sizeof(bytes) && *passed < 2 * sizeof(bytes))
            fcntl(connection.replies, F_SETPIPE_SZ, LONG_REPLY_BYTES);
        if (libc()->write(connection.replies, bytes, (size_t)count) != count)
            return -1;
        *passed += (size_t)count;
    }
    if (count == 0 && *passed == 0)
        sleep_for(CHECK_MSEC * MSEC);
    return count == 0 && *passed > 0;
}

static bool exchange(const char *request, size_t size, int fifo, int64_t deadline)
{
    unsigned sent_to = connection.header->starts - 1;
    size_t passed = 0;
    int result = 0;

    while (result == 0 && clock_now() < deadline) {
        unsigned daemon = connection.header->starts;

        /* What a daemon had not read may have died with it. */
        if (daemon != sent_to && passed == 0 && send_request(request, size))
            sent_to = daemon;
        bool served = connection_is_served();
        result = pass_on(fifo, &passed);
        if (!served)
            break;
    }
    return result > 0;
}

bool pipes_forward(const char *bytes, size_t size)
{
    static char request[STOCK_MAX_REQUEST], path[PATH_MAX];
    int64_t deadline = clock_now() + ANSWER_DEADLINE;
    /* Above any serial of the client's own. */
    uint32_t header[2], serial = 1U << 30 | (uint32_t)(clock_now() % (1 << 30));

    if (size < sizeof(header) || size > sizeof(request) || !connection_is_served() ||
        !connection_drain(deadline))
        return false;
    memcpy(header, bytes, sizeof(header));
    header[1] = serial;
    memcpy(mempcpy(request, header, sizeof(header)), bytes + sizeof(header), size - sizeof(header));
    char *end = append_number(stpcpy(stpcpy(path, connection.address), "."), header[0]);
    append_number(stpcpy(end, "."), serial);
    if (libc()->mkfifo(path, 0600) < 0)
        return false;

    CLEANUP(closep) int fifo = libc()->open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    bool answered = fifo >= 0 && exchange(request, size, fifo, deadline);
    libc()->unlink(path);
    return answered;
}
