/* The commands that change a family: kill, signal, suspend, continue, limit and (un)register. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "commands.h"
#include "describe.h"
#include "family.h"
#include "listings.h"
#include "parse.h"
#include "text.h"

struct target {
    int64_t id;
    char *text; /* as the user knows it */
};

struct targets {
    struct target *list;
    size_t count;
};

static void targets_deinit(struct targets *targets)
{
    for (size_t i = 0; i < targets->count; i++)
        free(targets->list[i].text);
    free(targets->list);
}

static void targets_add(struct targets *targets, int64_t id, const char *text)
{
    targets->list[targets->count++] = (struct target){id, string_printf("%s", text)};
}

/* Every name is resolved before anything is done, so that a typing error changes nothing. */
static int targets_find(struct targets *targets, struct connection *connection,
                        const struct options *options)
{
    targets->list = array_new(options->n_operands, sizeof(*targets->list));
    for (size_t i = 0; i < options->n_operands; i++) {
        int64_t id;
        int status = family_find(connection, options->operands[i], &id);

        if (status != STATUS_OK)
            return status;
        targets_add(targets, id, options->operands[i]);
    }
    return STATUS_OK;
}

static int targets_find_orphaned(struct targets *targets, struct connection *connection)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    int status = connection_call(connection, procd_request_list(PROCD_ALL_FAMILIES), &reply);

    if (status != STATUS_OK)
        return status;
    targets->list = array_new(reply->n_families, sizeof(*targets->list));
    for (size_t i = 0; i < reply->n_families; i++)
        if (reply->families[i]->orphaned)
            targets_add(targets, reply->families[i]->id, reply->families[i]->name);
    return STATUS_OK;
}

static int act_fail(const struct connection *connection, const procd_reply *reply, const char *verb,
                    const char *object)
{
    AUTO_FREE char *context = string_printf("cannot %s %s", verb, object);

    return connection_fail(connection, reply->error, context);
}

static int act(struct connection *connection, procd_request *request, const char *verb,
               const char *object)
{
    AUTO_REPLY const procd_reply *reply = NULL;

    return connection_try(connection, request, &reply) < 0
               ? act_fail(connection, reply, verb, object)
               : STATUS_OK;
}

/* One refusal does not spare the other families; a daemon that is away ends the command. */
static bool may_go_on(int status)
{
    return status != STATUS_NO_DAEMON && status != STATUS_TIMEOUT;
}

static int act_on_each(struct connection *connection, const struct options *options,
                       procd_request *(*request)(int64_t), const char *verb)
{
    CLEANUP(targets_deinit) struct targets targets = {0};
    int status = targets_find(&targets, connection, options);

    if (status != STATUS_OK)
        return status;
    for (size_t i = 0; i < targets.count && may_go_on(status); i++) {
        int result = act(connection, request(targets.list[i].id), verb, targets.list[i].text);

        status = result != STATUS_OK ? result : status;
    }
    return status;
}

int command_suspend(struct connection *connection, const struct options *options)
{
    return act_on_each(connection, options, procd_request_suspend, "suspend");
}

int command_continue(struct connection *connection, const struct options *options)
{
    return act_on_each(connection, options, procd_request_continue, "continue");
}

/* Sets the id of a family that was not killed to 0. One that has ended meanwhile needs no kill. */
static int kill_each(struct connection *connection, struct targets *targets)
{
    int status = STATUS_OK;

    for (size_t i = 0; i < targets->count && may_go_on(status); i++) {
        AUTO_REPLY const procd_reply *reply = NULL;
        struct target *target = &targets->list[i];
        int r = connection_try(connection, procd_request_kill(target->id), &reply);

        if (r < 0)
            target->id = 0;
        if (r < 0 && r != -ENOENT)
            status = act_fail(connection, reply, "kill", target->text);
    }
    return status;
}

int command_kill(struct connection *connection, const struct options *options)
{
    CLEANUP(targets_deinit) struct targets targets = {0};

    if (GIVEN(options, ORPHANED) == (options->n_operands > 0))
        return FAIL(STATUS_USAGE, "kill needs either a FAMILY or --orphaned");

    int status = GIVEN(options, ORPHANED) ? targets_find_orphaned(&targets, connection)
                                          : targets_find(&targets, connection, options);
    if (status != STATUS_OK)
        return status;
    status = kill_each(connection, &targets);
    if (!GIVEN(options, WAIT) || !may_go_on(status))
        return status;
    if (connection_await_restarts(connection) != STATUS_OK)
        return STATUS_NO_DAEMON;

    int64_t deadline = monotonic_usec() + options->wait_usec;
    for (size_t i = 0; i < targets.count; i++) {
        int64_t id = targets.list[i].id;
        int result = id ? family_wait(connection, id, deadline) : STATUS_OK;

        status = result != STATUS_OK ? result : status;
    }
    return status;
}

