"""Cgroups when things go wrong: refusals, hangs, and a daemon that is killed."""

import contextlib
import os
import random
import signal
import time

import pytest

from harness import MIB, NOBODY, StockError, VarlinkError, wait_until
from harness.base import ready
from system.support import signal_workers
from vm import cgroups
from vm.cgroups import KILLED, LAYOUT, every_user, is_gone, is_inside
from vm.stuck import DeadServer

pytestmark = cgroups.every_layout
# Under emulation there is time for the full number in only one layout.
CYCLES = 1000 if LAYOUT == "v2" else 40


def family_cgroups():
    return {path for path in cgroups.all_cgroups() if path.name.startswith("family-")}


def test_probe_finds_that_a_cgroup_can_be_made_and_not_entered(site):
    parent = cgroups.make("/half")
    for mount in cgroups.mounts():
        os.chown(mount / "half", NOBODY, -1)
        # v1 asks no more than that the directory is one's own.
        if LAYOUT != "v2" and mount.name != "unified":
            (mount / "half").chmod(0o555)
    before = cgroups.all_cgroups()
    daemon = site.start(uid=NOBODY, cgroup_parent=parent)
    feature = daemon.feature("cgroup")
    assert feature["state"] == "failing"
    assert ("cannot make" if LAYOUT == "v1" else "cannot move") in feature["detail"]
    assert "Permission denied" in site.procctl("doctor")[1]
    assert cgroups.all_cgroups() == before

    root = site.node.spawn(NOBODY)
    with pytest.raises(VarlinkError, match="CannotEnforce"):
        daemon.call("Register", pid=root.pid, limits={"pids": 9})
    reply = daemon.call("Register", pid=root.pid)
    assert reply["tracking"] != "cgroup"
    assert feature["detail"] in reply["tracking_reason"]


def test_cgroup_parent_is_made_used_and_removed(site):
    daemon = site.start(cgroup_parent="/sys/fs/cgroup/batch/jobs/")
    root = site.register(limits={"memory_bytes": 64 * MIB})
    assert is_inside(root, "/batch/jobs")
    if LAYOUT == "v2":
        assert "cpuset" not in (cgroups.directory("/batch") / "cgroup.subtree_control").read_text()

    # The families that it has keep a successor there.
    del daemon.env["PROCD_CGROUP_PARENT"]
    daemon.restart(signal.SIGTERM)
    assert site.kill(root)["cgroup"] == root.cgroup
    daemon.call("Unregister", id=root.id)
    wait_until(lambda: is_gone(root.cgroup))
    assert daemon.stop() == 0
    assert is_gone("/batch")


@pytest.mark.layouts("v2")
@pytest.mark.parametrize("standalone", [True, False])
def test_a_services_cgroup_stays_open_for_a_restart(site, standalone):
    service = cgroups.make("/procd.service" if standalone else "/condor")
    master = site.spawn()
    cgroups.move(master, service)
    daemon = site.start(master=master, standalone=standalone)
    root = site.register(master.fork())
    assert is_inside(root, service)
    with pytest.raises(VarlinkError, match="CannotEnforce.*cgroup_parent"):
        daemon.call("SetLimits", id=root.id, limits={"memory_bytes": 64 * MIB})
    cgroups.move(site.spawn(), service)
    daemon.restart()
    site.kill(root)


@every_user
def test_a_successor_thaws_counts_on_and_finishes_kills(site):
    daemon = site.start(events="off", marks=False)
    root, killed = site.register(limits={"pids": 40}), site.register()
    root.do("burn 100")
    before = site.get(root)
    # Until the daemon is dead, the cgroup lists only a pid that cannot be seen, and kills nobody.
    unseen = site.node.make_directory() / "cgroup.procs"
    unseen.write_text("0\n")
    listing = cgroups.directory(cgroups.cgroup_of(killed)) / "cgroup.procs"
    kill = cgroups.directory(killed.cgroup).glob("cgroup.kill")
    with cgroups.covered([listing], unseen), cgroups.covered(kill, "/dev/null"):
        with daemon.server.paused():
            survivor = killed.daemonize()
        daemon.call("Kill", id=killed.id)
        killed.wait()
        daemon.stop(signal.SIGKILL)
    assert survivor.alive
    orphan = root.daemonize()
    cgroups.freeze(root.cgroup)
    stray = cgroups.make(f"{os.path.dirname(root.cgroup)}/family-999999999999999999")

    daemon.start()
    after = site.get(root)
    assert (after["tracking"], after["limits"]) == ("cgroup", {"pids": 40})
    assert after["usage"]["cpu_user_usec"] >= before["usage"]["cpu_user_usec"]
    assert site.members(root) == {root.pid, orphan.pid}
    orphan.do("burn 1")
    wait_until(lambda: not survivor.alive and is_gone(stray))


