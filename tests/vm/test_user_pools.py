"""Pools of an ordinary user who gets process events, which only some kernels allow."""

import signal

import pytest

from condor.test_adapter_pool import run_jobs_in_a_stall
from harness import NOBODY, program
from harness.adapter import ADAPTER
from harness.pool import Pool

pytestmark = pytest.mark.kernels("6.12-pools")


@pytest.mark.parametrize("suite", ["trixie", "forky"])
def test_the_pool_runs_on_while_procd_is_stopped(node, suite):
    options = {"LD_PRELOAD": program(ADAPTER), "PROCD_HANG_TIMEOUT": 0, "PROCD_EVENTS": "on"}
    pool = Pool(node, suite, slots=8, uid=NOBODY, **options)
    run_jobs_in_a_stall(pool, signal.SIGCONT)
    run_jobs_in_a_stall(pool, signal.SIGKILL)
