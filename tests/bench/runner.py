"""Carries out one run: through the driver, or through a real HTCondor pool."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .history import time_queries
from .plan import SLOT_PROCESSES, BenchError
from .pool import time_pool

PIDS_KEPT_FREE = 10000
DRIVER_SECONDS = 600
V1_CONTROLLERS = {"blkio", "cpu", "cpuacct", "freezer", "memory", "pids"}


def check_pids(needed):
    most = int(Path("/proc/sys/kernel/pid_max").read_text())
    used = int(Path("/proc/loadavg").read_text().split()[3].split("/")[1])
    if most - used - needed < PIDS_KEPT_FREE:
        raise BenchError(
            f"{needed:,} more processes beside the {used:,} running would leave fewer than "
            f"{PIDS_KEPT_FREE:,} of {most:,} pids free: raise kernel.pid_max, or use --slots"
        )


def own_cgroups():
    """The folder of this process's cgroup in each hierarchy that procd uses, v2 first."""
    places = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    folders = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        words = line.split()
        root, point, kind, flags = words[3], words[4], words[-3], set(words[-1].split(","))
        for number, names, path in places:
            v1 = kind == "cgroup" and V1_CONTROLLERS & flags & set(names.split(","))
            if (v1 or (kind == "cgroup2" and not names)) and Path(path).is_relative_to(root):
                folders[int(number)] = point / Path(path).relative_to(root)
    return [folders[number] for number in sorted(folders)]


def remove_cgroup(folder):
    deadline = time.monotonic() + 30
    while folder.exists():
        try:
            for path, _, _ in os.walk(folder, topdown=False):
                os.rmdir(path)
        except OSError:
            # After a failure, the jobs may still be on their way out.
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def make_cgroups(cleanup):
    """New cgroups beneath ours for the whole run, so that the daemon touches no other."""
    made = []
    for parent in own_cgroups():
        if os.access(parent / "cgroup.procs", os.W_OK):
            made.append(parent / f"procd-bench-{os.getpid()}")
            made[-1].mkdir()
            cleanup.callback(remove_cgroup, made[-1])
    return made


def temporary_folder(cleanup, parent):
    maker = tempfile.TemporaryDirectory(prefix="procd-bench-", dir=parent.resolve())
    return Path(cleanup.enter_context(maker))


def run_driver(run, options, sizes, cleanup):
    cgroups = make_cgroups(cleanup) if run.part == "cgroup" else []
    if run.part == "cgroup" and not cgroups:
        run.skipped = "this user cannot make a cgroup here"
        return
    env = {"PROCD_CONFIG": os.devnull} | os.environ | {"PROCD_CGROUPS": "yes" if cgroups else "no"}
    if run.part in ("polling", "glideins"):
        env["PROCD_EVENTS"] = "off"
    ours = run.daemon == "ours"
    log = temporary_folder(cleanup, options.disk) / "ProcLog"
    on_disk = run.part in ("disk", "glideins")
    settings = {
        "procd": (options.procd if ours else options.stock).resolve(),
        "procctl": options.build / "client/procctl/procctl",
        "job_program": options.build / "tests/bench/job",
        "folder": temporary_folder(cleanup, options.disk if on_disk else options.folder),
        "log": log,
        "slots": run.slots,
        "slot_processes": SLOT_PROCESSES,
        "job_processes": sizes.job_processes,
        "starters": sizes.starters if "turnover" in run.measurements else 0,
        "placed_families": sizes.starters,
        "big_processes": sizes.big_processes,
        "fork_rate": sizes.fork_rate,
        "glideins": sizes.glideins,
        "sandboxes": int(run.part == "jobs"),
        "seconds": run.seconds,
        "time_limit": DRIVER_SECONDS + int(run.seconds * 10),
    }
    command = [options.build / "tests/bench/driver", *(f"{k}={v}" for k, v in settings.items())]
    command += [f"cgroup={folder}" for folder in cgroups]
    command += ["tracking", *run.measurements] if ours else run.measurements
    driver = command[0]
    if ours and run.part == "adapter":
        env["LD_PRELOAD"] = options.build / "adapter/.libs/libprocd-condor.so"
        command[0] = "condor_starter"
    result = subprocess.run(
        command,
        executable=driver,
        env=env,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    if result.returncode != 0:
        ending = log.read_text(errors="replace").splitlines()[-10:] if log.exists() else []
        reason = f"the driver ended with status {result.returncode}; the daemon's log ends:"
        raise BenchError("\n".join([reason, *ending]))
    for name, *values in map(str.split, result.stdout.splitlines()):
        run.samples[name] = [float(value) for value in values]


def start_idle_processes(count, options, cleanup):
    """They end when their input closes, which leaving the Popen does."""
    job = subprocess.Popen(
        [options.build / "tests/bench/job", str(count)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    cleanup.enter_context(job)
    if job.stdout.read(1) != b"\n":
        raise BenchError(f"cannot start {count:,} idle processes")


def take(run, options, sizes):
    start = time.monotonic()
    with contextlib.ExitStack() as cleanup:
        if run.part in ("condor", "glideins"):
            start_idle_processes(run.extra_processes, options, cleanup)
        if run.part == "history":
            time_queries(run, options, temporary_folder(cleanup, options.disk), cleanup)
        elif run.part == "condor":
            folder = temporary_folder(cleanup, options.disk)
            time_pool(
                run, options, sizes, folder, temporary_folder(cleanup, options.folder), cleanup
            )
        else:
            run_driver(run, options, sizes, cleanup)
    print(f" {run.skipped}({time.monotonic() - start:.0f} s)", file=sys.stderr)
