/* What is kept about a family that is a job: one that a starter runs, or a native one. */
#pragma once

#include "procd/model/series.h"
#include "procd/model/tracker.h"

#define COMMAND_LINE_SIZE 1024

/* Each may be UNKNOWN. */
typedef struct {
    /* CPU time in each second. */
    int64_t cpu_rate;
    int64_t memory, gpus;
} JobRequest;

/* A job's counters at some age. */
typedef struct {
    int64_t age, cpu, read, written, forks;
} JobTotals;

struct JobInfo {
    JobRequest request;
    bool has_ad;
    /* It may hold secrets. Each of the three may be NULL. */
    char *command_line;
    /* Who ordered its end while the root was alive; and whether that was for every process. */
    char *killed_by;
    bool killed_whole;
    /* Processes that were killed after the root had ended, and the names of the first few. */
    int64_t leftovers;
    char *leftover_commands;

    /* These are saved together, and seldom. */
    Series series;
    JobTotals sampled;
    int64_t memory_peak, memory_peak_age, busy_age, blocked_time;

    int64_t saved_age;
    bool series_changed, log_read;
    /* Where the window for the rates began, and what was used in each second of the last. */
    JobTotals window, rates;
};

JobInfo *job_new(void);
/* Makes the family a job. Of what it did before watched_since only the totals are known. */
void job_begin(Family *family, int64_t watched_since, int64_t now);
void job_free(JobInfo *job);
/* These take in the family's last tally: its memory alone, or all of it. */
void job_note_memory(Family *family, int64_t now);
void job_sample(Tracker *tracker, Family *family, int64_t now);
/* Whether it is a job, and lies in no other. The usage of such families adds up. */
bool family_is_outermost_job(const Family *family);
/* For how long the process that has been in state D longest has been so; or 0. */
int64_t family_blocked_for(const Family *top, int64_t now);
/* Whether that is the family's slot, in any case, and with or without a host. */
bool family_is_in_slot(const Family *family, const char *name);
/* A starter is registered before its exec, and keeps the startd's name until it is looked at. */
bool family_may_be_starter(const Family *family);
