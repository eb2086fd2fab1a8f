"""Every method and error of io.procd.Tracker."""

import json
import os
import re
import signal
import time

import pytest

from harness import MIB, SOURCE, wait_until
from harness.expect import refused
from system.support import marked_child

INTERFACE = re.sub(
    r"#.*", "", (SOURCE / "procd/frontend/varlink/io.procd.Tracker.varlink").read_text()
)
TYPES = dict(re.findall(r"^type (\w+) \((.*?)\)", INTERFACE, re.M | re.S))
RESULTS = dict(re.findall(r"^method (\w+)\(.*?\) -> \((.*?)\)", INTERFACE, re.M | re.S))
PLAIN_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "string": (str,)}
UNUSED_GID = 3999998


def assert_fields(value, declaration):
    fields = dict(re.findall(r"(\w+): ([^\s,]+)", declaration))
    assert set(value) <= set(fields)
    for name, kind in fields.items():
        assert name in value or kind.startswith("?"), f"{name} is missing"
        if name in value:
            assert_type(value[name], kind.removeprefix("?"))


def assert_type(value, kind):
    if kind.startswith("["):
        assert isinstance(value, list if kind.startswith("[]") else dict)
        for item in value if kind.startswith("[]") else value.values():
            assert_type(item, kind.partition("]")[2])
    elif kind in TYPES:
        assert_fields(value, TYPES[kind])
    else:
        assert type(value) in PLAIN_TYPES[kind]


@pytest.fixture
def call(standalone):
    """Calls a method, and checks the reply against the interface file."""
    client = standalone.connect()

    def call(method, **parameters):
        result = client.call(method, **parameters)
        assert_fields(result, RESULTS[method])
        return result

    return call


def pids(call, **scope):
    return {process["pid"] for process in call("ListProcesses", **scope)["processes"]}


def test_a_family_is_as_it_was_registered(node, call):
    root, watcher = node.spawn(), node.spawn()
    given = {"name": "alpha", "labels": {"a": "1", "b": ""}, "watcher_pid": watcher.pid}
    given["kill_on_watcher_death"] = True
    before = time.time()
    reply = call("Register", pid=root.pid, **given)
    family = call("Get", id=reply["id"])["family"]
    expected = {"root_pid": root.pid, "root_alive": True, "uid": os.getuid(), "origin": "native"}
    expected |= {"state": "running", "id": reply["id"], "tracking": reply["tracking"]}
    assert (given | expected).items() <= family.items()
    assert before - 1 < family["registered_usec"] / 1e6 < time.time() + 1
    assert family["tracking_reason"]
    assert "oom_kills" not in family["usage"]


def test_a_family_without_a_name_has_its_roots_command(node, call):
    root = node.spawn()
    root.do("name worker")
    assert call("Get", id=call("Register", pid=root.pid)["id"])["family"]["name"] == "worker"


def test_ids_are_never_reused(node, standalone):
    root = node.spawn()
    seen = []
    for _ in range(3):
        for _ in range(2):
            seen.append(standalone.call("Register", pid=root.pid)["id"])
            standalone.call("Unregister", id=seen[-1])
        standalone.restart()
    assert len(set(seen)) == 6


def test_families_nest(node, call):
    outer_root, stranger = node.spawn(), node.spawn()
    outer = call("Register", pid=outer_root.pid)["id"]
    other = call("Register", pid=stranger.pid)["id"]
    inner_root = outer_root.fork()
    child = inner_root.fork()
    inner = call("Register", pid=inner_root.pid)["id"]

    assert [(f["id"], f.get("parent_id")) for f in call("List", id=outer)["families"]] == [
        (outer, None),
        (inner, outer),
    ]
    assert {f["id"] for f in call("List")["families"]} == {outer, inner, other}
    assert call("Which", pid=child.pid) == {"id": inner}
    assert pids(call, id=inner) == {inner_root.pid, child.pid}
    assert pids(call) == {outer_root.pid, inner_root.pid, child.pid, stranger.pid}
    counts = {f["id"]: f["usage"]["processes"] for f in call("ListUsage")["families"]}
    assert counts == {outer: 3, inner: 2, other: 1}

    assert call("Unregister", id=inner)["usage"]["processes"] == 2
    assert call("Which", pid=child.pid) == {"id": outer}


