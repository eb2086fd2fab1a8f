/* driver/process.h, driver/events.h and driver/lookup.h, on the model of the kernel. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/driver/lookup.h"
#include "procd/linux/procfs.h"
#include "tests/sim/sim.h"

#define MAX_HANDLES 32
#define EVENT_DELAY (10 * MSEC)

struct ProcListing {
    pid_t next;
};

static Proc *handles[MAX_HANDLES];
static struct {
    bool open, overflowed, reported;
    Buffer events, records;
    /* pid_t, when polling. */
    Buffer watched;
    Timer *timer;
} source;

void system_call(void)
{
    sim.system_calls++;
    sim.now += sim.now < sim.until.reads_slow && ONE_IN(8) ? roll(8 * MSEC) : 3;
    if (sim.calls_to_crash && --sim.calls_to_crash == 0)
        sim.crashed = true;
    if (sim.calls_to_stop && --sim.calls_to_stop == 0)
        stop_daemon();
    run_scheduled();
    if (ONE_IN(12))
        kernel_act();
}

static Proc *look_up(pid_t pid)
{
    system_call();
    return kernel_find(pid);
}

static Proc *use_handle(int handle)
{
    if (handle < 0 || handle >= MAX_HANDLES || !handles[handle])
        fail("descriptor %d is used, and is not open", handle);
    system_call();
    return handles[handle]->state == PROC_REAPED ? NULL : handles[handle];
}

/* Workers have descriptors of their own. */
static bool open_fails(void)
{
    return sim.now < sim.until.opens_fail && !worker_is_running() && !ONE_IN(8);
}

int procfs_open(pid_t pid, uint32_t *ret_inode)
{
    Proc *proc = look_up(pid);
    int handle = 0;

    if (open_fails())
        return -EMFILE;
    if (!proc)
        return -ESRCH;
    while (handles[handle])
        if (++handle == MAX_HANDLES)
            fail("too many descriptors are open");
    handles[handle] = proc;
    if (ret_inode)
        *ret_inode = proc->inode;
    return handle;
}

void handle_close(int *handle)
{
    if (*handle >= 0 && !handles[*handle])
        fail("descriptor %d is closed twice", *handle);
    if (*handle >= 0)
        handles[*handle] = NULL;
    *handle = -1;
}

int count_open_handles(void)
{
    int count = 0;

    for (int i = 0; i < MAX_HANDLES; i++)
        count += handles[i] != NULL;
    return count;
}

int procfs_inode(pid_t pid, uint32_t *ret_inode)
{
    const Proc *proc = look_up(pid);

    if (proc)
        *ret_inode = proc->inode;
    return proc ? 0 : -ESRCH;
}

int procfs_status(int directory, ProcStatus *ret)
{
    const Proc *proc = use_handle(directory);

    if (open_fails())
        return -EMFILE;
    if (!proc)
        return -ESRCH;
    *ret = (ProcStatus){.sample = {"job", "STZ"[proc->state],
                                   proc -> parent ? proc -> parent -> pid : 0, proc -> uid,
                                   .threads = kernel_count_threads(proc) + !proc->threads[0]},
                        .tgid = proc->pid,
                        .effective_uid = proc->uid,
                        .saved_uid = proc->uid,
                        .leader_exited = !proc->threads[0] && proc->state != PROC_ZOMBIE,
                        .stop_pending = proc->stop_pending,
                        .groups = ""};
    ret->sample.image = proc->state == PROC_ZOMBIE ? 0 : MIB;
    if (proc->state == PROC_RUNNING && (proc->stop_pending || sim.now < proc->stuck_until))
        ret->sample.state = sim.now < proc->stuck_until ? 'D' : 'R';
    return 0;
}

int procfs_status_of(pid_t pid, ProcStatus *ret)
{
    uint32_t inode;
    CLEANUP(handle_close) int directory = procfs_open(pid, &inode);

    return directory < 0 ? directory : procfs_status(directory, ret);
}

int procfs_children(int directory, UNUSED pid_t pid, UNUSED int64_t *position, Buffer *children)
{
    const Proc *proc = use_handle(directory), *child;

    if (open_fails())
        return -EMFILE;
    DL_FOREACH (proc &&sim.lists_children ? proc->children : NULL, child)
        BUFFER_PUSH(children, (uint64_t){(uint64_t)child->pid});
    return proc ? 0 : -ESRCH;
}

int procfs_marks(int directory, Mark ret[N_MARK_LIMITS])
{
    const Proc *proc = use_handle(directory);

    if (open_fails())
        return -EMFILE;
    for (int i = 0; proc && i < N_MARK_LIMITS; i++)
        ret[i] = mark_from_limit(proc->limits[i]);
    return proc ? 0 : -ESRCH;
}

