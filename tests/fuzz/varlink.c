/* Varlink calls: their framing, their JSON, and the checking of their parameters. */
#include "fuzz.h"

#include "procd/frontend/varlink/message.h"

/* An error names the parameter, so whatever a caller sends must come back as valid JSON. */
static void check_parameters(json_t *parameters)
{
    const char *name = message_check(parameters, "id:i name:?s labels:?o markers:?a cpus:?f on:?b");
    Buffer reply = {0};

    if (!name) {
        REQUIRE(json_is_integer(json_object_get(parameters, "id")));
        return;
    }
    message_append_reply(&reply, "a.B", json_pack("{ss}", "parameter", name), false);
    REQUIRE(strlen(reply.data) + 1 == reply.size);

    json_t *parsed = json_loads(reply.data, 0, NULL);
    REQUIRE(json_object_size(json_object_get(parsed, "parameters")) == 1);
    json_decref(parsed);
    buffer_deinit(&reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    json_error_t reason;
    Message message;
    int used;

    while ((used = message_parse(bytes, size, &message, &reason)) > 0) {
        REQUIRE((size_t)used <= size && message.method);
        check_parameters(message.parameters);
        message_deinit(&message);
        /* Until its last byte has come, a call is waited for. */
        REQUIRE(message_parse(bytes, (size_t)used - 1, &message, &reason) == 0);
        bytes += used;
        size -= (size_t)used;
    }
    REQUIRE(used < 0 || size == 0 || !memchr(bytes, 0, size));
    return 0;
}
