"""Rules and orders that have ended stay ended, whatever state the machine is in."""

import pytest

from harness import NOBODY, wait_until
from harness.expect import refused
from system.support import assert_untouched, await_members, new_family
from vm import cgroups
from vm.machine import ACCOUNT, fill, mount


# Only the v1 freezer keeps a process from dying of SIGKILL.
@pytest.mark.layouts("v1")
@pytest.mark.parametrize("events", ["on", "off"])
def test_login_rule_ends_at_unregistration_though_a_member_cannot_die(site, events):
    def assert_account_is_left_alone():
        job = site.node.spawn(NOBODY)
        daemon.stock.snapshot()
        assert job.alive
        with refused("NotTracked"):
            daemon.call("Which", pid=job.pid)
        return job

    daemon = site.node.start(events=events)
    root = new_family(daemon)
    daemon.stock.track_login(root.pid, ACCOUNT)
    frozen = site.node.spawn(NOBODY)
    await_members(daemon, root, frozen)
    cgroups.move(frozen, cgroups.make("/frozen"))
    cgroups.freeze("/frozen")
    state = cgroups.directory("/frozen", "freezer") / "freezer.state"
    wait_until(lambda: state.read_text() == "FROZEN\n")
    daemon.stock.kill(root.pid)
    root.wait()
    daemon.stock.unregister(root.pid)

    first = assert_account_is_left_alone()
    daemon.restart()
    second = assert_account_is_left_alone()
    assert frozen.alive
    cgroups.thaw_all()
    frozen.wait()
    assert_untouched(first)
    assert_untouched(second)


@pytest.mark.parametrize("events", ["on", "off"])
def test_suspension_lifted_on_a_full_disk_does_not_come_back(node, events):
    def saving_fails():
        # A file's last page, and any space that the daemon has reserved, take some more changes.
        labels = {f"label{i}": "x" * 250 for i in range(16)}
        job = daemon.spawn()
        daemon.call("Register", pid=job.pid, labels=labels, cgroup=False)
        return daemon.feature("state")["state"] == "failing"

    directory = node.make_directory()
    mount(node, "-t", "tmpfs", "-o", "size=256k,mode=755", "tmpfs", directory)
    daemon = node.start(directory=directory, events=events)
    root = new_family(daemon)
    daemon.stock.suspend(root.pid)
    wait_until(lambda: root.stopped)
    fill(directory)
    wait_until(saving_fails)
    daemon.stock.resume(root.pid)
    assert_untouched(root)
    daemon.restart().stock.snapshot()
    assert daemon.family(root)["state"] == "running"
    assert_untouched(root)
