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