@every_user
def test_no_cgroup_leaks_whenever_the_daemon_is_killed(site):
    daemon = site.start()
    chance = random.Random(4)
    acknowledged, jobs = [], []
    for _ in range(5):
        batch = [site.spawn() for _ in range(4)]
        client = daemon.connect()
        for job in batch:
            client.send("Register", {"pid": job.pid, "limits": {"pids": 9}})
        for job in batch[: chance.randrange(4)]:
            job.id = client.result()["id"]
            acknowledged.append(job)
        time.sleep(chance.uniform(0, 0.02))
        daemon.restart()
        jobs += batch
    for job in acknowledged:
        family = site.get(job)
        assert family["limits"] == {"pids": 9}
        assert is_inside(job, family["cgroup"])
    for job in jobs:
        job.exit()
    for family in daemon.call("List")["families"]:
        with contextlib.suppress(VarlinkError):
            daemon.call("Unregister", id=family["id"])
    wait_until(lambda: not family_cgroups())


def test_a_hung_write_delays_nobody_else(site):
    daemon = site.start(standalone=False)
    hung, running = daemon.spawn(), site.register()
    daemon.stock.register(hung.pid)
    name = cgroups.make("/hangs")
    fifo = site.node.make_directory() / "fifo"
    os.mkfifo(fifo)
    with cgroups.covered([cgroups.directory(name, "freezer") / "cgroup.procs"], fifo):
        with pytest.raises(StockError, match="NO_CGROUP"):
            daemon.stock.track_cgroup(hung.pid, name)
        site.kill(site.register(limits={"pids": 9}))
        daemon.call("SetLimits", id=running.id, limits={"pids": 9})
        assert site.usage(running)["processes"] == 1
        daemon.stock.kill(hung.pid)
        assert hung.wait() == KILLED
        assert "hangs" in daemon.log


def read_stalled_write(fifo):
    """Lets a worker that hangs on the FIFO go on."""
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as written:
        assert ready([written]), "no worker has the FIFO open"
        return written.read()


def pass_on_pid(job):
    """Ends the job, and returns a stranger that has its pid."""
    # Start times have a grain of 10 ms, in which no real node goes through all its pids.
    job.do("sleep 25")
    job.exit()
    return job.parent.fork(pid=job.pid)


def test_a_move_that_starts_late_spares_the_next_owner_of_the_pid(site):
    daemon = site.start()
    site.register()

    def held_job():
        """A worker that was slow has been dismissed, and a new one would not be stopped."""
        job = site.spawn()
        signal_workers(daemon, signal.SIGSTOP)
        reply = daemon.call("Register", pid=job.pid)
        if "hangs" in reply.get("tracking_reason", "") and cgroups.cgroup_of(job) == "/":
            return job
        return signal_workers(daemon, signal.SIGCONT)

    next_owner = pass_on_pid(wait_until(held_job))
    signal_workers(daemon, signal.SIGCONT)
    wait_until(lambda: "no cgroup for a family: the process has ended" in daemon.log)
    assert cgroups.cgroup_of(next_owner) == "/"


@pytest.mark.layouts("v1", "hybrid")
def test_a_move_that_hangs_halfway_spares_the_next_owner_of_the_pid(site):
    daemon = site.start(standalone=False)
    job = daemon.spawn()
    daemon.stock.register(job.pid)
    name = cgroups.make("/hangs")
    fifo = site.node.make_directory() / "fifo"
    os.mkfifo(fifo)
    procs = cgroups.directory(name, "freezer") / "cgroup.procs"
    with cgroups.covered([procs], fifo), pytest.raises(StockError, match="NO_CGROUP"):
        daemon.stock.track_cgroup(job.pid, name)
    next_owner = pass_on_pid(job)
    assert read_stalled_write(fifo).split() == [str(job.pid)]
    wait_until(lambda: daemon.call("List")["families"][-1].get("cgroup") == name)
    assert {cgroups.cgroup_of(next_owner, controller) for controller in cgroups.V1} == {"/"}


def hang_signal(site, root, client, method):
    """The signal through the family's cgroup hangs until the FIFO that is returned is read."""
    fifo = site.node.make_directory() / "fifo"
    os.mkfifo(fifo)
    freezer = "freezer.state" if LAYOUT == "v1" else "cgroup.freeze"
    with cgroups.covered([cgroups.directory(root.cgroup) / freezer], fifo):
        client.call(method, id=root.id)
        wait_until(lambda: "hangs" in site.daemon.log)
    return fifo


def test_a_late_stop_does_not_outlast_a_continue(site):
    daemon = site.start()
    root = site.register()
    fifo = hang_signal(site, root, daemon, "Suspend")
    daemon.call("Continue", id=root.id)
    root.do("burn 1")
    helpers = set(daemon.helpers())
    read_stalled_write(fifo)
    wait_until(lambda: helpers - set(daemon.helpers()))
    root.do("burn 1")


