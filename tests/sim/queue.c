/* driver/queue.h, and the adapter's end of it. The queue outlasts the daemon. */
#include "procd/driver/queue.h"

#include "tests/sim/sim.h"

#define REPLAY_TIME (8 * SEC)

static struct {
    /* QueueRecord */
    Buffer records;
    int64_t done, released;
    bool news, asleep;
    /* NULL while there is no daemon. */
    Timer *wakeup;
} queue;

int64_t adapter_count_records(void)
{
    return (int64_t)BUFFER_COUNT(&queue.records, QueueRecord);
}

int64_t adapter_count_done(void)
{
    return queue.done;
}

bool adapter_append_as_is(QueueRecord record)
{
    BUFFER_PUSH(&queue.records, record);
    /* A sender can die before it has told of its record. */
    if (ONE_IN(50))
        return false;
    queue.news = true;
    if (queue.asleep && queue.wakeup)
        timer_arm(queue.wakeup, roll(MSEC));
    queue.asleep = false;
    return true;
}

bool adapter_append(QueueRecord record)
{
    record.time = sim.now;
    return adapter_append_as_is(record);
}

void adapter_check_deadline(void)
{
    if (queue.done < adapter_count_records() &&
        sim.now > BUFFER_AT(&queue.records, QueueRecord, queue.done).time + REPLAY_TIME &&
        sim.now > sim.calm_at + SEC)
        fail("record %lld of the queue is not carried out", (long long)queue.done);
}

void adapter_lose_daemon(void)
{
    timer_free(queue.wakeup);
    queue.wakeup = NULL;
    queue.done = queue.released;
}

void adapter_reset(void)
{
    buffer_deinit(&queue.records);
    queue.done = queue.released = 0;
}

int64_t queue_attach(void (*ready)(void *data), void *data)
{
    queue.wakeup = sim.adapter ? timer_new(ready, data) : NULL;
    queue.news = true;
    return sim.adapter;
}

void queue_tick(UNUSED int64_t rest)
{
    queue.news = true;
}

bool queue_has_news(void)
{
    return queue.news;
}

void queue_read(int64_t first, size_t count, Buffer *records)
{
    system_call();
    if (first < queue.released)
        fail("record %lld is read after it has been released", (long long)first);

    size_t taken = MIN(count, (size_t)(adapter_count_records() - first));
    if (taken)
        buffer_append(records, &BUFFER_AT(&queue.records, QueueRecord, first),
                      taken * sizeof(QueueRecord));
    queue.news = taken == count;
}

int64_t queue_count_records(void)
{
    return adapter_count_records();
}

int64_t queue_most_ahead(void)
{
    return sim.falls_behind ? 4 : 4096;
}

bool queue_sleep(void)
{
    queue.asleep = true;
    return !queue.news;
}

void queue_report_done(int64_t next)
{
    queue.done = sim.crashed ? queue.done : next;
}

void queue_release(int64_t next)
{
    queue.released = sim.crashed ? queue.released : next;
}

int64_t queue_first_unreleased(void)
{
    return queue.released;
}

/* The clients ask the daemon for usage, since that is where it is checked. */
void queue_publish(UNUSED int *slot, UNUSED uint64_t mark, UNUSED QueueUsage usage)
{
}

void queue_unpublish(UNUSED int *slot)
{
}
