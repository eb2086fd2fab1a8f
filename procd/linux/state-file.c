#include "procd/driver/state-file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/linux/owned-file.h"

#define MAX_FILE_BYTES (1024 * MIB)
/* At least half of this is kept allocated beyond the end of the file. */
#define RESERVE_BYTES (64 * KIB)

/* Of the process that writes: the file that has the name, and the one that is to replace it. */
static int current = -1, fresh = -1;
static off_t reserved_to;

void state_file_boot_id(char boot_id[BOOT_ID_SIZE + 1])
{
    sd_id128_t id = SD_ID128_NULL;

    sd_id128_get_boot(&id);
    snprintf(boot_id, BOOT_ID_SIZE + 1, SD_ID128_UUID_FORMAT_STR, SD_ID128_FORMAT_VAL(id));
}

bool state_file_is_in_memory(const char *path)
{
    CLEANUP(freep) char *copy = xasprintf("%s", path);
    struct statfs info;

    return statfs(dirname(copy), &info) == 0 && info.f_type == TMPFS_MAGIC;
}

void state_file_set_aside(const char *path, const char *why)
{
    CLEANUP(freep) char *aside = xasprintf("%s.aside.%lld", path, (long long)clock_wall());

    if (rename(path, aside) < 0)
        log_warning("the state file %s %s, and cannot be set aside: %m", path, why);
    else
        log_warning("the state file %s; it was set aside as %s", why, aside);
}

static const char *distrust(const struct stat *info)
{
    if (!S_ISREG(info->st_mode))
        return "is not a regular file";
    if (info->st_uid != geteuid())
        return "belongs to another user";
    if (info->st_mode & (S_IWGRP | S_IWOTH))
        return "can be written by others";
    return info->st_size > MAX_FILE_BYTES ? "is too large" : NULL;
}

bool state_file_read(const char *path, Buffer *contents)
{
    CLEANUP(closep) int handle = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat info;

    if (handle < 0 || fstat(handle, &info) < 0) {
        if (errno != ENOENT)
            log_warning("cannot open the state file %s: %m", path);
        return false;
    }
    /* Through the handle, so that what is read is what was checked. */
    CLEANUP(freep) char *same = xasprintf("/proc/self/fd/%d", handle);
    if (!distrust(&info) && buffer_read_file(contents, AT_FDCWD, same, SIZE_MAX))
        return true;
    state_file_set_aside(path, distrust(&info) ? distrust(&info) : "cannot be read");
    return false;
}

/* A daemon whose files were removed must not replace those of one that has come since. */
static bool owns_name(const Lock *lock)
{
    struct stat info;

    return lstat(lock->path, &info) == 0 && info.st_ino == lock->inode;
}

void state_file_remove(const char *path, const Lock *lock)
{
    CLEANUP(freep) char *fresh_path = xasprintf("%s.new", path);

    if (!owns_name(lock))
        return;
    unlink(fresh_path);
    unlink(path);
}

static int write_new_file(const StatePiece *piece, size_t size, const char *fresh_path)
{
    if (piece->first) {
        closep(&fresh);
        if (!owns_name(&piece->lock))
            return -ESTALE;
        unlink(fresh_path);
        fresh = open(fresh_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    }
    if (fresh < 0)
        return piece->first ? -errno : -ESTALE;
    int error = fd_write_all(fresh, piece->bytes, size);
    if (error || !piece->last)
        return error;
    /* A successor may have taken the name while this write was stalled. */
    if (!owned_file_is_ours(fresh_path, fresh))
        return -ESTALE;
    /* Nothing is synced: the state need not outlive the machine. */
    if (rename(fresh_path, piece->path) < 0)
        return -errno;
    closep(&current);
    current = fd_take(&fresh);
    reserved_to = 0;
    return 0;
}

static int reserve_space(void)
{
    struct stat info;

    if (fstat(current, &info) < 0 || info.st_nlink == 0)
        return -ENOENT;
    if (reserved_to >= info.st_size + RESERVE_BYTES / 2)
        return 0;
    /* Some file systems cannot reserve space at all. */
    if (fallocate(current, FALLOC_FL_KEEP_SIZE, info.st_size, RESERVE_BYTES) < 0 &&
        (errno == ENOSPC || errno == EDQUOT))
        return STATE_NO_RESERVE;
    reserved_to = info.st_size + RESERVE_BYTES;
    return 0;
}

int state_file_write(const void *request, size_t size, UNUSED WorkResult *result)
{
    const StatePiece *piece = request;
    char fresh_path[PATH_MAX];
    int error;

    size -= offsetof(StatePiece, bytes);
    if (piece->appends) {
        error = current < 0 ? -ESTALE : fd_write_all(current, piece->bytes, size);
        if (error)
            closep(&current);
    } else {
        snprintf(fresh_path, sizeof(fresh_path), "%s.new", piece->path);
        error = write_new_file(piece, size, fresh_path);
        if (error) {
            owned_file_remove(fresh_path, fresh);
            closep(&fresh);
        }
    }
    return error || !piece->last ? error : reserve_space();
}
