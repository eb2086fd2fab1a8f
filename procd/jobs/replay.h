/* Carries out what the adapter has queued, and publishes usage for it. */
#pragma once

#include "procd/jobs/jobs.h"

/* replay.c. Without a queue, service->replay stays NULL, which the rest accept. */

void replay_init(Service *service);
void replay_tick(Service *service);
void replay_stop(Service *service);
void replay_deinit(Service *service);

/* publish.c */

typedef struct Publisher Publisher;

Publisher *publisher_new(Service *service);
void publisher_tick(Publisher *publisher);
/* Refreshes the family, and then wakes those who wait for its usage. */
void publisher_measure(Publisher *publisher, Family *family);
void publisher_free(Publisher *publisher);
