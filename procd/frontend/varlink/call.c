/* What all methods need: their parameters, their family, and the ways to end a call. */
#include <errno.h>
#include <string.h>

#include "procd/frontend/varlink/connection.h"
#include "procd/frontend/varlink/render.h"

void call_reply(Call *call, json_t *parameters)
{
    call_fail(call, NULL, parameters);
}

static void on_committed(void *data, UNUSED int error, UNUSED const char *reason)
{
    Call *call = data;

    call_reply(call, json_incref(call->result));
}

void call_acknowledge(Call *call, json_t *parameters)
{
    call->result = parameters;
    service_commit(call->service, on_committed, call);
}

void call_fail_parameter(Call *call, const char *name)
{
    call_fail(call, SERVICE_INTERFACE ".InvalidParameter", json_pack("{ss}", "parameter", name));
}

void call_fail_limit(Call *call, const char *limit, int64_t maximum)
{
    call_fail(call, INTERFACE ".LimitExceeded", render_limit(limit, maximum));
}

void call_fail_reason(Call *call, const char *error, const char *reason)
{
    call_fail(call, error, json_pack("{so}", "reason", render_text(reason)));
}

Family *call_family(Call *call)
{
    Family *family = family_find(&call->service->tracker, call->family_id);

    if (family && call_may_see(call, family))
        return family;
    call_fail(call, INTERFACE ".NoSuchFamily", NULL);
    return NULL;
}

static json_t *one_number(const char *key, int64_t number)
{
    return json_pack("{sI}", key, (json_int_t)number);
}

void call_complete(void *data, int error, const char *reason)
{
    Call *call = data;

    switch (-error) {
    case 0:
        call_acknowledge(call, NULL);
        break;
    case ESRCH:
        call_fail(call, INTERFACE ".NoSuchProcess",
                  one_number("pid", call->registration.missing_pid));
        break;
    case EEXIST:
        call_fail(call, INTERFACE ".AlreadyRegistered",
                  one_number("id", call->registration.family_id));
        break;
    case EPERM:
        call_fail_reason(call, INTERFACE ".NotPermitted",
                         reason ? reason : "that process or account is not the caller's to track");
        break;
    case EDQUOT:
        call_fail_limit(call, "families_per_user", call->service->settings->families_per_user);
        break;
    case ENOSPC:
        call_fail_limit(call, "families", MAX_FAMILIES);
        break;
    case ELOOP:
        call_fail_limit(call, "family_depth", MAX_FAMILY_DEPTH);
        break;
    case E2BIG:
        call_fail_limit(call, "rules", MAX_RULES);
        break;
    case EADDRNOTAVAIL:
        call_fail(call, INTERFACE ".NoGroupAvailable", NULL);
        break;
    case ENODATA:
        call_fail(call, INTERFACE ".NoSuchLogin",
                  json_pack("{sO}", "login", call_parameter(call, "login")));
        break;
    case ENOENT:
        call_fail(call, INTERFACE ".NoSuchFamily", NULL);
        break;
    default:
        call_fail_reason(call, INTERFACE ".CannotEnforce", reason ? reason : strerror(-error));
    }
}
