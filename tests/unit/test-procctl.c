/* procctl's columns, tables and trees, on families and processes that are made up. */
#include "test-procctl.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "client/procctl/listings.h"
#include "client/procctl/table.h"
#include "client/procctl/tree-rows.h"
#include "client/procctl/util.h"

static const procd_usage small = {.processes = 1, .memory_bytes = 2048, .swap_bytes = -1};
static const procd_usage large = {.processes = 12, .memory_bytes = 3 << 20, .swap_bytes = 0};

static procd_family family(int64_t id, int64_t parent_id, const char *name,
                           const procd_usage *usage)
{
    return (procd_family){.id = id,
                          .parent_id = parent_id,
                          .root_pid = 100 + id,
                          .root_alive = true,
                          .name = name,
                          .uid = -1,
                          .origin = "native",
                          .state = "running",
                          .state_usec = -1,
                          .usage = usage};
}

static procd_process process(int64_t pid, int64_t parent_pid, int64_t family_id,
                             const char *command)
{
    return (procd_process){.pid = pid,
                           .parent_pid = parent_pid,
                           .family_id = family_id,
                           .uid = -1,
                           .command = command,
                           .state = "S",
                           .stuck_usec = -1,
                           .lingering_usec = -1};
}

/* Blanks at the ends of lines are dropped, as they are in print. */
static void assert_table(struct table table, const char *defaults, const char *chosen,
                         const char *expected)
{
    struct selection selection;

    ck_assert_int_eq(selection_parse(&selection, &family_listing, defaults, chosen), 0);
    table.selection = &selection;
    table.listing = &family_listing;

    AUTO_FREE char *text = table_render(&table);
    for (char *blank; (blank = strstr(text, " \n"));)
        memmove(blank, blank + 1, strlen(blank));
    ck_assert_str_eq(text, expected);
}

START_TEST(every_column_is_found_by_its_name_and_its_key)
{
    const struct listing *listings[] = {&family_listing, &process_listing, &cgroup_listing};
    const struct column *column;

    for (size_t i = 0; (column = listing_column(listings[_i], i)); i++) {
        ck_assert_ptr_eq(listing_find(listings[_i], column->name), column);
        ck_assert_ptr_eq(listing_find(listings[_i], column->key), column);
    }
}
END_TEST

START_TEST(empty_columns_go_unless_they_were_asked_for)
{
    procd_family one = family(1, -1, "a b", &small);
    struct table table = {&(struct row){&family_listing, &one, .usage = &small}, 1,
                          .headings = true};

    assert_table(table, "name,job,mem", NULL, "NAME  MEM\na b  2.0K\n");
    assert_table(table, "name,job,mem", "+JOB, swap", "NAME  MEM JOB SWAP\na b  2.0K -      -\n");
    table.raw = true;
    assert_table(table, "name,job,mem", NULL, "NAME JOB MEM\na\\x20b - 2048\n");
}
END_TEST

START_TEST(narrow_table_gives_up_spare_columns_and_then_names)
{
    procd_family one = family(1, -1, "a-name-of-24-characters!", &large);
    struct table table = {&(struct row){&family_listing, &one, .usage = &large}, 1, .width = 34};

    assert_table(table, "name,mem,peak", NULL, "a-name-of-24-characters! 3.0M   0B\n");
    table.width = 30;
    assert_table(table, "name,mem,peak", NULL, "a-name-of-24-charac+ 3.0M   0B\n");
    table.width = 15;
    assert_table(table, "name,mem,peak", NULL, "a-name-of+ 3.0M\n");
    assert_table(table, "name", "name,mem,peak", "a-name-+ 3.0M   0B\n");
}
END_TEST

static const char *const orders[][2] = {
    {"name", "s2\ns9\ns10\n"}, {"-name", "s10\ns9\ns2\n"}, {"mem", "s2\ns10\ns9\n"},
    {"+mem", "s10\ns9\ns2\n"}, {"-mem", "s2\ns10\ns9\n"},  {"+swap", "s2\ns10\ns9\n"},
};

START_TEST(sorting_is_natural_and_stable_with_the_unknown_last)
{
    procd_family families[] = {family(1, -1, "s10", &small), family(2, -1, "s2", &large),
                               family(3, -1, "s9", &small)};
    struct row rows[] = {family_row(&families[0]), family_row(&families[1]),
                         family_row(&families[2])};
    struct order order;

    ck_assert_int_eq(order_parse(&order, &family_listing, orders[_i][0], false), 0);
    rows_sort(rows, 3, &order);
    assert_table((struct table){rows, .n_rows = 3}, "name", NULL, orders[_i][1]);
}
END_TEST

