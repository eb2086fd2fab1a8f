/*
 * The state file. The input is tried as a file, and again as the records of a last frame with
 * right checksums, or the fuzzer would never get past those. What loads must save and load again.
 */
#include "fuzz.h"

#include "procd/store/format.h"

#include <endian.h>
#include <zlib.h>

#define BOOT_ID "00000000-0000-0000-0000-000000000000"

static void load(const void *bytes, size_t size)
{
    Tracker first;
    Tracker second;
    Buffer saved = {0};

    tracker_init(&first);
    tracker_init(&second);
    if (state_decode(&first, BOOT_ID, bytes, size) > STATE_TORN) {
        REQUIRE(!first.tops && !first.processes && !first.history);
    } else {
        state_encode_all(&first, BOOT_ID, &saved);
        REQUIRE(state_decode(&second, BOOT_ID, saved.data, saved.size) == STATE_WHOLE);
        REQUIRE(HASH_CNT(by_id, first.by_id) == HASH_CNT(by_id, second.by_id));
    }
    buffer_deinit(&saved);
    tracker_deinit(&first);
    tracker_deinit(&second);
}

static uint32_t checksum(const void *bytes, size_t size)
{
    return htole32((uint32_t)crc32(0, bytes, (unsigned)size));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint32_t header[] = {htole32((uint32_t)size), checksum(data, size), 0};
    Buffer file = {0};
    Tracker empty;

    load(data, size);

    tracker_init(&empty);
    state_encode_all(&empty, BOOT_ID, &file);
    tracker_deinit(&empty);
    header[2] = checksum(header, 2 * sizeof(*header));
    buffer_append(&file, header, sizeof(header));
    buffer_append(&file, data, size);

    /* In a block of just its size, so that ASan sees an overrun. */
    file.data = xrealloc(file.data, file.size);
    load(file.data, file.size);
    buffer_deinit(&file);
    return 0;
}
