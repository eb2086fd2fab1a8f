/* Finds a call's method, and checks its parameters and the caller's rights. */
#include <stdlib.h>
#include <string.h>

#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/peer.h"
#include "procd/frontend/varlink/render.h"

static const char DESCRIPTION[] = {
#include "procd/frontend/varlink/io.procd.Tracker.inc"
    '\0'};

static const char SERVICE_DESCRIPTION[] =
    "# Tells what a Varlink service offers.\n"
    "interface " SERVICE_INTERFACE "\n\n"
    "method GetInfo() -> (vendor: string, product: string, version: string, url: string, "
    "interfaces: []string)\n\n"
    "method GetInterfaceDescription(interface: string) -> (description: string)\n\n"
    "error InterfaceNotFound (interface: string)\n\n"
    "error MethodNotFound (method: string)\n\n"
    "error MethodNotImplemented (method: string)\n\n"
    "error InvalidParameter (parameter: string)\n\n"
    "error PermissionDenied ()\n\n"
    "error ExpectedMore ()\n";

/* What an unprivileged caller needs, beyond being able to see the family. */
typedef enum {
    RIGHT_LOOK,
    /* A standalone daemon. */
    RIGHT_ACT,
    /* That, and to have registered the family. */
    RIGHT_MANAGE,
} Right;

static void method_ping(Call *call, UNUSED Family *family)
{
    call_reply(call, NULL);
}

static void method_get_info(Call *call, UNUSED Family *family)
{
    call_reply(call, json_pack("{sssssssss[ss]}", "vendor", "The procd developers", "product",
                               PACKAGE_NAME, "version", PACKAGE_VERSION, "url", "man:procd(8)",
                               "interfaces", SERVICE_INTERFACE, INTERFACE));
}

static void fail_interface(Call *call, const char *name, size_t length)
{
    call_fail(call, SERVICE_INTERFACE ".InterfaceNotFound",
              json_pack("{ss%}", "interface", name, length));
}

static void method_get_description(Call *call, UNUSED Family *family)
{
    const char *name = json_string_value(call_parameter(call, "interface"));

    if (strcmp(name, INTERFACE) == 0)
        call_reply(call, json_pack("{ss}", "description", DESCRIPTION));
    else if (strcmp(name, SERVICE_INTERFACE) == 0)
        call_reply(call, json_pack("{ss}", "description", SERVICE_DESCRIPTION));
    else
        fail_interface(call, name, strlen(name));
}

static const struct MethodEntry {
    const char *name;
    Method *run;
    Right right;
    const char *signature;
} METHODS[] = {
    {INTERFACE ".Ping", method_ping, RIGHT_LOOK, ""},
    {INTERFACE ".GetUsage", method_get_usage, RIGHT_LOOK, "id:i"},
    {INTERFACE ".Which", method_which, RIGHT_LOOK, "pid:i"},
    {INTERFACE ".Register", method_register, RIGHT_ACT,
     "pid:i name:?s labels:?o watcher_pid:?i kill_on_watcher_death:?b limits:?o cgroup:?b "
     "deadline_usec:?i"},
    {INTERFACE ".TrackEnvironment", method_track_environment, RIGHT_MANAGE, "id:i markers:a"},
    {INTERFACE ".TrackLogin", method_track_login, RIGHT_MANAGE, "id:i login:s"},
    {INTERFACE ".TrackGroup", method_track_group, RIGHT_MANAGE, "id:i gid:?i"},
    {INTERFACE ".SetLimits", method_set_limits, RIGHT_MANAGE, "id:i limits:o"},
    {INTERFACE ".Lookup", method_lookup, RIGHT_LOOK, "root_pid:?i name:?s"},
    {INTERFACE ".Get", method_get, RIGHT_LOOK, "id:i"},
    {INTERFACE ".List", method_list, RIGHT_LOOK, "id:?i"},
    {INTERFACE ".ListUsage", method_list_usage, RIGHT_LOOK, ""},
    {INTERFACE ".ListProcesses", method_list_processes, RIGHT_LOOK, "id:?i commands:?b"},
    {INTERFACE ".ListJobs", method_list_jobs, RIGHT_LOOK, ""},
    {INTERFACE ".Signal", method_signal, RIGHT_ACT, "id:i signal:i root_only:?b"},
    {INTERFACE ".Suspend", method_suspend, RIGHT_ACT, "id:i"},
    {INTERFACE ".Continue", method_continue, RIGHT_ACT, "id:i"},
    {INTERFACE ".Kill", method_kill, RIGHT_ACT, "id:i"},
    {INTERFACE ".Unregister", method_unregister, RIGHT_MANAGE, "id:i"},
    {INTERFACE ".History", method_history, RIGHT_LOOK,
     "limit:?i family_id:?i family_pid:?i name:?s cluster:?i owner:?s uid:?i since_usec:?i "
     "failed:?b daemons:?b series:?b"},
    {INTERFACE ".GetStatus", method_get_status, RIGHT_LOOK, ""},
    {INTERFACE ".Upgrade", method_upgrade, RIGHT_ACT, ""},
    {INTERFACE ".Watch", method_watch, RIGHT_LOOK, "id:?i processes:?b"},
    {SERVICE_INTERFACE ".GetInfo", method_get_info, RIGHT_LOOK, ""},
    {SERVICE_INTERFACE ".GetInterfaceDescription", method_get_description, RIGHT_LOOK,
     "interface:s"},
};

