"""Job cycles leave nothing behind. PROCD_SOAK_CYCLES=100000 is the full run."""

import os

import pytest

from harness import proc_status
from system.support import add_marker, descriptors, gid_pool, new_family

CYCLES = int(os.environ.get("PROCD_SOAK_CYCLES", 4000))
FULL = "PROCD_SOAK_CYCLES" in os.environ
# Peaks over the first and the last this many cycles are compared: the history must have filled,
# and the state file is a journal that grows until it is compacted.
WARM = max(CYCLES // 10, 2000)
# A sanitizer would otherwise hold freed memory back.
NO_QUARANTINE = ":quarantine_size_mb=0:thread_local_quarantine_size_kb=0"


def run_job(daemon, client, starter, natively):
    if natively:
        root = starter.fork()
        family = client.call("Register", pid=root.pid, name="job", watcher_pid=starter.pid)["id"]
    else:
        root = new_family(daemon, starter, starter)
        add_marker(daemon, root)
        daemon.stock.allocate_gid(root.pid)
    root.do("child [ ] wait")
    daemon.stock.kill(root.pid)
    root.wait()
    assert daemon.stock.usage(root.pid).num_procs == 0
    if natively:
        client.call("Unregister", id=family)
    else:
        daemon.stock.unregister(root.pid)
    root.close()


def footprint(daemon):
    processes = (daemon.pid, *daemon.helpers())
    return {
        "memory": sum(int(proc_status(p).get("RssAnon", "0").split()[0]) for p in processes),
        "descriptors": descriptors(daemon),
    }


@pytest.mark.parametrize("events", ["auto", "off"] if FULL else ["auto"])
def test_soak(node, events):
    daemon = node.daemon("-R", 1000000, *gid_pool(10), events=events)
    daemon.env["ASAN_OPTIONS"] += NO_QUARANTINE
    client, starter = daemon.start().connect(), new_family(daemon)
    early, late = {}, {}
    for cycle in range(CYCLES):
        run_job(daemon, client, starter, natively=cycle % 4 == 0)
        peaks = early if cycle < WARM else late if cycle >= CYCLES - WARM else {}
        figures = footprint(daemon) if cycle % 50 == 49 else {}
        for name, value in (figures | {"state": daemon.state_path.stat().st_size}).items():
            peaks[name] = max(peaks.get(name, 0), value)
    print(f"peaks by cycle {WARM}: {early}; by cycle {CYCLES}: {late}")
    assert daemon.status()["families"] == 2
    assert late["descriptors"] <= early["descriptors"] + 1
    assert late["memory"] <= early["memory"] * 1.05
    assert late["state"] <= early["state"] * 1.05
