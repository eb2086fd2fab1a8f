"""The bound on every wait: a loop that stops turning ends the daemon."""

import os
import signal
import time

import pytest

from harness import CommunicationError
from system.support import KILLED, helper, new_family, wait_for_log

TIMEOUT = 2


def test_stopped_daemon_is_killed_and_its_client_is_freed(node, mode):
    daemon = node.start(**mode, hang_timeout=TIMEOUT)
    root = new_family(daemon)
    helper(daemon, "procd-sentinel")
    daemon.process.stop()
    with pytest.raises(CommunicationError):
        daemon.stock.usage(root.pid)
    assert daemon.process.wait() == KILLED
    wait_for_log(daemon, "sentinel")
    assert daemon.start().connect_stock().usage(root.pid).num_procs == 1


def test_neither_idleness_nor_a_paused_machine_trips_it(node):
    idle, paused = (node.start("-S", -1, hang_timeout=TIMEOUT, poll_interval=600) for _ in range(2))
    sentinel = helper(paused, "procd-sentinel")
    os.kill(sentinel, signal.SIGSTOP)
    with paused.process.paused():
        time.sleep(TIMEOUT + 1)
        # The worst order in which to wake up.
        os.kill(sentinel, signal.SIGCONT)
        time.sleep(0.1)
    for daemon in (idle, paused):
        assert daemon.stock.dump()[0].root == daemon.master.pid


def test_zero_turns_it_off(node):
    daemon = node.start(hang_timeout=0)
    daemon.stock.dump()
    assert "procd-sentinel" not in daemon.helpers().values()
