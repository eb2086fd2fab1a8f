/* Gives families their cgroups. All reads and writes happen in workers; the results go into each
 * family's FamilyCgroup. */
#pragma once

#include "procd/model/request.h"
#include "procd/store/store.h"
#include "procd/track/monitor.h"

typedef struct CgroupManager CgroupManager;

/* Call when the saved families are back. It finds out what works, and takes up their cgroups. */
CgroupManager *cgroup_manager_new(Monitor *monitor, Store *store);
/* Call after monitor_stop. With discard, no successor will come: it removes what it can. */
void cgroup_manager_free(CgroupManager *manager, bool discard);
void cgroup_manager_tick(CgroupManager *manager);
/* Whether a new native family can expect a cgroup. */
bool cgroup_manager_is_available(const CgroupManager *manager);
/* Whether no removal or other write is under way. */
bool cgroup_manager_is_idle(const CgroupManager *manager);

/* Gives the family a cgroup and moves its members in. Failure is -EOPNOTSUPP with a reason. */
void cgroup_manager_place(CgroupManager *manager, Family *family, const Placement *placement,
                          Completion *done, void *data);
void cgroup_manager_set_limits(CgroupManager *manager, Family *family, const Limits *limits,
                               uid_t caller, Completion *done, void *data);
/* Carries out the orders of a family and its subfamilies through their cgroups, which reaches
 * processes that are not known yet. */
void cgroup_manager_enforce(CgroupManager *manager, Family *family);
/* Returns true if the released family has no cgroup left. Otherwise the cgroup is removed once it
 * is empty, and an update of the family is requested then. */
bool cgroup_manager_release(Family *family);
