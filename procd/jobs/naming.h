/* Gives HTCondor's families the names that admins know: daemon, slot, owner and job id. */
#pragma once

#include "procd/driver/lookup.h"
#include "procd/jobs/jobs.h"

void naming_init(Service *service);
void naming_deinit(Service *service);
void naming_tick(Service *service);
/* Names the family, and its starter's, after what the ad says. */
void naming_apply_ad(Service *service, Family *family, const JobAd *ad);
