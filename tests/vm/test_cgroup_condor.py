"""Cgroups under HTCondor: those that old starters ask for, and those that new ones make."""

import contextlib
import os
import signal
import struct

import pytest

from harness import MIB, StockError, VarlinkError, wait_until
from harness.pool import POOL_TIMEOUT, Pool, check_job_records
from harness.procctl import Procctl
from system.support import own_cpu, signal_workers, total_cpu
from vm import cgroups
from vm.cgroups import KILLED, NAME, STARTERS_CONTROLLERS, is_gone, is_inside, start_job

pytestmark = cgroups.every_layout


def test_track_via_cgroup(site):
    daemon = site.start(standalone=False, events="off")
    stock, job = daemon.stock, daemon.spawn()
    stock.register(job.pid)
    early = job.fork()
    stock.snapshot()
    before = cgroups.all_cgroups()
    for name in ("/", "..", "a/../..", "//./", "a\0b"):
        with pytest.raises(StockError, match="NO_CGROUP"):
            stock.track_cgroup(job.pid, name)
    assert cgroups.all_cgroups() <= before

    stock.track_cgroup(job.pid, NAME[1:])
    for member in (job, early):
        assert {cgroups.cgroup_of(member, each) for each in STARTERS_CONTROLLERS} == {NAME}
    cgroups.memory_limit_file(NAME).write_text(str(200 * MIB))
    orphan = job.daemonize()
    orphan.do("alloc 20 thread [ sleep 60000 ]")
    usage = wait_until(lambda: (found := stock.usage(job.pid)).total_rss > 19 * 1024 and found)
    assert usage.total_rss <= usage.total_image < 30 * 1024
    assert usage.num_procs == 4  # threads
    assert usage.block_write_bytes == 0
    assert daemon.family(job)["limits"] == {"memory_bytes": 200 * MIB}

    stock = daemon.restart().connect_stock()
    stock.kill(job.pid)
    wait_until(lambda: not orphan.alive and stock.usage(job.pid).num_procs == 0)
    daemon.master.do("sleep 200")
    assert not is_gone(NAME)
    stock.unregister(job.pid)
    wait_until(lambda: is_gone("/htcondor"))


def test_a_reused_name_starts_from_zero(site):
    daemon = site.start(standalone=False)
    old = start_job(daemon)
    cgroups.memory_limit_file(NAME).write_text(str(32 * MIB))
    old.start("burn 500 alloc 60")
    assert old.wait() == KILLED
    wait_until(lambda: daemon.family(old)["usage"]["oom_kills"] == 1)
    with cgroups.unremovable(NAME):
        daemon.stock.kill(old.pid)
        daemon.stock.unregister(old.pid)
        wait_until(lambda: "released" in daemon.call("List")["families"][-1])
        daemon.master.do("sleep 100")
        cgroups.freeze(NAME)
        new = start_job(daemon)
        new.do("alloc 2")
        for _ in range(2):
            family = daemon.family(new)
            usage = family["usage"]
            assert usage["cpu_user_usec"] + usage["cpu_system_usec"] < own_cpu(new) + 250_000
            assert usage["memory_peak_bytes"] < 16 * MIB
            assert usage.get("kernel_peak_bytes", 0) < 16 * MIB
            assert (usage["oom_kills"], family.get("limits", {})) == (0, {})
            daemon.restart()
    stock = daemon.connect_stock()
    new.exit()
    stock.unregister(new.pid)
    wait_until(lambda: is_gone(NAME))


def test_the_admins_cgroup_and_a_shared_one_are_kept(site):
    daemon = site.start(standalone=False)
    cgroups.memory_limit_file(cgroups.make("/admin")).write_text(str(300 * MIB))
    jobs = [start_job(daemon, name) for name in ("admin", "both", "both")]
    for job in (jobs[0], jobs[2]):
        job.exit()
        daemon.stock.unregister(job.pid)
    wait_until(lambda: len(daemon.call("History")["families"]) == 2)
    assert int(cgroups.memory_limit_file("/admin").read_text()) == 300 * MIB
    assert is_inside(jobs[1], "/both", STARTERS_CONTROLLERS)

    # The death of a starter releases its job's family.
    daemon.stock.unregister(jobs[1].pid)
    jobs[1].exit()
    wait_until(lambda: is_gone("/both"))


