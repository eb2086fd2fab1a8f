/* One interface to cgroup v1, v2 and hybrid hosts.
 *
 * Except for the last few, these functions can block for as long as the kernel likes, so only
 * workers call them. A worker may be killed anywhere, so each function can be repeated, and what it
 * leaves half done is undone by cgroups_remove_stale or cgroups_thaw. Failure is a negative errno.
 *
 * Our own cgroups are PARENT/procd-TAG/family-ID/family-ID..., and procd-TAG is called the top.
 * Where v2 forbids processes in an inner cgroup, those of a family are in its child "members". */
#pragma once

#include "procd/base/settings.h"
#include "procd/model/tracker.h"

#define CGROUP_MOUNT_SIZE 256
#define CGROUP_TOP_SIZE 512
#define CGROUP_NAME_SIZE 2048
/* Of one sample: the unknown processes, and the cgroups whose OOM kills are told apart. */
#define MAX_UNKNOWN_PIDS 3072
#define MAX_OOM_CGROUPS 8
#define MAX_LISTED_CGROUPS 48

/* Controllers. */
enum {
    CGROUP_FREEZER = 1 << 0,
    CGROUP_MEMORY = 1 << 1,
    CGROUP_CPUACCT = 1 << 2,
    CGROUP_CPU = 1 << 3,
    CGROUP_PIDS = 1 << 4,
    CGROUP_IO = 1 << 5,
    CGROUP_LIMITING = CGROUP_MEMORY | CGROUP_CPU | CGROUP_PIDS,
};

typedef struct {
    char text[512];
} CgroupError;

/* Paths within a hierarchy count from its mount point, which is "" itself. */
typedef struct {
    int version;
    /* On v1, those that are mounted here; on v2, those that our own cgroups get. */
    unsigned controllers;
    /* root is what /proc/PID/cgroup calls the mount point. */
    char mount[CGROUP_MOUNT_SIZE], root[CGROUP_MOUNT_SIZE];
    /* home is where the daemon started. top is "" if we can make no cgroups here. */
    char home[CGROUP_TOP_SIZE], top[CGROUP_TOP_SIZE];
} CgroupHierarchy;

/* The hierarchy that is best at holding processes comes first: v2, then the freezer. */
typedef struct {
    unsigned count;
    CgroupHierarchy hierarchies[MAX_HIERARCHIES];
    /* v1 has the memory controller, and this build lacks v1. */
    bool unsupported_v1;
    /* Why some kind of limit cannot be had, or "". */
    CgroupError lacking;
} CgroupLayout;

typedef struct {
    /* As the admin gave it; "" for the daemon's own cgroup. */
    char parent[CGROUP_TOP_SIZE];
    /* Tells this daemon's cgroups from those of others. */
    char tag[64];
    /* The ancestor of the processes that came with the daemon; 0 if its cgroup is HTCondor's. */
    pid_t leader;
    /* A predecessor's, with their mount points. One that still holds a family is kept. */
    char earlier_tops[MAX_HIERARCHIES][CGROUP_MOUNT_SIZE + CGROUP_TOP_SIZE];
} CgroupConfig;

/* One cgroup, in all the hierarchies that it uses. */
typedef struct {
    const CgroupLayout *layout;
    /* HTCondor chose the name, which counts from the mount points and not from our tops. */
    bool named;
    char name[CGROUP_NAME_SIZE];
    /* Named cgroups beneath it that are other families', and that every function leaves out. Each
     * name ends in a NUL, and an empty one ends the list. */
    char excluded[CGROUP_NAME_SIZE];
    /* It lies beneath another family's, so its parents have to stay. */
    bool inside_another;
} CgroupRef;

/* Whatever has this pid and started after born_by, in clock ticks, is another process. */
typedef struct {
    pid_t pid;
    int64_t born_by;
} CgroupProcess;

/* Which processes may be moved into a cgroup of our own, besides that none may leave a limit. */
typedef struct {
    /* None out of a cgroup that HTCondor may have made. */
    bool from_home_only;
    /* Only those that this user could signal; 0 for any. */
    uid_t owner;
} MovePolicy;

typedef struct {
    /* The cgroup that HTCondor named, or that of the enclosing family ("" for none), beneath which
     * one is made for family_id. On success, the cgroup that the process is in. */
    CgroupRef cgroup;
    int64_t family_id;
    CgroupProcess process;
    Limits limits;
    MovePolicy policy;
    /* Another family uses the named cgroup, so it is not made anew. */
    bool in_use;
    /* Results: what the cgroup had counted already, and the sample's excluded_id. */
    Usage baseline;
    int64_t excluded_id;
} CgroupPlacement;

typedef struct {
    pid_t pid;
    uint32_t proc_inode;
} UnknownPid;

