/* What requests put on the wire, and what replies turn into. */
#include "scripted.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#define FAMILY(more)                                                                               \
    "{'id':7,'root_pid':100,'root_alive':true,'name':'caf\\u00e9\\n','labels':{'slot':'slot1_7'}," \
    "'origin':'native','state':'running','tracking':'events','registered_usec':8,'age_usec':9,"    \
    "'usage':" USAGE more "}"

static struct outcomes *answered(procd_request *request, const char *text)
{
    struct outcomes *outcomes = submit(request, LONG_MS);

    server_write(server_accept(), text);
    return outcomes;
}

START_TEST(every_option_of_a_registration_is_sent)
{
    procd_limit_options limits = {sizeof(limits), 1 << 20, 1.5, 500};
    procd_register_options options = {
        .size = sizeof(options),
        .name = "a\\b\n",
        .labels = (procd_label[]){{"k", "v"}},
        .n_labels = 1,
        .limits = &limits,
        .watcher_pid = 9,
        .flags = PROCD_REGISTER_KILL_ON_WATCHER_DEATH | PROCD_REGISTER_NEED_CGROUP,
    };

    submit(procd_request_register(8, &options), LONG_MS);
    server_expect(server_accept(),
                  "{'pid':8,'name':'a\\\\b\\n','labels':{'k':'v'},"
                  "'limits':{'memory_bytes':1048576,'pids':500,'cpus':1.5},"
                  "'watcher_pid':9,'kill_on_watcher_death':true,'cgroup':true,'deadline_usec':");
}
END_TEST

START_TEST(a_zero_limit_is_left_out_and_no_limit_lifts)
{
    procd_limit_options limits = {.size = sizeof(limits), .pids = PROCD_NO_LIMIT};

    submit(procd_request_set_limits(3, &limits), LONG_MS);
    server_expect(server_accept(), "{'id':3,'limits':{'pids':0}}");
}
END_TEST

START_TEST(a_group_is_sent_and_comes_back)
{
    struct outcomes *outcomes = submit(procd_request_track_group(3, 750), LONG_MS);
    int fd = server_accept();

    server_expect(fd, "{'id':3,'gid':750}");
    server_write(fd, "{'parameters':{'gid':750}}|");
    ck_assert_int_eq(await_success(outcomes)->gid, 750);
}
END_TEST

START_TEST(options_of_a_later_release_work_while_the_new_ones_are_unset)
{
    struct {
        procd_register_options known;
        int64_t added;
    } options = {.known = {.size = sizeof(options), .name = "job"}};

    submit(procd_request_register(8, &options.known), LONG_MS);
    server_expect(server_accept(), "'name':'job'");
    options.added = 1;
    await_error(submit(procd_request_register(8, &options.known), LONG_MS), -EINVAL);
}
END_TEST

static void expect_invalid(procd_request *request, const char *cause)
{
    const char *message = await_error(submit(request, LONG_MS), -EINVAL)->message;

    ck_assert_msg(strstr(message, cause), "%s does not say %s", message, cause);
}

START_TEST(bad_arguments_are_named_and_not_sent)
{
    procd_register_options options = {.size = sizeof(options), .n_labels = 2};

    options.labels = (procd_label[]){{"k", "1"}, {"k", "2"}};
    expect_invalid(procd_request_register(1, &options), "same key");
    options.labels = (procd_label[]){{"k", "1"}, {"\xff", "2"}};
    expect_invalid(procd_request_register(1, &options), "label");
    options.size = 0;
    expect_invalid(procd_request_register(1, &options), "size");
    expect_invalid(procd_request_lookup_name("\xc3"), "UTF-8");
    expect_invalid(procd_request_track_login(1, NULL), "login");
    expect_invalid(procd_request_track_environment(1, (const char *[]){"A=\xff", NULL}), "marker");
    expect_invalid(procd_request_signal(1, 9, 0x80), "flag");
    expect_invalid(procd_request_set_limits(1, NULL), "limits");
    expect_invalid(
        procd_request_set_limits(1, &(procd_limit_options){sizeof(procd_limit_options), 0, NAN, 0}),
        "cpus");
    server_expect_silence(-1);
}
END_TEST

START_TEST(what_is_null_or_left_out_is_unknown_and_what_is_new_is_skipped)
{
    const char *text = "{'parameters':{'new':1,'family':" FAMILY(",'uid':null,'new':[{}]") "}}|";
    const procd_family *family = await_success(answered(procd_request_get(7), text))->family;

    ck_assert_str_eq(family->name, "caf\xc3\xa9\n");
    ck_assert_str_eq(procd_family_label(family, "slot"), "slot1_7");
    ck_assert_ptr_null(procd_family_label(family, "owner"));
    ck_assert_int_eq(family->uid, PROCD_UNKNOWN);
    ck_assert_int_eq(family->parent_id, PROCD_UNKNOWN);
    ck_assert_int_eq(family->usage->swap_bytes, PROCD_UNKNOWN);
    ck_assert_double_eq(family->usage->cpu_percent, 5);
    ck_assert(family->root_alive && !family->orphaned);
    ck_assert(!family->cgroup && !family->limits && !family->last_oom && !family->cgroups[0]);
}
END_TEST

#define PAGE(families) "{'parameters':{'families':[" families "]},'continues':true}|"
#define LAST_PAGE "{'parameters':{'families':[" FAMILY(",'uid':9") "]}}|"

