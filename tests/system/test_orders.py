"""An order that was acknowledged is carried out, and one that was withdrawn is not."""

import contextlib
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import program, wait_until
from harness.base import ready
from harness.job import JOB, Job
from harness.procctl import register
from system.support import KILLED, NEVER, assert_killed, assert_untouched, new_family, total_cpu

ALICE, BOB = 61001, 61002
both_modes = pytest.mark.parametrize("events", ["on", "off"])


@contextlib.contextmanager
def out_of_descriptors(daemon):
    before = resource.prlimit(daemon.server.host_pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.server.host_pid, resource.RLIMIT_NOFILE, (0, before[1]))
    try:
        yield
    finally:
        resource.prlimit(daemon.server.host_pid, resource.RLIMIT_NOFILE, before)


@both_modes
@pytest.mark.parametrize("method", ["Continue", "Signal", "Suspend", "Kill"])
def test_order_given_while_out_of_descriptors(node, events, method):
    daemon = node.start(events=events, poll_interval=NEVER)
    client, root = daemon.connect(), new_family(daemon)
    jobs = [root.fork(), root]
    family = client.call("Lookup", root_pid=root.pid)
    if method == "Continue":
        client.call("Suspend", **family)
        wait_until(lambda: all(job.stopped for job in jobs))
    with out_of_descriptors(daemon):
        client.send(method, family | ({"signal": signal.SIGTERM} if method == "Signal" else {}))
        # The reply may come at once, or wait until the signal has been sent.
        ready([client.socket], timeout=0.5)
    client.result()
    is_done = {"Continue": lambda job: not job.stopped, "Suspend": lambda job: job.stopped}.get(
        method, lambda job: not job.alive
    )
    wait_until(lambda: all(map(is_done, jobs)), f"{method} to take effect")


@both_modes
def test_a_roots_signal_that_has_to_wait_outlasts_a_crash(node, events):
    daemon = node.start(events=events, poll_interval=NEVER)
    client, root = daemon.connect(), new_family(daemon)
    family = client.call("Lookup", root_pid=root.pid)
    server = daemon.server
    resource.prlimit(server.host_pid, resource.RLIMIT_NOFILE, (0, 0))
    client.call("Signal", **family, signal=signal.SIGTERM, root_only=True)
    assert root.alive
    server.signal(signal.SIGKILL)
    wait_until(lambda: not root.alive, "the signal to be sent")


@both_modes
@pytest.mark.parametrize("root_only", [False, True])
def test_a_signal_that_has_to_wait_outlasts_its_family(node, events, root_only):
    daemon = node.start(standalone=True, events=events)
    client, root = daemon.connect(), node.spawn()
    family = {"id": client.call("Register", pid=root.pid)["id"]}
    client.call("GetUsage", **family)
    with out_of_descriptors(daemon):
        client.call("Signal", **family, signal=signal.SIGTERM, root_only=root_only)
        client.call("Unregister", **family)
        assert root.alive
    wait_until(lambda: not root.alive, "the signal to be sent")
    wait_until(lambda: client.call("History")["families"], "the family to finish")


class TwoUsers:
    """Alice's family holds a process of Bob's, which she may not signal."""

    def __init__(self, node, events):
        self.daemon = node.start(standalone=True, events=events)
        self.alice, self.bob = self.daemon.connect(ALICE), self.daemon.connect(BOB)
        # Root's own order makes a family of a process that can still fork as anybody.
        self.hers = node.spawn()
        self.hers.do("uids", ALICE, 0, 0)
        self.her_family = {"id": self.daemon.call("Register", pid=self.hers.pid)["id"]}
        self.his = self.hers.fork(BOB)
        self.hers.do("user", ALICE)
        assert self.alice.call("GetUsage", **self.her_family)["usage"]["processes"] == 2

    def register_his(self):
        return {"id": self.bob.call("Register", pid=self.his.pid)["id"]}


