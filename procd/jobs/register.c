/* The operations that make a family. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/jobs/lifecycle.h"
#include "procd/jobs/naming.h"
#include "procd/jobs/operations.h"
#include "procd/track/exit-watch.h"
#include "procd/track/identity.h"
#include "procd/track/proc-read.h"
#include "procd/track/refresh.h"
#include "procd/track/rule-scan.h"

/* A process that turns out to be stuck cuts one sweep short, and is left out of the next. */
enum {
    MAX_SWEEPS = 2
};

typedef struct {
    Service *service;
    Registration *registration;
    Family *family;
    bool retried;
    int sweeps;
    int64_t last_sweep;
    Completion *done;
    void *data;
} Admission;

static void on_counter(void *data, Process *process, const ProcReading *answer)
{
    Service *service = data;
    CLEANUP(closep) int counter = answer ? answer->counter : -1;

    if (!process || !process->roots || process->roots->counter_fd >= 0 ||
        !service_can_spare(service, counter))
        return;
    /* After a restart the count goes on from where it was. */
    process->roots->counter_base = MAX(process->roots->usage.instructions, 0);
    process->roots->counter_fd = fd_take(&counter);
}

void operation_attend(Service *service, Family *family)
{
    exit_watch_add(service, family->root);
    exit_watch_add(service, family->watcher);
    if (service->counts_instructions && family->root && family->origin != ORIGIN_MASTER)
        proc_read(service, family->root, READ_COUNTER, on_counter, service);
}

static int check_owner(const Service *service, uid_t caller, Process *root)
{
    ProcStatus status;
    int64_t owned = 0;

    if (procfs_status_of(root->pid, &status) < 0 || procfs_is_dead(&status))
        return -ESRCH;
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
    ProcessRef unsure;
    Process *watcher = identity_root(service, pid, &unsure);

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
    CLEANUP(buffer_deinit) Buffer children = {0};

    if (service->follower && !root->unwalked)
        return;
    identity_children(service, root, &children);
    for (size_t i = 0; i < BUFFER_COUNT(&children, ProcessRef); i++)
        identity_ref(service, &BUFFER_AT(&children, ProcessRef, i));
}

static void bring_children_along(Service *service, Process *root, Family *family)
{
    Process *child;

    DL_FOREACH2 (root->children, child, sibling_next)
        if (child->family == family->parent && !child->roots && !child->is_daemon)
            tracker_move_tree(&service->tracker, child, family);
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
    int error = check_root(service, registration, root);
    Process *watcher = NULL;

    registration->missing_pid = registration->pid;
    if (error)
        return error;
    ProcessRef root_ref = process_ref(root);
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
    registration->family_id = root->roots ? root->roots->id : 0;
    error = family_register(tracker, root, registration->origin, clock_now(), ret);
    if (error)
        return error;

    Family *family = *ret;
    registration->family_id = family->id;
    family->registered_wall = clock_wall();
    family->registrant = registration->caller;
    family->snapshot_seconds = registration->snapshot_seconds;
    family->kill_on_watcher_death = registration->kill_on_watcher_death;
    family->watcher_pid = registration->watcher_pid;
    family_set_watcher(tracker, family, watcher);
    string_set(&family->name, registration->name);
    for (size_t i = 0; i < registration->n_labels; i++)
        family_set_label(family, registration->labels[i].key, registration->labels[i].value);
    if (registration->origin == ORIGIN_NATIVE)
        bring_children_along(service, root, family);
    else
        naming_expect(service, family);
    operation_attend(service, family);
    return 0;
}

static void admission_end(void *data, int error, const char *reason)
{
    CLEANUP(freep) Admission *admission = data;
    Service *service = admission->service;
    Family *family = admission->family;

    if (family) {
        family->holds--;
        if (family->review_missed || family->alive == 0)
            service_review(service, family);
    }
    if (family && !error) {
        log_info("registered family %d (%s), watcher %d", family->root_pid, family_name(family),
                 family->watcher_pid);
        service_notify(service, (Notice){.kind = NOTICE_REGISTERED, .family = family});
    } else if (family) {
        lifecycle_release(service, family, END_REFUSED, NULL, complete_nothing, NULL);
    }
    admission->done(admission->data, error, reason);
}

static void admission_place(void *data, int error, const char *reason)
{
    Admission *admission = data;

    if (!error && admission->registration->wants_cgroup)
        confine_place(admission->service, admission->family, &admission->registration->placement,
                      admission_end, admission);
    else
        admission_end(admission, error, reason);
}

static bool admission_may_sweep(const Admission *admission)
{
    if (admission->registration->origin == ORIGIN_NATIVE && !admission->service->tracker.rules)
        return false;
    return admission->sweeps == 0 ||
           (admission->sweeps < MAX_SWEEPS &&
            !rule_scan_was_thorough(admission->service, admission->last_sweep));
}

static void admission_try(void *data, int error, UNUSED const char *reason)
{
    Admission *admission = data;
    Service *service = admission->service;
    ProcessRef unsure;
    Process *root = identity_root(service, admission->registration->pid, &unsure);

    if (unsure.pid && !admission->retried) {
        admission->retried = true;
        refresh_processes(service, &unsure, 1, admission_try, admission);
        return;
    }
    /* It may descend from an orphan that only a rule can place. */
    if (root && !root->family && !error && admission_may_sweep(admission)) {
        admission->sweeps++;
        admission->last_sweep = rule_scan_request(service);
        rule_scan_await(service, admission->last_sweep, admission_try, admission);
        return;
    }
    if (!error)
        error = make_family(service, admission->registration, root, &admission->family);
    if (error) {
        admission_end(admission, error, NULL);
        return;
    }

    Family *family = admission->family;
    family->holds++;
    root = family->root;
    /* What the parent has reaped so far is not this family's. */
    if (!service->tracker.exit_records && root->parent && root->parent->family)
        refresh_later(service, process_ref(root->parent));
    /* A cgroup counts from zero, so what was used before it must be known. */
    if (family->origin == ORIGIN_NATIVE &&
        (root->unwalked || !service->follower || admission->registration->wants_cgroup))
        refresh_start(service, family->id, REFRESH_MEMBERS_ONLY, admission_place, admission);
    else
        admission_place(admission, 0, NULL);
}

void operation_register(Service *service, Registration *registration, Completion *done, void *data)
{
    Admission *admission = xcalloc(sizeof(*admission));

    *admission =
        (Admission){.service = service, .registration = registration, .done = done, .data = data};
    admission_try(admission, 0, NULL);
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

int operation_adopt_master(Service *service, pid_t pid, int64_t start_ticks)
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
    int error = family_register(tracker, root, ORIGIN_MASTER, clock_now(), &family);
    if (error)
        return error;
    family->registered_wall = clock_wall();
    family->snapshot_seconds = service->settings->snapshot_seconds;
    service->root_family_id = family->id;
    return 0;
}
