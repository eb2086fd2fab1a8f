/* Nobody registers a family twice. So a daemon that starts under a running master, with no state or
 * with an old one, has to make the missing families by itself. An observer does so all the time. */
#pragma once

#include "procd/jobs/jobs.h"
#include "procd/track/proc-read.h"

/* rebuild.c */

void rebuild_init(Service *service);
void rebuild_tick(Service *service);
bool rebuild_is_running(const Service *service);
void rebuild_stop(Service *service);
void rebuild_deinit(Service *service);

/* For handover.c. */

Family *rebuild_add_family(Service *service, Family *parent, pid_t root_pid, int64_t registered_at);
/* Moves the process with its descendants, and as the root if it is that. */
void rebuild_move(Service *service, Process *process, Family *family, const ProcReading *reading);

typedef struct RebuildRead RebuildRead;
struct RebuildRead {
    Service *service;
    /* It is not called if the process has gone. reading is NULL if it could not be read. */
    void (*done)(const RebuildRead *read, Process *process, const ProcReading *reading);
    int64_t family_id, start_ticks;
    ProcessRef ref;
};

/* The rebuild goes on once all of these are done. */
void rebuild_read(RebuildRead read, Process *process, ProcReadKind kind);

/* handover.c */

/* Makes the families of service->handover. Returns false if there is none for this master. */
bool handover_take_families(Service *service);
/* Once their processes have been read, adds the time of those that had ended before. */
void handover_take_usage(Service *service);
