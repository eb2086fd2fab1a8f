/* Without events, a pidfd tells at once when a family's root or watcher ends. Where there is none
 * to be had, the next poll tells. */
#pragma once

#include "procd/jobs/service.h"

int exit_watches_init(Service *service);
void exit_watch_add(Service *service, Process *process);
void exit_watch_drop(Service *service, pid_t pid);
void exit_watches_deinit(Service *service);
