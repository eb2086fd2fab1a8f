/* What procctl lists, and how each thing in a reply becomes a row. */
#pragma once

#include "column.h"

extern const struct listing family_listing;
extern const struct listing process_listing;
extern const struct listing cgroup_listing;
extern const struct listing status_listing;

#define FAMILY_DEFAULTS "pid,name,user,job,state,procs,%cpu,time,mem,peak,mem-max,age,note"
#define JOB_DEFAULTS                                                                             \
    "job,user,slot,age,req-cpu,%cpu,%cpu-eff,req-mem,mem,%mem-eff,req-gpu,read/s,write/s,forks/" \
    "s,flags"
#define PROCESS_DEFAULTS "pid,ppid,user,state,threads,time,mem,age,name,wchan,note,cmd"

/* The job's owner, or the root's user; NULL if neither is known. */
const char *family_user(const procd_family *family);

struct row family_row(const procd_family *family);
struct row process_row(const procd_process *process);
struct row cgroup_row(const procd_cgroup *cgroup);

/* Arrays for the caller to free. */
struct row *family_rows(const procd_reply *reply);
/* The same, with emphasis on the jobs that are flagged. */
struct row *job_rows(const procd_reply *reply);
struct row *process_rows(const procd_reply *reply);

bool family_is(const procd_family *family, const char *state);

/* An object, or null for NULL. */
json_t *oom_to_json(const procd_oom *oom);
