/* /proc/PID/io includes the children that the process has reaped. So a dead process's total passes
 * to its parent, whose next reading confirms it and adds what we missed. The part that belongs to
 * other families, as a job's does when its starter reaps it, is remembered and left out. */
#include "procd/model/io.h"

#include <stdlib.h>

static Io add(Io a, Io b)
{
    return (Io){a.read + b.read, a.written + b.written};
}

static Io higher(Io a, Io b)
{
    return (Io){MAX(a.read, b.read), MAX(a.written, b.written)};
}

/* Most processes never touch a disk, and get no memory for this. */
static ProcessIo *counters(Process *process, Io news)
{
    if (!process->io && !process->io_passed && (news.read > 0 || news.written > 0))
        process->io = xcalloc(sizeof(ProcessIo));
    return process->io;
}

void io_note_reading(Tracker *tracker, Process *process, Io io)
{
    ProcessIo *known = counters(process, io);

    if (!known || (io.read <= known->total.read && io.written <= known->total.written))
        return;
    known->total = higher(known->total, io);
    process_changed(tracker, process);
}

void io_note_record(Process *process, Io io)
{
    ProcessIo *known = counters(process, io);

    if (!known)
        return;
    known->ended = add(known->ended, io);
    known->total = higher(known->total, known->ended);
}

void io_add_to_usage(Usage *usage, const Process *process)
{
    const ProcessIo *io = process->io;

    if (!io)
        return;
    usage->io_read_bytes = MAX(usage->io_read_bytes, 0) + io->total.read - io->foreign.read;
    usage->io_write_bytes = MAX(usage->io_write_bytes, 0) + io->total.written - io->foreign.written;
}

/* A parent's end can be reported before that of the child which it has reaped. Recycled pids can
 * make a cycle of parents, so the climb is bounded. */
static Process *find_heir(const Tracker *tracker, const Process *process)
{
    for (unsigned left = HASH_COUNT(tracker->processes); left > 0 && !process->reparented; left--) {
        if (!process->parent || !process->parent->io_passed)
            return process->parent;
        process = process->parent;
    }
    return NULL;
}

void io_pass_up(Tracker *tracker, Process *process)
{
    ProcessIo *io = process->io;

    process->io_passed = true;
    if (!io || !process->family)
        return;
    Process *parent = find_heir(tracker, process);
    ProcessIo *heir = parent && parent->family ? counters(parent, io->total) : NULL;
    bool stays = heir && parent->family == process->family;

    if (heir) {
        heir->total = add(heir->total, io->total);
        heir->ended = add(heir->ended, io->total);
        heir->foreign = add(heir->foreign, stays ? io->foreign : io->total);
        process_changed(tracker, parent);
    }
    if (!stays) {
        io_add_to_usage(&process->family->finished_usage, process);
        family_changed(tracker, process->family);
    }
    free(io);
    process->io = NULL;
    process_changed(tracker, process);
}
