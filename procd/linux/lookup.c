#include "procd/driver/lookup.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "procd/linux/helper.h"
#include "procd/linux/privilege.h"
#include "procd/linux/procfs.h"

#define MAX_AD_BYTES MIB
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

void job_ad_parse(const char *text, JobAd *ad)
{
    const char *cluster = find_attribute(text, "ClusterId");
    const char *process = find_attribute(text, "ProcId");
    const char *owner = find_attribute(text, "Owner");

    if (cluster && process)
        snprintf(ad->job_id, sizeof(ad->job_id), "%lld.%lld", strtoll(cluster, NULL, 10),
                 strtoll(process, NULL, 10));
    if (owner && *owner == '"')
        snprintf(ad->owner, sizeof(ad->owner), "%.*s", (int)strcspn(owner + 1, "\"\n"), owner + 1);
}

static void read_ad_file(const char *path, JobAd *ad)
{
    struct stat info;

    if (stat(path, &info) < 0 || !S_ISREG(info.st_mode))
        return;
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    CLEANUP(freep) char *text = xcalloc((size_t)MIN(info.st_size, MAX_AD_BYTES) + 1);
    if (fd >= 0 && read(fd, text, (size_t)MIN(info.st_size, MAX_AD_BYTES)) > 0)
        job_ad_parse(text, ad);
}

static const char *find_variable(const char *strings, size_t size, const char *prefix)
{
    for (const char *end = strings + size; strings < end; strings += strlen(strings) + 1)
        if (strncmp(strings, prefix, strlen(prefix)) == 0)
            return strings + strlen(prefix);
    return NULL;
}

/* The job can change it, and it must not pass for a pid or an option when an admin types it. */
static bool is_slot_name(const char *text)
{
    return isalpha((unsigned char)*text) && !strchr(text, ':');
}

static int read_as_job(int directory, JobAd *ad)
{
    const char *strings;
    size_t size;
    int error = procfs_environment(directory, &strings, &size);

    if (error)
        return error;
    const char *slot = find_variable(strings, size, "_CONDOR_SLOT=");
    const char *path = find_variable(strings, size, "_CONDOR_JOB_AD=");
    if (slot && is_slot_name(slot))
        snprintf(ad->slot, sizeof(ad->slot), "%s", slot);
    if (path)
        read_ad_file(path, ad);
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
