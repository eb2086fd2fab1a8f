#include "procd/linux/owned-file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    STALE_SECONDS = 60
};

static bool leads_to(const char *path, int fd, struct stat *named)
{
    struct stat held;

    return lstat(path, named) == 0 && fstat(fd, &held) == 0 && named->st_dev == held.st_dev &&
           named->st_ino == held.st_ino;
}

bool owned_file_is_ours(const char *path, int fd)
{
    struct stat info;

    return leads_to(path, fd, &info);
}

bool owned_file_keep(const char *path, int fd)
{
    struct stat info;

    if (!leads_to(path, fd, &info))
        return false;
    if (labs(time(NULL) - info.st_mtime) > STALE_SECONDS ||
        labs(time(NULL) - info.st_atime) > STALE_SECONDS)
        utimensat(AT_FDCWD, path, NULL, AT_SYMLINK_NOFOLLOW);
    return true;
}

void owned_file_remove(const char *path, int fd)
{
    if (owned_file_is_ours(path, fd))
        unlink(path);
}
