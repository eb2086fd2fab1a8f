"""Processes whose forks the daemon did not see are counted and killed like the rest."""

import json
import signal

import pytest

from harness import children_of, wait_until
from system.support import (
    NEVER,
    assert_killed,
    assert_untouched,
    await_members,
    marked_child,
    new_family,
    stranger,
)

FAMILIES = 200
GAPS = {
    "restart-events": {"events": "on"},
    "restart-polling": {"events": "off"},
    "overflow": {"events": "on", "event_buffer": "64K"},
}


def fork_unseen(node, gap):
    """Returns the daemon, which has just come back, and {family id: the child of its root}."""
    daemon = node.start(**GAPS[gap], poll_interval=NEVER, hang_timeout=0)
    client = daemon.connect()
    roots = [daemon.spawn() for _ in range(FAMILIES)]
    ids = [client.call("Register", pid=root.pid)["id"] for root in roots]
    if gap == "overflow":
        with daemon.server.paused():
            daemon.master.do("repeat 200 [ run [ ] ]")
            children = [root.fork() for root in roots]
    else:
        daemon.stop(signal.SIGKILL)
        children = [root.fork() for root in roots]
        daemon.start()
    return daemon, dict(zip(ids, children, strict=True))


@pytest.mark.parametrize("gap", GAPS)
def test_kill_of_every_family_reaches_children_forked_unseen(node, gap):
    daemon, children = fork_unseen(node, gap)
    calls = (
        {"method": "io.procd.Tracker.Kill", "parameters": {"id": family}, "oneway": True}
        for family in reversed(children)
    )
    daemon.connect().socket.sendall("".join(f"{json.dumps(call)}\0" for call in calls).encode())
    wait_until(lambda: not any(child.alive for child in children.values()), "every child to die")


@pytest.mark.parametrize("gap", GAPS)
def test_first_usage_counts_children_forked_unseen(node, gap):
    daemon, children = fork_unseen(node, gap)
    client = daemon.connect()
    for family in reversed(children):
        client.send("GetUsage", {"id": family})
    assert [client.result()["usage"]["processes"] for _ in children] == [2] * FAMILIES


@pytest.mark.parametrize("events", ["on", "off"])
def test_first_snapshot_finds_all_that_ran_before_the_daemon(node, events):
    daemon = node.daemon(events=events)
    daemon.master.do("repeat 23 [ child [ repeat 99 [ child [ sleep 100000 ] ] sleep 100000 ] ]")
    parents = children_of(daemon.master.pid)
    wait_until(lambda: all(len(children_of(parent)) == 99 for parent in parents), "the forks")
    daemon.start().stock.snapshot()
    assert daemon.stock.usage().num_procs == 2300 + len([daemon, daemon.master])


@pytest.mark.parametrize("events", ["on", "off"])
@pytest.mark.parametrize("tried", [False, True], ids=["first-rule", "after-another-rule"])
def test_late_environment_rule_claims_a_process_born_before_it(node, events, tried):
    daemon = node.start(events=events, poll_interval=NEVER)
    older = stranger(daemon)
    # Start times have a grain of 10 ms.
    older.do("sleep 30")
    root = new_family(daemon)
    family = daemon.family(root)["id"]
    if tried:
        daemon.call("TrackEnvironment", id=family, markers=[f"PROCD_TEST_OTHER={root.pid}"])
    marked = marked_child(older, {"PROCD_TEST_LATE": root.pid})
    # A process that no rule has claimed in its first two seconds is not tried again unasked.
    marked.do("sleep", 2100 if tried else 100)
    assert daemon.stock.members(root.pid) == {root.pid}
    daemon.call("TrackEnvironment", id=family, markers=[f"PROCD_TEST_LATE={root.pid}"])
    await_members(daemon, root, marked)
    daemon.stock.kill(root.pid)
    assert_killed(marked, root)
    assert_untouched(older)
