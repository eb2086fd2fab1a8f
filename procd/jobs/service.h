/* The running daemon: the tracker, joined to the kernel and the event loop. Both protocols are
 * translations onto operations.h. */
#pragma once

#include <systemd/sd-event.h>

#include "procd/base/task.h"
#include "procd/daemon/lock.h"
#include "procd/daemon/settings.h"
#include "procd/linux/epoll-set.h"
#include "procd/linux/worker.h"
#include "procd/model/tracker.h"

typedef struct Confine Confine;
typedef struct Follower Follower;
typedef struct Store Store;
typedef struct Refresh Refresh;
typedef struct RuleScan RuleScan;
typedef struct ExitWatch ExitWatch;
typedef struct SignalBatch SignalBatch;

/* Called once when something is done, perhaps before the call that began it returns. error is 0
 * or -errno; reason is NULL or says more. */
typedef void Completion(void *data, int error, const char *reason);

typedef enum {
    NOTICE_REGISTERED,
    NOTICE_ROOT_EXITED,
    NOTICE_EMPTY,
    NOTICE_WATCHER_DIED,
    NOTICE_SUSPENDED,
    NOTICE_CONTINUED,
    NOTICE_KILLED,
    NOTICE_LINGERING,
    NOTICE_OOM,
    NOTICE_FINISHED,
    NOTICE_OVERFLOW,
    NOTICE_FORK,
    NOTICE_EXIT,
} NoticeKind;

typedef struct {
    NoticeKind kind;
    /* NULL for an overflow. */
    const Family *family;
    pid_t pid, parent_pid;
    /* A wait status or UNKNOWN; for an overflow, the count. */
    int64_t value;
} Notice;

typedef enum {
    FEATURE_OK,
    /* By choice, or not to be had here. */
    FEATURE_OFF,
    /* It needs an admin. */
    FEATURE_FAILING,
} FeatureState;

typedef struct {
    const char *name;
    FeatureState state;
    char *detail, *advice;
} Feature;

enum {
    LATENCY_BUCKETS = 10
};
extern const int64_t LATENCY_BOUNDS[LATENCY_BUCKETS];

typedef struct {
    int64_t count, sum;
    int64_t buckets[LATENCY_BUCKETS];
} Latency;

typedef struct {
    int64_t events, events_lost, rescans, stuck_reads, bad_requests, connections_refused;
    Latency stock, native;
} Counters;

typedef struct {
    int64_t family_id, due;
} Appointment;

typedef struct Service {
    const Settings *settings;
    const Lock *lock;
    sd_event *event;
    Tracker tracker;
    Scheduler scheduler;
    int64_t started_at, synced_at;
    /* The parent, if its death ends the daemon; else 0. */
    pid_t master_pid;
    /* HTCondor's family 0; 0 if standalone. */
    int64_t root_family_id;
    /* The loop has ended: start nothing new. */
    bool stopping;

    /* NULL in polling mode. */
    Follower *follower;
    RuleScan *scan;
    Confine *confine;
    /* NULL if no state is kept. */
    Store *store;
    ExitWatch *exit_watches;
    EpollSet exit_watch_set;
    /* Reads that requests wait for; reads for the rules; reads that are slow by nature; jobs'
     * files; the directory service. */
    Pool *stat_pool, *rule_pool, *slow_pool, *lookup_pool, *account_pool;
    bool counts_instructions;
    int descriptor_limit;

    Refresh *surveys;
    SignalBatch *batches;
    struct Snapshot *snapshots;
    /* ProcessRef of members that have joined a killed or suspended family. */
    Buffer latecomers;
    /* Ids of families to be reviewed. */
    Buffer reviews;
    /* Appointment: for families that are killed and not yet empty, and that wait for a name. */
    Buffer doomed, unnamed;
    Task chores;
    sd_event_source *tick, *hurry;
    int64_t next_patrol;
    bool patrolling, rescan_pending;

    void (*observer)(void *data, const Notice *notice);
    void *observer_data;
    /* Called about ten times a second. */
    void (*on_tick)(void *data, int64_t now);
    void *on_tick_data;
    Counters counters;
    /* Feature */
    Buffer features;
} Service;

/* Starts to follow the kernel. On failure *error is a message for the caller to free. */
int service_init(Service *service, const Settings *settings, sd_event *event, char **error);
/* Takes up the saved state, if state_path is not NULL, and begins to track. root_start is the
 * start time of the root family's process, or UNKNOWN. */
int service_start(Service *service, const char *state_path, int64_t root_start, char **error);
/* Completes whatever is under way, with -ECANCELED. With discard, no successor will come. */
void service_stop(Service *service, bool discard);
void service_deinit(Service *service);

/* Takes in every event so far. Pointers to processes do not outlive this; pointers to families
 * last until control returns to the loop. */
void service_sync(Service *service);
/* Completes when every change so far has been saved, or saving has been given up on. */
void service_commit(Service *service, Completion *done, void *data);
void service_notify(Service *service, Notice notice);
/* Has the family looked at soon: it may have become empty, or free to finish. */
void service_review(Service *service, Family *family);
/* Membership is in doubt, since events were missed: look at everything again. */
void service_rescan(Service *service);
/* Whether a descriptor that the daemon could do without may stay open. */
bool service_can_spare(const Service *service, int fd);
/* For a NULL family, the best that a new one can get. */
Tracking service_tracking(const Service *service, const Family *family);

/* name must be a literal. advice may be NULL. */
void service_set_feature(Service *service, const char *name, FeatureState state, const char *advice,
                         const char *format, ...) PRINTF(5);
const Feature *service_feature(const Service *service, const char *name);
void latency_record(Latency *latency, int64_t began);
