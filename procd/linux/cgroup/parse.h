/* Parsers of the kernel's cgroup files. They take any text that ends in a NUL, and make no system
 * call. A number is UNKNOWN if it is missing, malformed or too large, or if the text is NULL. */
#pragma once

#include "procd/driver/cgroups.h"

#define CGROUP_UNLIMITED INT64_MAX

/* The first word. "max", -1 and v1's page-rounded infinity are CGROUP_UNLIMITED. */
int64_t cgroups_parse_number(const char *text);
/* The number on the line that starts with key, as in cpu.stat. */
int64_t cgroups_parse_key(const char *text, const char *key);
/* The sum of what follows every word that starts with prefix, as in io.stat. */
int64_t cgroups_parse_sum(const char *text, const char *prefix);
/* The id in the name of one of our directories. */
int64_t cgroups_parse_family(const char *name, size_t length);
/* Appends the pids of cgroup.procs, with 0 for each that is in another pid namespace. */
void cgroups_parse_pids(const char *text, Buffer *pids);

/* Controller names, apart by commas or white space. */
unsigned cgroups_parse_controllers(const char *text, size_t length);
const char *cgroups_controller_name(unsigned controller, int version);

/* Reads on in mountinfo to the next cgroup mount; false at its end. */
bool cgroups_parse_mount(const char **cursor, CgroupHierarchy *ret);
/* Finds a hierarchy in /proc/PID/cgroup. Gives -EXDEV for a cgroup that the mount does not show. */
int cgroups_parse_membership(const char *text, const CgroupHierarchy *hierarchy, char *path,
                             size_t size);
