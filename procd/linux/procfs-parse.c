/* The text of /proc's files. A process chooses its own name, so nothing relies on what is in it. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "procd/linux/procfs.h"

/* Larger figures are cut to this, which leaves room to scale them and to add them up. */
#define NUMBER_MAX (INT64_C(1) << 44)

#define STAT_FIRST_AFTER_NAME 3
#define STAT_FLAGS 9
#define STAT_MINOR_FAULTS 10
#define STAT_REAPED_USER 16
#define STAT_REAPED_SYSTEM 17
#define STAT_START 22
#define PF_FORKNOEXEC 0x40

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static const char *skip_blanks(const char *text)
{
    while (*text == ' ' || *text == '\t')
        text++;
    return text;
}

static int64_t take_number(const char **text)
{
    int64_t number = 0;

    for (*text = skip_blanks(*text); is_digit(**text); (*text)++)
        number = MIN(number * 10 + (**text - '0'), NUMBER_MAX);
    return number;
}

void procfs_parse_numbers(const char *text, Buffer *numbers)
{
    while (is_digit(*skip_blanks(text))) {
        uint64_t number = (uint64_t)take_number(&text);

        BUFFER_PUSH(numbers, number);
    }
}

/* The kernel writes a newline as \n and a backslash as \\. */
static void parse_name(const char *text, char name[COMMAND_SIZE])
{
    for (size_t i = 0; i < COMMAND_SIZE - 1 && *text && *text != '\n'; i++, text++) {
        name[i] = *text;
        if (text[0] == '\\' && (text[1] == 'n' || text[1] == '\\'))
            name[i] = *++text == 'n' ? '\n' : '\\';
    }
}

static bool take_key(const char **line, const char *key)
{
    if (strncmp(*line, key, strlen(key)) != 0)
        return false;
    *line += strlen(key);
    return true;
}

static void parse_memory_line(const char *line, ProcStatus *status)
{
    if (take_key(&line, "VmSize:"))
        status->sample.image = take_number(&line) * KIB;
    else if (take_key(&line, "VmHWM:"))
        status->resident_peak = take_number(&line) * KIB;
    else if (take_key(&line, "VmRSS:"))
        status->sample.resident = take_number(&line) * KIB;
    else if (take_key(&line, "RssFile:"))
        status->sample.cache = take_number(&line) * KIB;
    else if (take_key(&line, "RssShmem:"))
        status->sample.by_kind[MEMORY_SHARED] = take_number(&line) * KIB;
    else if (take_key(&line, "HugetlbPages:"))
        status->sample.by_kind[MEMORY_HUGETLB] = take_number(&line) * KIB;
    else if (take_key(&line, "VmSwap:"))
        status->sample.swap = take_number(&line) * KIB;
}

/* Returns whether this was the last line that matters. */
static bool parse_status_line(const char *line, ProcStatus *status)
{
    if (*line == 'V' || *line == 'R' || *line == 'H') {
        parse_memory_line(line, status);
    } else if (take_key(&line, "Name:\t")) {
        parse_name(line, status->sample.command);
    } else if (take_key(&line, "State:")) {
        status->sample.state = *skip_blanks(line);
    } else if (take_key(&line, "Tgid:")) {
        status->tgid = (pid_t)take_number(&line);
    } else if (take_key(&line, "PPid:")) {
        status->sample.parent_pid = (pid_t)take_number(&line);
    } else if (take_key(&line, "Uid:")) {
        status->sample.uid = (uid_t)take_number(&line);
        status->effective_uid = (uid_t)take_number(&line);
        status->saved_uid = (uid_t)take_number(&line);
    } else if (take_key(&line, "Gid:")) {
        status->gid = (gid_t)take_number(&line);
    } else if (take_key(&line, "Groups:")) {
        status->groups = line;
    } else if (take_key(&line, "Threads:")) {
        status->sample.threads = (int32_t)take_number(&line);
        return true;
    }
    return false;
}

int procfs_parse_status(const char *text, ProcStatus *ret)
{
    *ret = (ProcStatus){.groups = ""};
    while (!parse_status_line(text, ret)) {
        text = strchr(text, '\n');
        if (!text)
            return -EBADMSG;
        text++;
    }
    const char *pending = strstr(text, "\nShdPnd:");
    if (pending)
        ret->stop_pending = strtoull(pending + strlen("\nShdPnd:"), NULL, 16) >> (SIGSTOP - 1) & 1;
    /* The resident size is anonymous plus shared plus mapped files. */
    int64_t *sizes = ret->sample.by_kind;
    sizes[MEMORY_ANON] = MAX(ret->sample.resident - ret->sample.cache - sizes[MEMORY_SHARED], 0);
    ret->sample.memory = sizes[MEMORY_ANON] + sizes[MEMORY_SHARED] + sizes[MEMORY_HUGETLB];
    return 0;
}

int procfs_parse_stat(const char *text, ProcStat *ret)
{
    const char *field = strrchr(text, ')');

    for (int number = STAT_FIRST_AFTER_NAME; number <= STAT_START; number++) {
        field = field ? strchr(field, ' ') : NULL;
        if (!field)
            return -EBADMSG;
        field++;
        if (number == STAT_FLAGS)
            ret->runs_parents_program = take_number(&field) & PF_FORKNOEXEC;
        else if (number == STAT_MINOR_FAULTS)
            ret->faults = take_number(&field);
        else if (number == STAT_REAPED_USER)
            ret->reaped.user = take_number(&field) * procfs_tick_usec();
        else if (number == STAT_REAPED_SYSTEM)
            ret->reaped.system = take_number(&field) * procfs_tick_usec();
    }
    if (!is_digit(*field))
        return -EBADMSG;
    ret->start_ticks = take_number(&field);
    return 0;
}

int64_t procfs_parse_number(const char *text, const char *key)
{
    const char *line = strstr(text, key);

    return line && take_key(&line, key) ? take_number(&line) : UNKNOWN;
}

int64_t procfs_parse_size(const char *text, const char *key)
{
    int64_t number = procfs_parse_number(text, key);

    return number == UNKNOWN ? UNKNOWN : number * KIB;
}

void procfs_parse_marks(const char *text, Mark ret[N_MARK_LIMITS])
{
    for (int i = 0; i < N_MARK_LIMITS; i++) {
        const char *line = strstr(text, MARK_LIMITS[i].line);
        char *rest;
        struct rlimit limit = {strtoull(line ? line + strlen(MARK_LIMITS[i].line) : "", &rest, 10),
                               0};

        limit.rlim_max = strtoull(rest, NULL, 10);
        ret[i] = mark_from_limit(limit);
    }
}
