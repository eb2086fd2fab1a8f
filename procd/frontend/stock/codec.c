#include "procd/frontend/stock/codec.h"

#include <errno.h>
#include <string.h>

enum {
    MARKER_SLOTS = 32,
    MARKER_TEXT = 73,
    /* With a four-byte flag, to 10.9; with a one-byte flag, from 23.0. */
    WIDE_SLOT = 80,
    NARROW_SLOT = 74,
    LARGEST_PID = 1 << 22,
};
_Static_assert(MARKER_SLOTS <= (int)MAX_MARKERS, "a block must fit");

static const struct {
    const char *name;
    /* Of the fixed arguments, a length among them included. */
    size_t size;
    /* For a command that ends in counted bytes, the answer to a wrong count. */
    StockStatus bad_length;
} COMMANDS[] = {
    [STOCK_REGISTER_SUBFAMILY] = {"REGISTER_SUBFAMILY", 12, 0},
    [STOCK_TRACK_VIA_ENVIRONMENT] = {"TRACK_VIA_ENVIRONMENT", 8, STATUS_BAD_ENVIRONMENT_INFO},
    [STOCK_TRACK_VIA_LOGIN] = {"TRACK_VIA_LOGIN", 8, STATUS_BAD_LOGIN_INFO},
    [STOCK_TRACK_VIA_ALLOCATED_GID] = {"TRACK_VIA_ALLOCATED_GID", 4, 0},
    [STOCK_TRACK_VIA_ASSOCIATED_GID] = {"TRACK_VIA_ASSOCIATED_GID", 8, 0},
    [STOCK_USE_GLEXEC] = {"USE_GLEXEC", 8, STATUS_BAD_GLEXEC_INFO},
    [STOCK_SIGNAL_PROCESS] = {"SIGNAL_PROCESS", 8, 0},
    [STOCK_SUSPEND_FAMILY] = {"SUSPEND_FAMILY", 4, 0},
    [STOCK_CONTINUE_FAMILY] = {"CONTINUE_FAMILY", 4, 0},
    [STOCK_KILL_FAMILY] = {"KILL_FAMILY", 4, 0},
    [STOCK_GET_USAGE] = {"GET_USAGE", 4, 0},
    [STOCK_UNREGISTER_FAMILY] = {"UNREGISTER_FAMILY", 4, 0},
    [STOCK_TAKE_SNAPSHOT] = {"TAKE_SNAPSHOT", 0, 0},
    [STOCK_DUMP] = {"DUMP", 4, 0},
    [STOCK_QUIT] = {"QUIT", 0, 0},
    [STOCK_TRACK_VIA_CGROUP] = {"TRACK_VIA_CGROUP", 12, STATUS_NO_CGROUP_ID_AVAILABLE},
    [STOCK_UNKNOWN] = {"an unknown command", 0, 0},
};

const char *stock_command_name(StockCommand command)
{
    return COMMANDS[command].name;
}

/* Both ends are on one machine, so its byte order is the protocol's. */
static int32_t number_at(const char *bytes, size_t size, size_t index)
{
    int32_t number = 0;

    if ((index + 1) * sizeof(number) <= size)
        memcpy(&number, bytes + index * sizeof(number), sizeof(number));
    return number;
}

static StockCommand command_of(Dialect dialect, int64_t number)
{
    if (dialect >= DIALECT_D && number >= STOCK_USE_GLEXEC)
        number++;
    return number < 0 || number > STOCK_UNKNOWN ? STOCK_UNKNOWN : (StockCommand)number;
}

static bool decode_markers(StockRequest *request)
{
    size_t slot = (request->text_size - sizeof(int32_t)) / MARKER_SLOTS;
    size_t flag = slot == WIDE_SLOT ? sizeof(int32_t) : 1;

    if (request->text_size != sizeof(int32_t) + MARKER_SLOTS * WIDE_SLOT &&
        request->text_size != sizeof(int32_t) + MARKER_SLOTS * NARROW_SLOT)
        return false;
    for (const char *next = request->text + sizeof(int32_t);
         request->n_markers < MARKER_SLOTS && memcmp(next, "\0\0\0", flag) != 0; next += slot) {
        if (!memchr(next + flag, '\0', MARKER_TEXT))
            return false;
        request->markers[request->n_markers++] = next + flag;
    }
    return true;
}