@pytest.mark.root
@both_modes
def test_one_users_kill_does_not_use_up_anothers(node, events):
    users = TwoUsers(node, events)
    users.alice.call("Kill", **users.her_family)
    assert users.hers.wait() == KILLED
    assert_untouched(users.his)
    users.bob.call("Kill", **users.register_his())
    wait_until(lambda: not users.his.alive, "Bob's kill of his own process")


@pytest.mark.root
@both_modes
def test_one_users_suspension_neither_uses_up_nor_lifts_anothers(node, events):
    users = TwoUsers(node, events)
    users.alice.call("Suspend", **users.her_family)
    wait_until(lambda: users.hers.stopped)
    assert_untouched(users.his)
    his_family = users.register_his()
    users.bob.call("Suspend", **his_family)
    wait_until(lambda: users.his.stopped, "Bob's suspension of his own process")
    users.alice.call("Continue", **users.her_family)
    assert_untouched(users.hers)
    assert users.bob.call("Get", **his_family)["family"]["state"] == "suspended"
    assert users.his.stopped
    users.bob.call("Continue", **his_family)
    assert_untouched(users.his)


@pytest.mark.root
@both_modes
def test_one_users_kill_does_not_hide_anothers_suspension(node, events):
    users = TwoUsers(node, events)
    users.alice.call("Kill", **users.her_family)
    users.hers.wait()
    users.bob.call("Suspend", **users.register_his())
    wait_until(lambda: users.his.stopped, "Bob's suspension of his own process")


@pytest.fixture(params=["/var/tmp", "/dev/shm"], ids=["disk", "tmpfs"])
def state_directory(request):
    """On a disk a worker saves the state, and on a tmpfs the daemon itself."""
    path = Path(tempfile.mkdtemp(prefix="pd", dir=request.param))
    path.chmod(0o755)
    yield path
    shutil.rmtree(path)


def test_suspension_lifted_while_writes_fail_does_not_come_back(state_directory, node):
    daemon = node.start(directory=state_directory)
    root = new_family(daemon)
    daemon.stock.suspend(root.pid)
    wait_until(lambda: root.stopped)
    workers = [pid for pid, name in daemon.helpers().items() if name == "procd-worker"]
    for pid in (daemon.server.host_pid, *workers):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, 0))
    daemon.stock.resume(root.pid)
    assert_untouched(root)
    wait_until(lambda: daemon.feature("state")["state"] == "failing", "saving to fail")
    daemon.restart().stock.snapshot()
    assert "suspended" not in [family["state"] for family in daemon.call("List")["families"]]
    assert_untouched(root)


@both_modes
@pytest.mark.parametrize("is_member", [False, True])
def test_a_family_takes_in_those_of_its_descendants(node, events, is_member):
    daemon = node.start(standalone=True, events=events)
    first = register(daemon, "first") if is_member else node.spawn()
    outer = first.fork()
    inner, beside = register(daemon, "inner", outer.fork().fork()), register(daemon, "beside")
    inner.do("burn 100")
    register(daemon, "outer", outer)
    for _ in ("at once", "after a restart"):
        assert daemon.family(inner)["parent_id"] == outer.family_id
        usage = daemon.family(outer)["usage"]
        assert usage["processes"] == 3 and total_cpu(usage) >= 100_000
        daemon.restart()
    daemon.call("Kill", id=outer.family_id)
    assert_killed(inner)
    assert_untouched(beside)


@both_modes
def test_the_parent_of_a_killed_root_sees_it_die_and_not_stop(node, events):
    daemon = node.start(standalone=True, events=events)
    serve = [program(JOB), "serve", node.listener.getsockname()]
    for _ in range(10):
        # With job control, bash goes on when a command stops.
        with subprocess.Popen(
            ["bash", "-c", 'set -m; "$@"; exit $?', "bash", *serve],
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ) as shell:
            root = register(daemon, "job", Job(node))
            root.fork()
            daemon.call("Kill", id=root.family_id)
        assert shell.returncode == 128 + signal.SIGKILL
