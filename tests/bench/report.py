"""Turns runs into tables in Markdown."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from .plan import SLOT_PROCESSES, find_run

MIB = 1 << 20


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


def comparison(runs, sizes, part):
    ours = find_run(runs, part, "ours", sizes.headline)
    source = part if find_run(runs, part, "stock").samples else "node"
    stock = find_run(runs, source, "stock", sizes.headline)
    rows = []
    for label, statistic, name in (
        ("Register a family", "median", "register"),
        ("Kill a family, until the reply", "median", "kill"),
        ("Kill a family, until all are dead", "median", "kill_dead"),
        ("Usage of a 3-process family", "median", "usage"),
        (f"p99 wait as {sizes.starters} starters turn over", "p99", "turnover"),
        ("Daemon CPU per job", "median", "job_cpu"),
        ("Start-up", "median", "startup"),
    ):
        theirs, own = (getattr(run, statistic)(name) for run in (stock, ours))
        if own is not None:
            rows.append([label, duration(theirs), duration(own), number(ratio(theirs, own))])
    title = f"At {sizes.headline:,} slots of {SLOT_PROCESSES} processes"
    return table([title, "condor_procd", "procd", "Times faster"], rows)


def adapter_table(runs, sizes):
    run = find_run(runs, "adapter", "ours")
    if not run.samples:
        return ""
    return (
        f"{comparison(runs, sizes, 'adapter')}\n\n"
        f"The median of all calls in a job's life takes {duration(run.median('calls'))}, and a "
        f"round trip over the pipes to a server that does nothing {duration(run.median('empty'))}."
    )


def growth_table(runs):
    own = [run for run in runs if (run.part, run.daemon) == ("node", "ours")]
    rows = [
        [label, *(show(run.median(name)) for run in own)]
        for label, name, show in (
            ("Register a family", "register", duration),
            ("Kill a family, until the reply", "kill", duration),
            ("Usage of a 3-process family", "usage", duration),
            ("Daemon CPU per job", "job_cpu", duration),
            ("Memory of all its processes, as PSS", "memory", size),
            ("Of that, all but the server", "helper_memory", size),
        )
        if any(name in run.samples for run in own)
    ]
    return table(["Slots", *(number(run.slots) for run in own)], rows)


def other_rows(runs, sizes):
    parts = "jobs", "forks", "glideins", "big", "native", "cgroup"
    jobs, forks, glideins, big, native, cgroup = (find_run(runs, part, "ours") for part in parts)
    idling = f"with {jobs.slots:,} idle jobs"
    crowd = f"{sizes.glideins} idle glideins beside {sizes.big_processes:,} processes"
    forking = f"at {number(forks.median('forks_rate'))} forks a second"
    beside = f"p99 of a usage request while {sizes.big_processes:,} processes are"
    for label, value, show in (
        (f"Share of a core {idling}", jobs.median("idle_cpu"), percent),
        (f"Memory as PSS {idling}, their series full", jobs.median("memory"), size),
        (f"`procctl jobs` {idling}", jobs.median("jobs"), duration),
        (f"Share of a core of {crowd}", glideins.median("glideins_cpu"), percent),
        (f"Share of a core {forking}", forks.median("forks_cpu"), percent),
        (f"Events lost {forking}", forks.median("forks_lost"), number),
        (f"{beside} dumped", big.p99("beside_dump"), duration),
        (f"{beside} killed", big.p99("beside_kill"), duration),
        ("Ping through libprocd", native.median("ping"), duration),
        ("Pipelined Ping calls a second", native.median("ping_rate"), number),
        ("Pipelined GetUsage calls a second", native.median("native_usage_rate"), number),
        (f"`procctl list` of {native.slots:,} families", native.median("list"), duration),
        ("A job's start and end without a cgroup", cgroup.median("cycle_plain"), duration),
        ("The same with a cgroup", cgroup.median("cycle_cgroup"), duration),
        ("The same with a bare mkdir, move and rmdir", cgroup.median("cycle_bare"), duration),
        ("Cgroups were not measured", cgroup.skipped or None, str),
    ):
        if value is not None:
            yield [label, show(value)]


def condor_table(runs, sizes):
    stock, ours, adapter = (find_run(runs, "condor", each) for each in ("stock", "ours", "adapter"))
    rows = [
        [name, number(run.median("rate")), number(ratio(run.median("rate"), stock.median("rate")))]
        + [duration(run.median("startd")), duration(run.p99("startd"))]
        for name, run in (("condor_procd", stock), ("procd", ours), ("With the adapter", adapter))
        if run.samples
    ]
    title = f"{ours.slots:,} slots, {sizes.pool_idle_processes:,} idle processes"
    return table([title, "Jobs a minute", "Ratio", "The startd answers in", "p99"], rows)


def history_table(runs):
    rows = [
        [number(run.slots), duration(run.median("job")), duration(run.median("day"))]
        + [number(run.median("day_rows"))]
        for run in runs
        if run.part == "history"
    ]
    return table(["Jobs in the history", "One job", "A user's last day", "Jobs in that day"], rows)


def output_of(*command):
    env = os.environ | {"CONDOR_CONFIG": "ONLY_ENV"}
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True).stdout.strip()


def conditions(runs, options, file_system):
    """The command, the machine, and what the daemon itself said that it was using."""
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    cores = len(os.sched_getaffinity(0))
    machine = f"{cores} core{'s' * (cores > 1)} of {model[1] if model else os.uname().machine}"
    command = shlex.join(["scripts/bench", *sys.argv[1:]])
    facts = [f"Measured by `{command}` on {machine}, Linux {os.uname().release.split('-')[0]}"]
    if options.pool != "glidein":
        facts += ["as root" if os.geteuid() == 0 else "unprivileged"]
        facts += [f"with the address on {file_system}"]
    if any(run.daemon == "stock" for run in runs) and options.stock.is_relative_to(options.condor):
        version = output_of(options.condor / "bin/condor_version").split()[1]
        facts.append(f"beside the condor_procd of HTCondor {version}")
    text = ", ".join(facts) + "."
    own = [run for run in runs if "has_state" in run.samples]
    if not all(run.median("has_state") for run in own):
        text += " **Saved state was off.**"
    if not all(run.median("has_events") for run in own if run.part not in ("polling", "glideins")):
        text += " **procd had no kernel events, and polled.**"
    return text


def sections(runs, options, sizes):
    """The text of each section, by the name that it has in docs/performance.md."""
    file_system = output_of("findmnt", "-no", "FSTYPE", "-T", options.folder).split()[-1]
    measured = conditions(runs, options, file_system)
    if options.parts == ["condor"]:
        return {f"condor-{options.pool}": f"{condor_table(runs, sizes)}\n\n{measured}"}
    found = {
        "headline": comparison(runs, sizes, "node"),
        "sizes": growth_table(runs),
        "disk": comparison(runs, sizes, "disk"),
        "history": history_table(runs),
        "polling": comparison(runs, sizes, "polling"),
        "adapter": adapter_table(runs, sizes),
        "other": table(["Figure", "Measured"], list(other_rows(runs, sizes))),
        "condor": condor_table(runs, sizes),
        "conditions": measured,
    }
    return {name: text for name, text in found.items() if text}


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
