/* What condor_procd knew, as procctl switch leaves it for the procd that takes over. The file is an
 * array of HandoverRecord: the header, and then each family, parents first, with its members. */
#pragma once

#include <stdint.h>

#define HANDOVER_SUFFIX ".handover"

typedef enum {
    /* It changes with the layout. */
    HANDOVER_HEADER = 0x70680001,
    HANDOVER_FAMILY,
    HANDOVER_MEMBER,
} HandoverKind;

typedef struct {
    int32_t kind;
    /* The master, the family's root, or the member; 0 if the record is to be skipped. */
    int32_t pid;
    /* Of a family: the root of the one around it, or 0; and its watcher. */
    int32_t parent, watcher;
    /* When the file was written, in microseconds since 1970; or a time in clock ticks at which the
     * member lived, which for a root is its start. */
    int64_t time;
    /* A family's usage, in microseconds and bytes. */
    int64_t cpu_user, cpu_system, image_peak;
} HandoverRecord;