def test_a_limit_on_htcondors_service_does_not_fail_the_job(site):
    service, master = cgroups.make("/condor.service"), site.spawn()
    cgroups.memory_limit_file(service).write_text(str(900 * MIB))
    cgroups.move(master, service)
    daemon = site.start(master=master, standalone=False)
    job = daemon.spawn()
    daemon.stock.register(job.pid)
    early = job.fork()
    daemon.stock.track_cgroup(job.pid, NAME)
    assert is_inside(job, NAME, STARTERS_CONTROLLERS)
    assert is_inside(early, NAME, STARTERS_CONTROLLERS)


def test_a_job_that_has_ended_already_gets_its_cgroup(site):
    daemon = site.start(standalone=False)
    job = daemon.spawn()
    daemon.stock.register(job.pid)
    child = job.fork()
    job.exit()
    daemon.stock.track_cgroup(job.pid, NAME)
    assert is_inside(child, NAME, STARTERS_CONTROLLERS)


def test_a_name_waits_for_the_slow_move_that_cgroup_jobs_began(site):
    daemon = site.start(standalone=False, cgroup_jobs="yes")
    daemon.stock.register(daemon.spawn().pid)

    def held_job():
        job = daemon.spawn()
        signal_workers(daemon, signal.SIGSTOP)
        daemon.stock.register(job.pid)
        return job if cgroups.cgroup_of(job) == "/" else signal_workers(daemon, signal.SIGCONT)

    job = wait_until(held_job)
    name = NAME.encode()
    daemon.stock.send("cgroup", struct.pack("<iQ", job.pid, len(name)) + name)
    daemon.call("Ping")
    signal_workers(daemon, signal.SIGCONT)
    daemon.stock.receive()
    assert is_inside(job, NAME, STARTERS_CONTROLLERS)


def test_a_starter_counts_the_job_that_left_its_cgroup_for_a_named_one(site):
    daemon = site.start(standalone=False, cgroup_jobs="yes")
    starter = daemon.spawn()
    daemon.stock.register(starter.pid)
    wait_until(lambda: daemon.family(starter).get("cgroup"))
    job = start_job(daemon, job=starter.fork())
    job.do("burn 500 alloc 40")
    usage = daemon.family(starter)["usage"]
    assert total_cpu(usage) >= 500_000
    assert usage["memory_bytes"] > 39 * MIB


@pytest.mark.parametrize("named", [False, True])
def test_htcondor_is_told_the_memory_of_the_cgroup(site, named):
    daemon = site.start(standalone=False, cgroup_jobs="no" if named else "yes")
    job = daemon.spawn()
    job.do("alloc 50")
    daemon.stock.register(job.pid)
    job.do("repeat 3 [ child [ sleep 60000 ] ]")
    if named:
        assert daemon.stock.usage(job.pid).max_image > 200 * 1024
        daemon.stock.track_cgroup(job.pid, NAME)
    wait_until(lambda: daemon.family(job).get("cgroup"))
    job.do("repeat 3 [ child [ sleep 60000 ] ]")

    # A subfamily without a cgroup of its own is summed by process.
    inner = job.fork()
    inner.do("repeat 3 [ child [ sleep 60000 ] ]")
    inner.id = daemon.call("Register", pid=inner.pid, cgroup=False)["id"]
    for _ in range(2):
        usage = daemon.stock.usage(job.pid)
        assert 49 * 1024 < usage.total_rss <= usage.total_image <= usage.max_image < 70 * 1024
        with contextlib.suppress(VarlinkError):
            daemon.call("Unregister", id=inner.id)


