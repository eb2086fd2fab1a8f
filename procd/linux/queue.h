/* The files of the adapter's queue. driver/queue.h has the rest. */
#pragma once

#include "procd/base/settings.h"
#include "procd/driver/queue.h"
#include "procd/linux/owned-file.h"

/* Takes over a predecessor's queue or makes one, and reports the feature "adapter". Call it before
 * the FIFOs open: a daemon that has those and not the queue is taken to be without one. */
void queue_open(const Settings *settings, pid_t master, int dialect);
void queue_identify(OwnedFile *records, OwnedFile *wakeup);
void queue_close(bool remove);
