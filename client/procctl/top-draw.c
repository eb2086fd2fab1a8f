/* Draws top's pages with curses. Tables and details are the ones that list and show print. */
#include <curses.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "details.h"
#include "format.h"
#include "job-columns.h"
#include "listings.h"
#include "table.h"
#include "text.h"
#include "top.h"

#define TOP_DEFAULTS "pid,name,user,job,state,procs,time,age,%cpu,mem,note"
#define TOP_JOB_DEFAULTS "name,user,slot,age,req-cpu,%cpu,req-mem,mem,read/s,write/s,forks/s,flags"
/* The summary and the line under it; then the headings, the rows and the keys. */
#define FIRST_TABLE_LINE 2
#define NARROWEST_BAR 6
#define WIDEST_BAR 24

enum {
    PAIR_WARNING = 1,
    PAIR_ALARM,
};

static const char help_page[] =
    "Up, Down, j, k     move; also PgUp, PgDn, Home and End\n"
    "Enter, Right       open the family: its details, cgroups and processes\n"
    "Esc, Left          go back\n"
    "c, m, t, p         sort by CPU, memory, CPU time, processes\n"
    "n, u, a            sort by name, user, age\n"
    "Tab, f             show the jobs, or all families\n"
    "r                  reverse the order\n"
    "/                  filter by name, user, slot, flag, state or pid; Esc clears\n"
    "q                  quit\n"
    "\n"
    "A full bar is the request or the limit. Without one it is what the largest\n"
    "family uses, and for CPU at least one core. Usage includes subfamilies.\n";

/* What a full bar stands for, where there is no limit. Columns get only a row, hence static. */
static struct {
    double cpu_percent;
    double memory_bytes;
    int cells;
} scale;

static void draw_bar(struct value *value, double share)
{
    static const char *const eighths[] = {" ",      "\u258f", "\u258e", "\u258d", "\u258c",
                                          "\u258b", "\u258a", "\u2589", "\u2588"};
    int filled = (int)((share < 1 ? share : 1) * scale.cells * 8 + 0.5);
    bool unicode = text_is_unicode();
    char *end = stpcpy(value->buffer, "[");

    for (int cell = 0; cell < scale.cells; cell++, filled -= 8) {
        int part = filled < 0 ? 0 : filled > 8 ? 8 : filled;

        end = stpcpy(end, unicode ? eighths[part] : part >= 4 ? "|" : " ");
    }
    stpcpy(end, "]");
    value->known = true;
}

static void get_cpu_bar(const struct row *row, struct value *value)
{
    double cpus = job_request_cpus(row->item);

    draw_bar(value, row->usage->cpu_percent / (cpus > 0 ? cpus * 100 : scale.cpu_percent));
}

static void get_memory_bar(const struct row *row, struct value *value)
{
    double bytes = (double)job_request_memory(row->item);

    draw_bar(value, (double)row->usage->memory_bytes / (bytes > 0 ? bytes : scale.memory_bytes));
}

static const struct column cpu_bar = {"", "cpu_bar", .get = get_cpu_bar};
static const struct column memory_bar = {"", "memory_bar", .get = get_memory_bar};

void top_start_colors(void)
{
    if (!output_has_color() || !has_colors())
        return;
    start_color();
    use_default_colors();
    init_pair(PAIR_WARNING, COLOR_YELLOW, -1);
    init_pair(PAIR_ALARM, COLOR_RED, -1);
}

size_t top_page_height(void)
{
    return LINES > FIRST_TABLE_LINE + 2 ? (size_t)(LINES - FIRST_TABLE_LINE - 2) : 1;
}

static attr_t emphasis_attributes(enum emphasis emphasis)
{
    if (emphasis == EMPHASIS_NONE)
        return A_NORMAL;
    if (emphasis == EMPHASIS_STRONG || !output_has_color())
        return A_BOLD;
    return emphasis == EMPHASIS_ALARM ? A_BOLD | COLOR_PAIR(PAIR_ALARM) : COLOR_PAIR(PAIR_WARNING);
}

