/* The memory that the supervisor shares with one server after another; see daemon/supervisor.c.
 * After an upgrade the two are of different releases, so the layout may only grow at its end. */
#pragma once

#include <signal.h>
#include <stdatomic.h>

#include "procd/base/util.h"

#define SUPERVISION_MAGIC UINT64_C(0x70726f6364730001)
#define SUPERVISION_TEXT 400
#define JOURNAL_BYTES (2 * 1024 * 1024)
/* For the supervisor: something here has changed; and start the installed program. */
#define SIGNAL_NEWS SIGUSR1
#define SIGNAL_UPGRADE SIGUSR2

typedef enum {
    ENTRY_STARTED,
    ENTRY_REPLYING,
    ENTRY_DONE,
} EntryState;

typedef struct {
    /* Where the request ends among the bytes. */
    uint32_t end;
    _Atomic uint8_t state;
    /* How many servers have failed while it was under way. */
    uint8_t failures;
} JournalEntry;

/* What has been read from the request FIFO since the last moment at which all was answered. */
typedef struct {
    /* While a read is under way, reading_to is the size that it will lead to. */
    atomic_uint size, reading_to, n_entries;
    /* Long replies that have been begun and not finished. */
    atomic_uint open_dumps;
    char bytes[JOURNAL_BYTES];
    JournalEntry entries[JOURNAL_BYTES];
} Journal;

typedef struct {
    uint64_t magic;
    /* The supervisor, or 0 if there is none; and the parent that the daemon had at its start. */
    pid_t supervisor, parent;
    /* A socket that the supervisor holds, or -1; and once it is bound, the inode of its name. */
    int listener;
    uint64_t listener_inode;

    /* Each is a server's pid. A server says that it is prepared, waits for its turn, and takes
     * over. */
    _Atomic pid_t prepared, turn, ready;
    atomic_uint heartbeat;
    _Atomic int64_t hang_timeout;
    /* Another server will follow the one that is being stopped. */
    atomic_bool replacing;

    _Atomic int64_t restarts, upgrades, failed_upgrades;
    /* How many servers in a row have ended soon after their start. */
    atomic_int short_lives;
    atomic_bool parent_died;
    /* The last server crashed or hung. One that was stopped or killed from outside did not. */
    atomic_bool last_failed;
    /* Why the last server ended, why one could not start, and why the last upgrade failed. */
    char last_end[SUPERVISION_TEXT], start_error[SUPERVISION_TEXT], upgrade_error[SUPERVISION_TEXT];
    Journal journal;
} Supervision;

extern Supervision *supervision;

/* Maps that file, or with -1 memory that nobody shares. Returns false on failure. */
bool supervision_map(int fd);
/* Whether an earlier server has been ready under this supervisor. */
bool supervision_is_successor(void);
void supervision_signal(int signal);
