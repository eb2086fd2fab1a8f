/* Look-ups that can hang, as functions for workers. */
#pragma once

#include <limits.h>

#include "procd/driver/worker.h"
#include "procd/model/job.h"

#define JOB_AD_VALUE_SIZE 128

typedef struct {
    pid_t pid;
    uint32_t proc_inode;
} JobAdRequest;

/* Empty where unknown. */
typedef struct {
    char slot[JOB_AD_VALUE_SIZE], owner[JOB_AD_VALUE_SIZE], job_id[JOB_AD_VALUE_SIZE];
    char command_line[COMMAND_LINE_SIZE];
    JobRequest request;
    /* From sandbox_ads_read alone: the sandbox's owner, as whom the job runs. */
    uid_t uid;
} JobAd;

typedef struct {
    pid_t pid;
    char path[PATH_MAX];
} ExitStatusRequest;

/* Takes an account's name and gives its uid, as uint64_t. Fails with ENODATA. */
WorkFunction account_look_up;
/* Takes a JobAdRequest and gives a JobAd: what a job's environment and job ad say about it. The job
 * controls both, so they are read with the job's own rights, and only so much of them. */
WorkFunction job_ad_read;
/* The same for a starter, from the ads in its working directory. */
WorkFunction sandbox_ads_read;
/* Takes an ExitStatusRequest, and returns the wait status that a starter has logged for the pid. */
WorkFunction starter_log_read;
/* Fills in what the texts of a job's ad and of its slot's say. Either may be empty. */
void job_ad_parse(const char *job, const char *slot, JobAd *ad);
