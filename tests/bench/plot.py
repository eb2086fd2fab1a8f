"""Draws median latency against the size of the node as SVG, with both axes logarithmic."""

import math

from .plan import SLOT_PROCESSES
from .report import duration
from .runner import BenchError

WIDTH, HEIGHT = 760, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 590, 40, 365
LINE_HEIGHT = 15
# label, daemon, sample, colour, dashes
SERIES = (
    ("stock: register", "stock", "register", "#d55e00", "none"),
    ("stock: kill", "stock", "kill", "#d55e00", "6 4"),
    ("procd: register", "ours", "register", "#0072b2", "none"),
    ("procd: kill", "ours", "kill", "#0072b2", "6 4"),
    ("empty round trip", "ours", "empty", "#666666", "2 3"),
)


def scale(low, high, start, end):
    span = math.log(high / low) or 1
    return lambda value: round(start + (end - start) * math.log(value / low) / span, 1)


def text(x, y, words, anchor="middle", colour="#222222"):
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def grid_line(x1, y1, x2, y2):
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="#e2e2e2"/>'


def draw(runs):
    lines = []
    for label, daemon, name, colour, dashes in SERIES:
        own = [r for r in runs if (r.part, r.daemon) == ("node", daemon) and name in r.samples]
        if own:
            lines.append(([(run.slots, run.median(name)) for run in own], label, colour, dashes))
    if not lines:
        raise BenchError("the plot needs the measurement cycle of the part node")
    slots = sorted({count for points, *_ in lines for count, _ in points})
    powers = [math.log10(usec) for points, *_ in lines for _, usec in points]
    decades = [10**power for power in range(math.floor(min(powers)), math.ceil(max(powers)) + 1)]
    x = scale(slots[0], slots[-1], LEFT, RIGHT)
    y = scale(decades[0], decades[-1], BOTTOM, TOP)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
        f' height="{HEIGHT}" font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="#ffffff"/>',
        text(LEFT, TOP - 18, "Median wait for a reply", "start"),
        text((LEFT + RIGHT) / 2, HEIGHT - 12, f"Slots of {SLOT_PROCESSES} processes"),
    ]
    for usec in decades:
        parts.append(grid_line(LEFT, y(usec), RIGHT, y(usec)))
        parts.append(text(LEFT - 8, y(usec) + 4, duration(usec), "end"))
    for count in slots:
        parts.append(grid_line(x(count), TOP, x(count), BOTTOM))
        parts.append(text(x(count), BOTTOM + 20, f"{count:,}"))
    label_y = 0
    # From the top down, each name beside its line and clear of the one above.
    for points, label, colour, dashes in sorted(lines, key=lambda line: -line[0][-1][1]):
        path = " ".join(f"{x(count)},{y(usec)}" for count, usec in points)
        style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        parts.append(f'<polyline points="{path}" {style}/>')
        parts += [f'<circle cx="{x(c)}" cy="{y(u)}" r="3" fill="{colour}"/>' for c, u in points]
        count, usec = points[-1]
        label_y = max(round(y(usec)) + 4, label_y + LINE_HEIGHT)
        parts.append(text(x(count) + 10, label_y, label, "start", colour))
    return "\n".join([*parts, "</svg>\n"])
