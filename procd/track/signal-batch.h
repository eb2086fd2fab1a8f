/* Sends a signal to many processes, in slices, each through a handle whose identity is checked
 * after it was opened. The daemon and its helpers are never signalled. */
#pragma once

#include "procd/jobs/service.h"

typedef enum {
    /* The signal, once, with the sender's rights. */
    SIGNAL_PLAIN,
    /* SIGKILL or SIGSTOP, whichever the process's family is under at that moment. */
    SIGNAL_ENFORCE,
    /* SIGCONT, unless the family has been suspended again. */
    SIGNAL_CONTINUE,
} SignalKind;

typedef struct {
    SignalKind kind;
    int signal;
    /* 0 if privileged. */
    uid_t sender;
    /* Leave out children that the targets are found to have. */
    bool targets_only;
} SignalOrder;

/* Takes refs, a buffer of ProcessRef. Nothing is sent before the next turn of the loop. */
void signal_batch_start(Service *service, SignalOrder order, Buffer refs, Completion *done,
                        void *data);
void signal_batch_family(Service *service, SignalOrder order, Family *family, Completion *done,
                         void *data);
void signal_batches_cancel(Service *service);
