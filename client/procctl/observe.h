/* A procd that only looks, beside condor_procd. */
#pragma once

#include "condor.h"
#include "connection.h"

/* The status of whatever procd answers at that socket, for the caller to unref; or NULL. */
const procd_reply *daemon_status_at(const char *socket, int timeout_ms);
/* Ends the observer at that socket, if there is one, and says whether there was. */
bool observer_stop(const char *socket, int timeout_ms);
