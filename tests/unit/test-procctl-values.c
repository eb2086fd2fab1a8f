/* procctl's parsers, its units for people, and its escaping. */
#include <check.h>
#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>

#include "client/procctl/format.h"
#include "client/procctl/parse.h"
#include "client/procctl/suggestion.h"
#include "client/procctl/text.h"
#include "client/procctl/util.h"
#include "test-procctl.h"

#define KIB INT64_C(1024)
#define MIB (KIB * 1024)
#define GIB (MIB * 1024)

/* A negative number is the error that parsing gives. */
struct number_case {
    const char *text;
    int64_t number;
};

static const struct number_case sizes[] = {
    {"4096", 4096},
    {"64M", 64 * MIB},
    {"2G", 2 * GIB},
    {"2GiB", 2 * GIB},
    {"2 gb", 2 * GIB},
    {"1.5g", 1536 * MIB},
    {" 8 Ki\r\n", 8 * KIB},
    {".5k", 512},
    {"010", 10},
    {"5T", 5120 * GIB},
    {"12 bytes", 12},
    {"", -EINVAL},
    {"G", -EINVAL},
    {"-1G", -EINVAL},
    {"1,5G", -EINVAL},
    {"1e3", -EINVAL},
    {"0x10", -EINVAL},
    {"nan", -EINVAL},
    {"1.2.3", -EINVAL},
    {"2 G B", -EINVAL},
    {"2GG", -EINVAL},
    {"0", -ERANGE},
    {"0.4", -ERANGE},
    {"9999P", -ERANGE},
    {"99999999999999999999999", -ERANGE},
};

START_TEST(size_is_read_as_typed)
{
    int64_t bytes = 0;
    int r = parse_size(sizes[_i].text, &bytes);

    ck_assert_int_eq(r < 0 ? r : bytes, sizes[_i].number);
}
END_TEST

static const struct number_case durations[] = {
    {"5", 5000000},
    {"0.1", 100000},
    {"250MS", 250000},
    {"2 min", 120000000},
    {"1h", 3600000000},
    {"0", -ERANGE},
    {"5x", -EINVAL},
    {"-1", -EINVAL},
    {"inf", -EINVAL},
    {"1.5 days", 129600000000},
    {"1 s sec", -EINVAL},
    {"1 mi", -EINVAL},
    {"99999999h", -ERANGE},
    {"1w", 604800000000},
    {"1h30m", 5400000000},
    {"1 h 30 min", 5400000000},
    {"1h30", -EINVAL},
    {"1 30m", -EINVAL},
    {"99999999999999h99999999999999h", -ERANGE},
};

START_TEST(duration_is_read_as_typed)
{
    int64_t usec = 0;
    int r = parse_duration(durations[_i].text, &usec);

    ck_assert_int_eq(r < 0 ? r : usec, durations[_i].number);
}
END_TEST

/* In thousandths of a core. */
static const struct number_case cpus[] = {
    {"1.5", 1500}, {"150%", 1500},      {"2 Cores", 2000}, {"0.01", 10},
    {"0.001", 1},  {"0.0009", -ERANGE}, {"0", -ERANGE},    {"500m", -EINVAL},
};

START_TEST(cpus_are_read_as_typed)
{
    double cores = 0;
    int r = parse_cpus(cpus[_i].text, &cores);

    ck_assert_double_eq_tol(r < 0 ? r : cores * 1000, (double)cpus[_i].number, 1e-9);
}
END_TEST

static const struct number_case signals[] = {
    {"TERM", SIGTERM}, {"sigusr1", SIGUSR1}, {" 9 ", SIGKILL},
    {"Hup\n", SIGHUP}, {"0", -ERANGE},       {"4711", -ERANGE},
    {"SIG", -EINVAL},  {"TERMS", -EINVAL},   {"nal 32", -EINVAL},
};

START_TEST(signal_is_read_as_typed)
{
    int number = 0;
    int r = parse_signal(signals[_i].text, &number);

    ck_assert_int_eq(r < 0 ? r : number, signals[_i].number);
}
END_TEST

START_TEST(real_time_signals_are_read_as_they_are_printed)
{
    int number;

    ck_assert_str_eq(format_signal(SIGRTMIN + 2).text, "SIGRTMIN+2");
    for (int sent = SIGRTMIN; sent <= SIGRTMAX; sent++) {
        ck_assert_int_eq(parse_signal(format_signal(sent).text, &number), 0);
        ck_assert_int_eq(number, sent);
    }
}
END_TEST

START_TEST(count_is_whole_and_bounded)
{
    int64_t count;

    ck_assert_int_eq(parse_count(" 500\n", 500, &count), 0);
    ck_assert_int_eq(count, 500);
    ck_assert_int_eq(parse_count("501", 500, &count), -ERANGE);
    ck_assert_int_eq(parse_count("99999999999999999999", INT64_MAX, &count), -ERANGE);
    ck_assert_int_eq(parse_count("0", 500, &count), -ERANGE);
    ck_assert_int_eq(parse_count("12.0", 500, &count), -EINVAL);
    ck_assert_int_eq(parse_count("1 2", 500, &count), -EINVAL);
}
END_TEST

