/* The daemon's end of the adapter's queue. Records are numbered from 0. */
#pragma once

#include "procd/base/buffer.h"
#include "procd/driver/queue-format.h"

/* Returns the queue's id, or 0 if there is none, in which case nothing else may be called. The
 * event loop calls ready when an adapter wakes the daemon. */
int64_t queue_attach(void (*ready)(void *data), void *data);
/* Shows that the daemon is alive. Call it several times a second, or again within the rest. */
void queue_tick(int64_t rest);

/* Whether a record has been appended since the last read that came to the end. No system call. */
bool queue_has_news(void);
/* Appends at most count records, beginning with that one. */
void queue_read(int64_t first, size_t count, Buffer *records);
int64_t queue_count_records(void);
/* How many records may be looked at before they are carried out, which bounds the number of
 * families. */
int64_t queue_most_ahead(void);
/* Has the next record wake the daemon. Returns false if there is news already. */
bool queue_sleep(void);

/* The records before this one have been carried out. */
void queue_report_done(int64_t next);
/* The records before this one are no longer needed, even by a successor. */
void queue_release(int64_t next);
int64_t queue_first_unreleased(void);

/* *slot starts as 0, and stays so if there is no room. A measured_at of 0 keeps the last one, and
 * any other wakes those who wait. */
void queue_publish(int *slot, uint64_t mark, QueueUsage usage);
void queue_unpublish(int *slot);
