"""Carries out one run: through the driver, or through a real HTCondor pool."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .plan import SLOT_PROCESSES, SOURCE

PIDS_KEPT_FREE = 10000
DRIVER_SECONDS = 600
POOL_SECONDS = 900
V1_CONTROLLERS = {"blkio", "cpu", "cpuacct", "freezer", "memory", "pids"}


class BenchError(Exception):
    pass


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


def temporary_folder(cleanup, parent=None):
    maker = tempfile.TemporaryDirectory(prefix="procd-bench-", dir=parent)
    return Path(cleanup.enter_context(maker))


def run_driver(run, options, sizes, cleanup):
    cgroups = make_cgroups(cleanup) if run.part == "cgroup" else []
    if run.part == "cgroup" and not cgroups:
        run.skipped = "this user cannot make a cgroup here"
        return
    env = {"PROCD_CONFIG": os.devnull} | os.environ | {"PROCD_CGROUPS": "yes" if cgroups else "no"}
    if run.part == "polling":
        env["PROCD_EVENTS"] = "off"
    ours = run.daemon == "ours"
    log = temporary_folder(cleanup) / "ProcLog"
    settings = {
        "procd": (options.procd if ours else options.stock).resolve(),
        "procctl": options.build / "client/procctl/procctl",
        "job_program": options.build / "tests/bench/job",
        "folder": temporary_folder(cleanup, options.folder.resolve()),
        "log": log,
        "slots": run.slots,
        "slot_processes": SLOT_PROCESSES,
        "job_processes": sizes.job_processes,
        "starters": sizes.starters if "turnover" in run.measurements else 0,
        "placed_families": sizes.starters,
        "big_processes": sizes.big_processes,
        "fork_rate": sizes.fork_rate,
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


def run_pool(run, options, sizes, cleanup):
    folder = temporary_folder(cleanup, "/tmp")
    folder.chmod(0o755)
    lock = temporary_folder(cleanup, options.folder.resolve())
    lock.chmod(0o755)
    if os.geteuid() == 0:
        shutil.chown(lock, "daemon")
    procd = options.procd if run.daemon == "ours" else options.stock
    env = os.environ | {"CONDOR_POOL_CONFIG": f"PROCD_ADDRESS = {lock}/procd_pipe"}

    def pool(action, *words, text=None):
        command = [SOURCE / "tests/tools/condor-pool", action, folder / "pool", *words]
        result = subprocess.run(command, env=env, input=text, stdout=subprocess.PIPE, text=True)
        if result.returncode != 0:
            raise BenchError(f"condor-pool {action} {' '.join(map(str, words))} failed")
        return result.stdout

    start_idle_processes(sizes.pool_idle_processes, options, cleanup)
    pool("start", options.condor, procd.resolve(), str(run.slots))
    cleanup.callback(pool, "stop")
    submit = "executable = /bin/true\ntransfer_executable = false\nlog = events\nqueue {}\n"
    start = time.monotonic()
    pool("run", "condor_submit", "-", text=submit.format(sizes.pool_jobs))
    done = shown = 0
    while done < sizes.pool_jobs and time.monotonic() - start < POOL_SECONDS:
        time.sleep(0.5)
        done = (folder / "pool/jobs/events").read_text().count("(return value 0)")
        if done * 10 // sizes.pool_jobs > shown:
            shown = done * 10 // sizes.pool_jobs
            print(f" {done}", end="", file=sys.stderr, flush=True)
    elapsed = time.monotonic() - start
    if done == 0:
        raise BenchError(f"no job finished in {POOL_SECONDS} s")
    run.samples = {"jobs": [done], "elapsed": [elapsed * 1e6], "rate": [60 * done / elapsed]}


def take(run, options, sizes):
    start = time.monotonic()
    with contextlib.ExitStack() as cleanup:
        (run_pool if run.part == "condor" else run_driver)(run, options, sizes, cleanup)
    print(f" {run.skipped}({time.monotonic() - start:.0f} s)", file=sys.stderr)
