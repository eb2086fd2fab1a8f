/* What happens to families and their members, told to any number of subscribers. */
#pragma once

#include "procd/base/util.h"

typedef enum {
    /* Those that clients can watch. */
    NOTICE_REGISTERED,
    NOTICE_ROOT_EXITED,
    NOTICE_EMPTY,
    NOTICE_WATCHER_DIED,
    NOTICE_SUSPENDED,
    NOTICE_CONTINUED,
    NOTICE_KILLED,
    NOTICE_LINGERING,
    NOTICE_OOM,
    NOTICE_FINISHED,
    NOTICE_OVERFLOW,
    NOTICE_FORK,
    NOTICE_EXIT,

    /* A process has joined its family other than by a fork that was seen. */
    NOTICE_JOINED,
    /* A process is about to leave the tracker. */
    NOTICE_FORGOTTEN,
    /* There is something to save, and before there was not. */
    NOTICE_UNSAVED,
    /* See family_request_update. */
    NOTICE_UPDATE_REQUESTED,
    /* A refresh has come to the family. A subscriber may add reads to it with refresh_hold. */
    NOTICE_REFRESH,
} NoticeKind;

#define NOTICE_BIT(kind) (1U << (kind))
#define CLIENT_NOTICES (NOTICE_BIT(NOTICE_JOINED) - 1)

typedef struct {
    NoticeKind kind;
    /* NULL where there is none. */
    struct Family *family;
    struct Process *process;
    struct Refresh *refresh;
    pid_t pid, parent_pid;
    /* A wait status or UNKNOWN; the count of lost events; or a refresh's flags. */
    int64_t value;
} Notice;

/* The handler runs in the middle of a change, so it must not add, move or remove any process or
 * family. kinds is a mask of NOTICE_BIT, and may change at any time. */
typedef struct Subscriber Subscriber;
struct Subscriber {
    unsigned kinds;
    void (*handler)(void *data, const Notice *notice);
    void *data;
    Subscriber *prev, *next;
};
