/* Keeps the state file up to date. On a disk a worker writes it, and acknowledgements wait for the
 * worker while the loop goes on. In memory (tmpfs) a write cannot stall, and is done on the spot.
 */
#pragma once

#include "procd/jobs/service.h"

/* Loads what a predecessor saved, and sets service->store. The rest accept a service without. */
void store_open(Service *service, const char *path);
/* With discard, it removes the file. */
void store_close(Service *service, bool discard);
void store_tick(Service *service, int64_t now);
/* Saves the changes shortly, if nobody commits them before. */
void store_soon(Service *service);
void store_forget(Service *service, const Process *process);
