/* Phrases that several commands print. Each is for the caller to escape and to free. */
#pragma once

#include <procd/procd.h>

/* "the kernel killed sort (pid 7); memory limit 64M, peak 64M" */
char *oom_describe(const procd_oom *oom);

/* "exited with status 3", "was killed by SIGTERM" or "exited" */
char *exit_describe(int64_t code, int64_t signal);

/* "memory 64M, 1.5 CPUs, 500 pids" or "none" */
char *limits_describe(const procd_limits *limits);

/* "CPU 2.50s (2.10s user, 400ms system), peak memory 64M" */
char *usage_describe(const procd_usage *usage);

/* "sort (pid 7, state D, stuck for 12.0s)" */
char *process_describe(const procd_process *process);