typedef struct {
    /* The cgroup whose limit was hit, or else the victim's. */
    char path[CGROUP_TOP_SIZE];
    int64_t kills, limit, peak;
} CgroupOom;

typedef struct {
    /* Of the subtree, except that oom_kills leaves out subfamilies. As under condor_procd, resident
     * is anonymous memory, and image is memory plus mapped files. */
    Usage usage;
    Limits limits;
    /* Changes when an excluded cgroup comes or goes; UNKNOWN if one did during the sample. */
    int64_t excluded_id;
    /* By any process, in a subfamily too, even one whose pid we cannot see. */
    bool populated;
    /* The job has made cgroups of its own. */
    bool divided;
    /* Known members that are alive, and elsewhere. */
    unsigned drifted;
    unsigned n_ooms, n_unknown;
    CgroupOom ooms[MAX_OOM_CGROUPS];
    UnknownPid unknown[MAX_UNKNOWN_PIDS];
} CgroupSample;

typedef struct {
    char path[CGROUP_TOP_SIZE];
    Usage usage;
    Limits limits;
    bool frozen;
} CgroupEntry;

/* Parents come first. */
typedef struct {
    unsigned count;
    CgroupEntry entries[MAX_LISTED_CGROUPS];
} CgroupListing;

typedef struct {
    int number;
    /* Only processes that this user could signal get it; 0 for any. */
    uid_t sender;
    int64_t freeze_timeout;
    /* It and its children never get the signal. */
    pid_t daemon;
} CgroupSignal;

/* Finds the mounted hierarchies. That is enough for reading, and for named cgroups. */
int cgroups_discover(CgroupLayout *layout, CgroupError *error);
/* Chooses the tops, and proves each by moving a process into a cgroup beneath it. */
int cgroups_prepare(CgroupLayout *layout, const CgroupConfig *config, CgroupError *error);
/* Removes the tops if they are empty. With leaving, also what was made or changed for them. */
void cgroups_remove_tops(const CgroupLayout *layout, bool leaving);

/* Makes or adopts a cgroup, limits it and moves a process in: all of that, or none. A named cgroup
 * is made even if the process has ended. */
int cgroups_place(CgroupPlacement *placement, CgroupError *error);
/* Moves in those of the processes that are outside and may be moved. Returns how many. */
int cgroups_move(const CgroupRef *cgroup, const MovePolicy *policy, const CgroupProcess *processes,
                 size_t count);
/* Sets all of the limits, or none. */
int cgroups_limit(const CgroupRef *cgroup, Limits limits, CgroupError *error);

/* Compares the cgroup with the members that are known. Gives -ENOENT if it is gone. */
int cgroups_sample(const CgroupRef *cgroup, const pid_t *known, size_t count, CgroupSample *sample);
/* Its CPU time, at a fraction of a sample's cost. While that stands still, little changes. */
int64_t cgroups_cpu_time(const CgroupRef *cgroup);
/* Adds the cgroups that a job has made beneath its family's. */
void cgroups_list(const CgroupRef *cgroup, CgroupListing *listing);
/* Adds the cgroups that a starter has put these processes in, and those beneath. */
void cgroups_list_jobs(const CgroupLayout *layout, pid_t starter, const pid_t *pids, size_t count,
                       CgroupListing *listing);

/* Signals each process once, except the spared and their descendants. The cgroup is frozen so that
 * none forks meanwhile; if that takes too long, those that are listed are signalled even so, and
 * the result is -ETIMEDOUT. SIGKILL also thaws the cgroups beneath, so that it takes effect. */
int cgroups_signal(const CgroupRef *cgroup, const CgroupSignal *signal, const pid_t *spared,
                   size_t count);
void cgroups_thaw(const CgroupRef *cgroup);

/* Gives -EBUSY while a process or a subfamily is left. Of named cgroups it removes only those that
 * procd made, and such parents of them as are empty then. */
int cgroups_remove(const CgroupRef *cgroup);
/* Thaws and removes the cgroups of the families with ids from first to last, except those in the
 * ascending list. Returns whether any is still in use. */
bool cgroups_remove_stale(const CgroupLayout *layout, int64_t first, int64_t last,
                          const int64_t *kept, size_t count);

/* The rest are safe on the event loop. */

void cgroups_configure(CgroupConfig *config, const Settings *settings,
                       char *const earlier_tops[MAX_HIERARCHIES]);
/* Makes a path of a name that HTCondor or the admin gave. Refuses one that leaves the tree. */
int cgroups_path_clean(const char *name, size_t length, char *path, size_t size);
/* Whether path is ancestor or lies beneath it. */
bool cgroups_path_within(const char *path, const char *ancestor);
/* The top that admins know our cgroups by. */
const char *cgroups_top(const CgroupLayout *layout);
/* The controllers that our own cgroups get. */
unsigned cgroups_controllers(const CgroupLayout *layout);
