"""What a cgroup gives a native family: exact members, kills, figures and limits."""

import contextlib
import itertools
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import MIB, NOBODY, VarlinkError, wait_until
from vm import cgroups
from vm.cgroups import KILLED, LAYOUT, every_user, is_gone, is_inside

pytestmark = cgroups.every_layout


def cpu(usage):
    return usage["cpu_user_usec"] + usage["cpu_system_usec"]


def leaf_of(root):
    return cgroups.cgroup_of(root, "memory")


@every_user
def test_cgroups_nest_as_families_do_and_go_once_empty(site):
    daemon = site.start()
    assert daemon.status()["tracking"] == "cgroup"
    assert daemon.feature("cgroup")["detail"].startswith(f"{LAYOUT}, beneath {site.home}")
    outer = site.spawn()
    early = outer.fork()
    site.register(outer)
    inner = site.register(outer.fork())
    assert Path(inner.cgroup).parent == Path(outer.cgroup)
    assert is_inside(inner, inner.cgroup)
    assert is_inside(early, outer.cgroup)

    # Forgotten, it keeps its cgroup for as long as it runs, and so does the family around it.
    daemon.call("Unregister", id=inner.id)
    daemon.call("Unregister", id=outer.id)
    early.exit()
    outer.exit()
    assert is_inside(inner, inner.cgroup)
    inner.exit()
    wait_until(lambda: is_gone(outer.cgroup))
    wait_until(lambda: len(daemon.call("History")["families"]) == 2)

    plain = site.spawn()
    assert daemon.call("Register", pid=plain.pid, cgroup=False)["tracking"] != "cgroup"
    assert daemon.stop() == 0
    assert cgroups.all_cgroups() == {*cgroups.mounts(), cgroups.directory(site.home)}


@pytest.mark.parametrize("has_cgroup", [True, False])
def test_a_subfamily_that_is_older_than_the_cgroup_is_counted_and_killed(site, has_cgroup):
    daemon = site.start()
    outer = site.spawn()
    inner = outer.fork()
    inner_id = daemon.call("Register", pid=inner.pid, cgroup=has_cgroup)["id"]
    site.register(outer)
    inner.do("burn 300 alloc 40")
    usage = daemon.call("GetUsage", id=outer.id)["usage"]
    assert usage["processes"] == 2 and cpu(usage) >= 300_000 and usage["memory_bytes"] > 38 * MIB
    daemon.call("Kill", id=outer.id)
    wait_until(lambda: not inner.alive and not outer.alive)
    daemon.call("Unregister", id=outer.id)
    daemon.call("Unregister", id=inner_id)
    wait_until(lambda: len(daemon.call("History")["families"]) == 2 and is_gone(outer.cgroup))


@every_user
def test_nothing_outruns_a_kill(site):
    site.start(events="off")
    root = site.register()
    sibling = root.do("sibling [ sleep 60000 ]")
    root.do("clearenv daemon [ sleep 60000 ]")
    assert len(site.members(root)) == 3
    assert sibling in site.members(root)
    root.do("repeat 3 [ daemon [ chain 5000 ] ]")
    assert site.kill(root)["usage"]["processes"] == 0
    root.wait_all()


def test_clone_parent_child_stays_though_its_fork_names_a_stranger(site):
    site.start(events="on")
    outer = site.register()
    root = site.register(outer.fork())
    sibling = root.do("sibling [ sleep 60000 ]")
    root.exit()
    assert site.members(root) == {sibling}
    assert site.get(root)["state"] == "running"
    site.kill(root)
    assert site.members(outer) == {outer.pid}


@pytest.mark.layouts("v2")
def test_kill_without_cgroup_kill(site):
    site.start(events="off")
    root = site.register()
    # A write to /dev/full fails, as one to a missing file does.
    with cgroups.covered([cgroups.directory(root.cgroup) / "cgroup.kill"], "/dev/full"):
        root.do("repeat 3 [ daemon [ chain 5000 ] ]")
        site.kill(root)
        root.wait_all()
        assert (cgroups.directory(root.cgroup) / "cgroup.freeze").read_text() == "0\n"


