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
    pid_t starter, pid;
    char path[PATH_MAX];
} StarterLogRequest;

/* What a starter has logged about a child. */
typedef struct {
    /* A wait status, or UNKNOWN. */
    int status;
    bool lacked_memory;
    /* It is a hook, or the job's PreCmd or PostCmd. */
    bool is_helper;
} StarterLogEntry;

/* Takes an account's name and gives its uid, as uint64_t. Fails with ENODATA. */
WorkFunction account_look_up;
/* Takes a uid_t and gives its account's name, of at most MAX_NAME_BYTES. Fails with ENODATA. */
WorkFunction account_name_look_up;
/* Takes a JobAdRequest and gives a JobAd: what a job's environment and job ad say about it. The job
 * controls both, so they are read with the job's own rights, and only so much of them. */
WorkFunction job_ad_read;
/* The same for a starter, from the ads in its working directory. */
WorkFunction sandbox_ads_read;
/* Takes a StarterLogRequest and gives a StarterLogEntry. */
WorkFunction starter_log_read;
/* Fills in what the texts of a job's ad and of its slot's say. Either may be empty. */
void job_ad_parse(const char *job, const char *slot, JobAd *ad);
