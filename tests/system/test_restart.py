"""What a successor knows, and does, after the daemon has been killed or upgraded."""

import os
import signal

import pytest

from harness import MIB, CommunicationError, Status, wait_until
from harness.base import ready
from harness.stock import ints
from system.support import (
    GID,
    KILLED,
    NEVER,
    add_marker,
    assert_killed,
    assert_untouched,
    await_members,
    cpu,
    gid_pool,
    nesting,
    new_family,
    own_cpu,
    pids,
    refused,
    stranger,
    usage,
)

LASTING = ["id", "parent_id", "root_pid", "name", "labels", "uid", "origin", "state"]
LASTING += ["watcher_pid", "kill_on_watcher_death", "tracking_gid", "registered_usec"]


def lasting(daemon, method="List"):
    return [[f.get(field) for field in LASTING] for f in daemon.call(method)["families"]]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda n: n.name)
def test_families_come_back_as_they_were(node, mode, number):
    daemon = node.start(*gid_pool(50), **mode)
    startd = new_family(daemon, watcher=daemon.master)
    for _ in range(24):
        starter = new_family(daemon, startd, startd)
        daemon.stock.allocate_gid(new_family(daemon, starter, starter).pid)
    native = {"name": "näme\n", "labels": {"k": "v"}, "kill_on_watcher_death": True}
    daemon.call("Register", pid=startd.fork().pid, watcher_pid=startd.pid, **native)
    before, tree = lasting(daemon), nesting(daemon)
    for _ in range(2):
        daemon.restart(number)
        assert daemon.stock.usage(startd.pid).num_procs == 50
        assert nesting(daemon) == tree
        assert sorted(lasting(daemon)) == sorted(before)
    assert daemon.stock.allocate_gid(startd.pid) == GID + 24


def test_standalone_too(node):
    daemon = node.start(standalone=True)
    root = node.spawn()
    family = daemon.call("Register", pid=root.pid, name="job")["id"]
    child = root.fork()
    assert daemon.restart().call("Lookup", name="job") == {"id": family}
    daemon.call("Kill", id=family)
    assert_killed(child, root)


def test_each_acknowledgement_is_final(node):
    daemon = node.start(*gid_pool(2))
    root = new_family(daemon)
    env = add_marker(daemon.restart(), root)
    assert daemon.restart().stock.allocate_gid(root.pid) == GID
    marked = stranger(daemon.restart())
    marked.set_environment(env)
    await_members(daemon, root, marked)
    assert daemon.family(root)["tracking_gid"] == GID
    daemon.stock.suspend(root.pid)
    assert daemon.restart().family(root)["state"] == "suspended"
    wait_until(lambda: root.stopped)
    daemon.stock.resume(root.pid)
    assert daemon.restart().family(root)["state"] == "running"
    assert_untouched(root)
    daemon.stock.unregister(root.pid)
    assert nesting(daemon.restart()) == {}


def test_history_lasts_and_ids_are_not_reused(daemon):
    ids = []
    for _ in range(3):
        root = new_family(daemon)
        ids.append(daemon.family(root)["id"])
        root.do("burn 20")
        daemon.stock.unregister(root.pid)
        history = daemon.call("History")
        assert daemon.restart().call("History") == history
    assert [family["id"] for family in history["families"]] == ids[::-1]
    assert len(set(ids)) == 3


