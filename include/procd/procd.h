/*
 * libprocd: a client of procd that never blocks. See libprocd(3).
 *
 * Build a request with a procd_request_*() function, then either hand it to procd_send() and get
 * one callback from your own event loop, or wait for its reply with procd_call().
 *
 * - Functions that return int give zero or more on success and a negative errno on failure.
 * - Times are in microseconds and sizes in bytes, unless the name says otherwise.
 * - In a result, a number that is unknown is PROCD_UNKNOWN, and a string or structure is NULL.
 *   The daemon's strings are valid UTF-8, but jobs choose some: escape them before showing them.
 * - The library allocates every result, and later releases add members at their ends. So reach
 *   them through the pointers that you are given. An array of pointers also ends in NULL.
 * - Option structures begin with their size. Zero the rest: zero is always the default.
 * - A client belongs to one thread at a time, and to the process that made it.
 */
#ifndef PROCD_PROCD_H
#define PROCD_PROCD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PROCD_UNKNOWN (-1)
#define PROCD_NO_LIMIT (-1)
/* In place of a family's id: every family that the caller may see. */
#define PROCD_ALL_FAMILIES 0

typedef struct procd_client procd_client;
typedef struct procd_request procd_request;
typedef struct procd_watch procd_watch;

/* Results. procd-protocol(7) describes the members, which have the same names there. */

/* What a family and its subfamilies use. CPU times and peaks never fall. */
typedef struct procd_usage {
    int64_t processes;
    int64_t threads;
    int64_t cpu_user_usec;
    int64_t cpu_system_usec;
    double cpu_percent;   /* 100 is one core */
    int64_t memory_bytes; /* anonymous plus shared */
    int64_t memory_peak_bytes;
    /* The rest may be unknown. */
    int64_t cache_bytes;
    int64_t swap_bytes;
    int64_t instructions;
    int64_t kernel_peak_bytes;
    int64_t io_read_bytes;
    int64_t io_write_bytes;
    int64_t io_reads;
    int64_t io_writes;
    int64_t oom_kills;
    int64_t throttled_usec;
    int64_t cpu_pressure_usec;
    int64_t memory_pressure_usec;
    int64_t io_pressure_usec;
    int64_t forks;
    int64_t blocked_processes;
    int64_t mapped_peak_bytes;
} procd_usage;

/* Each member is a limit or PROCD_NO_LIMIT. */
typedef struct procd_limits {
    int64_t memory_bytes;
    double cpus;
    int64_t pids;
} procd_limits;

/* A kill by the kernel for lack of memory. */
typedef struct procd_oom {
    int64_t time_usec;
    const char *cgroup;
    int64_t limit_bytes;
    int64_t peak_bytes;
    int64_t pid;
    const char *command;
} procd_oom;

typedef struct procd_cgroup {
    const char *path;
    const procd_usage *usage;
    const procd_limits *limits;
} procd_cgroup;

/* This structure alone will never grow, so it comes in plain arrays. */
typedef struct procd_label {
    const char *key;
    const char *value;
} procd_label;

/* Each array has a number for each step. Together the steps last duration_usec. */
typedef struct procd_series {
    int64_t start_usec; /* the job's age at the first step; 0 unless it is older than procd */
    int64_t step_usec;
    int64_t duration_usec;
    const int64_t *cpu_usec;
    size_t n_cpu_usec;
    const int64_t *io_read_bytes;
    size_t n_io_read_bytes;
    const int64_t *io_write_bytes;
    size_t n_io_write_bytes;
    const int64_t *cpu_peak_percent;
    size_t n_cpu_peak_percent;
    const int64_t *memory_bytes;
    size_t n_memory_bytes;
    const int64_t *processes;
    size_t n_processes;
} procd_series;

typedef struct procd_job {
    const char *command_line;
    bool nested;
    double request_cpus;
    int64_t request_memory_bytes;
    int64_t request_gpus;
    int64_t read_bytes_per_second;
    int64_t write_bytes_per_second;
    int64_t forks_per_second;
    int64_t idle_usec;
    int64_t blocked_usec;
    int64_t blocked_total_usec;
    int64_t memory_peak_age_usec;
    const char *killed_by;
    int64_t leftovers;
    const char *leftover_commands;
    const procd_series *series;
} procd_job;

