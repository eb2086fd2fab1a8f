"""Trials that need a machine of their own: accounts, mounts, the clock and syslog."""

import os
import signal
import socket
import time
from pathlib import Path

import pytest

from harness import DEADLINE, NOBODY, wait_until
from system.support import (
    NEVER,
    add_marker,
    assert_killed,
    assert_untouched,
    await_members,
    nesting,
    new_family,
    pids,
    signal_workers,
    wait_for_log,
)
from system.test_history import listed, turn_over
from vm.machine import ACCOUNT, fill, mount


@pytest.mark.parametrize("events", ["on", "off"])
def test_login_rule_kills_the_accounts_new_processes_and_no_other(node, events):
    daemon = node.start(events=events, poll_interval=NEVER)
    old = node.spawn(NOBODY)
    old.do("sleep 30")
    first, root = new_family(daemon), new_family(daemon)
    for family in (first, root):
        daemon.stock.track_login(family.pid, ACCOUNT)
    claimed, hidden, other = node.spawn(NOBODY), node.spawn(NOBODY), node.spawn(NOBODY - 1)
    hidden.do("setsid dumpable 0")
    await_members(daemon, root, claimed, hidden)
    daemon.restart()
    late = node.spawn(NOBODY)
    daemon.stock.kill(root.pid)
    assert_killed(claimed, hidden, late)
    for job in (old, other, first):
        assert_untouched(job)


def test_login_rule_for_root_does_not_claim_the_daemon_or_the_kernel(node):
    daemon = node.start(events="off")
    root = new_family(daemon)
    daemon.stock.track_login(root.pid, "root")
    daemon.restart().stock.dump()
    assert daemon.stock.members(root.pid) == {root.pid}


def test_overlong_marker_in_anybodys_environment_is_harmless(daemon):
    """It ends every condor_procd on the machine, so it must not be tried on the host."""
    root = new_family(daemon)
    long = {"_CONDOR_ANCESTOR_1": "9" * 5000}
    env = add_marker(daemon, root)
    marked, other = daemon.node.spawn(), daemon.node.spawn()
    marked.set_environment(long | env)
    other.set_environment(long)
    assert daemon.stock.members(root.pid) == pids(root, marked)


def test_account_lookup_that_hangs_delays_nobody(node):
    daemon = node.start()
    root, asker = new_family(daemon), daemon.connect_stock()
    pipe = node.directory / "passwd"
    os.mkfifo(pipe)
    mount(node, "--bind", pipe, "/etc/passwd")
    name = f"{ACCOUNT}\0".encode()
    asker.send("login", root.pid.to_bytes(4, "little") + len(name).to_bytes(4, "little") + name)
    assert daemon.stock.usage(new_family(daemon).pid).num_procs == 1
    assert asker.read("<i") in [(0,), (10,)]


def test_login_rule_that_comes_late_claims_what_was_forked_meanwhile(node):
    daemon = node.start(events="on", state=False)
    root = new_family(daemon)
    daemon.stock.track_login(root.pid, "no-such-account")
    signal_workers(daemon, signal.SIGSTOP)
    daemon.stock.track_login(root.pid, ACCOUNT)
    claimed = node.spawn(NOBODY)
    assert daemon.stock.members(root.pid) == pids(root)
    signal_workers(daemon, signal.SIGCONT)
    await_members(daemon, root, claimed)


def test_unprivileged_with_other_users_processes_hidden(node):
    master = node.keeper.fork()
    master.do("own-proc hidepid=2 user", NOBODY)
    daemon = node.start(master=master, uid=NOBODY)
    assert "hidepid" in Path(f"/proc/{daemon.pid}/mounts").read_text()
    root = new_family(daemon)
    root.set_environment(add_marker(daemon, root))
    child, orphan = root.fork(), root.daemonize()
    assert daemon.stock.members(root.pid) == pids(root, child, orphan)
    # This hides it from its own user. Who has its pid can no longer be proved, so it is let go.
    child.do("dumpable 0")
    assert daemon.stock.members(root.pid) == pids(root, orphan)
    daemon.stock.kill(root.pid)
    assert_killed(orphan, root)
    assert_untouched(child)


