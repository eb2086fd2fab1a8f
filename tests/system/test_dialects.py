"""The five dialects, and how the daemon learns which one its parent speaks."""

import shutil

import pytest

from harness import StartError, Status, program, wait_until
from harness.job import JOB
from harness.procctl import Procctl
from harness.stock import ints, marker_block
from system.support import (
    GID,
    KILLED,
    assert_untouched,
    await_members,
    gid_pool,
    new_family,
    pids,
    refused,
    stranger,
    wait_for_log,
)

RELEASES = {
    "A": ["8.6.13", "8.7.10"],
    "B": ["8.8.0", "8.9.13", "9.0.17"],
    "C": ["9.1.0", "9.2.0", "9.10.1"],
    "D": ["9.11.0", "10.1.0", "10.9.0"],
    "E": ["23.0.0", "25.14.1", "31.0.0"],
}


def master_with_library(node, name, content="library"):
    master = node.keeper.fork()
    library = node.make_directory() / name
    library.parent.mkdir(exist_ok=True)
    library.write_text(content)
    master.do("map", library)
    return master, library


def master_named(node, name, trailer=b""):
    path = node.make_directory() / name
    shutil.copy(program(JOB), path)
    with path.open("ab") as file:
        file.write(trailer)
    master = node.keeper.fork()
    master.set_environment({}, path)
    return master


@pytest.mark.parametrize("dialect", RELEASES)
def test_every_command(node, dialect):
    daemon = node.start(*gid_pool(2), dialect=dialect)
    stock, root = daemon.connect_stock(dialect), daemon.spawn()
    stock.register(root.pid, daemon.master.pid)
    stock.track_environment(root.pid, ["_CONDOR_ANCESTOR_1=a", f"_CONDOR_ANCESTOR_2={root.pid}"])
    stock.track_login(root.pid, "no-such-account")
    assert stock.allocate_gid(root.pid) == GID
    marked = stranger(daemon)
    marked.set_environment({"_CONDOR_ANCESTOR_1": "a", "_CONDOR_ANCESTOR_2": root.pid})
    wait_until(lambda: stock.members(root.pid) == pids(root, marked))
    with refused(Status.NO_CGROUP_ID_AVAILABLE):
        stock.track_cgroup(root.pid, "/")

    usage = stock.usage(root.pid)
    assert (usage.num_procs, usage.pss_available) == (2, False)
    assert usage[9:13] == (-1, -1, -1, -1)
    assert usage.io_wait == (None if dialect == "A" else -1.0)
    assert_untouched(root)

    stock.suspend(root.pid)
    stock.resume(root.pid)
    assert_untouched(root)
    stock.signal(root.pid, 15)
    assert root.wait() == -15
    stock.kill(root.pid)
    assert marked.wait() == KILLED
    stock.unregister(root.pid)
    assert len(stock.dump()) == 1
    stock.quit()
    assert daemon.process.wait() == 0


@pytest.mark.parametrize("dialect", "ABC")
def test_glexec_is_refused(node, dialect):
    stock = node.start(dialect=dialect).connect_stock(dialect)
    with refused(Status.NO_GLEXEC):
        stock.use_glexec(0, "/tmp/proxy")
    with refused(Status.BAD_GLEXEC_INFO):
        stock.request("glexec", ints(0, 0))
    stock.snapshot()


@pytest.mark.parametrize(("dialect", "block"), ["DE", "ED"])
def test_marker_block_carries_its_own_size(node, dialect, block):
    daemon = node.start(dialect=dialect)
    root = daemon.spawn()
    daemon.stock.register(root.pid)
    data = marker_block([f"_CONDOR_ANCESTOR_1={root.pid}"], block)
    daemon.stock.request("environment", ints(root.pid, len(data)) + data)
    marked = stranger(daemon)
    marked.set_environment({"_CONDOR_ANCESTOR_1": root.pid})
    await_members(daemon, root, marked)


@pytest.mark.parametrize("dialect", RELEASES)
def test_version_comes_from_the_parents_library(node, dialect):
    for release in RELEASES[dialect]:
        master, _ = master_with_library(node, f"libcondor_utils_{release.replace('.', '_')}.so")
        assert node.start(master=master).status()["dialect"] == dialect, release


def test_library_that_an_upgrade_has_removed_still_counts(node):
    master, library = master_with_library(node, "odd dir 1_2_3/libcondor_utils_9_0_17.so")
    library.unlink()
    assert node.start(master=master).status()["dialect"] == "B"


def test_static_master_is_known_by_the_text_in_it(node):
    master = master_named(node, "condor_master", b"\0$CondorVersion: 8.8.17 Mar 1 2022 $\0")
    assert node.start(master=master).status()["dialect"] == "B"


def test_other_parent_gets_todays_numbering(daemon):
    assert daemon.status()["dialect"] == "E"


@pytest.mark.parametrize("sign", ["name", "library"])
def test_htcondor_of_unknown_version_is_an_error_that_names_the_setting(node, sign):
    if sign == "name":
        master = master_named(node, "condor_master")
    else:
        master, _ = master_with_library(node, "libcondor_utils.so")
    with pytest.raises(StartError) as error:
        node.start(master=master)
    assert "dialect" in str(error.value)[:80].lower()
    assert node.start(master=master, dialect="c").status()["dialect"] == "C"


@pytest.mark.parametrize("chosen_root", [False, True], ids=["parent", "-P"])
def test_setting_that_the_masters_version_contradicts_is_ignored(node, chosen_root):
    config = node.directory / "procd.conf"
    config.write_text("# left from before the upgrade\ndialect = 9.0.17\n")
    master, _ = master_with_library(node, "libcondor_utils_25_14_1.so")
    if chosen_root:
        daemon = node.start("-P", master.pid, config=config)
    else:
        daemon = node.start(master=master, config=config)
    root = new_family(daemon, master)
    assert daemon.stock.usage(root.pid).num_procs == 1
    assert_untouched(root)
    assert daemon.status()["dialect"] == "E"
    wait_for_log(daemon, f"{config}:2: dialect = 9.0.17 is ignored")
    assert "23.0 or later" in Procctl(node, daemon)("doctor", status=1)


def test_setting_that_agrees_with_the_master_needs_no_attention(node):
    master, _ = master_with_library(node, "libcondor_utils_9_0_17.so")
    daemon = node.start(master=master, dialect="8.8.1")
    assert daemon.status()["dialect"] == "B"
    assert "Nothing needs attention" in Procctl(node, daemon)("doctor")


def test_successor_that_finds_no_version_uses_the_last_setting(node):
    daemon = node.start(master=master_named(node, "condor_master"), dialect="B")
    root = daemon.spawn()
    daemon.connect_stock("B").register(root.pid)
    del daemon.env["PROCD_DIALECT"]
    assert daemon.restart().connect_stock("B").usage(root.pid).num_procs == 1
    assert "set dialect" in daemon.feature("settings")["detail"]
