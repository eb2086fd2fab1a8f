/* Chooses the event source, and implements the one that follows the proc connector. */
#include "procd/driver/events.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procd/base/health.h"
#include "procd/linux/loop.h"
#include "procd/linux/netlink.h"
#include "procd/linux/polling.h"

/* Waking up costs ten times what an event does, so the socket is left alone this long after each
 * drain. Requests drain it themselves. */
#define REST (10 * MSEC)
#define CLOSE_WATCH (200 * MSEC)
#define SELF_TEST_BATCHES 4096

static struct {
    Netlink *events, *taskstats;
    sd_event_source *input;
    Timer *rest;
    uint32_t drops;
    int64_t closely_until;
    void (*ready)(void *data);
} connector;

static int read_events(ProcEvent *events, size_t *ret_count)
{
    return connector_read(connector.events, events, ret_count);
}

static int read_records(ExitRecord *records, size_t *ret_count)
{
    return taskstats_read(connector.taskstats, records, ret_count);
}

static int64_t count_dropped(void)
{
    uint32_t before = connector.drops;

    connector.drops = netlink_drops(connector.events);
    return connector.drops - before;
}

static int on_readable(sd_event_source *source, UNUSED int fd, UNUSED uint32_t events, void *data)
{
    connector.ready(data);
    if (clock_now() >= connector.closely_until) {
        sd_event_source_set_enabled(source, SD_EVENT_OFF);
        timer_arm(connector.rest, REST);
    }
    return 0;
}

/* While events keep coming, this is the only wake-up. */
static void on_rested(void *data)
{
    int64_t events_before = health.events;

    connector.ready(data);
    if (health.events > events_before)
        timer_arm(connector.rest, REST);
    else
        sd_event_source_set_enabled(connector.input, SD_EVENT_ON);
}

static void follow_closely(void)
{
    connector.closely_until = clock_now() + CLOSE_WATCH;
    sd_event_source_set_enabled(connector.input, SD_EVENT_ON);
}

static void close_connector(void)
{
    sd_event_source_unref(connector.input);
    timer_free(connector.rest);
    connector_close(connector.events);
    taskstats_close(connector.taskstats);
}

static bool saw_fork(pid_t child)
{
    ProcEvent events[EVENT_BATCH];
    size_t count;

    for (int batch = 0; batch < SELF_TEST_BATCHES && read_events(events, &count) != 0; batch++)
        for (size_t i = 0; i < count; i++)
            if (events[i].kind == EVENT_FORK && events[i].pid == child &&
                events[i].parent == getpid())
                return true;
    return false;
}

/* Returns NULL, or why there are no exit records. */
static char *find_record(pid_t child)
{
    ExitRecord records[EVENT_BATCH];
    size_t count;

    for (int batch = 0, more = 1; batch < SELF_TEST_BATCHES && more; batch++) {
        more = read_records(records, &count);
        if (more == -EPROTO)
            return xasprintf("this kernel's version 15 of the record cannot be read");
        for (size_t i = 0; i < count; i++)
            if (records[i].thread == child)
                return NULL;
    }
    return xasprintf("a test process left no exit record");
}

/* Subscribing can succeed and yield nothing, or the pids of another namespace. */
static char *self_test(char **taskstats_error)
{
    pid_t child = fork();

    if (child == 0)
        _exit(EXIT_SUCCESS);
    if (child < 0 || waitpid(child, NULL, 0) < 0)
        return xasprintf("cannot run the self-test: %s", strerror(errno));
    if (!saw_fork(child))
        return xasprintf("a test fork was not reported with our pids, as happens in a container");
    if (connector.taskstats)
        *taskstats_error = find_record(child);
    return NULL;
}

static void report_connector(int64_t wanted_bytes, const char *taskstats_error)
{
    int64_t granted = netlink_buffer_size(connector.events);

    feature_set("events", FEATURE_OK,
                granted < wanted_bytes / 2
                    ? "Without root, net.core.rmem_max limits the buffer. Raise that if events are "
                      "lost."
                    : NULL,
                "the kernel reports each fork and exit, through a buffer of %lld KiB",
                (long long)(granted / KIB));
    if (taskstats_error)
        feature_set("taskstats", FEATURE_OFF,
                    "Run procd as root outside a container to count children that nobody waits "
                    "for.",
                    "%s", taskstats_error);
    else
        feature_set("taskstats", FEATURE_OK, NULL, "each exit brings its CPU time and peak memory");
}

static const EventSource *open_connector(int64_t buffer_bytes, void *data, char **error)
{
    static EventSource source = {.reports_forks = true,
                                 .read_events = read_events,
                                 .close = close_connector,
                                 .count_dropped = count_dropped,
                                 .follow_closely = follow_closely};
    CLEANUP(freep) char *taskstats_error = NULL;

    connector.events = connector_open(buffer_bytes, error);
    if (!connector.events)
        return NULL;
    connector.taskstats = taskstats_open(buffer_bytes, &taskstats_error);
    connector.rest = timer_new(on_rested, data);
    *error = self_test(&taskstats_error);
    if (!*error && sd_event_add_io(loop_event(), &connector.input, netlink_fd(connector.events),
                                   EPOLLIN, on_readable, data) < 0)
        *error = xasprintf("cannot watch the socket");
    if (*error) {
        close_connector();
        return NULL;
    }
    if (taskstats_error) {
        taskstats_close(connector.taskstats);
        connector.taskstats = NULL;
    }
    source.exit_records = !taskstats_error;
    source.read_records = taskstats_error ? NULL : read_records;
    report_connector(buffer_bytes, taskstats_error);
    return &source;
}

const EventSource *event_source_open(const Settings *settings, void (*ready)(void *data),
                                     void *data, char **error)
{
    CLEANUP(freep) char *why_not = NULL, *advice = NULL;
    bool off = settings->events == EVENTS_OFF;

    connector.ready = ready;
    const EventSource *source = off ? NULL : open_connector(settings->event_buffer, data, &why_not);
    if (source)
        return source;
    if (settings->events == EVENTS_ON) {
        *error = xasprintf("events = on, but %s", why_not);
        return NULL;
    }
    advice =
        xasprintf("%s. Polling misses the CPU time of short-lived orphans, unless HTCondor has "
                  "the adapter.",
                  off ? "Set events = auto" : "Run procd as root outside a container");
    feature_set("events", FEATURE_OFF, advice, "%s; polling every %g s",
                off ? "the setting events is off" : why_not, (double)settings->poll_interval / SEC);
    feature_set("taskstats", FEATURE_OFF, NULL,
                "it needs events; children that nobody waits for count only while seen");
    source = polling_open(ready, data);
    if (!source)
        *error = xasprintf("cannot set up polling: %s", strerror(errno));
    return source;
}
