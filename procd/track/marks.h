/* Gives families their marks (see model/mark.h), and finds processes by them. */
#pragma once

#include "procd/track/monitor.h"

void marks_init(const Monitor *monitor);
/* Marks a new family's members, which must have been identified just now. */
void marks_give(Monitor *monitor, Family *family);
/* The same for the families that a predecessor has left without one. */
void marks_give_missing(Monitor *monitor);
/* Whether a child of this member would be found by its mark. */
bool marks_cover_children(const Monitor *monitor, const Process *process);
/* A mark names only two families. So when one finishes, its members' marks get the next one out. */
void marks_pass_to_parent(Monitor *monitor, const Family *family);
/* Moves the process into the family whose mark it has. Returns an error if that cannot be told. */
int marks_examine(Monitor *monitor, Process *process);
/* A mark of ours that the process has and no family does; or 0. */
uint64_t marks_find_inner(const Monitor *monitor, pid_t pid);
/* The living or zombie process that this mark was made for, or NULL. */
Process *marks_find_root(Monitor *monitor, uint64_t mark);

/* A mark can be met before its registration has been taken from the adapter's queue. Such processes
 * are noted until this claims them for their new family, or until the queue has been read out. */
void marks_claim_noted(Monitor *monitor, Family *family);
void marks_forget_noted(Monitor *monitor);
/* Whether the process may be of a family within outer that has yet to find its root. */
bool marks_lead_below(const Monitor *monitor, pid_t pid, const Family *outer);
