/*
 * Parsers of the kernel's cgroup files. They take any NUL-terminated text and make no system call.
 * A number that is missing, malformed or too large is CGROUPS_UNKNOWN.
 */
#pragma once

#include "procd/driver/cgroups.h"

#define CGROUPS_UNLIMITED INT64_MAX
#define USEC_PER_SEC 1000000

struct cgroups_mount {
    int version;
    unsigned controllers; /* v1 only */
    char root[CGROUPS_MOUNT_MAX];
    char point[CGROUPS_MOUNT_MAX];
};

/* The first word. "max", -1 and v1's page-rounded infinity are CGROUPS_UNLIMITED. */
int64_t cgroups_parse_number(const char *text);

/* The number on the line that starts with key, as in cpu.stat. */
int64_t cgroups_parse_key(const char *text, const char *key);

/* The sum of what follows every word that starts with prefix, as in io.stat. */
int64_t cgroups_parse_sum(const char *text, const char *prefix);

/* Microseconds of CPU a second, from cpu.max; 0 if there is no limit. */
int64_t cgroups_parse_cpu_max(const char *text);

/* Microseconds of CPU a second; 0 if there is no limit. */
int64_t cgroups_cpu_rate(int64_t quota, int64_t period);

/* Controller names, apart by commas or white space. */
unsigned cgroups_parse_controllers(const char *text, size_t length);

/* The name of one controller. */
const char *cgroups_controller_name(unsigned controller, int version);

/* Reads on in cgroup.procs; false at its end. The pid is 0 if it is not one that we can use. */
bool cgroups_parse_pid(const char **cursor, pid_t *pid);

/* Reads on in mountinfo to the next cgroup mount; false at its end. */
bool cgroups_parse_mount(const char **cursor, struct cgroups_mount *mount);

/* Finds a hierarchy in /proc/PID/cgroup. Gives -EXDEV for a cgroup that the mount does not show. */
int cgroups_parse_membership(const char *text, const struct cgroups_hierarchy *hierarchy,
                             char *path, size_t size);

/* The id in the name of one of our directories, or CGROUPS_UNKNOWN. */
int64_t cgroups_parse_family(const char *name, size_t length);

/* Whether path is ancestor or lies beneath it. */
bool cgroups_path_within(const char *path, const char *ancestor);
