#include "procd/track/inspect.h"

#include <stdlib.h>
#include <string.h>

#include "procd/driver/process.h"
#include "procd/model/job.h"
#include "procd/track/identity.h"
#include "procd/track/proc-events.h"

#define KEPT_FOR (10 * SEC)

typedef struct {
    pid_t pid;
    bool wait_channel, command_line;
} Request;

typedef struct {
    uint32_t proc_inode;
    uid_t uid;
    char wait_channel[WAIT_CHANNEL_SIZE], command_line[COMMAND_LINE_SIZE];
} Answer;

typedef struct {
    Monitor *monitor;
    ProcessRef ref;
    Request request;
    void (*done)(void *data);
    void *data;
} Pending;

static int inspect_work(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const Request *request = bytes;
    Answer *answer = memset(result->bytes, 0, sizeof(*answer));
    CLEANUP(handle_close) int directory = procfs_open(request->pid, &answer->proc_inode);
    ProcStatus status;

    if (directory < 0)
        return directory;
    if (request->wait_channel)
        procfs_wait_channel(directory, answer->wait_channel, sizeof(answer->wait_channel));
    if (request->command_line)
        procfs_command_line(directory, answer->command_line, sizeof(answer->command_line));
    int error = procfs_status(directory, &status);
    answer->uid = error ? NO_UID : status.sample.uid;
    result->size = sizeof(*answer);
    return error;
}

static void take_command_line(Tracker *tracker, Process *process, const Answer *answer)
{
    Family *family = process->roots;
    JobInfo *job = family ? family->job : NULL;

    process->details->uid = answer->uid;
    string_set(&process->details->command_line, answer->command_line);
    /* A job's ad says better what was asked for. */
    if (!job || job->has_ad || family->uid != answer->uid ||
        (job->command_line && strcmp(job->command_line, answer->command_line) == 0))
        return;
    string_set(&job->command_line, answer->command_line);
    family_changed(tracker, family);
}

static void take_answer(const Pending *pending, const Answer *answer)
{
    Monitor *monitor = pending->monitor;

    proc_events_sync(monitor);
    Process *process = tracker_resolve(monitor->tracker, pending->ref);
    if (!process || identity_verify_handle(monitor, process, answer->proc_inode) != IDENTITY_SURE)
        return;
    if (!process->details)
        process->details = xcalloc(sizeof(ProcessDetails));
    process->details->read_at = clock_now();
    if (pending->request.wait_channel)
        memcpy(process->details->wait_channel, answer->wait_channel, WAIT_CHANNEL_SIZE);
    if (*answer->command_line)
        take_command_line(monitor->tracker, process, answer);
}

static void on_answer(void *data, int status, const WorkResult *result)
{
    CLEANUP(freep) Pending *pending = data;

    if (status == 0 && !pending->monitor->stopping)
        take_answer(pending, (const void *)result->bytes);
    if (pending->done)
        pending->done(pending->data);
}

static void submit(Pending pending)
{
    /* With a key of its own, the wait channel is read even while the command line hangs. */
    int64_t key = pending.request.command_line ? pending.ref.pid : -pending.ref.pid;

    pool_submit(pending.monitor->slow_pool,
                &(Work){inspect_work, &pending.request, sizeof(Request), key, on_answer,
                        .data = memcpy(xcalloc(sizeof(pending)), &pending, sizeof(pending)),
                        .user = task_current_user()});
}

int inspect_process(Monitor *monitor, Process *process, void (*done)(void *data), void *data)
{
    bool apart = process->stuck_since || process->sample.state == 'D';
    ProcessRef ref = process_ref(process);

    if (apart)
        submit((Pending){monitor, ref, {ref.pid, true, false}, done, data});
    if (!process->stuck_since)
        submit((Pending){monitor, ref, {ref.pid, !apart, true}, done, data});
    return apart + !process->stuck_since;
}

void inspect_expire(Process *process)
{
    /* What a stuck process is called cannot be read again. */
    if (process->details && !process->stuck_since &&
        clock_now() - process->details->read_at > KEPT_FOR)
        process_drop_details(process);
}
