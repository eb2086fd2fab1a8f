/* Look-ups that can hang, as functions for workers. */
#pragma once

#include "procd/driver/worker.h"

#define JOB_AD_VALUE_SIZE 128

typedef struct {
    pid_t pid;
    uint32_t proc_inode;
} JobAdRequest;

/* Empty where unknown. */
typedef struct {
    char slot[JOB_AD_VALUE_SIZE], owner[JOB_AD_VALUE_SIZE], job_id[JOB_AD_VALUE_SIZE];
} JobAd;

/* Takes an account's name and gives its uid, as uint64_t. Fails with ENODATA. */
WorkFunction account_look_up;
/* Takes a JobAdRequest and gives a JobAd: what a job's environment and job ad say about it. The job
 * controls both, so they are read with the job's own rights, and only so much of them. */
WorkFunction job_ad_read;
/* Fills in the owner and the job id from the text of a job ad. */
void job_ad_parse(const char *text, JobAd *ad);
