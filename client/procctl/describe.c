/* Puts parts of replies into words. */
#include "describe.h"

#include <inttypes.h>
#include <string.h>

#include "format.h"
#include "listings.h"
#include "util.h"

char *oom_describe(const procd_oom *oom)
{
    const char *command = oom->command ? oom->command : "a process";
    AUTO_FREE char *victim =
        oom->pid > 0 ? string_printf("%s (pid %" PRId64 ")", command, oom->pid) : NULL;
    struct value amounts = {0};

    if (oom->limit_bytes >= 0)
        value_add_phrase(&amounts, "memory limit %s", format_size(oom->limit_bytes).text);
    if (oom->peak_bytes >= 0)
        value_add_phrase(&amounts, "peak %s", format_size(oom->peak_bytes).text);
    return string_printf("the kernel killed %s%s%s", victim ? victim : command,
                         amounts.known ? "; " : "", amounts.buffer);
}

char *exit_describe(int64_t code, int64_t signal)
{
    if (signal > 0)
        return string_printf("was killed by %s", format_signal((int)signal).text);
    if (code >= 0)
        return string_printf("exited with status %" PRId64, code);
    return string_printf("exited");
}

char *limits_describe(const procd_limits *limits)
{
    struct value list = {0};

    if (limits && limits->memory_bytes >= 0)
        value_add_phrase(&list, "memory %s", format_size(limits->memory_bytes).text);
    if (limits && limits->cpus >= 0)
        value_add_phrase(&list, "%g %s", limits->cpus, limits->cpus == 1 ? "CPU" : "CPUs");
    if (limits && limits->pids >= 0)
        value_add_phrase(&list, "%" PRId64 " %s", limits->pids,
                         plural(limits->pids, "pid", "pids"));
    return must(strdup(list.known ? list.buffer : "none"));
}

char *usage_describe(const procd_usage *usage)
{
    return string_printf("CPU %s (%s user, %s system), peak memory %s",
                         format_duration(usage->cpu_user_usec + usage->cpu_system_usec).text,
                         format_duration(usage->cpu_user_usec).text,
                         format_duration(usage->cpu_system_usec).text,
                         format_size(usage->memory_peak_bytes).text);
}

char *process_describe(const procd_process *process)
{
    struct row row = process_row(process);
    struct value note;

    row_value(&row, listing_find(&process_listing, "note"), &note);
    return string_printf("%s (pid %" PRId64 ", state %s%s%s)", process->command, process->pid,
                         process->state ? process->state : "unknown", note.known ? ", " : "",
                         note.buffer);
}
