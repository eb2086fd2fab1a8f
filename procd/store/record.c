/* The order of the fields is the format: add new ones at the end of a record, and remove none. */
#include "procd/store/record.h"

#include <stdlib.h>
#include <string.h>

#include "procd/driver/cgroups.h"
#include "procd/model/job.h"
#include "procd/model/orders.h"
#include "procd/model/rules.h"

#define FIELD(codec, field) ((field) = (__typeof__(field))codec_figure(codec, (int64_t)(field)))
#define FLAG(codec, field) ((field) = codec_number(codec, field) != 0)

/* Zigzag, then seven bits to the byte, low ones first. */
int64_t codec_number(Codec *codec, int64_t value)
{
    uint64_t bits = 0;

    if (codec->out) {
        unsigned char *byte = (unsigned char *)buffer_reserve(codec->out, 10);

        bits = (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0);
        for (; bits >= 0x80; bits >>= 7, codec->out->size++)
            *byte++ = (unsigned char)(bits | 0x80);
        *byte = (unsigned char)bits;
        codec->out->size++;
        return value;
    }
    for (unsigned shift = 0; codec->next < codec->end && shift < 64; shift += 7) {
        bits |= (uint64_t)(*codec->next & 0x7f) << shift;
        if (*codec->next++ < 0x80)
            break;
    }
    return (int64_t)(bits >> 1 ^ (bits & 1 ? UINT64_MAX : 0));
}

int64_t codec_figure(Codec *codec, int64_t value)
{
    value = codec_number(codec, value);
    return codec->out ? value : MIN(MAX(value, -FIGURE_MAX), FIGURE_MAX);
}

static size_t codec_count(Codec *codec, size_t count, size_t most)
{
    count = (size_t)codec_number(codec, (int64_t)count);
    return MIN(count, most);
}

/* Returns the bytes that were read, within the input; or NULL for none at all. */
static const char *codec_bytes(Codec *codec, const char *bytes, size_t *size)
{
    int64_t length = codec_number(codec, bytes ? (int64_t)*size + 1 : 0);

    if (codec->out) {
        buffer_append(codec->out, bytes, bytes ? *size : 0);
        return NULL;
    }
    if (length <= 0)
        return NULL;
    *size = (size_t)MIN(length - 1, codec->end - codec->next);
    codec->next += *size;
    return (const char *)codec->next - *size;
}

static void codec_string(Codec *codec, char **text)
{
    size_t size = *text ? strlen(*text) : 0;
    const char *bytes = codec_bytes(codec, *text, &size);

    if (bytes)
        *text = memcpy(xcalloc(size + 1), bytes, size);
}

static void codec_command(Codec *codec, char command[COMMAND_SIZE])
{
    size_t size = strlen(command);
    const char *bytes = codec_bytes(codec, command, &size);

    if (bytes)
        memcpy(command, bytes, MIN(size, COMMAND_SIZE - 1));
}

static void codec_cpu(Codec *codec, Cpu *cpu)
{
    FIELD(codec, cpu->user);
    FIELD(codec, cpu->system);
}

/* The count comes first, since the figures are not at the end of their record. */
static void codec_usage(Codec *codec, Usage *usage)
{
    size_t count = N_FIGURES;

    while (count > 0 && *usage_figure(usage, count - 1) == UNKNOWN)
        count--;
    count = codec_count(codec, count, N_FIGURES);
    for (size_t i = 0; i < count; i++)
        FIELD(codec, *usage_figure(usage, i));
}

static void codec_labels(Codec *codec, Family *family)
{
    size_t count = codec_count(codec, BUFFER_COUNT(&family->labels, Label), MAX_LABELS);

    for (size_t i = 0; i < count; i++) {
        Label label = codec->out ? BUFFER_AT(&family->labels, Label, i) : (Label){0};

        codec_string(codec, &label.key);
        codec_string(codec, &label.value);
        if (codec->out)
            continue;
        if (label.key && label.value)
            family_set_label(family, label.key, label.value);
        free(label.key);
        free(label.value);
    }
}

