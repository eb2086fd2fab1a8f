/* The faults of /proc that no test can cause, on a made-up tree. */
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "procd/linux/helper.h"
#include "procd/linux/loop.h"
#include "procd/linux/procfs.h"
#include "procd/track/identity.h"
#include "procd/track/rule-scan.h"
#include "tests/unit/daemon-tests.h"

/* Above any real pid. */
#define MASTER 5000000

static char folder[] = "/tmp/procd-proc-XXXXXX";
static Settings settings = {.events = EVENTS_OFF, .poll_interval = SEC};
static Tracker tracker;
static Monitor *monitor;
static Family *family;

static char *path_of(pid_t pid, const char *name)
{
    return xasprintf("%s/%d/%s", folder, pid, name);
}

static void make_process(pid_t pid, pid_t parent)
{
    CLEANUP(freep) char *directory = path_of(pid, ""), *path = NULL;

    ck_assert_int_eq(mkdir(directory, 0700), 0);
    path = path_of(pid, "status");
    FILE *status = fopen(path, "we");
    ck_assert_ptr_nonnull(status);
    fprintf(status, "Name:\tmock\nState:\tS (sleeping)\nTgid:\t%d\nPPid:\t%d\nThreads:\t1\n", pid,
            parent);
    fclose(status);
}

static int remove_entry(const char *path, UNUSED const struct stat *info, UNUSED int kind,
                        UNUSED struct FTW *place)
{
    return remove(path);
}