def test_orphans_and_reported_totals_last(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    orphan = root.fork()
    root.do("alloc 40 repeat 10 [ run [ burn 20 ] ]")
    assert daemon.stock.members(root.pid) == pids(root, orphan)
    root.exit()
    before, image = usage(daemon, root), daemon.stock.usage(root.pid).max_image
    after = usage(daemon.restart(), root)
    assert after["processes"] == 1
    assert after["memory_peak_bytes"] >= before["memory_peak_bytes"] >= 39 * MIB
    for field in ("cpu_user_usec", "cpu_system_usec"):
        assert before[field] <= after[field] < before[field] + 20_000
    assert daemon.stock.usage(root.pid).max_image == image
    daemon.stock.kill(root.pid)
    assert_killed(orphan)


def test_orphan_that_nobody_asked_about_lasts(node):
    daemon = node.start(events="on")
    root = new_family(daemon)
    orphan = root.daemonize()
    # The first write may have been under way already.
    for _ in range(2):
        size = daemon.state_path.stat().st_size
        root.fork()
        wait_until(lambda size=size: daemon.state_path.stat().st_size != size, "a write")
    daemon.restart().stock.kill(root.pid)
    assert_killed(orphan)


def test_cpu_is_neither_lost_nor_doubled_across_restarts(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    work = "burn 20 repeat 4 [ child [ burn 10 ] wait ]"
    for _ in range(4):
        child = root.fork()
        child.do(work)
        cpu(daemon, root)
        daemon.stop(signal.SIGKILL)
        child.do(work)
        child.exit()
        root.do(work)
        daemon.start()
    truth = root.do("reaped-cpu") + own_cpu(root)
    assert cpu(daemon, root) == pytest.approx(truth, rel=0.07)


def test_first_request_sees_what_happened_meanwhile(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    root.set_environment(add_marker(daemon, root))
    leaver = root.fork()
    daemon.stock.snapshot()
    daemon.stop(signal.SIGKILL)
    leaver.exit()
    child, orphan = root.fork(), root.daemonize()
    grandchild = child.fork()
    daemon.start().stock.kill(root.pid)
    assert_killed(grandchild, child, orphan, root)


def test_outer_rule_does_not_take_the_child_of_a_member_not_yet_found(node, mode):
    daemon = node.start(**mode, hang_timeout=0)
    outer = new_family(daemon)
    outer.set_environment(add_marker(daemon, outer))
    for _ in range(5):
        inner = new_family(daemon, outer)
        daemon.stop(signal.SIGKILL)
        parent = inner.fork()
        with daemon.start().server.paused():
            child = parent.fork()
        parent.do("sleep 20")
        assert daemon.stock.members(inner.pid) == pids(inner, parent, child)


def test_watcher_that_died_meanwhile(node, mode):
    daemon = node.start(**mode)
    watcher, killed = daemon.spawn(), daemon.spawn()
    root = new_family(daemon, watcher=watcher)
    daemon.call("Register", pid=killed.pid, watcher_pid=watcher.pid, kill_on_watcher_death=True)
    daemon.stop(signal.SIGKILL)
    watcher.kill()
    daemon.start()
    assert killed.wait() == KILLED
    wait_until(lambda: nesting(daemon) == {})
    assert_untouched(root)


def test_kill_under_way_is_finished(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    root.do("repeat 500 [ child [ sleep 100000 ] ]")
    daemon.stock.kill(root.pid)
    daemon.restart()
    root.wait_all()


def test_zombie_that_died_meanwhile_does_not_linger(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    daemon.stock.suspend(root.pid)
    daemon.stop(signal.SIGKILL)
    root.signal(signal.SIGKILL)
    wait_until(lambda: not root.alive)
    daemon.start().stock.kill(root.pid)
    assert daemon.stock.members(root.pid) == set()


def test_suspension_goes_on(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    member = root.fork()
    daemon.stock.suspend(root.pid)
    wait_until(lambda: root.stopped and member.stopped)
    daemon.stop(signal.SIGKILL)
    root.signal(signal.SIGCONT)
    child = root.fork()
    daemon.start()
    wait_until(lambda: child.stopped, "the newcomer to be stopped")
    daemon.stock.resume(root.pid)
    assert_untouched(child)


@pytest.mark.root
@pytest.mark.parametrize("options", [{"namespace": True}, {"events": "on"}], ids=str)
def test_saved_pid_that_is_now_a_strangers(node, options):
    daemon = node.start(**options)
    outsider, root, suspended = stranger(daemon), new_family(daemon), new_family(daemon)
    member = root.fork()
    daemon.stock.suspend(suspended.pid)
    assert daemon.stock.members(root.pid) == pids(root, member)
    daemon.stop(signal.SIGKILL)
    member.do("sleep 25")
    for job in (member, root, suspended):
        job.kill()
    next_owners = [outsider.fork(pid=job.pid) for job in (member, root, suspended)]
    daemon.start().stock.signal(root.pid, signal.SIGKILL)
    daemon.stock.kill(root.pid)
    assert daemon.stock.usage(root.pid).num_procs == 0
    assert daemon.stock.members(suspended.pid) == set()
    for next_owner in next_owners:
        assert_untouched(next_owner)


def test_idle_client_notices_nothing(daemon):
    root = new_family(daemon)
    pipe = os.stat(daemon.address).st_ino
    daemon.stop(signal.SIGKILL)
    assert ready([daemon.stock.watchdog])
    daemon.start()
    assert os.stat(daemon.address).st_ino == pipe
    assert daemon.stock.usage(root.pid).num_procs == 1


def test_client_that_slept_through_the_death_does_not_hang(daemon):
    root = new_family(daemon)
    # As if the old daemon had taken the request from the pipe and died.
    daemon.stock.open_reply()
    daemon.restart()
    with pytest.raises(CommunicationError):
        daemon.stock.receive()
    assert daemon.stock.usage(root.pid).num_procs == 1


def test_request_left_in_the_pipe_does_not_answer_the_next_one(daemon):
    root = daemon.spawn()
    daemon.server.stop()
    daemon.stock.send("register", ints(root.pid, 0, 15))
    daemon.stop(signal.SIGKILL)
    with pytest.raises(CommunicationError):
        daemon.stock.receive()
    # After a failed registration HTCondor keeps its descriptors and its serial.
    daemon.start()
    with refused(Status.UNREGISTER_ROOT):
        daemon.stock.unregister(daemon.master.pid)


def test_quit_ends_the_state(daemon):
    new_family(daemon)
    daemon.stock.quit()
    daemon.process.wait()
    assert not daemon.state_path.exists()


def test_state_can_be_turned_off(node):
    daemon = node.start(state=False, marks=False)
    new_family(daemon)
    assert not daemon.state_path.exists()
    assert nesting(daemon.restart()) == {}


def test_jobs_of_an_earlier_master_are_listed_as_orphaned(node):
    old = node.start()
    startd = new_family(old, watcher=old.master)
    job = new_family(old, startd, startd)
    finished = new_family(old)
    old.master.kill()
    old.process.wait()
    finished.kill()
    new = node.start(directory=old.directory)
    for _ in range(2):
        assert new.stock.members() == pids(new, new.master)
        assert new.stock.usage().num_procs == 2
        assert new.status()["orphaned_families"] >= 1
        new.restart()
    assert_untouched(job)
    family = new.call("Which", pid=job.pid)
    assert new.call("Get", **family)["family"]["orphaned"]
    for listed in new.call("List")["families"]:
        if listed.get("orphaned") and "parent_id" not in listed:
            new.call("Kill", id=listed["id"])
    assert_killed(job, startd)
    wait_until(lambda: new.status()["orphaned_families"] == 0)
