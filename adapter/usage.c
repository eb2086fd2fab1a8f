/* A family's usage comes from the daemon if that answers in time, and else from this process's own
 * look at its descendants. Once the root has been reaped that look is exact, and nobody is asked.
 */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "adapter/adapter.h"

/* Usage that was measured this lately is not asked for again. */
#define FRESH (200 * MSEC)
/* The part of the deadline that is kept for our own look. */
#define OWN_TIME (5 * MSEC)
#define DYING_PAUSE (MSEC / 2)

static void take_published(OwnFamily *family)
{
    QueueHeader *header = connection.header;
    unsigned used = MIN(header->slots_used, QUEUE_USAGE_SLOTS);

    if (family->slot >= used || header->marks[family->slot] != family->mark)
        for (family->slot = 0; family->slot < used && header->marks[family->slot] != family->mark;)
            family->slot++;
    if (family->slot == used)
        return;

    QueueSlot *slot = &header->slots[family->slot];
    unsigned version = slot->version;
    QueueUsage usage = slot->usage;
    atomic_thread_fence(memory_order_acquire);
    if (version % 2 || slot->version != version || header->marks[family->slot] != family->mark)
        return;
    cpu_advance(&family->usage.cpu, usage.cpu);
    usage.cpu = family->usage.cpu;
    usage.record.max_image = MAX(usage.record.max_image, family->usage.record.max_image);
    family->usage = usage;
    family->needs_daemon |= usage.needs_daemon;
}

static bool ask_daemon(OwnFamily *family, int64_t deadline)
{
    int64_t asked_at = clock_now();

    if (connection_is_stalled() || !families_send(family, (QueueRecord){.kind = QUEUE_USAGE}))
        return false;
    for (;;) {
        unsigned answers = connection.header->answers;

        take_published(family);
        int64_t left = deadline - clock_now();
        if (family->usage.measured_at >= asked_at)
            return true;
        if (left <= 0)
            break;
        syscall(SYS_futex, &connection.header->answers, FUTEX_WAIT, answers,
                &(struct timespec){0, left * 1000}, NULL, 0);
    }
    connection_note_timeout();
    return false;
}

static void look(OwnFamily *family, int64_t deadline)
{
    StockUsage *record = &family->usage.record;
    MemberSum sum = members_visit(family, deadline);

    cpu_advance(&family->usage.cpu, sum.cpu);
    /* What only the daemon knows of is not taken to have gone, until it has been told to kill it.
     */
    record->processes =
        MAX(sum.processes, family->needs_daemon && !family->killed ? record->processes : 0);
    record->percent_cpu = record->processes ? record->percent_cpu : 0;
    if (family->needs_daemon && record->processes)
        return;
    record->total_image = sum.image / KIB;
    record->total_rss = sum.resident / KIB;
    record->total_pss = record->processes ? record->total_pss : 0;
}

static void measure(OwnFamily *family, int64_t deadline)
{
    bool wants_daemon = family->needs_daemon || !(family->root_reaped || family->killed);

    if (!wants_daemon || !ask_daemon(family, deadline - OWN_TIME))
        look(family, deadline);
}

StockUsage usage_get(OwnFamily *family)
{
    int64_t now = clock_now(), deadline = now + USAGE_DEADLINE;
    StockUsage *record = &family->usage.record;

    take_published(family);
    if (family->root_reaped || family->killed || now - family->usage.measured_at > FRESH)
        measure(family, deadline);
    /* A startd that counts any process after a kill sleeps for a second. */
    while (family->killed && record->processes && clock_now() < deadline - OWN_TIME) {
        sleep_for(DYING_PAUSE);
        measure(family, deadline);
    }
    cpu_advance(&family->usage.cpu, family->reaped);
    record->user_seconds = family->usage.cpu.user / SEC;
    record->system_seconds = family->usage.cpu.system / SEC;
    record->max_image =
        MAX(record->max_image, MAX(record->total_image, family->largest_resident / KIB));
    return *record;
}
