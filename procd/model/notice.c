/* Tells subscribers what has happened, and keeps the lists of what has yet to be saved. */
#include <assert.h>

#include "procd/model/tracker.h"

void tracker_subscribe(Tracker *tracker, Subscriber *subscriber)
{
    DL_APPEND(tracker->subscribers, subscriber);
}

void tracker_unsubscribe(Tracker *tracker, Subscriber *subscriber)
{
    DL_DELETE(tracker->subscribers, subscriber);
}

bool tracker_has_subscriber(const Tracker *tracker, NoticeKind kind)
{
    const Subscriber *subscriber = tracker->subscribers;

    while (subscriber && !(subscriber->kinds & NOTICE_BIT(kind)))
        subscriber = subscriber->next;
    return subscriber != NULL;
}

void tracker_notify(const Tracker *tracker, Notice notice)
{
    const Subscriber *subscriber;

    DL_FOREACH (tracker->subscribers, subscriber)
        if (subscriber->kinds & NOTICE_BIT(notice.kind))
            subscriber->handler(subscriber->data, &notice);
}

void process_changed(Tracker *tracker, Process *process)
{
    if (process->changed || !(process->family || process->watched || process->saved))
        return;
    if (!tracker->changed_processes)
        tracker_notify(tracker, (Notice){.kind = NOTICE_UNSAVED});
    process->changed = true;
    DL_APPEND2(tracker->changed_processes, process, changed_prev, changed_next);
}

void process_unchanged(Tracker *tracker, Process *process)
{
    if (process->changed)
        DL_DELETE2(tracker->changed_processes, process, changed_prev, changed_next);
    process->changed = false;
}

void family_changed(Tracker *tracker, Family *family)
{
    if (!tracker->changed_families)
        tracker_notify(tracker, (Notice){.kind = NOTICE_UNSAVED});
    if (!family->changed)
        DL_APPEND2(tracker->changed_families, family, changed_prev, changed_next);
    family->changed = true;
}

void family_unchanged(Tracker *tracker, Family *family)
{
    assert(!family->changed || family->changed_next || family->changed_prev == family ||
           family != tracker->changed_families);
    if (family->changed)
        DL_DELETE2(tracker->changed_families, family, changed_prev, changed_next);
    family->changed = false;
}
