/* ADDRESS.queue, which the adapter and the daemon share. It begins with a QueueHeader, which both
 * map. Adapters append QueueRecords to it, each with one write. The daemon reads them in order, and
 * punches holes where they were. A byte in the FIFO ADDRESS.wakeup wakes it. */
#pragma once

#include <stdatomic.h>

#include "procd/model/usage.h"

/* The last digit changes with the layout. */
#define QUEUE_MAGIC UINT64_C(0x70726f6364710001)
/* A job takes about 12 records, so this is over an hour of one-minute jobs on 1,024 slots. */
#define QUEUE_MAX_RECORDS (1 << 20)
#define QUEUE_USAGE_SLOTS 8192
#define QUEUE_MARKERS 9
#define QUEUE_RECORDS_OFFSET (2 * MIB)

/* The programs in which the adapter is active. */
static const char *const QUEUE_CLIENTS[] = {"condor_master", "condor_startd", "condor_starter",
                                            "condor_schedd"};

typedef enum {
    QUEUE_REGISTER = 1,
    QUEUE_ENVIRONMENT,
    QUEUE_LOGIN,
    QUEUE_SIGNAL,
    QUEUE_SUSPEND,
    QUEUE_CONTINUE,
    QUEUE_KILL,
    QUEUE_UNREGISTER,
    QUEUE_SNAPSHOT,
    /* Asks for the usage to be measured and published. */
    QUEUE_USAGE,
    /* The root has been reaped. */
    QUEUE_REAPED,
    QUEUE_KINDS,
} QueueKind;

typedef struct {
    int16_t kind;
    /* Whether reaped also covers the processes that are still dying. */
    int16_t counts_all;
    /* The snapshot interval, the number of markers, the signal, or the root's wait status. */
    int32_t value;
    pid_t watcher;
    /* The root's, once it has been reaped. */
    uid_t uid;
    /* On the clock of clock_now. */
    int64_t time;
    /* The family is named by its mark, which no later one will have. */
    uint64_t mark, parent_mark;
    /* The CPU time of all of the family's processes that the sender has reaped. */
    Cpu reaped;
    union {
        /* The text_hash of each. Of too many, these are the innermost. */
        uint64_t markers[QUEUE_MARKERS];
        char login[QUEUE_MARKERS * sizeof(uint64_t)];
    };
} QueueRecord;
_Static_assert(sizeof(QueueRecord) == 128, "none may cross a page, or a full disk could tear it");

typedef struct {
    /* When the daemon last began to measure it on request. */
    int64_t measured_at;
    Cpu cpu;
    /* It may have members that do not descend from its root's parent, or figures from a cgroup. */
    int64_t needs_daemon;
    StockUsage record;
} QueueUsage;

typedef struct {
    /* Odd while the daemon is writing. */
    atomic_uint version;
    QueueUsage usage;
} QueueSlot;

typedef struct {
    uint64_t magic, boot;
    /* When the file was made. */
    int64_t id;
    pid_t master;
    /* The index in MARK_LIMITS that the adapter is to use. */
    int32_t dialect, mark_limit;

    /* The daemon writes these. starts counts daemons, and answers is a futex for published usage.
     * done counts the records that have been carried out, and released those of them that no
     * successor will need. */
    atomic_uint starts, answers, slots_used;
    _Atomic int64_t heartbeat, done, released;

    /* The adapters write these. clients has a bit for each of QUEUE_CLIENTS that has connected.
     * appended goes up after each record. Whoever clears asleep wakes the daemon. */
    atomic_uint clients, appended, asleep;

    /* Whose usage is in each slot, or 0. */
    _Atomic uint64_t marks[QUEUE_USAGE_SLOTS];
    QueueSlot slots[QUEUE_USAGE_SLOTS];
} QueueHeader;
_Static_assert(sizeof(QueueHeader) <= QUEUE_RECORDS_OFFSET, "the records would overlap it");
