#include "procd/daemon/options.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* "10 Mb" reads as 10, which would keep the log empty. */
#define MIN_ROTATE_BYTES (64 * KIB)
#define USAGE "usage: procd [-A ADDRESS] [OPTION]...; see procd --help"

void options_print_help(FILE *out)
{
    fputs("Usage: procd -A ADDRESS [OPTION]...    as HTCondor's PROCD\n"
          "       procd [OPTION]...               standalone\n"
          "Tracks the process families of batch jobs. See procd(8).\n"
          "\n"
          "HTCondor's options:\n"
          "  -A ADDRESS      the request FIFO\n"
          "  -L FILE         log to FILE, or to SYSLOG\n"
          "  -R BYTES        rotate the log at this size\n"
          "  -S SECONDS      look at all families at least this often\n"
          "  -C UID          the user who owns the FIFOs and may do anything\n"
          "  -G MIN MAX      the range of tracking gids\n"
          "  -E              clients choose the gids\n"
          "  -P PID          the root family's process, in place of the parent\n"
          "  -D              sleep 30 s first, for a debugger\n"
          "  -I A B C D      accepted; glexec is refused all the same\n"
          "\n"
          "Ours:\n"
          "  --config FILE   read the settings from FILE\n"
          "  --check-config  print the settings in force, and exit\n"
          "  --private       serve the parent alone, and end with it\n"
          "  --observe PID   only look at that master's processes, for procctl observe\n"
          "  -h, --help      print this, and exit\n"
          "  --version       print the version, and exit\n",
          out);
}

/* Like atoi: an old master passes the raw text of a setting. */
static int64_t leading_number(const char *text)
{
    return strtoll(text, NULL, 10);
}

static int count_values(char letter)
{
    if (letter == 'I')
        return 4;
    if (letter == 'G')
        return 2;
    if (letter == 'D' || letter == 'E')
        return 0;
    return letter && strchr("ALRSCP", letter) ? 1 : -1;
}

/* Returns NULL, or what is wrong. */
static const char *take_option(Settings *settings, char letter, char **values)
{
    int64_t number = count_values(letter) ? leading_number(values[0]) : 0;

    switch (letter) {
    case 'A':
        settings->address = values[0];
        return *values[0] ? NULL : "the address is empty";
    case 'L':
        settings->log_target = values[0];
        return NULL;
    case 'R':
        settings->log_rotate_bytes = number > 0 ? MAX(number, MIN_ROTATE_BYTES) : 0;
        return NULL;
    case 'S':
        settings->snapshot_seconds = (int)MIN(number, INT32_MAX);
        return number < -1 ? "the snapshot interval is below -1" : NULL;
    case 'C':
        settings->client_uid = (uid_t)number;
        return number < 0 || number >= NO_UID ? "that is no uid" : NULL;
    case 'G':
        settings->gid_min = (gid_t)number;
        settings->gid_max = (gid_t)leading_number(values[1]);
        return number < 0 || number > leading_number(values[1]) ||
                       leading_number(values[1]) >= UINT32_MAX
                   ? "the range of gids is empty or out of bounds"
                   : NULL;
    case 'P':
        settings->root_pid = (pid_t)number;
        return number <= 1 || number > INT32_MAX ? "the root family's pid must be above 1" : NULL;
    default:
        settings->wait_for_debugger |= letter == 'D';
        settings->clients_choose_gids |= letter == 'E';
        return NULL;
    }
}

/* Returns how many further arguments it used. */
static int take_long_option(Settings *settings, char **arguments, char **error)
{
    if (strcmp(*arguments, "--observe") == 0) {
        settings->observed_master = arguments[1] ? (pid_t)leading_number(arguments[1]) : 0;
        *error = settings->observed_master > 0 ? NULL : xasprintf("--observe needs a pid");
        return *error ? -EINVAL : 1;
    }
    if (strcmp(*arguments, "--help") == 0 || strcmp(*arguments, "-h") == 0)
        settings->action = ACTION_HELP;
    else if (strcmp(*arguments, "--version") == 0)
        settings->action = ACTION_VERSION;
    else if (strcmp(*arguments, "--check-config") == 0)
        settings->action = ACTION_CHECK_CONFIG;
    else if (strcmp(*arguments, "--private") == 0)
        settings->private_daemon = true;
    else
        return settings_take_flag(settings, arguments[0], arguments[1], error);
    return 0;
}

/* Only the letter after the dash counts, and values are separate arguments. */
static int take_short_option(Settings *settings, char **arguments, int n_following, char **error)
{
    int n_values = arguments[0][0] == '-' ? count_values(arguments[0][1]) : -1;
    const char *problem = "unknown option; " USAGE;

    if (n_values > n_following)
        problem = "a value is missing; " USAGE;
    else if (n_values >= 0)
        problem = take_option(settings, arguments[0][1], arguments + 1);
    if (!problem)
        return n_values;
    *error = xasprintf("%s: %s", arguments[0], problem);
    return -EINVAL;
}

int options_parse(Settings *settings, int argc, char **argv, char **error)
{
    const char *pss = getenv("_condor_USE_PSS");

    settings->use_pss = pss && *pss != 'f' && *pss != 'F';
    settings->snapshot_seconds = 60;
    settings->client_uid = geteuid() == 0 ? getuid() : geteuid();
    for (int i = 1; i < argc; i++) {
        int used = strncmp(argv[i], "--", 2) == 0 || strcmp(argv[i], "-h") == 0
                       ? take_long_option(settings, argv + i, error)
                       : take_short_option(settings, argv + i, argc - 1 - i, error);

        if (used < 0)
            return used;
        i += used;
    }
    if (!settings->address && settings->root_pid) {
        *error = xasprintf("-P needs -A; " USAGE);
        return -EINVAL;
    }
    if (!!settings->address + settings->private_daemon + !!settings->observed_master > 1) {
        *error = xasprintf("--private, --observe and -A exclude each other");
        return -EINVAL;
    }
    return 0;
}
