/* Parses options, and says what is wrong with them. */
#include "options.h"

#include <errno.h>
#include <getopt.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "connection.h"
#include "job-columns.h"
#include "json.h"
#include "parse.h"
#include "procd/base/value.h"
#include "suggestion.h"
#include "text.h"
#include "util.h"

#define DEFAULT_WAIT_USEC (30 * USEC_PER_SEC)
#define LEAST_BARE_BYTES (16 << 20)
#define LEAST_INTERVAL_USEC (100 * USEC_PER_MSEC)
/* getopt_long() returns this plus the id for a long option, clear of every letter. */
#define LONG_OPTION 0x100
#define HELP_INDENT 26

#define A_TIME "a time, such as 5, 0.5, 200ms or 2m"

struct option_spec {
    const char *name;
    char letter;
    const char *help;
    const char *argument; /* if it begins with '[', it may be left out */
    const char *expected; /* for the complaint about a bad argument */
};

/* clang-format off */
static const struct option_spec specs[OPTION_COUNT] = {
    [OPTION_OUTPUT] = {"output", 'o', "columns to show: a list, +list to add, or all",
                       .argument = "COLUMNS"},
    [OPTION_OUTPUT_FILE] = {"output", 'o', "write to FILE", .argument = "FILE"},
    [OPTION_SORT] = {"sort", 0, "sort by a column; amounts come largest first",
                     .argument = "COLUMN"},
    [OPTION_REVERSE] = {"reverse", 'r', .help = "reverse the order"},
    [OPTION_NO_HEADINGS] = {"no-headings", 'H', .help = "print no line of headings"},
    [OPTION_RAW] = {"raw", 0, .help = "bytes and microseconds, one space between values"},
    [OPTION_FAMILIES] = {"families", 'f', .help = "leave out the processes"},
    [OPTION_LAST] = {"last", 'n', "only the N that finished last",
                     "N", "a whole number above 0"},
    [OPTION_USER] = {"user", 'u', "only the jobs of this user", "USER", "a name or a uid"},
    [OPTION_SINCE] = {"since", 0, "only those that finished since: 2h, today, a date",
                      "WHEN", "a time with its unit, today, yesterday, or a date like 2026-12-24T18:30"},
    [OPTION_FAILED] = {"failed", 0, .help = "only those that did not exit with status 0"},
    [OPTION_FLAG] = {"flag", 0, "only the jobs that have one of these flags, or any",
                     "FLAGS", "some of idle, over, over-cpu, over-memory, forking, blocked, suspended and any"},
    [OPTION_BY] = {"by", 0, "give totals for each user", "user", "the word user"},
    [OPTION_DETAIL] = {"detail", 0, "totals, jobs, or families (the default)",
                       "LEVEL", "totals, jobs or families"},
    [OPTION_INTERVAL] = {"interval", 'd', "time between updates (default 1s)",
                         "TIME", "a time of at least 0.1 seconds, such as 2 or 500ms"},
    [OPTION_PROCESSES] = {"processes", 'p', .help = "also print each fork and exit"},
    [OPTION_WAIT] = {"wait", 'w', "wait until no process is left (default: up to 30s)",
                     "[=TIME]", A_TIME},
    [OPTION_ORPHANED] = {"orphaned", 0, .help = "the families that an earlier HTCondor master left"},
    [OPTION_ROOT] = {"root", 0, .help = "signal the root process alone"},
    [OPTION_NAME] = {"name", 0, "the family's name (default: the command's)",
                     "NAME", "text in UTF-8 that is not empty"},
    [OPTION_LABEL] = {"label", 'l', "give the family a label; may be repeated",
                      "KEY=VALUE", "KEY=VALUE in UTF-8, and each KEY once"},
    [OPTION_MEMORY] = {"memory", 'm', "limit memory: 512M, 2G, 1.5GiB, or none",
                       "SIZE", "a size above 0 with its unit, such as 512M, 2G or 1.5GiB, or none"},
    [OPTION_CPUS] = {"cpus", 'c', "limit CPU to N cores: 0.5, 2, 150%, or none",
                     "N", "at least 0.001 cores, such as 2, 1.5 or 50%, or none"},
    [OPTION_PIDS] = {"pids", 0, "limit processes and threads to N, or none",
                     "N", "a whole number above 0, or none"},
    [OPTION_CGROUP] = {"cgroup", 0, .help = "fail unless the family gets a cgroup"},
    [OPTION_NO_CGROUP] = {"no-cgroup", 0, .help = "track the family without a cgroup"},
    [OPTION_WATCHER] = {"watcher", 0, "unregister the family when this process dies",
                        "PID", "a pid"},
    [OPTION_KILL_WITH_WATCHER] = {"kill-with-watcher", 0, .help = "and kill it then"},
    [OPTION_TIME_LIMIT] = {"time-limit", 0, "end the command after this, and exit with 124",
                           "TIME", A_TIME},
    [OPTION_REPORT] = {"report", 0, "write the outcome and usage to FILE as JSON",
                       .argument = "FILE"},
    [OPTION_SERIES] = {"series", 0, "write its usage over time to FILE as CSV", .argument = "FILE"},
    [OPTION_PLOT] = {"plot", 0, "draw that into FILE as SVG", .argument = "FILE"},
    [OPTION_QUIET] = {"quiet", 'q', .help = "print no summary"},
    [OPTION_STOP] = {"stop", 0, .help = "end the observer"},
    [OPTION_BACK] = {"back", 0, .help = "go back to condor_procd, once the jobs have ended"},
    [OPTION_DRY_RUN] = {"dry-run", 0, .help = "check, say what would change, and change nothing"},
    [OPTION_SOCKET] = {"socket", 's', "the daemon's socket (default: search for it)",
                       "PATH", "a path"},
    [OPTION_TIMEOUT] = {"timeout", 't', "give up on a silent daemon after this (default 5s)",
                        "TIME", A_TIME},
    [OPTION_JSON] = {"json", 'j', .help = "print JSON"},
    [OPTION_COLOR] = {"color", 0, "auto (the default), always or never",
                      "WHEN", "auto, always or never"},
    [OPTION_HELP] = {"help", 'h', .help = "show help"},
    [OPTION_VERSION] = {"version", 'V', .help = "show procctl's version"},
};
/* clang-format on */

