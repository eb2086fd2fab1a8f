/* Keeps the state file up to date. On a disk a worker writes it, and acknowledgements wait for the
 * worker while the loop goes on. On a tmpfs a write cannot stall, and is done on the spot. */
#pragma once

#include "procd/base/task.h"
#include "procd/driver/state-file.h"
#include "procd/model/tracker.h"

typedef struct Store Store;

/* Loads what a predecessor saved. Without a path it returns NULL, which the rest accept. */
Store *store_open(Tracker *tracker, const char *path, const Lock *lock);
/* Completes when every change so far has been saved, or saving has been given up on. */
void store_commit(Store *store, Completion *done, void *data);
bool store_has_given_up(const Store *store);
void store_tick(Store *store);
/* Nothing more is saved, and nobody waits. */
void store_stop(Store *store);
/* With discard, it removes the file. */
void store_close(Store *store, bool discard);
