/* The state file itself. */
#pragma once

#include "procd/base/buffer.h"
#include "procd/driver/worker.h"

#define BOOT_ID_SIZE 36

/* The daemon's lock on its address. The state file is ours while the path leads to the inode. */
typedef struct {
    char *path;
    int fd;
    uint64_t inode;
} Lock;

/* A piece of a write. Its strings are fixed before the first. */
typedef struct {
    const char *path;
    Lock lock;
    /* Whether it is appended to the file, or is part of a whole new one; and then which part. */
    bool appends, first, last;
    char bytes[];
} StatePiece;

void state_file_boot_id(char boot_id[BOOT_ID_SIZE + 1]);
/* Whether it is on a tmpfs, where a write cannot stall. */
bool state_file_is_in_memory(const char *path);
/* Fills contents if the file exists and can be trusted. One that cannot is set aside. */
bool state_file_read(const char *path, Buffer *contents);
/* Renames a file that cannot be used, and logs why. */
void state_file_set_aside(const char *path, const char *why);
void state_file_remove(const char *path, const Lock *lock);

/* May block. Takes a StatePiece, and no result. A new file replaces the old one with its last
 * piece; if it fails before, the old one can still be appended to. After a failed append only a
 * new file succeeds. Space for later appends is reserved, and the result is STATE_NO_RESERVE if
 * the piece was written but that could not be done. */
WorkFunction state_file_write;
#define STATE_NO_RESERVE 1
