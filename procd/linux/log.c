#include "procd/base/log.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#include "procd/linux/helper.h"
#include "procd/linux/privilege.h"

#define TEXT_MAX 900
#define STAMP_SIZE 80
#define PIPE_BYTES (1024 * 1024)
/* Each warning may be given this often in a window. */
#define REPEATS_ALLOWED 10
#define REPEAT_SLOTS 64
#define REPEAT_WINDOW (10 * SEC)
/* The writer rests between reads, so that a busy daemon does not pay to wake it for each line. */
#define WRITER_REST (20 * MSEC)
/* How long it may go on after the daemon has ended. */
#define WRITER_GRACE (300 * MSEC)

static struct {
    const char *target;
    int64_t rotate_bytes;
    int level;
    /* Both ends stay open here, so that a new writer finds what the last one left. */
    int pipe[2];
    pid_t writer, daemon;
    /* Shared with the helpers: counts of lines that could not be written, and of repeats. */
    atomic_llong *dropped, *suppressed;
} journal = {.pipe = {-1, -1}};

static void start_grace(UNUSED int signal)
{
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = WRITER_GRACE}, NULL);
}

static bool is_target(const char *word)
{
    return strcmp(journal.target, word) == 0;
}

static void append_to_file(int *fd, const char *line, size_t length)
{
    struct stat info;

    if (*fd < 0)
        *fd = open(journal.target, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0644);
    if (*fd < 0 || fd_write_all(*fd, line, length) < 0) {
        (*journal.dropped)++;
        return;
    }
    if (journal.rotate_bytes > 0 && fstat(*fd, &info) == 0 && S_ISREG(info.st_mode) &&
        info.st_size > journal.rotate_bytes) {
        CLEANUP(freep) char *old = xasprintf("%s.old", journal.target);

        rename(journal.target, old);
        closep(fd);
        *fd = open(journal.target, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOCTTY, 0644);
    }
}

/* As in HTCondor's own logs. */
static void format_stamp(char stamp[STAMP_SIZE], time_t time)
{
    struct tm local = {0};

    localtime_r(&time, &local);
    snprintf(stamp, STAMP_SIZE, "%02d/%02d/%02d %02d:%02d:%02d : ", local.tm_mon + 1, local.tm_mday,
             local.tm_year % 100, local.tm_hour, local.tm_min, local.tm_sec);
}

/* A record is "TIME LEVEL TEXT". */
static void write_record(int *file, const char *record)
{
    char *text, line[PIPE_BUF + 64], stamp[STAMP_SIZE];
    time_t time = (time_t)strtoll(record, &text, 10);
    int level = (int)strtol(text, &text, 10);
    const char *prefix = level == LOG_ERR ? "ERROR: " : level == LOG_WARNING ? "WARNING: " : "";

    text += *text == ' ';
    if (is_target(LOG_TO_SYSLOG)) {
        syslog(level, "%s%s", prefix, text);
        return;
    }
    if (is_target(LOG_TO_STDERR) && getenv("JOURNAL_STREAM"))
        snprintf(stamp, sizeof(stamp), "<%d>", level);
    else
        format_stamp(stamp, time);
    int length = snprintf(line, sizeof(line), "%s%s%s\n", stamp, prefix, text);
    if (!is_target(LOG_TO_STDERR))
        append_to_file(file, line, (size_t)length);
    else if (fd_write_all(STDERR_FILENO, line, (size_t)length) < 0)
        (*journal.dropped)++;
}

static _Noreturn void writer_serve(int input)
{
    static char records[64 * 1024], identity[32];
    size_t kept = 0;
    ssize_t count;

    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = start_grace, .sa_flags = SA_RESTART},
              NULL);
    privilege_drop();
    helper_follow_daemon(SIGUSR1);
    snprintf(identity, sizeof(identity), "procd[%d]", journal.daemon);
    openlog(identity, 0, LOG_DAEMON);
    while ((count = read(input, records + kept, sizeof(records) - kept)) > 0) {
        /* Opened for each batch, which follows a file that was moved or removed. */
        CLEANUP(closep) int file = -1;
        char *next = records, *end = records + kept + count, *newline;

        for (; (newline = memchr(next, '\n', (size_t)(end - next))); next = newline + 1) {
            *newline = '\0';
            write_record(&file, next);
        }
        kept = (size_t)(end - next);
        memmove(records, next, kept);
        if (end < records + sizeof(records) / 2)
            usleep(WRITER_REST);
    }
    _exit(EXIT_SUCCESS);
}

void log_tick(void)
{
    if (journal.pipe[0] < 0 || helper_exists(journal.writer))
        return;
    journal.writer = helper_fork("procd-log", journal.pipe[0], is_target(LOG_TO_STDERR));
    if (journal.writer == 0)
        writer_serve(journal.pipe[0]);
}

int log_start(const char *target, int64_t rotate_bytes, int level)
{
    if (!target)
        return 0;
    journal.dropped = mmap(NULL, 2 * sizeof(*journal.dropped), PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (journal.dropped == MAP_FAILED)
        abort();
    journal.suppressed = journal.dropped + 1;
    if (pipe2(journal.pipe, O_CLOEXEC) < 0 || fcntl(journal.pipe[1], F_SETFL, O_NONBLOCK) < 0)
        return -errno;
    fcntl(journal.pipe[1], F_SETPIPE_SZ, PIPE_BYTES);
    journal.target = target;
    journal.rotate_bytes = rotate_bytes;
    journal.level = level;
    journal.daemon = getpid();
    log_tick();
    return 0;
}

void log_stop(void)
{
    closep(&journal.pipe[0]);
    closep(&journal.pipe[1]);
}

int log_descriptor(void)
{
    return journal.pipe[1];
}

int64_t log_dropped_lines(void)
{
    return journal.dropped ? *journal.dropped : 0;
}

int64_t log_suppressed_lines(void)
{
    return journal.suppressed ? *journal.suppressed : 0;
}

/* Returns how often this message has been given in the current window. */
static int count_repeat(const char *format)
{
    static struct {
        const char *format;
        int count;
    } slots[REPEAT_SLOTS];
    static int64_t window_start;
    size_t i = 0;

    if (clock_now() - window_start > REPEAT_WINDOW) {
        window_start = clock_now();
        memset(slots, 0, sizeof(slots));
    }
    while (i < REPEAT_SLOTS - 1 && slots[i].format && slots[i].format != format)
        i++;
    slots[i].format = format;
    return ++slots[i].count;
}

void log_line(int level, const char *format, ...)
{
    char text[TEXT_MAX], record[PIPE_BUF];
    va_list arguments;

    if (journal.pipe[1] < 0 || level > journal.level)
        return;
    int repeat = level <= LOG_WARNING ? count_repeat(format) : 0;
    if (repeat > REPEATS_ALLOWED) {
        (*journal.suppressed)++;
        return;
    }
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);

    char *end = record + sprintf(record, "%lld %d ", (long long)time(NULL), level);
    for (const unsigned char *c = (unsigned char *)text; *c; c++) {
        if (*c >= ' ' && *c <= '~' && *c != '\\')
            *end++ = (char)*c;
        else
            end += sprintf(end, "\\x%02x", *c);
    }
    end =
        stpcpy(end, repeat == REPEATS_ALLOWED ? " (more like this are left out for now)\n" : "\n");
    if (write(journal.pipe[1], record, (size_t)(end - record)) < 0)
        (*journal.dropped)++;
}
