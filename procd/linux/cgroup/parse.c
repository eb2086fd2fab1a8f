/* Parsers of the kernel's cgroup files, and arithmetic on cgroup paths. */
#include "procd/linux/cgroup/parse.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define SPACE " \t\r\n"
/* v1 shows "no limit" as LONG_MAX rounded down to a page. */
#define V1_INFINITY (INT64_MAX / 2)

static const struct {
    unsigned controller;
    const char *v1, *v2;
} controller_names[] = {
    {CGROUPS_FREEZER, "freezer", "freezer"}, {CGROUPS_MEMORY, "memory", "memory"},
    {CGROUPS_CPUACCT, "cpuacct", "cpuacct"}, {CGROUPS_CPU, "cpu", "cpu"},
    {CGROUPS_PIDS, "pids", "pids"},          {CGROUPS_IO, "blkio", "io"},
};
#define CONTROLLER_COUNT (sizeof controller_names / sizeof controller_names[0])

static bool word_is(const char *word, size_t length, const char *wanted)
{
    return strlen(wanted) == length && memcmp(word, wanted, length) == 0;
}

static const char *line_next(const char *line)
{
    const char *end = strchrnul(line, '\n');
    return *end ? end + 1 : end;
}

static int64_t digits_value(const char *digits, size_t length)
{
    int64_t value = 0;
    for (size_t i = 0; i < length; i++)
        if (digits[i] < '0' || digits[i] > '9' || __builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, digits[i] - '0', &value))
            return CGROUPS_UNKNOWN;
    return length ? value : CGROUPS_UNKNOWN;
}

static int64_t word_value(const char *text)
{
    text += strspn(text, " \t");
    return digits_value(text, strcspn(text, SPACE));
}

int64_t cgroups_parse_number(const char *text)
{
    size_t length = strcspn(text, SPACE);
    int64_t value = digits_value(text, length);

    /* Linux 3.10 can also show infinity as ULONG_MAX. */
    if (value >= V1_INFINITY || word_is(text, length, "max") || word_is(text, length, "-1") ||
        word_is(text, length, "18446744073709551615"))
        return CGROUPS_UNLIMITED;
    return value;
}

int64_t cgroups_parse_key(const char *text, const char *key)
{
    for (const char *line = text; *line; line = line_next(line))
        if (word_is(line, strcspn(line, SPACE), key))
            return word_value(line + strlen(key));
    return CGROUPS_UNKNOWN;
}

int64_t cgroups_parse_sum(const char *text, const char *prefix)
{
    size_t length = strlen(prefix);
    int64_t sum = 0;

    for (text += strspn(text, SPACE); *text; text += strspn(text, SPACE)) {
        if (strncmp(text, prefix, length) == 0) {
            int64_t value = word_value(text + length);
            if (value < 0 || __builtin_add_overflow(sum, value, &sum))
                return CGROUPS_UNKNOWN;
        }
        text += strcspn(text, SPACE);
    }
    return sum;
}

int64_t cgroups_cpu_rate(int64_t quota, int64_t period)
{
    if (quota <= 0 || period <= 0 || quota > INT64_MAX / USEC_PER_SEC)
        return 0;
    return quota * USEC_PER_SEC / period;
}

int64_t cgroups_parse_cpu_max(const char *text)
{
    return cgroups_cpu_rate(cgroups_parse_number(text), word_value(text + strcspn(text, SPACE)));
}

unsigned cgroups_parse_controllers(const char *text, size_t length)
{
    unsigned controllers = 0;

    for (size_t start = 0, end = 0; end <= length; end++) {
        if (end < length && !strchr("," SPACE, text[end]))
            continue;
        for (size_t i = 0; i < CONTROLLER_COUNT; i++)
            if (word_is(text + start, end - start, controller_names[i].v1) ||
                word_is(text + start, end - start, controller_names[i].v2))
                controllers |= controller_names[i].controller;
        start = end + 1;
    }
    return controllers;
}

const char *cgroups_controller_name(unsigned controller, int version)
{
    for (size_t i = 0; i < CONTROLLER_COUNT; i++)
        if (controller & controller_names[i].controller)
            return version == 1 ? controller_names[i].v1 : controller_names[i].v2;
    return "";
}

