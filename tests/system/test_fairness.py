"""Nothing that a job or a user does within the limits holds the daemon up."""

import json
from pathlib import Path

import pytest

from harness import program, wait_until
from harness.job import JOB
from system.support import SECOND, assert_killed, new_family, own_cpu

pytestmark = [pytest.mark.root, pytest.mark.parametrize("events", ["on", "off"])]

USER = 61001
# Above the gids of every test's rules.
FIRST_GID = 2_000_000_000


@pytest.mark.parametrize("groups", [20000, 65536])
def test_job_in_very_many_groups_is_measured_and_killed(node, events, groups):
    daemon = node.start(events=events)
    root = new_family(daemon)
    root.do(f"groups {FIRST_GID} {groups} alloc 20")
    child = root.fork()
    record = daemon.stock.usage(root.pid)
    assert record.num_procs == 2
    # In /proc/PID/status the sizes come after the groups.
    assert record.total_rss >= 20 << 10
    daemon.stock.kill(root.pid)
    assert_killed(child, root)


def test_many_rules_and_a_huge_environment_do_not_hold_up_a_ping(node, events):
    daemon = node.start(standalone=True, events=events)
    user, parent = daemon.connect(USER), node.spawn(USER)
    # The dearest shape: the process has one marker of every rule, thousands of times.
    common = f"PROCD_TEST_COMMON={parent.pid}"
    for number in range(64):
        family = user.call("Register", pid=parent.fork().pid)["id"]
        for rule in range(16):
            user.call("TrackEnvironment", id=family, markers=[f"R{number}={rule}", common])
    before = own_cpu(daemon.server)

    def spawn_with(*words):
        sleep = ("sleep", 100000)
        pid = parent.do("child [ addenv", common, 7000, *words, "exec", program(JOB), *sleep, "]")
        wait_until(lambda: common.encode() in Path(f"/proc/{pid}/environ").read_bytes())
        return pid

    def members():
        assert daemon.call("Ping") == {}
        return {p["pid"] for p in daemon.call("ListProcesses", id=family)["processes"]}

    unmatched, matched = spawn_with(), spawn_with("addenv", "R63=15", 1)
    wait_until(lambda: matched in members(), "the last rule to claim its process")
    assert unmatched not in members()
    assert own_cpu(daemon.server) - before < SECOND


def test_root_is_served_before_a_users_backlog(node, events):
    daemon = node.start(standalone=True, events=events, hang_timeout=0)
    family = {"id": daemon.connect(USER).call("Register", pid=node.spawn(USER).pid)["id"]}
    root, users = daemon.connect(), [daemon.connect(USER) for _ in range(250)]
    kill = {"method": "io.procd.Tracker.Kill", "parameters": family, "oneway": True}

    def served(status):
        return next(each["count"] for each in status["latencies"] if each["protocol"] == "native")

    for user in users:
        user.call("Ping")
    before = served(root.call("GetStatus")["status"])
    with daemon.server.paused():
        for user in users:
            user.socket.sendall(f"{json.dumps(kill)}\0".encode() * 100)
        root.send("GetStatus")
    assert served(root.result()["status"]) - before < 250 * 100 / 5
    for user in users:
        user.call("Ping")
    assert served(daemon.status()) - before > 250 * 100