/* Fills one line of the screen with text, escaped and cut to fit. */
static void draw_line(int y, const char *text, attr_t attributes)
{
    AUTO_FREE char *fitting = text_escape(text);

    for (size_t end = strlen(fitting); end > 0 && fitting[end - 1] == ' '; end--)
        fitting[end - 1] = '\0';
    fitting = text_shorten(fitting, (size_t)COLS);
    attrset(attributes);
    mvhline(y, 0, ' ' | attributes, COLS);
    mvaddstr(y, 0, fitting);
}

/* Draws as many lines as fit, from *first on, which it pulls back if the text ends early. */
static void draw_text(char *text, size_t *first)
{
    size_t height = top_page_height() + 1, count = 0;

    for (const char *c = text; (c = strchr(c, '\n')); c++)
        count++;
    if (*first + height > count)
        *first = count > height ? count - height : 0;
    for (size_t i = 0; i < count && i < *first + height; i++) {
        const char *line = strsep(&text, "\n");

        if (i >= *first)
            draw_line(FIRST_TABLE_LINE + (int)(i - *first), line, A_NORMAL);
    }
}

static bool is_outermost(const procd_reply *reply, const procd_family *family)
{
    /* Parents come first, so the search for one is short on a node with a master. */
    for (size_t i = 0; family->parent_id > 0 && reply->families[i] != family; i++)
        if (reply->families[i]->id == family->parent_id)
            return false;
    return true;
}

static void draw_summary(const struct top *top)
{
    int64_t shown = 0, processes = 0, memory = 0, waited = monotonic_usec() - top->asked_usec;
    size_t count = top->families->n_families, hung = 0;
    double cpu = 0;

    for (size_t i = 0; i < count; i++) {
        const procd_family *family = top->families->families[i];

        hung += family_row(family).emphasis == EMPHASIS_ALARM;
        bool is_job = family->job && !family->job->nested;

        shown += is_job || !top->shows_jobs;
        if (top->shows_jobs ? is_job : is_outermost(top->families, family)) {
            processes += family->usage->processes;
            memory += family->usage->memory_bytes;
            cpu += family->usage->cpu_percent;
        }
    }

    AUTO_FREE char *summary = string_printf(
        "%" PRId64 " %s, %" PRId64 " %s, %.0f%% CPU, %s memory; sorted by %s%s", shown,
        top->shows_jobs ? plural(shown, "job", "jobs") : plural(shown, "family", "families"),
        processes, plural(processes, "process", "processes"), cpu, format_size(memory).text,
        top->order.column->name, top->order.reverse ? ", reversed" : "");
    AUTO_FREE char *alarm = NULL;
    if (top->error_message)
        alarm = string_printf("These figures are old: %s", top->error_message);
    else if (top->open_requests > 0 && waited >= USEC_PER_SEC)
        alarm = string_printf("These figures are old: procd has not answered for %" PRId64 "s",
                              waited / USEC_PER_SEC);
    else if (hung > 0)
        alarm = string_printf("Families with stuck or lingering processes: %zu", hung);
    draw_line(0, summary, A_BOLD);
    if (alarm)
        draw_line(1, alarm, emphasis_attributes(EMPHASIS_ALARM));
}

static void scale_update(const struct top *top)
{
    scale.cpu_percent = 100;
    scale.memory_bytes = 1;
    scale.cells = (COLS - 64) / 4;
    if (scale.cells < NARROWEST_BAR || scale.cells > WIDEST_BAR)
        scale.cells = scale.cells < NARROWEST_BAR ? NARROWEST_BAR : WIDEST_BAR;
    for (size_t i = 0; i < top->n_rows; i++) {
        const procd_usage *usage = top->rows[i].usage;

        if (usage->cpu_percent > scale.cpu_percent)
            scale.cpu_percent = usage->cpu_percent;
        if ((double)usage->memory_bytes > scale.memory_bytes)
            scale.memory_bytes = (double)usage->memory_bytes;
    }
}

