"""What a family has used, against what the kernel told the job itself."""

import signal
import time

import pytest

from harness import MIB, wait_until
from system.support import NEVER, SECOND, cpu, new_family, own_cpu, total_cpu, usage


def test_short_children_that_are_waited_for(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    truth = root.do("repeat 100 [ child [ burn 5 ] wait ] reaped-cpu") + own_cpu(root)
    assert cpu(daemon, root) == pytest.approx(truth, rel=0.05)


@pytest.mark.parametrize("events", ["on", "off"])
def test_children_are_counted_once_however_often_they_are_seen(node, events):
    daemon = node.start(events=events, poll_interval=0.05)
    root = new_family(daemon)
    family, client = daemon.family(root)["id"], daemon.connect()
    root.do("child [ repeat 10 [ child [ repeat 4 [ child [ burn 15 ] ] wait burn 5 ] wait ] ]")
    seen = [{"cpu_user_usec": 0, "cpu_system_usec": 0, "memory_peak_bytes": 0, "processes": 2}]
    while seen[-1]["processes"] > 1:
        seen.append(client.call("GetUsage", id=family)["usage"])
        time.sleep(0.003)
    truth = root.do("wait reaped-cpu") + own_cpu(root)
    assert cpu(daemon, root) == pytest.approx(truth, rel=0.05)
    for field in ("cpu_user_usec", "cpu_system_usec", "memory_peak_bytes"):
        values = [figures[field] for figures in seen]
        assert values == sorted(values), field


def test_short_children_that_nobody_waits_for(node):
    daemon = node.start(events="on")
    root = new_family(daemon)
    root.do(f"ignore {signal.SIGCHLD.value} repeat 200 [ child [ burn 5 ] wait ]")
    assert root.do("reaped-cpu") == 0
    assert cpu(daemon, root) == pytest.approx(root.do("tally") + own_cpu(root), rel=0.2)


def test_mix_of_orphans_and_waited_children(node):
    daemon = node.start(events="on")
    root = new_family(daemon)
    root.do("repeat 20 [ daemon [ burn 10 ] sleep 10 ]")
    wait_until(lambda: usage(daemon, root)["processes"] == 1)
    orphans = root.do("tally")
    truth = orphans + root.do("repeat 100 [ run [ burn 10 ] ] reaped-cpu") + own_cpu(root)
    assert cpu(daemon, root) == pytest.approx(truth, rel=0.05)


def test_orphans_that_a_subreaper_waits_for_are_counted_once(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    root.do("adopt")
    for _ in range(4):
        root.do("run [ repeat 4 [ child [ burn 25 sleep 30 ] ] sleep 30 ]")
        cpu(daemon, root)
        root.do("wait")
    truth = root.do("reaped-cpu") + own_cpu(root)
    # An exit record can be half a tick high, and a total that was read before the wait stays so.
    assert cpu(daemon, root) == pytest.approx(truth, rel=0.2)


def test_neighbours_of_one_starter_are_charged_their_own(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    starter = new_family(daemon)
    jobs = {new_family(daemon, starter, starter): ms for ms in (300, 100, 0)}
    for job, ms in jobs.items():
        job.do("burn", ms)
        cpu(daemon, job)
    starter.do("run [ burn 100 ]")
    truths = {job: own_cpu(job) for job in jobs}
    # A look between two of the exits would find one job dead, and charge it the starter's child.
    with daemon.server.paused():
        for job in jobs:
            job.exit()
    for job, truth in truths.items():
        assert cpu(daemon, job) == pytest.approx(truth, abs=25_000)
    total = starter.do("reaped-cpu") + own_cpu(starter)
    assert total > 490_000 and cpu(daemon, starter) == pytest.approx(total, rel=0.07)


def test_threads_that_have_ended(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    job = root.fork()
    job.do("repeat 20 [ thread [ burn 15 ] ]")
    wait_until(lambda: usage(daemon, root)["threads"] == 2)
    job.exit()
    assert cpu(daemon, root) == pytest.approx(root.do("reaped-cpu"), rel=0.1)


def test_final_usage_of_a_job_whose_root_has_been_reaped(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    starter = new_family(daemon)
    job = new_family(daemon, starter, starter)
    job.do("burn 100 repeat 60 [ child [ burn 5 ] wait ]")
    job.exit()
    truth = starter.do("reaped-cpu")
    daemon.stock.kill(job.pid)
    assert cpu(daemon, job) == pytest.approx(truth, rel=0.1)
    assert cpu(daemon, starter) == pytest.approx(truth, rel=0.1)
    before = cpu(daemon, starter)
    daemon.stock.unregister(job.pid)
    assert before <= cpu(daemon, starter) < truth * 1.1


def test_usage_is_fresh_and_survives_the_kill(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    child = root.fork()
    for expected in (50_000, 100_000):
        child.do("burn 50")
        assert expected <= cpu(daemon, root) < expected + 30_000
    child.do("burn 100 alloc 30")
    truth = own_cpu(child)
    daemon.stock.kill(root.pid)
    child.wait()
    root.wait()
    final = usage(daemon, root)
    assert final["processes"] == final["memory_bytes"] == 0
    assert total_cpu(final) == pytest.approx(truth, rel=0.15)
    # An exit record counts only if it shows over 4 MiB more than the samples did.
    assert final["memory_peak_bytes"] >= 25 * MIB


def test_stock_record_rounds_the_sum_and_not_each_process(daemon):
    root = new_family(daemon)
    root.do("repeat 26 [ child [ burn 50 ] ] wait")
    record, exact = daemon.stock.usage(root.pid), usage(daemon, root)
    assert (record.user_cpu, record.sys_cpu) == (1, 0)
    assert exact["cpu_user_usec"] > 4 * exact["cpu_system_usec"]


def test_system_time_is_told_apart(daemon):
    root = new_family(daemon)
    root.do("repeat 20 [ alloc 64 free ]")
    figures = usage(daemon, root)
    assert figures["cpu_system_usec"] > 2 * figures["cpu_user_usec"]


def test_cpu_percentage_follows_the_load(daemon):
    earliest = time.monotonic()
    root = new_family(daemon)
    began = time.monotonic()
    root.do("repeat 12 [ burn 20 sleep 80 ]")
    shortest = time.monotonic() - began
    seconds_per_second = daemon.stock.usage(root.pid).percent_cpu / 100
    longest, used = time.monotonic() - earliest, own_cpu(root) / SECOND
    assert 0.5 * used / longest <= seconds_per_second <= 1.5 * used / shortest
    wait_until(lambda: daemon.stock.usage(root.pid).percent_cpu < 1, "the idle job to show it")


def test_memory_is_current_and_the_peak_stays(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    jobs = [root, new_family(daemon, root)]
    for job in jobs:
        job.do("alloc 40")
    full = daemon.stock.usage(root.pid)
    assert 80 << 10 <= full.total_rss < 90 << 10
    assert full.total_rss <= full.total_image <= full.max_image
    assert 79 * MIB <= usage(daemon, root)["memory_bytes"] < 84 * MIB
    for job in jobs:
        job.do("free")
    after = daemon.stock.usage(root.pid)
    assert after.total_rss < 10 << 10
    assert after.max_image == full.max_image
    assert 79 * MIB <= usage(daemon, root)["memory_peak_bytes"] < 90 * MIB


def test_page_cache_is_not_memory(daemon):
    root = new_family(daemon)
    root.do("alloc 20 write", daemon.directory / "output", 60)
    assert 19 * MIB <= usage(daemon, root)["memory_peak_bytes"] < 25 * MIB


def test_peak_between_two_looks(node, mode):
    daemon = node.start(**mode, poll_interval=NEVER)
    root = new_family(daemon)
    root.do("alloc 100 free")
    # A sample on the way up stands if it came within 4 MiB of the kernel's mark.
    assert 95 * MIB <= usage(daemon, root)["memory_peak_bytes"] < 110 * MIB


def test_brief_peak_of_a_child_that_was_never_seen_alive(node):
    daemon = node.start(events="on", hang_timeout=0)
    root = new_family(daemon)
    with daemon.server.paused():
        root.do("repeat 2 [ child [ thread [ ] alloc 400 free ] wait ]")
    assert 398 * MIB <= usage(daemon, root)["memory_peak_bytes"] < 420 * MIB
    assert daemon.stock.usage(root.pid).max_image >= 400 << 10


@pytest.mark.parametrize(("value", "measured"), [(None, 0), ("TRUE", 1), ("1", 1), ("false", 0)])
def test_proportional_size_only_on_request(node, value, measured):
    daemon = node.start(env={"_condor_USE_PSS": value} if value else None)
    root = new_family(daemon)
    root.do("alloc 40 repeat 3 [ child [ sleep 100000 ] ]")
    record = daemon.stock.usage(root.pid)
    assert record.total_rss >= 160 << 10
    assert record.pss_available == measured
    assert record.total_pss == pytest.approx(measured * (41 << 10), rel=0.1)


@pytest.mark.root
def test_instructions_are_counted_for_each_family_and_last(node):
    """The preloaded counter counts one instruction for each nanosecond of CPU time."""

    def counted(root):
        return daemon.stock.usage(root.pid).instructions

    def counted_family():
        root = new_family(daemon)
        wait_until(lambda: counted(root) >= 0, "the counter to be opened")
        return root

    daemon = node.start(preload="counter")
    root, neighbour = counted_family(), counted_family()
    assert daemon.feature("instructions")["state"] == "ok"
    root.do("burn 50 run [ burn 100 ] join 2 [ burn 25 ]")
    # On a virtual machine this counter also runs while the host has taken the processor away.
    assert 190e6 <= counted(root) < 380e6
    assert counted(root) <= usage(daemon, root)["instructions"] <= counted(root)
    assert counted(neighbour) < 50e6

    before = counted(root)
    daemon.restart()
    assert counted(root) >= before
    wait_until(lambda: root.do("burn 10") or counted(root) > before, "the count to go on")
    before = counted(root)
    daemon.stock.kill(root.pid)
    root.wait()
    assert before <= counted(root) < before + 50e6


@pytest.mark.parametrize(
    ("options", "why"),
    [({"instructions": False}, "setting"), ({"env": {"TEST_COUNTER": "absent"}}, "no hardware")],
    ids=["turned-off", "no-hardware"],
)
def test_instructions_are_unknown_without_a_counter(node, options, why):
    daemon = node.start(preload="counter", **options)
    root = new_family(daemon)
    root.do("run [ burn 20 ]")
    wait_until(lambda: why in daemon.feature("instructions")["detail"], "the reason")
    assert daemon.feature("instructions")["state"] == "off"
    assert daemon.stock.usage(root.pid).instructions == -1
    assert "instructions" not in usage(daemon, root)
