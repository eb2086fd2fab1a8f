/* The settings, as plain data. daemon/settings.h fills them in. */
#pragma once

#include "procd/base/util.h"

#define MAX_SETTINGS 32

typedef enum {
    EVENTS_AUTO,
    EVENTS_ON,
    EVENTS_OFF,
} EventsChoice;

typedef enum {
    ACTION_SERVE,
    ACTION_HELP,
    ACTION_VERSION,
    ACTION_CHECK_CONFIG,
} Action;

typedef struct {
    Action action;
    bool private_daemon;
    /* If not 0, the daemon only looks at this master's processes, which condor_procd serves. */
    pid_t observed_master;

    /* HTCondor's options. Without an address the daemon is standalone. */
    const char *address;
    const char *log_target;
    int64_t log_rotate_bytes;
    int snapshot_seconds;
    bool wait_for_debugger;
    uid_t client_uid;
    gid_t gid_min, gid_max;
    bool clients_choose_gids;
    pid_t root_pid;
    bool use_pss;

    /* Ours; procd.conf(5) describes them. */
    char *config;
    char *socket;
    int dialect;
    int events;
    int64_t event_buffer;
    int64_t poll_interval;
    int64_t hang_timeout;
    bool state;
    bool history;
    char *history_file;
    int64_t history_size, history_age;
    bool marks;
    bool instructions;
    bool cgroups;
    char *cgroup_parent;
    bool cgroup_jobs;
    int log_level;
    int64_t connections_per_user;
    int64_t families_per_user;
    /* Each as it was given, and where. */
    char *texts[MAX_SETTINGS], *sources[MAX_SETTINGS];
} Settings;
