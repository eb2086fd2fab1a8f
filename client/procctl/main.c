/* procctl: the table of commands, the help, and the choice of a command. */
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "listings.h"
#include "parse.h"
#include "suggestion.h"
#include "text.h"
#include "util.h"

#define ANY SIZE_MAX
#define HELP_WIDTH 79
#define BLANKS " \t\r\n"

#define OPTIONS_COLUMNS (OPTION(OUTPUT) | OPTION(NO_HEADINGS) | OPTION(RAW))
#define OPTIONS_TABLE (OPTIONS_COLUMNS | OPTION(SORT) | OPTION(REVERSE))
#define OPTIONS_NEW_FAMILY \
    (OPTION(NAME) | OPTION(LABEL) | OPTIONS_LIMITS | OPTION(CGROUP) | OPTION(NO_CGROUP))

struct command {
    const char *name;
    command_function *function;
    const char *operands;
    size_t least_operands, most_operands;
    option_set options;
    const char *summary;
    const char *details;
    const char *example;
    const char *heading; /* of the group that begins with this command */
};

static command_function command_help;

/* clang-format off */
static const struct command commands[] = {
    {"jobs", command_jobs, "[JOB]...", 0, ANY,
     OPTIONS_TABLE | OPTION(USER) | OPTION(FLAG) | OPTION(BY),
     "list jobs, with what they asked for and use",
     "Lists each job once, or those of some clusters, job ids or slots. A job is flagged as idle "
     "after 30 s below 5% of a core; as over-cpu above 1.25 times its cores; as over-memory if its "
     "peak is above its request; as forking from 100 forks a second; as blocked once a process "
     "has been in state D for 10 s; and as suspended while it is.",
     "jobs --flag idle,over --sort req-mem", .heading = "Look"},
    {"list", command_list, "[FAMILY]", 0, 1, OPTIONS_TABLE | OPTION(ORPHANED),
     "list families and what they use (the default)",
     "Lists every family that you may see, or one and its subfamilies. A family's usage includes "
     "that of its subfamilies.",
     .example = "list --sort mem -o +tracking"},
    {"tree", command_tree, "[FAMILY]", 0, 1, OPTIONS_TABLE | OPTION(FAMILIES),
     "show families with their processes and cgroups",
     "Shows each family with its cgroups, processes and subfamilies beneath it. A process that is "
     "stuck in the kernel, or that outlives a kill, is marked.",
     .example = "tree slot1_7"},
    {"show", command_show, "FAMILY", 1, 1, 0,
     "show all that is known of one family",
     "Shows a family's state, usage, limits, cgroups and processes, and how it is tracked. For a job "
     "it draws the usage over time. The family may have finished.",
     .example = "show 1234.0"},
    {"series", command_series, "FAMILY", 1, 1, 0,
     "print a job's usage over time as CSV",
     "Prints the CPU, memory, I/O and processes of a running or finished job, in up to 120 steps.",
     .example = "series 1234.0"},
    {"plot", command_plot, "FAMILY", 1, 1, OPTION(OUTPUT_FILE),
     "draw that as SVG",
     "Draws the CPU, memory, I/O and processes of a running or finished job, with its request.",
     .example = "plot 1234.0 -o job.svg"},
    {"which", command_which, "PID", 1, 1, OPTIONS_COLUMNS,
     "find the family of a process",
     "Shows the innermost family that a process belongs to.",
     .example = "which 4711"},
    {"history", command_history, "[FAMILY]", 0, 1,
     OPTIONS_TABLE | OPTION(LAST) | OPTION(USER) | OPTION(SINCE) | OPTION(FAILED),
     "list finished families with their final usage",
     "Lists the last 1,000 families that finished, newest first, or the last of those that FAMILY "
     "matches. --user, --since and --failed list every job that matches, without HTCondor's daemons.",
     .example = "history --user alice --since 1d --failed"},
#ifdef HAVE_NCURSES
    {"top", command_top, "", 0, 0, OPTION(SORT) | OPTION(REVERSE) | OPTION(INTERVAL),
     "follow usage live",
     "Shows the jobs or the families on the whole screen, and keeps them up to date. Press ? for "
     "the keys, "
     "and q to leave.",
     .example = "top --sort mem"},
#endif
    {"watch", command_watch, "[FAMILY]", 0, 1, OPTION(PROCESSES),
     "print events as they happen",
     "Prints a line for each event until it is interrupted, or until FAMILY has finished. It "
     "carries on when the daemon restarts.",
     .example = "watch --processes build"},
    {"run", command_run, "[--] COMMAND [ARGUMENT]...", 1, ANY,
     OPTIONS_NEW_FAMILY | OPTION(TIME_LIMIT) | OPTION(REPORT) | OPTION(SERIES) | OPTION(PLOT) |
     OPTION(QUIET),
     "run a command as a family, and clean up after it",
     "Runs a command, passes signals on to it, kills what it leaves behind, and prints what it "
     "used. If no daemon will take the family, a private one is started. The exit status is the "
     "command's; 128 plus the signal if it was killed; 127 if it was not found; 126 if it could "
     "not be run; 125 if procctl failed; and 124 if the time limit was reached.",
     "run --memory 2G --cpus 1.5 -- make -j2", .heading = "Act"},
    {"kill", command_kill, "FAMILY...", 0, ANY, OPTION(WAIT) | OPTION(ORPHANED),
     "kill every process of a family",
     "Sends SIGKILL to every process of each family and its subfamilies, and to any that they "
     "fork meanwhile. For another signal, use 'procctl signal'.",
     .example = "kill --wait slot1_7"},
    {"signal", command_signal, "FAMILY SIGNAL", 2, 2, OPTION(ROOT),
     "send a signal to every process of a family",
     "Sends a signal, given by name or number, once to each process of a family and its "
     "subfamilies.",
     .example = "signal build TERM"},
    {"suspend", command_suspend, "FAMILY...", 1, ANY, 0,
     "stop a family",
     "Stops every process of each family, and any that join it, until 'procctl continue'.",
     .example = "suspend slot1_7"},
    {"continue", command_continue, "FAMILY...", 1, ANY, 0,
     "let a suspended family go on",
     "Lets the processes of each family run again.",
     .example = "continue slot1_7"},
    {"limit", command_limit, "FAMILY", 1, 1, OPTIONS_LIMITS,
     "show or change a family's limits",
     "Changes the limits that are given, and prints those in force. The family needs a cgroup of "
     "procd's.",
     .example = "limit build --memory 4G --cpus none"},
    {"register", command_register, "PID", 1, 1,
     OPTIONS_NEW_FAMILY | OPTION(WATCHER) | OPTION(KILL_WITH_WATCHER),
     "make a family of a running process",
     "Makes a family of a process and its descendants.",
     .example = "register --name backup 4711"},
    {"unregister", command_unregister, "FAMILY...", 1, ANY, 0,
     "forget a family, and leave its processes running",
     "Forgets each family and prints its last usage. Its processes pass to the family that it "
     "lay in, if any.",
     .example = "unregister backup"},
    {"observe", command_observe, "", 0, 0, OPTION(STOP),
     "run a procd beside condor_procd, only to look",
     "Starts a procd that follows HTCondor's jobs and changes nothing. Every command that only "
     "looks then works. It ends with the master.",
     "observe", .heading = "Adopt"},
    {"compare", command_compare, "", 0, 0, 0,
     "show what condor_procd has lost or missed",
     "Puts the observer's view of each job beside that of condor_procd. This costs condor_procd "
     "one scan of the node.",
     .example = "compare"},
    {"switch", command_switch, "", 0, 0, OPTION(BACK) | OPTION(DRY_RUN),
     "move a running HTCondor to procd, or back",
     "Sets PROCD in HTCondor's configuration, and has procd take over the jobs of condor_procd. "
     "No daemon restarts, and no job ends.",
     .example = "switch --dry-run"},
    {"upgrade", command_upgrade, "", 0, 0, 0,
     "have the installed procd take over",
     "Replaces the running program with the installed one, which also reads the settings again. "
     "If that does not start, the running one goes on.",
     .example = "upgrade"},
    {"doctor", command_doctor, "", 0, 0, 0,
     "check the daemon, and say what to change",
     "Says which help from the kernel is in use and why the rest is not, and lists whatever is "
     "stuck, lingering or orphaned. Exits with 1 if something needs attention.",
     "doctor", .heading = "Check"},
    {"metrics", command_metrics, "", 0, 0, OPTION(OUTPUT_FILE) | OPTION(DETAIL),
     "print metrics for Prometheus",
     "Prints metrics of the daemon, the node, each user, each job and each family in Prometheus's "
     "text format. A file is replaced in one step, so that nobody reads half of it.",
     .example = "metrics --detail totals --output procd.prom"},
    {"help", command_help, "[COMMAND]", 0, 1, 0,
     "explain a command; 'help columns' lists the columns",
     "Explains a command and its options. 'procctl help columns' lists what --output and --sort "
     "take.",
     .example = "help run"},
};
/* clang-format on */