void options_init(struct options *options)
{
    *options = (struct options){
        .timeout_ms = DEFAULT_TIMEOUT_MS,
        .uid = -1,
        .interval_usec = USEC_PER_SEC,
        .wait_usec = DEFAULT_WAIT_USEC,
        .limits.size = sizeof(options->limits),
    };
}

void options_deinit(struct options *options)
{
    for (size_t i = 0; i < options->n_labels; i++)
        free((char *)options->labels[i].key);
    free(options->labels);
}

static bool is_utf8(const char *text)
{
    json_auto_t *string = json_string(text);

    return string != NULL;
}

static int take_label(struct options *options, const char *text)
{
    size_t length = strcspn(text, "=");

    if (length == 0 || text[length] != '=' || !is_utf8(text))
        return -EINVAL;
    for (size_t i = 0; i < options->n_labels; i++)
        if (strncmp(options->labels[i].key, text, length) == 0 && !options->labels[i].key[length])
            return -EINVAL;

    char *key = must(strdup(text));
    key[length] = '\0';
    options->labels =
        must(reallocarray(options->labels, options->n_labels + 1, sizeof(*options->labels)));
    options->labels[options->n_labels++] = (procd_label){key, key + length + 1};
    return 0;
}

static int take_color(struct options *options, const char *text)
{
    static const char *const words[] = {
        [COLOR_AUTO] = "auto", [COLOR_ALWAYS] = "always", [COLOR_NEVER] = "never"};

    for (size_t i = 0; i < ARRAY_LENGTH(words); i++) {
        if (parse_is_word(text, words[i])) {
            options->color = (enum color_choice)i;
            return 0;
        }
    }
    return -EINVAL;
}

static int take_timeout(struct options *options, const char *text)
{
    int64_t usec;

    if (parse_duration(text, &usec) < 0 || usec / USEC_PER_MSEC >= INT_MAX)
        return -EINVAL;
    options->timeout_ms = (int)((usec + USEC_PER_MSEC - 1) / USEC_PER_MSEC);
    return 0;
}

/* To HTCondor a bare 4096 is MiB, and as bytes it would kill the job. */
static int take_memory(const char *text, int64_t *ret)
{
    int r = parse_size(text, ret);

    return r == 0 && *ret < LEAST_BARE_BYTES && !text[strspn(text, "0123456789. \t")] ? -ERANGE : r;
}

