#include "procd/linux/cgroup/parse.h"

#include <errno.h>
#include <limits.h>
#include <string.h>

#define SPACE " \t\r\n"
/* v1 shows "no limit" as LONG_MAX rounded down to a page. */
#define V1_INFINITY (INT64_MAX / 2)

static const struct {
    unsigned controller;
    const char *v1, *v2;
} CONTROLLERS[] = {
    {CGROUP_FREEZER, "freezer", "freezer"}, {CGROUP_MEMORY, "memory", "memory"},
    {CGROUP_CPUACCT, "cpuacct", "cpuacct"}, {CGROUP_CPU, "cpu", "cpu"},
    {CGROUP_PIDS, "pids", "pids"},          {CGROUP_IO, "blkio", "io"},
};

static bool word_is(const char *word, size_t length, const char *wanted)
{
    return strlen(wanted) == length && memcmp(word, wanted, length) == 0;
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');

    return *end ? end + 1 : end;
}

static const char *next_word(const char *word)
{
    word += strcspn(word, SPACE);
    return word + strspn(word, SPACE);
}

static int64_t digits_value(const char *digits, size_t length)
{
    int64_t value = 0;

    for (size_t i = 0; i < length; i++)
        if (digits[i] < '0' || digits[i] > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digits[i] - '0', &value))
            return UNKNOWN;
    return length ? value : UNKNOWN;
}

static int64_t word_value(const char *text)
{
    text += strspn(text, " \t");
    return digits_value(text, strcspn(text, SPACE));
}

int64_t cgroups_parse_number(const char *text)
{
    size_t length = text ? strcspn(text, SPACE) : 0;
    int64_t value = digits_value(text, length);

    /* Linux 3.10 can also show infinity as ULONG_MAX. */
    if (value >= V1_INFINITY || word_is(text, length, "max") || word_is(text, length, "-1") ||
        word_is(text, length, "18446744073709551615"))
        return CGROUP_UNLIMITED;
    return value;
}

int64_t cgroups_parse_key(const char *text, const char *key)
{
    for (const char *line = text; line && *line; line = next_line(line))
        if (word_is(line, strcspn(line, SPACE), key))
            return word_value(line + strlen(key));
    return UNKNOWN;
}

int64_t cgroups_parse_sum(const char *text, const char *prefix)
{
    int64_t sum = 0;

    for (const char *word = text; word && *word; word = next_word(word)) {
        bool wanted = strncmp(word, prefix, strlen(prefix)) == 0;
        int64_t value = wanted ? word_value(word + strlen(prefix)) : 0;

        if (value < 0 || __builtin_add_overflow(sum, value, &sum))
            return UNKNOWN;
    }
    return text ? sum : UNKNOWN;
}

int64_t cgroups_parse_family(const char *name, size_t length)
{
    const size_t skip = strlen("family-");

    if (length <= skip || memcmp(name, "family-", skip) != 0)
        return UNKNOWN;
    return digits_value(name + skip, length - skip);
}

void cgroups_parse_pids(const char *text, Buffer *pids)
{
    for (const char *word = text; word && *word; word = next_word(word)) {
        int64_t value = word_value(word);
        pid_t pid = value > 0 && value <= INT_MAX ? (pid_t)value : 0;

        BUFFER_PUSH(pids, pid);
    }
}

unsigned cgroups_parse_controllers(const char *text, size_t length)
{
    unsigned controllers = 0;

    for (size_t start = 0, size; start < length; start += size + 1) {
        size = MIN(strcspn(text + start, "," SPACE), length - start);
        for (size_t i = 0; i < ARRAY_SIZE(CONTROLLERS); i++)
            if (word_is(text + start, size, CONTROLLERS[i].v1) ||
                word_is(text + start, size, CONTROLLERS[i].v2))
                controllers |= CONTROLLERS[i].controller;
    }
    return controllers;
}

const char *cgroups_controller_name(unsigned controller, int version)
{
    for (size_t i = 0; i < ARRAY_SIZE(CONTROLLERS); i++)
        if (controller & CONTROLLERS[i].controller)
            return version == 1 ? CONTROLLERS[i].v1 : CONTROLLERS[i].v2;
    return "";
}

