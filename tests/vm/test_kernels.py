"""What differs between kernels: Linux 5.10 has no flag for a process's last exit record, and on
Linux 6.12 an ordinary user gets events, but no exit records."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from harness import MIB, NOBODY, wait_until
from system.support import NEVER, assert_killed, assert_untouched, cpu, new_family, own_cpu
from vm.cgroups import is_gone

on_5_10 = pytest.mark.kernels("5.10")
on_6_12 = pytest.mark.kernels("6.12")
every_source_of_events = pytest.mark.parametrize(
    "uid",
    [
        pytest.param(0, id="root", marks=pytest.mark.kernels("5.10", "6.12")),
        pytest.param(NOBODY, id="user", marks=on_6_12),
    ],
)


def start(node, uid, **settings):
    daemon = node.start(uid=uid, events="on", cgroups=False, hang_timeout=0, **settings)
    assert daemon.feature("taskstats")["state"] == ("off" if uid else "ok")
    return daemon


@pytest.mark.kernels("5.10", "6.12")
def test_the_guest_has_the_kernel_that_was_asked_for():
    assert os.uname().release.startswith(os.environ["PROCD_TEST_KERNEL"] + ".")


@every_source_of_events
def test_exit_status_of_a_program_that_joins_its_threads(node, uid):
    daemon = start(node, uid)
    statuses = []
    # A daemon that is stopped meanwhile reads the threads' exits when the process is long dead.
    for meanwhile in [daemon.server.paused, contextlib.nullcontext] * 5:
        root = new_family(daemon)
        with meanwhile():
            root.start("join 4 [ burn 1 ] exit 3")
            assert root.wait() == 3
        statuses.append(daemon.family(root).get("root_exit_code"))
    assert statuses == [3] * 10


@every_source_of_events
def test_fatal_signal_of_a_program_whose_threads_ended_earlier(node, uid):
    daemon = start(node, uid)
    root = new_family(daemon)
    with daemon.server.paused():
        root.do("join 4 [ ]")
        root.kill()
    assert daemon.family(root).get("root_exit_signal") == 9


@every_source_of_events
def test_events_catch_an_orphan_and_count_its_time(node, uid):
    daemon = start(node, uid, poll_interval=NEVER)
    root, neighbour = new_family(daemon), new_family(daemon)
    with daemon.server.paused():
        orphan = root.daemonize()
        orphan.do("burn 200 join 2 [ ]")
        root.exit()
    assert daemon.family(root)["tracking"] == "events"
    assert daemon.stock.members(root.pid) == {orphan.pid}
    assert cpu(daemon, root) >= own_cpu(orphan) >= 200_000
    daemon.stock.kill(root.pid)
    assert_killed(orphan)
    wait_until(lambda: daemon.family(root)["state"] == "empty")
    assert_untouched(neighbour)


@every_source_of_events
def test_status_names_the_event_buffer_that_was_granted(node, uid):
    daemon = start(node, uid, event_buffer="32M")
    # The kernel doubles what it is asked for, and holds an ordinary user to rmem_max.
    granted = 2 * int(Path("/proc/sys/net/core/rmem_max").read_text()) if uid else 32 * MIB
    events = daemon.feature("events")
    assert events["state"] == "ok"
    assert re.findall(r"buffer of (\d+) KiB", events["detail"]) == [str(granted // 1024)]


@on_5_10
def test_ordinary_user_polls_where_the_kernel_refuses_events(node):
    daemon = node.start(uid=NOBODY, cgroups=False)
    assert daemon.feature("events")["state"] == "off"
    assert daemon.family(new_family(daemon))["tracking"] == "polling"


@pytest.mark.kernels("5.10", "6.12")
def test_cgroup_is_measured_killed_and_removed(site):
    """Linux 5.10 has neither cgroup.kill nor memory.peak."""
    site.start()
    root = site.register()
    orphan = root.daemonize()
    orphan.do("alloc 20")
    assert 19 * MIB <= site.usage(root)["memory_bytes"] < 30 * MIB
    assert site.kill(root)["usage"]["memory_peak_bytes"] >= 19 * MIB
    assert_killed(orphan, root)
    site.daemon.call("Unregister", id=root.id)
    wait_until(lambda: is_gone(root.cgroup), "the cgroup to go")
