/* The paths, the settings and the dialect that the daemon runs with. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "procd/base/health.h"
#include "procd/base/log.h"
#include "procd/daemon/daemon.h"

int choose_paths(Daemon *daemon, const char *activated, char **error)
{
    const Settings *settings = &daemon->settings;
    const char *runtime = geteuid() == 0 ? "/run" : getenv("XDG_RUNTIME_DIR");

    /* Under HTCondor the setting is ignored: procctl reads the same variable, and several daemons
     * may read one file. */
    if (settings->address) {
        daemon->socket_path = xasprintf("%s.sock", settings->address);
    } else if (activated) {
        string_set(&daemon->socket_path, activated);
    } else if (settings->socket) {
        string_set(&daemon->socket_path, settings->socket);
    } else if (runtime && *runtime) {
        CLEANUP(freep) char *folder = xasprintf("%s/procd", runtime);

        if (mkdir(folder, 0755) == 0)
            chmod(folder, 0755);
        daemon->socket_path = xasprintf("%s/procd.sock", folder);
    } else {
        if (!*error)
            *error = xasprintf("no place for the socket: give --socket, or set XDG_RUNTIME_DIR");
        return -EINVAL;
    }

    const char *base = settings->address ? settings->address : daemon->socket_path;
    daemon->lock.path = xasprintf("%s.lock", base);
    daemon->state_path = xasprintf("%s.state", base);
    daemon->settings_path = xasprintf("%s.settings", base);
    daemon->has_saved_state = !settings->private_daemon && access(daemon->state_path, F_OK) == 0;
    return 0;
}

/* Where programs keep what must outlast a reboot. systemd names it for a service. */
static char *find_state_folder(void)
{
    const char *given = getenv("STATE_DIRECTORY"), *base = getenv("XDG_STATE_HOME");

    if (given && *given)
        return xasprintf("%s", given);
    if (geteuid() == 0)
        return xasprintf("/var/lib/procd");
    if (base && *base)
        return xasprintf("%s/procd", base);
    return getenv("HOME") ? xasprintf("%s/.local/state/procd", getenv("HOME")) : NULL;
}

void choose_history_path(Daemon *daemon, bool is_activated)
{
    const Settings *settings = &daemon->settings;
    const char *log = settings->address ? settings->log_target : NULL;
    const char *slash =
        log && strncmp(log, "/dev/", strlen("/dev/")) != 0 ? strrchr(log, '/') : NULL;
    /* A daemon with a socket of its own is not the machine's, and must not share its history. */
    bool is_apart = !settings->address && !is_activated && settings->socket;
    CLEANUP(freep) char *folder = find_state_folder();

    if (!settings->history)
        return;
    if (settings->history_file)
        string_set(&daemon->history_path, settings->history_file);
    else if (slash)
        daemon->history_path = xasprintf("%.*s/ProcHistory.db", (int)(slash - log), log);
    else if (is_apart || !folder)
        daemon->history_path = xasprintf("%s.history.db", daemon->socket_path);
    else
        daemon->history_path = xasprintf("%s/history.db", folder);
}

int fall_back_on_saved_settings(Daemon *daemon, char **error)
{
    if (!daemon->has_saved_state || daemon->settings_fault)
        return -EINVAL;
    daemon->settings_fault = xasprintf("%s; %s", *error,
                                       settings_restore(&daemon->settings, daemon->settings_path)
                                           ? "procd is using the last settings that worked"
                                           : "procd is using the settings that it could read");
    string_set(error, NULL);
    return 0;
}

void save_settings(Daemon *daemon)
{
    int error = 0;

    if (daemon->settings_fault)
        feature_set("settings", FEATURE_FAILING,
                    "Correct the setting, check it with 'procd --check-config', and run "
                    "'procctl upgrade'.",
                    "%s", daemon->settings_fault);
    else if (daemon->settings.state)
        error = settings_save(&daemon->settings, daemon->settings_path);
    else
        unlink(daemon->settings_path);
    if (error)
        log_warning("cannot save the settings in %s: %s", daemon->settings_path, strerror(-error));
}

int choose_dialect(Daemon *daemon, int detected, char **error)
{
    static const char NO_VERSION[] =
        "set dialect in procd.conf: cannot find HTCondor's version in the parent process";
    const Settings *settings = &daemon->settings;

    if (detected > DIALECT_AUTO)
        return detected;
    if (detected < 0 && settings->dialect == DIALECT_AUTO) {
        string_set(error, NO_VERSION);
        fall_back_on_saved_settings(daemon, error);
        string_set(error, settings->dialect == DIALECT_AUTO ? NO_VERSION : NULL);
    }
    if (*error)
        return -ENODATA;
    return settings->dialect == DIALECT_AUTO ? DIALECT_E : settings->dialect;
}

void report_dialect(Daemon *daemon, Dialect dialect)
{
    CLEANUP(freep) char *setting = settings_describe(&daemon->settings, "dialect");

    log_info("serving the protocol of HTCondor %s (dialect %s) at %s", dialect_versions(dialect),
             dialect_name(dialect), daemon->settings.address);
    if (daemon->settings.dialect != DIALECT_AUTO && daemon->settings.dialect != (int)dialect)
        feature_set("dialect", FEATURE_FAILING,
                    "Remove the setting. It is needed only if procd cannot find the "
                    "master's version.",
                    "%s is ignored, because the master is HTCondor %s (dialect %s)", setting,
                    dialect_versions(dialect), dialect_name(dialect));
}

int init_service(Daemon *daemon, char **error)
{
    Settings *settings = &daemon->settings;
    bool relaxed = daemon->has_saved_state && settings->events == EVENTS_ON;

    if (relaxed)
        settings->events = EVENTS_AUTO;
    int result = service_init(&daemon->service, settings, error);
    if (result < 0 || !relaxed)
        return result;
    settings->events = EVENTS_ON;

    const Feature *events = feature_find("events");
    CLEANUP(freep) char *setting = settings_describe(settings, "events");
    if (events->state != FEATURE_OK && !daemon->settings_fault)
        daemon->settings_fault = xasprintf("%s cannot be honoured: %s", setting, events->detail);
    return 0;
}
