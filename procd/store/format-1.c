/* What format 1 has in place of orders, and of a cgroup's name and baseline. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/model/orders.h"
#include "procd/store/record.h"

/* It has the time and the sender of one kill and of one suspension. */
uid_t format_1_read_order(Codec *codec, int signal, Buffer *orders)
{
    SignalOrder order = {signal, .given_at = codec_figure(codec, 0), .delivered = true};

    order.sender = (uid_t)codec_figure(codec, 0);
    if (order.given_at)
        BUFFER_PUSH(orders, order);
    return order.sender;
}

static int64_t value_of(const char *text, const char *key)
{
    CLEANUP(freep) char *start = xasprintf("\n%s ", key);
    const char *line = strstr(text, start);

    return line ? MIN(MAX(strtoll(line + strlen(start), NULL, 10), 0), FIGURE_MAX) : 0;
}

/* The name on a line, "key number" lines, an empty line, and a line for each top. */
void format_1_read_location(char *text, FamilyCgroup *cgroup, char *tops[MAX_HIERARCHIES])
{
    char *lines = text ? strstr(text, "\n\n") : NULL;

    if (!lines)
        return;
    *lines++ = '\0';
    cgroup->name = xasprintf("%.*s", (int)strcspn(text, "\n"), text);
    cgroup->named = value_of(text, "named");
    cgroup->state = value_of(text, "placed") ? CGROUP_ACTIVE : CGROUP_INACTIVE;
    cgroup->oom_kills_seen = value_of(text, "oom_kills");
    cgroup->ceiling = (Limits){value_of(text, "memory_ceiling"), value_of(text, "cpu_ceiling"),
                               value_of(text, "pids_ceiling")};
    cgroup_offsets(cgroup)->before.cpu_user = value_of(text, "user_before");
    cgroup_offsets(cgroup)->before.cpu_system = value_of(text, "system_before");
    cgroup_offsets(cgroup)->baseline.cpu_user = value_of(text, "base_user");
    cgroup_offsets(cgroup)->baseline.cpu_system = value_of(text, "base_system");
    cgroup_offsets(cgroup)->baseline.io_read_bytes = value_of(text, "base_read_bytes");
    cgroup_offsets(cgroup)->baseline.io_write_bytes = value_of(text, "base_write_bytes");
    cgroup_offsets(cgroup)->baseline.io_reads = value_of(text, "base_reads");
    cgroup_offsets(cgroup)->baseline.io_writes = value_of(text, "base_writes");
    cgroup_offsets(cgroup)->baseline.io_wait = value_of(text, "base_io_wait");
    cgroup_offsets(cgroup)->baseline.throttled = value_of(text, "base_throttled");
    cgroup_offsets(cgroup)->baseline.cpu_pressure = value_of(text, "base_cpu_pressure");
    cgroup_offsets(cgroup)->baseline.memory_pressure = value_of(text, "base_memory_pressure");
    cgroup_offsets(cgroup)->baseline.io_pressure = value_of(text, "base_io_pressure");
    cgroup_offsets(cgroup)->baseline.kernel_peak = value_of(text, "base_peak");

    const char *top;
    for (size_t i = 0; i < MAX_HIERARCHIES && (top = strtok_r(i ? NULL : lines, "\n", &lines)); i++)
        string_set(&tops[i], top);
}
