#include "plot.h"

#include <string.h>
#include <sys/param.h>

#include "format.h"
#include "job-columns.h"
#include "listings.h"
#include "series.h"
#include "util.h"

enum {
    WIDTH = 800,
    LEFT = 70,
    RIGHT = WIDTH - 30,
    TOP = 82,
    PANEL_HEIGHT = 110,
    PANEL_PITCH = 150,
    N_PANELS = 4,
    HEIGHT = TOP + N_PANELS * PANEL_PITCH + 10,
};

#define BLUE "#2a6fbb"
#define ORANGE "#d9730d"
#define RED "#c62828"

struct panel {
    const char *title;
    /* The second is drawn as a line over the first, if it has a name. */
    enum series_figure figures[2];
    const char *names[2];
    bool in_bytes;
    double request;
};

struct axes {
    FILE *stream;
    const procd_series *series;
    double duration, most;
    int top;
};

/* Jobs choose their names, and XML has no way to write a control character. */
static void print_text(FILE *stream, const char *text)
{
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (strchr("<>&\"", *c))
            fprintf(stream, "&#%d;", *c);
        else if (c[0] == 0xef && c[1] == 0xbf && c[2] >= 0xbe)
            fprintf(stream, "\\uff%02x", *(c += 2) + 0x40);
        else
            fprintf(stream, *c < ' ' || *c == 0x7f ? "\\x%02x" : "%c", *c);
    }
}

static double x_of(const struct axes *axes, int64_t age)
{
    return LEFT + (RIGHT - LEFT) * (double)age / axes->duration;
}

static double y_of(const struct axes *axes, double value)
{
    return axes->top + PANEL_HEIGHT * (1 - value / axes->most);
}

/* The first of 2, 4, 10, 20, 40... or of the powers of two that is not less. */
static double round_up(double value, bool in_bytes)
{
    double bound = in_bytes ? 1024 : 2;

    for (int i = 0; bound < value; i++)
        bound *= !in_bytes && i % 3 == 1 ? 2.5 : 2;
    return bound;
}

static int64_t choose_tick(double duration)
{
    static const int seconds[] = {1,   2,    5,    10,   20,   30,    60,    120,   300,
                                  600, 1200, 1800, 3600, 7200, 10800, 21600, 43200, 86400};
    int64_t tick = duration < USEC_PER_SEC ? USEC_PER_SEC / 10 : USEC_PER_SEC;

    for (size_t i = 0; duration / (double)tick > 10; i++)
        tick = i < ARRAY_LENGTH(seconds) ? seconds[i] * USEC_PER_SEC : tick * 2;
    return tick;
}

static void draw_grid(const struct axes *axes, bool in_bytes)
{
    int64_t tick = choose_tick(axes->duration);

    for (int i = 0; i <= 2; i++) {
        double value = axes->most * i / 2, y = y_of(axes, value);
        AUTO_FREE char *number = string_printf("%g", value);

        fprintf(axes->stream,
                "<path d='M%d %.1fH%d' stroke='#ddd'/><text x='%d' y='%.1f' "
                "text-anchor='end'>%s</text>\n",
                LEFT, y, RIGHT, LEFT - 8, y + 4,
                in_bytes && i ? format_size((int64_t)value).text : number);
    }
    for (int64_t age = 0; (double)age <= axes->duration; age += tick) {
        AUTO_FREE char *seconds = string_printf("%gs", (double)age / USEC_PER_SEC);

        fprintf(axes->stream, "<path d='M%.1f %dv%d' stroke='#eee'/>", x_of(axes, age), axes->top,
                PANEL_HEIGHT);
        if (axes->top == TOP + (N_PANELS - 1) * PANEL_PITCH)
            fprintf(axes->stream, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n",
                    x_of(axes, age), axes->top + PANEL_HEIGHT + 18,
                    tick < 60 * USEC_PER_SEC && axes->duration < 100.0 * USEC_PER_SEC
                        ? seconds
                        : format_duration(age).text);
    }
}