int command_signal(struct connection *connection, const struct options *options)
{
    const char *family = options->operands[0], *signal = options->operands[1];
    int number;
    int64_t id;

    /* kill(1) has the signal first, so take that order too where only it makes sense. */
    if (parse_signal(signal, &number) < 0) {
        if (parse_signal(family, &number) < 0)
            return FAIL(STATUS_USAGE, "'%s' is not a signal; try TERM, SIGUSR1 or 15", signal);
        family = signal;
    }

    int status = family_find(connection, family, &id);
    if (status != STATUS_OK)
        return status;
    return act(connection,
               procd_request_signal(id, number, GIVEN(options, ROOT) ? PROCD_SIGNAL_ROOT_ONLY : 0),
               "signal", family);
}

static void print_line(const char *name, const char *text)
{
    AUTO_FREE char *line = string_printf("%s: %s", name, text);
    AUTO_FREE char *escaped = text_escape(line);

    puts(escaped);
}

int command_limit(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *reply = NULL;
    int64_t id;
    int status = family_find(connection, options->operands[0], &id);

    if (status == STATUS_OK && (options->given & OPTIONS_LIMITS))
        status = act(connection, procd_request_set_limits(id, &options->limits), "limit",
                     options->operands[0]);
    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_get(id), &reply);
    if (status != STATUS_OK)
        return status;

    struct row row = family_row(reply->family);
    AUTO_FREE char *limits = limits_describe(reply->family->limits);
    if (GIVEN(options, JSON))
        json_print(stdout, row_to_json(&row, NULL));
    else
        print_line(reply->family->name, limits);
    return STATUS_OK;
}

int command_register(struct connection *connection, const struct options *options)
{
    AUTO_REPLY const procd_reply *registered = NULL;
    AUTO_REPLY const procd_reply *reply = NULL;
    procd_register_options family = options_for_register(options);
    int64_t pid;
    int status = pid_parse(options->operands[0], &pid);

    if (GIVEN(options, KILL_WITH_WATCHER) && !GIVEN(options, WATCHER))
        return FAIL(STATUS_USAGE, "--kill-with-watcher needs --watcher");
    if (status != STATUS_OK || (status = connection_open(connection, false)) != STATUS_OK)
        return status;
    if (connection_try(connection, procd_request_register((pid_t)pid, &family), &registered) < 0)
        return act_fail(connection, registered, "register", options->operands[0]);

    if (!GIVEN(options, JSON)) {
        printf("Registered pid %" PRId64 " as id:%" PRId64 ", tracked by %s.\n", pid,
               registered->id, registered->tracking);
        return STATUS_OK;
    }

    /* A short-lived family may be gone already; it was registered all the same. */
    struct row row = {.listing = &family_listing};
    if (connection_try(connection, procd_request_get(registered->id), &reply) == 0)
        row = family_row(reply->family);
    json_t *object = row_to_json(&row, NULL);
    json_put(object, "id", json_integer(registered->id));
    json_put(object, "root_pid", json_integer(pid));
    json_put(object, "tracking", json_string(registered->tracking));
    json_put(object, "tracking_reason", json_from_bytes(registered->tracking_reason));
    json_print(stdout, object);
    return STATUS_OK;
}

/* Prints the last usage, or adds the family to the array if there is one. */
static int unregister(struct connection *connection, const struct target *target, json_t *array)
{
    AUTO_REPLY const procd_reply *before = NULL;
    AUTO_REPLY const procd_reply *last = NULL;

    if (connection_try(connection, procd_request_get(target->id), &before) < 0)
        return act_fail(connection, before, "unregister", target->text);
    if (connection_try(connection, procd_request_unregister(target->id), &last) < 0)
        return act_fail(connection, last, "unregister", target->text);

    struct row row = family_row(before->family);
    AUTO_FREE char *usage = usage_describe(last->usage);
    row.usage = last->usage;
    if (array)
        json_push(array, row_to_json(&row, NULL));
    else
        print_line(before->family->name, usage);
    return STATUS_OK;
}

int command_unregister(struct connection *connection, const struct options *options)
{
    CLEANUP(targets_deinit) struct targets targets = {0};
    int status = targets_find(&targets, connection, options);

    if (status != STATUS_OK)
        return status;

    json_t *array = GIVEN(options, JSON) ? must(json_array()) : NULL;
    for (size_t i = 0; i < targets.count && may_go_on(status); i++) {
        int result = unregister(connection, &targets.list[i], array);

        status = result != STATUS_OK ? result : status;
    }
    if (array)
        json_print(stdout, array);
    return status;
}