static void select_columns(const struct top *top, struct selection *selection)
{
    struct selection plain;

    selection_parse(&plain, &family_listing, top->shows_jobs ? TOP_JOB_DEFAULTS : TOP_DEFAULTS,
                    NULL);
    *selection = (struct selection){0};
    for (size_t i = 0; i < plain.count; i++) {
        const struct column *column = plain.columns[i];

        selection->columns[selection->count++] = column;
        if (strcmp(column->name, "%CPU") == 0)
            selection->columns[selection->count++] = &cpu_bar;
        if (strcmp(column->name, "MEM") == 0)
            selection->columns[selection->count++] = &memory_bar;
    }
    selection->defaults = selection->count;
}

static void draw_families(struct top *top)
{
    size_t height = top_page_height();
    size_t shown = top->n_rows < height ? top->n_rows : height;
    struct selection selection;

    if (top->first_row > top->n_rows - shown)
        top->first_row = top->n_rows - shown;
    if (top->cursor < top->first_row)
        top->first_row = top->cursor;
    if (top->cursor >= top->first_row + height)
        top->first_row = top->cursor - height + 1;
    scale_update(top);
    select_columns(top, &selection);

    const struct row *rows = top->rows + top->first_row;
    AUTO_FREE char *text = table_render(
        &(struct table){rows, shown, &selection, &family_listing, (size_t)COLS, .headings = true});
    char *rest = text;
    draw_line(FIRST_TABLE_LINE, strsep(&rest, "\n"), A_BOLD | A_UNDERLINE);
    for (size_t i = 0; i < shown && rest; i++)
        draw_line(FIRST_TABLE_LINE + 1 + (int)i, strsep(&rest, "\n"),
                  emphasis_attributes(rows[i].emphasis) |
                      (top->first_row + i == top->cursor ? A_REVERSE : A_NORMAL));
    if (shown == 0)
        draw_line(FIRST_TABLE_LINE + 1,
                  *top->filter      ? "No family passes the filter."
                  : top->shows_jobs ? "No jobs. Tab shows all families."
                                    : "No families.",
                  A_NORMAL);
}

static void draw_details(struct top *top)
{
    AUTO_FREE char *text = NULL;
    size_t size;

    if (top->opened && top->opened->error)
        draw_line(FIRST_TABLE_LINE, "This family has finished.", A_NORMAL);
    if (!top->opened || top->opened->error || !top->members ||
        top->opened->family->id != top->opened_id)
        return;

    FILE *stream = must(open_memstream(&text, &size));
    details_print(stream, top->opened->family, top->members, (size_t)COLS);
    draw_text(must(fclose(stream) == 0 ? text : NULL), &top->first_detail);
}

static void draw_keys(const struct top *top)
{
    static const char *const keys[] = {
        [PAGE_FAMILIES] = "Enter open  Tab jobs/all  c/m/t/p/n/u/a sort  / filter  ? help  q quit",
        [PAGE_DETAILS] = "Esc back  Up/Down scroll  q quit",
        [PAGE_HELP] = "Any key goes back; q quits",
    };
    AUTO_FREE char *filter =
        string_printf("Filter: %s%s  (Esc clears)", top->filter, top->editing_filter ? "_" : "");
    bool filtering = top->page == PAGE_FAMILIES && (top->editing_filter || *top->filter);

    draw_line(LINES - 1, filtering ? filter : keys[top->page], A_REVERSE);
}

void top_draw(struct top *top)
{
    erase();
    draw_summary(top);
    if (top->page == PAGE_FAMILIES) {
        draw_families(top);
    } else if (top->page == PAGE_DETAILS) {
        draw_details(top);
    } else {
        AUTO_FREE char *text = must(strdup(help_page));

        draw_text(text, &(size_t){0});
    }
    draw_keys(top);
    refresh();
}
