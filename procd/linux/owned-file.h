/* The daemon's FIFOs, socket and lock: each is ours only while its name leads to our descriptor. */
#pragma once

#include <stdbool.h>

bool owned_file_is_ours(const char *path, int fd);
/* The same, and it renews the file's times before a cleaner of old files takes it. */
bool owned_file_keep(const char *path, int fd);
/* Leaves a successor's file alone. */
void owned_file_remove(const char *path, int fd);
