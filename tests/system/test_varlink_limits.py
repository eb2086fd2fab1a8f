"""Each stated limit: what lies at it works, and what lies beyond is refused by name."""

import contextlib
import json
import resource

import pytest

from harness import MIB, NOBODY, VarlinkError, need, proc_status, wait_until
from harness.base import ready
from harness.expect import assert_hung_up, refused

CALL_BYTES = 65536


def exceeded(limit, maximum):
    return refused("LimitExceeded", limit=limit, maximum=maximum)


def need_descriptors(count):
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    need(hard >= count, f"needs a hard limit of {count} descriptors")
    return hard


def test_message_bytes(standalone):
    client = standalone.connect()
    ping = b'{"method":"io.procd.Tracker.Ping"}'
    client.socket.sendall(ping.ljust(CALL_BYTES - 1) + b"\0")
    assert client.result() == {}
    # The refusal does not wait for the end of the message.
    with contextlib.suppress(BrokenPipeError):
        client.socket.sendall(ping.ljust(CALL_BYTES + 1))
    with exceeded("message_bytes", CALL_BYTES):
        client.result()
    assert_hung_up(client)


@pytest.mark.parametrize("depth", [17, 30000])
def test_nesting(standalone, depth):
    def send(levels):
        value = (levels - 2) * "[" + (levels - 2) * "]"
        call = f'{{"method":"io.procd.Tracker.Get","parameters":{{"id":{value}}}}}\0'
        client.socket.sendall(call.encode())

    client = standalone.connect()
    with refused("NoSuchFamily"):
        client.call("Lookup", name='\\"' + 100 * "[")
    send(16)
    with refused("InvalidParameter"):
        client.result()
    send(depth)
    with exceeded("nesting", 16):
        client.result()
    assert_hung_up(client)


def test_names_and_labels(node, standalone):
    client, root = standalone.connect(), node.spawn()
    for limit, maximum, parameters in [
        ("name_bytes", 255, {"name": 128 * "é"}),
        ("labels", 16, {"labels": {str(n): "" for n in range(17)}}),
        ("label_bytes", 255, {"labels": {"key": 256 * "x"}}),
        ("label_bytes", 255, {"labels": {256 * "x": "value"}}),
    ]:
        with exceeded(limit, maximum):
            client.call("Register", pid=root.pid, **parameters)
    largest = {"name": 255 * "x", "labels": {f"{n:0255}": 255 * "x" for n in range(16)}}
    client.call("Register", pid=root.pid, **largest)
    assert largest.items() <= standalone.family(root).items()


def test_markers_and_rules(node, standalone):
    def track(markers):
        client.call("TrackEnvironment", id=family, markers=markers)

    client = standalone.connect()
    family = client.call("Register", pid=node.spawn().pid)["id"]
    with exceeded("markers", 32):
        track([f"M{n}=1" for n in range(33)])
    with exceeded("marker_bytes", 255):
        track(["M=".ljust(256, "x")])
    for rule in range(16):
        track([f"M{n}={rule}".ljust(255, "x") for n in range(32)])
    with exceeded("rules", 16):
        track(["M=last"])


def test_family_depth(node, standalone):
    client, job = standalone.connect(), node.spawn()
    for _ in range(64):
        client.call("Register", pid=job.pid)
        job = job.fork()
    with exceeded("family_depth", 64):
        client.call("Register", pid=job.pid)


