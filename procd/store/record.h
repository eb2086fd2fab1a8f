/* The records within a frame. One description of each serves both reading and writing. */
#pragma once

#include "procd/model/tracker.h"

typedef enum {
    RECORD_COUNTERS = 1,
    RECORD_FAMILY,
    RECORD_PROCESS,
    RECORD_PROCESS_GONE,
    RECORD_CGROUP_TOPS,
    RECORD_QUEUE,
    RECORD_SERIES,
} RecordType;

/* Writes to out, or if that is NULL reads from next. Past the end it reads zeros, so that a later
 * release can add fields. */
typedef struct {
    Buffer *out;
    const unsigned char *next, *end;
    /* Whether what is read is in format 1. */
    bool format_1;
} Codec;

/* What ties a record to others. It comes first, and begins with the record's key. */
typedef struct {
    int64_t id, finished_at, parent_id;
    int64_t has_root, has_watcher, reaper_pid;
} FamilyLinks;

typedef struct {
    int64_t pid, family_id, parent_pid;
} ProcessLinks;

/* Larger figures are cut to this on reading, so that sums of them cannot overflow. */
#define FIGURE_MAX (INT64_C(1) << 53)

int64_t codec_number(Codec *codec, int64_t value);
int64_t codec_figure(Codec *codec, int64_t value);
void codec_cgroup_tops(Codec *codec, char *tops[MAX_HIERARCHIES]);
void codec_queue(Codec *codec, Tracker *tracker);
void codec_family_links(Codec *codec, FamilyLinks *links);
void codec_family(Codec *codec, Tracker *tracker, Family *family);
/* These follow a family's fields. To read them, the family must be in the tracker. */
void codec_rules(Codec *codec, Tracker *tracker, Family *family);
void codec_family_mark(Codec *codec, Tracker *tracker, Family *family);
void codec_job(Codec *codec, Family *family);
void codec_postponed_signals(Codec *codec, Buffer *signals);
/* It follows the family's id. */
void codec_series(Codec *codec, JobInfo *job);
void codec_process_links(Codec *codec, ProcessLinks *links);
void codec_process(Codec *codec, Process *process);

/* format-1.c */

/* Returns the order's sender, even if there is no order. */
uid_t format_1_read_order(Codec *codec, int signal, Buffer *orders);
/* It changes the text, which may be NULL. */
void format_1_read_location(char *text, FamilyCgroup *cgroup, char *tops[MAX_HIERARCHIES]);