static void codec_limits(Codec *codec, Limits *limits)
{
    FIELD(codec, limits->memory);
    FIELD(codec, limits->cpu_rate);
    FIELD(codec, limits->pids);
}

void codec_cgroup_tops(Codec *codec, char *tops[MAX_HIERARCHIES])
{
    for (size_t i = 0; i < MAX_HIERARCHIES; i++)
        codec_string(codec, &tops[i]);
}

void codec_queue(Codec *codec, Tracker *tracker)
{
    FIELD(codec, tracker->queue_id);
    FIELD(codec, tracker->queue_registered);
    FIELD(codec, tracker->queue_done);
}

static void codec_cgroup_location(Codec *codec, FamilyCgroup *cgroup)
{
    codec_string(codec, &cgroup->name);
    if (!cgroup->name)
        return;
    bool active = codec_number(codec, cgroup->state == CGROUP_ACTIVE);
    if (!codec->out)
        cgroup->state = active ? CGROUP_ACTIVE : CGROUP_INACTIVE;
    FLAG(codec, cgroup->named);
    FLAG(codec, cgroup->reused);
    FLAG(codec, cgroup->needs_baseline);
    FIELD(codec, cgroup->oom_kills_seen);
    codec_limits(codec, &cgroup->ceiling);
    codec_usage(codec, &cgroup_offsets(cgroup)->before);
    codec_usage(codec, &cgroup_offsets(cgroup)->baseline);
}

static void check_cgroup(FamilyCgroup *cgroup)
{
    char clean[CGROUP_NAME_SIZE];

    if (cgroup->name &&
        (cgroups_path_clean(cgroup->name, strlen(cgroup->name), clean, sizeof(clean)) < 0 ||
         !*clean || strcmp(clean, cgroup->name) != 0 ||
         (cgroup->state == CGROUP_ACTIVE && !cgroup->path))) {
        string_set(&cgroup->name, NULL);
        cgroup->state = CGROUP_NONE;
        cgroup->named = false;
    }
    cgroup->populated = cgroup->state == CGROUP_ACTIVE;
}

static void codec_cgroup(Codec *codec, Tracker *tracker, FamilyCgroup *cgroup)
{
    codec_string(codec, &cgroup->path);
    codec_string(codec, &cgroup->reason);
    if (codec->format_1) {
        CLEANUP(freep) char *location = NULL;

        codec_string(codec, &location);
        format_1_read_location(location, cgroup, tracker->cgroup_tops);
    } else {
        codec_cgroup_location(codec, cgroup);
    }
    codec_limits(codec, &cgroup->limits);
    codec_usage(codec, &cgroup->usage);
    FIELD(codec, cgroup->oom.time);
    codec_string(codec, &cgroup->oom.cgroup);
    FIELD(codec, cgroup->oom.limit);
    FIELD(codec, cgroup->oom.peak);
    FIELD(codec, cgroup->oom.pid);
    codec_command(codec, cgroup->oom.command);
    if (!codec->out)
        check_cgroup(cgroup);
}

static void codec_orders(Codec *codec, Buffer *orders)
{
    /* Each takes several bytes. */
    size_t count = codec_count(codec, BUFFER_COUNT(orders, SignalOrder),
                               codec->out ? SIZE_MAX : (size_t)(codec->end - codec->next));

    for (size_t i = 0; i < count; i++) {
        SignalOrder order = codec->out ? BUFFER_AT(orders, SignalOrder, i) : (SignalOrder){0};

        FIELD(codec, order.signal);
        FIELD(codec, order.sender);
        FIELD(codec, order.given_at);
        FLAG(codec, order.delivered);
        if (!codec->out &&
            (order.signal == SIGKILL || order.signal == SIGSTOP || order.signal == SIGCONT))
            BUFFER_PUSH(orders, order);
    }
}

