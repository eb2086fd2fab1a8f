#include "procd/model/series.h"

static SeriesPoint merge(SeriesPoint a, SeriesPoint b)
{
    return (SeriesPoint){a.cpu + b.cpu,
                         a.read + b.read,
                         a.written + b.written,
                         MAX(a.memory_kib, b.memory_kib),
                         MAX(a.cpu_percent, b.cpu_percent),
                         MAX(a.processes, b.processes)};
}

static void thin(Series *series)
{
    SeriesPoint *points = series->points;

    for (size_t i = 0; i < series->count; i++)
        points[i / 2] = i % 2 ? merge(points[i / 2], points[i]) : points[i];
    series->count = (series->count + 1) / 2;
    series->step *= 2;
}

/* Returns the index of the point for that age. */
static size_t reach(Series *series, int64_t age)
{
    series->step = MAX(series->step, SEC);
    while ((age - 1) / series->step >= SERIES_MAX_POINTS)
        thin(series);

    size_t index = (size_t)(MAX(age - 1, 0) / series->step);
    if (index >= series->count)
        series->points = xrealloc(series->points, (index + 1) * sizeof(SeriesPoint));
    for (; series->count <= index; series->count++)
        series->points[series->count] =
            series->count == index
                ? (SeriesPoint){0}
                : (SeriesPoint){.memory_kib = series->memory_kib, .processes = series->processes};
    return index;
}

static uint32_t to_level(int64_t number)
{
    return (uint32_t)MIN(MAX(number, 0), UINT32_MAX);
}

void series_note_levels(Series *series, int64_t age, int64_t memory, int64_t peak,
                        int64_t processes)
{
    SeriesPoint levels = {.memory_kib = to_level(MAX(memory, peak) / KIB),
                          .processes = (uint16_t)MIN(to_level(processes), UINT16_MAX)};
    size_t index = reach(series, age);

    series->points[index] = merge(series->points[index], levels);
    series->memory_kib = to_level(memory / KIB);
    series->processes = levels.processes;
}

void series_add(Series *series, int64_t from, int64_t to, SeriesPoint amounts)
{
    size_t last = reach(series, to), middle = (size_t)((from + to - 1) / 2 / series->step);

    for (size_t i = (size_t)(from / series->step); i <= last && from < to; i++) {
        int64_t start = (int64_t)i * series->step;
        float share =
            (float)(MIN(to, start + series->step) - MAX(from, start)) / (float)(to - from);

        series->points[i] =
            merge(series->points[i],
                  (SeriesPoint){amounts.cpu * share, amounts.read * share, amounts.written * share,
                                .cpu_percent = i == middle ? amounts.cpu_percent : 0});
    }
}