START_TEST(json_has_null_for_what_is_unknown)
{
    procd_family one = family(1, -1, "a", &small);
    struct row row = family_row(&one);
    json_auto_t *object = row_to_json(&row, NULL);

    ck_assert_int_eq(json_integer_value(json_object_get(object, "memory_bytes")), 2048);
    ck_assert(json_is_null(json_object_get(object, "swap_bytes")));
    ck_assert(json_is_null(json_object_get(object, "parent_id")));
    ck_assert(json_is_null(json_object_get(object, "memory_limit_bytes")));
}
END_TEST

START_TEST(tree_nests_cgroups_processes_and_subfamilies)
{
    const procd_cgroup cgroups[] = {
        {"/job", .usage = &small}, {"/job/a", .usage = &small}, {"/job/ab", .usage = &small}};
    procd_family families[] = {family(2, 1, "inner", &small), family(1, 77, "outer", &large)};
    procd_process processes[] = {process(7, 101, 1, "child"), process(101, 1, 1, "root"),
                                 process(102, 101, 2, "hung")};

    families[0].cgroups = (const procd_cgroup *[]){&cgroups[0], &cgroups[1], &cgroups[2]};
    families[0].n_cgroups = 3;
    processes[2].state = "D";
    processes[2].stuck_usec = 12000000;

    struct tree_rows tree =
        tree_rows_build((struct row[]){family_row(&families[0]), family_row(&families[1])}, 2,
                        (struct row[]){process_row(&processes[0]), process_row(&processes[1]),
                                       process_row(&processes[2])},
                        3);
    assert_table((struct table){tree.rows, tree.count, .tree = true}, "name,state,procs,note", NULL,
                 "outer         running    12\n"
                 "|-root        S\n"
                 "| `-child     S\n"
                 "`-inner       running     1\n"
                 "  |-/job      cgroup      1\n"
                 "  | |-/job/a  cgroup      1\n"
                 "  | `-/job/ab cgroup      1\n"
                 "  `-hung      D             stuck for 12.0s\n");
    free(tree.rows);
}
END_TEST

START_TEST(long_cycle_of_parents_is_listed_once_within_bounds)
{
    const int64_t length = 5000;
    procd_family owner = family(1, -1, "owner", &large);
    struct row owner_row = family_row(&owner);
    AUTO_FREE procd_process *processes = array_new((size_t)length, sizeof(*processes));
    AUTO_FREE struct row *rows = array_new((size_t)length, sizeof(*rows));
    int64_t sum = 0;

    for (int64_t i = 0; i < length; i++) {
        processes[i] = process(i + 1, i == 0 ? length : i, 1, "link");
        rows[i] = process_row(&processes[i]);
    }

    struct tree_rows tree = tree_rows_build(&owner_row, 1, rows, (size_t)length);
    ck_assert_uint_eq(tree.count, length + 1);
    for (size_t i = 1; i < tree.count; i++)
        sum += ((const procd_process *)tree.rows[i].item)->pid;
    ck_assert_int_eq(sum, length * (length + 1) / 2);
    ck_assert_uint_eq(tree.rows[length].depth, TREE_MAX_DEPTH);
    free(tree.rows);
}
END_TEST

static void use_ascii(void)
{
    setlocale(LC_CTYPE, "C");
}

int main(void)
{
    Suite *suite = suite_create("procctl");
    TCase *tables = tcase_create("tables");

    tcase_set_timeout(tables, 120);
    tcase_add_checked_fixture(tables, use_ascii, NULL);
    tcase_add_loop_test(tables, every_column_is_found_by_its_name_and_its_key, 0, 3);
    tcase_add_test(tables, empty_columns_go_unless_they_were_asked_for);
    tcase_add_test(tables, narrow_table_gives_up_spare_columns_and_then_names);
    tcase_add_loop_test(tables, sorting_is_natural_and_stable_with_the_unknown_last, 0,
                        ARRAY_LENGTH(orders));
    tcase_add_test(tables, json_has_null_for_what_is_unknown);
    tcase_add_test(tables, tree_nests_cgroups_processes_and_subfamilies);
    tcase_add_test(tables, long_cycle_of_parents_is_listed_once_within_bounds);
    suite_add_tcase(suite, tables);
    suite_add_tcase(suite, values_case());

    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_ENV);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
