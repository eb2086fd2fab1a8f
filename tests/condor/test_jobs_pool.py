"""What procctl says of the jobs of a real pool, as root and as a glidein."""

import pytest

from harness import MIB, NOBODY, need_root, wait_until
from harness.pool import POOL_TIMEOUT, Pool, check_job_records
from harness.procctl import Procctl


@pytest.mark.parametrize("uid", [None, NOBODY])
def test_jobs_are_shown_and_remembered(node, suite, uid):
    need_root()
    pool = Pool(node, suite, slots=2, uid=uid, PROCD_EVENTS="off" if uid else "on")
    procctl = Procctl(node, pool)
    check_job_records(pool, procctl)

    server = pool.server()
    pool.run("condor_restart")
    wait_until(lambda: pool.server() not in (None, server), "the restart", POOL_TIMEOUT)
    assert procctl.json("show", "1.0")["memory_peak_bytes"] > 18 * MIB


def test_hooks_and_scripts_are_not_taken_for_the_job(node, suite):
    need_root()
    script = node.make_directory(mode=0o755) / "script"
    script.write_text("#!/bin/sh\nsleep 1\n")
    script.chmod(0o755)
    hooks = f"SITE_HOOK_PREPARE_JOB = {script}\nSITE_HOOK_JOB_EXIT = {script}\n"
    pool = Pool(node, suite, hooks, slots=1)
    procctl = Procctl(node, pool)
    (job,) = pool.submit(1, f'+HookKeyword = "SITE"\n+PreCmd = "{script}"\n+PostCmd = "{script}"')
    wait_until(lambda: [row["root_pid"] for row in procctl.json("jobs")] == [job.pid], "one row")
    pool.finish([job], status=3)
    wait_until(lambda: "slot1" in procctl("history", "-Ho", "name"), "the starter", POOL_TIMEOUT)
    wait_until(lambda: not procctl.json("jobs"))
    assert "script" in procctl("history", "-Ho", "name")
    assert [row["root_pid"] for row in procctl.json("history", "--since", "1h")] == [job.pid]
    assert procctl.json("show", "1.0")["root_exit_code"] == 3