/* The field after skip others on this line; an empty one if the line ends first. */
static const char *skip_fields(const char *field, unsigned skip)
{
    while (skip--) {
        field += strcspn(field, " \n");
        field += *field == ' ';
    }
    return field;
}

/* mountinfo writes awkward bytes as a backslash and three octal digits. */
static bool unescape_path(const char *field, char path[CGROUP_MOUNT_SIZE])
{
    size_t used = 0;

    for (; !strchr(" \n", *field) && used < CGROUP_MOUNT_SIZE - 1; field++) {
        path[used++] = *field;
        if (*field == '\\' && strspn(field + 1, "01234567") >= 3) {
            path[used - 1] = (char)((field[1] & 3) << 6 | (field[2] & 7) << 3 | (field[3] & 7));
            field += 3;
        }
    }
    path[used] = '\0';
    if (*path != '/' || !strchr(" \n", *field))
        return false;
    if (used == 1)
        *path = '\0';
    return true;
}

bool cgroups_parse_mount(const char **cursor, CgroupHierarchy *ret)
{
    while (**cursor) {
        const char *line = *cursor, *separator = memmem(line, strcspn(line, "\n"), " - ", 3);
        const char *type = separator ? separator + 3 : "", *options = skip_fields(type, 2);

        *cursor = next_line(line);
        if (word_is(type, strcspn(type, " \n"), "cgroup2"))
            *ret = (CgroupHierarchy){.version = 2};
        else if (word_is(type, strcspn(type, " \n"), "cgroup"))
            *ret = (CgroupHierarchy){
                1, .controllers = cgroups_parse_controllers(options, strcspn(options, " \n"))};
        else
            continue;
        if (unescape_path(skip_fields(line, 3), ret->root) &&
            unescape_path(skip_fields(line, 4), ret->mount))
            return true;
    }
    return false;
}

static int copy_membership(const char *found, const char *root, char *path, size_t size)
{
    size_t length = strcspn(found, "\n");

    if (*found != '/')
        return -EINVAL;
    if (length >= size)
        return -ENAMETOOLONG;
    memcpy(path, found, length);
    path[length == 1 ? 0 : length] = '\0';

    /* A cgroup outside our namespace starts with "/..". */
    if (!cgroups_path_within(path, root) || cgroups_path_within(path + strlen(root), "/.."))
        return -EXDEV;
    memmove(path, path + strlen(root), strlen(path) - strlen(root) + 1);
    return 0;
}

int cgroups_parse_membership(const char *text, const CgroupHierarchy *hierarchy, char *path,
                             size_t size)
{
    for (const char *line = text; *line; line = next_line(line)) {
        const char *names = line + strcspn(line, ":\n");
        size_t length = *names == ':' ? strcspn(++names, ":\n") : 0;

        if (names[length] != ':')
            continue;
        if (hierarchy->version == 2
                ? strncmp(line, "0::", 3) == 0
                : (cgroups_parse_controllers(names, length) & hierarchy->controllers) != 0)
            return copy_membership(names + length + 1, hierarchy->root, path, size);
    }
    return -ENOENT;
}

bool cgroups_path_within(const char *path, const char *ancestor)
{
    size_t length = strlen(ancestor);

    return strncmp(path, ancestor, length) == 0 && (path[length] == '\0' || path[length] == '/');
}

int cgroups_path_clean(const char *name, size_t length, char *path, size_t size)
{
    size_t used = 0;

    if (memchr(name, '\0', length) || memchr(name, '\n', length))
        return -EINVAL;
    for (size_t start = 0, part; start < length; start += part + 1) {
        const char *slash = memchr(name + start, '/', length - start);

        part = slash ? (size_t)(slash - name) - start : length - start;
        if (word_is(name + start, part, ".."))
            return -EINVAL;
        if (part == 0 || word_is(name + start, part, "."))
            continue;
        if (part > NAME_MAX || used + part + 2 > size)
            return -ENAMETOOLONG;
        path[used] = '/';
        memcpy(path + used + 1, name + start, part);
        used += part + 1;
    }
    path[used] = '\0';
    return 0;
}
