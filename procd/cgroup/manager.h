/* Where the service meets cgroups. All reads and writes happen in workers; the results go into
 * each family's FamilyCgroup. */
#pragma once

#include "procd/jobs/service.h"

typedef struct {
    /* The name given with TRACK_VIA_CGROUP; NULL for a cgroup of our own naming. */
    const char *name;
    /* UNKNOWN where none is asked for. */
    Limits limits;
    /* Fail, and not merely note the reason, if there can be no cgroup. */
    bool required;
    /* 0 for any privileged caller. */
    uid_t caller;
} Placement;

/* Called once the saved families are back. Sets service->confine, probes, and takes up their
 * cgroups. */
void confine_start(Service *service);
/* Completes whatever is under way. With discard, no successor will come: remove what can be. */
void confine_stop(Service *service, bool discard);
void confine_tick(Service *service, int64_t now);
/* Whether a new native family can expect a cgroup. */
bool confine_is_available(const Service *service);
/* Whether the family is in a cgroup that it asked for with TRACK_VIA_CGROUP. */
bool confine_is_named(const Family *family);
/* Whether no removal or other write is under way. */
bool confine_is_idle(const Service *service);

/* Gives the family a cgroup and moves its members in. Failure is -EOPNOTSUPP with a reason. */
void confine_place(Service *service, Family *family, const Placement *placement, Completion *done,
                   void *data);
void confine_set_limits(Service *service, Family *family, const Limits *limits, uid_t caller,
                        Completion *done, void *data);
/* Sends SIGKILL, SIGSTOP or SIGCONT through the cgroups of a family and its subfamilies, besides
 * what the service sends to each known member. sender is 0 if privileged. */
void confine_signal(Service *service, Family *family, int signal, uid_t sender);
/* Called for each family of a survey. Reads its cgroup under refresh_hold. */
void confine_refresh(Service *service, Family *family, Refresh *survey, unsigned flags);
/* A process has joined its family other than by a fork that was seen. A tracker hook. */
void confine_joined(Service *service, Process *process);
/* A member has ended, with a wait status or UNKNOWN, and is no longer counted as alive. A tracker
 * hook. */
void confine_exited(Service *service, Process *process, int64_t status);
/* The family is released and still has cgroup.location. Called again whenever it is reviewed.
 * Remove the cgroup once it is empty, clear the location and call service_review. */
void confine_release(Service *service, Family *family);
/* The family is about to finish: free cgroup.private_data. */
void confine_forget(Service *service, Family *family);
