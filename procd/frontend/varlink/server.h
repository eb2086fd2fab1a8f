/* Serves the native protocol on a Unix socket. */
#pragma once

#include "procd/jobs/jobs.h"
#include "procd/linux/owned-file.h"

typedef struct VarlinkServer VarlinkServer;

/* The path of a socket that the service manager has passed, for the caller to free; or NULL. */
char *varlink_activated_path(void);
/* dialect is NULL for a standalone daemon, and history_path for one without a database. */
VarlinkServer *varlink_server_new(Service *service, const char *path, const char *dialect,
                                  const char *history_path);
/* Makes the socket, or makes it anew. Returns NULL, or a message for the caller to free. */
char *varlink_server_listen(VarlinkServer *server);
/* Call after service_stop. */
void varlink_server_free(VarlinkServer *server);
bool varlink_server_is_busy(const VarlinkServer *server);
/* Hurries the database along, and returns whether it has yet to take some finished families. */
bool varlink_server_flush_history(VarlinkServer *server);
void varlink_server_tick(VarlinkServer *server);
/* The socket's file, unless that is the service manager's. */
OwnedFile varlink_server_identify(const VarlinkServer *server);
