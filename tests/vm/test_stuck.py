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

# The promise is a second on a real machine. This one is emulated, and shares its cores.
PATIENCE = 5
MOST_HELPERS = 24
PSS = {"_condor_USE_PSS": "TRUE"}


@pytest.fixture
def server(node):
    return DeadServer(node)


@contextlib.contextmanager
def promptly(what):
    began = time.monotonic()
    yield
    took = time.monotonic() - began
    print(f"{took:.3f} s: {what}")
    assert took < PATIENCE, what


def run_a_job(daemon):
    """All that a starter asks, with the rules that make the daemon look at strangers."""
    stock, root = daemon.stock, daemon.spawn()
    with promptly("register"):
        stock.register(root.pid, daemon.master.pid)
    with promptly("rules"):
        env = add_marker(daemon, root)
        stock.allocate_gid(root.pid)
    marked = stranger(daemon)
    marked.set_environment(env)
    with promptly("snapshot"):
        stock.snapshot()
    for request in (stock.usage, stock.dump):
        with promptly(f"{request.__name__} of all"):
            request(0)
    for request in (stock.suspend, stock.resume, stock.kill, stock.usage, stock.unregister):
        with promptly(request.__name__):
            request(root.pid)
    assert_killed(marked, root)
    for method in ("List", "ListProcesses", "GetStatus"):
        with promptly(method):
            daemon.call(method)


def described(daemon, job):
    (found,) = (p for p in daemon.call("ListProcesses")["processes"] if p["pid"] == job.pid)
    return found


@pytest.mark.parametrize("scene", SCENES)
def test_the_scene_does_hang_condor_procd(node, server, scene):
    daemon = node.start(executable=condor_directory("trixie") / "sbin/condor_procd")
    server.hang(node.spawn(), scene)
    daemon.stock.send("snapshot")
    wait_until(lambda: waits_for_lock(daemon.pid))
    assert not ready([daemon.stock.reply], timeout=0.5)
    server.release()
    daemon.stock.receive()


@pytest.mark.parametrize("events", ["on", "off"])
def test_stuck_processes_on_the_node(node, server, events):
    for scene in SCENES:
        server.hang(node.spawn(), scene)
    daemon = node.daemon(*gid_pool(9), events=events, env=PSS)
    with promptly("start"):
        daemon.start()
    # These are younger than a rule, which might claim them.
    add_marker(daemon, new_family(daemon))
    for scene in SCENES:
        server.hang(node.spawn(), scene)
    run_a_job(daemon)
    with promptly("quit"):
        daemon.stock.quit()
        assert daemon.process.wait() == 0


@pytest.mark.parametrize("events", ["on", "off"])
@pytest.mark.parametrize("scene", SCENES)
def test_stuck_process_in_a_family(node, server, scene, events):
    daemon = node.start(*gid_pool(9), events=events, env=PSS)
    root = new_family(daemon)
    victim = server.hang(root.fork(), scene, add_marker(daemon, root))
    members = 2 + len(children_of(victim.pid))
    for _ in range(2):
        with promptly("usage"):
            assert daemon.stock.usage(root.pid).num_procs == members
        with promptly("dump"):
            assert len(daemon.stock.dump(root.pid)[0].processes) == members
    wait_until(lambda: described(daemon, victim).get("stuck_usec"), "the stuck mark")
    assert daemon.family(root)["stuck_processes"] >= 1
    run_a_job(daemon)

    with promptly("restart"):
        assert daemon.restart().stock.usage(root.pid).num_procs == members
    wait_until(lambda: described(daemon, victim).get("stuck_usec"), "the stuck mark again")
    server.release()
    wait_until(lambda: "stuck_usec" not in described(daemon, victim), "the mark to go")
    assert daemon.status()["stuck_processes"] == 0
    daemon.stock.kill(root.pid)
    assert_killed(victim)


@pytest.mark.parametrize("events", ["on", "off"])
def test_stuck_root_can_be_registered_and_killed_after_a_restart(node, server, events):
    daemon = node.start(events=events)
    victim = server.hang(daemon.spawn(), "exec")
    with promptly("register"):
        daemon.stock.register(victim.pid)
    with promptly("restart and kill"):
        daemon.restart().stock.kill(victim.pid)
    server.release()
    assert victim.wait() == KILLED


def test_helpers_are_bounded_and_end_with_the_master(node, server):
    daemon = node.start(*gid_pool(9), events="off", env=PSS)
    root = new_family(daemon)
    for _ in range(14):
        server.hang(root.fork(), "exec")
    for _ in range(3):
        with promptly("dump"):
            assert len(daemon.stock.dump(root.pid)[0].processes) == 29
        assert len(daemon.helpers()) <= MOST_HELPERS
    run_a_job(daemon)
    wait_until(lambda: daemon.status()["stuck_processes"] >= 14, "each to be marked")
    helpers = daemon.helpers()
    assert len(helpers) <= MOST_HELPERS
    with promptly("end"):
        daemon.master.kill()
        daemon.process.wait()
        wait_until(lambda: not helpers.keys() & children_of(node.keeper.pid).keys())


def test_process_that_outlives_a_kill_lingers_and_delays_nobody(node, server):
    daemon = node.start(*gid_pool(9), events="on")
    root = new_family(daemon)
    victim = server.hang(root.fork(), "mmap")
    family = daemon.family(root)["id"]
    watch = daemon.connect().watch(id=family)
    with promptly("kill"):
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
