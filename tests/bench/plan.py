"""Which runs the parts of the benchmark consist of, and how large they are."""

import statistics
from dataclasses import dataclass, field, replace
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
PARTS = (
    *("node", "disk", "polling", "adapter", "jobs", "forks", "glideins", "history"),
    *("big", "native", "cgroup", "condor"),
)
# In the driver's order: start-up loses the families, and so comes last.
NODE_MEASUREMENTS = ("cycle", "usage", "turnover", "memory", "startup")
SLOT_PROCESSES = 10


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Sizes:
    """The defaults are the sizes in docs/performance.md."""

    node_slots: tuple = (48, 512, 1024, 2048)
    stock_slots_most: int = 1024
    small: int = 48
    headline: int = 512
    large: int = 1024
    job_processes: int = 10
    starters: int = 128
    big_processes: int = 10000
    fork_rate: int = 5000
    glideins: int = 64
    history_jobs: tuple = (100_000, 1_000_000)
    pool_slots: int = 128
    pool_jobs: int = 1000
    pool_idle_processes: int = 5000
    seconds: float = field(default=5, compare=False)
    # By then a job's series is as large as it will ever be.
    idle_seconds: float = field(default=115, compare=False)

    def with_options(self, options):
        sizes = replace(
            self,
            job_processes=options.job_processes or self.job_processes,
            pool_jobs=options.jobs or self.pool_jobs,
            pool_idle_processes=options.idle_processes or self.pool_idle_processes,
            seconds=options.seconds or self.seconds,
            idle_seconds=options.seconds or self.idle_seconds,
        )
        if options.slots:
            most = options.slots[-1]
            sizes = replace(sizes, node_slots=tuple(options.slots), pool_slots=most)
            if options.parts != ["node"]:
                sizes = replace(sizes, small=most, headline=most, large=most)
        return sizes


SMOKE = Sizes(
    node_slots=(2, 4, 6, 8),
    stock_slots_most=6,
    small=2,
    headline=4,
    large=6,
    starters=4,
    big_processes=50,
    fork_rate=200,
    glideins=2,
    history_jobs=(100,),
    pool_slots=2,
    pool_jobs=4,
    pool_idle_processes=10,
    seconds=0.1,
    idle_seconds=0.1,
)


@dataclass
class Run:
    """One daemon on one node. Times are in microseconds."""

    part: str
    daemon: str
    slots: int
    measurements: tuple
    seconds: float
    extra_processes: int = 0
    samples: dict = field(default_factory=dict)
    skipped: str = ""

    def __str__(self):
        return f"{self.part}, {self.daemon}, {self.slots}"

    @property
    def processes(self):
        # A slot's own, and its starter.
        slots = 0 if self.part == "history" else self.slots
        return slots * SLOT_PROCESSES + min(slots, Sizes.large) + self.extra_processes

    def median(self, name):
        return statistics.median(self.samples[name]) if name in self.samples else None

    def p99(self, name):
        """By nearest rank, so with fewer than 100 samples it is the largest."""
        ordered = sorted(self.samples.get(name, ()))
        return ordered[-(len(ordered) // 100) - 1] if ordered else None


def find_run(runs, part, daemon, slots=None):
    """The first such run, or one without samples."""
    matches = (r for r in runs if (r.part, r.daemon) == (part, daemon) and slots in (None, r.slots))
    return next(matches, Run(part, daemon, slots or 0, (), 0))


def plan_runs(options, sizes):
    runs = []

    def add(part, daemon, slots, *measurements, seconds=sizes.seconds, extra=0):
        if part in options.parts and (daemon != "stock" or not options.ours_only):
            runs.append(Run(part, daemon, slots, measurements, seconds, extra))

    chosen = options.measure or NODE_MEASUREMENTS
    for slots in sizes.node_slots:
        add("node", "ours", slots, *chosen)
        if slots <= sizes.stock_slots_most:
            add("node", "stock", slots, *chosen)
    for daemon in ("ours", "stock"):
        add("disk", daemon, sizes.headline, "cycle", "usage")
    add("polling", "ours", sizes.headline, "cycle", "usage")
    if "cycle" not in find_run(runs, "node", "stock", sizes.headline).measurements:
        add("polling", "stock", sizes.headline, "cycle", "usage")
    add("adapter", "ours", sizes.headline, "cycle", "usage", "turnover")
    if "turnover" not in find_run(runs, "node", "stock", sizes.headline).measurements:
        add("adapter", "stock", sizes.headline, "cycle", "usage", "turnover")
    add("jobs", "ours", sizes.large, "idle", "jobs", "memory", seconds=sizes.idle_seconds)
    add("forks", "ours", sizes.large, "forks", seconds=min(sizes.idle_seconds, 30))
    add("glideins", "ours", 1, "glideins", seconds=sizes.idle_seconds, extra=sizes.big_processes)
    for jobs in sizes.history_jobs:
        add("history", "ours", jobs)
    add("big", "ours", sizes.small, "big", extra=sizes.big_processes)
    add("native", "ours", sizes.large, "native", seconds=min(sizes.seconds, 2))
    add("cgroup", "ours", sizes.headline, "cgroup", extra=sizes.starters)
    for daemon in ("ours", "adapter", "stock"):
        add("condor", daemon, sizes.pool_slots, extra=sizes.pool_idle_processes)
    return runs
