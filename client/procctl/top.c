/*
 * procctl top: the loop and the keys. Requests are asynchronous, so the screen answers keys while
 * the daemon does not answer at all.
 */
#include "top.h"

#include <curses.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "commands.h"
#include "listings.h"

#define KEY_ESCAPE 27
#define KEY_DELETE 127
#define ESCAPE_DELAY_MSEC 50

static const struct {
    int key;
    const char *column;
} sort_keys[] = {{'c', "%cpu"}, {'m', "mem"},  {'t', "time"}, {'p', "procs"},
                 {'n', "name"}, {'u', "user"}, {'a', "age"}};

static int64_t row_id(const struct row *row)
{
    return ((const procd_family *)row->item)->id;
}

static bool row_passes(const struct row *row, const char *filter)
{
    static const char *const searched[] = {"name", "user", "job", "state", "pid", "slot", "flags"};

    for (size_t i = 0; *filter && i < ARRAY_LENGTH(searched); i++) {
        AUTO_FREE char *text = row_text(row, listing_find(&family_listing, searched[i]), false);

        if (text && strcasestr(text, filter))
            return true;
    }
    return !*filter;
}

static void top_arrange(struct top *top)
{
    free(top->rows);
    top->rows = (top->shows_jobs ? job_rows : family_rows)(top->families);
    top->n_rows = 0;
    for (size_t i = 0; i < top->families->n_families; i++)
        if (row_passes(&top->rows[i], top->filter) &&
            (!top->shows_jobs || (top->rows[i].job && !top->rows[i].job->nested)))
            top->rows[top->n_rows++] = top->rows[i];
    rows_sort(top->rows, top->n_rows, &top->order);

    if (top->cursor >= top->n_rows)
        top->cursor = top->n_rows ? top->n_rows - 1 : 0;
    for (size_t i = 0; i < top->n_rows; i++)
        if (row_id(&top->rows[i]) == top->chosen_id)
            top->cursor = i;
}

static void reply_replace(const procd_reply **slot, const procd_reply *reply)
{
    procd_reply_unref(*slot);
    *slot = reply ? procd_reply_ref(reply) : NULL;
}

static void on_families(const procd_reply *reply, void *userdata)
{
    struct top *top = userdata;

    top->open_requests--;
    free(top->error_message);
    top->error_message = reply->error ? must(strdup(reply->error->message)) : NULL;
    if (!reply->error) {
        reply_replace(&top->families, reply);
        top_arrange(top);
    }
}

static void on_opened(const procd_reply *reply, void *userdata)
{
    struct top *top = userdata;

    top->open_requests--;
    if (!reply->error || reply->error->code == -ENOENT)
        reply_replace(&top->opened, reply);
}

static void on_members(const procd_reply *reply, void *userdata)
{
    struct top *top = userdata;

    top->open_requests--;
    if (!reply->error)
        reply_replace(&top->members, reply);
}

static void top_send(struct top *top, procd_request *request, procd_callback *callback)
{
    if (procd_send(top->connection->client, request, top->connection->timeout_ms, callback, top) ==
        0)
        top->open_requests++;
}

static void top_update(struct top *top, int64_t interval_usec)
{
    top->asked_usec = monotonic_usec();
    top->next_update_usec = top->asked_usec + interval_usec;
    top_send(top, procd_request_list(PROCD_ALL_FAMILIES), on_families);
    if (top->page == PAGE_DETAILS) {
        top_send(top, procd_request_list_commands(top->opened_id), on_members);
        top_send(top, procd_request_get(top->opened_id), on_opened);
    }
}

/* Where a key moves a position. The caller bounds it at the far end. */
static size_t position_after(size_t position, int key)
{
    size_t page = top_page_height();

    switch (key) {
    case KEY_UP:
    case 'k':
        return position - (position > 0);
    case KEY_DOWN:
    case 'j':
        return position + 1;
    case KEY_PPAGE:
        return position > page ? position - page : 0;
    case KEY_NPAGE:
    case ' ':
        return position + page;
    case KEY_HOME:
    case 'g':
        return 0;
    case KEY_END:
    case 'G':
        return SIZE_MAX / 2;
    default:
        return position;
    }
}

static bool key_is_enter(int key)
{
    return key == '\n' || key == '\r' || key == KEY_ENTER;
}

static void top_rearrange_from_start(struct top *top)
{
    top->chosen_id = 0;
    top->cursor = 0;
    top_arrange(top);
}

static void filter_key(struct top *top, int key)
{
    size_t length = strlen(top->filter);

    if (key == KEY_ESCAPE)
        top->filter[0] = '\0';
    else if ((key == KEY_BACKSPACE || key == KEY_DELETE || key == '\b') && length > 0)
        top->filter[length - 1] = '\0';
    else if (key >= ' ' && key <= UINT8_MAX && key != KEY_DELETE &&
             length + 1 < sizeof(top->filter))
        memcpy(top->filter + length, (char[]){(char)key, '\0'}, 2);
    top->editing_filter = key != KEY_ESCAPE && !key_is_enter(key);
    top_rearrange_from_start(top);
}

