/* The columns that only a job has, and the flags that say which jobs need a look. */
#pragma once

#include "column.h"

enum job_flag {
    FLAG_IDLE = 1 << 0,
    FLAG_OVER_CPU = 1 << 1,
    FLAG_OVER_MEMORY = 1 << 2,
    FLAG_FORKING = 1 << 3,
    FLAG_BLOCKED = 1 << 4,
    FLAG_SUSPENDED = 1 << 5,
};

#define N_JOB_COLUMNS 20
extern const struct column job_columns[N_JOB_COLUMNS];

unsigned job_flags(const procd_family *family);
/* Reads names between commas. Returns 0 if one is no flag. */
unsigned job_flags_parse(const char *text);

/* What it asked for; for a job without an ad, its limit. Negative if there is neither. */
double job_request_cpus(const procd_family *family);
int64_t job_request_memory(const procd_family *family);
