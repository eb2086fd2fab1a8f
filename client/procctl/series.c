#include "series.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "format.h"
#include "json.h"
#include "text.h"
#include "util.h"

static const char *const keys[SERIES_FIGURES] = {"cpu_cores",
                                                 "cpu_peak_cores",
                                                 "memory_bytes",
                                                 "read_bytes_per_second",
                                                 "write_bytes_per_second",
                                                 "processes"};

size_t series_length(const procd_series *series)
{
    if (!series || series->step_usec <= 0)
        return 0;
    return MIN(MIN(MIN(series->n_cpu_usec, series->n_cpu_peak_percent), series->n_memory_bytes),
               MIN(MIN(series->n_io_read_bytes, series->n_io_write_bytes), series->n_processes));
}

int64_t series_age(const procd_series *series, size_t index)
{
    int64_t start = (int64_t)index * series->step_usec;

    return series->start_usec +
           MAX(MIN(start + series->step_usec, series->duration_usec), start + 1);
}

/* A last step that has hardly begun is too short to give a rate by itself. */
static double rate(const procd_series *series, const int64_t *amounts, size_t index)
{
    int64_t time =
        series_age(series, index) - series->start_usec - (int64_t)index * series->step_usec;
    double amount = (double)amounts[index];

    if (index > 0 && time < series->step_usec / 4) {
        time += series->step_usec;
        amount += (double)amounts[index - 1];
    }
    return amount * USEC_PER_SEC / (double)time;
}

double series_value(const procd_series *series, enum series_figure figure, size_t index)
{
    double cores = rate(series, series->cpu_usec, index) / USEC_PER_SEC;

    switch (figure) {
    case SERIES_CPU:
        return cores;
    case SERIES_CPU_PEAK:
        return MAX(cores, (double)series->cpu_peak_percent[index] / 100);
    case SERIES_MEMORY:
        return (double)series->memory_bytes[index];
    case SERIES_READ:
        return rate(series, series->io_read_bytes, index);
    case SERIES_WRITE:
        return rate(series, series->io_write_bytes, index);
    default:
        return (double)series->processes[index];
    }
}

double series_maximum(const procd_series *series, enum series_figure figure)
{
    double most = 0;

    for (size_t i = 0; i < series_length(series); i++)
        most = MAX(most, series_value(series, figure, i));
    return most;
}

static bool is_in_cores(enum series_figure figure)
{
    return figure <= SERIES_CPU_PEAK;
}

char *series_describe(enum series_figure figure, double value)
{
    if (is_in_cores(figure))
        return string_printf("%.2f cores", value);
    if (figure == SERIES_PROCESSES)
        return string_printf("%.0f", value);
    return string_printf("%s%s", format_size((int64_t)value).text,
                         figure == SERIES_MEMORY ? "" : "/s");
}

void series_print_csv(FILE *stream, const procd_family *family)
{
    const procd_series *series = family_series(family);

    fputs("time_usec,age_usec", stream);
    for (enum series_figure figure = 0; figure < SERIES_FIGURES; figure++)
        fprintf(stream, ",%s", keys[figure]);
    putc('\n', stream);
    for (size_t i = 0; i < series_length(series); i++) {
        fprintf(stream, "%" PRId64 ",%" PRId64, family->registered_usec + series_age(series, i),
                series_age(series, i));
        for (enum series_figure figure = 0; figure < SERIES_FIGURES; figure++)
            fprintf(stream, ",%.*f", is_in_cores(figure) ? 3 : 0, series_value(series, figure, i));
        putc('\n', stream);
    }
}

json_t *series_to_json(const procd_family *family)
{
    const procd_series *series = family_series(family);

    if (!series)
        return json_null();
    json_t *steps = must(json_array());
    for (size_t i = 0; i < series_length(series); i++) {
        json_t *step = must(json_object());

        json_put(step, "time_usec", json_integer(family->registered_usec + series_age(series, i)));
        json_put(step, "age_usec", json_integer(series_age(series, i)));
        for (enum series_figure figure = 0; figure < SERIES_FIGURES; figure++) {
            double value = series_value(series, figure, i);

            json_put(step, keys[figure],
                     is_in_cores(figure) ? json_real((double)(int64_t)(value * 1000 + 0.5) / 1000)
                                         : json_integer((json_int_t)(value + 0.5)));
        }
        json_push(steps, step);
    }
    return steps;
}

char *series_sparkline(const procd_series *series, enum series_figure figure, size_t width)
{
    static const char *const levels[2][8] = {
        {"_", ".", ":", "-", "=", "+", "*", "#"},
        {"\u2581", "\u2582", "\u2583", "\u2584", "\u2585", "\u2586", "\u2587", "\u2588"}};
    size_t length = series_length(series), cells = MIN(length, width);
    /* A job that does next to nothing must not look busy. */
    double most = MAX(series_maximum(series, figure), is_in_cores(figure) ? 0.5 : 1);
    char *line = array_new(cells + 1, strlen(levels[1][0])), *end = line;

    for (size_t cell = 0; cell < cells; cell++) {
        double highest = 0;

        for (size_t i = cell * length / cells; i < (cell + 1) * length / cells; i++)
            highest = MAX(highest, series_value(series, figure, i));
        end = stpcpy(end, levels[text_is_unicode()][(int)(highest / most * 7 + 0.5)]);
    }
    return line;
}