static const struct command *command_find(const char *name)
{
    struct suggestion suggestion = {.typed = name};

    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        if (parse_is_word(name, commands[i].name))
            return &commands[i];
        suggestion_consider(&suggestion, commands[i].name);
    }
    if (parse_is_word(name, "top")) {
        complain("this procctl was built without ncurses, so it has no top");
        return NULL;
    }
    complain("there is no command '%s'", name);
    if (suggestion.word)
        explain("Did you mean 'procctl %s'?", suggestion.word);
    else
        explain("'procctl --help' lists the commands.");
    return NULL;
}

static void print_family_help(void)
{
    puts("\nFAMILY is the pid of a family's root process, or its name, slot or job id.\n"
         "Write id:N, pid:N or name:TEXT to say which you mean.");
}

static void print_overview(void)
{
    puts("Usage: procctl [OPTION]... [COMMAND [ARGUMENT]...]\n\n"
         "Shows and controls the families of processes that procd tracks.");
    for (size_t i = 0; i < ARRAY_LENGTH(commands); i++) {
        const struct command *command = &commands[i];

        if (command->heading)
            printf("\n%s:\n", command->heading);
        int used = printf("  %s %s", command->name,
                          command->function == command_run ? "-- COMMAND" : command->operands);
        printf("%*s%s\n", 26 - used, "", command->summary);
    }
    puts("\nOptions of every command:");
    options_print_help(OPTIONS_GLOBAL, stdout);
    print_family_help();
    puts("\nExit status: 0 done, 1 failed, 2 bad usage, 3 no such family or process,\n"
         "4 no daemon, 5 timed out, 6 not permitted. See procctl(1) for more.");
}

