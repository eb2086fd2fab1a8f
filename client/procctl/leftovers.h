/* Descendants of a command that its family has missed, as polling can. */
#pragma once

#include "child.h"

/* Returns how many are still alive. */
int64_t leftovers_kill(struct child *child, struct connection *connection);
