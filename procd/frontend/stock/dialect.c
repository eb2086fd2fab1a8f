#include "procd/frontend/stock/dialect.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "procd/linux/procfs.h"

#define LIBRARY "/libcondor_utils"
#define VERSION_TAG "$CondorVersion: "

static const char *const NAMES[] = {"auto", "A", "B", "C", "D", "E"};
static const char *const VERSIONS[] = {"of any version", "8.7 or earlier", "8.8 to 9.0",
                                       "9.1 to 9.10",    "9.11 to 10.9",   "23.0 or later"};

static bool take_number(const char **text, long *ret)
{
    char *end;

    if (**text < '0' || **text > '9')
        return false;
    *ret = strtol(*text, &end, 10);
    *text = end;
    return true;
}

/* Reads MAJOR, a separator and MINOR, and leaves *text after them. */
static int take_version(const char **text, char separator)
{
    long major, minor;

    if (!take_number(text, &major) || *(*text)++ != separator || !take_number(text, &minor))
        return -EINVAL;
    if (major < 8 || (major == 8 && minor < 8))
        return DIALECT_A;
    if (major == 8 || (major == 9 && minor == 0))
        return DIALECT_B;
    if (major == 9 && minor <= 10)
        return DIALECT_C;
    return major < 23 ? DIALECT_D : DIALECT_E;
}

int dialect_parse(const char *text)
{
    for (size_t i = 0; i < ARRAY_SIZE(NAMES); i++)
        if (strcasecmp(text, NAMES[i]) == 0)
            return (int)i;

    int dialect = take_version(&text, '.');
    return dialect < 0 || text[strspn(text, ".0123456789")] ? -EINVAL : dialect;
}

const char *dialect_name(Dialect dialect)
{
    return NAMES[dialect];
}

const char *dialect_versions(Dialect dialect)
{
    return VERSIONS[dialect];
}

static int dialect_of_file(const char *path)
{
    CLEANUP(closep) int fd = open(path, O_RDONLY | O_CLOEXEC);
    int dialect = -ENODATA;
    struct stat info;

    if (fd < 0 || fstat(fd, &info) < 0)
        return dialect;
    char *start = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (start == MAP_FAILED)
        return dialect;

    /* The tag also occurs with no version after it, in the code that looks for it. */
    const char *tag = start, *end = start + info.st_size;
    while (dialect < 0 &&
           (tag = memmem(tag, (size_t)(end - tag), VERSION_TAG, strlen(VERSION_TAG)))) {
        char version[16] = "";
        const char *text = version;

        tag += strlen(VERSION_TAG);
        memcpy(version, tag, MIN(sizeof(version) - 1, (size_t)(end - tag)));
        dialect = take_version(&text, '.');
    }
    munmap(start, (size_t)info.st_size);
    return dialect < 0 ? -ENODATA : dialect;
}

bool dialect_process_is_condor(pid_t pid)
{
    ProcStatus status;

    return procfs_status_of(pid, &status) == 0 &&
           strncmp(status.sample.command, "condor_", strlen("condor_")) == 0;
}

int dialect_of_process(pid_t pid)
{
    CLEANUP(freep) char *path = xasprintf("%s/%d/maps", procfs_root(), pid), *line = NULL;
    CLEANUP(freep) char *program = xasprintf("%s/%d/exe", procfs_root(), pid);
    FILE *maps = fopen(path, "re");
    const char *library = NULL;
    size_t size = 0;

    while (maps && !library && getline(&line, &size, maps) > 0)
        library = strstr(line, LIBRARY);
    if (maps)
        fclose(maps);
    if (!library)
        return dialect_process_is_condor(pid) ? dialect_of_file(program) : DIALECT_AUTO;

    library += strlen(LIBRARY);
    int dialect = *library++ == '_' ? take_version(&library, '_') : -EINVAL;
    if (dialect > 0)
        return dialect;
    line[strcspn(line, "\n")] = '\0';
    dialect = dialect_of_file(strchr(line, '/'));
    return dialect > 0 ? dialect : dialect_of_file(program);
}