typedef struct procd_family {
    int64_t id;
    int64_t parent_id;
    int64_t root_pid;
    bool root_alive;
    int64_t root_exit_code;
    int64_t root_exit_signal;
    const char *name;
    const procd_label *labels;
    size_t n_labels;
    int64_t uid;
    const char *origin; /* master, stock or native */
    const char *state;  /* running, suspended, killing, lingering, empty or finished */
    int64_t state_usec;
    bool released;
    bool orphaned;
    int64_t watcher_pid;
    bool kill_on_watcher_death;
    const char *tracking; /* cgroup, events or polling */
    const char *tracking_reason;
    int64_t tracking_gid;
    const char *cgroup;
    const procd_limits *limits; /* NULL if there are none */
    int64_t stuck_processes;
    int64_t drifted_processes;
    int64_t registered_usec; /* since 1970 */
    int64_t age_usec;
    const char *end_reason;
    const procd_oom *last_oom;
    const procd_usage *usage; /* never NULL */
    const procd_cgroup *const *cgroups;
    size_t n_cgroups;
    const procd_job *job; /* NULL unless it is one */
} procd_family;

typedef struct procd_family_usage {
    int64_t id;
    const procd_usage *usage;
} procd_family_usage;

typedef struct procd_process {
    int64_t pid;
    int64_t parent_pid;
    int64_t family_id;
    int64_t uid;
    const char *command;
    const char *state; /* the kernel's letter */
    int64_t threads;
    int64_t cpu_user_usec;
    int64_t cpu_system_usec;
    int64_t memory_bytes;
    int64_t age_usec;
    int64_t stuck_usec;     /* unknown unless it is stuck */
    int64_t lingering_usec; /* unknown unless it lingers */
    int64_t blocked_usec;   /* unknown unless it is in state D */
    const char *command_line;
    const char *wait_channel;
} procd_process;

typedef enum procd_event_type {
    PROCD_EVENT_OTHER, /* from a later daemon: see kind */
    /* Made by the library: the daemon is gone. PRESENT and SYNCED follow once it is back. */
    PROCD_EVENT_DISCONNECTED,
    PROCD_EVENT_PRESENT,      /* family: it exists as the watch begins */
    PROCD_EVENT_SYNCED,       /* all of those have been sent; changes follow */
    PROCD_EVENT_REGISTERED,   /* family */
    PROCD_EVENT_ROOT_EXITED,  /* pid, exit_code or exit_signal */
    PROCD_EVENT_EMPTY,        /* family, with its final usage */
    PROCD_EVENT_WATCHER_DIED, /* pid */
    PROCD_EVENT_SUSPENDED,
    PROCD_EVENT_CONTINUED,
    PROCD_EVENT_KILLED,
    PROCD_EVENT_LINGERING, /* family */
    PROCD_EVENT_OOM,       /* oom */
    PROCD_EVENT_FINISHED,  /* family */
    PROCD_EVENT_LOST,      /* count: this reader was too slow */
    PROCD_EVENT_OVERFLOW,  /* count: the kernel dropped events */
    PROCD_EVENT_FORK,      /* pid, parent_pid */
    PROCD_EVENT_EXIT       /* pid, exit_code or exit_signal */
} procd_event_type;

typedef struct procd_event {
    procd_event_type type;
    const char *kind; /* the type's name, such as "root_exited" */
    int64_t time_usec;
    int64_t family_id;
    const char *family_name;
    const procd_family *family;
    int64_t pid;
    int64_t parent_pid;
    int64_t exit_code;
    int64_t exit_signal;
    int64_t count;
    const procd_oom *oom;
} procd_event;

typedef struct procd_feature {
    const char *name;
    const char *state; /* ok, off or failing */
    const char *detail;
    const char *advice;
} procd_feature;

/* counts[i] requests took at most bounds_usec[i], and more than the bound before. */
typedef struct procd_latency {
    const char *protocol;
    int64_t count;
    int64_t sum_usec;
    const int64_t *bounds_usec;
    size_t n_bounds_usec;
    const int64_t *counts;
    size_t n_counts;
} procd_latency;

