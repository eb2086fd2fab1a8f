"""The rules of Varlink itself, as our own client and as systemd's varlinkctl see them."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, SOURCE, need, wait_until
from harness.expect import assert_hung_up, refused

INTERFACE = (SOURCE / "procd/frontend/varlink/io.procd.Tracker.varlink").read_text()
PING = b'{"method":"io.procd.Tracker.Ping"}\0'


@pytest.fixture
def client(standalone):
    return standalone.connect()


def test_the_service_describes_itself(client):
    def describe(name):
        return client.call("org.varlink.service.GetInterfaceDescription", interface=name)

    info = client.call("org.varlink.service.GetInfo")
    assert set(info) == {"vendor", "product", "version", "url", "interfaces"}
    assert set(info["interfaces"]) == {"io.procd.Tracker", "org.varlink.service"}
    assert describe("io.procd.Tracker") == {"description": INTERFACE}
    assert "interface org.varlink.service" in describe("org.varlink.service")["description"]
    with refused("InterfaceNotFound", interface="org.example.None"):
        describe("org.example.None")


def test_unknown_names_are_refused_and_the_connection_lives_on(client):
    with refused("MethodNotFound"):
        client.call("Pin")
    with refused("InterfaceNotFound", interface="org.example"):
        client.call("org.example.Ping")
    with refused("ExpectedMore"):
        client.call("Watch")
    assert client.call("Ping") == {}


@pytest.mark.parametrize(
    "rest",
    [
        {},
        {"parameters": None},
        {"parameters": {"id": None}},
        {"more": False, "oneway": False, "upgrade": False},
        {"more": True},
    ],
    ids=json.dumps,
)
def test_these_are_all_a_plain_call(client, rest):
    call = json.dumps({"method": "io.procd.Tracker.List", **rest}, indent=1)
    client.socket.sendall(call.encode() + b"\0")
    assert client.receive() == {"parameters": {"families": []}}


def test_oneway_is_carried_out_and_never_answered(node, client):
    client.send("Register", {"pid": node.spawn().pid, "name": "quiet"}, oneway=True)
    client.send("Get", {"id": 999}, oneway=True)
    client.send("Nonsense", oneway=True)
    assert [f["name"] for f in client.call("List")["families"]] == ["quiet"]


def test_replies_keep_the_order_of_calls_around_a_slow_one(node, client):
    family = client.call("Register", pid=node.spawn().pid)["id"]
    # An account is looked up in a worker.
    client.send("TrackLogin", {"id": family, "login": "no-such-login"})
    client.send("Which", {"pid": os.getpid()})
    client.send("Ping")
    errors = [client.receive().get("error", "").rpartition(".")[2] for _ in range(3)]
    assert errors == ["NoSuchLogin", "NotTracked", ""]


def test_a_call_may_come_in_pieces_and_delays_nobody(standalone, client):
    other = standalone.connect()
    for byte in PING:
        assert other.call("Ping") == {}
        client.socket.send(bytes([byte]))
    assert client.result() == {}


def test_a_caller_that_has_finished_writing_gets_its_replies(client):
    client.socket.sendall(1000 * PING)
    client.socket.shutdown(socket.SHUT_WR)
    assert [client.result() for _ in range(1000)] == 1000 * [{}]
    assert_hung_up(client)


def test_callers_that_hang_up_early_leave_nothing_behind(node, standalone):
    family = standalone.call("Register", pid=node.spawn().pid)["id"]
    for _ in range(20):
        with standalone.connect() as client:
            client.send("TrackLogin", {"id": family, "login": "no-such-login"})
        with standalone.connect() as client:
            client.socket.sendall(100 * PING + PING[:10])
        standalone.connect().watch().close()
    wait_until(lambda: standalone.status()["connections"] == 1)


@pytest.mark.parametrize(
    "message",
    [
        b"",
        b"GET / HTTP/1.1\r\n\r\n",
        b"[]",
        b"{}",
        b'{"method":5}',
        b'{"method":"io.procd.Tracker.Ping"}x',
        b'{"method":"io.procd.Tracker.Ping","parameters":[]}',
        b'{"method":"io.procd.Tracker.Lookup","parameters":{"name":"\xff"}}',
        b'{"method":"io.procd.Tracker.Lookup","parameters":{"name":"a\\u0000b"}}',
        b'{"method":"io.procd.Tracker.Get","parameters":{"id":99999999999999999999}}',
    ],
)
def test_what_is_not_a_call_ends_the_connection_and_no_other(standalone, client, message):
    client.socket.sendall(PING + message + b"\0" + PING)
    assert client.result() == {}
    with refused("BadMessage"):
        client.result()
    assert_hung_up(client)
    assert standalone.status()["bad_requests"] == 1


@pytest.fixture
def varlinkctl():
    cache = Path(os.environ.get("PROCD_TEST_CACHE", "/var/cache/procd-tests"))
    path = cache / "varlinkctl/bin/varlinkctl"
    need(path.exists(), f"needs {path} (scripts/test fetches it)")
    return path


def run(*argv):
    return subprocess.run(argv, capture_output=True, text=True, timeout=DEADLINE)


def test_varlinkctl_introspects(varlinkctl, standalone):
    assert "io.procd.Tracker" in run(varlinkctl, "info", standalone.socket).stdout
    # To list the methods it has to parse the interface.
    listed = run(varlinkctl, "list-methods", standalone.socket)
    assert (listed.returncode, listed.stderr) == (0, "")
    ours = [name for name in listed.stdout.split() if name.startswith("io.procd.Tracker.")]
    assert len(ours) == INTERFACE.count("\nmethod ")


def test_varlinkctl_calls(varlinkctl, node, standalone):
    def call(method, **parameters):
        name = f"io.procd.Tracker.{method}"
        return run(varlinkctl, "call", standalone.socket, name, json.dumps(parameters))

    root = node.spawn()
    family = json.loads(call("Register", pid=root.pid, name="alpha").stdout)["id"]
    assert json.loads(call("List").stdout)["families"][0]["name"] == "alpha"
    assert call("Kill", id=family).returncode == 0
    assert root.wait() == -9
    assert "io.procd.Tracker.NoSuchFamily" in call("Get", id=family + 1).stderr


def test_varlinkctl_watches(varlinkctl, node, standalone):
    def kinds():
        records = output.read_text().split("\n")[:-1]
        return [json.loads(record.lstrip("\x1e"))["event"]["kind"] for record in records]

    output = node.make_directory() / "events"
    watcher = node.spawn()
    watcher.do("output 1", output)
    arguments = ["--more", "--json=short", standalone.socket, "io.procd.Tracker.Watch", "{}"]
    watcher.exec([varlinkctl, "call", *arguments], {})
    wait_until(lambda: "synced" in kinds())
    standalone.call("Kill", id=standalone.call("Register", pid=node.spawn().pid)["id"])
    wait_until(lambda: {"registered", "killed", "empty"} <= set(kinds()))
