/*
 * The cgroup module on made-up trees: other kernels' files, and faults that no test can cause.
 * libcgroup knows only the real mounts, so nothing here makes, limits or removes a v1 cgroup.
 */
#include <check.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "procd/linux/cgroup/dir.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define FAMILY "/top/family-7"
#define TERABYTE (INT64_C(1) << 40)

static char tree[] = "/tmp/procd-cgroups-XXXXXX";
static CgroupLayout layout;
static const CgroupRef group = {&layout, .name = "/family-7"};
static CgroupSample sample;
static CgroupError reason;

static const char *in_tree(const char *directory, const char *file)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", tree, directory, file);
    return path;
}

static void put(const char *directory, const char *file, const char *text)
{
    ck_assert(mkdir(in_tree(directory, ""), 0755) == 0 || errno == EEXIST);
    FILE *stream = fopen(in_tree(directory, file), "we");
    ck_assert_ptr_nonnull(stream);
    fputs(text, stream);
    fclose(stream);
}

static void assert_file(const char *directory, const char *file, const char *expected)
{
    CLEANUP(buffer_deinit) Buffer text = {0};

    ck_assert_pstr_eq(buffer_read_file(&text, AT_FDCWD, in_tree(directory, file), SIZE_MAX),
                      expected);
}

static void tree_setup(void)
{
    memset(tree + sizeof tree - 7, 'X', 6);
    ck_assert_ptr_nonnull(mkdtemp(tree));
    layout = (CgroupLayout){.count = 1, .hierarchies = {{.version = 2, .top = "/top"}}};
    memcpy(layout.hierarchies[0].mount, tree, sizeof tree);
    put("/top", "cgroup.procs", "");
    put(FAMILY, "cgroup.procs", "");
}

