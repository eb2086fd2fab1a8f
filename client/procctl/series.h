/* A job's series as rates and levels: for CSV, JSON, sparklines and plots. */
#pragma once

#include <jansson.h>
#include <procd/procd.h>
#include <stdio.h>

enum series_figure {
    SERIES_CPU, /* in cores */
    SERIES_CPU_PEAK,
    SERIES_MEMORY,
    SERIES_READ, /* in each second */
    SERIES_WRITE,
    SERIES_PROCESSES,
    SERIES_FIGURES,
};

/* 0 for NULL. */
size_t series_length(const procd_series *series);
/* The job's age at the end of a step. */
int64_t series_age(const procd_series *series, size_t index);
double series_value(const procd_series *series, enum series_figure figure, size_t index);
double series_maximum(const procd_series *series, enum series_figure figure);
/* The value with its unit, for the caller to free. */
char *series_describe(enum series_figure figure, double value);

void series_print_csv(FILE *stream, const procd_family *family);
/* An array with an object for each step, or null. */
json_t *series_to_json(const procd_family *family);
/* At most so many cells, each with the highest of its steps. For the caller to free. */
char *series_sparkline(const procd_series *series, enum series_figure figure, size_t width);

static inline const procd_series *family_series(const procd_family *family)
{
    return family && family->job ? family->job->series : NULL;
}
