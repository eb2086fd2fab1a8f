"""Job cycles leave nothing behind. PROCD_SOAK_CYCLES=100000 is the full run, for a quiet node."""

import os
import sys
from itertools import pairwise

import pytest

from harness import MIB, proc_status, wait_until
from system.support import add_marker, descriptors, gid_pool, new_family, wait_for_rows

CYCLES = int(os.environ.get("PROCD_SOAK_CYCLES", 0))
# The history is full before the first of these. Each is twice the one before, so that an array
# which leaks, and doubles when it is full, grows between any two.
CHECKPOINTS = [CYCLES // 10, CYCLES] if CYCLES else [1100 << n for n in range(4)]
# A change is appended before the file is written anew.
STATE_BOUND = MIB + MIB // 16
# The sanitizer would otherwise keep freed memory resident.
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


class Soak:
    def __init__(self, node, events):
        self.heap_file = node.make_directory() / "heap"
        env = {"TEST_HEAP_FILE": self.heap_file}
        self.daemon = node.daemon(
            "-R", 1000000, *gid_pool(10), events=events, preload="heap", env=env
        )
        self.daemon.env["ASAN_OPTIONS"] += NO_QUARANTINE
        self.client, self.starter = self.daemon.start().connect(), new_family(self.daemon)
        self.state_sizes = []

    def heap(self, pid):
        with self.heap_file.open("rb", buffering=0) as counts:
            return int.from_bytes(os.pread(counts.fileno(), 8, 8 * pid), sys.byteorder)

    def footprint(self):
        """As {(measure, pid): amount}."""
        pid = self.daemon.server.host_pid
        return {
            ("heap", pid): self.heap(pid),
            ("resident", pid): int(proc_status(pid)["RssAnon"].split()[0]) << 10,
            ("descriptors", pid): descriptors(self.daemon),
        } | {("helper heap", helper): self.heap(helper) for helper in self.daemon.helpers()}

    def run_until(self, total):
        """The footprint after that many jobs in all: the least of each amount over the last few."""
        least = {}
        for cycle in range(len(self.state_sizes), total):
            run_job(self.daemon, self.client, self.starter, natively=cycle % 4 == 0)
            self.state_sizes.append(self.daemon.state_path.stat().st_size)
            # On a busy disk, finished families would pile up while they wait for the database.
            if cycle % 900 == 0 and cycle:
                wait_for_rows(self.daemon, cycle + 1)
            if cycle >= total - 80:
                least = {key: min(n, least.get(key, n)) for key, n in self.footprint().items()}
        print(f"after {total} cycles: {least}, state file at most {max(self.state_sizes)}")
        assert least["heap", self.daemon.server.host_pid] > 0, (
            "the preloaded library does not count"
        )
        wait_until(lambda: self.daemon.status()["families"] == 2, "the last job to go")
        return least


def grown(earlier, later, jobs):
    """The measures that have grown by more than they may in that many jobs."""
    # Resident memory is for leaks outside the heap. Writing the state file anew moves it by 1 MiB.
    allowed = {"heap": 4 * jobs, "helper heap": 4 * jobs, "resident": 2 * MIB, "descriptors": 0}
    common = earlier.keys() & later.keys()
    return {key[0] for key in common if later[key] - earlier[key] > allowed[key[0]]}


@pytest.mark.parametrize("events", ["auto", "off"] if CYCLES else ["auto"])
def test_soak(node, events):
    # A leak grows between all checkpoints. A busy node brings single steps, since the daemon
    # hears of everybody's forks and its tables keep their largest size.
    soak = Soak(node, events)
    earlier = soak.run_until(CHECKPOINTS[0])
    growing = {measure for measure, _ in earlier}
    for done, total in pairwise(CHECKPOINTS):
        later = soak.run_until(total)
        growing &= grown(earlier, later, total - done)
        if not growing:
            break
        earlier = later
    assert not growing
    assert soak.state_sizes != sorted(soak.state_sizes), "the state file was never compacted"
    assert max(soak.state_sizes) <= STATE_BOUND
