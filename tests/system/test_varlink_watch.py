"""The watch stream."""

import os
import signal
import time

import pytest

from harness import wait_until
from harness.expect import refused


def events_until(watch, kind):
    events = [watch.event()]
    while events[-1]["kind"] != kind:
        events.append(watch.event())
    return events


def test_the_present_comes_before_changes(node, standalone):
    root = node.spawn()
    outer = standalone.call("Register", pid=root.pid)["id"]
    inner = standalone.call("Register", pid=root.fork().pid)["id"]
    watch = standalone.connect()
    watch.send("Watch", more=True)
    replies = [watch.receive() for _ in range(3)]
    assert all(reply["continues"] is True for reply in replies)
    events = [reply["parameters"]["event"] for reply in replies]
    assert [(e["kind"], e.get("family", {}).get("id")) for e in events] == [
        ("present", outer),
        ("present", inner),
        ("synced", None),
    ]
    assert abs(events[0]["time_usec"] / 1e6 - time.time()) < 60


@pytest.mark.parametrize("events", ["on", "off"])
def test_the_life_of_a_family(node, events):
    daemon = node.start(standalone=True, events=events, poll_interval=0.05)
    watch, root = daemon.connect().watch(), node.spawn()
    family = daemon.call("Register", pid=root.pid, name="alpha", watcher_pid=os.getpid())["id"]
    root.fork().do("burn 30")
    daemon.call("Suspend", id=family)
    daemon.call("Continue", id=family)
    root.exit(3)
    seen = events_until(watch, "root_exited")
    assert seen[-1]["pid"] == root.pid
    assert events == "off" or seen[-1]["exit_code"] == 3

    daemon.call("Kill", id=family)
    seen += events_until(watch, "empty")
    usage = seen[-1]["family"]["usage"]
    assert usage["processes"] == 0
    assert usage["cpu_user_usec"] + usage["cpu_system_usec"] >= 20e3

    daemon.call("Unregister", id=family)
    seen += events_until(watch, "finished")
    assert [event["kind"] for event in seen if event["kind"] != "lingering"] == [
        *("registered", "suspended", "continued", "root_exited", "killed", "empty", "finished")
    ]
    assert {(event["family_id"], event["family_name"]) for event in seen} == {(family, "alpha")}


@pytest.mark.parametrize("kill", [False, True])
def test_the_death_of_a_watcher(node, standalone, kill):
    watch, root, watcher = standalone.connect().watch(), node.spawn(), node.spawn()
    standalone.call("Register", pid=root.pid, watcher_pid=watcher.pid, kill_on_watcher_death=kill)
    watcher.kill()
    assert watch.event("watcher_died")["pid"] == watcher.pid
    assert watch.event("finished")["family"]["end_reason"] == "watcher_died"
    if kill:
        assert root.wait() == -signal.SIGKILL
    else:
        assert root.exit(5) == 5


@pytest.mark.root
def test_forks_and_exits_come_only_on_request(node):
    daemon = node.start(standalone=True, events="on")
    root = node.spawn()
    family = daemon.call("Register", pid=root.pid)["id"]
    plain, detailed = daemon.connect().watch(), daemon.connect().watch(processes=True)
    child = root.fork()
    assert {"pid": child.pid, "parent_pid": root.pid}.items() <= detailed.event("fork").items()
    child.kill()
    expected = {"pid": child.pid, "exit_signal": signal.SIGKILL, "family_id": family}
    assert expected.items() <= detailed.event("exit").items()
    daemon.call("Suspend", id=family)
    assert plain.event()["kind"] == "suspended"


def test_a_watch_of_one_family_shows_its_subfamilies_and_no_others(node, standalone):
    root = node.spawn()
    family = standalone.call("Register", pid=root.pid)["id"]
    watch = standalone.connect().watch(id=family)
    standalone.call("Register", pid=node.spawn().pid)
    inner = standalone.call("Register", pid=root.fork().pid)["id"]
    assert watch.event()["family_id"] == inner
    with refused("NoSuchFamily"):
        standalone.connect().watch(id=inner + 1)


def test_a_slow_reader_loses_events_and_is_told_how_many(node):
    daemon = node.start(standalone=True, state=False, log_level="error")
    slow, client, root = daemon.connect().watch(), daemon.connect(), node.spawn()
    labels = {f"key{n}": 250 * "x" for n in range(16)}
    # Two events of 4 KiB each: 6 MiB in all.
    cycles = 750
    for _ in range(cycles):
        client.call("Unregister", id=client.call("Register", pid=root.pid, labels=labels)["id"])

    # It is told with no further event to carry the news.
    received = lost = 0
    while received + lost < 2 * cycles:
        event = slow.event()
        received += event["kind"] in ("registered", "finished")
        lost += event["count"] if event["kind"] == "lost" else 0
    assert lost > 0
    assert received + lost == 2 * cycles

    family = client.call("Register", pid=root.pid)["id"]
    assert slow.event("registered")["family_id"] == family
    slow.close()
    wait_until(lambda: daemon.status()["connections"] == 2)


def test_those_who_never_read_are_hung_up_on_when_together_they_hold_too_much(node):
    daemon = node.start(standalone=True, state=False, log_level="error")
    client, root, reader = daemon.connect(), node.spawn(), daemon.connect().watch()
    deaf = [daemon.connect().watch() for _ in range(12)]
    labels = {f"key{n}": 250 * "x" for n in range(16)}
    for _ in range(750):
        family = client.call("Register", pid=root.pid, labels=labels)["id"]
        client.call("Unregister", id=family)
        assert reader.event("finished")["family_id"] == family
    # Each would hold 4 MiB. The others are the client, the reader and the asker.
    wait_until(lambda: daemon.status()["connections"] <= 3 + 16 // 4 < len(deaf))
    family = client.call("Register", pid=root.pid)["id"]
    assert reader.event("registered")["family_id"] == family
