"""A daemon that starts under a running master, with no state or an old one."""

import os
import shutil
import signal

import pytest

from harness import MIB, Status, program, wait_until
from harness.job import JOB
from harness.procctl import Procctl
from harness.starter import Starter
from system.support import (
    GID,
    NEVER,
    assert_killed,
    assert_untouched,
    cpu,
    escapee,
    gid_pool,
    nesting,
    new_family,
    pids,
    refused,
)


def start_child(parent, name, marked=True):
    """As HTCondor's daemons do."""
    path = parent.node.make_directory() / name
    path.symlink_to(program(JOB))
    child = parent.fork()
    marker = {f"_CONDOR_ANCESTOR_{parent.pid}": f"{child.pid}:1700000000:7"}
    child.env = getattr(parent, "env", {}) | marker if marked else {}
    child.set_environment(child.env, path)
    return child


@pytest.fixture
def unstarted(node, mode):
    return node.daemon(*gid_pool(4), **mode, poll_interval=NEVER)


def lose_state(daemon):
    daemon.stop(signal.SIGKILL)
    daemon.state_path.unlink()
    return daemon.start().connect_stock()


def test_families_are_made_from_the_tree_and_the_markers(unstarted):
    master = unstarted.master
    startd, schedd = start_child(master, "condor_startd"), start_child(master, "condor_schedd")
    shadow = start_child(schedd, "condor_shadow")
    starters = [start_child(startd, "condor_starter") for _ in range(2)]
    job, bare = start_child(starters[0], "job"), start_child(starters[1], "job", marked=False)
    job.do("run [ burn 300 ]")
    child, orphan = start_child(job, "condor_master"), job.daemonize()
    daemon = unstarted.start()

    assert nesting(daemon) == {
        startd.pid: master.pid,
        schedd.pid: master.pid,
        **{starter.pid: startd.pid for starter in starters},
        job.pid: starters[0].pid,
        bare.pid: starters[1].pid,
    }
    assert daemon.stock.members(schedd.pid) == pids(schedd, shadow)
    assert daemon.stock.members(job.pid) == pids(job, child, orphan)
    assert 280_000 <= cpu(daemon, job) < 400_000
    assert daemon.family(job)["watcher_pid"] == starters[0].pid
    daemon.stock.kill(job.pid)
    assert_killed(orphan, child)
    assert_untouched(bare)


def test_a_starter_that_has_ended_is_known_until_it_is_reaped(unstarted):
    starter = start_child(start_child(unstarted.master, "condor_startd"), "condor_starter")
    starter.start("exit 0")
    wait_until(lambda: not starter.alive)
    assert unstarted.start().stock.usage(starter.pid).num_procs == 0


def test_marks_tell_what_the_environment_does_not(node, mode):
    daemon = node.start(**mode)
    outer = new_family(daemon)
    inner = new_family(daemon, outer)
    bystander, orphan = outer.fork(), escapee(inner)
    stock = lose_state(daemon)
    assert stock.members(outer.pid) == pids(outer, bystander)
    assert stock.members(inner.pid) == pids(inner, orphan)


def test_what_an_old_state_lacks_is_made_and_what_it_has_ended_is_not(daemon):
    ended = new_family(daemon)
    daemon.stock.unregister(ended.pid)
    wait_until(lambda: daemon.call("History")["families"])
    old = shutil.copy(daemon.state_path, daemon.directory / "old")
    later = new_family(daemon)
    daemon.stop(signal.SIGKILL)
    os.rename(old, daemon.state_path)
    stock = daemon.start().connect_stock()
    assert stock.members(later.pid) == pids(later)
    with refused(Status.FAMILY_NOT_FOUND):
        stock.usage(ended.pid)


@pytest.mark.root
def test_the_tracking_gid_and_the_suspension_are_found_again(node):
    daemon = node.start(*gid_pool(2))
    root = new_family(daemon)
    root.do("group", daemon.stock.allocate_gid(root.pid))
    daemon.stock.suspend(root.pid)
    wait_until(lambda: root.stopped)
    stock = lose_state(daemon)
    stock.snapshot()
    assert (daemon.family(root)["tracking_gid"], daemon.family(root)["state"]) == (GID, "suspended")
    other = daemon.spawn()
    stock.register(other.pid)
    assert stock.allocate_gid(other.pid) == GID + 1
    stock.resume(root.pid)
    assert_untouched(root)


def test_a_root_whose_family_was_guessed_can_still_register(unstarted):
    root = start_child(unstarted.master, "condor_startd")
    daemon = unstarted.start()
    daemon.stock.register(root.pid)
    daemon.stock.kill(root.pid)
    assert_killed(root)


def test_doctor_finds_a_starter_without_a_startd(node, daemon):
    startd = start_child(daemon.master, "condor_startd")
    starter = start_child(startd, "condor_starter")
    daemon.stock.snapshot()
    procctl = Procctl(node, daemon)
    procctl("doctor")
    startd.exit()
    starter.do("burn 20")
    assert f"pid {starter.pid} has no startd" in procctl("doctor", status=1)


def test_a_starter_that_was_missed_is_never_unknown(daemon):
    startd = start_child(daemon.master, "condor_startd")
    daemon.stock.register(startd.pid)
    starter = start_child(startd, "condor_starter")
    assert daemon.stock.usage(starter.pid).num_procs == 1
    daemon.stock.unregister(starter.pid)
    with refused(Status.FAMILY_NOT_FOUND):
        daemon.stock.usage(starter.pid)


def test_a_job_that_is_taken_over_has_no_invented_past(node, daemon):
    job = Starter(daemon).start_job()
    job.do("alloc 60 burn 300 free sleep 2500")
    lose_state(daemon)
    procctl = Procctl(node, daemon)
    wait_until(lambda: "12.3" in procctl("jobs"))
    job.do("alloc 5")
    record = procctl.json("show", "12.3")
    assert record["memory_peak_bytes"] > 50 * MIB and record["memory_peak_age_usec"] is None
    assert record["cpu_usec"] >= 300_000 and record["series"][0]["age_usec"] > 2_500_000
    for step in record["series"]:
        assert step["processes"] == 1 and 0 < step["memory_bytes"] < 20 * MIB
