/* The stock protocol's bytes, in every dialect. */
#include <errno.h>
#include <string.h>

#include "procd/frontend/stock/codec.h"
#include "tests/unit/daemon-tests.h"

enum {
    FIRST = 4001,
    SECOND = 4002
};

static bool is_ours(UNUSED void *data, int32_t client_pid, int32_t serial)
{
    return (client_pid == FIRST || client_pid == SECOND) && serial == 0;
}

START_TEST(versions_fall_into_their_dialects)
{
    static const char *const VERSIONS[][2] = {
        {"8.6.13", "8.7.10"}, {"8.8.0", "9.0.17"}, {"9.1.0", "9.10.1"},
        {"9.11.0", "10.9.0"}, {"23.0.0", "25.14"},
    };

    ck_assert_int_eq(dialect_parse(VERSIONS[_i - DIALECT_A][0]), _i);
    ck_assert_int_eq(dialect_parse(VERSIONS[_i - DIALECT_A][1]), _i);
    ck_assert_int_eq(dialect_parse("9"), -EINVAL);
    ck_assert_int_eq(dialect_parse("9.0x"), -EINVAL);
}

START_TEST(command_9_is_kill_or_get_usage)
{
    int32_t words[] = {FIRST, 0, 9, 77};
    bool old = _i <= DIALECT_C;
    StockRequest request;

    ck_assert_int_eq(stock_decode(_i, (char *)words, sizeof(words), &request), sizeof(words));
    ck_assert_int_eq(request.command, old ? STOCK_KILL_FAMILY : STOCK_GET_USAGE);
    ck_assert_int_eq(request.family, 77);
    words[2] = old ? 14 : 13;
    ck_assert_int_eq(stock_decode(_i, (char *)words, sizeof(words), &request), 12);
    ck_assert_int_eq(request.command, STOCK_QUIT);
    words[2] += 2;
    ck_assert_int_eq(stock_decode(_i, (char *)words, sizeof(words), &request), -EBADMSG);
}

START_TEST(marker_blocks_have_two_layouts)
{
    size_t slot = _i == DIALECT_E ? 74 : 80, flag = _i == DIALECT_E ? 1 : 4, size = 24 + 32 * slot;
    int32_t words[1024] = {FIRST, 0, 1, 77, (int32_t)size - 20, 32};
    char *bytes = (char *)words;
    StockRequest request;

    for (size_t i = 0; i < 4; i++) {
        bytes[24 + i * slot] = (char)(i != 2);
        stpcpy(bytes + 24 + i * slot + flag, i ? "B=2" : "A=1");
    }
    ck_assert_int_eq(stock_decode(_i, bytes, size - 1, &request), 0);
    ck_assert_int_eq(stock_decode(_i, bytes, sizeof(words), &request), size);
    ck_assert_int_eq(request.refusal, STATUS_SUCCESS);
    ck_assert_uint_eq(request.n_markers, 2);
    ck_assert_str_eq(request.markers[1], "B=2");

    words[4] = 100;
    ck_assert_int_eq(stock_decode(_i, bytes, sizeof(words), &request), 120);
    ck_assert_int_eq(request.refusal, STATUS_BAD_ENVIRONMENT_INFO);
}

START_TEST(a_cgroups_name_has_a_wide_length_and_no_nul)
{
    int32_t words[7] = {FIRST, 0, _i <= DIALECT_C ? 15 : 14, 77, 3, 0};
    StockRequest request;

    stpcpy((char *)&words[6], "a/b");
    ck_assert_int_eq(stock_decode(_i, (char *)words, sizeof(words), &request), 27);
    ck_assert_mem_eq(request.text, "a/b", request.text_size);
    words[5] = 1;
    ck_assert_int_eq(stock_decode(_i, (char *)words, sizeof(words), &request), -EBADMSG);
    ck_assert_int_eq(request.refusal, STATUS_NO_CGROUP_ID_AVAILABLE);
}

START_TEST(usage_records_have_three_sizes)
{
    static const size_t SIZES[] = {0, 96, 104, 112, 112, 112};
    CLEANUP(stock_reply_deinit) StockReply reply = {0};
    Usage usage = usage_of_nobody();

    usage.cpu_system = 2900 * MSEC;
    usage.cpu_rate = 3 * SEC / 2;
    usage.resident = 5 * MIB * MIB;
    usage.processes = 9;
    usage.instructions = 1234;
    stock_put_usage(&reply, _i, &usage);
    ck_assert_uint_eq(reply.bytes.size, SIZES[_i]);
    ck_assert_int_eq(BUFFER_AT(&reply.bytes, int64_t, 1), 2);
    ck_assert_double_eq(BUFFER_AT(&reply.bytes, double, 2), 150);
    ck_assert_int_eq(BUFFER_AT(&reply.bytes, int64_t, 5), 5 * MIB * KIB);
    ck_assert_int_eq(BUFFER_AT(&reply.bytes, int32_t, 14), 0);
    ck_assert_int_eq(BUFFER_AT(&reply.bytes, int32_t, 15), 9);
    ck_assert_int_eq(BUFFER_AT(&reply.bytes, int64_t, 11), -1);
    if (_i >= DIALECT_B)
        ck_assert_double_eq(BUFFER_AT(&reply.bytes, double, SIZES[_i] / 8 - 1), -1);
    if (_i >= DIALECT_C)
        ck_assert_int_eq(BUFFER_AT(&reply.bytes, int64_t, 12), 1234);
}

