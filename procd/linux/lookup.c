#include "procd/driver/lookup.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procd/linux/helper.h"
#include "procd/linux/privilege.h"
#include "procd/linux/procfs.h"

#define MAX_AD_BYTES MIB
#define LOG_TAIL_BYTES (64 * KIB)
#define MAX_GROUPS 256

int account_look_up(const void *login, UNUSED size_t size, WorkResult *result)
{
    const struct passwd *account = getpwnam(login);

    if (!account)
        return -ENODATA;
    result->size = sizeof(uint64_t);
    memcpy(result->bytes, &(uint64_t){account->pw_uid}, result->size);
    return 0;
}

int account_name_look_up(const void *uid, UNUSED size_t size, WorkResult *result)
{
    const struct passwd *account = getpwuid(*(const uid_t *)uid);

    if (!account)
        return -ENODATA;
    text_copy_cut(result->bytes, MAX_NAME_BYTES + 1, account->pw_name);
    result->size = strlen(result->bytes) + 1;
    return 0;
}

/* The lines are Name = value, in any letter case. */
static const char *find_attribute(const char *text, const char *name)
{
    for (; text; text = strchr(text, '\n')) {
        text += strspn(text, "\n");
        if (strncasecmp(text, name, strlen(name)) != 0)
            continue;
        const char *rest = text + strlen(name);
        rest += strspn(rest, " ");
        if (*rest == '=')
            return rest + 1 + strspn(rest + 1, " ");
    }
    return NULL;
}

/* An expression is unknown. */
static int64_t find_amount(const char *text, const char *name, int64_t scale)
{
    const char *value = find_attribute(text, name);
    char *end = NULL;
    double number = value ? strtod(value, &end) * (double)scale : -1;

    if (!value || end == value || !strchr("\n", end[strspn(end, " \r")]))
        return UNKNOWN;
    return number >= 0 && number < (double)(INT64_C(1) << 52) ? (int64_t)number : UNKNOWN;
}

/* Appends it, with a space before it if need be. In these files only a quote is escaped. */
static void find_string(const char *text, const char *name, Buffer *out)
{
    const char *value = find_attribute(text, name);
    const char *end =
        value && *value == '"' ? memrchr(value + 1, '"', strcspn(value + 1, "\n")) : NULL;

    if (end && end > value + 1 && out->size)
        buffer_append_text(out, " ");
    for (const char *c = end ? value + 1 : NULL; c && c < end; c++)
        if (c[0] != '\\' || c[1] != '"' || c + 1 == end)
            buffer_append(out, c, 1);
    *buffer_reserve(out, 1) = '\0';
}

/* In the attribute Arguments, single quotes keep words together, and two of them within are one. */
static void unquote_arguments(char *text)
{
    bool quoted = false;

    for (const char *next = text; *next; next++) {
        if (*next != '\'' || (quoted && next[1] == '\'' && next++))
            *text++ = *next;
        else
            quoted = !quoted;
    }
    *text = '\0';
}

/* The job can change it, and it must not pass for a pid or an option when an admin types it. */
static void take_slot_name(const char *text, int length, JobAd *ad)
{
    if (isalpha((unsigned char)*text) && !memchr(text, ':', (size_t)length))
        snprintf(ad->slot, sizeof(ad->slot), "%.*s", length, text);
}

static int64_t find_request(const char *job, const char *slot, const char *name, int64_t scale)
{
    int64_t amount = find_amount(job, name, scale);

    return amount == UNKNOWN ? find_amount(slot, name + strlen("Request"), scale) : amount;
}

void job_ad_parse(const char *job, const char *slot, JobAd *ad)
{
    CLEANUP(buffer_deinit) Buffer owner = {0}, command = {0}, name = {0};
    int64_t cluster = find_amount(job, "ClusterId", 1), process = find_amount(job, "ProcId", 1);

    if (cluster != UNKNOWN && process != UNKNOWN)
        snprintf(ad->job_id, sizeof(ad->job_id), "%lld.%lld", (long long)cluster,
                 (long long)process);
    find_string(job, "Owner", &owner);
    text_copy_cut(ad->owner, sizeof(ad->owner), owner.data);
    find_string(job, "Cmd", &command);
    size_t program = command.size;
    find_string(job, "Arguments", &command);
    if (command.size == program)
        find_string(job, "Args", &command);
    else
        unquote_arguments(command.data + program);
    text_copy_cut(ad->command_line, sizeof(ad->command_line), command.data);
    find_string(slot, "Name", &name);
    if (strchr(name.data, '@'))
        take_slot_name(name.data, (int)strcspn(name.data, "@"), ad);
    ad->request = (JobRequest){find_request(job, slot, "RequestCpus", SEC),
                               find_request(job, slot, "RequestMemory", MIB),
                               find_request(job, slot, "RequestGPUs", 1)};
    if (*ad->job_id && ad->request.gpus == UNKNOWN)
        ad->request.gpus = 0;
}

