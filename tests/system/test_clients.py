"""Clients of the pipes that die, stall or talk nonsense cost the others nothing."""

import fcntl
import os
import random
import struct
import time

import pytest

from harness import Status, StockError, wait_until
from harness.base import ready
from harness.stock import ints, marker_block
from system.support import KILLED, assert_untouched, new_family, open_files, refused

BAD_REQUEST = Status.PROCESS_NOT_FOUND


def assert_serves(daemon):
    assert daemon.stock.dump()[0].root == daemon.master.pid


def test_requests_that_arrive_in_one_read(daemon):
    roots = [daemon.spawn() for _ in range(20)]
    clients = [daemon.connect_stock() for _ in roots]
    block = marker_block(["_CONDOR_ANCESTOR_1=unused"])
    for command, tail in [("register", ints(0, 15)), ("environment", ints(len(block)) + block)]:
        with daemon.server.paused():
            for client, root in zip(clients[:15], roots, strict=False):
                client.send(command, ints(root.pid) + tail)
        for client in clients[:15]:
            client.receive()
    assert len(daemon.stock.dump()) == 16


@pytest.mark.parametrize("leaves_pipe", [False, True], ids=["no-pipe", "no-reader"])
def test_request_of_a_dead_client_is_consumed_whole(daemon, leaves_pipe):
    root, dead = new_family(daemon), daemon.connect_stock()
    if leaves_pipe:
        os.mkfifo(dead.reply_path)
    block = marker_block(["_CONDOR_ANCESTOR_1=unused"])
    with daemon.server.paused():
        dead.write(dead.encode("environment", ints(root.pid, len(block)) + block))
        dead.write(dead.encode("usage", ints(root.pid)))
        daemon.stock.send("usage", ints(root.pid))
    assert daemon.stock.receive(daemon.stock.read_usage).num_procs == 1


def test_client_that_stops_reading_or_dies_in_a_long_reply(daemon):
    root = new_family(daemon)
    root.do("repeat 300 [ child [ sleep 100000 ] ]")
    assert_serves(daemon)
    slow, dying = daemon.connect_stock(), daemon.connect_stock()
    for client in (slow, dying):
        client.open_reply()
        fcntl.fcntl(client.reply, fcntl.F_SETPIPE_SZ, 4096)
        client.write(client.encode("dump", ints(root.pid)))
        assert ready([client.reply])
    assert daemon.stock.usage(root.pid).num_procs == 301
    dying.close_reply()
    assert len(slow.receive(slow.read_dump)[0].processes) == 301
    assert_serves(daemon)
    replies = (slow.reply_path, dying.reply_path)
    wait_until(lambda: not any(name.split(" (")[0] in replies for name in open_files(daemon)))


def test_many_clients_that_never_read_do_not_use_up_the_descriptors(node):
    daemon = node.start(nofile=(128, 128))
    for _ in range(200):
        client = daemon.connect_stock()
        client.open_reply()
        fcntl.fcntl(client.reply, fcntl.F_SETPIPE_SZ, 4096)
        os.write(client.reply, bytes(4096))
        client.write(client.encode("usage", ints(0)))
    assert_serves(daemon)


@pytest.mark.parametrize("command", [15, 99, -1, 2**31 - 1])
def test_unknown_command(daemon, command):
    with refused(BAD_REQUEST):
        daemon.connect_stock().request(command, ints(1, 2, 3))
    assert_serves(daemon)
    assert daemon.status()["bad_requests"] >= 1


def test_half_a_request_is_answered(daemon):
    with refused(BAD_REQUEST):
        daemon.connect_stock().request("register", ints(daemon.spawn().pid))
    assert len(daemon.stock.dump()) == 1


