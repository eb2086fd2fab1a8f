"""What needs a machine of its own: the library's fixed places, and a rule for a whole account."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, NOBODY, as_user, program, wait_until
from harness.expect import refused


def runs_a_job(node):
    """With nothing in its environment to say where the daemon is."""
    argv = [program("examples/starter"), "-s", "1", "-t", str(DEADLINE * 1000), "true"]
    return subprocess.run(argv, env=node.env, timeout=2 * DEADLINE).returncode == 0


def new_directory(node, name):
    path = Path(name)
    path.mkdir(parents=True)
    node.cleanup.callback(shutil.rmtree, path)
    return path


@pytest.mark.parametrize("name", ["/run/condor", "/var/lock/condor"])
def test_it_finds_htcondors_daemon(node, name):
    address = new_directory(node, name) / "procd_pipe"
    daemon = node.daemon(cgroups=False)
    daemon.argv[2], daemon.socket = address, f"{address}.sock"
    daemon.start()
    assert runs_a_job(node)
    daemon.stop()


@pytest.mark.parametrize(
    "place", ["/var/lock/condor/procd_pipe.sock", "/run/stranger/procd/procd.sock"]
)
def test_it_passes_over_a_strangers_socket_and_finds_roots_daemon(node, place):
    node.env["XDG_RUNTIME_DIR"] = "/run/stranger"
    directory = new_directory(node, Path(place).parent)
    os.chown(directory, NOBODY, -1)
    with as_user(NOBODY):
        listener = node.cleanup.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(place)
        listener.listen()
    daemon = node.daemon(standalone=True, cgroups=False)
    daemon.argv, daemon.socket = daemon.argv[:1], "/run/procd/procd.sock"
    daemon.start()
    node.cleanup.callback(shutil.rmtree, "/run/procd")
    assert runs_a_job(node)
    daemon.stop()


def test_a_login_rule_claims_a_stranger_and_is_not_for_another_user(node):
    daemon = node.start(standalone=True, cgroups=False, events="off", poll_interval=0.1)
    other = daemon.connect(NOBODY - 1)
    theirs = other.call("Register", pid=node.spawn(NOBODY - 1).pid)["id"]
    with refused("NotPermitted"):
        # A look-up that waits for the guest's slow files is answered early, with a success.
        wait_until(lambda: other.call("TrackLogin", id=theirs, login="nobody"), "a refusal")

    family = daemon.call("Register", pid=node.spawn().pid)["id"]
    daemon.call("TrackLogin", id=family, login="nobody")
    stranger = node.spawn(NOBODY)
    wait_until(
        lambda: stranger.pid in [p["pid"] for p in daemon.call("ListProcesses")["processes"]]
    )
    assert daemon.call("Which", pid=stranger.pid) == {"id": family}
