#include "procd/model/job.h"

#include <stdlib.h>
#include <string.h>

#define RATE_WINDOW (2 * SEC)
/* A job that uses less CPU time than this in each second is idle. */
#define IDLE_RATE (50 * MSEC)
/* A crash loses the shape of the series for at most this long, and none of its amounts. */
#define SAVE_INTERVAL (60 * SEC)

/* A job that is no older than this has been watched from its start. And for this long, a peak that
 * comes to light is taken to be from before the series. */
#define SETTLE_TIME (2 * SEC)

JobInfo *job_new(void)
{
    JobInfo *job = xcalloc(sizeof(*job));

    job->request = (JobRequest){UNKNOWN, UNKNOWN, UNKNOWN};
    job->rates = (JobTotals){UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN, UNKNOWN};
    return job;
}

void job_begin(Family *family, int64_t watched_since, int64_t now)
{
    family->job = job_new();
    if (watched_since - family->registered_at > SETTLE_TIME)
        family->job->series.start = family->job->busy_age = now - family->registered_at;
}

void job_free(JobInfo *job)
{
    if (!job)
        return;
    free(job->command_line);
    free(job->killed_by);
    free(job->leftover_commands);
    free(job->series.points);
    free(job);
}

void job_note_memory(Family *family, int64_t now)
{
    JobInfo *job = family->job;
    int64_t start = job->series.start, age = MAX(now - family->registered_at, start + 1);
    bool is_peak = family->usage.memory_peak > job->memory_peak &&
                   (!start || (job->series.count && age > start + SETTLE_TIME));

    job->memory_peak = MAX(job->memory_peak, family->usage.memory_peak);
    if (is_peak)
        job->memory_peak_age = age;
    series_note_levels(&job->series, age - start, family->usage.memory,
                       is_peak ? job->memory_peak : 0, family->alive);
}

static int64_t rate(int64_t amount, int64_t time)
{
    return (int64_t)((double)amount * SEC / (double)time + 0.5);
}

static void measure_rates(JobInfo *job, JobTotals now)
{
    JobTotals then = job->window;
    int64_t time = now.age - then.age;

    if (time < RATE_WINDOW)
        return;
    job->rates =
        (JobTotals){time, rate(now.cpu - then.cpu, time), rate(now.read - then.read, time),
                    rate(now.written - then.written, time), rate(now.forks - then.forks, time)};
    job->window = now;
    if (job->rates.cpu >= IDLE_RATE)
        job->busy_age = now.age;
}

void job_sample(Tracker *tracker, Family *family, int64_t now)
{
    JobInfo *job = family->job;
    const Usage *usage = &family->usage;
    JobTotals then = job->sampled;
    int64_t start = job->series.start;

    job->sampled = (JobTotals){
        MAX(now - family->registered_at, MAX(then.age, start) + 1),
        MAX(usage->cpu_user + usage->cpu_system, then.cpu), MAX(usage->io_read_bytes, then.read),
        MAX(usage->io_write_bytes, then.written), MAX(usage->forks, then.forks)};
    if (then.age < start)
        then = job->window = job->sampled;

    SeriesPoint point = {.cpu = (float)(job->sampled.cpu - then.cpu),
                         .read = (float)(job->sampled.read - then.read),
                         .written = (float)(job->sampled.written - then.written)};
    point.cpu_percent = (uint16_t)MIN(MAX(usage->cpu_rate, 0) / (SEC / 100), UINT16_MAX);
    series_add(&job->series, then.age - start, job->sampled.age - start, point);
    if (usage->blocked_processes > 0)
        job->blocked_time += job->sampled.age - then.age;
    measure_rates(job, job->sampled);
    if (job->sampled.age - job->saved_age > MIN(MAX(job->saved_age / 4, SEC), SAVE_INTERVAL)) {
        job->saved_age = job->sampled.age;
        job->series_changed = true;
        family_changed(tracker, family);
    }
}

bool family_is_outermost_job(const Family *family)
{
    for (const Family *outer = family->parent; outer; outer = outer->parent)
        if (outer->job)
            return false;
    return family->job != NULL;
}

int64_t family_blocked_for(const Family *top, int64_t now)
{
    int64_t since = now;
    const Process *member;

    for (const Family *family = top; family; family = family_next(family, top))
        DL_FOREACH (family->members, member)
            if (member->blocked_since && process_is_living(member))
                since = MIN(since, member->blocked_since);
    return now - since;
}

bool family_may_be_starter(const Family *family)
{
    return family && family->origin == ORIGIN_STOCK &&
           (strcmp(family->command, "condor_starter") == 0 ||
            (family->parent && strcmp(family->parent->command, "condor_startd") == 0));
}

bool family_is_in_slot(const Family *family, const char *name)
{
    const char *slot = family_label(family, "slot");
    size_t length = slot ? strlen(slot) : 0;

    return length && strncasecmp(slot, name, length) == 0 && (!name[length] || name[length] == '@');
}
