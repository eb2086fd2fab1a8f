/* The running daemon: main.c starts and stops it, configure.c settles what it runs with, and
 * upkeep.c sees to it meanwhile. */
#pragma once

#include "procd/daemon/lock.h"
#include "procd/daemon/settings.h"
#include "procd/frontend/stock/server.h"
#include "procd/frontend/varlink/server.h"

enum {
    FILE_LOCK,
    FILE_REQUESTS,
    FILE_WATCHDOG,
    FILE_QUEUE,
    FILE_WAKEUP,
    FILE_SOCKET,
    FILE_SETTINGS,
    N_FILES
};

typedef struct {
    Settings settings;
    /* What is wrong with the settings, if the daemon serves in spite of it. */
    char *settings_fault;
    Timer *tick;
    Service service;
    StockServer *stock;
    VarlinkServer *varlink;
    char *socket_path, *state_path, *settings_path, *history_path;
    bool has_saved_state;
    Lock lock;
    pid_t parent;
    OwnedFile files[N_FILES];
    Pool *check_pool;
    int64_t next_check;
    /* When it began to end, or 0. */
    int64_t ending_since;
    bool discard, saving;
    /* The tick has been slowed down. */
    bool is_quiet;
    int exit_status;
} Daemon;

/* configure.c. On failure *error is a message for the caller to free. */

/* activated is the path of a socket that the service manager has passed, or NULL. */
int choose_paths(Daemon *daemon, const char *activated, char **error);
/* Leaves it NULL if there is to be no database. */
void choose_history_path(Daemon *daemon, bool is_activated);
/* Takes *error. Refusing to start would take the startd down, and the saved families with it. */
int fall_back_on_saved_settings(Daemon *daemon, char **error);
void save_settings(Daemon *daemon);
/* The master's version decides. The setting counts only where no version is found. */
int choose_dialect(Daemon *daemon, int detected, char **error);
void report_dialect(Daemon *daemon, Dialect dialect);
/* With saved families, polling is better than the refusal that events = on asks for. */
int init_service(Daemon *daemon, char **error);

/* upkeep.c */

void upkeep_start(Daemon *daemon);
/* Call it after each turn of the loop. */
void upkeep_turn(Daemon *daemon);
/* data is the Daemon. */
Completion upkeep_quit;
