/* The HTCondor that runs on this node. Functions return exit statuses, having complained. */
#pragma once

#include <sys/types.h>

#include "util.h"

struct condor {
    pid_t master, procd;
    /* Whether its procd is HTCondor's own. */
    bool is_stock;
    char *address;
    /* The master's, which is part of its configuration; and the folder of its program. */
    char **environment, *sbin;
};

#define AUTO_CONDOR CLEANUP(condor_deinit)
void condor_deinit(struct condor *condor);

/*
 * Finds the caller's own master that has a procd; with a socket, the one whose address goes with
 * it. If quietly is set, finding none prints nothing.
 */
int condor_find(struct condor *condor, const char *socket, bool quietly);
/* For the caller to free. */
char *condor_socket(const struct condor *condor);

/* Runs one of HTCondor's tools. Returns what it printed, for the caller to free, or NULL. */
char *condor_run(const struct condor *condor, const char *tool, ...) __attribute__((sentinel));
/* A setting from the files, or as the running master has it; NULL if it is not set. */
char *condor_setting(const struct condor *condor, const char *name, bool of_master);
