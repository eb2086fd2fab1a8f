/* One request and its reply: server.c reads and writes them, and commands.c does what they ask. */
#pragma once

#include <systemd/sd-event.h>

#include "procd/frontend/stock/journal.h"
#include "procd/frontend/stock/server.h"
#include "procd/jobs/jobs.h"

typedef struct Exchange Exchange;
struct Exchange {
    Service *service;
    Dialect dialect;
    StockCommand command;
    /* An earlier server may have carried it out. */
    bool is_repeat;
    int64_t family_id;
    pid_t root_pid, client_pid;
    Registration registration;
    char *cgroup_name;
    StockReply reply;

    StockServer *server;
    JournalEntry *entry;
    /* Negative if the client is gone. */
    int fd;
    int64_t began;
    size_t written, next_cut;
    sd_event_source *writable;
    Exchange *prev, *next;
};

/* Leads to exchange_send, now or later. The request need not outlive the call. */
void exchange_run(Exchange *exchange, const StockRequest *request);
/* Sends the reply once the changes so far are saved, and frees the exchange. */
void exchange_send(Exchange *exchange);