typedef struct procd_status {
    const char *version;
    int64_t pid;
    int64_t uid;
    const char *mode; /* htcondor, standalone or observer */
    int64_t master_pid;
    const char *address;
    const char *dialect;
    const char *socket;
    int64_t uptime_usec;
    const char *tracking;
    int64_t families;
    int64_t processes;
    int64_t connections;
    int64_t workers;
    int64_t stuck_processes;
    int64_t lingering_families;
    int64_t orphaned_families;
    int64_t events;
    int64_t events_lost;
    int64_t rescans;
    int64_t stuck_reads;
    int64_t bad_requests;
    int64_t connections_refused;
    int64_t log_lines_dropped;
    const procd_feature *const *features;
    size_t n_features;
    const procd_latency *const *latencies;
    size_t n_latencies;
    int64_t log_lines_suppressed;   /* by the rate limit */
    int64_t adapter_queue_depth;    /* orders that have yet to be carried out */
    int64_t adapter_queue_age_usec; /* of the oldest */
    int64_t server_pid;
    int64_t restarts; /* after a crash or a hang */
    int64_t upgrades;
    int64_t failed_upgrades;
} procd_status;

/*
 * Why a request failed.
 *
 *   code           name, from the daemon          code          name, from the library
 *   -ENOENT        NoSuchFamily                   -ETIMEDOUT    Timeout
 *   -ESRCH         NoSuchProcess                  -ENOTCONN     Unreachable
 *   -ENODATA       NotTracked                     -ECONNRESET   Disconnected
 *   -EEXIST        AlreadyRegistered              -ECANCELED    Cancelled
 *   -ENOTUNIQ      AmbiguousName                  -EPROTO       BadReply
 *   -ENXIO         NoSuchLogin                    -EINVAL       InvalidArgument
 *   -EBUSY         NoGroupAvailable               -ENOMEM       OutOfMemory
 *   -EPERM         NotPermitted                   -ENOEXEC      CannotExecute
 *   -EOPNOTSUPP    CannotEnforce
 *   -ETIMEDOUT     TooLate
 *   -EDQUOT        LimitExceeded
 *   -EBADMSG       BadMessage
 *   -EINVAL        InvalidParameter
 *   -ENOSYS        MethodNotFound
 *   -EREMOTEIO     any other
 */
typedef struct procd_error {
    int code;
    const char *name;    /* in full: io.procd.Tracker.NoSuchFamily, io.procd.Client.Timeout */
    const char *message; /* for people, with the details below; never NULL */
    int cause;           /* the errno of connect() or exec(), if that failed; else 0 */
    bool in_doubt;       /* it was sent and not answered: the daemon may have done it, or yet may */
    /* The error's parameters, where it has them. */
    const char *reason;
    const char *parameter;
    const char *login;
    const char *limit;
    int64_t maximum;
    int64_t pid;
    int64_t id;
    const int64_t *ids;
    size_t n_ids;
} procd_error;

/* The answer to any request: error, or the members that the request's comment names. */
typedef struct procd_reply {
    const procd_error *error;
    int64_t id;
    int64_t pid;
    int64_t gid;
    const char *tracking;
    const char *tracking_reason;
    const procd_family *family;
    const procd_family *const *families;
    size_t n_families;
    const procd_usage *usage;
    const procd_family_usage *const *usages;
    size_t n_usages;
    const procd_process *const *processes;
    size_t n_processes;
    const procd_status *status;
    const procd_event *event;
    const char *incomplete; /* why families may be missing from a history */
} procd_reply;

/* Keeps a reply, and all that it points to, beyond its callback. Returns its argument. */
const procd_reply *procd_reply_ref(const procd_reply *reply);
/* Gives up a reply from procd_reply_ref(), procd_call() or procd_spawn_call(). Accepts NULL. */
void procd_reply_unref(const procd_reply *reply);

/* The value of a label, or NULL. */
const char *procd_family_label(const procd_family *family, const char *key);

/* Finding the daemon */

typedef struct procd_place {
    const char *path;
    const char *source; /* "$PROCD_SOCKET", "$CONDOR_PROCD_ADDRESS", "HTCondor" or "standalone" */
    int error;          /* 0 if a daemon listens there; else a negative errno from connect() */
} procd_place;

typedef struct procd_search {
    const char *path;                 /* NULL if no daemon was found */
    const procd_place *const *places; /* those that were tried, in order */
    size_t n_places;
} procd_search;

/*
 * Looks for a listening daemon. If $PROCD_SOCKET is set, no other place is tried. Fails only for
 * lack of memory: see the result's path.
 */
int procd_search_new(procd_search **ret);
void procd_search_free(procd_search *search);

/* The client and its place in an event loop */

/* With no daemon listening, fail requests and new watches at once instead of waiting for one. */
#define PROCD_CLIENT_FAIL_FAST 0x1u

