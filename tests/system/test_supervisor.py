"""Crashes, hangs and upgrades of the server, which no client notices."""

import contextlib
import os
import random
import shutil
import signal
import struct
import threading
import time
from pathlib import Path

import pytest

from harness import NOBODY, program, wait_until
from harness.adapter import Starter
from harness.base import children_of, proc_status, ready
from harness.procctl import Procctl, finish
from harness.stock import StockError, ints
from system.support import (
    GID,
    assert_killed,
    assert_untouched,
    gid_pool,
    new_family,
    pids,
    wait_for_log,
)

TIMEOUT = 2


def crash(daemon):
    server = daemon.server
    server.signal(signal.SIGKILL)
    assert ready([server.pidfd])


@pytest.fixture
def installed(node):
    """A daemon whose program the test may replace."""
    path = node.make_directory() / "procd"
    shutil.copy(program("procd/procd"), path)
    return node.start(executable=path)


@pytest.fixture
def signals(node):
    """A FIFO from which the daemon in `fragile` takes a signal to raise in each registration."""
    path = node.make_directory() / "signals"
    os.mkfifo(path)
    with open(path, "r+b", buffering=0) as fifo:
        yield fifo


@pytest.fixture
def fragile(node, signals):
    return node.start(preload="crash", env={"TEST_SIGNALS": str(signals.name)})


def install(daemon, content):
    fresh = daemon.argv[0].with_suffix(".new")
    fresh.write_bytes(content)
    fresh.chmod(0o755)
    fresh.rename(daemon.argv[0])


def test_a_hung_server_is_replaced_and_its_client_is_answered(node, mode):
    daemon = node.start(**mode, hang_timeout=TIMEOUT)
    root = new_family(daemon)
    daemon.server.stop()
    assert daemon.stock.usage(root.pid).num_procs == 1
    wait_for_log(daemon, "did not respond for 2 s")
    assert (daemon.status()["restarts"], daemon.status()["pid"]) == (1, daemon.pid)


def test_neither_idleness_nor_a_paused_machine_counts_as_a_hang(node):
    idle, paused = (node.start("-S", -1, hang_timeout=TIMEOUT, poll_interval=600) for _ in range(2))
    paused.process.stop()
    with paused.server.paused():
        time.sleep(TIMEOUT + 1)
        # The worst order in which to wake up.
        paused.process.signal(signal.SIGCONT)
        time.sleep(0.1)
    assert [daemon.status()["restarts"] for daemon in (idle, paused)] == [0, 0]


def test_a_request_that_was_read_and_not_answered_is_answered_by_the_next(daemon):
    root = new_family(daemon)
    daemon.stock.dump()
    # A dump of a new process has to wait for a worker.
    child = root.fork()
    for pid, name in daemon.helpers().items():
        if name == "procd-worker":
            os.kill(pid, signal.SIGSTOP)
    daemon.stock.send("dump", ints(root.pid))
    daemon.call("Ping")
    crash(daemon)
    (family,) = daemon.stock.receive(daemon.stock.read_dump)
    assert {process.pid for process in family.processes} == pids(root, child)


@pytest.mark.parametrize("events", ["auto", "off"])
def test_each_request_is_answered_once_whenever_the_server_dies(node, events):
    daemon = node.start(*gid_pool(1), events=events)
    stock, chance, done = daemon.stock, random.Random(1), threading.Event()

    def crash_often():
        # Every third server lasts, so that it is no crash loop.
        for count in range(int(os.environ.get("PROCD_CRASHES", 15))):
            time.sleep(1.1 if count % 3 == 0 else chance.uniform(0, 0.03))
            crash(daemon)
        done.set()

    thread = threading.Thread(target=crash_often)
    thread.start()
    node.cleanup.callback(thread.join)
    while thread.is_alive():
        root = new_family(daemon, watcher=daemon.master)
        stock.track_environment(root.pid, [f"JOB={root.pid}"])
        assert stock.allocate_gid(root.pid) == GID
        stock.suspend(root.pid)
        stock.resume(root.pid)
        assert_untouched(root)
        assert stock.usage(root.pid).num_procs == 1
        stock.kill(root.pid)
        assert_killed(root)
        stock.unregister(root.pid)
        # What GetStatus shows has been saved, so no successor can hold the gid again.
        wait_until(lambda: daemon.call_again("GetStatus")["status"]["families"] == 1, "its end")
        root.close()
    assert done.is_set() and daemon.call_again("GetStatus")["status"]["bad_requests"] == 0


