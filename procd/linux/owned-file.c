#include "procd/linux/owned-file.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define STALE_SECONDS 60

OwnedFile owned_file_identify(const char *path, int fd)
{
    struct stat info;

    return fstat(fd, &info) < 0 ? (OwnedFile){0} : (OwnedFile){path, info.st_dev, info.st_ino};
}

static bool has_its_name(const OwnedFile *file, struct stat *info)
{
    return file->path && lstat(file->path, info) == 0 && info->st_dev == file->device &&
           info->st_ino == file->inode;
}

bool owned_file_is_ours(const char *path, int fd)
{
    OwnedFile file = owned_file_identify(path, fd);
    struct stat info;

    return has_its_name(&file, &info);
}

bool owned_file_keep(const OwnedFile *file)
{
    struct stat info;

    if (!has_its_name(file, &info))
        return false;
    if (labs(time(NULL) - info.st_mtime) > STALE_SECONDS ||
        labs(time(NULL) - info.st_atime) > STALE_SECONDS)
        utimensat(AT_FDCWD, file->path, NULL, AT_SYMLINK_NOFOLLOW);
    return true;
}

void owned_file_remove(const char *path, int fd)
{
    if (owned_file_is_ours(path, fd))
        unlink(path);
}
