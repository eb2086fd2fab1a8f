"""Random work over both protocols, checked against a plain model, while the daemon is killed
at random moments. PROCD_CHAOS_KILLS and PROCD_CHAOS_SEED set the length and the course."""

import collections
import dataclasses
import os
import random
import signal
import threading
import time

import pytest

from harness import CommunicationError, Job, Status, StockError, VarlinkError, wait_until
from harness.base import ready
from system.support import GID, KILLED, assert_untouched, gid_pool, pids, total_cpu

KILLS = int(os.environ.get("PROCD_CHAOS_KILLS", 30))
SEED = int(os.environ.get("PROCD_CHAOS_SEED", 1))
MOST_FAMILIES, MOST_MEMBERS, GIDS = 16, 6, 40
# Before each step, and after each restart.
KILL_CHANCE = 0.25
LONGEST_FUSE = 0.02
SNAPSHOT_DEADLINE = 0.3


@dataclasses.dataclass(eq=False)
class Family:
    """What the daemon should believe."""

    root: Job
    parent: "Family | None"
    watcher: Job
    members: list
    # Its members' environment. If it is marked, a rule finds them by it, seen or not.
    env: dict
    marked: bool = False
    id: int = 0
    gid: int | None = None
    suspended: bool = False
    reported_cpu: int = 0

    def line(self):
        return [self, *(self.parent.line() if self.parent else [])]

    @property
    def held(self):
        return any(family.suspended for family in self.line())


