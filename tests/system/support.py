"""Steps and questions that the daemon's system tests share."""

import contextlib
import os
import signal
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness import DEADLINE, StockError, proc_status, program, wait_until

# A gid rule claims processes anywhere on the machine, so each test process has its own gids.
GID = 1_000_000_000 + 100 * os.getpid()
# Above the largest pid_max.
ABSENT_PID = 1 << 23
KILLED = -signal.SIGKILL
SECOND = 1_000_000
# A poll interval so long that whatever a test sees was not found by polling.
NEVER = 600


def gid_pool(size):
    return "-G", GID, GID + size - 1


@contextlib.contextmanager
def refused(status):
    with pytest.raises(StockError) as refusal:
        yield
    assert refusal.value.status == status


def run_procd(node, *arguments, **env):
    """For a run that ends by itself."""
    return subprocess.run(
        [program("procd/procd"), *map(str, arguments)],
        env=node.env | {"PROCD_CONFIG": os.devnull} | env,
        capture_output=True,
        text=True,
        timeout=DEADLINE,
    )


def new_family(daemon, parent=None, watcher=None, uid=None):
    """Fork a job, from the master unless told otherwise, and register it through the pipes."""
    root = (parent or daemon.master).fork(uid)
    daemon.stock.register(root.pid, watcher.pid if watcher else 0)
    return root


def add_marker(daemon, root):
    """Give the family an environment rule, and return an environment that matches it."""
    name, value = f"_CONDOR_ANCESTOR_{os.getpid()}", f"{root.pid}:1700000000:{root.host_pid}"
    daemon.stock.track_environment(root.pid, [f"{name}={value}"])
    return {name: value}


def stranger(daemon):
    """A job that the daemon can see, and that does not descend from its master."""
    return daemon.init.fork().fork(daemon.uid)


def escapee(job):
    """A child that has left its parent, its session and its environment."""
    orphan = job.daemonize()
    orphan.set_environment({})
    return orphan


def marked_child(parent, env):
    """Rules are tried only on young processes, so this one has its environment from birth."""
    parent.set_environment(env)
    return parent.fork()


def pids(*jobs):
    return {job.pid for job in jobs}


def await_members(daemon, root, *others):
    """For members by a rule: any stuck process on the machine can cut a snapshot's search short."""
    wanted = pids(root, *others)
    wait_until(lambda: daemon.stock.members(root.pid) == wanted, f"the members to be {wanted}")


def nesting(daemon):
    """Each registered family's parent, by their roots."""
    return {family.root: family.parent for family in daemon.stock.dump()[1:]}


def usage(daemon, root):
    return daemon.family(root)["usage"]


def total_cpu(figures):
    return figures["cpu_user_usec"] + figures["cpu_system_usec"]


def cpu(daemon, root):
    return total_cpu(usage(daemon, root))


def own_cpu(job):
    """What the kernel says that a living job's main thread has used, in microseconds."""
    return int(Path(f"/proc/{job.host_pid}/schedstat").read_text().split()[0]) // 1000


def descriptors(daemon):
    return len(os.listdir(f"/proc/{daemon.server.host_pid}/fd"))


def open_files(daemon):
    names = []
    for link in Path(f"/proc/{daemon.server.host_pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return names


def helper(daemon, name):
    """The host pid of a helper process, once there is one."""
    return wait_until(lambda: [p for p, n in daemon.helpers().items() if n == name], name)[0]


def signal_workers(daemon, number):
    for pid, name in daemon.helpers().items():
        # One that was just forked has the daemon's name.
        if name in ("procd-worker", "procd"):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)


def is_running(pid):
    return proc_status(pid).get("State", "X")[0] not in "ZX"


def wait_for_log(daemon, text):
    wait_until(lambda: text in daemon.log, f"{text!r} in the log")


def assert_untouched(job):
    """It can run a script, so it has been neither killed nor stopped."""
    assert job.do("sleep 1") == 0


def assert_killed(*jobs):
    """Give children before their parents. An orphan's status is out of reach."""
    for job in jobs:
        assert job.wait() in (KILLED, None)


def database(daemon):
    return daemon.directory / ("ProcHistory.db" if daemon.address else "procd.sock.history.db")


def query(daemon, text):
    with (
        contextlib.closing(sqlite3.connect(f"file:{database(daemon)}?mode=rw", uri=True)) as db,
        db,
    ):
        return db.execute(text).fetchall()


def wait_for_rows(daemon, count):
    def has_them():
        with contextlib.suppress(sqlite3.OperationalError):
            return query(daemon, "SELECT count(*) FROM families") == [(count,)]

    wait_until(has_them, f"{count} rows")
