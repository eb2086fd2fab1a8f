/* Sends a signal to many processes, in slices, each through a handle whose identity is checked
 * after it was opened. The daemon and its helpers are never signalled. */
#pragma once

#include "procd/jobs/service.h"

typedef enum {
    /* The signal, once, with the sender's rights. */
    VOLLEY_PLAIN,
    /* SIGKILL or SIGSTOP, whichever the process's family is under at that moment. */
    VOLLEY_ENFORCE,
    /* SIGCONT, unless the family has been suspended again. */
    VOLLEY_CONTINUE,
} VolleyKind;

typedef struct {
    VolleyKind kind;
    int signal;
    /* 0 if privileged. */
    uid_t sender;
    /* Leave out children that the targets are found to have. */
    bool targets_only;
} VolleyOrder;

/* Takes refs, a buffer of ProcessRef. Nothing is sent before the next turn of the loop. */
void volley_start(Service *service, VolleyOrder order, Buffer refs, Completion *done, void *data);
void volley_family(Service *service, VolleyOrder order, Family *family, Completion *done,
                   void *data);
void volleys_cancel(Service *service);