uint64_t procfs_mark_limit(pid_t pid, int index)
{
    const Proc *proc = look_up(pid ? pid : sim.daemon->pid);

    return proc ? proc->limits[index].rlim_max : 0;
}

int procfs_set_mark(pid_t pid, int index, Mark mark)
{
    Proc *proc = look_up(pid);

    if (!proc || sim.crashed)
        return -ESRCH;
    if (mark.own > proc->limits[index].rlim_max)
        return -EPERM;
    trace("%d is marked", pid);
    proc->limits[index] = mark_to_limit(mark);
    return 0;
}

int64_t procfs_clock(pid_t pid)
{
    const Proc *proc = look_up(pid);

    return proc ? proc->cpu : -ESRCH;
}

Cpu procfs_split_clock(UNUSED pid_t pid, int64_t total)
{
    return (Cpu){total, 0};
}

pid_t procfs_last_pid(void)
{
    system_call();
    return sim.last_pid;
}

int64_t procfs_pid_rounds(void)
{
    return sim.forks * PID_ROUND / sim.pid_max;
}

ProcListing *procfs_list(pid_t after)
{
    ProcListing *listing = open_fails() ? NULL : xcalloc(sizeof(*listing));

    errno = EMFILE;
    if (listing)
        listing->next = after;
    return listing;
}

bool procfs_list_next(ProcListing *listing, pid_t *ret_pid, uint32_t *ret_inode)
{
    system_call();
    while (listing->next++ < sim.pid_max) {
        const Proc *proc = kernel_find(listing->next);

        if (!proc)
            continue;
        *ret_pid = proc->pid;
        *ret_inode = proc->inode;
        return true;
    }
    return false;
}

void procfs_list_close(ProcListing *listing)
{
    free(listing);
}

int handle_signal(int directory, UNUSED pid_t pid, int signal)
{
    Proc *proc = use_handle(directory);

    if (!proc || sim.crashed)
        return -ESRCH;
    trace("signal %d to %d", signal, proc->pid);
    sim.signals++;
    check_signal(proc, signal);
    kernel_signal(proc, signal);
    return 0;
}

int procfs_stat(int directory, ProcStat *ret)
{
    const Proc *proc = use_handle(directory);

    if (!proc || worker_would_hang(proc))
        return -ESRCH;
    *ret = (ProcStat){
        proc->born / TICK_USEC, {proc->reaped_cpu / TICK_USEC * TICK_USEC, 0}, .faults = 0};
    return 0;
}

int procfs_environment(int directory, const char **ret, size_t *ret_size)
{
    static char text[MAX_FAMILY_DEPTH * sizeof(sim.jobs->marker)];
    const Proc *proc = use_handle(directory);

    if (!proc || worker_would_hang(proc))
        return -ESRCH;
    *ret = text;
    *ret_size = 0;
    for (const Job *job = proc->job; job && proc->state != PROC_ZOMBIE; job = job->parent)
        *ret_size += (size_t)sprintf(text + *ret_size, "%s", job->marker) + 1;
    return 0;
}

void procfs_probe(int directory)
{
    const Proc *proc = use_handle(directory);

    if (proc)
        worker_would_hang(proc);
}

pid_t procfs_self(void)
{
    return sim.daemon->pid;
}

bool procfs_is_daemon(pid_t pid)
{
    return pid == sim.daemon->pid;
}

bool procfs_has_children(void)
{
    return sim.lists_children;
}

int64_t procfs_tick_usec(void)
{
    return TICK_USEC;
}

bool handle_is_supported(void)
{
    return true;
}

bool descriptor_can_spare(int fd)
{
    return fd >= 0 && sim.now >= sim.until.opens_fail;
}

/* An account's name is its uid. */
int account_look_up(const void *login, UNUSED size_t size, WorkResult *result)
{
    result->size = sizeof(uint64_t);
    memcpy(result->bytes, &(uint64_t){strtoul(login, NULL, 10)}, result->size);
    return 0;
}

static void wake_reader(int64_t delay)
{
    if (source.open)
        timer_arm(source.timer, delay);
}

/* After an overflow, nothing is queued until the queue has been emptied. */
void queue_event(ProcEvent event)
{
    if (!source.open || !sim.events)
        return;
    source.overflowed |= sim.now < sim.until.events_lost && ONE_IN(4);
    if (source.overflowed)
        trace("the event about %d is lost", event.pid);
    else
        BUFFER_PUSH(&source.events, event);
    wake_reader(roll(EVENT_DELAY));
}

void queue_record(ExitRecord record)
{
    if (source.open && sim.exit_records && !(source.overflowed && ONE_IN(2)))
        BUFFER_PUSH(&source.records, record);
}