def test_usage_is_in_microseconds_and_bytes(node, call):
    root = node.spawn()
    family = call("Register", pid=root.pid)["id"]
    child = root.fork()
    child.do("name busy alloc 32 burn 100")
    usage = call("GetUsage", id=family)["usage"]
    assert 90e3 < usage["cpu_user_usec"] + usage["cpu_system_usec"] < 1e6
    assert 32 * MIB <= usage["memory_bytes"] <= usage["memory_peak_bytes"] < 48 * MIB
    (process,) = (p for p in call("ListProcesses")["processes"] if p["pid"] == child.pid)
    expected = {"parent_pid": root.pid, "family_id": family, "command": "busy", "threads": 1}
    assert expected.items() <= process.items()
    assert process["memory_bytes"] >= 32 * MIB


def test_lookup(node, call):
    roots = [node.spawn() for _ in range(3)]
    slot = call("Register", pid=roots[0].pid, labels={"slot": "slot1", "job_id": "7.0"})["id"]
    call("Register", pid=roots[0].fork().pid, labels={"slot": "slot1"})
    twins = [call("Register", pid=root.pid, name="twin")["id"] for root in roots[1:]]

    assert call("Lookup", root_pid=roots[1].pid) == {"id": twins[0]}
    assert call("Lookup", name="slot1") == call("Lookup", name="7.0") == {"id": slot}
    with refused("AmbiguousName", ids=twins):
        call("Lookup", name="twin")
    for nothing in ({"name": "twi"}, {"root_pid": roots[1].fork().pid}):
        with refused("NoSuchFamily"):
            call("Lookup", **nothing)
    for unclear in ({}, {"name": "twin", "root_pid": roots[1].pid}):
        with refused("InvalidParameter"):
            call("Lookup", **unclear)


def test_signal_reaches_the_root_or_everybody(node, call):
    root = node.spawn()
    family = call("Register", pid=root.pid)["id"]
    child = root.fork()
    call("Signal", id=family, signal=signal.SIGSTOP, root_only=True)
    wait_until(lambda: root.stopped)
    child.do("sleep 1")
    call("Signal", id=family, signal=signal.SIGKILL)
    wait_until(lambda: not root.alive and not child.alive)


def test_suspend_continue_kill_and_history(node, call):
    root = node.spawn()
    family = call("Register", pid=root.pid, name="alpha", watcher_pid=os.getpid())["id"]
    child = root.fork()
    child.do("burn 30")

    call("Suspend", id=family)
    wait_until(lambda: root.stopped and child.stopped)
    assert call("Get", id=family)["family"]["state"] == "suspended"
    call("Continue", id=family)
    wait_until(lambda: not root.stopped and not child.stopped)
    call("Kill", id=family)
    wait_until(lambda: call("Get", id=family)["family"]["state"] == "empty")
    assert not root.alive and not child.alive

    last = call("Unregister", id=family)["usage"]
    (finished,) = call("History")["families"]
    expected = {"id": family, "name": "alpha", "state": "finished", "end_reason": "unregistered"}
    assert expected.items() <= finished.items()
    assert finished["usage"]["cpu_user_usec"] == last["cpu_user_usec"]
    assert last["cpu_user_usec"] + last["cpu_system_usec"] >= 20e3


def test_history_keeps_the_last_thousand_newest_first(node, standalone):
    root, client = node.spawn(), standalone.connect()
    ids = []
    for _ in range(1005):
        ids.insert(0, client.call("Register", pid=root.pid)["id"])
        client.call("Unregister", id=ids[0])
    assert [f["id"] for f in client.call("History")["families"]] == ids[:1000]
    assert [f["id"] for f in client.call("History", limit=2)["families"]] == ids[:2]


def test_an_environment_rule_claims_a_stranger(node):
    daemon = node.start(standalone=True, events="off", poll_interval=0.05)
    family = daemon.call("Register", pid=node.spawn().pid)["id"]
    daemon.call("TrackEnvironment", id=family, markers=[f"NODE={node.directory}", "B=2"])
    partial = marked_child(node.spawn(), {"NODE": node.directory})
    marked = marked_child(node.spawn(), {"B": "2", "NODE": node.directory})
    assert partial.pid not in wait_until(
        lambda: marked.pid in (found := pids(daemon.call, id=family)) and found
    )


