"""A family's memory is anonymous plus shared memory, with each page counted once."""

import contextlib
import json
import os
import tempfile

import pytest

from harness import MIB, wait_until
from harness.procctl import Procctl, finish
from system.support import NEVER, new_family, usage

# What the job program itself takes, and what procd may count twice, in MiB.
SLACK = 12
LONG = 30_000


@pytest.fixture
def daemon(node, mode):
    """It looks at its families only when asked, or when the node's memory changes."""
    return node.start(**mode, poll_interval=NEVER)


def is_about(size, mib):
    return (mib - SLACK) * MIB <= size <= (mib + SLACK) * MIB


def expect(daemon, root, now, peak=None):
    """Wait for the right figure. The peak then tells whether a higher one was ever believed."""
    wait_until(lambda: is_about(usage(daemon, root)["memory_bytes"], now), f"{now} MiB")
    assert usage(daemon, root)["memory_peak_bytes"] / MIB == pytest.approx(peak or now, abs=SLACK)


def peak_of(daemon, root):
    return usage(daemon, root)["memory_peak_bytes"] / MIB


def expect_peak(daemon, root, mib):
    wait_until(lambda: peak_of(daemon, root) > mib - SLACK, f"a peak of {mib} MiB")
    assert peak_of(daemon, root) < mib + SLACK