def test_a_request_outlasts_any_number_of_servers_that_are_killed(fragile, signals):
    signals.write(bytes([signal.SIGKILL] * 9 + [0]))
    root = new_family(fragile)
    assert fragile.stock.usage(root.pid).num_procs == 1
    assert fragile.status()["restarts"] == 9


def test_a_request_that_crashes_each_server_is_refused_in_the_end(fragile, signals):
    signals.write(bytes([signal.SIGABRT] * 8 + [0]))
    with pytest.raises(StockError):
        new_family(fragile)
    wait_for_log(fragile, "8 servers have crashed or hung")
    assert fragile.stock.usage(new_family(fragile).pid).num_procs == 1


def test_a_crash_loop_backs_off_and_is_reported(node, daemon):
    for _ in range(8):
        daemon.call("Ping")
        crash(daemon)
    assert "crash loop" in Procctl(node, daemon)("doctor", status=1)
    assert "died of signal 9" in daemon.log
    crash(daemon)
    assert daemon.stock.dump()


def test_the_adapter_stays_connected(daemon):
    starter = Starter(daemon)
    root = starter.start_job()
    crash(daemon)
    starter.kill(root.pid)
    assert_killed(root)


def test_an_upgrade_runs_the_installed_program_and_a_crash_then_keeps_to_it(node, installed):
    root = new_family(installed)
    install(installed, program("procd/procd").read_bytes())
    inode = installed.argv[0].stat().st_ino
    assert "has taken over" in Procctl(node, installed)("upgrade")
    install(installed, b"#!/bin/sh\nexit 1\n")
    for _ in range(2):
        assert installed.stock.usage(root.pid).num_procs == 1
        assert os.stat(f"/proc/{installed.server.host_pid}/exe").st_ino == inode
        crash(installed)
    assert installed.status()["upgrades"] == 1


BROKEN = {
    "status 3": b"#!/bin/sh\nexit 3\n",
    "signal 11": b"#!/bin/sh\nulimit -c 0; kill -SEGV $$\n",
    "Exec format error": struct.pack("4s60x", b"\x7fELF"),
    "did not respond": b"#!/bin/sh\nexec sleep 60\n",
}


@pytest.mark.parametrize("cause", BROKEN)
def test_if_the_new_program_does_not_start_the_old_one_goes_on(node, installed, cause):
    server = installed.server
    install(installed, BROKEN[cause])
    procctl = Procctl(node, installed)
    assert cause in procctl.complaint("upgrade", status=1)
    assert server.alive and installed.stock.dump()
    assert cause in procctl("doctor", status=1)
    install(installed, program("procd/procd").read_bytes())
    procctl("upgrade")
    procctl("doctor")


def test_if_the_new_program_fails_late_the_old_one_comes_back(node, installed):
    root = new_family(installed)
    # It gets as far as its turn, and then finds no such root family.
    install(installed, f'#!/bin/sh\nexec {program("procd/procd")} "$@" -P 4194303\n'.encode())
    assert "does not exist" in Procctl(node, installed).complaint("upgrade", status=1)
    assert installed.stock.usage(root.pid).num_procs == 1


def test_if_the_new_program_dies_while_the_old_one_hands_over_that_comes_back(fragile, signals):
    server, root = fragile.server, fragile.spawn()

    def is_held():
        with contextlib.suppress(FileNotFoundError):
            files = Path(f"/proc/{server.host_pid}/fd").iterdir()
            return str(signals.name) in map(os.readlink, files)

    fragile.stock.send("register", ints(root.pid, 0, -1))
    wait_until(is_held, "the server to wait for a signal")
    fragile.process.signal(signal.SIGUSR2)
    wait_until(lambda: int(proc_status(server.host_pid)["ShdPnd"], 16), "it to be told to end")
    (candidate,) = children_of(fragile.process.host_pid).keys() - {server.host_pid}
    os.kill(candidate, signal.SIGKILL)
    wait_until(lambda: not proc_status(candidate), "the new program to be reaped")
    signals.write(bytes(2))
    fragile.stock.receive()
    assert ready([server.pidfd])
    assert fragile.stock.usage(root.pid).num_procs == 1


def test_an_upgrade_says_that_the_settings_were_refused(node):
    path = node.make_directory() / "procd.conf"
    path.write_text("")
    daemon = node.start(config=path)
    daemon.stock.register(daemon.spawn().pid)
    path.write_text("hang_timeot = 5\n")
    _, stderr = finish(Procctl(node, daemon).start("upgrade"), 1)
    assert "hang_timeot" in stderr and "last settings that worked" in stderr


@pytest.mark.root
def test_a_user_may_not_upgrade_it(node, standalone):
    assert "only root" in Procctl(node, standalone, NOBODY).complaint("upgrade", status=6)
