/* Says in words what is known of a family, and leaves out what is not. */
#include "details.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "describe.h"
#include "format.h"
#include "listings.h"
#include "series.h"
#include "table.h"
#include "text.h"
#include "util.h"

#define LABEL_WIDTH 11
#define WIDEST_SPARKLINE 60
#define CGROUP_DEFAULTS "name,procs,time,mem,peak,cache,ooms,mem-max,cpu-max,pids-max"

struct page {
    FILE *stream;
    size_t width;
    const procd_family *family;
    struct row row;
};

PRINTF_LIKE(3)
static void page_line(const struct page *page, const char *label, const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;

    va_start(arguments, format);
    text = string_vprintf(format, arguments);
    va_end(arguments);
    fprintf(page->stream, "%-*s", LABEL_WIDTH, label);
    if (page->width > 0 && strlen(text) + LABEL_WIDTH > page->width) {
        text_print_wrapped(page->stream, text, LABEL_WIDTH, (int)page->width);
    } else {
        AUTO_FREE char *escaped = text_escape(text);

        fprintf(page->stream, "%s\n", escaped);
    }
}

/* One line of the columns that are known. The list alternates names and words, and ends in NULL. */
static void page_amounts(const struct page *page, const char *label, const char *const *list)
{
    struct value line = {0};

    for (; *list; list += 2) {
        AUTO_FREE char *text = row_text(&page->row, listing_find(&family_listing, list[0]), false);

        if (text)
            value_add_phrase(&line, "%s%s", text, list[1]);
    }
    if (line.known)
        page_line(page, label, "%s", line.buffer);
}
#define AMOUNTS(page, label, ...) \
    page_amounts(page, label, (const char *const[]){__VA_ARGS__, NULL})

static void print_identity(const struct page *page)
{
    const procd_family *family = page->family;
    AUTO_FREE char *end = exit_describe(family->root_exit_code, family->root_exit_signal);
    bool is_finished = family_is(family, "finished");
    struct value note;

    page_line(page, "Family", "%s (id %" PRId64 ")", family->name, family->id);
    if (family->parent_id > 0)
        page_line(page, "Inside", "id:%" PRId64, family->parent_id);
    row_value(&page->row, listing_find(&family_listing, "note"), &note);
    page_line(page, "State", "%s%s%s%s", family->state, note.known ? " (" : "", note.buffer,
              note.known ? ")" : "");
    page_line(page, "Root", "pid %" PRId64 ", %s", family->root_pid,
              family->root_alive ? "alive" : end);
    AMOUNTS(page, "User", "user", "");
    for (size_t i = 0; i < family->n_labels; i++)
        page_line(page, i == 0 ? "Labels" : "", "%s=%s", family->labels[i].key,
                  family->labels[i].value);
    if (family->job && family->job->command_line)
        page_line(page, "Command", "%s", family->job->command_line);
    page_line(page, "Started", is_finished ? "%s, and ran for %s" : "%s, %s ago",
              format_time(family->registered_usec).text, format_duration(family->age_usec).text);
    if (family->watcher_pid > 0 && !is_finished)
        page_line(page, "Watcher", "pid %" PRId64 ", whose death %s the family",
                  family->watcher_pid, family->kill_on_watcher_death ? "kills" : "unregisters");
    page_line(page, "Tracking", "%s", family->tracking);
    if (family->tracking_reason)
        page_line(page, "", "(%s)", family->tracking_reason);
    AMOUNTS(page, "Group", "gid", "");
    if (family->cgroup)
        page_line(page, "Cgroup", "%s", family->cgroup);
}

static void print_usage(const struct page *page)
{
    const procd_family *family = page->family;
    AUTO_FREE char *limits = limits_describe(family->limits);

    AMOUNTS(page, "Processes", "procs", " alive", "threads",
            plural(family->usage->threads, " thread", " threads"), "forks", " forked");
    AMOUNTS(page, "CPU", "%cpu", "% now", "time", " in all", "utime", " user", "stime", " system",
            "throttled", " throttled", "instructions", " instructions");
    AMOUNTS(page, "Memory", "mem", " now", "peak", " peak", "cache", " cache", "swap", " swap",
            "kernel-peak", " peak with cache");
    AMOUNTS(page, "Disk", "read", " read", "written", " written", "reads", " reads", "writes",
            " writes");
    AMOUNTS(page, "Stalled", "cpu-stall", " on CPU", "mem-stall", " on memory", "io-stall",
            " on I/O");
    page_line(page, "Limits", "%s", limits);
    if (family->last_oom) {
        AUTO_FREE char *oom = oom_describe(family->last_oom);

        page_line(page, "OOM", "at %s %s", format_time(family->last_oom->time_usec).text, oom);
        if (family->last_oom->cgroup)
            page_line(page, "", "in %s", family->last_oom->cgroup);
    }
}

