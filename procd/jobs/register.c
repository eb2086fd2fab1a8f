/* The operations that make a family. */
#include "procd/jobs/register.h"

#include <errno.h>
#include <stdlib.h>

#include "procd/base/log.h"
#include "procd/cgroup/manager.h"
#include "procd/jobs/lifecycle.h"
#include "procd/track/identity.h"
#include "procd/track/marks.h"
#include "procd/track/proc-events.h"
#include "procd/track/proc-read.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"

/* A process that turns out to be stuck cuts one scan short, and is left out of the next. */
#define MAX_SCANS 2

typedef struct {
    Service *service;
    Registration *registration;
    Family *family;
    bool retried;
    int scans;
    int64_t last_scan;
    Completion *done;
    void *data;
} RegisterRequest;

static void on_counter(UNUSED void *data, Process *process, const ProcReading *answer)
{
    CLEANUP(handle_close) int counter = answer ? answer->counter : -1;

    if (!process || !process->roots || process->roots->counter_fd >= 0 ||
        !descriptor_can_spare(counter))
        return;
    /* After a restart the count goes on from where it was. */
    process->roots->counter_base = MAX(process->roots->usage.instructions, 0);
    process->roots->counter_fd = fd_take(&counter);
}

void register_attach(Service *service, Family *family)
{
    monitor_watch_exit(service->monitor, family->root);
    monitor_watch_exit(service->monitor, family->watcher);
    if (service->counts_instructions && family->root && family->origin != ORIGIN_MASTER)
        proc_read(service->monitor, family->root, READ_COUNTER, on_counter, NULL);
}

void register_announce(Service *service, Family *family)
{
    /* HTCondor registers a root before its exec, when it still has its parent's name. */
    bool has_name = family->origin != ORIGIN_STOCK || family->sequence == 0 || !*family->command;

    log_info("registered family %d (%s%s), watcher %d", family->root_pid,
             has_name ? "" : "forked by ", family_name(family), family->watcher_pid);
    tracker_notify(&service->tracker, (Notice){NOTICE_REGISTERED, .family = family});
}

static int check_owner(const Service *service, uid_t caller, Process *root)
{
    ProcStatus status;
    int64_t owned = 0;

    int error = procfs_status_of(root->pid, &status);
    if (error || procfs_is_dead(&status))
        return error ? error : -ESRCH;
    root->sample = status.sample;
    if (caller == 0)
        return 0;
    if (status.sample.uid != caller || status.effective_uid != caller || status.saved_uid != caller)
        return -EPERM;
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family)
        owned += family->registrant == caller;
    return owned >= service->settings->families_per_user ? -EDQUOT : 0;
}

static Process *find_watcher(Service *service, pid_t pid)
{
    Process *watcher = identity_search(service->monitor, pid, &(Search){.even_dead = true});

    if (!watcher)
        watcher = tracker_find(&service->tracker, pid);
    /* With hidepid, its clock is all that shows of another user's process. */
    if (!watcher && procfs_clock(pid) >= 0)
        watcher = tracker_add(&service->tracker, pid, clock_now());
    return watcher && !watcher->exited && watcher->sample.state != 'Z' ? watcher : NULL;
}

/* In the stock protocol only the root moves, so children that we have not met must be met now. */
static void leave_children_behind(Service *service, Process *root)
{
    if (identity_knows_children(service->monitor, root))
        return;
    root->unwalked = true;
    identity_walk(service->monitor, process_ref(root), service->tracker.sequence, INT64_MAX);
}

static void bring_children_along(Service *service, Process *root, Family *family)
{
    Process *child;

    DL_FOREACH2 (root->children, child, sibling_next)
        if (child->family == family->parent && !child->roots && !child->is_daemon)
            tracker_move_tree(&service->tracker, child, family);
}

/* The family's members have been walked, so each knows its children. */
static void bring_families_along(Service *service, Family *family)
{
    const Process *member, *child;

    DL_FOREACH (family->members, member)
        DL_FOREACH2 (member->children, child, sibling_next)
            if (child->roots && child->roots->origin == ORIGIN_NATIVE &&
                child->roots->parent == family->parent)
                family_nest(&service->tracker, child->roots, family);
}

