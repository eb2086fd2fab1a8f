"""The benchmark's command line. scripts/bench builds what it needs and runs it."""

import argparse
import json
import math
import os
import signal
import sys
from pathlib import Path

from . import plot, report
from .plan import NODE_MEASUREMENTS, PARTS, SMOKE, SOURCE, BenchError, Sizes, plan_runs
from .runner import check_pids, take

POOLS = ("root", "glidein", "cgroups")
DESCRIPTION = """\
Measures procd beside HTCondor's condor_procd, and prints tables in Markdown.

parts (by default all but condor, which takes ten minutes alone):
  node     what HTCondor's daemons wait for, at each size of node
  disk     the same with the address on a disk
  polling  registration without the kernel's events
  adapter  the same calls through libprocd-condor.so
  jobs     CPU and memory on a node of idle jobs, and procctl jobs
  forks    CPU while jobs fork
  glideins CPU of many idle daemons that poll
  history  queries of a large history; needs 4 GiB of disk
  big      other clients' waits while a huge family is dumped and killed
  native   the Varlink socket, through libprocd and procctl
  cgroup   a job's cycle with a cgroup, beneath the one that this command is in
  condor   jobs a minute through a real HTCondor pool"""

EPILOG = """\
Settings in the environment (PROCD_*) reach the daemon. A few seconds' run, for tuning:
  scripts/bench node --ours-only --slots 512 --measure cycle,usage --seconds 1"""


def positive(kind):
    def parse(text):
        value = kind(text)
        if not 0 < value < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    parse.__name__ = "number"
    return parse


def number_list(text):
    return sorted({positive(int)(word) for word in text.split(",")})


def choice_list(text):
    words = [word.strip().lower() for word in text.split(",")]
    for word in set(words) - set(NODE_MEASUREMENTS):
        raise argparse.ArgumentTypeError(f"{word} is none of {', '.join(NODE_MEASUREMENTS)}")
    return [name for name in NODE_MEASUREMENTS if name in words]


def parse_arguments():
    build = Path(os.environ["PROCD_BUILD"]).resolve()
    condor = Path(os.environ["PROCD_TEST_CACHE"]) / "condor-forky"
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=DESCRIPTION,
        epilog=EPILOG,
        allow_abbrev=False,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(build=build, condor=condor)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", type=str.lower)
    add("--slots", type=number_list, metavar="N,...", help="for node; the rest take the largest")
    add("--measure", type=choice_list, metavar="NAME,...", help=", ".join(NODE_MEASUREMENTS))
    add("--seconds", type=positive(float), metavar="S", help="for each measurement")
    add("--job-processes", type=positive(int), metavar="N", help="in a timed job (10)")
    add("--jobs", type=positive(int), metavar="N", help="for condor (1,000)")
    add("--ours-only", action="store_true", help="leave out the stock daemon")
    add("--procd", type=Path, default=build / "procd/procd", metavar="FILE", help="ours")
    add("--stock", type=Path, default=condor / "sbin/condor_procd", metavar="FILE")
    add("--folder", type=Path, default=Path("/dev/shm"), help="for the address (/dev/shm)")
    add("--disk", type=Path, default=Path("/var/tmp"), help="for logs, and the like (/var/tmp)")
    add("--pool", choices=POOLS, default="root", help="for condor; cgroups boots a guest")
    add("--pool-seconds", type=positive(float), default=240, metavar="S", help="at most (240)")
    add("--idle-processes", type=positive(int), metavar="N", help="beside the pool (5,000)")
    add("--smoke", action="store_true", help="every part, tiny: checks only that it runs")
    add("--json", type=Path, metavar="FILE", help="save every sample")
    add("--plot", type=Path, metavar="FILE", help="draw latency against node size, as SVG")
    add("--write-docs", action="store_true", help="put the tables and the plot into docs/")
    options = parser.parse_intermixed_args()

    for part in set(options.parts) - set(PARTS):
        parser.error(f"{part} is none of {', '.join(PARTS)}")
    if options.write_docs and options.parts not in ([], ["condor"]):
        parser.error("--write-docs is for the default parts, or for condor")
    options.parts = options.parts or [p for p in PARTS if options.smoke or p != "condor"]
    for program in (options.procd, *(() if options.ours_only else (options.stock,))):
        if not (program.is_file() and os.access(program, os.X_OK)):
            parser.error(f"{program} is not a program")
    for folder in (options.folder, options.disk):
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    if options.write_docs and (options.smoke or options.ours_only or options.measure):
        parser.error("--write-docs is for whole parts, beside the stock daemon")
    return options


def main():
    options = parse_arguments()
    sizes = (SMOKE if options.smoke else Sizes()).with_options(options)
    runs = plan_runs(options, sizes)
    check_pids(max(run.processes for run in runs))
    for number, run in enumerate(runs, 1):
        print(f"[{number}/{len(runs)}] {run}:", end="", file=sys.stderr, flush=True)
        take(run, options, sizes)
        if options.json:
            options.json.write_text(json.dumps([vars(run) for run in runs[:number]]))

    sections = report.sections(runs, options, sizes)
    print("\n\n".join(f"## {name}\n\n{text}" for name, text in sections.items()))
    plots = [options.plot] if options.plot else []
    if options.write_docs:
        report.update_page(SOURCE / "docs/performance.md", sections)
        plots += [SOURCE / "docs/latency.svg"] if "sizes" in sections else []
    for path in plots:
        path.write_text(plot.draw(runs))


signal.signal(signal.SIGTERM, signal.default_int_handler)
try:
    main()
except (BenchError, OSError) as error:
    sys.exit(f"\nbench: {error}")
except KeyboardInterrupt:
    sys.exit(130)
