/* The state file's bytes, as docs/state.md describes them. No system calls. */
#pragma once

#include "procd/driver/state-file.h"
#include "procd/model/tracker.h"

#define STATE_FORMAT 2

typedef enum {
    STATE_WHOLE,
    /* Loaded, but for a last frame that was cut short. */
    STATE_TORN,
    /* For these three, nothing is loaded. */
    STATE_OTHER_BOOT,
    STATE_NEWER,
    STATE_DAMAGED,
} StateVerdict;

/* Appends a whole file. Both of these leave nothing marked as changed. */
void state_encode_all(Tracker *tracker, const char *boot_id, Buffer *out);
/* Appends one frame: the end of the forgotten pids (pid_t), and then all that has changed. */
void state_encode_changes(Tracker *tracker, const Buffer *forgotten, Buffer *out);
/* Fills an empty tracker. Each process comes back unverified. */
StateVerdict state_decode(Tracker *tracker, const char *boot_id, const void *bytes, size_t size);