void codec_family_links(Codec *codec, FamilyLinks *links)
{
    FIELD(codec, links->id);
    FIELD(codec, links->finished_at);
    FIELD(codec, links->parent_id);
    FIELD(codec, links->has_root);
    FIELD(codec, links->has_watcher);
    FIELD(codec, links->reaper_pid);
}

void codec_family(Codec *codec, Tracker *tracker, Family *family)
{
    SignalOrder continuation = {.signal = SIGCONT};

    family->origin = (Origin)codec_count(codec, family->origin, ORIGIN_NATIVE);
    FIELD(codec, family->root_pid);
    FIELD(codec, family->watcher_pid);
    FIELD(codec, family->root_status);
    codec_command(codec, family->command);
    codec_string(codec, &family->name);
    codec_labels(codec, family);
    FIELD(codec, family->uid);
    FIELD(codec, family->registrant);
    FIELD(codec, family->snapshot_seconds);
    FLAG(codec, family->kill_on_watcher_death);
    FIELD(codec, family->registered_at);
    FIELD(codec, family->registered_wall);
    if (codec->format_1) {
        format_1_read_order(codec, SIGKILL, &family->orders);
        continuation.sender = format_1_read_order(codec, SIGSTOP, &family->orders);
    } else {
        codec_orders(codec, &family->orders);
    }
    FLAG(codec, family->orphaned);
    FLAG(codec, family->findable);
    family->end_reason = (EndReason)codec_count(codec, family->end_reason, END_REFUSED);
    family->final_tracking = (Tracking)codec_count(codec, family->final_tracking, TRACKING_CGROUP);
    codec_cpu(codec, &family->exited_cpu);
    FIELD(codec, family->unclaimed[0]);
    FIELD(codec, family->unclaimed[1]);
    codec_usage(codec, &family->finished_usage);
    codec_usage(codec, &family->usage);
    codec_cgroup(codec, tracker, &family->cgroup);
    if (codec->format_1 && codec_number(codec, 0))
        BUFFER_PUSH(&family->orders, continuation);
}

void codec_rules(Codec *codec, Tracker *tracker, Family *family)
{
    const Rule none = {0}, *rule;
    size_t n_rules;

    LL_COUNT(family->rules, rule, n_rules);
    n_rules = codec_count(codec, n_rules, MAX_RULES);
    for (const Rule *next = family->rules; n_rules > 0; n_rules--) {
        uint64_t values[MAX_MARKERS];

        rule = next ? next : &none;
        next = rule->next;
        RuleKind kind = (RuleKind)codec_count(codec, rule->key.kind, RULE_ENVIRONMENT);
        int64_t order = codec_figure(codec, rule->order);
        size_t count = codec_count(codec, rule->n_values, MAX_MARKERS);
        for (size_t i = 0; i < count; i++)
            values[i] = (uint64_t)codec_number(codec, codec->out ? (int64_t)rule->values[i] : 0);
        if (!codec->out && count > 0 && !family->finished_at)
            rule_add(tracker, family, kind, values, count)->order = order;
    }
}

void codec_family_mark(Codec *codec, Tracker *tracker, Family *family)
{
    family_set_mark(tracker, family, (uint64_t)codec_number(codec, (int64_t)family->mark));
    FLAG(codec, family->queued);
    FLAG(codec, family->owner_unsure);
    codec_cpu(codec, &family->parent_reaped);
    FIELD(codec, family->parent_reaped_at);
    FIELD(codec, family->ended_at);
    FLAG(codec, family->guessed);
}

void codec_job(Codec *codec, Family *family)
{
    if (!codec_number(codec, family->job != NULL))
        return;

    JobInfo *job = family->job = family->job ? family->job : job_new();
    FIELD(codec, job->request.cpu_rate);
    FIELD(codec, job->request.memory);
    FIELD(codec, job->request.gpus);
    FLAG(codec, job->has_ad);
    codec_string(codec, &job->command_line);
    codec_string(codec, &job->killed_by);
    FLAG(codec, job->killed_whole);
    FIELD(codec, job->leftovers);
    codec_string(codec, &job->leftover_commands);
}

