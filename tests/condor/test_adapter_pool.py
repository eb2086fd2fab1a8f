"""Real pools whose daemons have the adapter, and glideins without it."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from harness import NOBODY, children_of, need_root, program, wait_until
from harness.adapter import ADAPTER
from harness.base import IN_GUEST
from harness.pool import POOL_TIMEOUT, Pool
from system.support import escapee, own_cpu, total_cpu

CPU = "RemoteUserCpu + RemoteSysCpu"
# The job cannot count what its forks and exits cost, which is much under emulation.
EXCESS = 1.2 if IN_GUEST else 1.05
GLIDEIN = {"uid": NOBODY if os.geteuid() == 0 else None, "PROCD_EVENTS": "off"}
KINDS = {"root": {"PROCD_EVENTS": "on"}, "root-polling": {"PROCD_EVENTS": "off"}, "user": GLIDEIN}


def run_jobs_in_a_stall(pool, end_stall):
    (early,) = pool.submit(1)
    procd = pool.child("procd")
    (server,) = children_of(procd)
    stopped = [procd, server, *children_of(server)]
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    try:
        job, *short = pool.submit(7)
        orphans = [escapee(job), escapee(early)]
        job.do("repeat 50 [ daemon [ burn 8 ] sleep 8 ] run [ burn 900 ]")
        orphans[0].do("burn 900")
        used = job.do("tally") + own_cpu(job) + own_cpu(orphans[0])
        address = pool.run("condor_status", "-af", "MyAddress").split()[0]
        assert len(pool.run("condor_status", "-direct", address, "-af", "Name").split()) == 8
        pool.remove(early)
        pool.finish([job, *short])
        # HTCondor rounds user and system time down, each by itself.
        assert 2 <= float(*pool.attribute([job], CPU)) <= EXCESS * used / 1e6
        pool.finish(pool.submit(8))
    finally:
        for pid in reversed(stopped):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, end_stall)

    def record():
        found = pool.call("History")["families"] if pool.answers() else []
        return [family for family in found if family["root_pid"] == job.pid]

    (family,) = wait_until(record, "the job's record", POOL_TIMEOUT)
    assert 0.95 * used <= total_cpu(family["usage"]) <= EXCESS * used
    wait_until(lambda: not any(orphan.alive for orphan in orphans), "the orphans to die")


@pytest.mark.parametrize("kind", KINDS)
def test_the_pool_runs_on_while_procd_is_stopped(node, suite, kind):
    if kind != "user":
        need_root()
    options = {"LD_PRELOAD": program(ADAPTER), "PROCD_HANG_TIMEOUT": 0} | KINDS[kind]
    pool = Pool(node, suite, slots=8, **options)
    startd = pool.child("condor_startd")
    run_jobs_in_a_stall(pool, signal.SIGCONT)
    run_jobs_in_a_stall(pool, signal.SIGKILL)
    assert pool.child("condor_startd") == startd

    (job,) = pool.submit(1)
    assert b"libprocd" not in Path(f"/proc/{job.pid}/environ").read_bytes()
    assert "libprocd" not in Path(f"/proc/{job.pid}/maps").read_text()
    assert "libprocd" not in Path(f"/proc/{pool.child('procd')}/maps").read_text()
    assert "procd_pipe" not in "".join(map(os.readlink, Path(f"/proc/{job.pid}/fd").iterdir()))
    features = {f["name"]: f["detail"] for f in pool.call("GetStatus")["status"]["features"]}
    assert "condor_master, condor_startd, condor_starter" in features["adapter"]


def test_no_job_escapes_a_glidein_without_the_adapter(node, suite):
    pool = Pool(node, suite, slots=2, **GLIDEIN)
    job, neighbour = pool.submit(2)
    orphan, other = escapee(job), escapee(neighbour)
    orphan.do("burn 2100")
    pool.finish([job])
    wait_until(lambda: not orphan.alive, "the daemonized child to die")
    assert float(*pool.attribute([job], CPU)) == 2
    assert other.alive


def test_it_changes_nothing_under_condor_procd(node, suite):
    pool = Pool(node, suite, slots=2, procd="stock", LD_PRELOAD=program(ADAPTER))
    job, removed = pool.submit(2)
    pool.remove(removed)
    pool.finish([job], status=3)
    assert pool.attribute([job], "ExitCode") == ["3"]
