/* HTCondor's requests, as a stream, in each dialect. */
#include "fuzz.h"

#include "procd/frontend/stock/codec.h"

static bool is_waiting(UNUSED void *data, int32_t client_pid, int32_t serial)
{
    return client_pid > 0 && serial % 2 != 0;
}

static void require_within(const char *part, size_t part_size, const char *bytes, size_t size)
{
    REQUIRE(part >= bytes && part_size <= size && part - bytes <= (ptrdiff_t)(size - part_size));
}

static void check_request(const StockRequest *request, const char *bytes, size_t size)
{
    REQUIRE(request->command <= STOCK_UNKNOWN && stock_command_name(request->command));
    if (request->refusal != STATUS_SUCCESS)
        return;
    REQUIRE(request->n_markers <= MAX_MARKERS);
    for (size_t i = 0; i < request->n_markers; i++)
        require_within(request->markers[i], strlen(request->markers[i]) + 1, bytes, size);
    if (request->command == STOCK_TRACK_VIA_LOGIN)
        require_within(request->text, strlen(request->text) + 1, bytes, size);
    if (request->command == STOCK_TRACK_VIA_CGROUP)
        require_within(request->text, request->text_size, bytes, size);
}

static void read_stream(Dialect dialect, const char *bytes, size_t size)
{
    while (size > 0) {
        StockRequest request;
        size_t used = stock_frame(dialect, bytes, size, false, is_waiting, NULL, &request);

        if (used == 0)
            used = stock_frame(dialect, bytes, size, true, is_waiting, NULL, &request);
        /* Or the pipe would be stuck for good. */
        REQUIRE(used > 0 && used <= size);
        check_request(&request, bytes, used);
        bytes += used;
        size -= used;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (Dialect dialect = DIALECT_A; dialect <= DIALECT_E; dialect++)
        read_stream(dialect, (const char *)data, size);
    return 0;
}