static void top_open(struct top *top)
{
    top->opened_id = top->chosen_id = row_id(&top->rows[top->cursor]);
    top->page = PAGE_DETAILS;
    top->first_detail = 0;
    top->next_update_usec = 0;
    reply_replace(&top->opened, NULL);
    reply_replace(&top->members, NULL);
}

static void families_key(struct top *top, int key)
{
    size_t position = position_after(top->cursor, key);

    for (size_t i = 0; i < ARRAY_LENGTH(sort_keys); i++) {
        if (sort_keys[i].key == key) {
            top->order =
                (struct order){.column = listing_find(&family_listing, sort_keys[i].column)};
            top_rearrange_from_start(top);
        }
    }
    if (key == 'r') {
        top->order.reverse = !top->order.reverse;
        top_rearrange_from_start(top);
    } else if (key == '\t' || key == 'f') {
        top->shows_jobs = !top->shows_jobs;
        top_rearrange_from_start(top);
    } else if (key == '/') {
        top->editing_filter = true;
    } else if (key == KEY_ESCAPE) {
        filter_key(top, key);
    } else if (top->n_rows > 0 && (key_is_enter(key) || key == KEY_RIGHT)) {
        top_open(top);
    } else if (top->n_rows > 0 && position_after(1, key) != 1) {
        top->cursor = position < top->n_rows ? position : top->n_rows - 1;
        top->chosen_id = row_id(&top->rows[top->cursor]);
    }
}

/* Returns false if the key ends the program. */
static bool top_key(struct top *top, int key)
{
    if (key == KEY_RESIZE)
        return true;
    if (top->editing_filter)
        filter_key(top, key);
    else if (key == 'q' || key == 'Q')
        return false;
    else if (top->page != PAGE_HELP && (key == '?' || key == 'h'))
        top->page = PAGE_HELP;
    else if (top->page == PAGE_FAMILIES)
        families_key(top, key);
    else if (top->page == PAGE_HELP || key == KEY_ESCAPE || key == KEY_LEFT || key_is_enter(key))
        top->page = PAGE_FAMILIES;
    else
        top->first_detail = position_after(top->first_detail, key);
    return true;
}

/* While a request is open, the screen is redrawn each second to show how long it has been. */
static int top_timeout(const struct top *top)
{
    int own = top->open_requests ? 1000 : msec_until(top->next_update_usec);
    int library = procd_client_timeout(top->connection->client);

    return library >= 0 && library < own ? library : own;
}

static void top_loop(struct top *top, int signal_fd, int64_t interval_usec)
{
    struct pollfd sources[] = {
        {.fd = STDIN_FILENO, .events = POLLIN},
        {.fd = signal_fd, .events = POLLIN},
        {.fd = procd_client_fd(top->connection->client), .events = POLLIN},
    };

    for (;;) {
        top_draw(top);
        if (top->open_requests == 0 && msec_until(top->next_update_usec) == 0)
            top_update(top, interval_usec);
        if (poll(sources, ARRAY_LENGTH(sources), top_timeout(top)) > 0 &&
            ((sources[0].revents & ~POLLIN) || sources[1].revents))
            return;
        procd_client_process(top->connection->client);
        for (int key; (key = getch()) != ERR;)
            if (!top_key(top, key))
                return;
    }
}

static int top_show(struct top *top, int64_t interval_usec)
{
    SCREEN *screen = newterm(NULL, stdout, stdin);
    sigset_t ending;

    if (!screen)
        return FAIL(STATUS_FAILED, "top does not know this terminal; check $TERM");
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGQUIT);
    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    int signal_fd = signalfd(-1, &ending, SFD_CLOEXEC);

    cbreak();
    noecho();
    nodelay(stdscr, TRUE);
    keypad(stdscr, TRUE);
    set_escdelay(ESCAPE_DELAY_MSEC);
    curs_set(0);
    top_start_colors();
    top_loop(top, signal_fd, interval_usec);
    endwin();
    delscreen(screen);
    close(signal_fd);
    return STATUS_OK;
}

int command_top(struct connection *connection, const struct options *options)
{
    struct top top = {connection, .next_update_usec = monotonic_usec() + options->interval_usec};
    int status = order_parse(&top.order, &family_listing, options->sort ? options->sort : "%cpu",
                             GIVEN(options, REVERSE));

    if (status != STATUS_OK)
        return status;
    if (GIVEN(options, JSON) || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
        return FAIL(STATUS_USAGE,
                    "top is for a terminal; in a script use 'procctl list --sort %%cpu'");

    status = connection_call(connection, procd_request_list(PROCD_ALL_FAMILIES), &top.families);
    AUTO_REPLY const procd_reply *daemon = NULL;
    if (status == STATUS_OK)
        status = connection_call(connection, procd_request_get_status(), &daemon);
    if (status == STATUS_OK) {
        top.shows_jobs = strcmp(daemon->status->mode, "standalone") != 0;
        top_arrange(&top);
        status = top_show(&top, options->interval_usec);
    }
    /* Open requests end through their callbacks, which still need the state. */
    connection_deinit(connection);
    procd_reply_unref(top.families);
    procd_reply_unref(top.opened);
    procd_reply_unref(top.members);
    free(top.rows);
    free(top.error_message);
    return status;
}
