/* What linux/ knows about /proc beyond driver/process.h. */
#pragma once

#include "procd/driver/process.h"

/* Tests read a made-up tree. */
void procfs_set_root(const char *path);
const char *procfs_root(void);

/* These take text that ends in a NUL. */
int procfs_parse_status(const char *text, ProcStatus *ret);
int procfs_parse_stat(const char *text, ProcStat *ret);
void procfs_parse_marks(const char *text, Mark ret[N_MARK_LIMITS]);

/* The size in kB that follows the key, in bytes; or UNKNOWN. */
int64_t procfs_parse_size(const char *text, const char *key);
int64_t procfs_parse_number(const char *text, const char *key);
/* May block. The text of /proc/PID/cgroup, which lasts until the next read; or NULL. */
const char *procfs_cgroups(int directory);

/* Raises the limit on open files the first time, and returns it. */
int descriptor_limit(void);
/* Returns -1 for a file of /proc that a process serves, as in some containers: that can hang. */
int procfs_open_file(const char *path);