/* Connects later, when there is something to send. A NULL path stands for a search. */
int procd_client_new(const char *socket_path, unsigned flags, procd_client **ret);
/* Ends open requests with -ECANCELED, each through its callback, and frees the watches. */
void procd_client_free(procd_client *client);

/* The one descriptor to poll, for POLLIN. It stays the same for the client's life. */
int procd_client_fd(const procd_client *client);
/* Milliseconds until procd_client_process() is due, or -1 for never. Ask before each poll. */
int procd_client_timeout(const procd_client *client);
/*
 * Does a bounded amount of I/O, and runs the callbacks that are due. Trouble with the daemon goes
 * to those callbacks. Returns -ECANCELED if one of them freed the client.
 */
int procd_client_process(procd_client *client);
/*
 * One iteration of a loop, for programs without their own: BLOCKS until something is due, at most
 * for timeout_ms (-1: no bound), then processes. Returns -EINTR if a signal handler ran.
 */
int procd_client_wait(procd_client *client, int timeout_ms);

/*
 * The reply is valid until the callback returns. A callback may call any function here except
 * procd_client_process() and those that block, which then return -EDEADLK.
 */
typedef void procd_callback(const procd_reply *reply, void *userdata);

/*
 * Queues a request, and takes it over even on failure. On success the callback, which may be NULL,
 * runs exactly once: later, and about timeout_ms from now at the latest. On failure (-ENOMEM,
 * -ENOBUFS, -ESHUTDOWN, or -EINVAL unless timeout_ms is positive) it never runs.
 */
int procd_send(procd_client *client, procd_request *request, int timeout_ms,
               procd_callback *callback, void *userdata);

/*
 * BLOCKS until the request ends, and returns 0 or its error's code. Unless ret is NULL, *ret is a
 * reply to unref, also after an error; it is NULL only if the request could not be queued.
 * Callbacks of other requests and of watches run meanwhile.
 */
int procd_call(procd_client *client, procd_request *request, int timeout_ms,
               const procd_reply **ret);

/*
 * Requests. They copy their arguments. They return NULL for lack of memory, which procd_send() and
 * procd_call() report, so there is no need to check. A bad argument, such as text that is not
 * UTF-8, comes back as the request's error.
 */

/* In each member, 0 changes nothing and PROCD_NO_LIMIT lifts the limit. */
typedef struct procd_limit_options {
    size_t size; /* sizeof(procd_limit_options) */
    int64_t memory_bytes;
    double cpus;
    int64_t pids;
} procd_limit_options;

#define PROCD_REGISTER_KILL_ON_WATCHER_DEATH 0x1u
#define PROCD_REGISTER_NEED_CGROUP 0x2u /* fail if none can be had */
#define PROCD_REGISTER_NO_CGROUP 0x4u

typedef struct procd_register_options {
    size_t size; /* sizeof(procd_register_options) */
    const char *name;
    const procd_label *labels;
    size_t n_labels;
    const procd_limit_options *limits;
    pid_t watcher_pid; /* its death unregisters the family */
    unsigned flags;    /* PROCD_REGISTER_* */
} procd_register_options;

#define PROCD_SIGNAL_ROOT_ONLY 0x1u

#define PROCD_HISTORY_FAILED 0x1u
#define PROCD_HISTORY_NO_DAEMONS 0x2u /* leave out HTCondor's own */
#define PROCD_HISTORY_SERIES 0x4u
#define PROCD_HISTORY_UID 0x8u /* uid is set */

typedef struct procd_history_options {
    size_t size; /* sizeof(procd_history_options) */
    int64_t limit;
    /* Of those of these four that are set, one has to match. */
    int64_t id;
    int64_t root_pid;
    const char *name; /* or a slot, or a job id */
    int64_t cluster;
    /* Likewise these two. The uid counts for families that have no owner. */
    const char *owner;
    int64_t uid;
    int64_t since_usec; /* since 1970 */
    uint64_t flags;     /* PROCD_HISTORY_* */
} procd_history_options;

