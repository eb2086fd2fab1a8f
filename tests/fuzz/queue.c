/* The records of the adapter's queue, as the daemon carries them out on the simulator's node. */
#include "fuzz.h"

#include "tests/sim/sim.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    CLEANUP(freep) char *aligned = fuzz_text(data, size);

    simulate_records((const void *)aligned, size / sizeof(QueueRecord));
    return 0;
}