/* Up to most bytes of a plain file, from its start or its end. An empty string if it is not one. */
static char *read_text(int folder, const char *path, int64_t most, bool from_end)
{
    struct stat info;

    if (!path || fstatat(folder, path, &info, 0) < 0 || !S_ISREG(info.st_mode))
        return xcalloc(1);
    CLEANUP(closep) int fd = openat(folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    int64_t size = MIN(info.st_size, most);
    char *text = xcalloc((size_t)size + 1);
    if (pread(fd, text, (size_t)size, from_end ? info.st_size - size : 0) < 0)
        *text = '\0';
    return text;
}

static void read_ads(int folder, const char *job_path, const char *slot_path, JobAd *ad)
{
    CLEANUP(freep) char *job = read_text(folder, job_path, MAX_AD_BYTES, false);
    CLEANUP(freep) char *slot = read_text(folder, slot_path, MAX_AD_BYTES, false);

    job_ad_parse(job, slot, ad);
}

static const char *find_variable(const char *strings, size_t size, const char *prefix)
{
    for (const char *end = strings + size; strings < end; strings += strlen(strings) + 1)
        if (strncmp(strings, prefix, strlen(prefix)) == 0)
            return strings + strlen(prefix);
    return NULL;
}

static int read_as_job(int directory, JobAd *ad)
{
    const char *strings;
    size_t size;
    int error = procfs_environment(directory, &strings, &size);

    if (error)
        return error;
    const char *slot = find_variable(strings, size, "_CONDOR_SLOT=");
    read_ads(AT_FDCWD, find_variable(strings, size, "_CONDOR_JOB_AD="),
             find_variable(strings, size, "_CONDOR_MACHINE_AD="), ad);
    if (slot)
        take_slot_name(slot, (int)strlen(slot), ad);
    return 0;
}

static int become_job(int directory)
{
    CLEANUP(buffer_deinit) Buffer numbers = {0};
    gid_t groups[MAX_GROUPS];
    size_t count = 0;
    ProcStatus status;
    int error = procfs_status(directory, &status);

    if (error)
        return error;
    procfs_parse_numbers(status.groups, &numbers);
    for (; count < MIN(BUFFER_COUNT(&numbers, uint64_t), MAX_GROUPS); count++)
        groups[count] = (gid_t)BUFFER_AT(&numbers, uint64_t, count);
    return privilege_borrow(status.sample.uid, status.gid, groups, count);
}

int job_ad_read(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const JobAdRequest *request = bytes;
    JobAd *ad = memset(result->bytes, 0, sizeof(*ad));
    uint32_t proc_inode;
    CLEANUP(closep) int directory = procfs_open(request->pid, &proc_inode);

    if (directory < 0 || proc_inode != request->proc_inode)
        return -ESRCH;
    int error = become_job(directory);
    helper_follow_daemon(SIGKILL);
    if (!error)
        error = read_as_job(directory, ad);
    privilege_return();
    helper_follow_daemon(SIGKILL);
    result->size = sizeof(*ad);
    return error;
}

int sandbox_ads_read(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const JobAdRequest *request = bytes;
    JobAd *ad = memset(result->bytes, 0, sizeof(*ad));
    uint32_t proc_inode;
    struct stat info;
    CLEANUP(closep) int directory = procfs_open(request->pid, &proc_inode);
    CLEANUP(closep) int sandbox = openat(directory, "cwd", O_PATH | O_DIRECTORY | O_CLOEXEC);

    if (fstat(sandbox, &info) < 0 || proc_inode != request->proc_inode)
        return -ESRCH;
    int error = privilege_borrow(info.st_uid, info.st_gid, NULL, 0);
    helper_follow_daemon(SIGKILL);
    if (!error)
        read_ads(sandbox, ".job.ad", ".machine.ad", ad);
    privilege_return();
    helper_follow_daemon(SIGKILL);
    ad->uid = info.st_uid;
    result->size = sizeof(*ad);
    return error ? error : *ad->job_id ? 0 : -ENOENT;
}

/* Gives what follows the phrase where it last occurs, or NULL. */
__attribute__((format(printf, 2, 3))) static const char *after_last(const char *text,
                                                                    const char *format, ...)
{
    char phrase[96];
    const char *last = NULL;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(phrase, sizeof(phrase), format, arguments);
    va_end(arguments);
    while (text && (text = strstr(text, phrase)))
        last = text += strlen(phrase);
    return last;
}

static int parse_end(const char *text)
{
    if (text && strncmp(text, "status=", strlen("status=")) == 0)
        return W_EXITCODE(strtol(text + strlen("status="), NULL, 10) & 0xff, 0);
    if (text && strncmp(text, "signal=", strlen("signal=")) == 0)
        return W_EXITCODE(0, strtol(text + strlen("signal="), NULL, 10) & 0x7f);
    return UNKNOWN;
}

int starter_log_read(const void *bytes, UNUSED size_t size, WorkResult *result)
{
    const StarterLogRequest *request = bytes;
    CLEANUP(freep) char *text = read_text(AT_FDCWD, request->path, LOG_TAIL_BYTES, true);
    StarterLogEntry *entry = memset(result->bytes, 0, sizeof(*entry));
    pid_t starter = request->starter;
    const char *own = after_last(text, "(pid:%d) ** PID = ", starter);
    const char *start = after_last(own, "Create_Process succeeded, pid=%d\n", request->pid);
    const char *end = after_last(own ? own : text, "Process exited, pid=%d, ", request->pid);

    entry->status = parse_end(end);
    entry->lacked_memory = after_last(end, "(pid:%d) Job was held due to OOM event", starter) ||
                           after_last(end, "(pid:%d) Evicting job because system is out", starter);
    /* A starter logs nothing of its hooks, and announces its scripts. */
    entry->is_helper = own && !start && !end;
    if (start) {
        text[start - text] = '\0';
        const char *program = after_last(own, "(pid:%d) About to exec ", starter);

        entry->is_helper =
            program && (strncmp(program, "Pre script: ", strlen("Pre script: ")) == 0 ||
                        strncmp(program, "Post script: ", strlen("Post script: ")) == 0);
    }
    result->size = sizeof(*entry);
    return 0;
}