static int check_root(Service *service, Registration *registration, Process *root)
{
    bool native = registration->origin == ORIGIN_NATIVE;

    if (!root)
        return -ESRCH;
    if (root->is_daemon)
        return native ? -EPERM : -ECHILD;
    if (native)
        return check_owner(service, registration->caller, root);
    if (!root->family)
        return -ECHILD;
    leave_children_behind(service, root);
    return 0;
}

static int make_family(Service *service, Registration *registration, Process *root, Family **ret)
{
    Tracker *tracker = &service->tracker;
    ProcessRef root_ref = root ? process_ref(root) : (ProcessRef){0};
    int error = check_root(service, registration, root);
    Process *watcher = NULL;

    registration->missing_pid = registration->pid;
    if (error)
        return error;
    if (registration->watcher_pid)
        watcher = find_watcher(service, registration->watcher_pid);
    root = tracker_resolve(tracker, root_ref);
    if (!root)
        return -ESRCH;
    if (registration->watcher_pid && !watcher && registration->origin == ORIGIN_NATIVE) {
        registration->missing_pid = registration->watcher_pid;
        return -ESRCH;
    }
    /* Only now that both processes are identified. */
    if (registration->deadline && clock_wall() >= registration->deadline)
        return -ETIMEDOUT;
    lifecycle_make_way(service, root->pid);
    registration->family_id = root->roots ? root->roots->id : 0;
    /* The request may be a repeat, after a crash between saving the family and marking it. */
    if (root->roots && !root->roots->mark && !root->roots->end_reason &&
        root->roots->origin == ORIGIN_NATIVE)
        marks_give(service->monitor, root->roots);
    /* The root's parent may have registered through the adapter, and not have been found yet. */
    if (service->tracker.queue_registered && !monitor_is_current(service->monitor))
        marks_examine(service->monitor, root);
    error = family_register(tracker, root, registration->origin, registration->caller, clock_now(),
                            ret);
    if (error)
        return error;

    Family *family = *ret;
    registration->family_id = family->id;
    family->snapshot_seconds = registration->snapshot_seconds;
    family->kill_on_watcher_death = registration->kill_on_watcher_death;
    family->watcher_pid = registration->watcher_pid;
    family_set_watcher(tracker, family, watcher);
    string_set(&family->name, registration->name);
    for (size_t i = 0; i < registration->n_labels; i++)
        family_set_label(family, registration->labels[i].key, registration->labels[i].value);
    if (registration->origin == ORIGIN_NATIVE)
        bring_children_along(service, root, family);
    register_attach(service, family);
    return 0;
}

static void register_end(void *data, int error, const char *reason)
{
    CLEANUP(freep) RegisterRequest *request = data;
    Service *service = request->service;
    Family *family = request->family;

    if (family && !error) {
        register_announce(service, family);
    } else if (family) {
        lifecycle_release(service, family, END_REFUSED, NULL, NULL, NULL);
    }
    if (family)
        family_end_op(&service->tracker, family);
    if (family && family->alive == 0)
        family_request_update(&service->tracker, family);
    complete(request->done, request->data, error, reason);
}

static void register_place(void *data, int error, const char *reason)
{
    RegisterRequest *request = data;

    if (!error && request->family->origin == ORIGIN_NATIVE)
        bring_families_along(request->service, request->family);
    if (!error)
        marks_give(request->service->monitor, request->family);
    if (!error && request->registration->wants_cgroup)
        cgroup_manager_place(request->service->cgroups, request->family,
                             &request->registration->placement, register_end, request);
    else
        register_end(request, error, reason);
}

static bool may_scan(const RegisterRequest *request)
{
    if (request->registration->origin == ORIGIN_NATIVE && !request->service->tracker.rules)
        return false;
    return request->scans == 0 ||
           (request->scans < MAX_SCANS &&
            !rule_scan_was_thorough(request->service->monitor, request->last_scan));
}

