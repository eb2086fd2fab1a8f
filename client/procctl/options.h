/* The command line. One table describes each option for the parser and for the help. */
#pragma once

#include <procd/procd.h>
#include <stdio.h>

#include "output.h"

enum option_id {
    OPTION_OUTPUT,
    OPTION_OUTPUT_FILE, /* for the commands whose --output is a file */
    OPTION_SORT,
    OPTION_REVERSE,
    OPTION_NO_HEADINGS,
    OPTION_RAW,
    OPTION_FAMILIES,
    OPTION_LAST,
    OPTION_USER,
    OPTION_SINCE,
    OPTION_FAILED,
    OPTION_FLAG,
    OPTION_BY,
    OPTION_DETAIL,
    OPTION_INTERVAL,
    OPTION_PROCESSES,
    OPTION_WAIT,
    OPTION_ORPHANED,
    OPTION_ROOT,
    OPTION_NAME,
    OPTION_LABEL,
    OPTION_MEMORY,
    OPTION_CPUS,
    OPTION_PIDS,
    OPTION_CGROUP,
    OPTION_NO_CGROUP,
    OPTION_WATCHER,
    OPTION_KILL_WITH_WATCHER,
    OPTION_TIME_LIMIT,
    OPTION_REPORT,
    OPTION_SERIES,
    OPTION_PLOT,
    OPTION_QUIET,
    OPTION_STOP,
    OPTION_BACK,
    OPTION_DRY_RUN,
    /* Every command takes these. */
    OPTION_SOCKET,
    OPTION_TIMEOUT,
    OPTION_JSON,
    OPTION_COLOR,
    OPTION_HELP,
    OPTION_VERSION,
    OPTION_COUNT
};

typedef uint64_t option_set;

#define OPTION(name) ((option_set)1 << OPTION_##name)
#define OPTIONS_GLOBAL (OPTION(COUNT) - OPTION(SOCKET))
#define OPTIONS_LIMITS (OPTION(MEMORY) | OPTION(CPUS) | OPTION(PIDS))

enum detail {
    DETAIL_FAMILIES,
    DETAIL_JOBS,
    DETAIL_TOTALS,
};

struct options {
    option_set given;
    const char *socket;
    int timeout_ms;
    enum color_choice color;
    const char *output;
    const char *sort;
    int64_t last;
    const char *user;
    int64_t uid; /* if the user is a number; else -1 */
    int64_t since_usec;
    unsigned flags;
    enum detail detail;
    int64_t interval_usec;
    int64_t wait_usec;
    int64_t time_limit_usec;
    const char *name;
    procd_label *labels; /* each key is an allocation that also holds the value */
    size_t n_labels;
    procd_limit_options limits;
    int64_t watcher;
    const char *report, *series, *plot;
    char **operands;
    size_t n_operands;
};

#define GIVEN(options, name) (((options)->given >> OPTION_##name & 1) != 0)

void options_init(struct options *options);
void options_deinit(struct options *options);

/*
 * Reads the words after argv[0], and leaves in operands those that are no options. In order, the
 * first of those ends the options. Returns an exit status, having complained.
 */
int options_parse(struct options *options, int argc, char **argv, bool in_order);

/* NULL for standard output. */
const char *options_output_file(const struct options *options);

/* The long name of the first option in a set that is not empty. */
const char *options_first_name(option_set set);

void options_print_help(option_set set, FILE *stream);

/* What --name, --label, the limits and the like ask for. It borrows from the options. */
procd_register_options options_for_register(const struct options *options);
