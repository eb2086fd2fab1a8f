"""Many families, many processes and few descriptors."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from harness import wait_until
from system.support import NEVER, descriptors, helper, nesting, new_family


@pytest.mark.parametrize("limit", [1024, 64])
@pytest.mark.parametrize("events", ["on", "off"])
def test_more_families_than_descriptors(node, events, limit):
    daemon = node.start(events=events, nofile=(limit, limit))
    starters = [new_family(daemon) for _ in range(350)]
    jobs = [new_family(daemon, starter, starter) for starter in starters]
    assert daemon.stock.usage().num_procs == len(starters + jobs + [daemon, daemon.master])
    assert all(daemon.stock.usage(job.pid).num_procs == 1 for job in jobs)
    starters[-1].kill()
    wait_until(lambda: jobs[-1].pid not in nesting(daemon), "the last watcher's death")
    assert len(nesting(daemon.restart())) == 699
    for starter in starters:
        daemon.stock.kill(starter.pid)
    wait_until(lambda: not any(job.alive for job in jobs + starters))


def test_queries_leak_no_descriptor(node):
    daemon = node.start(env={"_condor_USE_PSS": "TRUE"})
    root = new_family(daemon)
    root.fork()
    daemon.stock.dump()
    daemon.stock.usage(root.pid)
    before = descriptors(daemon)
    for _ in range(2000):
        daemon.stock.usage(root.pid)
    # A worker may have been started meanwhile.
    assert descriptors(daemon) <= before + 3


@pytest.mark.parametrize("events", ["on", "off"])
def test_dump_larger_than_a_pipe(node, events):
    daemon = node.start(events=events)
    root = new_family(daemon)
    root.do("repeat 2200 [ child [ sleep 100000 ] ]")
    processes = daemon.stock.dump(root.pid)[0].processes
    assert len({process.pid for process in processes}) == len(processes) == 2201
    assert all(process.birthday > 0 for process in processes)
    daemon.stock.kill(root.pid)
    root.wait_all()
    wait_until(lambda: daemon.stock.usage(root.pid).num_procs == 0)


def bytes_read(daemon):
    """By the daemon and its helpers, from /proc above all."""
    total = 0
    for pid in (daemon.server.host_pid, *daemon.helpers()):
        with open(f"/proc/{pid}/io") as counters:
            total += int(counters.readline().split()[1])
    return total


@pytest.mark.parametrize("events", ["on", "off"])
def test_work_for_a_job_does_not_grow_with_the_node(node, events):
    def cost_of_jobs():
        # Each newcomer is read once, whenever that may be.
        daemon.stock.dump()
        before = bytes_read(daemon)
        for _ in range(20):
            job = new_family(daemon, starter, starter)
            daemon.stock.usage(job.pid)
            daemon.stock.kill(job.pid)
            job.wait()
            daemon.stock.unregister(job.pid)
        return bytes_read(daemon) - before

    daemon = node.start("-S", -1, events=events, poll_interval=600)
    starter = new_family(daemon)
    quiet = cost_of_jobs()
    node.spawn().do("repeat 300 [ child [ sleep 100000 ] ]")
    new_family(daemon).do("repeat 300 [ child [ sleep 100000 ] ]")
    # The newcomers' memory is read once too, in the background.
    wait_until(lambda: cost_of_jobs() < 2 * quiet, "jobs to cost what they did")


def status_number(pid, key):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{key}:"))


def test_a_worker_has_no_copy_of_the_families(node):
    daemon = node.start(standalone=True, state=False, history=False, log_level="error")
    client, labels = daemon.connect(), {f"key{n}": 250 * "x" for n in range(16)}
    server, root = daemon.server.host_pid, node.spawn()
    small = status_number(server, "RssAnon")
    for _ in range(1000):
        client.call("Unregister", id=client.call("Register", pid=root.pid, labels=labels)["id"])
    growth = status_number(server, "RssAnon") - small
    assert growth > 4000

    def new_worker_is_small():
        old = {pid for pid, name in daemon.helpers().items() if name == "procd-worker"}
        for pid in old:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not old & set(daemon.helpers()))
        client.call("Get", id=client.call("Register", pid=root.fork().pid)["id"])
        return status_number(helper(daemon, "procd-worker"), "RssAnon") < small + growth / 2

    # On a busy machine the spawner can be too slow, and the server forks the worker itself.
    wait_until(new_worker_is_small)


def test_an_idle_daemon_that_polls_rests_between_looks_and_loses_nothing(node):
    def rests():
        before = status_number(daemon.server.host_pid, "voluntary_ctxt_switches")
        time.sleep(2)
        return status_number(daemon.server.host_pid, "voluntary_ctxt_switches") == before

    daemon = node.start("-S", -1, events="off", poll_interval=600)
    root = new_family(daemon)
    wait_until(rests, "two seconds without a wake-up")
    orphan = root.daemonize()
    daemon.stock.kill(root.pid)
    wait_until(lambda: not orphan.alive)


def test_a_worker_that_the_server_had_to_fork_itself_does_not_stay(node):
    daemon = node.start(events="off", poll_interval=NEVER, state=False, history=False)
    root = new_family(daemon)

    def named(wanted):
        return {pid for pid, name in daemon.helpers().items() if name == wanted}

    def work():
        root.do("run [ burn 1 ]")
        daemon.stock.usage(root.pid)
        return named("procd-worker") - earlier

    (spawner,) = wait_until(lambda: named("procd-spawner"))
    os.kill(spawner, signal.SIGSTOP)
    earlier = named("procd-worker")
    for pid in earlier:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    copies = wait_until(work, "a new worker")
    os.kill(spawner, signal.SIGCONT)
    wait_until(lambda: not copies & named("procd-worker"), "it to end")