static void register_try(void *data, int error, UNUSED const char *reason)
{
    RegisterRequest *request = data;
    Service *service = request->service;
    Monitor *monitor = service->monitor;
    Search search = {.even_dead = true};

    if (request->retried || request->scans)
        proc_events_sync(monitor);
    Process *root = identity_search(monitor, request->registration->pid, &search);
    if (search.unsure.pid && !request->retried && !error) {
        request->retried = true;
        refresh_processes(monitor, &search.unsure, 1, 0, register_try, request);
        return;
    }
    /* It may descend from an orphan that only a mark or a rule can place. */
    if (root && !root->family && service->tracker.by_mark)
        marks_examine(monitor, root);
    if (root && !root->family && !error && may_scan(request)) {
        request->scans++;
        request->last_scan = rule_scan_request(monitor);
        rule_scan_await(monitor, request->last_scan, register_try, request);
        return;
    }
    if (!error && !root && !search.unsure.pid)
        error = search.error;
    /* As a family of its own, it would escape the one that it may descend from. */
    if (!error && root && !root->family && (search.error || search.unsure.pid) &&
        request->registration->origin == ORIGIN_NATIVE) {
        register_end(request, -EAGAIN,
                     "the process's ancestors cannot be identified now; try again");
        return;
    }
    if (!error)
        error = make_family(service, request->registration, root, &request->family);
    if (error) {
        register_end(request, error, NULL);
        return;
    }

    Family *family = request->family;
    family->pending_ops++;
    root = family->root;
    /* What the parent has reaped so far is not this family's. */
    if (!service->tracker.exit_records && root->parent && root->parent->family)
        refresh_later(monitor, process_ref(root->parent));
    /* A cgroup counts from zero, so what was used before it must be known. */
    if (family->origin == ORIGIN_NATIVE &&
        (!identity_knows_children(monitor, root) || request->registration->wants_cgroup))
        refresh_start(monitor, family->id, REFRESH_MEMBERS_ONLY, register_place, request);
    else
        register_place(request, 0, NULL);
}

void operation_register(Service *service, Registration *registration, Completion *done, void *data)
{
    RegisterRequest *request = xcalloc(sizeof(*request));

    *request = (RegisterRequest){service, registration, .done = done, .data = data};
    register_try(request, 0, NULL);
}

static bool is_same_master(const Family *family, pid_t pid, int64_t start_ticks)
{
    return family->root && family->root_pid == pid &&
           (start_ticks == UNKNOWN ||
            process_started_at(family->root, start_ticks, procfs_tick_usec()));
}

static void orphan_families(Service *service)
{
    FAMILY_FOREACH (&service->tracker, (Family *)NULL, family) {
        if (family->origin == ORIGIN_NATIVE || family->orphaned)
            continue;
        family->orphaned = true;
        family_disown(&service->tracker, family);
        family_set_watcher(&service->tracker, family, NULL);
    }
}

int register_master(Service *service, pid_t pid, int64_t start_ticks)
{
    Tracker *tracker = &service->tracker;
    Process *known = tracker_find(tracker, pid);
    Family *family;
    uint32_t proc_inode;

    if (procfs_inode(pid, &proc_inode) < 0)
        return -ESRCH;
    DL_FOREACH (tracker->tops, family) {
        if (family->origin != ORIGIN_MASTER || family->orphaned)
            continue;
        if (is_same_master(family, pid, start_ticks)) {
            family->root->proc_inode = proc_inode;
            service->root_family_id = family->id;
            return 0;
        }
        log_warning("the saved families are those of an earlier master (pid %d); what is left of "
                    "them is listed as orphaned",
                    family->root_pid);
    }
    orphan_families(service);

    Process *root = known && known->proc_inode == proc_inode && !known->roots ? known : NULL;
    if (root)
        tracker_move(tracker, root, NULL);
    else
        root = tracker_add(tracker, pid, clock_now());
    root->proc_inode = proc_inode;
    root->start_ticks = start_ticks;
    root->reaped_news++;
    int error = family_register(tracker, root, ORIGIN_MASTER, 0, clock_now(), &family);
    if (error)
        return error;
    family->snapshot_seconds = service->settings->snapshot_seconds;
    service->root_family_id = family->id;
    return 0;
}
