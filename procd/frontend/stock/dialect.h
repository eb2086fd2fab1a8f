/* The five dialects of HTCondor's protocol. Nothing on the wire names one, and command 9 is kill in
 * some and get usage in the others, so it is taken from the parent's version. */
#pragma once

#include "procd/base/util.h"

typedef enum {
    DIALECT_AUTO,
    /* To 8.7. */
    DIALECT_A,
    /* To 9.0. */
    DIALECT_B,
    /* To 9.10. */
    DIALECT_C,
    /* To 10. */
    DIALECT_D,
    DIALECT_E,
} Dialect;

/* Takes auto, a letter or a version. Returns -EINVAL for anything else. */
int dialect_parse(const char *text);
const char *dialect_name(Dialect dialect);
/* The releases of HTCondor that speak it, as text. */
const char *dialect_versions(Dialect dialect);
/* Reads a process's memory map, and perhaps its program. May block. Returns DIALECT_AUTO for one
 * that is not HTCondor, and -ENODATA for one that is and shows no version. */
int dialect_of_process(pid_t pid);
/* Whether its name is that of an HTCondor program. */
bool dialect_process_is_condor(pid_t pid);
