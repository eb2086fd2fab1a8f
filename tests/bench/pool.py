"""Runs short jobs through a real HTCondor pool, while another client keeps asking the startd."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from .plan import SOURCE, BenchError

NOBODY = 65534
SUBMIT = "executable = /bin/true\ntransfer_executable = false\nlog = events\nqueue {}\n"


def await_free_ports():
    """The last pool's sockets stay in TIME_WAIT for a minute, and make each bind slow."""
    for _ in range(70):
        if int(re.search(r" tw (\d+)", Path("/proc/net/sockstat").read_text())[1]) < 2000:
            return
        time.sleep(1)


def time_pool(run, options, sizes, folder, lock, cleanup):
    await_free_ports()
    is_glidein = options.pool == "glidein"
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if is_glidein else {}
    config = "BASE_CGROUP = htcondor" if options.pool == "cgroups" else ""
    for each in (folder, lock):
        each.chmod(0o755)
    if os.geteuid() == 0:
        shutil.chown(*((folder, NOBODY) if is_glidein else (lock, "daemon")))
    env = os.environ | {
        "CONDOR_POOL_CONFIG": "" if is_glidein else f"PROCD_ADDRESS = {lock}/procd_pipe\n{config}",
        "CONDOR_POOL_TIMEOUT": "900",
    }
    if run.daemon == "adapter":
        adapter = options.build / "adapter/.libs/libprocd-condor.so"
        env["CONDOR_POOL_MASTER_ENV"] = f"LD_PRELOAD={adapter}"

    def pool(action, *words, text=None, check=True):
        command = [SOURCE / "tests/tools/condor-pool", action, folder / "pool", *words]
        become = user if os.geteuid() == 0 else {}
        result = subprocess.run(
            command, env=env, cwd="/", input=text, stdout=subprocess.PIPE, text=True, **become
        )
        if check and result.returncode != 0:
            raise BenchError(f"condor-pool {action} {' '.join(map(str, words))} failed")

    procd = options.stock if run.daemon == "stock" else options.procd
    pool("start", options.condor, procd.resolve(), str(run.slots))
    cleanup.callback(pool, "stop")
    start = time.monotonic()
    pool("run", "condor_submit", "-", text=SUBMIT.format(sizes.pool_jobs))
    done, elapsed, waits = 0, 0, []
    while done < sizes.pool_jobs and elapsed < options.pool_seconds:
        time.sleep(0.5)
        asked = time.monotonic()
        done = (folder / "pool/jobs/events").read_text().count("(return value 0)")
        elapsed = asked - start
        # A query that is given up on has waited at least that long.
        pool("run", "condor_config_val", "-startd", "NUM_CPUS", check=False)
        waits.append((time.monotonic() - asked) * 1e6)
    print(f" {done}", end="", file=sys.stderr, flush=True)
    if done == 0:
        raise BenchError(f"no job finished in {options.pool_seconds} s")
    run.samples = {"jobs": [done], "rate": [60 * done / elapsed], "startd": waits}
