#include "procd/model/usage.h"

typedef enum {
    /* Of this moment; it adds up over families. */
    GAUGE,
    /* It only grows, and adds up. */
    COUNTER,
    /* Adds up too, but has its own bookkeeping. */
    CPU_TIME,
    PEAK,
    /* It means nothing when added. */
    APART,
} FigureKind;

/* clang-format off */
#define FIGURE(field, kind) {offsetof(Usage, field), kind}
/* clang-format on */

static const struct {
    size_t offset;
    FigureKind kind;
} FIGURES[] = {
    FIGURE(processes, GAUGE),
    FIGURE(threads, GAUGE),
    FIGURE(cpu_user, CPU_TIME),
    FIGURE(cpu_system, CPU_TIME),
    FIGURE(cpu_rate, APART),
    FIGURE(memory, GAUGE),
    FIGURE(memory_peak, PEAK),
    FIGURE(cache, GAUGE),
    FIGURE(swap, GAUGE),
    FIGURE(image, GAUGE),
    FIGURE(image_peak, PEAK),
    FIGURE(resident, GAUGE),
    FIGURE(proportional, GAUGE),
    FIGURE(instructions, COUNTER),
    FIGURE(kernel_peak, APART),
    FIGURE(io_read_bytes, COUNTER),
    FIGURE(io_write_bytes, COUNTER),
    FIGURE(io_reads, COUNTER),
    FIGURE(io_writes, COUNTER),
    FIGURE(io_wait, COUNTER),
    FIGURE(oom_kills, COUNTER),
    FIGURE(throttled, COUNTER),
    FIGURE(cpu_pressure, APART),
    FIGURE(memory_pressure, APART),
    FIGURE(io_pressure, APART),
};
_Static_assert(ARRAY_SIZE(FIGURES) * sizeof(int64_t) == sizeof(Usage), "a figure is missing");

static int64_t *figure(Usage *usage, size_t index)
{
    return (int64_t *)((char *)usage + FIGURES[index].offset);
}

static int64_t figure_value(const Usage *usage, size_t index)
{
    return *(const int64_t *)((const char *)usage + FIGURES[index].offset);
}

static void figure_add(int64_t *sum, int64_t part)
{
    if (part != UNKNOWN)
        *sum = MAX(*sum, 0) + part;
}

Usage usage_unknown(void)
{
    Usage usage;

    for (size_t i = 0; i < ARRAY_SIZE(FIGURES); i++)
        *figure(&usage, i) = UNKNOWN;
    return usage;
}

Usage usage_of_nobody(void)
{
    Usage usage = usage_unknown();

    usage.processes = usage.threads = 0;
    usage.cpu_user = usage.cpu_system = usage.cpu_rate = 0;
    usage.memory = usage.memory_peak = usage.cache = usage.swap = 0;
    usage.image = usage.image_peak = usage.resident = 0;
    return usage;
}

void usage_overlay(Usage *usage, const Usage *better)
{
    for (size_t i = 0; i < ARRAY_SIZE(FIGURES); i++)
        if (figure_value(better, i) != UNKNOWN)
            *figure(usage, i) = figure_value(better, i);
}

void usage_add(Usage *sum, const Usage *part)
{
    for (size_t i = 0; i < ARRAY_SIZE(FIGURES); i++) {
        if (FIGURES[i].kind == PEAK)
            *figure(sum, i) = MAX(figure_value(sum, i), figure_value(part, i));
        else if (FIGURES[i].kind != APART)
            figure_add(figure(sum, i), figure_value(part, i));
    }
}

void usage_add_counters(Usage *sum, const Usage *part)
{
    for (size_t i = 0; i < ARRAY_SIZE(FIGURES); i++)
        if (FIGURES[i].kind == COUNTER)
            figure_add(figure(sum, i), figure_value(part, i));
}

bool usage_keep_highs(Usage *usage, const Usage *old)
{
    bool risen = false;

    for (size_t i = 0; i < ARRAY_SIZE(FIGURES); i++) {
        if (FIGURES[i].kind != COUNTER && FIGURES[i].kind != PEAK)
            continue;
        risen |= figure_value(usage, i) > figure_value(old, i);
        *figure(usage, i) = MAX(figure_value(usage, i), figure_value(old, i));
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