void codec_postponed_signals(Codec *codec, Buffer *signals)
{
    size_t count = codec_count(codec, BUFFER_COUNT(signals, RootSignal),
                               codec->out ? SIZE_MAX : (size_t)(codec->end - codec->next));

    for (size_t i = 0; i < count; i++) {
        RootSignal postponed = codec->out ? BUFFER_AT(signals, RootSignal, i) : (RootSignal){0};

        FIELD(codec, postponed.signal);
        FIELD(codec, postponed.sender);
        if (!codec->out && postponed.signal > 0 && postponed.signal < NSIG)
            BUFFER_PUSH(signals, postponed);
    }
}

void codec_series(Codec *codec, JobInfo *job)
{
    Series *series = &job->series;
    size_t size = series->count * sizeof(SeriesPoint);
    const char *points = codec_bytes(codec, (const char *)series->points, &size);

    FIELD(codec, series->step);
    FIELD(codec, job->sampled.age);
    FIELD(codec, job->sampled.cpu);
    FIELD(codec, job->sampled.read);
    FIELD(codec, job->sampled.written);
    FIELD(codec, job->sampled.forks);
    FIELD(codec, job->memory_peak);
    FIELD(codec, job->memory_peak_age);
    FIELD(codec, job->busy_age);
    FIELD(codec, job->blocked_time);
    FIELD(codec, series->memory_kib);
    FIELD(codec, series->processes);
    FIELD(codec, series->start);
    if (codec->out)
        return;
    job->saved_age = job->sampled.age = MAX(job->sampled.age, 0);
    series->start = MAX(series->start, 0);
    job->window = job->sampled;
    series->count = points ? MIN(size / sizeof(SeriesPoint), SERIES_MAX_POINTS) : 0;
    size = series->count * sizeof(SeriesPoint);
    series->points = size ? memcpy(xcalloc(size), points, size) : NULL;
}

static void codec_io(Codec *codec, Process *process)
{
    FLAG(codec, process->io_passed);
    if (!codec_number(codec, process->io != NULL))
        return;

    ProcessIo *io = process->io = process->io ? process->io : xcalloc(sizeof(*io));
    Io *parts[] = {&io->total, &io->foreign, &io->ended};
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
        FIELD(codec, parts[i]->read);
        FIELD(codec, parts[i]->written);
    }
}

void codec_process_links(Codec *codec, ProcessLinks *links)
{
    FIELD(codec, links->pid);
    FIELD(codec, links->family_id);
    FIELD(codec, links->parent_pid);
}

void codec_process(Codec *codec, Process *process)
{
    FIELD(codec, process->seen);
    FIELD(codec, process->start_ticks);
    FIELD(codec, process->proc_inode);
    FLAG(codec, process->exited);
    FLAG(codec, process->is_daemon);
    FLAG(codec, process->reaped_known);
    codec_command(codec, process->sample.command);
    codec_cpu(codec, &process->cpu);
    codec_cpu(codec, &process->reaped);
    FIELD(codec, process->expected_child_cpu);
    FIELD(codec, process->passed_up);
    FIELD(codec, process->deaths);

    size_t n_child_families =
        codec_count(codec, process->child_families ? MAX_CHILD_FAMILIES : 0, MAX_CHILD_FAMILIES);
    if (n_child_families && !process->child_families)
        process->child_families = xcalloc(MAX_CHILD_FAMILIES * sizeof(ChildFamily));
    for (size_t i = 0; i < n_child_families; i++) {
        FIELD(codec, process->child_families[i].family_id);
        FIELD(codec, process->child_families[i].deaths);
    }
    codec_io(codec, process);
    FLAG(codec, process->reparented);
    FIELD(codec, process->blocked_since);
}