START_TEST(the_pages_of_a_list_add_up)
{
    const char *text = PAGE(FAMILY(",'uid':1")) PAGE("") PAGE(FAMILY("") "," FAMILY("")) LAST_PAGE;
    const procd_reply *reply = await_success(answered(procd_request_list(0), text));

    ck_assert_uint_eq(reply->n_families, 4);
    ck_assert_int_eq(reply->families[0]->uid, 1);
    ck_assert_int_eq(reply->families[3]->uid, 9);
    ck_assert_ptr_null(reply->families[4]);
}
END_TEST

START_TEST(a_list_that_is_cut_short_starts_afresh)
{
    struct outcomes *outcomes = submit(procd_request_list(0), LONG_MS);
    int fd = server_accept();

    server_expect(fd, "'more':true");
    server_write(fd, PAGE(FAMILY("")));
    close(fd);
    fd = server_accept();
    server_expect(fd, "List");
    server_write(fd, LAST_PAGE);
    ck_assert_uint_eq(await_success(outcomes)->n_families, 1);
}
END_TEST

START_TEST(the_pages_of_a_list_that_timed_out_answer_no_other_call)
{
    struct outcomes *late = submit(procd_request_list(0), 10 * SHORT_MS);
    int fd = server_accept();

    server_expect(fd, "List");
    server_write(fd, PAGE(FAMILY("")));
    await_error(late, -ETIMEDOUT);

    struct outcomes *next = submit(procd_request_which(1), LONG_MS);
    server_expect(fd, "Which");
    server_write(fd, PAGE(FAMILY("")) LAST_PAGE ID(5));
    ck_assert_int_eq(await_success(next)->id, 5);
}
END_TEST

START_TEST(nested_results_outlive_the_client)
{
    const char *text = "{'parameters':{'families':[" FAMILY("") "," FAMILY(
        ",'last_oom':{'time_usec':1,'pid':44},'cgroups':[{'path':'/a','usage':" USAGE
        ",'limits':{'memory_bytes':9223372036854775807}}]") "]}}|";
    const procd_reply *reply = await_success(answered(procd_request_list(0), text));

    client_replace(0);
    ck_assert_uint_eq(reply->n_families, 2);
    ck_assert_ptr_null(reply->families[2]);
    ck_assert_int_eq(reply->families[1]->last_oom->pid, 44);
    ck_assert_uint_eq(reply->families[1]->n_cgroups, 1);

    const procd_cgroup *cgroup = reply->families[1]->cgroups[0];
    ck_assert_str_eq(cgroup->path, "/a");
    ck_assert_int_eq(cgroup->limits->memory_bytes, INT64_MAX);
    ck_assert_double_eq(cgroup->limits->cpus, PROCD_NO_LIMIT);
}
END_TEST

static const struct {
    const char *text;
    int code;
    const char *message;
} failures[] = {
    {ERROR("NoSuchFamily", ""), -ENOENT, "no such family"},
    {ERROR("NoSuchProcess", "'pid':5"), -ESRCH, "no such process (pid 5)"},
    {ERROR("AmbiguousName", "'ids':[1,2,3,4,5,6,7,8,9,10]"), -ENOTUNIQ, "7, 8 and 2 more"},
    {ERROR("CannotEnforce", "'reason':'read-only'"), -EOPNOTSUPP, ": read-only"},
    {ERROR("LimitExceeded", "'limit':'labels','maximum':16"), -EDQUOT, "labels (at most 16)"},
    {"{'error':'org.example.New'}|", -EREMOTEIO, "org.example.New"},
    {"|", -EPROTO, "not JSON"},
    {"HTTP/1.1 400|", -EPROTO, "not JSON"},
    {"[]|", -EPROTO, "parameters"},
    {"{}|", -EPROTO, "family is missing"},
    {"{'error':5}|", -EPROTO, "error is missing or wrong"},
    {"{'parameters':{'family':{'id':7}}}|", -EPROTO, "root_pid is missing"},
    {"{'parameters':{'family':" FAMILY(",'uid':'0'") "}}|", -EPROTO, "uid"},
    {"{'parameters':{'family':" FAMILY(",'cgroups':[null]") "}}|", -EPROTO, "cgroups"},
    {"{'parameters':{'family':" FAMILY("") "},'continues':true}|", -EPROTO, "continues"},
};

START_TEST(a_failure_has_its_code_and_message_and_no_result)
{
    struct outcomes *outcomes = answered(procd_request_get(7), failures[_i].text);
    const procd_error *error = await_error(outcomes, failures[_i].code);

    ck_assert_msg(strstr(error->message, failures[_i].message), "%s", error->message);
    ck_assert_int_eq(error->in_doubt, error->code == -EPROTO);
    ck_assert_ptr_null(outcomes->replies[0]->family);
}
END_TEST

void add_codec_tests(Suite *suite)
{
    TCase *tests = scripted_add_case(suite, "codec");

    tcase_add_test(tests, every_option_of_a_registration_is_sent);
    tcase_add_test(tests, a_zero_limit_is_left_out_and_no_limit_lifts);
    tcase_add_test(tests, a_group_is_sent_and_comes_back);
    tcase_add_test(tests, options_of_a_later_release_work_while_the_new_ones_are_unset);
    tcase_add_test(tests, bad_arguments_are_named_and_not_sent);
    tcase_add_test(tests, what_is_null_or_left_out_is_unknown_and_what_is_new_is_skipped);
    tcase_add_test(tests, the_pages_of_a_list_add_up);
    tcase_add_test(tests, a_list_that_is_cut_short_starts_afresh);
    tcase_add_test(tests, the_pages_of_a_list_that_timed_out_answer_no_other_call);
    tcase_add_test(tests, nested_results_outlive_the_client);
    tcase_add_loop_test(tests, a_failure_has_its_code_and_message_and_no_result, 0,
                        sizeof(failures) / sizeof(*failures));
}