@pytest.mark.parametrize("events", ["on", "off"])
def test_members_are_known_again_after_the_kernel_drops_its_caches(node, events):
    def drop_caches():
        # /proc then gives every process a new inode.
        Path("/proc/sys/vm/drop_caches").write_text("2")

    daemon = node.start(events=events, poll_interval=NEVER)
    root = new_family(daemon)
    member = root.fork()
    daemon.stock.suspend(root.pid)
    wait_until(lambda: member.stopped)
    drop_caches()
    daemon.restart().stock.resume(root.pid)
    inner = member.fork()
    drop_caches()
    daemon.stock.register(inner.pid)
    child = member.fork()
    drop_caches()
    assert daemon.stock.usage(root.pid).num_procs == 4
    late = child.fork()
    drop_caches()
    daemon.stock.kill(root.pid)
    assert_killed(late, child, inner, member, root)


@pytest.mark.parametrize("when", ["before", "after"])
def test_full_disk_degrades_saving_until_there_is_room(node, when):
    directory = node.make_directory()
    mount(node, "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs", directory)
    daemon = node.daemon(directory=directory)
    if when == "before":
        fill(directory)
    daemon.start()
    if when == "after":
        fill(directory)
    roots = []

    def saving_fails():
        roots.extend(new_family(daemon) for _ in range(10))
        return daemon.feature("state")["state"] == "failing"

    wait_until(saving_fails)
    assert "No space" in daemon.feature("state")["detail"]
    (directory / "filler").unlink()
    wait_until(lambda: daemon.feature("state")["state"] == "ok", "saving to resume")
    assert nesting(daemon.restart()).keys() == pids(*roots)
    assert daemon.stop() == 0


def test_full_disk_costs_the_history_nothing(node):
    directory = node.make_directory()
    mount(node, "-t", "tmpfs", "-o", "size=4m,mode=755", "tmpfs", directory)
    daemon = node.start(standalone=True, cgroups=False, history_file=directory / "history.db")
    ids = turn_over(daemon, 3)
    wait_until(lambda: (directory / "history.db").exists())
    fill(directory)
    ids = turn_over(daemon, 200) + ids
    wait_until(lambda: daemon.feature("history")["state"] == "failing")
    (directory / "filler").unlink()
    wait_until(lambda: daemon.feature("history")["state"] == "ok", "writing to resume")
    daemon.stop()
    daemon.state_path.unlink()
    assert listed(daemon.start()) == ids


def test_state_of_another_boot_is_discarded(node):
    daemon = node.start(marks=False)
    root = new_family(daemon)
    daemon.stock.suspend(root.pid)
    daemon.stop()
    boot = node.directory / "boot_id"
    boot.write_text("01234567-89ab-4def-8123-456789abcdef\n")
    mount(node, "--bind", boot, "/proc/sys/kernel/random/boot_id")
    assert nesting(daemon.start()) == {}
    wait_for_log(daemon, "boot")


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_jump_of_the_clock_changes_nothing(node, seconds):
    def shift(by):
        time.clock_settime(time.CLOCK_REALTIME, time.time() + by)

    daemon = node.start(events="off", hang_timeout=5, poll_interval=0.2)
    root = new_family(daemon)
    member = root.fork()
    daemon.stock.snapshot()
    shift(seconds)
    node.cleanup.callback(shift, -seconds)
    before = daemon.status()["processes"]
    late = member.fork()
    wait_until(lambda: daemon.status()["processes"] > before, "the next poll")
    root.do("sleep 1000")
    assert daemon.process.alive
    assert 0 < daemon.family(root)["age_usec"] < DEADLINE * 1e6
    assert daemon.restart().stock.members(root.pid) == pids(root, member, late)


def test_syslog(node):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind("/dev/log")
        node.cleanup.callback(os.unlink, "/dev/log")
        syslog.settimeout(DEADLINE)
        daemon = node.start("-L", "SYSLOG")
        while "STARTING UP" not in (line := syslog.recv(4096).decode()):
            pass
        # Facility daemon, level info.
        assert line.startswith("<30>")
        assert f"[{daemon.server.host_pid}]" in line
        assert not (daemon.directory / "SYSLOG").exists()
        # Nobody reads it any more, and its queue is short.
        for _ in range(30):
            daemon.stock.unregister(new_family(daemon).pid)
        assert daemon.stock.dump()[0].root == daemon.master.pid
