"""Turns runs into tables in Markdown, and holds the targets."""

import operator
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from .plan import SLOT_PROCESSES, Sizes, find_run

MIB = 1 << 20
RELATIONS = {
    "at least": operator.ge,
    "at most": operator.le,
    "over": operator.gt,
    "under": operator.lt,
}


def number(value):
    """Three significant digits, or all of a whole number's."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def duration(usec):
    if usec is None:
        return "-"
    scale, unit = (1e6, "s") if usec >= 1e6 else (1e3, "ms") if usec >= 1e3 else (1, "µs")
    return f"{number(usec / scale)} {unit}"


def size(count):
    return "-" if count is None else f"{number(count / MIB)} MiB"


def percent(value):
    return f"{number(value)}%"


def ratio(dividend, divisor):
    return dividend / divisor if dividend is not None and divisor else None


def table(header, rows):
    if not rows:
        return ""
    lines = [header, *rows]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def verdict(met, judged=True):
    return "not judged" if not judged else "met" if met else "**missed**"


def target(label, value, show, relation, bound, judged=True):
    """A row for target_table, or None if the figure was not taken."""
    if value is None:
        return None
    met = RELATIONS[relation](value, bound)
    return [label, show(value), f"{relation} {show(bound)}", verdict(met, judged)]


def target_table(*rows):
    return table(["Figure", "Measured", "Target", "Result"], [row for row in rows if row])


def wait_table(run, labels):
    rows = [
        [label, *map(duration, (run.median(name), run.p99(name), max(run.samples[name])))]
        + [number(len(run.samples[name]))]
        for name, label in labels.items()
        if name in run.samples
    ]
    return table(["", "Median", "p99", "Longest", "Samples"], rows)


def headline_table(runs, sizes):
    ours, stock = (find_run(runs, "node", daemon, sizes.headline) for daemon in ("ours", "stock"))
    judged = (sizes.headline, sizes.job_processes) == (Sizes.headline, Sizes.job_processes)
    rows = []
    for label, statistic, name, must, aim in (
        ("Register a family", "median", "register", 500, 1500),
        ("Kill a family, until the reply", "median", "kill", 300, 1000),
        ("Kill a family, until all are dead", "median", "kill_dead", None, None),
        (f"p99 wait as {sizes.starters} starters turn over", "p99", "turnover", 200, 1000),
        ("Daemon CPU per job", "median", "job_cpu", 300, 1000),
        ("Start-up pipe closed", "median", "startup", 20, 100),
        ("Usage of a 3-process family", "median", "usage", 0.5, 1),
    ):
        theirs, own = (getattr(run, statistic)(name) for run in (stock, ours))
        if gain := ratio(theirs, own):
            result = "-" if not must else verdict(gain >= must, judged)
            result = "aim met" if result == "met" and gain >= aim else result
            figures = [duration(theirs), duration(own), *map(number, (gain, must, aim))]
            rows.append([label, *figures, result])
    title = f"At {sizes.headline:,} slots of {SLOT_PROCESSES} processes"
    return table([title, "Stock", "procd", "Times faster", "Must reach", "Aim", "Result"], rows)


def growth_table(runs, sizes):
    large = find_run(runs, "node", "ours", sizes.large)
    first, last = (find_run(runs, "node", "ours", sizes.node_slots[i]) for i in (0, -1))
    judged = sizes.large == Sizes.large
    trips = ratio(large.median("register"), large.median("empty"))
    at = f"at {sizes.large:,} families"
    rows = [
        target(f"Empty round trips to register, {at}", trips, number, "at most", 4, judged),
        target(f"Peak RSS, {at}", large.median("peak_rss"), size, "at most", 12 * MIB, judged),
    ]
    # Requests are about one family, so their time should be flat: twice allows for cold caches.
    for label, name, bound in (
        ("Registration time", "register", 2),
        ("Kill time", "kill", 2),
        ("Usage time", "usage", 2),
        ("Peak RSS", "peak_rss", last.slots / first.slots),
    ):
        growth = ratio(last.median(name), first.median(name)) if last is not first else None
        label = f"{label}, {last.slots:,} slots over {first.slots:,}"
        rows.append(target(label, growth, number, "at most", bound, judged))
    return target_table(*rows)


def size_table(runs, part, stock_part=None):
    rows = []
    for label, name, show in (
        ("Empty round trip", "empty", duration),
        ("Register", "register", duration),
        ("Kill, until the reply", "kill", duration),
        ("Kill, until all are dead", "kill_dead", duration),
        ("Usage", "usage", duration),
        ("Wait in a turnover", "turnover", duration),
        ("Whole turnover", "turnover_whole", duration),
        ("Start-up", "startup", duration),
        ("Daemon CPU per job", "job_cpu", duration),
        ("Peak RSS", "peak_rss", size),
        ("Helpers' private memory", "helper_memory", size),
    ):
        for ours in (r for r in runs if (r.part, r.daemon) == (part, "ours") and name in r.samples):
            stock = find_run(runs, stock_part or part, "stock", ours.slots)
            row = [label, number(ours.slots)]
            for run in (stock, ours):
                several = len(run.samples.get(name, ())) > 1
                row += [show(run.median(name)), show(run.p99(name) if several else None)]
            gain = ratio(stock.median(name) or None, ours.median(name))
            counts = " / ".join(number(len(run.samples.get(name, ()))) for run in (stock, ours))
            rows.append([*row, number(gain), counts])
            label = ""
    return table(["", "Slots", "Stock", "p99", "procd", "p99", "Stock / procd", "Samples"], rows)


def polling_section(runs, sizes):
    ours = find_run(runs, "polling", "ours")
    source = "polling" if find_run(runs, "polling", "stock").samples else "node"
    stock = find_run(runs, source, "stock", ours.slots)
    gain = ratio(stock.median("register"), ours.median("register"))
    label = f"Times faster than stock to register, at {ours.slots:,} slots"
    judged = ours.slots == Sizes.headline
    yield target_table(target(label, gain, number, "at least", 50, judged))
    yield size_table(runs, "polling", source)


def cost_section(runs, sizes):
    idle, forks = (run for run in runs if run.part == "cost")
    judged = idle.slots >= Sizes.large and bool(idle.median("has_events"))
    rate = forks.median("forks_rate")
    fast = judged and rate >= 0.98 * Sizes.fork_rate
    idling = f"Share of a core, idle with {idle.slots * SLOT_PROCESSES:,} processes"
    forking = f"at {rate:,.0f} forks a second"
    yield target_table(
        target(idling, idle.median("idle_cpu"), percent, "under", 0.5, judged),
        target(f"Share of a core {forking}", forks.median("forks_cpu"), percent, "under", 3, fast),
        target(f"Events lost {forking}", forks.median("forks_lost"), number, "at most", 0, fast),
    )


def big_section(runs, sizes):
    run = find_run(runs, "big", "ours")
    judged = sizes.big_processes == Sizes.big_processes
    label = f"Another client's p99 while {sizes.big_processes:,} processes are"
    yield target_table(
        target(f"{label} dumped", run.p99("beside_dump"), duration, "under", 10e3, judged),
        target(f"{label} killed", run.p99("beside_kill"), duration, "under", 10e3, judged),
    )
    labels = {
        "big_dump": "The dump",
        "beside_dump": "Another client's usage request meanwhile",
        "beside_dump_empty": "An empty round trip meanwhile",
        "big_kill": "The kill, until the reply",
        "big_kill_dead": "The kill, until all are dead",
        "beside_kill": "Another client's usage request meanwhile",
        "beside_kill_empty": "An empty round trip meanwhile",
    }
    yield wait_table(run, labels)


def native_section(runs, sizes):
    run = find_run(runs, "native", "ours")
    judged = run.slots == Sizes.large
    listing = f"`procctl list` of {run.slots:,} families"
    rates = "Pipelined calls a second on one connection"
    yield target_table(
        target(f"{rates}: Ping", run.median("ping_rate"), number, "over", 1e5, judged),
        [f"{rates}: GetUsage of 3 processes", number(run.median("native_usage_rate")), "-", "-"],
        target(listing, run.median("list"), duration, "under", 100e3, judged),
    )
    labels = {
        "echo": "Bare echo on a Unix socket",
        "ping": "Ping, through libprocd",
        "native_usage": "GetUsage of 3 processes, through libprocd",
        "list": listing,
    }
    yield wait_table(run, labels)


def cgroup_section(runs, sizes):
    run = find_run(runs, "cgroup", "ours")
    if run.skipped:
        yield f"Not measured: {run.skipped}."
        return
    slowing = ratio(run.median("beside_placing"), run.median("beside_nothing"))
    label = f"Another client's median while {sizes.starters} families are placed, over its usual"
    judged = sizes.starters == Sizes.starters
    yield target_table(target(label, slowing, number, "at most", 2, judged))
    labels = {
        "cycle_plain": "A job's cycle without a cgroup",
        "cycle_cgroup": "A job's cycle with a cgroup",
        "cycle_bare": "The same job with a bare mkdir, move and rmdir",
        "placing_whole": f"Placing {sizes.starters} families",
        "beside_placing": "Another client's usage request meanwhile",
        "beside_nothing": "That request at other times",
    }
    yield wait_table(run, labels)


def condor_section(runs, sizes):
    stock, ours = (find_run(runs, "condor", daemon) for daemon in ("stock", "ours"))
    rows = [
        [name, number(run.median("jobs")), duration(run.median("elapsed"))]
        + [number(run.median("rate")), number(ratio(run.median("rate"), stock.median("rate")))]
        for name, run in (("Stock", stock), ("procd", ours))
        if run.samples
    ]
    title = f"{ours.slots:,} slots, beside {sizes.pool_idle_processes:,} idle processes"
    yield table([title, "Jobs finished", "Time", "Jobs a minute", "Over stock"], rows)


def output_of(*command):
    env = os.environ | {"CONDOR_CONFIG": "ONLY_ENV"}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout.strip()


def conditions(runs, options, file_system):
    """The command, the machine, and what the daemon itself said that it was using."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    machine = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"
    command = shlex.join(["scripts/bench", *sys.argv[1:]])
    facts = [
        f"Measured by `{command}` on {machine}, Linux {os.uname().release.split('-')[0]}",
        "as root" if os.geteuid() == 0 else "unprivileged",
        f"with the address on {file_system}",
    ]
    if any(run.daemon == "stock" for run in runs) and options.stock.is_relative_to(options.condor):
        version = output_of(options.condor / "bin/condor_version").split()[1]
        facts.append(f"beside the condor_procd of HTCondor {version}")
    text = ", ".join(facts) + "."
    own = [run for run in runs if "has_state" in run.samples]
    if not all(run.median("has_state") for run in own):
        text += " **Saved state was off.**"
    if not all(run.median("has_events") for run in own if run.part != "polling"):
        text += " **procd had no kernel events, and polled.**"
    return text


