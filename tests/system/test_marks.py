"""A process that has left its parent, its session and its environment is known by its mark."""

import resource

import pytest

from harness import NOBODY, wait_until
from system.support import (
    NEVER,
    assert_killed,
    assert_untouched,
    cpu,
    escapee,
    new_family,
    pids,
    stranger,
)

FIRST_LIMIT, LOCKS = resource.RLIMIT_RTTIME, 10


@pytest.fixture
def polling(node):
    return node.start(events="off", poll_interval=NEVER)


def test_an_escapee_is_listed_charged_and_killed(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root, neighbour = new_family(daemon), new_family(daemon)
    orphan, other = escapee(root), escapee(neighbour)
    orphan.do("burn 300")
    assert daemon.stock.members(root.pid) == pids(root, orphan)
    assert cpu(daemon, root) >= 300_000
    daemon.stock.kill(root.pid)
    assert_killed(orphan, root)
    assert_untouched(other)


def test_a_kill_alone_finds_it_after_the_root_has_gone(polling):
    root = new_family(polling)
    orphan = escapee(root)
    root.exit()
    polling.stock.kill(root.pid)
    assert_killed(orphan)


def test_the_periodic_look_finds_it(node):
    daemon = node.start(events="off", poll_interval=0.05)
    root = new_family(daemon)
    escapee(root)
    wait_until(lambda: daemon.stock.usage(root.pid).num_procs == 2, "the orphan to be counted")


@pytest.mark.root
def test_it_is_found_though_the_job_became_its_users_after_the_registration(polling):
    root = new_family(polling)
    root.do(f"group 0 user {NOBODY}")
    orphan = escapee(root)
    root.exit()
    polling.stock.kill(root.pid)
    assert_killed(orphan)


def test_one_that_is_born_during_a_restart_is_found(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    daemon.stop(9)
    orphan = escapee(root)
    daemon.start().connect_stock().kill(root.pid)
    assert_killed(orphan, root)


@pytest.mark.root
def test_one_that_is_born_during_an_overflow_is_found(node):
    daemon = node.start(events="on", event_buffer="64K", hang_timeout=0)
    root = new_family(daemon)
    with daemon.server.paused():
        root.do("repeat 2000 [ run [ ] ]")
        orphan = escapee(root)
    daemon.stock.kill(root.pid)
    assert_killed(orphan, root)
    assert daemon.status()["events_lost"] > 0


def test_nested_families_keep_their_own_escapees(polling):
    outer = new_family(polling)
    inner = new_family(polling, outer)
    of_outer, of_inner = escapee(outer), escapee(inner)
    assert polling.stock.members(outer.pid) == pids(outer, of_outer)
    assert polling.stock.members(inner.pid) == pids(inner, of_inner)

    polling.stock.unregister(inner.pid)
    late = escapee(inner)
    polling.stock.kill(outer.pid)
    assert_killed(late, of_inner, of_outer)


def test_a_glideins_procd_and_the_nodes_both_keep_an_escapee(node, polling):
    pilot = new_family(polling)
    glidein = node.start(master=pilot.fork(), events="off", poll_interval=NEVER)
    first, second = new_family(glidein), new_family(glidein)
    of_first, of_second = escapee(first), escapee(second)
    assert pids(of_first, of_second) <= polling.stock.members(pilot.pid)
    glidein.stock.kill(first.pid)
    assert_killed(of_first)
    assert_untouched(of_second)


def test_a_limit_that_is_finite_already_is_left_alone(polling):
    root = polling.spawn()
    resource.prlimit(root.pid, FIRST_LIMIT, (100, 200))
    polling.stock.register(root.pid)
    orphan = escapee(root)
    assert resource.prlimit(orphan.pid, FIRST_LIMIT) == (100, 200)
    assert polling.stock.members(root.pid) == pids(root, orphan)


@pytest.mark.root
def test_a_copied_mark_brings_no_other_user_in(polling):
    root = new_family(polling)
    forger = stranger(polling)
    resource.prlimit(forger.pid, FIRST_LIMIT, resource.prlimit(root.pid, FIRST_LIMIT))
    root.do(f"group 0 user {NOBODY}")
    forger.do(f"group 0 user {NOBODY - 1}")
    child = forger.fork()
    assert polling.stock.members(root.pid) == pids(root)
    polling.stock.kill(root.pid)
    assert_killed(root)
    assert_untouched(child)


def test_a_later_family_does_not_inherit_an_earlier_ones_escapee(polling):
    earlier = new_family(polling)
    polling.stock.unregister(earlier.pid)
    orphan = escapee(earlier)
    polling.stock.register(earlier.pid)
    polling.stock.kill(earlier.pid)
    assert_killed(earlier)
    assert_untouched(orphan)


def test_marks_can_be_turned_off(node):
    daemon = node.start(marks=False)
    before = resource.prlimit(daemon.master.pid, FIRST_LIMIT)
    assert resource.prlimit(new_family(daemon).pid, FIRST_LIMIT) == before


def test_a_successor_marks_a_family_that_has_no_mark(node):
    first = node.start(events="off", marks=False)
    root = new_family(first)
    child = root.fork()
    first.stock.usage(root.pid)
    first.stop(9)
    second = node.start(
        master=first.master, directory=first.directory, events="off", poll_interval=NEVER
    )
    second.status()
    orphans = escapee(root), escapee(child)
    second.stock.kill(root.pid)
    assert_killed(*orphans, child, root)


def test_a_family_that_cannot_be_marked_is_reported_by_a_successor_too(polling):
    root = polling.spawn()
    for limit in (FIRST_LIMIT, LOCKS, resource.RLIMIT_RSS):
        resource.prlimit(root.pid, limit, (1 << 30, 1 << 30))
    polling.stock.register(root.pid)
    for _ in range(2):
        assert polling.feature("marks")["state"] == "failing"
        polling.stop(9)
        polling.start()


@pytest.mark.parametrize("order", [1, -1], ids=["outermost-first", "innermost-first"])
def test_an_escapee_of_families_that_have_finished_is_the_outer_ones(polling, order):
    roots = [new_family(polling)]
    for _ in range(3):
        roots.append(new_family(polling, roots[-1]))
    for count, root in enumerate(roots[1:][::order], 1):
        polling.stock.unregister(root.pid)
        wait_until(lambda count=count: len(polling.call("History")["families"]) == count)
    orphan = escapee(roots[-1])
    polling.stock.kill(roots[0].pid)
    assert_killed(orphan)


def test_a_job_may_lift_the_limits_that_scripts_commonly_do(polling):
    root = new_family(polling)
    for limit in (LOCKS, resource.RLIMIT_RSS):
        assert resource.prlimit(root.pid, limit) == resource.prlimit(polling.master.pid, limit)