DAMAGED = {
    "three-bytes": lambda c: b"abc",
    "half-a-header": lambda c: c.encode("usage")[:8],
    "kill-without-family": lambda c: c.encode("kill"),
    "half-a-register": lambda c: c.encode("register", ints(1)),
    "unknown-command": lambda c: c.encode(77, ints(1, 2, 3)),
    "short-block": lambda c: c.encode("environment", ints(0, 2372) + bytes(100)),
    "huge-block": lambda c: c.encode("environment", ints(0, 2**31 - 1)),
    "negative-block": lambda c: c.encode("environment", ints(0, -8)),
    "huge-login": lambda c: c.encode("login", ints(0, 2**30) + b"x"),
    "huge-cgroup": lambda c: c.encode("cgroup", struct.pack("<iQ", 0, 2**64 - 1)),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_request_right_behind_a_damaged_one_is_served(daemon, damage):
    root, bad = new_family(daemon), daemon.connect_stock()
    bad.open_reply()
    with daemon.server.paused():
        bad.write(DAMAGED[damage](bad))
        daemon.stock.send("usage", ints(root.pid))
    assert daemon.stock.receive(daemon.stock.read_usage).num_procs == 1
    assert_serves(daemon)
    assert_untouched(root)


def test_unterminated_strings(daemon):
    root = new_family(daemon)
    block = ints(2**31 - 1) + b"\x01" * 2368
    for command, data in [("login", b"no-such-account"), ("environment", block)]:
        try:
            daemon.stock.request(command, ints(root.pid, len(data)) + data)
        except StockError as error:
            assert error.status in (Status.BAD_LOGIN_INFO, Status.BAD_ENVIRONMENT_INFO)
    assert daemon.stock.members(root.pid) == {root.pid}


def test_random_bytes(daemon):
    generator, bad = random.Random(1), daemon.connect_stock()
    for _ in range(200):
        bad.write(generator.randbytes(generator.randrange(1, 3000)))
    assert_serves(daemon)


@pytest.mark.parametrize("kind", ["file", "directory", "link-to-file", "link-to-pipe"])
def test_reply_goes_to_nothing_but_a_pipe(daemon, kind):
    bad, other = daemon.connect_stock(), daemon.connect_stock()
    other.open_reply()
    target = daemon.directory / "target"
    target.touch()
    {
        "file": lambda: os.link(target, bad.reply_path),
        "directory": lambda: os.mkdir(bad.reply_path),
        "link-to-file": lambda: os.symlink(target, bad.reply_path),
        "link-to-pipe": lambda: os.symlink(other.reply_path, bad.reply_path),
    }[kind]()
    bad.write(bad.encode("unregister", ints(0)))
    assert_serves(daemon)
    (os.rmdir if kind == "directory" else os.unlink)(bad.reply_path)
    assert target.read_bytes() == b""
    assert not ready([other.reply], timeout=0)


def test_watchdog_stays_silent(daemon):
    new_family(daemon)
    assert_serves(daemon)
    assert not ready([daemon.stock.watchdog], timeout=0)


def queue_up_to(client, family, size):
    """Write exactly that many bytes of requests whose client has gone."""
    usage, snapshot = client.encode("usage", ints(family)), client.encode("snapshot")
    while size % len(usage):
        client.write(snapshot)
        size -= len(snapshot)
    client.write(usage * (size // len(usage)))


@pytest.mark.parametrize("before", [4, 12])
def test_request_that_straddles_64_kib_of_backlog_is_served(node, before):
    daemon = node.start(hang_timeout=0)
    root, busy, first = new_family(daemon), new_family(daemon), daemon.connect_stock()
    busy.do("repeat 300 [ child [ sleep 100000 ] ]")
    with daemon.server.paused():
        first.send("usage", ints(root.pid))
        queue_up_to(daemon.connect_stock(), busy.pid, 64 * 1024 - 16 - before)
        daemon.stock.send("kill", ints(root.pid))
    first.receive(first.read_usage)
    # However fast the machine, the backlog now takes longer than half a request is waited for.
    with daemon.server.paused():
        time.sleep(0.3)
    daemon.stock.receive()
    assert root.wait() == KILLED
    assert daemon.status()["bad_requests"] == 0


def test_request_that_straddles_64_kib_behind_damage_is_served(node):
    daemon = node.start(hang_timeout=0)
    root, bad = new_family(daemon), daemon.connect_stock()
    with daemon.server.paused():
        bad.write(b"\xff" * (64 * 1024 - 12))
        daemon.stock.send("kill", ints(root.pid))
    daemon.stock.receive()
    assert root.wait() == KILLED