static bool decode_text(StockRequest *request)
{
    if (request->command == STOCK_TRACK_VIA_ENVIRONMENT)
        return decode_markers(request);
    if (request->text_size == 0)
        return false;
    if (request->command == STOCK_TRACK_VIA_CGROUP)
        return !memchr(request->text, '\0', request->text_size);
    return request->text[request->text_size - 1] == '\0';
}

int stock_decode(Dialect dialect, const char *bytes, size_t size, StockRequest *ret)
{
    *ret = (StockRequest){.command = STOCK_UNKNOWN, .refusal = STATUS_PROCESS_NOT_FOUND};
    if (size >= 2 * sizeof(int32_t)) {
        ret->client_pid = number_at(bytes, size, 0);
        ret->serial = number_at(bytes, size, 1);
    }
    if (size < STOCK_HEADER_SIZE)
        return 0;
    ret->command = command_of(dialect, number_at(bytes, size, 2));
    if (ret->command == STOCK_UNKNOWN)
        return -EBADMSG;

    size_t fixed = STOCK_HEADER_SIZE + COMMANDS[ret->command].size;
    if (size < fixed)
        return 0;
    ret->family = number_at(bytes, fixed, 3);
    ret->value = number_at(bytes, fixed, 4);
    ret->interval = number_at(bytes, fixed, 5);
    ret->refusal = COMMANDS[ret->command].bad_length;
    if (!ret->refusal)
        return (int)fixed;

    int64_t length = MAX(ret->value, 0);
    if (ret->command == STOCK_TRACK_VIA_CGROUP)
        memcpy(&length, bytes + fixed - sizeof(length), sizeof(length));
    if (length < 0 || length > (int64_t)(STOCK_MAX_REQUEST - fixed))
        return -EBADMSG;
    if (size < fixed + (size_t)length)
        return 0;
    ret->text = bytes + fixed;
    ret->text_size = (size_t)length;
    if (decode_text(ret))
        ret->refusal = STATUS_SUCCESS;
    return (int)(fixed + ret->text_size);
}

typedef struct {
    Dialect dialect;
    const char *bytes;
    size_t size;
    StockIsWaiting *is_waiting;
    void *data;
} Stream;

static bool looks_like_header(const Stream *stream, size_t offset)
{
    const char *bytes = stream->bytes + offset;
    size_t size = stream->size - offset;
    int32_t pid = number_at(bytes, size, 0);

    return size >= STOCK_HEADER_SIZE && pid > 0 && pid <= LARGEST_PID &&
           number_at(bytes, size, 1) >= 0 &&
           command_of(stream->dialect, number_at(bytes, size, 2)) != STOCK_UNKNOWN;
}

/* Whether a whole request of a waiting client begins there. */
static bool begins_request(const Stream *stream, size_t offset)
{
    StockRequest request;

    return looks_like_header(stream, offset) &&
           stock_decode(stream->dialect, stream->bytes + offset, stream->size - offset, &request) >
               0 &&
           stream->is_waiting(stream->data, request.client_pid, request.serial);
}

/* Returns end if no request begins before it. */
static size_t find_request(const Stream *stream, size_t end)
{
    size_t offset = 1;

    while (offset < end && !begins_request(stream, offset))
        offset++;
    return offset;
}

/* A request that swallowed another's start would have to end just where a further one does. Only
 * for a registration is that likely; and in a long one, chance bytes can look like a header. */
static bool ends_cleanly(const Stream *stream, const StockRequest *request, size_t length)
{
    return request->command != STOCK_REGISTER_SUBFAMILY && !request->refusal &&
           (length == stream->size || begins_request(stream, length));
}

size_t stock_frame(Dialect dialect, const char *bytes, size_t size, bool overdue,
                   StockIsWaiting *is_waiting, void *data, StockRequest *ret)
{
    Stream stream = {dialect, bytes, size, is_waiting, data};
    int length = stock_decode(dialect, bytes, size, ret);

    if (size == 0 || (length > 0 && ends_cleanly(&stream, ret, (size_t)length)))
        return (size_t)MAX(length, 0);

    size_t end = length > 0 ? (size_t)length : size, next = find_request(&stream, end);
    if (next == end && (length > 0 || (length == 0 && !overdue)))
        return (size_t)length;
    stock_decode(dialect, bytes, next, ret);
    return next;
}

size_t stock_encode_usage(Dialect dialect, StockUsage *record)
{
    if (dialect == DIALECT_B)
        memcpy(&record->instructions, &record->io_wait, sizeof(record->io_wait));
    return dialect == DIALECT_A ? 96 : dialect == DIALECT_B ? 104 : sizeof(*record);
}