@pytest.mark.root
def test_a_group_rule_claims_a_stranger(node):
    daemon = node.start("-G", UNUSED_GID, UNUSED_GID, events="off", poll_interval=0.05)
    family = daemon.call("Register", pid=daemon.spawn().pid)["id"]
    with refused("NoGroupAvailable"):
        daemon.call("TrackGroup", id=family, gid=UNUSED_GID + 1)
    assert daemon.call("TrackGroup", id=family, gid=UNUSED_GID) == {"gid": UNUSED_GID}
    assert daemon.call("Get", id=family)["family"]["tracking_gid"] == UNUSED_GID
    parent = node.spawn()
    parent.do("group", UNUSED_GID)
    stranger = parent.fork()
    wait_until(lambda: stranger.pid in pids(daemon.call, id=family))


@pytest.mark.root
def test_the_pool_of_groups_runs_out_and_fills_again(node):
    gid = UNUSED_GID - 1
    daemon = node.start("-G", gid, gid)
    first, second = (daemon.call("Register", pid=daemon.spawn().pid)["id"] for _ in range(2))
    assert daemon.call("TrackGroup", id=first) == {"gid": gid}
    with refused("NoGroupAvailable"):
        daemon.call("TrackGroup", id=second)
    daemon.call("Unregister", id=first)
    assert daemon.call("TrackGroup", id=second) == {"gid": gid}


def test_errors_about_processes(node, call):
    root, stranger, dead = node.spawn(), node.spawn(), node.spawn()
    family = call("Register", pid=root.pid)["id"]
    dead.kill()
    with refused("AlreadyRegistered", id=family):
        call("Register", pid=root.pid)
    with refused("NoSuchProcess", pid=dead.pid):
        call("Register", pid=dead.pid)
    with refused("NoSuchProcess", pid=dead.pid):
        call("Register", pid=stranger.pid, watcher_pid=dead.pid)
    with refused("NotTracked", pid=stranger.pid):
        call("Which", pid=stranger.pid)
    with refused("NoSuchLogin", login="no-such-login"):
        call("TrackLogin", id=family, login="no-such-login")


def test_the_daemon_cannot_be_made_a_family(standalone, call):
    for pid in (standalone.pid, *standalone.helpers()):
        with refused("NotPermitted"):
            call("Register", pid=pid)


def test_nothing_is_registered_after_the_callers_deadline(node, call):
    root, now = node.spawn(), time.time_ns() // 1000
    with refused("TooLate"):
        call("Register", pid=root.pid, deadline_usec=now)
    assert call("List")["families"] == call("History")["families"] == []
    call("Register", pid=root.pid, deadline_usec=now + 3600 * 10**6)


def test_a_limit_without_a_cgroup_is_an_error_and_registers_nothing(node, call):
    root = node.spawn()
    for demand in ({"cgroup": True}, {"limits": {"memory_bytes": 64 * MIB}}):
        with refused("CannotEnforce"):
            call("Register", pid=root.pid, **demand)
        assert call("List")["families"] == []
    with refused("CannotEnforce"):
        call("SetLimits", id=call("Register", pid=root.pid)["id"], limits={"pids": 5})


def test_every_method_that_takes_an_id_refuses_an_old_one(node, call):
    family = call("Register", pid=node.spawn().pid)["id"]
    call("Unregister", id=family)
    rest = {
        "TrackEnvironment": {"markers": ["A=1"]},
        "TrackLogin": {"login": "nobody"},
        "SetLimits": {"limits": {"pids": 5}},
        "Signal": {"signal": signal.SIGCONT},
    }
    methods = set(re.findall(r"^method (\w+)\(id:", INTERFACE, re.M)) - {"Watch"}
    assert len(methods) > 10
    for method in methods:
        with refused("NoSuchFamily"):
            call(method, id=family, **rest.get(method, {}))


