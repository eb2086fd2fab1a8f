"""Who is in a family, and that a kill reaches them and nobody else."""

import signal
from pathlib import Path

import pytest

from harness import Status, proc_status, program, wait_until
from harness.job import JOB
from system.support import (
    GID,
    KILLED,
    NEVER,
    add_marker,
    assert_killed,
    assert_untouched,
    await_members,
    cpu,
    gid_pool,
    nesting,
    new_family,
    own_cpu,
    pids,
    refused,
    stranger,
    usage,
    wait_for_log,
)

ODD_NAMES = [b"a b", b"x) S 1 (", b"a\nPPid:\t1", b"\xff\xfe\x80", b"", b"back\\nslash"]


def test_descendants_belong_and_strangers_do_not(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root, outsider, sibling = new_family(daemon), stranger(daemon), daemon.spawn()
    line = [root]
    for _ in range(10):
        line.append(line[-1].fork())
    assert daemon.stock.usage(root.pid).num_procs == 11
    assert daemon.stock.members(root.pid) == pids(*line)
    line.append(line[-1].fork())
    daemon.stock.kill(root.pid)
    assert_killed(*line[::-1])
    assert_untouched(outsider)
    assert_untouched(sibling)


def test_member_stays_whatever_it_does(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    member = root.fork()
    daemon.stock.snapshot()
    member.do("setsid")
    member.set_environment({})
    member.do("dumpable 0")
    root.exit()
    child = member.fork()
    assert daemon.stock.members(root.pid) == pids(member, child)
    daemon.stock.kill(root.pid)
    assert_killed(child, member)


def test_polling_finds_children_with_no_request(node):
    daemon = node.start("-S", -1, events="off", poll_interval=0.05)
    root = daemon.spawn()
    daemon.stock.register(root.pid, 0, -1)
    before = daemon.status()["processes"]
    child = root.fork()
    wait_until(lambda: daemon.status()["processes"] > before, "a poll")
    root.exit()
    assert daemon.stock.members(root.pid) == {child.pid}


def test_events_catch_a_daemon_that_hides(node):
    daemon = node.start(events="on", hang_timeout=0)
    root = new_family(daemon)
    with daemon.server.paused():
        hidden = root.daemonize()
        hidden.set_environment({})
        hidden.do("dumpable 0")
        root.exit()
    assert daemon.family(root)["tracking"] == "events"
    daemon.stock.kill(root.pid)
    assert_killed(hidden)


def test_child_that_takes_its_grandparent_for_a_parent(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    member = root.fork()
    daemon.stock.snapshot()
    sibling = member.do("sibling [ sleep 100000 ]")
    assert daemon.stock.members(root.pid) == {root.pid, member.pid, sibling}


def test_polling_admits_what_it_is(node):
    daemon = node.start(events="off")
    family = daemon.family(new_family(daemon))
    assert family["tracking"] == "polling"
    assert family["tracking_reason"]


def start_chains(root):
    """Processes that keep forking and exiting, for longer than the test would wait."""
    root.do("repeat 3 [ daemon [ chain 20000 ] ] sleep 50")


def test_events_kill_a_fork_chain(node):
    daemon = node.start(events="on")
    for _ in range(5):
        root = new_family(daemon)
        start_chains(root)
        daemon.stock.kill(root.pid)
        root.wait_all()
        wait_until(lambda root=root: daemon.stock.usage(root.pid).num_procs == 0)


def test_kill_outlasts_the_unregistration_that_follows_it(node):
    daemon = node.start(events="on")
    for _ in range(5):
        root = new_family(daemon)
        start_chains(root)
        daemon.stock.kill(root.pid)
        daemon.stock.unregister(root.pid)
        root.wait_all()
    assert_untouched(daemon.spawn())


def test_kill_outruns_a_job_that_keeps_forking(node, mode):
    daemon = node.start(**mode)
    for _ in range(5):
        root = new_family(daemon)
        root.do("repeat 2 [ child [ repeat 300 [ child [ sleep 100000 ] ] sleep 100000 ] ] sleep 5")
        daemon.stock.kill(root.pid)
        root.wait_all()


def test_polling_kill_reaches_a_marked_orphan_of_the_kill_itself(node):
    daemon = node.start(events="off")
    for _ in range(40):
        root = new_family(daemon)
        root.set_environment(add_marker(daemon, root))
        root.do("child [ repeat 40 [ child [ sleep 100000 ] ] sleep 100000 ]")
        daemon.stock.kill(root.pid)
        root.wait_all()


def test_suspension_holds_a_job_that_keeps_forking(node):
    daemon = node.start(events="on")
    root = new_family(daemon)
    start_chains(root)
    daemon.stock.suspend(root.pid)
    family = daemon.family(root)["id"]

    def states():
        return [p.get("state") for p in daemon.call("ListProcesses", id=family)["processes"]]

    wait_until(lambda: len(found := states()) >= 4 and set(found) == {"T"}, "all to stop")
    daemon.stock.resume(root.pid)
    wait_until(lambda: "T" not in states(), "all to run")
    daemon.stock.kill(root.pid)
    root.wait_all()


def test_environment_rule_needs_every_marker(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    wanted = {"_CONDOR_ANCESTOR_7": f"{root.host_pid}:1:2", "_CONDOR_ANCESTOR_8": "3:4:5"}
    daemon.stock.track_environment(root.pid, [f"{name}={value}" for name, value in wanted.items()])
    environments = [
        {"PADDING": "x" * 50000, **wanted, "_CONDOR_ANCESTOR_9": "6:7:8"},
        {"_CONDOR_ANCESTOR_8": "3:4:5"},
        {**wanted, "_CONDOR_ANCESTOR_8": "3:4:55"},
    ]
    match, *others = jobs = [stranger(daemon) for _ in environments]
    for job, env in zip(jobs, environments, strict=True):
        job.set_environment(env)
    child = match.fork()
    child.set_environment({})
    daemon.stock.kill(root.pid)
    assert_killed(child, match)
    for job in others:
        assert_untouched(job)


def test_marked_orphan_dies_with_its_family(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    root.set_environment(add_marker(daemon, root))
    orphan = root.daemonize()
    root.exit()
    daemon.stock.kill(root.pid)
    assert_killed(orphan)


def test_child_of_a_marked_orphan_can_be_registered(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    root.set_environment(add_marker(daemon, root))
    inner = new_family(daemon, root.daemonize())
    assert nesting(daemon)[inner.pid] == root.pid
    daemon.stop(signal.SIGKILL)
    orphan = root.daemonize()
    inner = new_family(daemon.start(), orphan)
    assert nesting(daemon)[inner.pid] == root.pid


def test_native_family_of_a_marked_orphans_child_lies_within_the_job(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    root.set_environment(add_marker(daemon, root))
    inner = root.daemonize().fork()
    daemon.call("Register", pid=inner.pid)
    assert nesting(daemon).get(inner.pid) == root.pid


def test_marked_orphan_goes_to_the_deepest_family(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    outer = new_family(daemon)
    inherited = add_marker(daemon, outer)
    inner = new_family(daemon, outer)
    env = {**inherited, "_CONDOR_ANCESTOR_2": "3:4:5"}
    daemon.stock.track_environment(inner.pid, [f"{name}={value}" for name, value in env.items()])
    inner.set_environment(env)
    orphan = inner.daemonize()
    await_members(daemon, inner, orphan)


def test_marker_cannot_move_a_process_out_of_its_family(node, mode):
    daemon = node.start(**mode)
    root, other = new_family(daemon), new_family(daemon)
    env = add_marker(daemon, other)
    member = root.fork()
    member.set_environment(env)
    assert daemon.stock.members(root.pid) == pids(root, member)


def test_rules_claim_neither_the_old_nor_everybody_nor_after_their_end(node, mode):
    daemon = node.start(**mode)
    old = stranger(daemon)
    old.do("sleep 30")
    root = new_family(daemon)
    daemon.stock.track_environment(root.pid, [])
    env = add_marker(daemon, root)
    old.set_environment(env)
    stranger(daemon)
    assert daemon.stock.members(root.pid) == {root.pid}
    daemon.stock.unregister(root.pid)
    late = stranger(daemon)
    late.set_environment(env)
    assert late.pid not in daemon.stock.members()


@pytest.mark.root
@pytest.mark.parametrize("events", ["on", "off"])
def test_gid_rule(node, events):
    daemon = node.start(*gid_pool(2), events=events, poll_interval=NEVER)
    root = new_family(daemon)
    gid = daemon.stock.allocate_gid(root.pid)
    holder, other = stranger(daemon), stranger(daemon)
    holder.do(f"group {gid} user 4321 dumpable 0")
    other.do("group", GID + 1)
    daemon.stock.kill(root.pid)
    assert holder.wait() == KILLED
    assert_untouched(other)


def test_odd_names(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    children = [root.fork() for _ in ODD_NAMES]
    for child, name in zip(children, ODD_NAMES, strict=True):
        child.do("name", name, "child", "[", "burn", 50, "]", "wait")
    parents = {p.pid: p.ppid for p in daemon.stock.dump(root.pid)[0].processes}
    assert parents == {root.pid: daemon.master.pid} | dict.fromkeys(pids(*children), root.pid)
    assert cpu(daemon, root) >= len(children) * 30_000
    listed = {p["pid"]: p["command"] for p in daemon.call("ListProcesses")["processes"]}
    assert [listed[child.pid] for child in children[:2]] == ["a b", "x) S 1 ("]
    daemon.stock.kill(root.pid)
    assert_killed(*children)


def test_threads_are_not_processes_and_their_children_are(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    root.do("repeat 3 [ thread [ child [ sleep 100000 ] sleep 100000 ] ]")
    wait_until(lambda: daemon.stock.usage(root.pid).num_procs == 4)
    assert usage(daemon, root)["threads"] == 7
    daemon.stock.kill(root.pid)
    root.wait_all()


def test_process_lives_on_after_its_main_thread(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    root.do("alloc 20")
    before = own_cpu(root)
    root.start("thread [ sleep 50 child [ sleep 100000 ] burn 100 sleep 100000 ] exit-thread")
    wait_until(lambda: proc_status(root.host_pid)["State"][0] == "Z", "the main thread's end")
    wait_until(lambda: cpu(daemon, root) >= before + 100_000, "the thread's CPU time")
    wait_until(lambda: len(daemon.stock.members(root.pid)) == 2, "the thread's child")
    assert daemon.family(root)["root_alive"]
    assert 19 << 20 <= usage(daemon, root)["memory_bytes"] < 30 << 20
    daemon.stock.kill(root.pid)
    root.wait_all()


def test_exec_from_another_thread_is_no_death(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    script = ["burn", 50, "child", "[", "sleep", 100000, "]", "wait"]
    root.start("thread [ burn 50 exec", program(JOB), *script, "]", "sleep", 100000)
    wait_until(lambda: len(daemon.stock.members(root.pid)) == 2)
    assert 100_000 <= cpu(daemon, root) < 145_000
    daemon.stock.kill(root.pid)
    assert root.wait() == KILLED


@pytest.mark.root
@pytest.mark.parametrize("events", ["on", "off"])
def test_job_in_a_pid_namespace_of_its_own(node, events):
    daemon = node.start(events=events)
    root = new_family(daemon)
    inside = root.fork_namespace().fork()
    assert inside.host_pid in daemon.stock.members(root.pid)
    daemon.stock.kill(root.pid)
    wait_until(lambda: not inside.alive)


@pytest.mark.root
@pytest.mark.parametrize("how", ["events", "overflow", "polling", "namespace"])
def test_recycled_pid_is_neither_counted_nor_signalled(node, how):
    options = {
        "events": {"events": "on"},
        "overflow": {"events": "on", "event_buffer": "64K"},
        "polling": {"events": "off"},
        "namespace": {"namespace": True},
    }
    daemon = node.start(**options[how], hang_timeout=0)
    root, outsider = new_family(daemon), stranger(daemon)
    member = root.fork()
    assert daemon.stock.members(root.pid) == pids(root, member)
    with daemon.server.paused():
        outsider.do(f"repeat {300 if how == 'overflow' else 0} [ run [ ] ]")
        # Start times have a grain of 10 ms, in which no real node goes through all its pids.
        member.do("sleep 25")
        member.exit()
        root.exit()
        next_owners = [outsider.fork(pid=job.pid) for job in (root, member)]
        next_owners[1].do("burn 100")
        next_owners.append(next_owners[1].fork())
    daemon.stock.signal(root.pid, signal.SIGKILL)
    daemon.stock.suspend(root.pid)
    daemon.stock.kill(root.pid)
    assert daemon.stock.members(root.pid) == set()
    assert cpu(daemon, root) < 50_000
    for next_owner in next_owners:
        assert_untouched(next_owner)


@pytest.mark.root
@pytest.mark.parametrize("events", ["on", "off"])
def test_family_keeps_its_name_when_its_roots_pid_is_recycled(node, events):
    daemon = node.start(events=events)
    parent = daemon.spawn()
    old = new_family(daemon, parent)
    leftover = old.fork()
    daemon.stock.snapshot()
    old.do("sleep 25")
    old.exit()
    new = parent.fork(pid=old.pid)
    with refused(Status.ALREADY_REGISTERED):
        daemon.stock.register(new.pid)
    daemon.stock.kill(old.pid)
    daemon.stock.unregister(old.pid)
    daemon.stock.register(new.pid)
    assert_killed(leftover)
    assert daemon.stock.members(new.pid) == {new.pid}
    assert_untouched(new)


def test_overflow_is_counted_logged_and_repaired(node):
    daemon = node.start(events="on", event_buffer="64K", hang_timeout=0)
    root, outsider = new_family(daemon), stranger(daemon)
    root.set_environment(add_marker(daemon, root))
    leaver = root.fork()
    with daemon.server.paused():
        root.do("repeat 2000 [ run [ ] ]")
        leaver.exit()
        child, orphan, foreign = root.fork(), root.daemonize(), outsider.fork()
        grandchild = child.fork()
    await_members(daemon, root, child, grandchild, orphan)
    status = daemon.status()
    assert status["events_lost"] > 1000
    assert status["rescans"] >= 1
    wait_for_log(daemon, "event overflow")
    assert cpu(daemon, root) >= 0.9 * root.do("reaped-cpu")
    daemon.stock.kill(root.pid)
    assert_killed(grandchild, child, orphan)
    assert_untouched(foreign)


def test_kill_right_after_an_overflow(node):
    daemon = node.start(events="on", event_buffer="64K", hang_timeout=0)
    root = new_family(daemon)
    with daemon.server.paused():
        root.do("repeat 300 [ child [ ] wait ]")
        child = root.fork()
        grandchild = child.fork()
        daemon.stock.send("kill", root.pid.to_bytes(4, "little"))
    daemon.stock.receive()
    assert_killed(grandchild, child, root)


def test_environment_rule_claims_a_process_whose_main_thread_has_exited(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    job = stranger(daemon)
    job.set_environment({"JOB": "7"})
    job.start("thread [ sleep 100000 ] exit-thread")
    wait_until(lambda: "State:\tZ" in Path(f"/proc/{job.host_pid}/status").read_text())
    daemon.stock.track_environment(root.pid, ["JOB=7"])
    daemon.stock.kill(root.pid)
    assert_killed(job)
