#include "procd/model/usage.h"

typedef enum {
    /* Of this moment; it adds up over families. */
    GAUGE,
    /* It only grows, and adds up. */
    COUNTER,
    /* Adds up too, but has its own bookkeeping. */
    CPU_TIME,
    PEAK,
    /* It only grows, but means nothing when added. */
    STALL_TIME,
    /* It means nothing when added. */
    UNSUMMED,
} FigureKind;

#define FIGURE(slot, field, kind, ...) [slot] = {offsetof(Usage, field), kind},

/* A slot that is out of range or used twice does not compile. */
static const struct {
    size_t offset;
    FigureKind kind;
} FIGURES[N_FIGURES] = {ALL_FIGURES(FIGURE)};

int64_t *usage_figure(Usage *usage, size_t slot)
{
    return (int64_t *)((char *)usage + FIGURES[slot].offset);
}

static int64_t figure_value(const Usage *usage, size_t slot)
{
    return *(const int64_t *)((const char *)usage + FIGURES[slot].offset);
}

static void figure_add(int64_t *sum, int64_t part)
{
    if (part != UNKNOWN)
        *sum = MAX(*sum, 0) + part;
}

Usage usage_unknown(void)
{
    Usage usage;

    for (size_t i = 0; i < N_FIGURES; i++)
        *usage_figure(&usage, i) = UNKNOWN;
    return usage;
}

Usage usage_of_nobody(void)
{
    Usage usage = usage_unknown();

    usage.processes = usage.threads = usage.forks = usage.blocked_processes = 0;
    usage.cpu_user = usage.cpu_system = usage.cpu_rate = 0;
    usage.memory = usage.memory_peak = usage.cache = usage.swap = 0;
    usage.image = usage.image_peak = usage.resident = 0;
    return usage;
}

void usage_overlay(Usage *usage, const Usage *better)
{
    for (size_t i = 0; i < N_FIGURES; i++)
        if (figure_value(better, i) != UNKNOWN)
            *usage_figure(usage, i) = figure_value(better, i);
}

void usage_add(Usage *sum, const Usage *part)
{
    for (size_t i = 0; i < N_FIGURES; i++) {
        if (FIGURES[i].kind == PEAK)
            *usage_figure(sum, i) = MAX(figure_value(sum, i), figure_value(part, i));
        else if (FIGURES[i].kind < PEAK)
            figure_add(usage_figure(sum, i), figure_value(part, i));
    }
}

void usage_subtract(Usage *usage, const Usage *part)
{
    for (size_t i = 0; i < N_FIGURES; i++)
        if (FIGURES[i].kind < PEAK && figure_value(usage, i) != UNKNOWN)
            *usage_figure(usage, i) =
                MAX(figure_value(usage, i) - MAX(figure_value(part, i), 0), 0);
}

void usage_rebase(Usage *usage, const Usage *baseline, const Usage *before)
{
    for (size_t i = 0; i < N_FIGURES; i++) {
        FigureKind kind = FIGURES[i].kind;

        if ((kind == COUNTER || kind == CPU_TIME || kind == STALL_TIME) &&
            figure_value(usage, i) != UNKNOWN)
            *usage_figure(usage, i) +=
                MAX(figure_value(before, i), 0) - MAX(figure_value(baseline, i), 0);
        if (figure_value(usage, i) < UNKNOWN)
            *usage_figure(usage, i) = 0;
    }
    if (usage->kernel_peak <= baseline->kernel_peak)
        usage->kernel_peak = UNKNOWN;
}

void usage_add_counters(Usage *sum, const Usage *part)
{
    for (size_t i = 0; i < N_FIGURES; i++)
        if (FIGURES[i].kind == COUNTER)
            figure_add(usage_figure(sum, i), figure_value(part, i));
}

bool usage_keep_highs(Usage *usage, const Usage *old)
{
    bool risen = false;

    for (size_t i = 0; i < N_FIGURES; i++) {
        if (FIGURES[i].kind != COUNTER && FIGURES[i].kind != PEAK)
            continue;
        risen |= figure_value(usage, i) > figure_value(old, i);
        *usage_figure(usage, i) = MAX(figure_value(usage, i), figure_value(old, i));
    }
    return risen;
}

Cpu cpu_split(int64_t total, Cpu shares)
{
    int64_t system = 0;

    if (shares.system > 0 && shares.user >= 0)
        system = (int64_t)((double)total * ((double)shares.system / (double)cpu_total(shares)));
    return (Cpu){total - system, system};
}

bool cpu_advance(Cpu *cpu, Cpu target)
{
    int64_t increase = cpu_total(target) - cpu_total(*cpu);

    if (increase <= 0)
        return false;
    int64_t system = MIN(MAX(target.system - cpu->system, 0), increase);
    *cpu = cpu_add(*cpu, (Cpu){increase - system, system});
    return true;
}

StockUsage stock_usage_of(const Usage *usage)
{
    return (StockUsage){
        .user_seconds = usage->cpu_user / SEC,
        .system_seconds = usage->cpu_system / SEC,
        .percent_cpu = 100.0 * (double)usage->cpu_rate / SEC,
        .max_image = usage->image_peak / KIB,
        .total_image = usage->image / KIB,
        .total_rss = usage->resident / KIB,
        .total_pss = usage->proportional / KIB,
        .pss_available = usage->proportional != UNKNOWN,
        .processes = (int32_t)usage->processes,
        .reads = usage->io_reads,
        .writes = usage->io_writes,
        .read_bytes = usage->io_read_bytes,
        .write_bytes = usage->io_write_bytes,
        .instructions = usage->instructions,
        .io_wait = usage->io_wait == UNKNOWN ? -1.0 : (double)usage->io_wait / SEC,
    };
}