bool cgroups_parse_pid(const char **cursor, pid_t *pid)
{
    const char *word = *cursor + strspn(*cursor, SPACE);
    size_t length = strcspn(word, SPACE);
    int64_t value = digits_value(word, length);

    *cursor = word + length;
    *pid = value > 0 && value <= INT_MAX ? (pid_t)value : 0;
    return length > 0;
}

/* The field after skip others on this line; an empty one if the line ends first. */
static const char *field_skip(const char *field, unsigned skip)
{
    while (skip--) {
        field += strcspn(field, " \n");
        field += *field == ' ';
    }
    return field;
}

/* mountinfo writes awkward bytes as a backslash and three octal digits. */
static bool field_unescape(const char *field, char *path, size_t size)
{
    size_t used = 0;

    if (*field != '/')
        return false;
    while (!strchr(" \n", *field)) {
        if (used + 1 == size)
            return false;
        if (field[0] == '\\' && field[1] && strchr("0123", field[1]) && field[2] >= '0' &&
            field[2] <= '7' && field[3] >= '0' && field[3] <= '7') {
            path[used++] = (char)((field[1] - '0') << 6 | (field[2] - '0') << 3 | (field[3] - '0'));
            field += 4;
        } else {
            path[used++] = *field++;
        }
    }
    path[used == 1 ? 0 : used] = '\0';
    return true;
}

static bool mount_parse_line(const char *line, struct cgroups_mount *mount)
{
    const char *separator = memmem(line, strcspn(line, "\n"), " - ", 3);
    if (!separator)
        return false;

    const char *type = separator + 3, *options = field_skip(type, 2);
    size_t length = strcspn(type, " \n");
    if (word_is(type, length, "cgroup2"))
        *mount = (struct cgroups_mount){.version = 2};
    else if (word_is(type, length, "cgroup"))
        *mount = (struct cgroups_mount){
            .version = 1,
            .controllers = cgroups_parse_controllers(options, strcspn(options, " \n")),
        };
    else
        return false;
    return field_unescape(field_skip(line, 3), mount->root, sizeof mount->root) &&
           field_unescape(field_skip(line, 4), mount->point, sizeof mount->point);
}

bool cgroups_parse_mount(const char **cursor, struct cgroups_mount *mount)
{
    while (**cursor) {
        const char *line = *cursor;
        *cursor = line_next(line);
        if (mount_parse_line(line, mount))
            return true;
    }
    return false;
}

static int membership_copy(const char *found, const char *root, char *path, size_t size)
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

int cgroups_parse_membership(const char *text, const struct cgroups_hierarchy *hierarchy,
                             char *path, size_t size)
{
    for (const char *line = text; *line; line = line_next(line)) {
        const char *names = line + strcspn(line, ":\n");
        if (*names++ != ':')
            continue;
        size_t length = strcspn(names, ":\n");
        if (names[length] != ':')
            continue;
        if (hierarchy->version == 2
                ? strncmp(line, "0::", 3) == 0
                : (cgroups_parse_controllers(names, length) & hierarchy->controllers) != 0)
            return membership_copy(names + length + 1, hierarchy->root, path, size);
    }
    return -ENOENT;
}

int64_t cgroups_parse_family(const char *name, size_t length)
{
    static const char prefix[] = "family-";
    const size_t skip = sizeof prefix - 1;

    if (length <= skip || memcmp(name, prefix, skip) != 0)
        return CGROUPS_UNKNOWN;
    return digits_value(name + skip, length - skip);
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
    for (size_t start = 0, end = 0; end <= length; end++) {
        if (end < length && name[end] != '/')
            continue;
        const char *part = name + start;
        size_t part_length = end - start;
        start = end + 1;
        if (word_is(part, part_length, ".."))
            return -EINVAL;
        if (part_length == 0 || word_is(part, part_length, "."))
            continue;
        if (part_length > NAME_MAX || used + part_length + 2 > size)
            return -ENAMETOOLONG;
        path[used++] = '/';
        memcpy(path + used, part, part_length);
        used += part_length;
    }
    path[used] = '\0';
    return 0;
}