static void draw_steps(const struct axes *axes, enum series_figure figure, const char *style)
{
    fprintf(axes->stream, "<path %s d='M%.1f %.1f", style, x_of(axes, axes->series->start_usec),
            y_of(axes, 0));
    for (size_t i = 0; i < series_length(axes->series); i++)
        fprintf(axes->stream, "V%.1fH%.1f", y_of(axes, series_value(axes->series, figure, i)),
                MIN(x_of(axes, series_age(axes->series, i)), RIGHT));
    fprintf(axes->stream, "V%.1f'/>\n", y_of(axes, 0));
}

static void draw_panel(struct axes *axes, const struct panel *panel)
{
    double most = MAX(series_maximum(axes->series, panel->figures[0]),
                      series_maximum(axes->series, panel->figures[1]));
    FILE *stream = axes->stream;

    axes->most = round_up(MAX(most, panel->request), panel->in_bytes);
    draw_grid(axes, panel->in_bytes);
    if (panel->names[1])
        draw_steps(axes, panel->figures[1], "fill='none' stroke='" ORANGE "'");
    draw_steps(axes, panel->figures[0], "fill='" BLUE "' fill-opacity='.25' stroke='" BLUE "'");
    fprintf(stream, "<text x='%d' y='%d' font-weight='bold'>%s</text>", LEFT, axes->top - 8,
            panel->title);
    fprintf(stream, "<text x='%d' y='%d' text-anchor='end'>", RIGHT, axes->top - 8);
    for (int i = 0; i < 2 && panel->names[i]; i++) {
        AUTO_FREE char *peak =
            series_describe(panel->figures[i], series_maximum(axes->series, panel->figures[i]));

        fprintf(stream, "%s<tspan fill='%s'>%s %s</tspan>", i ? ", " : "", i ? ORANGE : BLUE,
                panel->names[i], peak);
    }
    if (panel->request <= 0) {
        fputs("</text>\n", stream);
        return;
    }
    AUTO_FREE char *request = series_describe(panel->figures[0], panel->request);
    fprintf(stream,
            ", <tspan fill='" RED "'>request %s</tspan></text>\n"
            "<path class='request' d='M%d %.1fH%d' stroke='" RED "' stroke-dasharray='6 4'/>\n",
            request, LEFT, y_of(axes, panel->request), RIGHT);
}

void plot_print(FILE *stream, const procd_family *family)
{
    const struct panel panels[N_PANELS] = {
        {"CPU, in cores",
         {SERIES_CPU, SERIES_CPU_PEAK},
         {"mean up to", "peak"},
         false,
         job_request_cpus(family)},
        {"Memory",
         {SERIES_MEMORY, SERIES_MEMORY},
         {"peak"},
         true,
         (double)job_request_memory(family)},
        {"I/O, each second", {SERIES_READ, SERIES_WRITE}, {"read up to", "written up to"}, true, 0},
        {"Processes", {SERIES_PROCESSES, SERIES_PROCESSES}, {"peak"}, false, 0},
    };
    const procd_series *series = family_series(family);
    struct axes axes = {stream, series,
                        .duration = (double)MAX(series->start_usec + series->duration_usec, 1)};

    fprintf(stream,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' viewBox='0 0 %d %d' "
            "font-family='sans-serif' font-size='12' fill='#333'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n"
            "<text x='%d' y='28' font-size='17' font-weight='bold'>",
            WIDTH, HEIGHT, WIDTH, HEIGHT, LEFT);
    print_text(stream, family->name);
    fprintf(stream, "</text>\n<text x='%d' y='47'>", LEFT);
    print_text(stream, family_user(family) ? family_user(family) : "unknown user");
    fprintf(stream, ", started %s, %s for %s</text>\n", format_time(family->registered_usec).text,
            family_is(family, "running") ? "running" : "ran",
            format_duration(family->age_usec).text);
    for (int i = 0; i < N_PANELS; i++) {
        axes.top = TOP + i * PANEL_PITCH;
        draw_panel(&axes, &panels[i]);
    }
    fprintf(stream,
            "<text x='%d' y='%d' text-anchor='middle'>Time since its start</text>\n</svg>\n",
            (LEFT + RIGHT) / 2, HEIGHT - 12);
}
