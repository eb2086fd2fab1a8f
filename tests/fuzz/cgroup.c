/* The files of cgroups, mountinfo, /proc/PID/cgroup, and the names that HTCondor asks for. */
#include "fuzz.h"

#include "procd/linux/cgroup/parse.h"

static void require_count(int64_t number)
{
    REQUIRE(number >= 0 || number == UNKNOWN);
}

static void require_path_inside_tree(const char *path)
{
    for (const char *dots = path; (dots = strstr(dots, "..")); dots++)
        REQUIRE((dots > path && dots[-1] != '/') || (dots[2] != '/' && dots[2] != '\0'));
}

static void parse_membership(const char *text)
{
    static const CgroupHierarchy hierarchies[] = {
        {.version = 2, .root = "/"},
        {.version = 2, .root = "/pod"},
        {.version = 1, .root = "/", .controllers = ~0U},
    };
    char path[64];

    for (size_t i = 0; i < sizeof(hierarchies) / sizeof(*hierarchies); i++)
        if (cgroups_parse_membership(text, &hierarchies[i], path, sizeof(path)) >= 0)
            REQUIRE(memchr(path, 0, sizeof(path)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = fuzz_text(data, size);
    CgroupHierarchy mount;
    char path[64];
    Buffer pids = {0};

    require_count(cgroups_parse_number(text));
    require_count(cgroups_parse_key(text, "usage_usec"));
    require_count(cgroups_parse_sum(text, "rbytes="));
    require_count(cgroups_parse_family(text, strlen(text)));
    cgroups_parse_controllers(text, strlen(text));
    cgroups_parse_pids(text, &pids);
    BUFFER_FOREACH (&pids, pid_t, pid)
        REQUIRE(*pid >= 0);
    buffer_deinit(&pids);
    for (const char *cursor = text; cgroups_parse_mount(&cursor, &mount);)
        REQUIRE(memchr(mount.root, 0, sizeof(mount.root)) &&
                memchr(mount.mount, 0, sizeof(mount.mount)));
    parse_membership(text);
    if (cgroups_path_clean((const char *)data, size, path, sizeof(path)) >= 0)
        require_path_inside_tree(path);
    free(text);
    return 0;
}
