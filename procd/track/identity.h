/* Checks who a pid is, and finds processes whose fork was not seen. Nothing here blocks. */
#pragma once

#include "procd/jobs/service.h"
#include "procd/linux/procfs.h"

typedef enum {
    IDENTITY_SURE,
    /* Only its start time can tell, and that takes a worker. */
    IDENTITY_UNSURE,
    /* Only from identity_sample: ask again after service_sync. */
    IDENTITY_AFTER_SYNC,
    IDENTITY_GONE,
} Identity;

/* Whether events have told all there is to tell about the process. */
bool identity_is_followed(const Service *service, const Process *process);
/* Whether the pid is still this process. One that is gone is reported to the tracker. */
Identity identity_verify(Service *service, Process *process);
/* Judges by a worker's reading of the start time and the proc_inode. Returns whether it is the
 * same. */
bool identity_confirm(Service *service, Process *process, int64_t start_ticks, uint32_t proc_inode);
/* Verifies the process, and reads its figures if it has run or they are older than max_age. */
Identity identity_sample(Service *service, Process *process, int64_t max_age);
/* Returns the living process that has this pid, as a member if it descends from one, else as an
 * outsider; or NULL. */
Process *identity_pid(Service *service, pid_t pid);
/* The same for the root of a new family, which may be a zombie. If the answer hangs on a process
 * that only a worker can identify, *ret_unsure names that one; else its pid is 0. */
Process *identity_root(Service *service, pid_t pid, ProcessRef *ret_unsure);
/* Appends a ProcessRef with serial 0 for each child that is not a member. */
void identity_children(Service *service, Process *process, Buffer *refs);
/* Resolves a ref, by identity_pid if its serial is 0. */
Process *identity_ref(Service *service, ProcessRef *ref);
/* Appends a ProcessRef for each member of a family and of its subfamilies; NULL is all. */
void identity_members(const Service *service, Family *top, Buffer *refs);
