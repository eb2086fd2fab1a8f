"""procctl when things happen between its calls. A relay to the real daemon picks the moment."""

import contextlib
import json
import select
import signal
import socket
import threading

from harness import wait_until
from harness.procctl import Procctl, finish, register


def relayed(node, daemon, edit):
    """A procctl whose calls and replies pass through edit, which returns what is to be sent on."""
    path = node.make_directory() / "relay.sock"
    listener = node.cleanup.enter_context(socket.socket(socket.AF_UNIX))
    listener.bind(str(path))
    listener.listen()

    def carry(client):
        with client, socket.socket(socket.AF_UNIX) as server, contextlib.suppress(OSError):
            server.connect(str(daemon.socket))
            rest = {client: b"", server: b""}
            while data := (source := select.select(rest, [], [])[0][0]).recv(65536):
                *messages, rest[source] = (rest[source] + data).split(b"\0")
                for message in filter(None, (edit(json.loads(text)) for text in messages)):
                    target = server if source is client else client
                    target.sendall(json.dumps(message).encode() + b"\0")

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=carry, args=listener.accept()[:1], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    node.cleanup.callback(listener.shutdown, socket.SHUT_RDWR)
    return Procctl(node, PROCD_SOCKET=str(path))


def calls(message, method):
    return message.get("method") == f"io.procd.Tracker.{method}"


def test_tree_leaves_out_a_family_that_finishes_meanwhile(node, standalone):
    leaving = register(standalone, "leaving")
    leaving.fork()
    register(standalone, "staying")

    def edit(message):
        if calls(message, "List"):
            standalone.call("Unregister", id=leaving.family_id)
        return message

    (family,) = relayed(node, standalone, edit).json("tree")
    assert (family["name"], len(family["members"])) == ("staying", 1)


def test_watch_ends_if_the_familys_end_is_among_the_lost_events(node, standalone):
    def edit(message):
        if message.get("parameters", {}).get("event", {}).get("kind") == "finished":
            message["parameters"]["event"] = {"kind": "lost", "time_usec": 1, "count": 1}
        return message

    root = register(standalone, "build")
    watch = relayed(node, standalone, edit).start("watch", "build")
    while "synced" not in (line := watch.stdout.readline()):
        assert line
    standalone.call("Unregister", id=root.family_id)
    assert "missed 1 event" in finish(watch, 0)[0]


def test_a_signal_ends_a_run_whose_registration_is_not_answered(node, standalone):
    held = []

    def edit(message):
        return held.append(message) if calls(message, "Register") else message

    procctl = relayed(node, standalone, edit)
    run = procctl.start("run", "--", "touch", "ran")
    wait_until(lambda: held)
    run.terminate()
    finish(run, 128 + signal.SIGTERM)
    assert not (procctl.directory / "ran").exists()