def test_a_bad_value_is_refused_by_name(node, call):
    root, other = node.spawn(), node.spawn()
    family = call("Register", pid=root.pid)["id"]
    cases = [
        *(("Register", {"pid": pid}, "pid") for pid in (None, "1", 1.5, 0, -1, 2**32 + other.pid)),
        ("Register", {"pid": other.pid, "name": 5}, "name"),
        ("Register", {"pid": other.pid, "labels": {"a": 1}}, "labels"),
        ("Register", {"pid": other.pid, "kill_on_watcher_death": 1}, "kill_on_watcher_death"),
        ("Register", {"pid": other.pid, "memory_limit": 1}, "memory_limit"),
        *(("Signal", {"id": family, "signal": n}, "signal") for n in (-1, 65, 2**32 + 9)),
        *(("TrackEnvironment", {"id": family, "markers": m}, "markers") for m in ([], ["A"], [1])),
        ("TrackGroup", {"id": family, "gid": -1}, "gid"),
        ("History", {"limit": -1}, "limit"),
        ("Get", {}, "id"),
    ]
    for method, parameters, name in cases:
        with refused("InvalidParameter", parameter=name):
            call(method, **parameters)
    assert root.alive
    assert len(call("List")["families"]) == 1


def test_status(node, standalone, call):
    root = node.spawn()
    root.fork()
    call("Register", pid=root.pid)
    status = call("GetStatus")["status"]
    expected = {"pid": standalone.pid, "uid": os.geteuid(), "mode": "standalone", "families": 1}
    assert (expected | {"processes": 2, "socket": str(standalone.socket)}).items() <= status.items()
    (native,) = (entry for entry in status["latencies"] if entry["protocol"] == "native")
    assert native["count"] >= max(2, sum(native["counts"]))
    assert native["bounds_usec"] == sorted(set(native["bounds_usec"]))


def test_both_protocols_show_the_same_families(daemon):
    by_pipe, by_socket = daemon.spawn(), daemon.spawn()
    daemon.stock.register(by_pipe.pid)
    daemon.call("Register", pid=by_socket.pid)
    listed = daemon.call("List")
    assert_fields(listed, RESULTS["List"])
    assert {f["root_pid"]: f["origin"] for f in listed["families"]} == {
        daemon.master.pid: "master",
        by_pipe.pid: "stock",
        by_socket.pid: "native",
    }
    assert daemon.stock.members(by_socket.pid) == {by_socket.pid}
    with refused("NotPermitted"):
        daemon.call("Unregister", id=daemon.family(daemon.master)["id"])


def test_odd_names_come_back_unchanged_and_stay_out_of_the_log(node):
    daemon = node.start(standalone=True, log_level="debug")
    name = '\x1b[2J"\\\nforged line\x7f\x9b %s%n \N{SNOWMAN}\N{PILE OF POO}'
    family = daemon.call("Register", pid=node.spawn().pid, name=name, labels={name: name})["id"]
    assert daemon.call("Lookup", name=name) == {"id": family}
    daemon.restart(signal.SIGTERM)
    found = daemon.call("Get", id=family)["family"]
    assert (found["name"], found["labels"]) == (name, {name: name})
    assert not re.search("[\x1b\x7f\x9b]|^forged", daemon.log, re.M)


@pytest.mark.parametrize(
    "command", [b"\xff\xfeok", b"ok\n) R 1\\n", b"\xed\xa0\x80ok", b"ok" + 7 * b"\xc3\xa9"]
)
def test_a_command_of_any_bytes_is_valid_json(node, call, command):
    root = node.spawn()
    root.do("name", command)
    family = call("Register", pid=root.pid)["id"]
    (process,) = call("ListProcesses", id=family)["processes"]
    for text in (process["command"], call("Get", id=family)["family"]["name"]):
        assert "ok" in json.dumps(text, ensure_ascii=False).encode().decode()


def test_a_caller_who_takes_more_gets_a_long_list_in_pages(standalone):
    root = standalone.spawn()
    family = standalone.call("Register", pid=root.pid)["id"]
    members = {root.pid} | {root.do("child [ sleep 60000 ]") for _ in range(99)}
    client = standalone.connect()
    client.send("ListProcesses", {"id": family}, more=True)
    pages = [client.receive()]
    while pages[-1].get("continues"):
        pages.append(client.receive())
    listed = [process["pid"] for page in pages for process in page["parameters"]["processes"]]
    assert len(pages) > 1
    assert sorted(listed) == sorted(members)
    assert len(client.call("ListProcesses", id=family)["processes"]) == 100
