/*
 * One interface to cgroup v1, v2 and hybrid hosts.
 *
 * But for the last group, these functions can block for as long as the kernel likes, so only
 * workers call them. The structures hold no pointers and travel between processes as bytes. A
 * worker may be killed anywhere, so each function can be repeated, and what it leaves half done is
 * found by cgroups_sweep() or undone by cgroups_thaw(). Failure is a negative errno and a reason.
 *
 * Our cgroups are PARENT/procd-TAG/family-ID/family-ID... Where v2 forbids processes in an inner
 * node, those of a family live in its child "members".
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define CGROUPS_HIERARCHIES_MAX 7 /* v2, and each v1 controller on its own */
#define CGROUPS_MOUNT_MAX 256
#define CGROUPS_BASE_MAX 512
#define CGROUPS_NAME_MAX 2048
#define CGROUPS_KNOWN_MAX 12288    /* members that a sample is told of */
#define CGROUPS_STRANGERS_MAX 4096 /* others that it reports */
#define CGROUPS_KEEP_MAX 4096      /* families spared by one sweep */
#define CGROUPS_OOMS_MAX 8         /* cgroups of one family whose OOM kills are told apart */
#define CGROUPS_SURVEY_MAX 48      /* cgroups described beneath one family */
#define CGROUPS_WITNESSES_MAX 64   /* processes asked where HTCondor has put them */
#define CGROUPS_UNKNOWN (-1)
#define CGROUPS_ANY_USER ((uid_t)-1)

enum {
    CGROUPS_FREEZER = 1 << 0,
    CGROUPS_MEMORY = 1 << 1,
    CGROUPS_CPUACCT = 1 << 2,
    CGROUPS_CPU = 1 << 3,
    CGROUPS_PIDS = 1 << 4,
    CGROUPS_IO = 1 << 5,
    CGROUPS_LIMITING = CGROUPS_MEMORY | CGROUPS_CPU | CGROUPS_PIDS,
};

struct cgroups_reason {
    char text[512];
};

/* Paths within a hierarchy count from its mount point, which is "" itself. */
struct cgroups_hierarchy {
    int version;
    unsigned controllers; /* v1: those mounted here; v2: those that our cgroups get */
    char mount[CGROUPS_MOUNT_MAX];
    char root[CGROUPS_MOUNT_MAX]; /* what /proc/PID/cgroup calls the mount point */
    char home[CGROUPS_BASE_MAX];  /* where the daemon started */
    char top[CGROUPS_BASE_MAX];   /* holds our cgroups; "" if we can make none here */
};

/* The hierarchy that is best at holding processes comes first: v2, then the freezer. */
struct cgroups_layout {
    unsigned count;
    struct cgroups_hierarchy hierarchies[CGROUPS_HIERARCHIES_MAX];
    bool unsupported_v1;           /* v1 has the memory controller, and this build lacks v1 */
    struct cgroups_reason lacking; /* why some kind of limit cannot be had, or "" */
};

struct cgroups_config {
    char parent[CGROUPS_BASE_MAX]; /* as the admin gave it; "" for the daemon's own cgroup */
    char tag[64];                  /* tells this daemon's cgroups from those of others */
    /* Heads the processes that came with the daemon. 0 if the daemon is a guest in its cgroup. */
    pid_t leader;
    /* What cgroups_describe_tops() gave a predecessor. Tops that still hold a family are kept. */
    char earlier_tops[CGROUPS_HIERARCHIES_MAX * (CGROUPS_MOUNT_MAX + CGROUPS_BASE_MAX)];
};

struct cgroups_group {
    /* A path that HTCondor chose, which counts from the mount points and not from our tops. */
    bool named;
    char name[CGROUPS_NAME_MAX]; /* starts with a slash */
};

/* When read, 0 is no limit. When set, 0 lifts a limit and CGROUPS_UNKNOWN leaves it as it is. */
struct cgroups_limits {
    int64_t memory_bytes;
    int64_t cpu_usec_per_sec;
    int64_t pids;
};

/* Each covers a whole subtree, and is CGROUPS_UNKNOWN where the kernel does not have it. */
struct cgroups_counters {
    /* These only grow. */
    int64_t cpu_user_usec, cpu_system_usec;
    int64_t io_read_bytes, io_write_bytes, io_reads, io_writes, io_wait_usec;
    int64_t throttled_usec;
    int64_t cpu_pressure_usec, memory_pressure_usec, io_pressure_usec;
    int64_t kernel_peak_bytes;
    /* These come and go. Shared memory is not part of the cache. */
    int64_t anon_bytes, shared_bytes, cache_bytes, mapped_bytes, swap_bytes;
};

/* A process that started later than born_by is a stranger with a recycled pid. */
struct cgroups_process {
    pid_t pid;
    uint64_t born_by; /* clock ticks since boot */
};

/* Which processes may be moved, besides that none may leave a limit. */
struct cgroups_policy {
    bool from_home_only; /* none out of a cgroup that HTCondor may have made */
    uid_t owner;         /* only those that this user could signal, or CGROUPS_ANY_USER */
};

struct cgroups_placement {
    /*
     * A named cgroup; or the cgroup of the enclosing family ("" for none), beneath which one is
     * made for id. On success, the cgroup that the process is in.
     */
    struct cgroups_group group;
    uint64_t id;
    struct cgroups_process process;
    struct cgroups_limits limits;
    struct cgroups_policy policy;
    bool shared; /* another family uses the named cgroup, so it is left as it is */
    /* Results: what a cgroup that could not be made anew had counted already. */
    struct cgroups_counters baseline;
    int64_t oom_kills;
};

/* The inode of its /proc directory tells it from a later process with the same pid. */
struct cgroups_stranger {
    pid_t pid;
    uint32_t inode;
};

