"""The daemon as a service: its default socket, readiness, the watchdog and socket activation."""

import os
import signal
import socket
import subprocess

import pytest

from harness import DEADLINE, NOBODY, VarlinkClient, wait_until


@pytest.fixture
def manager(node):
    """The socket on which a service manager hears from its services."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(node.directory / "notify"))
        manager.settimeout(DEADLINE)
        yield manager


def hear(manager, line):
    while line not in manager.recv(4096).decode().split("\n"):
        pass


def launch(daemon, script, **options):
    """Start it through a shell, which knows the pid that the daemon will have."""
    argv = ["sh", "-c", f'{script} exec "$@"', "sh", *map(str, daemon.argv)]
    process = subprocess.Popen(argv, env=daemon.env, **options)
    daemon.node.cleanup.callback(process.wait, DEADLINE)
    daemon.node.cleanup.callback(process.terminate)
    return process


def test_it_answers_once_it_has_said_that_it_is_ready(node, manager):
    daemon = node.daemon(standalone=True, env={"NOTIFY_SOCKET": manager.getsockname()})
    process = launch(daemon, "")
    hear(manager, "READY=1")
    assert daemon.status()["pid"] == process.pid
    process.terminate()
    assert process.wait(DEADLINE) == 0
    assert not daemon.socket.exists()


def test_an_idle_daemon_feeds_the_watchdog(node, manager):
    env = {"NOTIFY_SOCKET": manager.getsockname(), "WATCHDOG_USEC": "200000"}
    daemon = node.daemon(standalone=True, env=env)
    launch(daemon, "WATCHDOG_PID=$$")
    for _ in range(4):
        hear(manager, "WATCHDOG=1")
    # A manager that stopped reading would hold the daemon up.
    manager.close()
    assert daemon.call("Ping") == {}


def test_socket_activation_loses_no_call_and_keeps_the_socket(node):
    daemon = node.daemon(standalone=True)
    listener = node.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(daemon.socket))
    listener.listen()
    inode = daemon.socket.stat().st_ino
    for _ in range(2):
        early = daemon.connect()
        early.send("GetStatus")
        script = "exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1"
        process = launch(daemon, script, stdin=listener)
        assert early.result()["status"]["pid"] == process.pid
        process.send_signal(signal.SIGUSR2)
        wait_until(lambda: daemon.call_again("GetStatus")["status"]["upgrades"] == 1)
        process.terminate()
        assert process.wait(DEADLINE) == 0
        assert daemon.socket.stat().st_ino == inode


def test_a_users_daemon_listens_in_the_runtime_directory(node):
    uid = NOBODY if os.geteuid() == 0 else os.geteuid()
    runtime = node.make_directory(uid, mode=0o700)
    daemon = node.daemon(standalone=True, uid=uid, env={"XDG_RUNTIME_DIR": runtime})
    daemon.argv, daemon.socket = daemon.argv[:1], runtime / "procd/procd.sock"
    daemon.start()
    assert daemon.status()["socket"] == str(daemon.socket)


def test_under_a_master_the_socket_is_open_when_the_pipes_are(node):
    daemon = node.start()
    with VarlinkClient(f"{daemon.address}.sock") as client:
        status = client.call("GetStatus")["status"]
    expected = {"mode": "htcondor", "master_pid": daemon.master.pid, "address": str(daemon.address)}
    assert expected.items() <= status.items()
    daemon.stock.quit()
    daemon.process.wait()
    wait_until(lambda: not daemon.socket.exists())