def test_families(node):
    daemon = node.start(standalone=True, state=False, log_level="error")
    client, parent, watcher = daemon.connect(), node.spawn(), node.spawn()
    client.call("Register", pid=parent.pid)
    # A family with a watcher outlives its processes, so few have to exist at a time.
    for _ in range((16384 - 1) // 127):
        batch = [parent.do("child [ sleep 20000 ]") for _ in range(127)]
        for pid in batch:
            client.send("Register", {"pid": pid, "watcher_pid": watcher.pid})
        for family in [client.result()["id"] for _ in batch]:
            client.send("Kill", {"id": family}, oneway=True)
        parent.do("wait")
    with exceeded("families", 16384):
        client.call("Register", pid=watcher.pid)
    # This one reply is larger than the bound on what a connection may have queued.
    families = client.call("List")["families"]
    assert len(families) == 16384
    assert len(json.dumps(families, separators=",:")) > 4 * MIB


@pytest.mark.root
def test_families_per_user_bind_that_user_alone(node):
    def register(uid):
        return daemon.connect(uid).call("Register", pid=node.spawn(uid).pid)["id"]

    daemon = node.start(standalone=True, families_per_user=2)
    families = [register(NOBODY) for _ in range(2)]
    with exceeded("families_per_user", 2):
        register(NOBODY)
    for uid in (NOBODY - 1, 0, 0, 0):
        register(uid)
    daemon.connect(NOBODY).call("Unregister", id=families[0])
    register(NOBODY)


@pytest.mark.root
def test_connections_per_user_bind_that_user_alone(node):
    daemon = node.start(standalone=True, connections_per_user=2)
    clients = [daemon.connect(uid) for uid in (NOBODY, NOBODY, NOBODY - 1, 0, 0, 0)]
    surplus = daemon.connect(NOBODY)
    with exceeded("connections_per_user", 2):
        surplus.result()
    assert_hung_up(surplus)
    assert [client.call("Ping") for client in clients] == 6 * [{}]
    assert daemon.status()["connections_refused"] == 1

    clients[0].close()
    wait_until(lambda: clients[-1].call("GetStatus")["status"]["connections"] == 5)
    assert daemon.connect(NOBODY).call("Ping") == {}


def connect_many(daemon, count):
    """Each is answered before the next connects, so the backlog never fills."""
    clients = []
    for _ in range(count):
        clients.append(daemon.connect())
        clients[-1].call("Ping")
    return clients


def test_4096_connections_from_a_soft_limit_of_1024(node):
    daemon = node.start(standalone=True, nofile=(1024, need_descriptors(5000)))
    clients = connect_many(daemon, 4096)
    for client in clients:
        client.send("Ping")
    assert [client.result() for client in clients] == 4096 * [{}]
    assert clients[0].call("GetStatus")["status"]["connections"] == 4096


def test_connections(node):
    daemon = node.start(standalone=True, nofile=(1024, need_descriptors(10000)))
    clients = connect_many(daemon, 8192)
    with exceeded("connections", 8192):
        daemon.connect().result()
    assert clients[0].call("Ping") == {}


def test_out_of_descriptors_it_refuses_newcomers_and_serves_the_rest(node):
    def admitted():
        client = daemon.connect()
        with contextlib.suppress(BrokenPipeError):
            client.send("Ping")
        try:
            client.result()
        except VarlinkError as error:
            assert (error.name, error.parameters["limit"]) == ("LimitExceeded", "connections")
            return None
        return client

    daemon = node.start(standalone=True, nofile=(256, 256))
    root = node.spawn()
    clients = [client for _ in range(300) if (client := admitted())]
    assert 64 < len(clients) < 256

    family = clients[0].call("Register", pid=root.pid)["id"]
    root.do("alloc 8")
    assert clients[-1].call("GetUsage", id=family)["usage"]["memory_bytes"] >= 8 * MIB
    clients[0].call("Kill", id=family)
    assert root.wait() == -9

    for client in clients[:10]:
        client.close()
    wait_until(admitted)


def test_a_caller_that_does_not_read_is_not_read_from_and_loses_nothing(node, standalone):
    def resident():
        return int(proc_status(standalone.pid)["RssAnon"].split()[0]) << 10

    greedy, other = standalone.connect(), standalone.connect()
    call = {"method": "org.varlink.service.GetInterfaceDescription"}
    call = json.dumps(call | {"parameters": {"interface": "io.procd.Tracker"}}).encode() + b"\0"
    before = resident()
    # Each reply is 10 KiB, so these would come to 200 MiB.
    sent = 0
    while sent < 20000 and ready([], [greedy.socket], timeout=0.3):
        greedy.socket.sendall(call)
        sent += 1
    assert sent < 20000
    assert other.call("Ping") == {}
    assert resident() - before < 100 * MIB
    assert all("description" in greedy.result() for _ in range(sent))