static int tree_remove_entry(const char *path, const struct stat *status, int type,
                             struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static void tree_teardown(void)
{
    nftw(tree, tree_remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

static void use_v1(void)
{
    layout.hierarchies[0].version = 1;
    layout.hierarchies[0].controllers =
        CGROUP_FREEZER | CGROUP_MEMORY | CGROUP_CPUACCT | CGROUP_CPU | CGROUP_IO;
}

static void take_sample(void)
{
    ck_assert_int_eq(cgroups_sample(&group, NULL, 0, &sample), 0);
}

START_TEST(numbers_are_exact_unlimited_or_unknown)
{
    ck_assert_int_eq(cgroups_parse_number("5497558138880\n"), 5 * TERABYTE);
    ck_assert_int_eq(cgroups_parse_number("max\n"), CGROUP_UNLIMITED);
    ck_assert_int_eq(cgroups_parse_number("-1\n"), CGROUP_UNLIMITED);
    ck_assert_int_eq(cgroups_parse_number("9223372036854771712\n"), CGROUP_UNLIMITED);
    ck_assert_int_eq(cgroups_parse_number("18446744073709551615\n"), CGROUP_UNLIMITED);
    ck_assert_int_eq(cgroups_parse_number("99999999999999999999"), UNKNOWN);
    ck_assert_int_eq(cgroups_parse_number("12x"), UNKNOWN);
    ck_assert_int_eq(cgroups_parse_number(""), UNKNOWN);
    ck_assert_int_eq(cgroups_parse_key("oom_kill_disable 1\noom_kill 4\n", "oom_kill"), 4);
    ck_assert_int_eq(cgroups_parse_key("anon\n5\n", "anon"), UNKNOWN);
    ck_assert_int_eq(cgroups_parse_sum("a=9223372036854775807 a=1", "a="), UNKNOWN);
}

START_TEST(controllers_are_whole_words)
{
    const char *v2 = "cpuset io memory pids\n", *v1 = "rw,cpu,cpuacct,name=memory";

    ck_assert_uint_eq(cgroups_parse_controllers(v2, strlen(v2)),
                      CGROUP_IO | CGROUP_MEMORY | CGROUP_PIDS);
    ck_assert_uint_eq(cgroups_parse_controllers(v1, strlen(v1)), CGROUP_CPU | CGROUP_CPUACCT);
}

START_TEST(mounts_are_found_among_others)
{
    const char *cursor = "1 0 0:1 / /sys/fs/cgroup ro shared:9 - tmpfs cgroup ro\n"
                         "2 1 0:2 /docker/ab /my\\040memory rw master:3 - cgroup none rw,memory\n"
                         "cut short - cgroup2\n"
                         "3 1 0:3 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw";
    CgroupHierarchy mount;

    ck_assert(cgroups_parse_mount(&cursor, &mount));
    ck_assert_uint_eq(mount.controllers, CGROUP_MEMORY);
    ck_assert_str_eq(mount.root, "/docker/ab");
    ck_assert_str_eq(mount.mount, "/my memory");
    ck_assert(cgroups_parse_mount(&cursor, &mount));
    ck_assert_int_eq(mount.version, 2);
    ck_assert_str_eq(mount.root, "");
    ck_assert(!cgroups_parse_mount(&cursor, &mount));
}

START_TEST(membership_counts_from_the_mount)
{
    const CgroupHierarchy v2 = {.version = 2};
    const CgroupHierarchy v1 = {1, CGROUP_CPU, .root = "/docker/ab"};
    char path[32];

    ck_assert_int_eq(
        cgroups_parse_membership("4:cpuset:/x\n3:cpu,cpuacct:/docker/ab/a:b\n", &v1, path, 32), 0);
    ck_assert_str_eq(path, "/a:b");
    ck_assert_int_eq(cgroups_parse_membership("3:cpu:/docker/abc\n", &v1, path, 32), -EXDEV);
    ck_assert_int_eq(cgroups_parse_membership("10:name=x:/y\n0::/\n", &v2, path, 32), 0);
    ck_assert_str_eq(path, "");
    ck_assert_int_eq(cgroups_parse_membership("0::/../host\n", &v2, path, 32), -EXDEV);
    ck_assert_int_eq(cgroups_parse_membership("0::/long\n", &v2, path, 5), -ENAMETOOLONG);
}

START_TEST(names_stay_in_the_hierarchy)
{
    char path[16];

    ck_assert_int_eq(cgroups_path_clean("a//./b..c/", 10, path, sizeof path), 0);
    ck_assert_str_eq(path, "/a/b..c");
    ck_assert_int_eq(cgroups_path_clean("a/../b", 6, path, sizeof path), -EINVAL);
    ck_assert_int_eq(cgroups_path_clean("a\0b", 3, path, sizeof path), -EINVAL);
    ck_assert_int_eq(cgroups_path_clean("a\nb", 3, path, sizeof path), -EINVAL);
    ck_assert_int_eq(cgroups_path_clean("fifteen-letters", 15, path, sizeof path), -ENAMETOOLONG);
}

#define AT(field) offsetof(Usage, field)

static const struct {
    const char *file, *text;
    int count;
    size_t fields[4];
    int64_t values[4];
} v2_files[] = {
    {"cpu.stat",
     "usage_usec 4000\nuser_usec 3000\nsystem_usec 1000\nthrottled_usec 5\n",
     3,
     {AT(cpu_user), AT(cpu_system), AT(throttled)},
     {3000, 1000, 5}},
    {"memory.stat",
     "anon 5497558138880\nfile 700\nshmem 200\nfile_mapped 30\n",
     4,
     {AT(resident), AT(cache), AT(memory), AT(image)},
     {5 * TERABYTE, 500, 5 * TERABYTE + 200, 5 * TERABYTE + 230}},
    {"memory.swap.current", "4096\n", 1, {AT(swap)}, {4096}},
    {"memory.peak", "8192\n", 1, {AT(kernel_peak)}, {8192}},
    {"io.stat",
     "8:0 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=9\n8:16 rbytes=10 wbytes=20 rios=30 wios=40\n",
     4,
     {AT(io_read_bytes), AT(io_write_bytes), AT(io_reads), AT(io_writes)},
     {11, 22, 33, 44}},
    {"cpu.pressure", "some avg10=0.00 total=7\nfull total=6\n", 1, {AT(cpu_pressure)}, {7}},
    {"memory.pressure", "some avg10=0.00 total=8\n", 1, {AT(memory_pressure)}, {8}},
    {"io.pressure", "some avg10=0.00 total=9\n", 1, {AT(io_pressure)}, {9}},
};

START_TEST(a_missing_file_loses_only_its_own_figures)
{
    for (int i = 0; i < COUNT(v2_files); i++)
        if (i != _i)
            put(FAMILY, v2_files[i].file, v2_files[i].text);
    take_sample();
    for (int i = 0; i < COUNT(v2_files); i++)
        for (int j = 0; j < v2_files[i].count; j++) {
            int64_t value;
            memcpy(&value, (char *)&sample.usage + v2_files[i].fields[j], sizeof value);
            ck_assert_int_eq(value, i == _i ? UNKNOWN : v2_files[i].values[j]);
        }
    ck_assert_int_eq(sample.usage.oom_kills, UNKNOWN);
}

/* Linux 3.10 has no total_shmem, oom_kill or recursive throttle counters. */
START_TEST(old_v1_files_are_read_in_their_own_units)
{
    use_v1();
    put(FAMILY, "cpuacct.usage", "4000000999\n");
    put(FAMILY, "cpuacct.stat", "user 297\nsystem 99\n");
    put(FAMILY, "cpu.stat", "nr_periods 1\nthrottled_time 5000\n");
    put(FAMILY, "memory.stat", "rss 1\ntotal_cache 700\ntotal_rss 5497558138880\n");
    put(FAMILY, "memory.limit_in_bytes", "9223372036854775807\n");
    put(FAMILY, "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\n");
    put(FAMILY, "blkio.throttle.io_service_bytes",
        "8:0 Read 1\n8:0 Write 2\n8:0 Total 3\n8:16 Read 10\n8:16 Write 20\nTotal 33\n");
    put(FAMILY, "blkio.io_wait_time", "8:0 Total 1000\nTotal 3000\n");
    take_sample();
    ck_assert_int_eq(sample.usage.cpu_user, 3000000);
    ck_assert_int_eq(sample.usage.cpu_system, 1000000);
    ck_assert_int_eq(sample.usage.throttled, 5);
    ck_assert_int_eq(sample.usage.resident, 5 * TERABYTE);
    ck_assert_int_eq(sample.usage.cache, 700);
    ck_assert_int_eq(sample.usage.swap, UNKNOWN);
    ck_assert_int_eq(sample.usage.io_read_bytes, 11);
    ck_assert_int_eq(sample.usage.io_write_bytes, 22);
    ck_assert_int_eq(sample.usage.io_wait, 3);
    ck_assert_int_eq(sample.limits.memory, 0);
    ck_assert_int_eq(sample.usage.oom_kills, UNKNOWN);
}

START_TEST(an_adopted_cgroup_counts_from_its_baseline)
{
    Usage baseline = usage_unknown(), before = usage_unknown(), now = usage_unknown();

    baseline.cpu_user = baseline.io_reads = baseline.kernel_peak = 100;
    now.cpu_user = 130;
    now.kernel_peak = 100;
    usage_rebase(&now, &baseline, &before);
    ck_assert_int_eq(now.cpu_user, 30);
    ck_assert_int_eq(now.io_reads, UNKNOWN);
    ck_assert_int_eq(now.kernel_peak, UNKNOWN);
    now.kernel_peak = 101;
    usage_rebase(&now, &baseline, &before);
    ck_assert_int_eq(now.kernel_peak, 101);
}

static int send_signal(int number)
{
    return cgroups_signal(&group, &(CgroupSignal){number, 0, 2000, getpid()}, NULL, 0);
}

/* Each test has a process group of its own, which a signal to pid 0 would reach. */
START_TEST(hidden_pids_populate_and_are_never_signalled)
{
    put(FAMILY, "cgroup.procs", "0\n0\n-1\n4294967296\n");
    take_sample();
    ck_assert(sample.populated);
    ck_assert_uint_eq(sample.n_unknown, 0);
    ck_assert_int_eq(send_signal(SIGUSR1), 0);
    ck_assert_int_eq(cgroups_remove(&group), -EBUSY);
}

START_TEST(pids_are_listed_once)
{
    Dir dir = {&layout.hierarchies[0], .path = FAMILY};

    put(FAMILY, "cgroup.procs", "9\n0\n5\n9\n");
    put(FAMILY "/pilot", "cgroup.procs", "5\n7\n");
    put(FAMILY "/family-8", "cgroup.procs", "6\n");

    CLEANUP(buffer_deinit) Buffer pids = dir_list(&dir, WALK_SKIP_FAMILIES);
    ck_assert_uint_eq(BUFFER_COUNT(&pids, pid_t), 4);
    ck_assert_mem_eq(pids.data, ((pid_t[]){0, 5, 7, 9}), pids.size);
}

/* The process is not in the cgroup, as if it had been given the pid after the listing. */
START_TEST(a_recycled_pid_is_not_signalled)
{
    char line[16];
    int status;
    pid_t outsider = fork();

    if (outsider == 0) {
        sleep(10);
        _exit(0);
    }
    snprintf(line, sizeof line, "%d\n", outsider);
    put(FAMILY, "cgroup.procs", line);
    ck_assert_int_eq(cgroups_signal(&group, &(CgroupSignal){SIGKILL, .daemon = 1}, NULL, 0), 0);
    take_sample();
    ck_assert_uint_eq(sample.n_unknown, 0);
    kill(outsider, SIGUSR1);
    ck_assert_int_eq(waitpid(outsider, &status, 0), outsider);
    ck_assert_int_eq(WTERMSIG(status), SIGUSR1);
}

START_TEST(a_cpu_limit_is_read_as_a_rate)
{
    const char *texts[] = {"150000 100000\n", "max 100000\n", "1000 0\n"};

    for (int i = 0; i < COUNT(texts); i++) {
        put(FAMILY, "cpu.max", texts[i]);
        take_sample();
        ck_assert_int_eq(sample.limits.cpu_rate, i == 0 ? 1500000 : 0);
    }
}

START_TEST(a_freeze_that_never_completes_is_rolled_back)
{
    put(FAMILY, "cgroup.freeze", "untouched");
    put(FAMILY, "cgroup.events", "populated 1\nfrozen 0\n");
    ck_assert_int_eq(send_signal(SIGKILL), -ETIMEDOUT);
    assert_file(FAMILY, "cgroup.freeze", "0");
}

START_TEST(cgroup_kill_needs_no_freeze)
{
    put(FAMILY, "cgroup.freeze", "untouched");
    put(FAMILY, "cgroup.kill", "");
    ck_assert_int_eq(send_signal(SIGKILL), 0);
    assert_file(FAMILY, "cgroup.kill", "1");
    assert_file(FAMILY, "cgroup.freeze", "untouched");
}

START_TEST(limits_are_set_together_or_not_at_all)
{
    put(FAMILY, "pids.max", "100\n");
    put(FAMILY, "cpu.max", "max 100000\n");
    ck_assert_int_eq(cgroups_limit(&group, (Limits){4096, 5000, 9}, &reason), -EOPNOTSUPP);
    ck_assert_ptr_nonnull(strstr(reason.text, "memory controller"));
    assert_file(FAMILY, "pids.max", "100");
    assert_file(FAMILY, "cpu.max", "max 100000");

    /* There is no file for swap. */
    put(FAMILY, "memory.max", "max\n");
    ck_assert_int_eq(cgroups_limit(&group, (Limits){5 * TERABYTE, 5000, -1}, &reason), 0);
    assert_file(FAMILY, "memory.max", "5497558138880");
    assert_file(FAMILY, "cpu.max", "5000 1000000");
    assert_file(FAMILY, "pids.max", "100");
}

static const struct {
    int version;
    const char *file, *loose, *tight;
} restraints[] = {
    {2, "memory.max", "max\n", "0\n"},
    {2, "memory.high", "max\n", "4096\n"},
    {2, "memory.swap.max", "max\n", "0\n"},
    {2, "cpu.max", "max 100000\n", "1000 100000\n"},
    {2, "pids.max", "4194303\n", "4915\n"},
    {2, "io.max", "", "8:0 rbps=1\n"},
    {2, "cpuset.cpus", "\n", "0\n"},
    {1, "memory.limit_in_bytes", "9223372036854771712\n", "4096\n"},
    {1, "cpu.cfs_quota_us", "-1\n", "1000\n"},
    {1, "blkio.throttle.write_iops_device", "", "8:0 1\n"},
};

START_TEST(no_move_leaves_a_limit_behind)
{
    Dir from = {&layout.hierarchies[0], .path = FAMILY "/members"};
    Dir to = {&layout.hierarchies[0], .path = "/top/family-70"};

    if (restraints[_i].version == 1)
        use_v1();
    put("/top", restraints[_i].file, restraints[_i].tight);
    put(FAMILY, restraints[_i].file, restraints[_i].loose);
    ck_assert_int_eq(dir_check_departure(&from, &to, &reason), 0);
    put(FAMILY, restraints[_i].file, restraints[_i].tight);
    ck_assert_int_eq(dir_check_departure(&from, &to, &reason), -EPERM);
    ck_assert_ptr_nonnull(strstr(reason.text, restraints[_i].file));
}

/* A directory that is made here has no cgroup.procs to write to. */
START_TEST(the_probe_notices_that_nothing_can_be_moved)
{
    layout.hierarchies[0].top[0] = '\0';
    ck_assert_int_lt(cgroups_prepare(&layout, &(CgroupConfig){.tag = "x"}, &reason), 0);
    ck_assert_ptr_nonnull(strstr(reason.text, "cannot move a process"));
    ck_assert_str_eq(layout.hierarchies[0].top, "");
    ck_assert_int_lt(access(in_tree("/procd-x", ""), F_OK), 0);
}

START_TEST(only_cgroups_that_no_family_has_are_stale)
{
    const char *names[] = {"family-1", "family-4", "family-9", "family-x", "family-4/family-5"};

    for (int i = 0; i < COUNT(names); i++)
        ck_assert_int_eq(mkdir(in_tree("/top", names[i]), 0755), 0);
    put(FAMILY, "cgroup.procs", "0\n");
    put(FAMILY, "cgroup.freeze", "1");
    ck_assert(cgroups_remove_stale(&layout, 2, 8, &(int64_t){4}, 1));
    assert_file(FAMILY, "cgroup.freeze", "0");
    for (int i = 0; i < COUNT(names); i++)
        ck_assert_int_eq(access(in_tree("/top", names[i]), F_OK), i < 4 ? 0 : -1);
}

int main(void)
{
    Suite *suite = suite_create("cgroups");
    TCase *parsers = tcase_create("parsers"), *trees = tcase_create("trees");

    tcase_add_test(parsers, numbers_are_exact_unlimited_or_unknown);
    tcase_add_test(parsers, controllers_are_whole_words);
    tcase_add_test(parsers, mounts_are_found_among_others);
    tcase_add_test(parsers, membership_counts_from_the_mount);
    tcase_add_test(parsers, names_stay_in_the_hierarchy);
    tcase_add_test(parsers, an_adopted_cgroup_counts_from_its_baseline);
    tcase_add_checked_fixture(trees, tree_setup, tree_teardown);
    tcase_add_loop_test(trees, a_missing_file_loses_only_its_own_figures, -1, COUNT(v2_files));
    tcase_add_test(trees, old_v1_files_are_read_in_their_own_units);
    tcase_add_test(trees, hidden_pids_populate_and_are_never_signalled);
    tcase_add_test(trees, pids_are_listed_once);
    tcase_add_test(trees, a_recycled_pid_is_not_signalled);
    tcase_add_test(trees, a_cpu_limit_is_read_as_a_rate);
    tcase_add_test(trees, a_freeze_that_never_completes_is_rolled_back);
    tcase_add_test(trees, cgroup_kill_needs_no_freeze);
    tcase_add_test(trees, limits_are_set_together_or_not_at_all);
    tcase_add_loop_test(trees, no_move_leaves_a_limit_behind, 0, COUNT(restraints));
    tcase_add_test(trees, the_probe_notices_that_nothing_can_be_moved);
    tcase_add_test(trees, only_cgroups_that_no_family_has_are_stale);
    tcase_set_timeout(parsers, 60);
    tcase_set_timeout(trees, 60);
    suite_add_tcase(suite, parsers);
    suite_add_tcase(suite, trees);

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_NORMAL);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed > 0;
}
