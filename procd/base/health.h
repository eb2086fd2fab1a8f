/* What the daemon reports about itself: which features work, and its counters. */
#pragma once

#include "procd/base/buffer.h"
#include "procd/base/util.h"

typedef enum {
    FEATURE_OK,
    /* By choice, or not to be had here. */
    FEATURE_OFF,
    /* It needs an admin. */
    FEATURE_FAILING,
} FeatureState;

typedef struct {
    const char *name;
    FeatureState state;
    char *detail, *advice;
} Feature;

#define LATENCY_BUCKETS 10
extern const int64_t LATENCY_BOUNDS[LATENCY_BUCKETS];

typedef struct {
    int64_t count, sum;
    int64_t buckets[LATENCY_BUCKETS];
} Latency;

typedef struct {
    int64_t events, events_lost, rescans, stuck_reads, bad_requests, connections_refused;
    /* It goes up once the feature upgrade has the reason. */
    int64_t failed_upgrades;
    Latency stock, native;
    /* Feature */
    Buffer features;
} Health;

extern Health health;

/* name must be a literal. advice may be NULL. A change is logged. */
void feature_set(const char *name, FeatureState state, const char *advice, const char *format, ...)
    PRINTF(4);
const Feature *feature_find(const char *name);
void latency_record(Latency *latency, int64_t began);
void health_reset(void);