static void print_command_help(const struct command *command)
{
    printf("Usage: procctl %s [OPTION]...%s%s\n\n", command->name, *command->operands ? " " : "",
           command->operands);
    text_print_wrapped(stdout, command->details, 0, HELP_WIDTH);
    if (command->options) {
        puts("\nOptions:");
        options_print_help(command->options, stdout);
    }
    puts("\nOptions of every command:");
    options_print_help(OPTIONS_GLOBAL, stdout);
    if (strstr(command->operands, "FAMILY"))
        print_family_help();
    if (command->options & (OPTION(OUTPUT) | OPTION(SORT)))
        puts("\n'procctl help columns' lists the columns.");
    printf("\nExample: procctl %s\n", command->example);
}

static int command_help(struct connection *connection, const struct options *options)
{
    (void)connection;
    if (options->n_operands == 0) {
        print_overview();
    } else if (parse_is_word(options->operands[0], "columns")) {
        puts("Columns for --output and --sort, with their fields in JSON. Either name will do.\n");
        listing_print_help(&family_listing, stdout);
    } else {
        const struct command *command = command_find(options->operands[0]);

        if (!command)
            return STATUS_USAGE;
        print_command_help(command);
    }
    return STATUS_OK;
}

/* Job ids and slots are pasted, or come from lists with other line ends. Other names may well end
 * in a space. */
static void trim_job_names(struct options *options)
{
    for (size_t i = 0; i < options->n_operands; i++) {
        char *word = options->operands[i] + strspn(options->operands[i], BLANKS);
        size_t length = strcspn(word, BLANKS);

        if (length == 0 || word[length + strspn(word + length, BLANKS)] ||
            (strspn(word, "0123456789.") != length && strncasecmp(word, "slot", 4) != 0))
            continue;
        word[length] = '\0';
        options->operands[i] = word;
    }
}

static int command_check(const struct command *command, const struct options *options)
{
    option_set foreign = options->given & ~(command->options | OPTIONS_GLOBAL);

    if (command->options & OPTION(OUTPUT_FILE))
        foreign &= ~OPTION(OUTPUT);
    if (foreign)
        return FAIL(STATUS_USAGE, "%s has no option --%s", command->name,
                    options_first_name(foreign));
    if (options->n_operands < command->least_operands)
        return FAIL(STATUS_USAGE, "too few arguments: procctl %s %s", command->name,
                    command->operands);
    if (options->n_operands > command->most_operands)
        return FAIL(STATUS_USAGE, "%s does not expect '%s'", command->name,
                    options->operands[command->most_operands]);
    return STATUS_OK;
}

/* Options may stand on both sides of the command's name. */
static int dispatch(struct connection *connection, struct options *options, int argc, char **argv)
{
    if (options_parse(options, argc, argv, true) != STATUS_OK) {
        explain("See 'procctl --help'.");
        return STATUS_USAGE;
    }

    bool named = options->n_operands > 0;
    const struct command *command = command_find(named ? options->operands[0] : "list");
    if (!command)
        return STATUS_USAGE;

    bool is_run = command->function == command_run;
    int status = named ? options_parse(options, (int)options->n_operands, options->operands, is_run)
                       : STATUS_OK;
    if (status == STATUS_OK && GIVEN(options, VERSION)) {
        puts("procctl " PACKAGE_VERSION);
        return STATUS_OK;
    }
    if (status == STATUS_OK && GIVEN(options, HELP)) {
        named ? print_command_help(command) : print_overview();
        return STATUS_OK;
    }
    if (status != STATUS_OK || command_check(command, options) != STATUS_OK) {
        explain("See 'procctl help %s'.", command->name);
        return is_run ? STATUS_RUN_FAILED : STATUS_USAGE;
    }

    if (!is_run)
        trim_job_names(options);
    output_choose_color(options->color);
    connection_init(connection, options->socket, options->timeout_ms);
    return command->function(connection, options);
}

/* Otherwise the daemon's socket could become stderr. A command that is run finds them closed. */
static void hold_standard_descriptors(void)
{
    int fd;

    while ((fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

int main(int argc, char **argv)
{
    struct connection connection = {0};
    struct options options;

    hold_standard_descriptors();
    setlocale(LC_CTYPE, "");
    options_init(&options);
    int status = dispatch(&connection, &options, argc, argv);
    connection_deinit(&connection);
    options_deinit(&options);

    errno = 0;
    if (fflush(stdout) != 0 || ferror(stdout))
        return FAIL(STATUS_FAILED, "cannot write the output: %s", strerror(errno ? errno : EIO));
    return status;
}
