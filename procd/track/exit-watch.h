/* Without events, a pidfd tells at once when a family's root or watcher ends. Where there is none
 * to be had, the next poll tells. */
#pragma once

#include "procd/jobs/service.h"

int vigils_init(Service *service);
void vigil_keep(Service *service, Process *process);
void vigil_drop(Service *service, pid_t pid);
void vigils_deinit(Service *service);