static void fail_method(Call *call)
{
    const char *method = call->message.method, *dot = strrchr(method, '.');
    size_t length = dot ? (size_t)(dot - method) : strlen(method);
    CLEANUP(freep) char *interface = xasprintf("%.*s", (int)length, method);

    if (strcmp(interface, INTERFACE) == 0 || strcmp(interface, SERVICE_INTERFACE) == 0)
        call_fail(call, SERVICE_INTERFACE ".MethodNotFound", json_pack("{ss}", "method", method));
    else
        fail_interface(call, method, length);
}

/* Register's watcher_pid never comes without its pid. */
static const char *check_pids(const Call *call)
{
    Connection *connection = call->connection;

    if ((!call_parameter(call, "pid") && !call_parameter(call, "root_pid")) ||
        (connection->sender && connection->sender == connection->checked_sender))
        return NULL;

    const char *refusal = peer_check_pid_namespace(connection->sender);
    connection->checked_sender = refusal ? 0 : connection->sender;
    return refusal;
}

static const char *why_not_permitted(const Call *call, Right right, const Family *family)
{
    if (call->service->settings->observed_master && right != RIGHT_LOOK)
        return "this procd only observes; condor_procd controls the jobs";
    if (call->caller == 0 || right == RIGHT_LOOK)
        return NULL;
    if (call->service->settings->address)
        return "under HTCondor, users may only look";
    if (right == RIGHT_MANAGE && family && family->registrant != call->caller)
        return "somebody else registered this family";
    return NULL;
}

static void run_method(Call *call, const struct MethodEntry *method)
{
    const char *bad = call->message.upgrade
                          ? "upgrade"
                          : message_check(call->message.parameters, method->signature);
    Family *family = NULL;

    if (bad) {
        call_fail_parameter(call, bad);
        return;
    }
    if (call_parameter(call, "id")) {
        call->family_id = json_integer_value(call_parameter(call, "id"));
        family = call_family(call);
        if (!family)
            return;
    }
    call->service->caller = (Caller){call->connection->sender, .uid = call->connection->uid};
    const char *refusal = why_not_permitted(call, method->right, family);
    if (refusal || (refusal = check_pids(call)))
        call_fail_reason(call, INTERFACE ".NotPermitted", refusal);
    else
        method->run(call, family);
}

void call_dispatch(Call *call)
{
    for (size_t i = 0; i < ARRAY_SIZE(METHODS); i++) {
        if (strcmp(call->message.method, METHODS[i].name) == 0) {
            run_method(call, &METHODS[i]);
            return;
        }
    }
    fail_method(call);
}
