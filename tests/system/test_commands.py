"""Each command of the stock protocol, and each status."""

import signal
from pathlib import Path

import pytest

from harness import Status, wait_until
from harness.stock import ints
from system.support import (
    ABSENT_PID,
    GID,
    KILLED,
    NEVER,
    assert_killed,
    assert_untouched,
    gid_pool,
    nesting,
    new_family,
    pids,
    refused,
    stranger,
)


def test_register_checks_in_stock_order(node, mode):
    daemon = node.start(**mode)
    root, outsider = new_family(daemon), stranger(daemon)
    for arguments, status in [
        ((0, -1, -2), Status.BAD_ROOT_PID),
        ((-1, 0, 15), Status.BAD_ROOT_PID),
        ((ABSENT_PID, -1, -2), Status.BAD_WATCHER_PID),
        ((ABSENT_PID, 0, -2), Status.BAD_SNAPSHOT_INTERVAL),
        ((ABSENT_PID, 0, 15), Status.PROCESS_NOT_FAMILY),
        ((1, 0, 15), Status.PROCESS_NOT_FAMILY),
        ((outsider.pid, 0, 15), Status.PROCESS_NOT_FAMILY),
        ((root.pid, 0, 15), Status.ALREADY_REGISTERED),
        ((daemon.master.pid, 0, 15), Status.ALREADY_REGISTERED),
    ]:
        with refused(status):
            daemon.stock.register(*arguments)
    assert nesting(daemon) == {root.pid: daemon.master.pid}


def test_thread_is_no_root(daemon):
    job = daemon.spawn()
    job.do("thread [ sleep 100000 ]")
    (thread,) = {int(path.name) for path in Path(f"/proc/{job.pid}/task").iterdir()} - {job.pid}
    with refused(Status.PROCESS_NOT_FAMILY):
        daemon.stock.register(thread)


def test_root_that_has_already_exited_can_be_registered(node, mode):
    daemon = node.start(**mode)
    root = daemon.spawn()
    root.start("exit 0")
    wait_until(lambda: not root.alive)
    daemon.stock.register(root.pid, daemon.master.pid)
    assert daemon.stock.usage(root.pid).num_procs == 0
    daemon.stock.unregister(root.pid)


def test_unknown_family(node):
    daemon = node.start(*gid_pool(1))
    stock, member = daemon.stock, new_family(daemon).fork()
    for family in (member.pid, ABSENT_PID, -1):
        for command, *arguments in [
            (stock.track_environment, ["_CONDOR_ANCESTOR_1=2"]),
            (stock.track_login, "no-such-account"),
            (stock.track_cgroup, "htcondor/slot1"),
            (stock.signal, 0),
            *[(c,) for c in (stock.allocate_gid, stock.suspend, stock.resume)],
            *[(c,) for c in (stock.usage, stock.unregister, stock.dump)],
        ]:
            with refused(Status.FAMILY_NOT_FOUND):
                command(family, *arguments)
    with refused(Status.FAMILY_NOT_FOUND):
        stock.kill(member.pid)
    assert_untouched(member)


def test_root_family_cannot_be_unregistered(daemon):
    with refused(Status.UNREGISTER_ROOT):
        daemon.stock.unregister(daemon.master.pid)
    with refused(Status.FAMILY_NOT_FOUND):
        daemon.stock.unregister(0)


def test_only_the_root_moves_into_a_new_family(node, mode):
    daemon = node.start(**mode)
    root = daemon.spawn()
    earlier = root.fork()
    daemon.stock.register(root.pid)
    later = root.fork()
    assert daemon.stock.members(root.pid) == pids(root, later)
    assert earlier.pid in daemon.stock.members()


def test_dump_is_depth_first_and_exact(node, mode):
    daemon = node.start(**mode)
    startd = new_family(daemon, watcher=daemon.master)
    starters = [new_family(daemon, startd, startd) for _ in range(2)]
    jobs = {starter.pid: new_family(daemon, starter, starter) for starter in starters}
    top, *rest = daemon.stock.dump(startd.pid)
    assert top[:3] == (daemon.master.pid, startd.pid, daemon.master.pid)
    assert {family.root for family in rest[::2]} == set(jobs)
    for starter, family in zip(rest[::2], rest[1::2], strict=True):
        job = jobs[starter.root]
        started = int(Path(f"/proc/{job.host_pid}/stat").read_text().split()[21])
        assert family == (
            starter.root,
            job.pid,
            starter.root,
            [(job.pid, starter.root, started, 0, 0)],
        )
    assert daemon.stock.usage(startd.pid).num_procs == 5


