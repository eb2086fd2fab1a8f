#include "procd/store/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "procd/base/log.h"
#include "procd/linux/owned-file.h"
#include "procd/store/format.h"

#define MAX_FILE_BYTES (1024 * MIB)

static char *set_aside(const char *path, const char *why)
{
    CLEANUP(freep) char *aside = xasprintf("%s.aside.%lld", path, (long long)clock_wall());

    if (rename(path, aside) < 0)
        return xasprintf("the state file %s %s, and cannot be set aside: %m", path, why);
    return xasprintf("the state file %s; it was set aside as %s", why, aside);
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

char *state_file_load(Tracker *tracker, const char *path, const char *boot_id)
{
    CLEANUP(closep) int handle = open(path, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat info;

    if (handle < 0 || fstat(handle, &info) < 0)
        return errno == ENOENT ? NULL : xasprintf("cannot open the state file %s: %m", path);
    if (distrust(&info))
        return set_aside(path, distrust(&info));

    /* Through the handle, so that what is read is what was checked. */
    CLEANUP(freep) char *same = xasprintf("/proc/self/fd/%d", handle);
    CLEANUP(freep) char *bytes = xcalloc((size_t)info.st_size + 1);
    ssize_t size = file_read(AT_FDCWD, same, bytes, (size_t)info.st_size + 1);
    if (size < 0)
        return set_aside(path, "cannot be read");

    switch (state_decode(tracker, boot_id, bytes, (size_t)size)) {
    case STATE_DAMAGED:
        return set_aside(path, "is damaged");
    case STATE_NEWER:
        return set_aside(path, "is of a newer format");
    case STATE_OTHER_BOOT:
        log_info("the saved state is from another boot, and is discarded");
        return NULL;
    case STATE_TORN:
        log_warning("the state file has a torn tail; its last change is lost");
        break;
    case STATE_WHOLE:
        break;
    }
    log_info("restored %u families and %u processes", HASH_CNT(by_id, tracker->by_id),
             HASH_COUNT(tracker->processes));
    return NULL;
}

static int write_piece(int *fd, const StatePiece *piece, size_t size, const char *fresh)
{
    const char *path = piece->path_and_bytes, *bytes = path + strlen(path) + 1;
    struct stat info;

    if (piece->begins_file) {
        closep(fd);
        unlink(fresh);
        *fd = open(fresh, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    }
    if (*fd < 0)
        return piece->begins_file ? -errno : -ESTALE;
    int error = fd_write_all(*fd, bytes, size - (size_t)(bytes - (const char *)piece));
    if (error)
        return error;
    /* A successor may have taken the name while this write was stalled. */
    if (piece->ends_file && !owned_file_is_ours(fresh, *fd))
        return -ESTALE;
    /* Nothing is synced: the state need not outlive the machine. */
    if (piece->ends_file && rename(fresh, path) < 0)
        return -errno;
    return fstat(*fd, &info) == 0 && info.st_nlink > 0 ? 0 : -ENOENT;
}

int state_file_write(const void *request, size_t size, UNUSED WorkResult *result)
{
    static int fd = -1;
    const StatePiece *piece = request;
    char fresh[PATH_MAX];

    snprintf(fresh, sizeof(fresh), "%s.new", piece->path_and_bytes);
    int error = write_piece(&fd, piece, size, fresh);
    if (error) {
        owned_file_remove(fresh, fd);
        closep(&fd);
    }
    return error;
}