def test_only_cgroup_jobs_moves_what_comes_through_the_pipes(site):
    daemon = site.start(standalone=False)
    job = daemon.spawn()
    daemon.stock.register(job.pid)
    assert cgroups.cgroup_of(job) == "/"

    daemon.env["PROCD_CGROUP_JOBS"] = "yes"
    stock = daemon.restart(signal.SIGTERM).connect_stock()
    starter = daemon.spawn()
    stock.register(starter.pid, daemon.master.pid)
    outer = wait_until(lambda: daemon.family(starter).get("cgroup"))
    job = starter.fork()
    stock.register(job.pid, starter.pid)
    inner = wait_until(lambda: daemon.family(job).get("cgroup"))
    assert os.path.dirname(inner) == outer
    assert is_inside(job, inner)

    # The starter crashes, and the startd clears up.
    starter.kill()
    stock.kill(starter.pid)
    stock.unregister(starter.pid)
    wait_until(lambda: not job.alive and is_gone(outer))


def test_a_starters_own_cgroup_is_shown_and_left_alone(site):
    daemon = site.start(standalone=False)
    starter = daemon.spawn()
    daemon.stock.register(starter.pid)
    for path in ("/htcondor", NAME):
        cgroups.hand_down(cgroups.make(path))
    cgroups.memory_limit_file(NAME).write_text(str(128 * MIB))
    payload = starter.fork()
    cgroups.move(payload, cgroups.make(f"{NAME}/payload"))
    payload.do("alloc 10")

    job, beneath = wait_until(lambda: daemon.family(starter).get("cgroups"))
    assert (job["path"], beneath["path"]) == (NAME, f"{NAME}/payload")
    assert job["limits"] == {"memory_bytes": 128 * MIB}
    assert job["usage"]["processes"] == 1
    assert beneath["usage"]["memory_bytes"] > 8 * MIB
    assert "slot1_1@node" in site.procctl("tree")[1]
    assert daemon.call("Register", pid=payload.pid)["tracking"] != "cgroup"
    daemon.stock.kill(starter.pid)
    daemon.stock.unregister(starter.pid)
    payload.wait()
    daemon.stock.quit()
    daemon.process.wait()
    assert not is_gone(f"{NAME}/payload")


@pytest.mark.layouts("v2")
def test_real_htcondor_with_its_own_cgroups(site):
    pool = Pool(site.node, "trixie", "BASE_CGROUP = htcondor\n", slots=1)
    procctl = Procctl(site.node, pool)
    check_job_records(pool, procctl)
    (job,) = pool.submit(1)
    job.do("alloc 10")
    path = cgroups.cgroup_of(job)
    assert "slot1" in path
    assert "procd" not in path
    limit = int(cgroups.memory_limit_file(path).read_text())

    (family,) = wait_until(lambda: pool.call("ListJobs")["families"])
    assert pool.call("Which", pid=job.pid)["id"] == family["id"]
    starter = pool.call("Get", id=family["parent_id"])["family"]
    assert pool.call("Get", id=family["id"])["family"]["cgroups"][0]["path"] == path
    shown = starter["cgroups"][0]
    assert shown["path"] == path
    assert shown["limits"]["memory_bytes"] == limit
    assert shown["usage"]["memory_bytes"] > 8 * MIB
    assert os.path.basename(path) in site.procctl("--socket", pool.socket, "show", "slot1")[1]

    def flags():
        return procctl.json("jobs")[0]["flags"]

    pool.run("condor_suspend", job.job_id)
    wait_until(lambda: flags() == ["suspended"], "the suspension", POOL_TIMEOUT)
    pool.run("condor_continue", job.job_id)
    wait_until(lambda: "suspended" not in flags(), "the continuation", POOL_TIMEOUT)

    assert cgroups.cgroup_of(job) == path
    pool.finish([job])
    assert pool.attribute([job], "ExitCode") == ["0"]
    wait_until(lambda: is_gone(path), "HTCondor to remove its cgroup")
    assert not [each for each in cgroups.all_cgroups() if "procd" in each.name]

    (job,) = pool.submit(1)
    wait_until(lambda: [row for row in procctl.json("jobs") if row["memory_limit_bytes"]])
    job.start("alloc", 2 * limit // MIB)
    wait_until(lambda: procctl.json("show", job.job_id)["state"] == "finished", "it", POOL_TIMEOUT)
    record = procctl.json("show", job.job_id)
    assert (record["limits_hit"], record["memory_limit_bytes"]) == ("memory", limit)
