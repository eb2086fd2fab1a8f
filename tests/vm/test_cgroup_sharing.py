"""Families whose cgroups overlap: the same name from HTCondor, or one name beneath another."""

import os
import signal

import pytest

from harness import MIB, wait_until
from harness.base import ready
from system.support import assert_untouched, own_cpu, total_cpu
from vm import cgroups
from vm.cgroups import KILLED, LAYOUT, NAME, is_gone, start_job

pytestmark = cgroups.every_layout
SSHD = f"{NAME}/sshd"
# A cgroup's counter and the job's own clock are read at different moments, which lie far apart in a
# guest that is short of CPU. Each stranger below burns more than the second of these.
CPU_BELOW, CPU_ABOVE = 200_000, 390_000


def members(daemon, root):
    family = daemon.family(root)["id"]
    return {each["pid"] for each in daemon.call("ListProcesses", id=family)["processes"]}


def assert_counts_only(daemon, job, memory):
    least = own_cpu(job) - CPU_BELOW
    family = daemon.family(job)
    assert family["tracking"] == "cgroup"
    assert least < total_cpu(family["usage"]) < own_cpu(job) + CPU_ABOVE
    assert family["usage"]["memory_peak_bytes"] < memory
    usage = daemon.stock.usage(job.pid)
    assert usage.total_rss * 1024 < memory
    assert usage.max_image * 1024 < memory


@pytest.fixture
def oom_event():
    """Listens for a lack of memory as the starter does. Removing a v1 cgroup signals it too."""
    event = os.eventfd(0)

    def listen(path):
        folder = cgroups.directory(path, "memory")
        if LAYOUT != "v2":
            with (folder / "memory.oom_control").open() as control:
                (folder / "cgroup.event_control").write_text(f"{event} {control.fileno()}")
        inode = folder.stat().st_ino
        return lambda: is_gone(path) or folder.stat().st_ino != inode or ready([event], timeout=0)

    yield listen
    os.close(event)


@pytest.mark.parametrize("events", ["on", "off"])
def test_a_jobs_signals_spare_its_ssh_session(site, events):
    daemon = site.start(standalone=False, events=events)
    job, sshd = start_job(daemon), start_job(daemon, SSHD)
    orphan, shell = job.daemonize(), sshd.daemonize()
    assert members(daemon, job) == {job.pid, orphan.pid}

    daemon.stock.suspend(job.pid)
    wait_until(lambda: orphan.stopped)
    watch = daemon.connect().watch(id=daemon.family(job)["id"])
    daemon.stock.kill(job.pid)
    watch.event("empty")
    assert not orphan.alive
    daemon.stock.unregister(job.pid)
    watch.event("finished")
    for process in (sshd, shell):
        assert not process.stopped
        assert_untouched(process)
    assert members(daemon, sshd) == {sshd.pid, shell.pid}

    daemon.stock.kill(sshd.pid)
    daemon.stock.unregister(sshd.pid)
    wait_until(lambda: is_gone("/htcondor"))


def test_a_jobs_figures_leave_out_its_ssh_sessions(site):
    daemon = site.start(standalone=False)
    job = start_job(daemon)
    for _ in range(2):
        sshd = start_job(daemon, SSHD)
        job.do("burn 300")
        sshd.do("burn 600 alloc 60")
        assert_counts_only(daemon, job, 30 * MIB)
        assert daemon.family(sshd)["usage"]["memory_bytes"] > 58 * MIB
        sshd.do("burn 400")
        sshd.exit()
        daemon.stock.unregister(sshd.pid)
        wait_until(lambda: is_gone(SSHD))
        assert_counts_only(daemon, job, 30 * MIB)


def test_the_end_of_an_ssh_session_leaves_the_jobs_cgroup(site, oom_event):
    daemon = site.start(standalone=False)
    job, sshd = start_job(daemon), start_job(daemon, SSHD)
    was_removed = oom_event(NAME)
    job.exit()
    sshd.exit()
    daemon.stock.unregister(sshd.pid)
    wait_until(lambda: daemon.call("History")["families"])
    assert is_gone(SSHD)
    assert not was_removed()


def test_a_checkpointing_job_keeps_its_cgroup(site, oom_event):
    daemon = site.start(standalone=False)
    old = start_job(daemon)
    was_removed = oom_event(NAME)
    old.do("burn 600 alloc 60")
    old.exit(85)
    wait_until(lambda: daemon.family(old)["state"] == "empty")

    new = start_job(daemon)
    assert not was_removed()
    daemon.stock.kill(old.pid)
    daemon.stock.unregister(old.pid)
    wait_until(lambda: daemon.call("History")["families"])
    new.do("burn 300")
    assert_counts_only(daemon, new, 30 * MIB)
    assert not was_removed()

    new.exit()
    daemon.stock.unregister(new.pid)
    wait_until(lambda: is_gone(NAME))


@pytest.mark.parametrize("events", ["on", "off"])
def test_a_new_run_is_kept_apart_from_what_the_old_one_left(site, oom_event, events):
    daemon = site.start(standalone=False, events=events, poll_interval=60)
    old = start_job(daemon)
    was_removed = oom_event(NAME)
    left = old.daemonize()
    left.do("burn 500 alloc 60")
    old.exit(85)

    new = start_job(daemon)
    left.do("burn 500")
    new.do("burn 300")
    assert_counts_only(daemon, new, 30 * MIB)
    assert members(daemon, new) == {new.pid}

    left.do("burn 500")
    daemon.stock.kill(old.pid)
    daemon.stock.unregister(old.pid)
    wait_until(lambda: not left.alive and daemon.call("History")["families"])
    new.do("burn 300")
    assert_counts_only(daemon, new, 30 * MIB)
    assert not was_removed()

    # Alone again, it is counted by the cgroup, which sees what polling cannot.
    before = total_cpu(daemon.family(new)["usage"])
    hidden = new.daemonize()
    hidden.do("burn 400")
    hidden.exit()
    assert total_cpu(daemon.family(new)["usage"]) - before >= 400_000


def test_a_new_runs_kill_spares_what_the_old_one_left(site):
    daemon = site.start(standalone=False, events="off", poll_interval=60)
    old = start_job(daemon)
    left = old.daemonize()
    old.exit(85)
    new = start_job(daemon)
    orphan, unseen = new.daemonize(), left.fork()
    watch = daemon.connect().watch(id=daemon.family(new)["id"])
    daemon.stock.kill(new.pid)
    watch.event("empty")
    assert not orphan.alive
    assert_untouched(left)
    assert_untouched(unseen)

    stock = daemon.restart(signal.SIGKILL).connect_stock()
    stock.kill(old.pid)
    wait_until(lambda: not left.alive and not unseen.alive)
    for root in (old, new):
        stock.unregister(root.pid)
    wait_until(lambda: is_gone(NAME))


def test_a_kill_spares_the_other_family_in_a_shared_cgroup(site):
    daemon = site.start(standalone=False)
    first, second = start_job(daemon), start_job(daemon)
    assert cgroups.is_inside(second, NAME, cgroups.STARTERS_CONTROLLERS)
    assert daemon.stock.usage(second.pid).num_procs == 1
    daemon.stock.kill(second.pid)
    assert second.wait() == KILLED
    daemon.stock.unregister(second.pid)
    wait_until(lambda: daemon.call("History")["families"])
    first.do("burn 1")


def test_a_kill_spares_another_familys_member_that_was_moved_in(site):
    site.start()
    root, other = site.register(), site.register()
    cgroups.move(other, cgroups.cgroup_of(root, "memory"))
    assert site.members(root) == {root.pid}
    site.kill(root)
    assert_untouched(other)
