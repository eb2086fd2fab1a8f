/* driver NAME=VALUE... MEASUREMENT...: fills one node and takes the measurements, in that order. */
#include "bench.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

static const struct measurement {
    const char *name;
    void (*run)(struct node *node);
} measurements[] = {
    {"tracking", measure_tracking}, {"cycle", measure_cycle},     {"usage", measure_usage},
    {"turnover", measure_turnover}, {"memory", measure_memory},   {"idle", measure_idle},
    {"forks", measure_forks},       {"big", measure_big},         {"native", measure_native},
    {"cgroup", measure_cgroup},     {"startup", measure_startup}, {"jobs", measure_jobs},
    {"glideins", measure_glideins},
};

static const struct measurement *measurement_find(const char *name)
{
    for (size_t i = 0; i < LENGTH(measurements); i++)
        if (strcmp(measurements[i].name, name) == 0)
            return &measurements[i];
    fail("unknown measurement: %s", name);
}

/* The value of an argument NAME=VALUE, or NULL if it has another name. */
static const char *argument_value(const char *argument, const char *name)
{
    size_t length = strlen(name);
    return strncmp(argument, name, length) == 0 && argument[length] == '=' ? argument + length + 1
                                                                           : NULL;
}

static const char *text_option(char **argv, const char *name)
{
    for (; *argv; argv++)
        if (argument_value(*argv, name))
            return argument_value(*argv, name);
    fail("%s=VALUE is missing", name);
}

static double number_option(char **argv, const char *name)
{
    char *end;
    double value = strtod(text_option(argv, name), &end);
    if (*end || !(value >= 0 && value <= 1e6))
        fail("%s must be a number from 0 to 1000000", name);
    return value;
}

static struct options options_parse(char **argv)
{
    struct options options = {
        .procd = text_option(argv, "procd"),
        .procctl = text_option(argv, "procctl"),
        .job_program = text_option(argv, "job_program"),
        .folder = text_option(argv, "folder"),
        .log = text_option(argv, "log"),
        .slots = (int)number_option(argv, "slots"),
        .slot_processes = (int)number_option(argv, "slot_processes"),
        .job_processes = (int)number_option(argv, "job_processes"),
        .starters = (int)number_option(argv, "starters"),
        .placed_families = (int)number_option(argv, "placed_families"),
        .big_processes = (int)number_option(argv, "big_processes"),
        .fork_rate = (int)number_option(argv, "fork_rate"),
        .glideins = (int)number_option(argv, "glideins"),
        .sandboxes = (int)number_option(argv, "sandboxes"),
        .seconds = number_option(argv, "seconds"),
    };
    for (; *argv && options.n_cgroups < (int)LENGTH(options.cgroups); argv++)
        if (argument_value(*argv, "cgroup"))
            options.cgroups[options.n_cgroups++] = argument_value(*argv, "cgroup");
    return options;
}

/* Filling the node takes a descriptor for each slot. */
static void descriptor_limit_raise(void)
{
    struct rlimit limit;
    must(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
    limit.rlim_cur = limit.rlim_max;
    must(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
}

int main(int argc, char **argv)
{
    support_init();
    struct options options = options_parse(argv + 1);
    alarm((unsigned)number_option(argv + 1, "time_limit"));
    /* The master leaves it ignored, and the stock daemon relies on that. */
    signal(SIGPIPE, SIG_IGN);
    descriptor_limit_raise();
    for (int i = 0; i < options.n_cgroups; i++)
        cgroup_enter(options.cgroups[i], getpid());

    struct node node;
    fputs(" fill", stderr);
    node_init(&node, &options);
    for (int i = 1; i < argc; i++) {
        if (strchr(argv[i], '='))
            continue;
        fprintf(stderr, " %s", argv[i]);
        measurement_find(argv[i])->run(&node);
    }
    node_deinit(&node);
    return EXIT_SUCCESS;
}