@every_user
def test_sub_cgroups_are_counted_killed_and_removed(site):
    daemon = site.start(events="off")
    root = site.register()
    jobs = [root.daemonize() for _ in range(3)]
    path = leaf_of(root)
    for job in jobs:
        path = cgroups.make(f"{path}/level")
        if site.uid:
            os.chown(cgroups.directory(path), site.uid, -1)
        cgroups.move(job, path)
    if LAYOUT != "v1":
        (cgroups.directory(path) / "threads").mkdir()
        (cgroups.directory(path) / "threads/cgroup.type").write_text("threaded")
        (cgroups.directory(path) / "threads/cgroup.threads").write_text(str(jobs[2].pid))
    jobs[0].do("thread [ sleep 60000 ]")
    jobs[0].start("exit-thread")
    wait_until(lambda: "State:\tZ" in Path(f"/proc/{jobs[0].pid}/status").read_text())
    cgroups.freeze(os.path.dirname(path))

    assert site.members(root) == {root.pid, *(job.pid for job in jobs)}
    family = site.get(root)
    assert [each["usage"]["processes"] for each in family["cgroups"]][:3] == [3, 2, 1]
    assert family["cgroups"][2]["path"] == path
    assert not family.get("drifted_processes")
    site.kill(root)
    assert not any(job.alive for job in jobs)
    daemon.call("Unregister", id=root.id)
    wait_until(lambda: is_gone(root.cgroup))


@every_user
def test_suspension_reaches_those_whom_only_the_cgroup_knows(site):
    daemon = site.start(events="off", poll_interval=60)
    root = site.register()
    orphan = root.daemonize()
    for _ in range(2):
        daemon.call("Suspend", id=root.id)
    wait_until(lambda: orphan.stopped and root.stopped)
    daemon.call("Continue", id=root.id)
    orphan.do("burn 1")
    other = root.daemonize()
    daemon.call("Signal", id=root.id, signal=signal.SIGTERM)
    wait_until(lambda: not (other.alive or orphan.alive or root.alive))


def test_kill_spares_the_daemon_in_the_cgroup(site):
    daemon = site.start()
    root = site.register()
    for mount in cgroups.mounts():
        leaf = mount / root.cgroup.lstrip("/") / ("members" if LAYOUT == "v2" else "")
        (leaf / "cgroup.procs").write_text(str(daemon.pid))
        (leaf / "cgroup.procs").write_text(str(daemon.server.host_pid))
    orphan = root.daemonize()
    daemon.call("Kill", id=root.id)
    wait_until(lambda: not orphan.alive and not site.members(root))
    cgroups.move(daemon, "/")
    for mount, pid in itertools.product(
        cgroups.mounts(), [daemon.server.host_pid, *daemon.helpers()]
    ):
        with contextlib.suppress(ProcessLookupError):
            (mount / "cgroup.procs").write_text(str(pid))
    wait_until(lambda: site.get(root)["state"] == "empty")


def test_a_users_kill_spares_what_the_user_could_not_kill(site):
    daemon = site.start()
    root = site.node.spawn(NOBODY)
    user = daemon.connect(NOBODY)
    root.id = user.call("Register", pid=root.pid, cgroup=True)["id"]
    orphan, privileged = root.daemonize(), site.spawn()
    for mount in cgroups.mounts():
        inside = mount / leaf_of(root).lstrip("/")
        (inside / "cgroup.procs").write_text(str(privileged.pid))
    user.call("Kill", id=root.id)
    wait_until(lambda: not orphan.alive and site.members(root) == {privileged.pid})
    privileged.do("sleep 200")
    daemon.call("Kill", id=root.id)
    assert privileged.wait() == KILLED


def test_member_that_is_moved_out_stays_a_member(site):
    site.start()
    root = site.register()
    child = root.fork()
    assert site.members(root) == {root.pid, child.pid}
    cgroups.move(child, "/")
    child.do("burn 300")
    family = site.get(root)
    assert family["drifted_processes"] == 1
    assert cpu(family["usage"]) >= 300_000
    assert cgroups.cgroup_of(child) == "/"
    site.kill(root)
    assert not child.alive