struct cgroups_oom {
    char path[CGROUPS_BASE_MAX]; /* whose limit was hit; else, where the victim was */
    int64_t kills;
    int64_t limit_bytes, peak_bytes;
};

struct cgroups_sample {
    struct cgroups_counters counters;
    struct cgroups_limits limits;
    bool populated; /* by any process, in a subfamily too, even one whose pid we cannot see */
    /* The rest leave out the cgroups of subfamilies. */
    int64_t oom_kills;
    unsigned oom_count;
    struct cgroups_oom ooms[CGROUPS_OOMS_MAX];
    bool divided;     /* the job has made cgroups of its own */
    unsigned drifted; /* known members that are alive, and elsewhere */
    unsigned stranger_count;
    struct cgroups_stranger strangers[CGROUPS_STRANGERS_MAX]; /* inside, and not known */
};

struct cgroups_entry {
    char path[CGROUPS_BASE_MAX];
    struct cgroups_counters counters;
    struct cgroups_limits limits;
    int64_t processes, threads, oom_kills;
};

struct cgroups_survey {
    unsigned count;
    struct cgroups_entry entries[CGROUPS_SURVEY_MAX]; /* parents first */
};

struct cgroups_signal {
    int number;
    pid_t daemon; /* spared, with its children */
    uid_t sender; /* only processes that this user could signal, or CGROUPS_ANY_USER */
    uint64_t freeze_usec;
};

struct cgroups_sweep {
    uint64_t from, to; /* ids from, and below, these */
    unsigned keep_count;
    uint64_t keep[CGROUPS_KEEP_MAX]; /* ascending */
};

/* Finds the mounted hierarchies. That is enough for reading, and for named cgroups. */
int cgroups_discover(struct cgroups_layout *layout, struct cgroups_reason *reason);

/* Chooses the tops, and proves each by moving a process into a cgroup beneath it. */
int cgroups_prepare(struct cgroups_layout *layout, const struct cgroups_config *config,
                    struct cgroups_reason *reason);

/* Removes the tops if they are empty. */
void cgroups_tidy(const struct cgroups_layout *layout);

/* Tidies and, if no cgroup is left, gives the daemon's own cgroup its old shape back. */
void cgroups_release(const struct cgroups_layout *layout);

/* Makes or adopts a cgroup, limits it and moves a process in: all of that, or none. */
int cgroups_place(const struct cgroups_layout *layout, struct cgroups_placement *placement,
                  struct cgroups_reason *reason);

/* Moves in those of the processes that are outside and may be moved. Returns how many. */
int cgroups_gather(const struct cgroups_layout *layout, const struct cgroups_group *group,
                   const struct cgroups_process *processes, unsigned count,
                   const struct cgroups_policy *policy);

/* Sets all of the limits, or none. */
int cgroups_limit(const struct cgroups_layout *layout, const struct cgroups_group *group,
                  const struct cgroups_limits *limits, struct cgroups_reason *reason);

/* Compares the cgroup with the members that are known. Gives -ENOENT if it is gone. */
int cgroups_sample(const struct cgroups_layout *layout, const struct cgroups_group *group,
                   const pid_t *known, unsigned known_count, struct cgroups_sample *sample);

/* The CPU time of a sample, at a fraction of its cost. While it stands still, little changes. */
int64_t cgroups_cpu_usec(const struct cgroups_layout *layout, const struct cgroups_group *group);

/* Describes the cgroups that a job has made beneath its family's. */
void cgroups_survey(const struct cgroups_layout *layout, const struct cgroups_group *group,
                    struct cgroups_survey *survey);

/* Adds the cgroups that a starter has put the witnesses in, and those beneath. Changes nothing. */
void cgroups_survey_jobs(const struct cgroups_layout *layout, pid_t starter, const pid_t *witnesses,
                         unsigned count, struct cgroups_survey *survey);

/*
 * Signals every process of the subtree once, frozen so that none forks meanwhile. If it cannot be
 * frozen in time, those that are listed are signalled even so, and the result is -ETIMEDOUT.
 * SIGKILL also thaws the cgroups beneath, so that it takes effect.
 */
int cgroups_signal(const struct cgroups_layout *layout, const struct cgroups_group *group,
                   const struct cgroups_signal *signal);

void cgroups_thaw(const struct cgroups_layout *layout, const struct cgroups_group *group);

/* Gives -EBUSY while a process or a subfamily is left. Spares a named cgroup that we adopted. */
int cgroups_remove(const struct cgroups_layout *layout, const struct cgroups_group *group);

/* Thaws and removes the cgroups of families that are not kept. Returns how many are in use yet. */
int cgroups_sweep(const struct cgroups_layout *layout, const struct cgroups_sweep *sweep);

/* The rest make no system call, and are safe on the event loop. */

/* Makes a path of a name that HTCondor or the admin gave. Refuses one that leaves the tree. */
int cgroups_path_clean(const char *name, size_t length, char *path, size_t size);

/* Writes the path that admins know a cgroup by. */
void cgroups_describe(const struct cgroups_layout *layout, const struct cgroups_group *group,
                      char *text, size_t size);

/* Writes a line for each top, for a successor's earlier_tops. */
void cgroups_describe_tops(const struct cgroups_layout *layout, char *text, size_t size);

/* The controllers that our own cgroups get. */
unsigned cgroups_controllers(const struct cgroups_layout *layout);

/* For qsort: the order of the ids that a sweep keeps. */
int cgroups_compare_ids(const void *a, const void *b);

void cgroups_counters_init(struct cgroups_counters *counters);

/* Takes off what an adopted cgroup had counted before. */
void cgroups_counters_rebase(struct cgroups_counters *counters,
                             const struct cgroups_counters *baseline);