class Chaos:
    def __init__(self, node, events):
        self.random = random.Random(SEED)
        self.fuses = random.Random(SEED + 1)
        self.daemon = node.start(
            *gid_pool(GIDS), events=events, event_buffer="128K", hang_timeout=0
        )
        self.server = self.daemon.server
        self.bystander = node.spawn()
        self.families = []
        self.last_id = 0
        self.counts = collections.Counter()
        self.stock = self.daemon.connect_stock()
        self.fuse = None

    def maybe_light_fuse(self):
        if not self.fuse and self.fuses.random() < KILL_CHANCE and self.counts["kills"] < KILLS:
            delay = self.fuses.uniform(0, LONGEST_FUSE) * self.fuses.choice([0.1, 1])
            self.fuse = threading.Timer(delay, self.daemon.process.signal, [signal.SIGKILL])
            self.fuse.start()

    def ask(self, request, if_repeated=()):
        """Make a request until it is answered, restarting the daemon as a master would.

        A request that was cut off may have been carried out, so its repetition may be refused.
        """
        tolerated = ()
        while True:
            try:
                return request()
            except (StockError, VarlinkError) as error:
                if (error.status if isinstance(error, StockError) else error.name) not in tolerated:
                    raise
                return None
            except (CommunicationError, ConnectionError):
                assert self.daemon.process.wait() == KILLED
                self.fuse.join()
                self.fuse = None
                self.counts["kills"] += 1
                self.server = self.daemon.restart().server
                self.maybe_light_fuse()
                tolerated = if_repeated

    def call(self, method, **parameters):
        return self.ask(lambda: self.daemon.call(method, **parameters))

    def order(self, family, command, method, if_repeated=()):
        """Give an order over either protocol."""
        if self.random.random() < 0.5:
            self.ask(lambda: command(family.root.pid), if_repeated)
        else:
            self.ask(lambda: self.daemon.call(method, id=family.id), if_repeated)

    def within(self, top):
        return [family for family in self.families if top in family.line()]

    def register(self, parent=None):
        if len(self.families) >= MOST_FAMILIES:
            return
        root = (self.random.choice(parent.members) if parent else self.daemon.master).fork()
        watcher = self.daemon.master.fork()
        family = Family(root, parent, watcher, [root], parent.env if parent else {})
        if self.random.random() < 0.5:
            self.ask(
                lambda: self.stock.register(root.pid, watcher.pid), [Status.ALREADY_REGISTERED]
            )
        else:
            call = {"pid": root.pid, "watcher_pid": watcher.pid}
            self.ask(lambda: self.daemon.call("Register", **call), ["AlreadyRegistered"])
        family.id = self.call("Lookup", root_pid=root.pid)["id"]
        assert family.id > self.last_id
        self.last_id = family.id
        self.families.append(family)
        if self.random.random() < 0.6:
            self.mark(family)

    def mark(self, family):
        name = f"_CONDOR_ANCESTOR_{len(family.env)}"
        family.env = family.env | {name: f"{os.getpid()}:{family.root.pid}:{family.id}"}
        markers = [f"{name}={value}" for name, value in family.env.items()]
        self.ask(lambda: self.stock.track_environment(family.root.pid, markers))
        family.root.set_environment(family.env)
        family.marked = True

    def give_gid(self, family):
        if family.gid is None:
            gid = min(set(range(GID, GID + GIDS)) - {other.gid for other in self.families})
            in_use = [Status.NO_GROUP_ID_AVAILABLE]
            self.ask(lambda: self.stock.associate_gid(family.root.pid, gid), in_use)
            family.gid = gid

    def fork(self, family):
        if len(family.members) < MOST_MEMBERS:
            parent = self.random.choice(family.members)
            hide = family.marked and self.random.random() < 0.5
            family.members.append(parent.daemonize() if hide else parent.fork())

    def leave(self, family):
        member = self.random.choice(family.members)
        # Without a rule, only an orphan that the daemon has reported is promised to last.
        if not family.marked:
            self.check()
        self.reap(member)
        family.members.remove(member)

    def storm(self, family):
        """More events than the buffer holds, if the daemon is stopped meanwhile."""
        overflow = self.random.random() < 0.5
        if overflow:
            self.server.signal(signal.SIGSTOP)
        member = self.random.choice(family.members)
        member.do("run [ burn 2 repeat 150 [ run [ ] ] ]")
        self.fork(family)
        self.server.signal(signal.SIGCONT)
        self.counts["overflows"] += overflow and self.call("GetStatus")["status"]["events_lost"] > 0

    def suspend(self, family):
        if not any(inner.held for inner in self.within(family)):
            self.order(family, self.stock.suspend, "Suspend")
            family.suspended = True

    def resume(self, family):
        if family.suspended:
            self.order(family, self.stock.resume, "Continue")
            family.suspended = False

    def kill(self, family):
        killed = self.within(family)
        if not all(inner.marked for inner in killed):
            self.check()
        elif family.members and not family.held:
            family.members[0].do("child [ repeat 40 [ child [ sleep 100000 ] ] sleep 100000 ]")
        self.order(family, self.stock.kill, "Kill")
        for inner in killed:
            self.see_off(inner.members)
            inner.members.clear()
        for inner in reversed(killed):
            self.unregister(inner)

    def see_off(self, jobs):
        """Wait for their end, and that of what they started, which may need a live daemon."""

        def all_gone():
            self.call("Ping")
            return not any(job.alive or not hung_up(job) for job in jobs)

        wait_until(all_gone, f"the end of {jobs}")
        for job in jobs:
            self.reap(job)

    def reap(self, job):
        """End it, if need be. A parent that is suspended keeps its zombie."""
        if any(family.held and job.parent in family.members for family in self.families):
            job.parent = None
        job.kill()

    def unregister(self, family):
        if family.members and family.suspended:
            return
        if self.random.random() < 0.3:
            family.watcher.kill()
        else:
            gone = [Status.FAMILY_NOT_FOUND, "NoSuchFamily"]
            self.order(family, self.stock.unregister, "Unregister", gone)
            family.watcher.kill()
        wait_until(lambda: family.id not in self.listed(), f"family {family.id} to go")
        self.families.remove(family)
        for inner in self.families:
            if inner.parent is family:
                inner.parent = family.parent
        if family.parent:
            family.parent.members += family.members
        else:
            for member in family.members:
                self.reap(member)

    def listed(self):
        families = self.call("List")["families"]
        return {family["id"]: family for family in families if family["origin"] != "master"}

    def full_snapshot(self):
        """On a crowded machine the daemon answers at its deadline, with what it has by then."""
        began = time.monotonic()
        self.ask(self.stock.snapshot)
        return time.monotonic() - began < SNAPSHOT_DEADLINE

    def check(self):
        wait_until(self.full_snapshot, "a snapshot that was not cut short")
        dumped = {
            family.root: (family.parent, family.watcher, {p.pid for p in family.processes})
            for family in self.ask(self.stock.dump)[1:]
        }
        top = self.daemon.master
        assert dumped == {
            f.root.pid: ((f.parent.root if f.parent else top).pid, f.watcher.pid, pids(*f.members))
            for f in self.families
        }
        listed = self.listed()
        assert listed.keys() == {family.id for family in self.families}
        for family in self.families:
            self.check_family(family, listed[family.id])
        assert_untouched(self.bystander)

    def check_family(self, family, said):
        assert said.get("tracking_gid") == family.gid
        assert said["usage"]["processes"] == sum(len(f.members) for f in self.within(family))
        assert total_cpu(said["usage"]) >= family.reported_cpu
        family.reported_cpu = total_cpu(said["usage"])
        if family.members:
            assert (said["state"] == "suspended") == family.held
        wait_until(
            lambda: self.call("Ping") or all(m.stopped == family.held for m in family.members),
            f"family {family.id} to {'stop' if family.held else 'run'}",
        )

    def step(self):
        self.maybe_light_fuse()
        if len(self.families) < 3:
            return self.register()
        family = self.random.choice(self.families)
        actions = [self.give_gid, self.resume, self.resume, self.kill, self.unregister]
        if family.members and not family.held:
            actions += (
                [self.register] * 5 + [self.fork] * 4 + [self.leave, self.storm, self.suspend]
            )
        action = self.random.choice(actions)
        print(action.__name__, family.id, family.members, "after kill", self.counts["kills"])
        action(family)
        self.counts["steps"] += 1
        if self.random.random() < 0.3:
            self.check()
        self.forget_the_dead()

    def forget_the_dead(self):
        node = self.daemon.node
        for job in [job for job in node.jobs if job is not self.daemon.process and not job.alive]:
            for child in node.jobs:
                if child.parent is job:
                    child.parent = None
            job.close()


def hung_up(job):
    return bool(ready([job.connection.fileno()], timeout=0))


@pytest.mark.parametrize("events", ["on", "off"])
def test_chaos(node, events):
    chaos = Chaos(node, events)
    node.cleanup.callback(lambda: chaos.fuse and chaos.fuse.cancel())
    while chaos.counts["kills"] < KILLS or (events == "on" and not chaos.counts["overflows"]):
        chaos.step()
    chaos.check()
    print(f"seed {SEED}: {dict(chaos.counts)}")
