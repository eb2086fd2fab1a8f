"""Job cycles leave nothing behind. PROCD_SOAK_CYCLES=100000 is the full run, for a quiet node."""

import operator
import os
from collections import Counter
from functools import reduce
from itertools import pairwise

import pytest

from harness import proc_status, wait_until
from system.support import add_marker, descriptors, gid_pool, new_family

CYCLES = int(os.environ.get("PROCD_SOAK_CYCLES", 0))
# In this many cycles the history fills, and the state file grows until it is compacted.
ROUND = 1200
MOST_ROUNDS = 12
STATE_BOUND = 1 << 20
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


class Soak:
    def __init__(self, node, events):
        self.daemon = node.daemon("-R", 1000000, *gid_pool(10), events=events)
        self.daemon.env["ASAN_OPTIONS"] += NO_QUARANTINE
        self.client, self.starter = self.daemon.start().connect(), new_family(self.daemon)

    def run(self, cycles):
        """The footprint after that many jobs: the least of the last looks, at a daemon at work."""
        looks, sizes = [], []
        for cycle in range(cycles):
            run_job(self.daemon, self.client, self.starter, natively=cycle % 4 == 0)
            sizes.append(self.daemon.state_path.stat().st_size)
            if cycle >= cycles - 100:
                looks.append(Counter(footprint(self.daemon)))
        least = reduce(operator.and_, looks)
        print(f"after {cycles} cycles: {dict(least)}, state file at most {max(sizes)}")
        assert sizes != sorted(sizes), "the state file was never compacted"
        assert max(sizes) <= STATE_BOUND
        wait_until(lambda: self.daemon.status()["families"] == 2, "the last job to go")
        return least


def is_within(later, earlier, share):
    return later <= earlier + Counter(memory=earlier["memory"] * share)


def stops_growing(node, events):
    # A leak grows in every round. A busy node brings single steps: the daemon hears of everybody's
    # forks, and a worker that is started late counts the pages that it shares with the daemon.
    soak = Soak(node, events)
    rounds = (soak.run(ROUND) for _ in range(MOST_ROUNDS))
    # The heap settles by a few pages; the smallest block, leaked by each job, is twice this share.
    assert any(is_within(later, earlier, 0.004) for earlier, later in pairwise(rounds))


def ends_as_it_began(node, events):
    soak = Soak(node, events)
    early = soak.run(CYCLES // 10)
    assert is_within(soak.run(CYCLES - CYCLES // 10), early, 0.01)


@pytest.mark.parametrize("events", ["auto", "off"] if CYCLES else ["auto"])
def test_soak(node, events):
    (ends_as_it_began if CYCLES else stops_growing)(node, events)
