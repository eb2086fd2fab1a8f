"""The hangs that stop the stock daemon for good."""

import contextlib
import signal
import time

import pytest

from harness import children_of, condor_directory, wait_until
from harness.base import ready
from system.support import (
    KILLED,
    add_marker,
    assert_killed,
    gid_pool,
    nesting,
    new_family,
    stranger,
)
from vm.stuck import SCENES, DeadServer, waits_for_lock

MOST_HELPERS = 24
PSS = {"_condor_USE_PSS": "TRUE"}


@pytest.fixture
def server(node):
    return DeadServer(node)


@contextlib.contextmanager
def timed(what):
    """The hang never ends, so any answer shows that the daemon does not wait for it.

    An emulated machine that shares its cores is no place to demand a time; -rP prints them.
    """
    began = time.monotonic()
    yield
    print(f"{time.monotonic() - began:.3f} s: {what}")


def run_a_job(daemon):
    """All that a starter asks, with the rules that make the daemon look at strangers."""
    stock, root = daemon.stock, daemon.spawn()
    with timed("register"):
        stock.register(root.pid, daemon.master.pid)
    with timed("rules"):
        env = add_marker(daemon, root)
        stock.allocate_gid(root.pid)
    marked = stranger(daemon)
    marked.set_environment(env)
    with timed("snapshot"):
        stock.snapshot()
    for request in (stock.usage, stock.dump):
        with timed(f"{request.__name__} of all"):
            request(0)
    for request in (stock.suspend, stock.resume, stock.kill, stock.usage, stock.unregister):
        with timed(request.__name__):
            request(root.pid)
    assert_killed(marked, root)
    for method in ("List", "ListProcesses", "GetStatus"):
        with timed(method):
            daemon.call(method)


def described(daemon, job):
    (found,) = (p for p in daemon.call("ListProcesses")["processes"] if p["pid"] == job.pid)
    return found


@pytest.mark.parametrize("scene", SCENES)
def test_the_scene_does_hang_condor_procd(node, server, scene):
    daemon = node.start(executable=condor_directory("trixie") / "sbin/condor_procd")
    server.hang(scene, node.spawn())
    daemon.stock.send("snapshot")
    wait_until(lambda: waits_for_lock(daemon.pid))
    assert not ready([daemon.stock.reply], timeout=0.5)
    server.release()
    daemon.stock.receive()


@pytest.mark.parametrize("events", ["on", "off"])
def test_stuck_processes_on_the_node(node, server, events):
    for scene in SCENES:
        server.hang(scene, node.spawn())
    daemon = node.daemon(*gid_pool(9), events=events, env=PSS)
    with timed("start"):
        daemon.start()
    # These are younger than a rule, which might claim them.
    add_marker(daemon, new_family(daemon))
    for scene in SCENES:
        server.hang(scene, node.spawn())
    run_a_job(daemon)
    with timed("quit"):
        daemon.stock.quit()
        assert daemon.process.wait() == 0


@pytest.mark.parametrize("events", ["on", "off"])
@pytest.mark.parametrize("scene", SCENES)
def test_stuck_process_in_a_family(node, server, scene, events):
    daemon = node.start(*gid_pool(9), events=events, env=PSS)
    root = new_family(daemon)
    victim = root.fork()
    server.hang(scene, victim, env=add_marker(daemon, root))
    members = 2 + len(children_of(victim.pid))
    for _ in range(2):
        with timed("usage"):
            assert daemon.stock.usage(root.pid).num_procs == members
        with timed("dump"):
            assert len(daemon.stock.dump(root.pid)[0].processes) == members
    wait_until(lambda: described(daemon, victim).get("stuck_usec"), "the stuck mark")
    assert daemon.family(root)["stuck_processes"] >= 1
    run_a_job(daemon)

    with timed("restart"):
        daemon.restart()
    with timed("first usage"):
        assert daemon.stock.usage(root.pid).num_procs == members
    wait_until(lambda: described(daemon, victim).get("stuck_usec"), "the stuck mark again")
    server.release()
    wait_until(lambda: "stuck_usec" not in described(daemon, victim), "the mark to go")
    assert daemon.status()["stuck_processes"] == 0
    daemon.stock.kill(root.pid)
    assert_killed(victim)


@pytest.mark.parametrize("events", ["on", "off"])
def test_stuck_root_can_be_registered_and_killed_after_a_restart(node, server, events):
    daemon = node.start(events=events)
    victim = daemon.spawn()
    server.hang("exec", victim)
    with timed("register"):
        daemon.stock.register(victim.pid)
    with timed("restart and kill"):
        daemon.restart().stock.kill(victim.pid)
    server.release()
    assert victim.wait() == KILLED


def test_helpers_are_bounded_and_end_with_the_master(node, server):
    daemon = node.start(*gid_pool(9), events="off", env=PSS)
    root = new_family(daemon)
    server.hang("exec", *(root.fork() for _ in range(14)))
    for _ in range(3):
        with timed("dump"):
            assert len(daemon.stock.dump(root.pid)[0].processes) == 29
        assert len(daemon.helpers()) <= MOST_HELPERS
    run_a_job(daemon)
    wait_until(lambda: daemon.status()["stuck_processes"] >= 14, "each to be marked")
    helpers = daemon.helpers()
    assert len(helpers) <= MOST_HELPERS
    with timed("end"):
        daemon.master.kill()
        daemon.process.wait()
        wait_until(lambda: not helpers.keys() & children_of(node.keeper.pid).keys())


def test_process_that_outlives_a_kill_lingers_and_delays_nobody(node, server):
    daemon = node.start(*gid_pool(9), events="on")
    root = new_family(daemon)
    victim = root.fork()
    server.hang("mmap", victim)
    family = daemon.family(root)["id"]
    watch = daemon.connect().watch(id=family)
    with timed("kill"):
        daemon.stock.kill(root.pid)
    root.wait()
    assert daemon.stock.members(root.pid) == {victim.pid}
    daemon.stock.unregister(root.pid)
    assert root.pid not in nesting(daemon)
    run_a_job(daemon)
    assert watch.event("lingering")["family"]["state"] == "lingering"
    assert described(daemon, victim)["lingering_usec"] > 0

    daemon.restart(signal.SIGKILL)
    wait_until(lambda: daemon.status()["lingering_families"] == 1)
    server.release()
    wait_until(lambda: family in [f["id"] for f in daemon.call("History")["families"]])
    assert not victim.alive
    assert daemon.status()["lingering_families"] == 0
