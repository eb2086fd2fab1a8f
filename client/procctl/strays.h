/* Descendants of a command that its family has missed, as polling can. */
#pragma once

#include "child.h"

void strays_kill(struct child *child, struct session *session);
