/* The event source that needs no privilege. It reports only the exits of chosen processes. */
#pragma once

#include "procd/driver/events.h"

/* Returns NULL on failure, with errno. */
const EventSource *polling_open(void (*ready)(void *data), void *data);
