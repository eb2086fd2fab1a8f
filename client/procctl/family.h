/* Finding the family that a user means, and waiting for its end. */
#pragma once

#include "connection.h"

/* A FAMILY on the command line. A bare number is a pid, and failing that a name. */
struct family_key {
    int64_t id;  /* or 0 */
    int64_t pid; /* or 0 */
    const char *name;
};

/* These return exit statuses, having complained. */
int family_key_parse(const char *text, struct family_key *key);
int family_find(struct connection *connection, const char *text, int64_t *ret_id);
int pid_parse(const char *text, int64_t *ret);
/* Finds a running family, or else the last that has finished. *ret borrows from *ret_reply. */
int family_get(struct connection *connection, const char *text, bool needs_job,
               const procd_reply **ret_reply, const procd_family **ret);
/* The key may be empty. It warns if the answer is incomplete. */
/* With jobs_first, starters and their hooks are listed only if no job matches. */
int family_search_history(struct connection *connection, const struct family_key *key,
                          procd_history_options search, bool jobs_first, const procd_reply **ret);

/*
 * Waits until a family is empty or gone, and returns STATUS_OK. At the deadline, or with a
 * deadline of 0 once the daemon calls it lingering, names the survivors and returns
 * STATUS_TIMEOUT.
 */
int family_wait(struct connection *connection, int64_t id, int64_t deadline_usec);
/* The one with that id in a reply that lists families, or NULL. */
const procd_family *family_in_list(const procd_reply *families, int64_t id);