static void print_job(const struct page *page)
{
    const procd_job *job = page->family->job;
    struct value flags;

    AMOUNTS(page, "Request", "req-cpu", job->request_cpus == 1 ? " core" : " cores", "req-mem",
            " memory", "req-gpu", plural(job->request_gpus, " GPU", " GPUs"));
    AMOUNTS(page, "Efficiency", "%cpu-eff", "% of the CPU", "%mem-eff", "% of the memory");
    if (job->memory_peak_age_usec > 0)
        page_line(page, "Peak", "memory peaked at %s, %s after the start",
                  format_time(page->family->registered_usec + job->memory_peak_age_usec).text,
                  format_duration(job->memory_peak_age_usec).text);
    if (job->blocked_total_usec > 0)
        AMOUNTS(page, "State D", "d-time", " in all");
    row_value(&page->row, listing_find(&family_listing, "flags"), &flags);
    if (flags.known)
        page_line(page, "Flags", "%s", flags.buffer);
    AMOUNTS(page, "Limits hit", "limits-hit", "");
    if (job->killed_by)
        page_line(page, "Killed by", "%s", job->killed_by);
    if (job->leftovers > 0 && job->leftover_commands)
        page_line(page, "Leftovers", "%" PRId64 " killed: %s", job->leftovers,
                  job->leftover_commands);
}

void details_print_sparklines(FILE *stream, const procd_series *series, int indent, size_t width)
{
    static const char *const labels[SERIES_FIGURES] = {"CPU",  NULL,      "Memory",
                                                       "Read", "Written", "Processes"};
    size_t others = (size_t)indent + LABEL_WIDTH + sizeof("  up to 100.00 cores");

    for (enum series_figure figure = 0; figure < SERIES_FIGURES; figure++) {
        double most = series_maximum(series, figure);
        AUTO_FREE char *peak = series_describe(figure, most);
        AUTO_FREE char *line = series_sparkline(
            series, figure, width ? MAX(width, others + 8) - others : WIDEST_SPARKLINE);

        if (labels[figure] && (most > 0 || figure == SERIES_CPU))
            fprintf(stream, "%*s%-*s%s  up to %s\n", indent, "", LABEL_WIDTH, labels[figure], line,
                    peak);
    }
}

static void print_table(const struct page *page, const struct row *rows, size_t count,
                        const char *columns)
{
    struct selection selection;

    if (count == 0 || selection_parse(&selection, rows->listing, columns, NULL) != STATUS_OK)
        return;

    AUTO_FREE char *text = table_render(&(struct table){
        .rows = rows,
        .n_rows = count,
        .selection = &selection,
        .listing = rows->listing,
        .width = page->width,
        .headings = true,
    });
    fprintf(page->stream, "\n%s", text);
}

void details_print(FILE *stream, const procd_family *family, const procd_reply *processes,
                   size_t width)
{
    struct page page = {stream, width, family, family_row(family)};
    AUTO_FREE struct row *cgroups = array_new(family->n_cgroups, sizeof(*cgroups));
    AUTO_FREE struct row *members = process_rows(processes);

    print_identity(&page);
    putc('\n', stream);
    print_usage(&page);
    if (family->job)
        print_job(&page);
    if (series_length(family_series(family)) > 1) {
        int64_t unseen = family_series(family)->start_usec;

        fprintf(stream, unseen ? "\nOver the %s for which procd has watched it:\n" : "\nOver %s:\n",
                format_duration(family->age_usec - unseen).text);
        details_print_sparklines(stream, family_series(family), 0, width);
    }

    for (size_t i = 0; i < family->n_cgroups; i++)
        cgroups[i] = cgroup_row(family->cgroups[i]);
    print_table(&page, cgroups, family->n_cgroups, CGROUP_DEFAULTS);

    rows_sort(members, processes->n_processes,
              &(struct order){.column = listing_find(&process_listing, "pid")});
    print_table(&page, members, processes->n_processes, PROCESS_DEFAULTS);
}