static const struct number_case printed_sizes[] = {
    {"0B", 0},         {"1023B", 1023},       {"1.0K", KIB},
    {"1.5K", 1536},    {"10K", 10 * KIB - 1}, {"1.0M", MIB - 1},
    {"64M", 64 * MIB}, {"5.0T", 5120 * GIB},  {"8.0E", INT64_MAX},
};

START_TEST(size_is_printed_in_its_unit)
{
    struct formatted size = format_size(printed_sizes[_i].number);

    ck_assert_str_eq(size.text, printed_sizes[_i].text);
}
END_TEST

static const struct number_case printed_durations[] = {
    {"0s", 0},           {"250us", 250},       {"999ms", 999999},      {"1.05s", 1050000},
    {"59.9s", 59999999}, {"5m07s", 307000000}, {"3h20m", 12000000000}, {"2d04h", 187200000000},
};

START_TEST(duration_is_printed_in_its_unit)
{
    struct formatted duration = format_duration(printed_durations[_i].number);

    ck_assert_str_eq(duration.text, printed_durations[_i].text);
}
END_TEST

static const struct {
    const char *locale, *text, *escaped;
} escapes[] = {
    {"C.UTF-8", "a b) S 1 (", "a b) S 1 ("},
    {"C.UTF-8", "\033[2J\a\r\n\t\x7f", "\\x1b[2J\\x07\\x0d\\n\\t\\x7f"},
    {"C.UTF-8", "caf\xc3\xa9 \xe6\x97\xa5", "caf\xc3\xa9 \xe6\x97\xa5"},
    {"C", "caf\xc3\xa9", "caf\\xc3\\xa9"},
    {"C.UTF-8", "\xc2\x9b", "\\xc2\\x9b"},            /* the one-character CSI */
    {"C.UTF-8", "\xe2\x80\x8f", "\\xe2\\x80\\x8f"},   /* the right-to-left mark */
    {"C.UTF-8", "\xff-\xe6\x97", "\\xff-\\xe6\\x97"}, /* not UTF-8, and cut short */
};

START_TEST(escaped_text_is_inert)
{
    ck_assert_ptr_nonnull(setlocale(LC_CTYPE, escapes[_i].locale));

    AUTO_FREE char *escaped = text_escape(escapes[_i].text);
    ck_assert_str_eq(escaped, escapes[_i].escaped);
}
END_TEST

START_TEST(shortening_counts_cells_and_splits_no_character)
{
    ck_assert_ptr_nonnull(setlocale(LC_CTYPE, "C.UTF-8"));

    AUTO_FREE char *text = text_shorten(string_printf("\u65e5\u672c\u8a9e"), 6);
    ck_assert_str_eq(text, "\u65e5\u672c\u8a9e");
    text = text_shorten(text, 4);
    ck_assert_str_eq(text, "\u65e5\u2026");
}
END_TEST

START_TEST(label_value_stays_inside_its_quotes)
{
    AUTO_FREE char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);

    text_print_label(stream, "a\"} 1\n\\\033\xc2\x9b\xc3\xa9");
    ck_assert_int_eq(fclose(stream), 0);
    ck_assert_str_eq(text, "a\\\"} 1\\n\\\\\\\\x1b\\\\xc2\\\\x9b\xc3\xa9");
}
END_TEST

static const char *const guesses[][2] = {
    {"lsit", "list"}, {"HIST", "history"}, {"histroy", "history"}, {"frob", NULL}, {"", NULL},
};

START_TEST(only_a_close_word_is_suggested)
{
    struct suggestion suggestion = {.typed = guesses[_i][0]};

    suggestion_consider(&suggestion, "history");
    suggestion_consider(&suggestion, "list");
    ck_assert_pstr_eq(suggestion.word, guesses[_i][1]);
}
END_TEST

TCase *values_case(void)
{
    TCase *tests = tcase_create("values");

    tcase_set_timeout(tests, 120);
    tcase_add_loop_test(tests, size_is_read_as_typed, 0, ARRAY_LENGTH(sizes));
    tcase_add_loop_test(tests, duration_is_read_as_typed, 0, ARRAY_LENGTH(durations));
    tcase_add_loop_test(tests, cpus_are_read_as_typed, 0, ARRAY_LENGTH(cpus));
    tcase_add_loop_test(tests, signal_is_read_as_typed, 0, ARRAY_LENGTH(signals));
    tcase_add_test(tests, real_time_signals_are_read_as_they_are_printed);
    tcase_add_test(tests, count_is_whole_and_bounded);
    tcase_add_loop_test(tests, size_is_printed_in_its_unit, 0, ARRAY_LENGTH(printed_sizes));
    tcase_add_loop_test(tests, duration_is_printed_in_its_unit, 0, ARRAY_LENGTH(printed_durations));
    tcase_add_loop_test(tests, escaped_text_is_inert, 0, ARRAY_LENGTH(escapes));
    tcase_add_test(tests, shortening_counts_cells_and_splits_no_character);
    tcase_add_test(tests, label_value_stays_inside_its_quotes);
    tcase_add_loop_test(tests, only_a_close_word_is_suggested, 0, ARRAY_LENGTH(guesses));
    return tests;
}