static size_t take(Buffer *queue, void *items, size_t item_size)
{
    system_call();

    size_t most = (size_t)(1 + roll(EVENT_BATCH)) * item_size, size = MIN(queue->size, most);
    if (size) {
        memcpy(items, queue->data, size);
        buffer_drop_front(queue, size);
    }
    return size / item_size;
}

static int read_events(ProcEvent *events, size_t *ret_count)
{
    *ret_count = 0;
    if (source.overflowed && !source.reported) {
        source.reported = true;
        return -ENOBUFS;
    }
    *ret_count = take(&source.events, events, sizeof(*events));
    if (source.reported && !source.events.size)
        source.overflowed = source.reported = false;
    return *ret_count > 0 || source.overflowed;
}

static int read_records(ExitRecord *records, size_t *ret_count)
{
    *ret_count = take(&source.records, records, sizeof(*records));
    return *ret_count > 0;
}

static int64_t count_dropped(void)
{
    return 1;
}

static void watch_exit(pid_t pid, bool watch)
{
    size_t kept = 0;

    BUFFER_FOREACH (&source.watched, pid_t, watched)
        if (*watched != pid)
            BUFFER_AT(&source.watched, pid_t, kept++) = *watched;
    source.watched.size = kept * sizeof(pid_t);
    if (watch && !open_fails())
        BUFFER_PUSH(&source.watched, pid);

    /* The closing of a pidfd takes back what it had to report. */
    kept = 0;
    BUFFER_FOREACH (&source.events, ProcEvent, event)
        if (watch || event->pid != pid)
            BUFFER_AT(&source.events, ProcEvent, kept++) = *event;
    source.events.size = kept * sizeof(ProcEvent);
}

void note_exit(const Proc *proc)
{
    ProcEvent event = {EVENT_WATCHED_EXIT, .pid = proc->pid};
    bool watched = false;

    BUFFER_FOREACH (&source.watched, pid_t, pid)
        watched |= *pid == proc->pid;
    if (!watched)
        return;
    watch_exit(proc->pid, false);
    BUFFER_PUSH(&source.events, event);
    wake_reader(0);
}

static void close_source(void)
{
    timer_free(source.timer);
    buffer_deinit(&source.events);
    buffer_deinit(&source.records);
    buffer_deinit(&source.watched);
    memset(&source, 0, sizeof(source));
}

const EventSource *event_source_open(UNUSED const Settings *settings, void (*ready)(void *data),
                                     void *data, UNUSED char **error)
{
    static EventSource abilities;

    abilities = (EventSource){sim.events,
                              sim.exit_records,
                              read_events,
                              close_source,
                              sim.exit_records ? read_records : NULL,
                              count_dropped,
                              .watch_exit = sim.events ? NULL : watch_exit};
    source.open = true;
    source.timer = timer_new(ready, data);
    return &abilities;
}

/* The model has no memory, I/O, groups, job ads, instruction counters or cgroups. */

int64_t procfs_node_memory(void)
{
    return 0;
}

void procfs_parse_numbers(UNUSED const char *text, UNUSED Buffer *numbers)
{
}

#define NOT_MODELLED fail("%s is not modelled", __func__)

void procfs_memory(UNUSED int directory, UNUSED ProcMemory *ret)
{
    NOT_MODELLED;
}

bool procfs_same_memory(UNUSED pid_t pid, UNUSED pid_t other)
{
    NOT_MODELLED;
}

int sandbox_ads_read(UNUSED const void *request, UNUSED size_t size, UNUSED WorkResult *result)
{
    NOT_MODELLED;
}

int starter_log_read(UNUSED const void *request, UNUSED size_t size, UNUSED WorkResult *result)
{
    NOT_MODELLED;
}

bool procfs_has_io(void)
{
    return false;
}

Io procfs_io(UNUSED int directory)
{
    NOT_MODELLED;
}

void procfs_command_line(int directory, char *ret, UNUSED size_t size)
{
    procfs_probe(directory);
    *ret = '\0';
}

void procfs_wait_channel(UNUSED int directory, char *ret, UNUSED size_t size)
{
    *ret = '\0';
}

int job_ad_read(UNUSED const void *request, UNUSED size_t size, UNUSED WorkResult *result)
{
    NOT_MODELLED;
}

int handle_open_counter(UNUSED pid_t pid)
{
    NOT_MODELLED;
}

int64_t handle_read_counter(UNUSED int counter)
{
    NOT_MODELLED;
}

bool handle_holds_pid(UNUSED int directory)
{
    NOT_MODELLED;
}

const char *procfs_cgroups(UNUSED int directory)
{
    NOT_MODELLED;
}