static int take_limit(procd_limit_options *limits, enum option_id id, const char *text)
{
    bool lifted = parse_is_unlimited(text);

    if (id == OPTION_MEMORY) {
        limits->memory_bytes = PROCD_NO_LIMIT;
        return lifted ? 0 : take_memory(text, &limits->memory_bytes);
    }
    if (id == OPTION_CPUS) {
        limits->cpus = PROCD_NO_LIMIT;
        return lifted ? 0 : parse_cpus(text, &limits->cpus);
    }
    limits->pids = PROCD_NO_LIMIT;
    return lifted ? 0 : parse_count(text, INT_MAX, &limits->pids);
}

static int take_argument(struct options *options, enum option_id id, const char *text)
{
    switch (id) {
    case OPTION_OUTPUT:
        options->output = text;
        return 0;
    case OPTION_SORT:
        options->sort = text;
        return 0;
    case OPTION_REPORT:
        options->report = text;
        return 0;
    case OPTION_SERIES:
        options->series = text;
        return 0;
    case OPTION_PLOT:
        options->plot = text;
        return 0;
    case OPTION_USER:
        options->user = text;
        if (value_parse_count(text, &options->uid) < 0 || options->uid > UINT32_MAX)
            options->uid = -1;
        return *text && is_utf8(text) && strlen(text) <= MAX_NAME_BYTES ? 0 : -EINVAL;
    case OPTION_SINCE:
        return parse_moment(text, &options->since_usec);
    case OPTION_FLAG:
        options->flags |= job_flags_parse(text);
        return job_flags_parse(text) ? 0 : -EINVAL;
    case OPTION_BY:
        return parse_is_word(text, "user") ? 0 : -EINVAL;
    case OPTION_DETAIL:
        options->detail = parse_is_word(text, "totals") ? DETAIL_TOTALS
                          : parse_is_word(text, "jobs") ? DETAIL_JOBS
                                                        : DETAIL_FAMILIES;
        return options->detail || parse_is_word(text, "families") ? 0 : -EINVAL;
    case OPTION_SOCKET:
        options->socket = text;
        return *text ? 0 : -EINVAL;
    case OPTION_NAME:
        options->name = text;
        return *text && is_utf8(text) ? 0 : -EINVAL;
    case OPTION_LAST:
        return parse_count(text, INT_MAX, &options->last);
    case OPTION_WATCHER:
        return parse_count(text, INT_MAX, &options->watcher);
    case OPTION_WAIT: /* getopt leaves the '=' of -w=5 in the argument. */
        return parse_duration(text + (*text == '='), &options->wait_usec);
    case OPTION_TIME_LIMIT:
        return parse_duration(text, &options->time_limit_usec);
    case OPTION_INTERVAL:
        if (parse_duration(text, &options->interval_usec) < 0)
            return -EINVAL;
        return options->interval_usec < LEAST_INTERVAL_USEC ? -ERANGE : 0;
    case OPTION_LABEL:
        return take_label(options, text);
    case OPTION_COLOR:
        return take_color(options, text);
    case OPTION_TIMEOUT:
        return take_timeout(options, text);
    default:
        return take_limit(&options->limits, id, text);
    }
}

static int spec_has_argument(const struct option_spec *spec)
{
    if (!spec->argument)
        return no_argument;
    return spec->argument[0] == '[' ? optional_argument : required_argument;
}

/* The id for what getopt_long() returned, or -1. */
static int spec_find(int code)
{
    if (code >= LONG_OPTION)
        return code - LONG_OPTION;
    for (int id = 0; code != 0 && id < OPTION_COUNT; id++)
        if (specs[id].letter == code)
            return id;
    return -1;
}

static int complain_of_long_option(const char *word)
{
    AUTO_FREE char *name = must(strndup(word + 2, strcspn(word + 2, "=")));
    struct suggestion suggestion = {.typed = name};
    for (int id = 0; id < OPTION_COUNT; id++)
        suggestion_consider(&suggestion, specs[id].name);
    complain("there is no option --%s", name);
    if (suggestion.word)
        explain("Did you mean --%s?", suggestion.word);
    return STATUS_USAGE;
}