def sections(runs, options, sizes):
    """The text of each section, by the name that it has in docs/performance.md."""
    file_system = output_of("findmnt", "-no", "FSTYPE", "-T", options.folder).split()[-1]
    found = {}

    def add(name, part, *blocks):
        if blocks := [block for block in blocks if block]:
            own = [run for run in runs if run.part == part]
            found[name] = "\n\n".join([*blocks, conditions(own, options, file_system)])

    headline = headline_table(runs, sizes)
    if file_system == "tmpfs":
        add("headline", "node", headline)
        add("sizes", "node", growth_table(runs, sizes), size_table(runs, "node"))
    else:
        add("disk", "node", headline or size_table(runs, "node"))
    for part, section in (
        ("polling", polling_section),
        ("cost", cost_section),
        ("big", big_section),
        ("native", native_section),
        ("cgroup", cgroup_section),
        ("condor", condor_section),
    ):
        if part in options.parts:
            add(part, part, *section(runs, sizes))
    return found


def update_page(path, found):
    """Replaces what stands between each section's two marks, and leaves the prose."""
    page = path.read_text()
    for name, text in found.items():
        before, mark, rest = page.partition(f"<!-- figures: {name} -->\n")
        _, end, after = rest.partition("<!-- end -->")
        if not end:
            raise OSError(f"{path} has no place for the figures of {name}")
        page = f"{before}{mark}{text}\n{end}{after}"
    path.write_text(page)
