/* The state file itself. */
#pragma once

#include <limits.h>

#include "procd/linux/worker.h"
#include "procd/model/tracker.h"

/* A piece of a write. The path, with its NUL, and then the bytes follow. */
typedef struct {
    /* The first and the last piece of a whole new file; neither for an appended frame. */
    bool begins_file, ends_file;
    char path_and_bytes[];
} StatePiece;

/* Loads the file if it can be trusted, and sets it aside if it cannot be used. Returns NULL, or
 * what went wrong, for the caller to free. */
char *state_file_load(Tracker *tracker, const char *path, const char *boot_id);
/* May block. Takes a StatePiece. After a failure, only a new file succeeds. */
WorkFunction state_file_write;
