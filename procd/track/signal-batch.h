/* Sends signals to many processes, in slices, each through a handle whose identity is checked
 * after it was opened. A process is signalled only after its children have been found, since those
 * of a dead parent cannot be. The daemon and its helpers are never signalled.
 *
 * done is called when every process has been tried. Nothing is sent before the loop's next turn. */
#pragma once

#include "procd/track/monitor.h"

/* Sends each member of the family and its subfamilies the signal that their orders call for, and
 * notes in the orders whether that has succeeded. */
void signal_batch_enforce(Monitor *monitor, Family *family, Completion *done, void *data);
/* The same for some members. It takes refs, a buffer of ProcessRef. */
void signal_batch_enforce_on(Monitor *monitor, Buffer refs);
/* Sends one signal with the sender's rights, which for 0 are the daemon's. Those that cannot be
 * signalled now are tried again at each tick. */
void signal_batch_send(Monitor *monitor, Family *family, int signal, bool root_only, uid_t sender,
                       Completion *done, void *data);

/* Sends the signals that a predecessor had to postpone. */
void signal_batches_resume(Monitor *monitor, const Family *family);
/* Whether a single signal for the family has yet to be sent. Its end asks for an update. */
bool signal_batches_need(const Monitor *monitor, const Family *family);
/* Whether the family's orders are about to reach whoever joins it now. */
bool signal_batches_are_walking(const Monitor *monitor, const Family *family);
void signal_batches_tick(Monitor *monitor);
void signal_batches_cancel(Monitor *monitor);
