"""A pid from a caller in another pid namespace is never taken for one of the daemon's."""

import signal
import subprocess

import pytest

from harness import DEADLINE, NOBODY, VarlinkClient, VarlinkError
from harness.procctl import Procctl, register
from system.support import assert_untouched

pytestmark = pytest.mark.root


def assert_pids_are_refused(client, pid, cause="different pid namespace"):
    for method, parameters in [
        ("Register", {"pid": pid, "watcher_pid": pid}),
        ("Which", {"pid": pid}),
        ("Lookup", {"root_pid": pid}),
    ]:
        with pytest.raises(VarlinkError, match=f"NotPermitted.*{cause}"):
            client.call(method, **parameters)


def test_run_in_a_pid_namespace_runs_the_command_and_touches_nobody_else(node):
    # The daemon gets a namespace too, so that every low pid in it is a process of this test.
    daemon = node.start(standalone=True, namespace=True)
    bystanders = [daemon.spawn() for _ in range(3)]
    procctl = Procctl(node, daemon)
    script = f"""
        echo {bystanders[0].pid - 1} >/proc/sys/kernel/ns_last_pid
        procctl run -- echo ran
    """
    enter = ["nsenter", "--target", str(daemon.init.host_pid), "--pid"]
    unshare = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    result = subprocess.run(
        [*enter, *unshare, "sh", "-c", script],
        env=procctl.env,
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )
    for bystander in bystanders:
        assert_untouched(bystander)
    assert (result.returncode, result.stdout) == (0, "ran\n"), result.stderr
    assert "pid namespace" in result.stderr
    assert daemon.call("List")["families"] == daemon.call("History")["families"] == []


@pytest.mark.parametrize("uid", [None, NOBODY], ids=["root", "unprivileged"])
def test_caller_in_a_namespace_below_may_use_ids_and_names_but_no_pids(node, uid):
    daemon = node.start(standalone=True, uid=uid)
    root = register(daemon, "job")
    client = daemon.connect()
    assert client.call("Which", pid=root.pid) == {"id": root.family_id}
    # As when a child in a new namespace has inherited the connection.
    client.sender = node.keeper.fork_namespace().host_pid
    assert_pids_are_refused(client, root.pid)
    assert client.call("Lookup", name="job") == {"id": root.family_id}
    client.call("Kill", id=root.family_id)
    root.wait()


def test_caller_that_the_daemon_cannot_see_may_pass_no_pids(node):
    daemon = node.start(standalone=True, namespace=True)
    with VarlinkClient(daemon.socket) as outside:
        assert_pids_are_refused(outside, daemon.spawn().pid)


def test_pid_from_a_caller_that_has_exited_is_refused(node, unguarded):
    inside, bystander = node.keeper.fork_namespace(), unguarded.spawn()
    client = unguarded.connect()
    client.sender = inside.host_pid
    with unguarded.server.paused():
        client.send("Register", {"pid": bystander.pid})
        inside.signal(signal.SIGKILL)
        inside.parent.do("reap", inside.host_pid)
    with pytest.raises(VarlinkError, match="NotPermitted.*has exited"):
        client.result()