static int complain_of_option(const char *word)
{
    int id = spec_find(optopt);

    if (id >= 0 && specs[id].argument)
        return FAIL(STATUS_USAGE, "--%s needs a value: %s", specs[id].name,
                    specs[id].expected ? specs[id].expected : specs[id].argument);
    if (id >= 0)
        return FAIL(STATUS_USAGE, "--%s takes no value", specs[id].name);
    if (optopt != 0)
        return FAIL(STATUS_USAGE, "there is no option -%c", optopt);
    return complain_of_long_option(word);
}

int options_parse(struct options *options, int argc, char **argv, bool in_order)
{
    struct option longs[OPTION_COUNT + 1] = {{0}};
    char letters[3 * OPTION_COUNT + 2];
    char *end = stpcpy(letters, in_order ? "+" : "");
    int code;

    for (int id = 0; id < OPTION_COUNT; id++) {
        int has_argument = spec_has_argument(&specs[id]);

        /* Of the two that are called --output, getopt takes the first. */
        longs[id] = (struct option){specs[id].name, has_argument, NULL, LONG_OPTION + id};
        if (specs[id].letter) /* no_argument, required_argument, optional_argument: 0, 1, 2 */
            end += sprintf(end, "%c%.*s", specs[id].letter, has_argument, "::");
    }

    opterr = optind = 0;
    while ((code = getopt_long(argc, argv, letters, longs, NULL)) != -1) {
        int id = spec_find(code);

        if (id < 0)
            return complain_of_option(argv[optind - 1]);
        /* A script that abbreviates would break when an option is added. */
        const char *word = argv[optind - 1 - (optarg == argv[optind - 1])];
        if (code >= LONG_OPTION && strcspn(word + 2, "=") < strlen(specs[id].name))
            return complain_of_long_option(word);
        if (id == OPTION_USER && GIVEN(options, USER))
            return FAIL(STATUS_USAGE, "--user can be given only once");
        options->given |= (option_set)1 << id;
        if (specs[id].argument && optarg && take_argument(options, (enum option_id)id, optarg) < 0)
            return FAIL(STATUS_USAGE, "--%s needs %s; not '%s'", specs[id].name, specs[id].expected,
                        optarg);
    }
    if (GIVEN(options, NO_CGROUP) && (options->given & (OPTION(CGROUP) | OPTIONS_LIMITS)))
        return FAIL(STATUS_USAGE, "--no-cgroup contradicts --%s, which needs a cgroup",
                    options_first_name(options->given & (OPTION(CGROUP) | OPTIONS_LIMITS)));
    options->operands = argv + optind;
    options->n_operands = (size_t)(argc - optind);
    return STATUS_OK;
}

const char *options_output_file(const struct options *options)
{
    return options->output && strcmp(options->output, "-") != 0 ? options->output : NULL;
}

const char *options_first_name(option_set set)
{
    return specs[__builtin_ctzll(set)].name;
}

void options_print_help(option_set set, FILE *stream)
{
    for (int id = 0; id < OPTION_COUNT; id++) {
        const struct option_spec *spec = &specs[id];

        if (!(set >> id & 1))
            continue;
        int used =
            spec->letter ? fprintf(stream, "  -%c, ", spec->letter) : fprintf(stream, "      ");
        used += fprintf(stream, "--%s%s%s", spec->name,
                        spec_has_argument(spec) == required_argument ? " " : "",
                        spec->argument ? spec->argument : "");
        fprintf(stream, "%*s%s\n", HELP_INDENT - used, "", spec->help);
    }
}

procd_register_options options_for_register(const struct options *options)
{
    const procd_limit_options *limits = &options->limits;
    bool limited = limits->memory_bytes > 0 || limits->cpus > 0 || limits->pids > 0;

    return (procd_register_options){
        .size = sizeof(procd_register_options),
        .name = options->name,
        .labels = options->labels,
        .n_labels = options->n_labels,
        .limits = limited ? limits : NULL,
        .watcher_pid = (pid_t)options->watcher,
        .flags = (GIVEN(options, KILL_WITH_WATCHER) ? PROCD_REGISTER_KILL_ON_WATCHER_DEATH : 0) |
                 (GIVEN(options, CGROUP) ? PROCD_REGISTER_NEED_CGROUP : 0) |
                 (GIVEN(options, NO_CGROUP) ? PROCD_REGISTER_NO_CGROUP : 0),
    };
}