procd_request *procd_request_ping(void);
/* Gives id, tracking and tracking_reason. The options may be NULL. */
procd_request *procd_request_register(pid_t pid, const procd_register_options *options);
/* The markers are NAME=value strings, ending in NULL. */
procd_request *procd_request_track_environment(int64_t id, const char *const *markers);
procd_request *procd_request_track_login(int64_t id, const char *login);
/* Gives gid. With PROCD_UNKNOWN, the daemon takes one from its pool. */
procd_request *procd_request_track_group(int64_t id, int64_t gid);
procd_request *procd_request_set_limits(int64_t id, const procd_limit_options *limits);
/* These three give id. */
procd_request *procd_request_lookup_root(pid_t root_pid);
procd_request *procd_request_lookup_name(const char *name);
procd_request *procd_request_which(pid_t pid);
/* Gives family. */
procd_request *procd_request_get(int64_t id);
/* Gives families, parents first: one and its subfamilies, or PROCD_ALL_FAMILIES. */
procd_request *procd_request_list(int64_t id);
/* Gives usage. */
procd_request *procd_request_get_usage(int64_t id);
/* Gives usages. */
procd_request *procd_request_list_usage(void);
/* Gives processes: those of a family and its subfamilies, or of PROCD_ALL_FAMILIES. */
procd_request *procd_request_list_processes(int64_t id);
/* The same, with their command lines and wait channels. */
procd_request *procd_request_list_commands(int64_t id);
/* Gives families: the jobs that lie in no other job. */
procd_request *procd_request_list_jobs(void);
procd_request *procd_request_signal(int64_t id, int signal_number, unsigned flags);
procd_request *procd_request_suspend(int64_t id);
procd_request *procd_request_continue(int64_t id);
/* The reply does not wait for the deaths: watch for PROCD_EVENT_EMPTY. */
procd_request *procd_request_kill(int64_t id);
/* Gives usage, the family's last. */
procd_request *procd_request_unregister(int64_t id);
/* Gives families, newest first. A limit of 0 asks for the last 1,000. */
procd_request *procd_request_history(int64_t limit);
/* The same for those that match; also gives incomplete. */
procd_request *procd_request_search_history(const procd_history_options *options);
/* Gives status. */
procd_request *procd_request_get_status(void);
/* The reply does not wait for the outcome: see upgrades and failed_upgrades in the status. */
procd_request *procd_request_upgrade(void);
/* Only for a request that will not be sent after all. Accepts NULL. */
void procd_request_free(procd_request *request);

/* Watches */

#define PROCD_WATCH_PROCESSES 0x1u /* also each fork and exit */

/*
 * Watches a family and its subfamilies, or PROCD_ALL_FAMILIES, on a connection of its own. Each
 * callback has reply->event, or else reply->error, after which there are no more. A lost
 * connection is renewed. A watch has no deadline. It lives until it is freed, which its callback
 * may do, or until the client is. ret may be NULL.
 */
int procd_watch_new(procd_client *client, int64_t id, unsigned flags, procd_callback *callback,
                    void *userdata, procd_watch **ret);
void procd_watch_free(procd_watch *watch);

/* Starting a job */

typedef struct procd_spawn_options {
    size_t size;             /* sizeof(procd_spawn_options) */
    const char *const *argv; /* ends in NULL; argv[0] is looked for in the caller's $PATH */
    const char *const *envp; /* NULL for the caller's environment */
    const procd_register_options *family;
    /*
     * Runs in the child, once it is registered, just before exec: the place for dup2(), chdir(),
     * setsid() or setuid(). Returns 0, or a negative errno to give up.
     */
    int (*setup)(void *setup_data);
    void *setup_data;
} procd_spawn_options;

/*
 * Forks, and makes the child wait until it is registered as a family. The child starts with no
 * signal blocked or caught. The callback runs once: with pid, id, tracking and tracking_reason
 * after the exec, or with an error.
 *
 * After an error the child exits without running the program: with 127 if that was not found, 126
 * if it could not be run, else 125. reply->pid is always set: the caller reaps the child. If
 * reply->id is known, the family was registered, and the caller unregisters it. One exception: a
 * child that is still in setup or exec when time runs out is killed by the daemon. Then the
 * id is known, and the error is in_doubt.
 *
 * If this function itself fails there is no child and no callback. ret_pid may be NULL.
 */
int procd_spawn(procd_client *client, const procd_spawn_options *options, int timeout_ms,
                procd_callback *callback, void *userdata, pid_t *ret_pid);
/* The same, but BLOCKS until the exec, and returns as procd_call() does. ret must not be NULL. */
int procd_spawn_call(procd_client *client, const procd_spawn_options *options, int timeout_ms,
                     const procd_reply **ret);

#ifdef __cplusplus
}
#endif

#endif
