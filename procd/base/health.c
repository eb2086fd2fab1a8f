#include "procd/base/health.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "procd/base/log.h"

Health health;

const int64_t LATENCY_BOUNDS[LATENCY_BUCKETS] = {25,   50,    100,    250,    1000,
                                                 2500, 10000, 100000, 500000, 1000000};

void latency_record(Latency *latency, int64_t began)
{
    int64_t elapsed = clock_now() - began;
    size_t bucket = 0;

    while (bucket < LATENCY_BUCKETS && elapsed > LATENCY_BOUNDS[bucket])
        bucket++;
    if (bucket < LATENCY_BUCKETS)
        latency->buckets[bucket]++;
    latency->count++;
    latency->sum += elapsed;
}

const Feature *feature_find(const char *name)
{
    BUFFER_FOREACH (&health.features, Feature, feature)
        if (strcmp(feature->name, name) == 0)
            return feature;
    return NULL;
}

void feature_set(const char *name, FeatureState state, const char *advice, const char *format, ...)
{
    char detail[512];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(detail, sizeof(detail), format, arguments);
    va_end(arguments);
    if (!feature_find(name))
        BUFFER_PUSH(&health.features, (Feature){.name = name});

    Feature *feature = (Feature *)feature_find(name);
    if (!feature->detail || strcmp(feature->detail, detail) != 0)
        log_line(state == FEATURE_FAILING ? LOG_WARNING : LOG_INFO, "%s%s: %s", name,
                 state == FEATURE_OFF ? " off" : "", detail);
    feature->state = state;
    string_set(&feature->detail, detail);
    string_set(&feature->advice, advice);
}

void health_reset(void)
{
    BUFFER_FOREACH (&health.features, Feature, feature) {
        free(feature->detail);
        free(feature->advice);
    }
    buffer_deinit(&health.features);
    health = (Health){0};
}