def test_a_users_signal_does_not_replace_roots(site):
    daemon = site.start(events="off", poll_interval=3600)
    admin, user = daemon.connect(), daemon.connect(NOBODY)
    root = site.node.spawn(NOBODY)
    root.id = user.call("Register", pid=root.pid, cgroup=True)["id"]
    root.cgroup = site.get(root)["cgroup"]
    privileged = site.spawn()
    fifo = hang_signal(site, root, admin, "Suspend")
    admin.call("Continue", id=root.id)
    user.call("Continue", id=root.id)
    # Only the cgroup knows of it, and only root may continue it.
    cgroups.move(privileged, cgroups.cgroup_of(root, "memory"))
    privileged.stop()
    read_stalled_write(fifo)
    wait_until(lambda: not privileged.stopped)
    privileged.do("burn 1")


def test_a_continue_outlasts_the_worker_that_was_to_send_it(site):
    daemon = site.start(events="off", poll_interval=3600)
    root = site.register()
    daemon.call("Suspend", id=root.id)
    wait_until(lambda: root.stopped and site.members(root))
    unknown = site.spawn()
    unknown.stop()
    hang_signal(site, root, daemon, "Continue")
    cgroups.move(unknown, cgroups.cgroup_of(root, "memory"))
    signal_workers(daemon, signal.SIGKILL)
    wait_until(lambda: not unknown.stopped)


def test_a_user_cannot_race_a_limit_that_root_sets(site):
    daemon = site.start()
    admin, user = daemon.connect(), daemon.connect(NOBODY)
    job = site.node.spawn(NOBODY)
    job.id = user.call("Register", pid=job.pid, cgroup=True)["id"]
    admin.call("Ping")
    with daemon.server.paused():
        admin.send("SetLimits", {"id": job.id, "limits": {"pids": 9}})
        user.send("SetLimits", {"id": job.id, "limits": {"pids": 0}})
    admin.result()
    with contextlib.suppress(VarlinkError):
        user.result()
    assert site.get(job)["limits"] == {"pids": 9}


def test_cpu_from_before_the_cgroup_is_kept(site):
    site.start(poll_interval=3600)
    inner = site.register().fork()
    inner.do("burn 300")
    usage = site.usage(site.register(inner))
    assert usage["cpu_user_usec"] + usage["cpu_system_usec"] >= 290_000


def test_process_that_will_not_die_keeps_only_its_own_cgroup(site):
    server = DeadServer(site.node)
    daemon = site.start()
    root = site.register()
    victim = root.fork()
    server.hang("mmap", victim)
    watch = daemon.connect().watch(id=root.id)
    daemon.call("Kill", id=root.id)
    daemon.call("Unregister", id=root.id)
    other = site.register()
    site.kill(other)
    daemon.call("Unregister", id=other.id)
    wait_until(lambda: is_gone(other.cgroup))

    assert watch.event("lingering")["family"]["cgroup"] == root.cgroup
    assert victim.alive
    server.release()
    watch.event("finished")
    assert is_gone(root.cgroup)


@pytest.mark.layouts("v2")
def test_stuck_process_is_moved_only_once_it_is_free(site):
    """The guest's root hands down cpuset, so the move itself would stop every fork."""
    server = DeadServer(site.node)
    daemon = site.start()
    victim = site.spawn()
    server.hang("mmap", victim)
    reply = daemon.call("Register", pid=victim.pid)
    assert "hangs" in reply["tracking_reason"]
    site.kill(site.register())
    assert cgroups.cgroup_of(victim) == "/"
    server.release()
    wait_until(lambda: daemon.family(victim)["tracking"] == "cgroup")


def run_batch(site, client, count, **parameters):
    """Registers, kills and unregisters jobs. Returns how each was tracked."""
    parent = site.spawn()
    parent.do("ignore", signal.SIGCHLD.value)
    pids = [parent.do("child [ sleep 300000 ]") for _ in range(count)]
    for pid in pids:
        client.send("Register", {"pid": pid, "watcher_pid": parent.pid} | parameters)
    replies = [client.result() for _ in pids]
    for reply in replies:
        client.send("Kill", {"id": reply["id"]})
        client.send("Unregister", {"id": reply["id"]})
    for _ in range(2 * count):
        client.result()
    parent.do("wait")
    parent.exit()
    return replies


def test_job_cycles_leave_no_cgroup(site):
    before = cgroups.all_cgroups()
    daemon = site.start(poll_interval=60)
    client = daemon.connect()
    busy = site.register()
    with cgroups.unremovable(busy.cgroup):
        site.kill(busy)
        daemon.call("Unregister", id=busy.id)
        if LAYOUT != "v1":
            room = cgroups.directory(os.path.dirname(busy.cgroup)) / "cgroup.max.descendants"
            room.write_text("0")
            for reply in run_batch(site, client, 5):
                assert reply["tracking"] == "events"
                assert "cannot make cgroup" in reply["tracking_reason"]
            room.write_text("max")
        for _ in range(CYCLES // 20):
            replies = run_batch(site, client, 20, cgroup=True)
            assert [reply["tracking"] for reply in replies] == 20 * ["cgroup"]
        assert site.get(busy)["released"]
    wait_until(lambda: cgroups.all_cgroups() == before)
    assert daemon.call("List")["families"] == []