@contextlib.contextmanager
def data_file(folder, mib):
    with tempfile.NamedTemporaryFile(dir=folder, buffering=0) as file:
        os.fchmod(file.fileno(), 0o666)
        for _ in range(mib * 16):
            file.write(bytes(MIB // 16))
        yield file.name


@pytest.fixture(scope="module")
def disk_file():
    with data_file("/var/tmp", 400) as path:
        yield path


@pytest.fixture
def tmpfs_file():
    with data_file("/dev/shm", 80) as path:
        yield path


def test_forks_that_write_nothing(daemon):
    root = new_family(daemon)
    root.do("alloc 200")
    expect(daemon, root, 200)
    for _ in range(8):
        root.fork()
        expect(daemon, root, 200)
    assert daemon.stock.usage(root.pid).total_rss >= 9 * 200 << 10


def test_forks_that_write_exec_and_exit(daemon):
    root = new_family(daemon)
    root.do("alloc 60")
    writer, program, leaver = (root.fork() for _ in range(3))
    expect(daemon, root, 60)
    writer.do("dirty")
    expect(daemon, root, 120)
    program.set_environment({})
    program.do("alloc 30")
    expect(daemon, root, 150)
    leaver.exit()
    writer.exit()
    expect(daemon, root, 90, peak=150)


def test_parent_leaves_its_pages_to_its_children(daemon):
    root = new_family(daemon)
    parent = root.fork()
    parent.do("alloc 100")
    for child in [parent.fork() for _ in range(3)]:
        child.do("alloc 20")
    expect(daemon, root, 160)
    parent.exit()
    root.do("alloc 40")
    expect(daemon, root, 200)


def test_workers_add_up_though_nobody_asks(daemon):
    root = new_family(daemon)
    root.do("alloc 40 repeat 4 [ child [ alloc 50 sleep 1500 ] ] wait")
    expect(daemon, root, 40, peak=240)


def test_short_job_that_forks_and_ends(daemon):
    root = new_family(daemon)
    root.do("run [ alloc 100 repeat 8 [ child [ sleep 20 ] ] sleep 1000 wait ]")
    expect(daemon, root, 0, peak=100)


def test_forks_and_exits_during_the_readings(daemon):
    root = new_family(daemon)
    root.do("alloc 100")
    job = root.fork()
    job.start("repeat 40 [ repeat 4 [ child [ sleep 3 ] ] child [ free sleep 9 ] wait ] exit 0")
    while job.alive:
        assert peak_of(daemon, root) < 100 + SLACK
    expect(daemon, root, 100)


def test_shared_memory_of_several_members(daemon):
    root = new_family(daemon)
    root.do("alloc-shared 80")
    for worker in [root.fork() for _ in range(3)]:
        worker.do("touch alloc-shared 20")
        usage(daemon, root)
    expect(daemon, root, 140)


@pytest.mark.parametrize("nested", [False, True])
def test_tmpfs_file_that_several_programs_map(daemon, tmpfs_file, nested):
    root = new_family(daemon)
    for count in (1, 2, 3):
        job = new_family(daemon, root) if nested else root.fork()
        job.set_environment({})
        job.do("map-whole", tmpfs_file, "dirty", "alloc", 20)
        expect(daemon, job if nested else root, 100 if nested else 80 + 20 * count)
        expect(daemon, root, 80 + 20 * count)


def test_tmpfs_file_that_a_nonmember_maps_too(daemon, tmpfs_file):
    daemon.spawn().do("map-whole", tmpfs_file, "dirty")
    root = new_family(daemon)
    root.fork().do("alloc 30")
    root.do("map-whole", tmpfs_file, "touch")
    expect(daemon, root, 110)


def test_children_in_their_parents_address_space(daemon):
    root = new_family(daemon)
    root.fork().do("alloc 30")
    parent = root.fork()
    parent.do(f"alloc 50 repeat 3 [ clone-vm {LONG} ]")
    expect(daemon, root, 80)
    parent.do("alloc 50")
    expect(daemon, root, 130)
    parent.exit()
    root.do("alloc 20")
    expect(daemon, root, 150)


def test_child_of_vfork(daemon):
    root = new_family(daemon)
    root.do("alloc 100")
    root.fork().do("alloc 30")
    root.start("vfork", LONG)
    wait_until(lambda: usage(daemon, root)["processes"] == 3)
    expect(daemon, root, 130)


def test_subfamily_that_shares_with_its_parent(daemon):
    outer = new_family(daemon)
    outer.do("alloc 100")
    outer.fork().do("alloc 20")
    expect(daemon, outer, 120)
    inner = new_family(daemon, outer)
    inner.fork()
    inner.do("alloc 30")
    expect(daemon, inner, 130)
    expect(daemon, outer, 150)
    daemon.stock.unregister(inner.pid)
    expect(daemon, outer, 150)


def test_subfamilies_that_run_programs_add_up(daemon):
    starter = new_family(daemon)
    for _ in range(2):
        job = new_family(daemon, starter)
        job.set_environment({})
        job.do("alloc 50")
        job.fork()
        expect(daemon, job, 50)
    expect(daemon, starter, 100)


def test_workers_that_forbid_reading_their_maps(daemon):
    root = new_family(daemon)
    root.do("dumpable 0 alloc 60")
    for worker in [root.fork() for _ in range(3)]:
        worker.do("repeat 4 [ alloc 20 free ] alloc 20")
    expect(daemon, root, 120)


def test_figure_is_right_again_after_a_restart(daemon):
    root = new_family(daemon)
    root.do("alloc 60")
    for worker in [root.fork() for _ in range(3)]:
        worker.do("alloc 20")
    daemon.restart()
    expect(daemon, root, 120)


def test_mapped_file_is_not_memory(daemon, disk_file):
    root = new_family(daemon)
    with open(disk_file, "rb") as file:
        os.fsync(file.fileno())
    root.do("map-whole", disk_file, "touch", "free")
    expect(daemon, root, 0)
    root.do("run [ map-whole", disk_file, "touch", "]")
    expect(daemon, root, 0)


@pytest.mark.parametrize("spike", ["alloc 300", "alloc-thp 300", "alloc-shared 300"])
def test_spike_of_a_child_that_then_exits(daemon, spike):
    root = new_family(daemon)
    root.do(f"run [ {spike} sleep 1000 free ]")
    expect(daemon, root, 0, peak=300)


def test_spike_that_no_sample_saw(node, mode):
    daemon = node.start(**mode, hang_timeout=0)
    root = new_family(daemon)
    with daemon.server.paused():
        root.do("alloc 300 free")
    assert daemon.stock.usage(root.pid).max_image >= 300 << 10
    expect_peak(daemon, root, 300)


@pytest.mark.parametrize("script", ["reserve 8000 free", "run [ reserve 8000 ]"])
def test_image_size_leaves_out_what_was_reserved_between_samples(node, mode, script):
    daemon = node.start(**mode, hang_timeout=0)
    root = new_family(daemon)
    with daemon.server.paused():
        root.do(script)
    assert daemon.stock.usage(root.pid).max_image < 100 << 10
    root.do("reserve 8000")
    assert daemon.stock.usage(root.pid).max_image >= 8000 << 10


@pytest.mark.parametrize("kind", ["subfamilies", "undumpable"])
def test_workers_that_rename_themselves(daemon, kind):
    root = new_family(daemon)
    root.fork().do("alloc 30")
    root.do("alloc 100")
    expect(daemon, root, 130)
    root.do("dumpable", int(kind != "undumpable"))
    for count in range(1, 5):
        worker = new_family(daemon, root) if kind == "subfamilies" else root.fork()
        worker.do("name worker alloc 20")
        expect(daemon, root, 130 + 20 * count)


def test_run_takes_no_mapped_file_for_memory_after_many_page_faults(node, disk_file):
    procctl = Procctl(node, node.start(standalone=True, events="off"))
    process, job = procctl.run_job("--json", "--name", "reader")
    job.do("repeat 100 [ alloc 4 free ] map-whole", disk_file, "touch")
    assert procctl.json("show", "reader")["cache_bytes"] > 50 * MIB
    job.start("exit 0")
    assert json.loads(finish(process, 0)[1])["memory_peak_bytes"] < SLACK * MIB