def runtime_usec(job):
    return int(Path(f"/proc/{job.pid}/schedstat").read_text().split()[0]) // 1000


@every_user
def test_cpu_is_exact(site):
    site.start()
    root = site.register()
    # The parent's count of what it has reaped is the truth, and the daemon may not use it: the
    # parent of CLONE_PARENT children is outside the family.
    reaper, before = root.parent, cpu(site.usage(root)) - runtime_usec(root)
    root.do("repeat 150 [ sibling [ burn 0.2 ] ] burn 500")
    for _ in range(150):
        reaper.do("reap -1")
    truth = reaper.do("reaped-cpu") + runtime_usec(root)
    assert cpu(site.usage(root)) - before == pytest.approx(truth, rel=0.01)
    assert cpu(site.kill(root)["usage"]) - before >= 0.99 * truth


@pytest.fixture
def disk(node):
    backing = node.make_directory() / "disk"
    # Written beforehand, or its pages would be charged to the job.
    backing.write_bytes(bytes(48 * MIB))
    losetup = ["losetup", "--find", "--show", backing]
    device = Path(subprocess.check_output(losetup, text=True).strip())
    device.chmod(0o666)
    # The last close of a block device drops its cache.
    with device.open("rb"):
        yield device
    subprocess.run(["losetup", "--detach", device], check=True)


@every_user
def test_memory_leaves_out_cache_and_keeps_shared(site, disk):
    site.start()
    root = site.register()
    root.do("alloc 10 write", disk, 48)
    usage = wait_until(lambda: (found := site.usage(root))["cache_bytes"] > 46 * MIB and found)
    assert 9 * MIB < usage["memory_bytes"] <= usage["memory_peak_bytes"] < 16 * MIB
    assert usage["kernel_peak_bytes"] > 56 * MIB
    assert usage["swap_bytes"] == 0
    assert ("cpu_pressure_usec" in usage) == (LAYOUT != "v1")

    shared = site.node.make_directory(site.uid) / "in-tmpfs"
    root.do("write", shared, 24)
    wait_until(lambda: site.usage(root)["memory_bytes"] > 32 * MIB)
    shared.unlink()
    usage = wait_until(lambda: (found := site.usage(root))["memory_bytes"] < 16 * MIB and found)
    assert 32 * MIB < usage["memory_peak_bytes"] < 40 * MIB


@every_user
def test_block_io_is_counted(site, disk):
    site.start()
    root = site.register()
    if LAYOUT != "v2":
        # On v1, Linux 6.1 counts only the I/O of a cgroup that has a throttle, however high.
        number = disk.stat().st_rdev
        for way in ("read", "write"):
            throttle = cgroups.directory(root.cgroup, "blkio") / f"blkio.throttle.{way}_bps_device"
            throttle.write_text(f"{os.major(number)}:{os.minor(number)} {1 << 40}")
    # Direct, for v1 charges what goes through the cache to nobody.
    copy = (f"if={disk}", f"of={disk}", "iflag=direct", "oflag=direct", "bs=1M", "count=4")
    root.exec(["/bin/dd", *copy, "status=none"], {})
    assert root.wait() == 0
    usage = site.usage(root)
    assert (usage["io_read_bytes"], usage["io_write_bytes"]) == (4 * MIB, 4 * MIB)
    assert min(usage["io_reads"], usage["io_writes"]) >= 4


@every_user
def test_limits_hold_and_can_be_changed(site):
    daemon = site.start()
    limits = {"memory_bytes": 5 << 40, "cpus": 0.1, "pids": 2}
    root = site.register(limits=limits)
    assert site.get(root)["limits"] == limits
    root.do("child [ sleep 60000 ] burn 40")
    with pytest.raises(BlockingIOError):
        root.do("child [ ]")
    assert site.usage(root)["throttled_usec"] > 0

    daemon.call("SetLimits", id=root.id, limits={"pids": 0, "cpus": 1.5})
    root.do("child [ ]")
    with pytest.raises(VarlinkError, match="CannotEnforce|InvalidParameter"):
        daemon.call("SetLimits", id=root.id, limits={"pids": 9, "cpus": 0.0001})
    assert site.procctl("limit", root.pid, "--memory", "1.5 gb")[0] == 0
    assert site.get(root)["limits"] == {"memory_bytes": 1536 * MIB, "cpus": 1.5}
    assert int(cgroups.memory_limit_file(root.cgroup).read_text()) == 1536 * MIB


