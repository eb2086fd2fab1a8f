"""Memory figures that need a pool of hugetlb pages, a cgroup or a stuck process."""

import mmap
from pathlib import Path

import pytest

from system.support import NEVER, new_family
from system.test_memory import expect
from vm import cgroups
from vm.stuck import SCENES, DeadServer

POOL = Path("/proc/sys/vm/nr_hugepages")


@pytest.fixture(scope="module", autouse=True)
def hugetlb_pool():
    POOL.write_text("128")
    assert int(POOL.read_text()) == 128
    yield
    POOL.write_text("0")


@pytest.fixture(params=["events", "polling", "cgroup"])
def root(request, site):
    daemon = site.start(events="off" if request.param == "polling" else "on", poll_interval=NEVER)
    if request.param == "cgroup":
        return site.register()
    job = site.spawn()
    daemon.call("Register", pid=job.pid, watcher_pid=job.parent.pid, cgroup=False)
    return job


@cgroups.every_layout
def test_hugetlb_pages_of_a_child_that_soon_exits(site, root):
    root.do(f"run [ alloc-hugetlb 128 {mmap.MAP_PRIVATE} sleep 1000 ]")
    expect(site.daemon, root, 0, peak=128)


@pytest.mark.parametrize("flags", [mmap.MAP_PRIVATE, mmap.MAP_SHARED], ids=["private", "shared"])
def test_hugetlb_pages_count_once(site, root, flags):
    root.do(f"alloc 20 alloc-hugetlb 64 {flags}")
    expect(site.daemon, root, 84)
    for worker in [root.fork() for _ in range(2)]:
        worker.do(f"touch alloc-hugetlb 32 {mmap.MAP_PRIVATE}")
    expect(site.daemon, root, 148)


def test_cgroup_of_a_forked_subfamily_adds_only_its_own_pages(site):
    daemon = site.start(poll_interval=NEVER)
    outer = site.spawn()
    daemon.call("Register", pid=outer.pid, watcher_pid=outer.parent.pid, cgroup=False)
    outer.do("alloc 60")
    expect(daemon, outer, 60)
    inner = site.register(outer.fork())
    inner.do("alloc 30")
    expect(daemon, inner, 90)
    expect(daemon, outer, 90)


@pytest.mark.parametrize("scene", SCENES)
def test_workers_add_up_beside_a_stuck_process(node, scene):
    daemon = node.start(poll_interval=NEVER)
    root = new_family(daemon)
    DeadServer(node).hang(scene, root.fork())
    root.do("alloc 40")
    for worker in [root.fork() for _ in range(2)]:
        worker.do("alloc 20")
    expect(daemon, root, 80)
