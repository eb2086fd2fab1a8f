/* The files of /proc, and the job ad. A job chooses part of the first, and all of the second. */
#include "fuzz.h"

#include "procd/driver/lookup.h"
#include "procd/linux/procfs.h"

#define IS_TERMINATED(array) memchr(array, 0, sizeof(array))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    Buffer numbers = {0};
    ProcStatus status;
    ProcStat stat = {0};
    JobAd ad = {0};
    Mark marks[N_MARK_LIMITS];

    if (procfs_parse_status(text, &status) == 0) {
        REQUIRE(IS_TERMINATED(status.sample.command));
        REQUIRE(status.sample.memory >= 0 && status.resident_peak >= 0);
        procfs_parse_numbers(status.groups, &numbers);
    }
    if (procfs_parse_stat(text, &stat) == 0)
        REQUIRE(stat.start_ticks >= 0 && stat.reaped.user >= 0 && stat.reaped.system >= 0);
    procfs_parse_marks(text, marks);
    for (int i = 0; i < N_MARK_LIMITS; i++)
        REQUIRE(marks[i].own ? mark_is_valid(marks[i].own) : !marks[i].parent);
    procfs_parse_numbers(text, &numbers);
    job_ad_parse(text, text, &ad);
    REQUIRE(IS_TERMINATED(ad.owner) && IS_TERMINATED(ad.job_id) && IS_TERMINATED(ad.command_line));
    buffer_deinit(&numbers);
    free(text);
    return 0;
}