@every_user
def test_oom_kill_is_an_event_and_goes_into_the_history(site):
    daemon = site.start()
    root = site.register(limits={"memory_bytes": 24 * MIB})
    watch = daemon.connect().watch(id=root.id)
    hog = root.fork()
    hog.do("name hog alloc 12")
    assert hog.pid in site.members(root)
    hog.start("alloc 30")
    assert hog.wait() == KILLED
    oom = watch.event("oom")["oom"]
    assert (oom["pid"], oom["command"]) == (hog.pid, "hog")
    assert (oom["cgroup"], oom["limit_bytes"]) == (root.cgroup, 24 * MIB)
    assert oom["peak_bytes"] == pytest.approx(24 * MIB, rel=0.05)

    root.exit()
    daemon.call("Unregister", id=root.id)
    (family,) = wait_until(lambda: daemon.call("History")["families"])
    assert (family["last_oom"], family["usage"]["oom_kills"]) == (oom, 1)


def test_oom_of_a_payload_names_its_cgroup_and_not_the_pilots(site):
    daemon = site.start()
    pilot = site.register(limits={"memory_bytes": 500 * MIB})
    leaf = leaf_of(pilot)
    cgroups.move(pilot, cgroups.make(f"{leaf}/pilot"))
    cgroups.hand_down(leaf)
    watch = daemon.connect().watch(id=pilot.id)
    for name, limit in (("first", 16 * MIB), ("second", 8 * MIB)):
        payload, path = pilot.fork(), cgroups.make(f"{leaf}/{name}")
        cgroups.memory_limit_file(path).write_text(str(limit))
        cgroups.move(payload, path)
        payload.start("alloc 30")
        oom = watch.event("oom")["oom"]
        assert (oom["cgroup"], oom["limit_bytes"], oom["pid"]) == (path, limit, payload.pid)
    pilot.exit(3)
    family = watch.event("empty")["family"]
    assert (family["root_exit_code"], family["usage"]["oom_kills"]) == (3, 2)


@every_user
def test_no_caller_leaves_a_limit(site):
    daemon = site.start()
    root = site.register(limits={"pids": 50})
    first = root.cgroup
    daemon.call("Unregister", id=root.id)
    assert is_inside(site.register(root), first)

    # A limit that is not the daemon's.
    fenced = site.spawn()
    fence = cgroups.make(f"{site.home.rstrip('/')}/fence")
    cgroups.memory_limit_file(fence).write_text(str(500 * MIB))
    cgroups.move(fenced, fence)
    with pytest.raises(VarlinkError, match="CannotEnforce.*memory.*/fence"):
        daemon.call("Register", pid=fenced.pid, limits={"memory_bytes": 900 * MIB})
    reply = daemon.call("Register", pid=fenced.pid)
    assert reply["tracking"] != "cgroup"
    assert "/fence" in reply["tracking_reason"]
    assert "/fence" in site.procctl("show", fenced.pid)[1]
    with pytest.raises(VarlinkError, match="CannotEnforce"):
        daemon.call("SetLimits", id=reply["id"], limits={"pids": 5})
    assert is_inside(fenced, fence)


def test_a_user_cannot_lift_the_admins_limit(site):
    daemon = site.start()
    root = site.node.spawn(NOBODY)
    root.id = daemon.connect(NOBODY).call("Register", pid=root.pid, limits={"pids": 90})["id"]
    daemon.call("SetLimits", id=root.id, limits={"pids": 20})
    user = daemon.restart().connect(NOBODY)
    for pids in (0, 21):
        with pytest.raises(VarlinkError, match="NotPermitted"):
            user.call("SetLimits", id=root.id, limits={"pids": pids})
    user.call("SetLimits", id=root.id, limits={"pids": 10})
    assert site.get(root)["limits"] == {"pids": 10}
