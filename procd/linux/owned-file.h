/* The daemon's FIFOs, socket and lock: each is ours only while its name leads to our descriptor. */
#pragma once

#include "procd/base/util.h"

typedef struct {
    /* NULL if there is no such file. */
    const char *path;
    dev_t device;
    ino_t inode;
} OwnedFile;

/* All of these block if the file system hangs. */

OwnedFile owned_file_identify(const char *path, int fd);
bool owned_file_is_ours(const char *path, int fd);
/* Returns false if the file was removed or replaced. Otherwise it renews the file's times before a
 * cleaner of old files takes it. */
bool owned_file_keep(const OwnedFile *file);
/* Leaves a successor's file alone. */
void owned_file_remove(const char *path, int fd);
