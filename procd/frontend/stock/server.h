/* Serves HTCondor's pipe protocol. */
#pragma once

#include "procd/frontend/stock/codec.h"
#include "procd/jobs/jobs.h"
#include "procd/linux/owned-file.h"

typedef struct StockServer StockServer;

/* Opens the FIFOs. on_quit is called once QUIT has been answered. On failure it returns NULL and
 * a message for the caller to free. */
StockServer *stock_server_new(Service *service, Dialect dialect, Completion *on_quit, void *data,
                              char **error);
/* No request is read before this. data is the server. */
Completion stock_server_begin;
/* Call after service_stop. */
void stock_server_free(StockServer *server, bool remove_fifos);
void stock_server_tick(StockServer *server, int64_t now);
void stock_server_identify(const StockServer *server, OwnedFile *requests, OwnedFile *watchdog);
