/* Gives each error, the daemon's or the library's, its code and a message for people. */
#include "client/reply.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define MESSAGE_BYTES_MAX 1024
#define IDS_SHOWN_MAX 8

struct error_kind {
    const char *name;
    int code;
    const char *summary;
};

static const struct error_kind library_errors[] = {
    [FAILURE_TIMEOUT] = {"io.procd.Client.Timeout", -ETIMEDOUT, "timed out"},
    [FAILURE_UNREACHABLE] = {"io.procd.Client.Unreachable", -ENOTCONN, "cannot connect to procd"},
    [FAILURE_DISCONNECTED] = {"io.procd.Client.Disconnected", -ECONNRESET,
                              "procd hung up before it answered"},
    [FAILURE_CANCELLED] = {"io.procd.Client.Cancelled", -ECANCELED, "the client was freed"},
    [FAILURE_BAD_REPLY] = {"io.procd.Client.BadReply", -EPROTO, "cannot read procd's reply"},
    [FAILURE_INVALID_ARGUMENT] = {"io.procd.Client.InvalidArgument", -EINVAL, "invalid argument"},
    [FAILURE_OUT_OF_MEMORY] = {"io.procd.Client.OutOfMemory", -ENOMEM, "out of memory"},
    [FAILURE_CANNOT_EXECUTE] = {"io.procd.Client.CannotExecute", -ENOEXEC,
                                "cannot run the program"},
};

static const struct error_kind daemon_errors[] = {
    {"io.procd.Tracker.NoSuchFamily", -ENOENT, "no such family"},
    {"io.procd.Tracker.NoSuchProcess", -ESRCH, "no such process"},
    {"io.procd.Tracker.NotTracked", -ENODATA, "the process is in no family"},
    {"io.procd.Tracker.AlreadyRegistered", -EEXIST, "the process is already the root of a family"},
    {"io.procd.Tracker.TooLate", -ETIMEDOUT, "procd read the request after its deadline"},
    {"io.procd.Tracker.AmbiguousName", -ENOTUNIQ, "several families have that name"},
    {"io.procd.Tracker.NoSuchLogin", -ENXIO, "no such account"},
    {"io.procd.Tracker.NoGroupAvailable", -EBUSY, "no tracking group is available"},
    {"io.procd.Tracker.NotPermitted", -EPERM, "not permitted"},
    {"io.procd.Tracker.CannotEnforce", -EOPNOTSUPP,
     "procd cannot provide the cgroup or enforce the limit"},
    {"io.procd.Tracker.LimitExceeded", -EDQUOT, "a limit of procd was exceeded"},
    {"io.procd.Tracker.BadMessage", -EBADMSG, "procd could not read the call"},
    {"org.varlink.service.InvalidParameter", -EINVAL, "invalid parameter"},
    {"org.varlink.service.PermissionDenied", -EPERM, "not permitted"},
    {"org.varlink.service.MethodNotFound", -ENOSYS, "procd does not know the request"},
    {"org.varlink.service.MethodNotImplemented", -ENOSYS, "procd does not serve the request"},
    {"org.varlink.service.InterfaceNotFound", -ENOSYS, "the server is not procd"},
};

struct message {
    char text[MESSAGE_BYTES_MAX];
    size_t length;
};

/* A part that does not fit is left out whole, so that no character is cut in two. */
__attribute__((format(printf, 2, 3))) static void message_append(struct message *message,
                                                                 const char *format, ...)
{
    size_t room = sizeof(message->text) - message->length;
    va_list arguments;

    va_start(arguments, format);
    int length = vsnprintf(message->text + message->length, room, format, arguments);
    va_end(arguments);
    if (length >= 0 && (size_t)length < room)
        message->length += (size_t)length;
    message->text[message->length] = '\0';
}

static void message_append_parameters(struct message *message, const procd_error *error)
{
    const char *texts[] = {error->reason, error->parameter, error->login, error->limit};

    for (size_t i = 0; i < sizeof(texts) / sizeof(*texts); i++)
        if (texts[i])
            message_append(message, ": %s", texts[i]);
    if (error->maximum != PROCD_UNKNOWN)
        message_append(message, " (at most %" PRId64 ")", error->maximum);
    if (error->pid != PROCD_UNKNOWN)
        message_append(message, " (pid %" PRId64 ")", error->pid);
    if (error->id != PROCD_UNKNOWN)
        message_append(message, " (id %" PRId64 ")", error->id);
    for (size_t i = 0; i < error->n_ids && i < IDS_SHOWN_MAX; i++)
        message_append(message, "%s%" PRId64, i == 0 ? ": ids " : ", ", error->ids[i]);
    if (error->n_ids > IDS_SHOWN_MAX)
        message_append(message, " and %zu more", error->n_ids - IDS_SHOWN_MAX);
}

static void reply_set_error(struct reply *reply, const struct error_kind *kind)
{
    procd_error *error = &reply->error;
    struct message message = {.length = 0};
    char scratch[128];

    message_append(&message, "%s", kind->summary);
    message_append_parameters(&message, error);
    if (error->cause != 0)
        message_append(&message, ": %s", strerror_r(error->cause, scratch, sizeof(scratch)));

    error->name = kind->name;
    error->code = kind->code;
    error->message = procd_reply_copy_string(reply, message.text);
    if (!error->message)
        error->message = kind->summary;
    reply->visible.error = error;
}

void procd_reply_fail(struct reply *reply, enum failure failure, int cause, const char *detail)
{
    reply->error.cause = cause;
    reply->error.reason = detail ? procd_reply_copy_string(reply, detail) : NULL;
    reply_set_error(reply, &library_errors[failure]);
}

void procd_reply_explain(struct reply *reply)
{
    const char *name = reply->error.name;
    struct error_kind kind = {name, -EREMOTEIO, name};

    for (size_t i = 0; i < sizeof(daemon_errors) / sizeof(*daemon_errors); i++)
        if (strcmp(daemon_errors[i].name, name) == 0)
            kind = daemon_errors[i];
    reply_set_error(reply, &kind);
}

static bool error_names_limit(const procd_error *error, const char *limit)
{
    return error && error->code == -EDQUOT && error->limit && strcmp(error->limit, limit) == 0;
}

bool procd_error_is_refusal(const procd_error *error)
{
    return error_names_limit(error, "connections") ||
           error_names_limit(error, "connections_per_user");
}

bool procd_error_ends_reading(const procd_error *error)
{
    return error_names_limit(error, "message_bytes") || error_names_limit(error, "nesting") ||
           (error && error->code == -EBADMSG);
}