static void remove_tree(const char *path)
{
    ck_assert_int_eq(nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static void setup(void)
{
    char *error = NULL;

    ck_assert_ptr_nonnull(mkdtemp(folder));
    procfs_set_root(folder);
    ck_assert_int_ge(loop_init(), 0);
    tracker_init(&tracker);
    monitor = monitor_new(&settings, &tracker, &error);
    ck_assert_ptr_nonnull(monitor);
    make_process(MASTER, 0);
    ck_assert_int_eq(family_register(&tracker, identity_find(monitor, MASTER), ORIGIN_MASTER, 0,
                                     clock_now(), &family),
                     0);
}

static void teardown(void)
{
    monitor_stop(monitor);
    monitor_free(monitor);
    tracker_deinit(&tracker);
    loop_deinit();
    remove_tree(folder);
}

static void scan(void)
{
    int64_t number = rule_scan_request(monitor);

    ck_assert_int_gt(number, 0);
    while (!rule_scan_is_done(monitor, number))
        ck_assert_int_gt(loop_turn(SEC), 0);
}

START_TEST(a_name_cannot_pass_for_other_fields)
{
    ProcStatus status;
    ProcStat stat;

    ck_assert_int_eq(
        procfs_parse_status("Name:\t\\nPPid:\t9\\\\\nPPid:\t7\nThreads:\t2\n", &status), 0);
    ck_assert_str_eq(status.sample.command, "\nPPid:\t9\\");
    ck_assert_int_eq(status.sample.parent_pid, 7);
    ck_assert_int_eq(
        procfs_parse_stat("5 (x) S 1 (\n) R 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23",
                          &stat),
        0);
    ck_assert_int_eq(stat.start_ticks, 22);
    ck_assert_int_eq(stat.reaped.system, 17 * procfs_tick_usec());
    ck_assert_int_eq(procfs_parse_stat("5 (cut) R 4 5", &stat), -EBADMSG);
}

#define WIDE " 18446744073709551615"
#define WIDE4 WIDE WIDE WIDE WIDE

START_TEST(fields_at_full_width_are_read_exactly)
{
    ProcStatus status;
    ProcStat stat;

    ck_assert_int_eq(procfs_parse_stat("4194304 (fifteen-letters) S" WIDE4 WIDE4 WIDE4
                                       " 999999999999 888888888888" WIDE4 " 777777777777" WIDE4,
                                       &stat),
                     0);
    ck_assert_int_eq(stat.reaped.user, 999999999999 * procfs_tick_usec());
    ck_assert_int_eq(stat.start_ticks, 777777777777);
    ck_assert_int_eq(procfs_parse_status("Uid:\t4294967294\t1\t2\t3\nVmSize:\t137438953472 kB\n"
                                         "VmRSS:\t5368709124 kB\nRssFile:\t4 kB\nThreads:\t1\n",
                                         &status),
                     0);
    ck_assert_uint_eq(status.sample.uid, 4294967294);
    ck_assert_int_eq(status.sample.image, 128 * MIB * MIB);
    ck_assert_int_eq(status.sample.memory, 5 * MIB * MIB);
}

START_TEST(a_deep_chain_and_a_cycle_are_walked_to_an_end)
{
    for (pid_t pid = MASTER + 1; pid <= MASTER + 5000; pid++)
        make_process(pid, pid - 1);
    make_process(6000000, 6000001);
    make_process(6000001, 6000000);
    ck_assert_ptr_eq(identity_find(monitor, MASTER + 5000)->family, family);
    ck_assert_ptr_null(identity_find(monitor, 6000000)->family);
    scan();
    ck_assert_int_eq(family->alive, 5001);
}

START_TEST(a_parent_may_seem_younger_than_its_child)
{
    family->root->start_ticks = 9000;
    make_process(MASTER + 1, MASTER);

    Process *child = identity_find(monitor, MASTER + 1);
    ck_assert(identity_confirm(monitor, child, 10, child->proc_inode));
    ck_assert_ptr_eq(child->family, family);
}

START_TEST(only_a_direct_check_declares_a_death)
{
    CLEANUP(freep) char *empty = path_of(MASTER, "nothing");

    make_process(6000000, 0);
    family_set_watcher(&tracker, family, identity_find(monitor, 6000000));
    for (pid_t pid = MASTER + 1; pid <= MASTER + 100; pid++)
        make_process(pid, MASTER);
    scan();

    ck_assert_int_eq(mkdir(empty, 0700), 0);
    procfs_set_root(empty);
    scan();
    procfs_set_root(folder);
    ck_assert_int_eq(family->alive, 101);
    ck_assert_int_eq(identity_verify(monitor, family->watcher), IDENTITY_SURE);

    for (pid_t pid = MASTER + 1; pid <= MASTER + 100; pid++) {
        CLEANUP(freep) char *directory = path_of(pid, "");

        if (pid % 2)
            remove_tree(directory);
        identity_verify(monitor, tracker_find(&tracker, pid));
    }
    ck_assert_int_eq(family->alive, 51);
}

START_TEST(a_new_inode_leaves_the_start_time_to_decide)
{
    Process *master = family->root;
    int64_t born = master->seen / procfs_tick_usec();
    uint32_t proc_inode = master->proc_inode;

    master->proc_inode++;
    ck_assert_int_eq(identity_verify(monitor, master), IDENTITY_UNSURE);
    ck_assert(identity_confirm(monitor, master, born, proc_inode));
    ck_assert_int_eq(identity_verify(monitor, master), IDENTITY_SURE);
    ck_assert(!identity_confirm(monitor, master, born + 1, proc_inode));
    ck_assert_int_eq(family->alive, 0);
}

START_TEST(a_descriptor_that_is_dropped_in_transit_has_no_number)
{
    DescriptorSpace control;
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1}, .msg_iovlen = 1};
    struct rlimit limit;
    int ends[2];

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    descriptor_attach(&message, &control, ends[0]);
    ck_assert_int_eq(sendmsg(ends[0], &message, 0), 1);
    getrlimit(RLIMIT_NOFILE, &limit);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max});
    ssize_t size = recvmsg(ends[1], &message, 0);
    setrlimit(RLIMIT_NOFILE, &limit);
    ck_assert_int_eq(size, 1);
    ck_assert(message.msg_flags & MSG_CTRUNC);
    ck_assert_int_eq(descriptor_received(&message), -1);
}

void add_procfs_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_name_cannot_pass_for_other_fields);
    tcase_add_test(tests, fields_at_full_width_are_read_exactly);
    tcase_add_test(tests, a_deep_chain_and_a_cycle_are_walked_to_an_end);
    tcase_add_test(tests, a_parent_may_seem_younger_than_its_child);
    tcase_add_test(tests, only_a_direct_check_declares_a_death);
    tcase_add_test(tests, a_new_inode_leaves_the_start_time_to_decide);
    tcase_add_test(tests, a_descriptor_that_is_dropped_in_transit_has_no_number);
}
