"""The guest's cgroups, as the tests see and disturb them."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from harness import NOBODY, program, wait_until

LAYOUT = os.environ.get("PROCD_TEST_LAYOUT")
ROOT = Path("/sys/fs/cgroup")
V1 = ("freezer", "memory", "cpuacct", "cpu", "pids", "blkio")
KILLED = -9
NAME = "/htcondor/condor_var_lib_condor_execute_slot1_1@node"
STARTERS_CONTROLLERS = ("freezer", "memory", "cpuacct", "cpu", "blkio")
every_layout = pytest.mark.layouts("v1", "v2", "hybrid")
# Runs a test as root and, on v2, also as a user who has been given a tree.
every_user = pytest.mark.parametrize(
    "site", ["root", "delegate"] if LAYOUT == "v2" else ["root"], indirect=True
)


def mount_of(controller):
    """Where a controller is. "unified" is the hierarchy that the daemon lists members in."""
    if LAYOUT == "v2":
        return ROOT
    return (
        ROOT / ("freezer" if (LAYOUT, controller) == ("v1", "unified") else controller)
    ).resolve()


def mounts():
    return sorted({mount_of(controller) for controller in (*V1, "unified")})


def directory(path, controller="unified"):
    return mount_of(controller) / path.lstrip("/")


def all_cgroups():
    return {Path(folder) for mount in mounts() for folder, _, _ in os.walk(mount)}


def cgroup_of(job, controller="unified"):
    wanted = "" if mount_of(controller) in (ROOT, ROOT / "unified") else controller
    lines = (line.split(":", 2) for line in Path(f"/proc/{job.pid}/cgroup").read_text().split())
    wanted = wanted.replace("unified", "freezer")
    return next(path for _, names, path in lines if wanted in names.split(","))


def is_inside(job, path, controllers=(*V1, "unified")):
    return all(Path(cgroup_of(job, each)).is_relative_to(path) for each in controllers)


def make(path):
    for mount in mounts():
        (mount / path.lstrip("/")).mkdir()
    return path


def move(job, path):
    for mount in mounts():
        (mount / path.lstrip("/") / "cgroup.procs").write_text(str(job.pid))


def hand_down(path):
    if LAYOUT == "v2":
        (directory(path) / "cgroup.subtree_control").write_text("+memory +cpu +pids +io")


def memory_limit_file(path):
    return directory(path, "memory") / ("memory.max" if LAYOUT == "v2" else "memory.limit_in_bytes")


def freeze(path):
    """With every freezer that has the cgroup."""
    for mount in mounts():
        set_frozen(mount / path.lstrip("/"), True)


def set_frozen(folder, frozen):
    for name, texts in (("cgroup.freeze", "01"), ("freezer.state", ("THAWED", "FROZEN"))):
        if (folder / name).exists():
            (folder / name).write_text(texts[frozen])


@contextlib.contextmanager
def covered(paths, cover):
    """Mount something over files or cgroups. A cgroup that is a mount point cannot be removed."""
    with contextlib.ExitStack() as mounted:
        for path in paths:
            subprocess.run(["mount", "--bind", cover or path, path], check=True)
            mounted.callback(subprocess.run, ["umount", "--lazy", path], check=True)
        yield


def unremovable(path):
    found = (mount / path.lstrip("/") for mount in mounts())
    return covered([each for each in found if each.exists()], None)


def is_gone(path):
    return not any((mount / path.lstrip("/")).exists() for mount in mounts())


def start_job(daemon, name=NAME, job=None):
    """As a starter does that asks for a cgroup."""
    job = job or daemon.spawn()
    daemon.stock.register(job.pid)
    daemon.stock.track_cgroup(job.pid, name.lstrip("/"))
    return job


class Site:
    """A node whose processes begin in the root cgroup, or in one that is given to a user."""

    def __init__(self, node, delegate):
        self.node = node
        self.uid = NOBODY if delegate else None
        self.home = "/"
        if delegate:
            self.home = make("/given")
            for name in ("", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads"):
                os.chown(directory(self.home) / name, NOBODY, NOBODY)
            move(node.keeper, self.home)
        self.daemon = None

    def start(self, **options):
        options = {"standalone": True, "uid": self.uid, "poll_interval": 0.2} | options
        self.daemon = self.node.start(**options)
        wait_until(lambda: "finding out" not in self.daemon.feature("cgroup")["detail"])
        return self.daemon

    def spawn(self):
        return self.node.spawn(self.uid)

    def register(self, root=None, **parameters):
        """A job that is in a cgroup of the daemon's. It gets its family's id and cgroup."""
        root = root or self.spawn()
        parameters = {"cgroup": True, "watcher_pid": root.parent.pid} | parameters
        reply = self.daemon.call("Register", pid=root.pid, **parameters)
        assert reply["tracking"] == "cgroup"
        root.id = reply["id"]
        root.cgroup = self.get(root)["cgroup"]
        return root

    def get(self, root):
        return self.daemon.call("Get", id=root.id)["family"]

    def usage(self, root):
        return self.daemon.call("GetUsage", id=root.id)["usage"]

    def members(self, root):
        return {p["pid"] for p in self.daemon.call("ListProcesses", id=root.id)["processes"]}

    def kill(self, root):
        """Kill the family and return it as it is once it is empty."""
        with self.daemon.connect().watch(id=root.id) as watch:
            self.daemon.call("Kill", id=root.id)
            return watch.event("empty")["family"]

    def start_procctl(self, *words, parent=None):
        job = (parent or self.node.keeper.fork()).fork(self.uid)
        job.output = self.node.make_directory(self.uid) / "output"
        job.do("output 1", job.output, "output", 2, job.output)
        path = f"{program('procd/procd').parent}:{self.node.env['PATH']}"
        env = self.node.env | {"PATH": path}
        if self.daemon:
            env["PROCD_SOCKET"] = str(self.daemon.socket)
        job.exec([program("client/procctl/procctl"), "--timeout", 60, *words], env)
        return job

    def procctl(self, *words, parent=None):
        """Returns the exit status and all that it printed."""
        job = self.start_procctl(*words, parent=parent)
        return job.wait(), job.output.read_text()


def clear_cgroups(before):
    def removed(path):
        with contextlib.suppress(OSError):
            path.rmdir()
        return not path.exists()

    for path in sorted(all_cgroups() - before, reverse=True):
        wait_until(lambda path=path: removed(path), f"{path} to be empty")


def thaw_all():
    for path in all_cgroups():
        with contextlib.suppress(OSError):
            set_frozen(path, False)