/* Read naively, the first 12 bytes of a kill and the next client's pid would kill that client. */
START_TEST(a_request_cut_anywhere_never_swallows_the_next)
{
    static const int32_t CUT[][6] = {{FIRST, 0, 8, 77}, {FIRST, 0, 0, 77, 78, 15}};
    static const int32_t NEXT[][4] = {{SECOND, 0, 9, 88}, {SECOND, 0, 11}};
    size_t whole = _i / 2 ? 24 : 16, next_size = _i % 2 ? 12 : 16;
    StockRequest request;

    for (size_t cut = 1; cut < whole; cut++) {
        char bytes[64];

        memcpy(bytes, CUT[_i / 2], cut);
        memcpy(bytes + cut, NEXT[_i % 2], next_size);
        ck_assert_uint_eq(stock_frame(DIALECT_E, bytes, cut, false, is_ours, NULL, &request), 0);
        ck_assert_uint_eq(stock_frame(DIALECT_E, bytes, cut, true, is_ours, NULL, &request), cut);
        ck_assert_uint_eq(
            stock_frame(DIALECT_E, bytes, cut + next_size, false, is_ours, NULL, &request), cut);
        ck_assert_int_ne(request.refusal, STATUS_SUCCESS);
    }
}

START_TEST(a_whole_request_survives_rubbish_after_it)
{
    const int32_t words[] = {FIRST, 0, 8, 77, -1, -1, -1, SECOND, 0, 11};
    const char *bytes = (const char *)words;
    StockRequest request;

    ck_assert_uint_eq(stock_frame(DIALECT_E, bytes, 40, false, is_ours, NULL, &request), 16);
    ck_assert_int_eq(request.refusal, STATUS_SUCCESS);
    ck_assert_uint_eq(stock_frame(DIALECT_E, bytes + 16, 24, false, is_ours, NULL, &request), 12);
    ck_assert_int_ne(request.refusal, STATUS_SUCCESS);
}

START_TEST(a_long_dump_is_cut_only_between_records)
{
    CLEANUP(stock_reply_deinit) StockReply reply = {0};
    CLEANUP(tracker_deinit) Tracker tracker;
    Family *top = tracker_start(&tracker);
    size_t last = 0;

    for (pid_t pid = 2; pid <= 3000; pid++)
        spawn(&tracker, top->root, pid);
    family_release(&tracker, enrol(&tracker, tracker_find(&tracker, 2)), END_UNREGISTERED);
    stock_put_dump(&reply, top, 1, 10 * MSEC);
    ck_assert_mem_eq(reply.bytes.data, ((int32_t[]){1, 0, 1, 1, 3000}), 20);
    ck_assert_uint_eq(reply.bytes.size, 20 + 3000 * 32);
    for (size_t i = 0; i < BUFFER_COUNT(&reply.cuts, size_t); i++) {
        size_t cut = BUFFER_AT(&reply.cuts, size_t, i);

        ck_assert_uint_eq((cut - 20) % 32, 0);
        ck_assert_uint_le(cut - last, 4096);
        last = cut;
    }
    ck_assert_uint_le(reply.bytes.size - last, 4096);
}

void add_codec_tests(TCase *tests)
{
    const TTest *for_each_dialect[] = {
        versions_fall_into_their_dialects, command_9_is_kill_or_get_usage,
        marker_blocks_have_two_layouts, a_cgroups_name_has_a_wide_length_and_no_nul,
        usage_records_have_three_sizes};

    for (size_t i = 0; i < ARRAY_SIZE(for_each_dialect); i++)
        tcase_add_loop_test(tests, for_each_dialect[i], DIALECT_A, DIALECT_E + 1);
    tcase_add_loop_test(tests, a_request_cut_anywhere_never_swallows_the_next, 0, 4);
    tcase_add_test(tests, a_whole_request_survives_rubbish_after_it);
    tcase_add_test(tests, a_long_dump_is_cut_only_between_records);
}