def test_signal_goes_to_the_root_alone(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    child = root.fork()
    daemon.stock.signal(root.pid, 9999)
    daemon.stock.signal(root.pid, signal.SIGUSR1)
    assert root.wait() == -signal.SIGUSR1
    daemon.stock.signal(root.pid, signal.SIGKILL)
    assert_untouched(child)


def test_suspend_and_continue_cover_subfamilies_and_do_not_nest(node, mode):
    daemon = node.start(**mode)
    root, neighbour = new_family(daemon), new_family(daemon)
    inner = new_family(daemon, root)
    jobs = [inner.fork(), inner, root.fork(), root]
    daemon.stock.suspend(root.pid)
    daemon.stock.suspend(root.pid)
    wait_until(lambda: all(job.stopped for job in jobs))
    assert daemon.family(root)["state"] == "suspended"
    assert_untouched(neighbour)
    daemon.stock.resume(root.pid)
    for job in jobs:
        assert_untouched(job)
    assert_untouched(root.fork())
    assert daemon.family(root)["state"] == "running"

    daemon.stock.suspend(root.pid)
    daemon.stock.kill(root.pid)
    assert root.wait() == KILLED
    assert_killed(*jobs)
    assert_untouched(neighbour)


def test_continuing_the_outer_family_continues_a_suspended_inner_one(daemon):
    outer = new_family(daemon)
    inner = new_family(daemon, outer)
    daemon.stock.suspend(inner.pid)
    wait_until(lambda: inner.stopped)
    daemon.stock.resume(outer.pid)
    child = inner.fork()
    daemon.stock.snapshot()
    assert_untouched(child)


def test_kill_leaves_the_family_registered_and_empty(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    children = [root.fork() for _ in range(5)]
    daemon.stock.kill(root.pid)
    wait_until(lambda: not any(job.alive for job in (root, *children)))
    # The root is a zombie still.
    daemon.stock.snapshot()
    assert daemon.stock.usage(root.pid).num_procs == 0
    assert daemon.stock.dump(root.pid)[0].processes == []
    daemon.stock.kill(root.pid)
    daemon.stock.unregister(root.pid)
    assert nesting(daemon) == {}


def test_root_family_can_be_suspended_without_stopping_the_daemon(node, mode):
    daemon = node.start(**mode)
    job = daemon.spawn()
    daemon.stock.suspend(0)
    wait_until(lambda: job.stopped and daemon.master.stopped)
    assert daemon.stock.members() >= pids(job, daemon.master)
    daemon.stock.resume(0)
    assert_untouched(daemon.master)


def test_daemon_cannot_be_made_to_kill_itself(daemon):
    with refused(Status.PROCESS_NOT_FAMILY):
        daemon.stock.register(daemon.pid)
    for pid in daemon.helpers():
        with refused(Status.PROCESS_NOT_FAMILY):
            daemon.stock.register(pid)


def test_unregister_hands_everything_to_the_parent(node, mode):
    daemon = node.start(**mode)
    outer = new_family(daemon)
    middle = new_family(daemon, outer)
    member, inner = middle.fork(), new_family(daemon, middle)
    daemon.stock.unregister(middle.pid)
    assert nesting(daemon) == {outer.pid: daemon.master.pid, inner.pid: outer.pid}
    assert daemon.stock.members(outer.pid) == pids(outer, middle, member)
    assert_untouched(member)
    daemon.stock.register(middle.pid)
    daemon.stock.kill(outer.pid)
    assert_killed(inner, member, middle, outer)


def test_watchers_death_unregisters_at_once_and_kills_nothing(node, mode):
    daemon = node.start("-S", -1, **mode, poll_interval=NEVER)
    watcher, root = stranger(daemon), daemon.spawn()
    daemon.stock.register(root.pid, watcher.pid, -1)
    watch = daemon.connect().watch()
    watcher.kill()
    # With neither events nor pidfds, a death is seen at the next look.
    if "ok" not in (daemon.feature("events")["state"], daemon.feature("pidfd")["state"]):
        daemon.stock.snapshot()
    assert watch.event("watcher_died")["pid"] == watcher.pid
    assert nesting(daemon) == {}
    assert_untouched(root)


def test_absent_watcher_counts_as_dead(daemon):
    daemon.stock.register(daemon.spawn().pid, ABSENT_PID)
    wait_until(lambda: nesting(daemon) == {})


def test_bad_rules(daemon):
    root = new_family(daemon)
    for size in (0, 100, 2371):
        with refused(Status.BAD_ENVIRONMENT_INFO):
            daemon.stock.request("environment", ints(root.pid, size) + bytes(size))
    for size in (0, -1):
        with refused(Status.BAD_LOGIN_INFO):
            daemon.stock.request("login", ints(root.pid, size))
    for name in ("/", "../up", "a/../../up"):
        with refused(Status.NO_CGROUP_ID_AVAILABLE):
            daemon.stock.track_cgroup(root.pid, name)
    assert daemon.stock.members(root.pid) == {root.pid}


def test_gid_commands_need_a_pool(daemon):
    with refused(Status.NO_GROUP_ID_AVAILABLE):
        daemon.stock.allocate_gid(ABSENT_PID)
    with refused(Status.NO_GROUP_ID_AVAILABLE):
        daemon.stock.associate_gid(ABSENT_PID, GID)


def test_pool_gives_the_lowest_free_gid_and_takes_all_back(node):
    daemon = node.start(*gid_pool(3))
    first, second, third = (new_family(daemon) for _ in range(3))
    allocate = daemon.stock.allocate_gid
    assert [allocate(job.pid) for job in (first, second, first)] == [GID, GID + 1, GID + 2]
    with refused(Status.NO_GROUP_ID_AVAILABLE):
        allocate(third.pid)
    daemon.stock.unregister(first.pid)
    assert [allocate(third.pid), allocate(third.pid)] == [GID, GID + 2]


@pytest.mark.parametrize("options", [["-E"], []], ids=["with-E", "without-E"])
def test_chosen_gid_is_the_one_used(node, options):
    daemon = node.start(*options, *gid_pool(3))
    first, second = new_family(daemon), new_family(daemon)
    daemon.stock.associate_gid(first.pid, GID + 1)
    assert daemon.family(first)["tracking_gid"] == GID + 1
    for gid in (GID + 1, GID - 1, GID + 3, 0):
        with refused(Status.NO_GROUP_ID_AVAILABLE):
            daemon.stock.associate_gid(second.pid, gid)


def test_no_gid_is_allocated_where_clients_choose(node):
    daemon = node.start("-E", *gid_pool(3))
    with refused(Status.NO_GROUP_ID_AVAILABLE):
        daemon.stock.allocate_gid(new_family(daemon).pid)
