"""Starters and startds that crash."""

import random

from harness import StockError, wait_until
from system.support import (
    GID,
    NEVER,
    assert_killed,
    cpu,
    gid_pool,
    nesting,
    new_family,
    open_files,
    pids,
)


def test_job_of_a_crashed_starter_stays_killable_and_counted(node, mode):
    daemon = node.start("-S", -1, **mode, poll_interval=NEVER)
    startd = new_family(daemon, watcher=daemon.master)
    starter = new_family(daemon, startd, startd)
    job = new_family(daemon, starter, starter)
    child = job.fork()
    child.do("burn 50 child [ burn 50 ] wait")
    watch = daemon.connect().watch()
    starter.kill()
    assert watch.event("watcher_died")["pid"] == starter.pid
    assert job.pid not in nesting(daemon)
    assert daemon.stock.usage(starter.pid).num_procs == 2
    daemon.stock.kill(starter.pid)
    assert_killed(child, job)
    assert 90_000 <= cpu(daemon, starter) < 140_000
    daemon.stock.unregister(starter.pid)
    assert 90_000 <= cpu(daemon, startd) < 150_000


def crash_a_startd(daemon, generator):
    """Returns every process that it had."""
    stock = daemon.stock
    startd = new_family(daemon, watcher=daemon.master)
    starters = [new_family(daemon, startd, startd) for _ in range(2)]
    jobs = [new_family(daemon, starter, starter) for starter in starters]
    assert [stock.allocate_gid(job.pid) for job in jobs] == [GID, GID + 1]
    children = [job.fork() for job in jobs]
    stock.snapshot()

    steps = [(stock.kill, job.pid) for job in starters + jobs]
    steps += [(stock.unregister, job.pid) for job in starters + jobs]
    steps += [(stock.suspend, job.pid) for job in jobs]
    steps += [(job.signal, 9) for job in starters]
    steps = [*generator.sample(steps, generator.randrange(len(steps))), (startd.signal, 9)]
    generator.shuffle(steps)
    for step, argument in steps:
        try:
            step(argument)
        except StockError as error:
            assert error.status.name == "FAMILY_NOT_FOUND"
    startd.wait()
    stock.kill(startd.pid)
    stock.unregister(startd.pid)
    return [startd, *starters, *jobs, *children]


def own_descriptors(daemon):
    """All but the sockets, since workers come and go."""
    return sum(not name.startswith("socket:") for name in open_files(daemon))


def test_startd_in_a_crash_loop_leaks_nothing(node, mode):
    daemon = node.start(*gid_pool(2), **mode)
    generator = random.Random(1)
    daemon.stock.snapshot()
    before = own_descriptors(daemon)
    for _ in range(30):
        processes = crash_a_startd(daemon, generator)
        wait_until(lambda processes=processes: not any(job.alive for job in processes))
        wait_until(lambda: len(daemon.call("List")["families"]) == 1, "the families to go")
    assert daemon.stock.members() == pids(daemon, daemon.master)
    wait_until(lambda: own_descriptors(daemon) <= before, "descriptors to be closed")
