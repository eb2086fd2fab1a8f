"""procctl with cgroups, with processes that hang, and with daemons in the usual places."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import MIB, program, wait_until
from harness.job import JOB
from harness.procctl import Procctl, finish, register
from system.support import add_marker, new_family
from vm.stuck import DeadServer

everywhere = pytest.mark.layouts("v1", "v2", "hybrid")


@everywhere
@pytest.mark.parametrize("private", [False, True])
def test_run_explains_an_oom_kill(node, private):
    procctl = Procctl(node, None if private else node.start(standalone=True))
    process, root = procctl.run_job("--memory", "24 mb", "--name", "hog")
    root.start("alloc 100")
    complaint = finish(process, 137)[1]
    assert "hog ran out of memory" in complaint
    assert re.search(rf"killed job \(pid {root.pid}\); memory limit 24M, peak 2\dM", complaint)
    if not private:
        assert "OOM kill" in procctl("history")
        assert procctl.json("history")[0]["last_oom"]["limit_bytes"] == 24 * MIB


@everywhere
def test_limits_are_set_shown_changed_and_lifted(node, standalone):
    procctl = Procctl(node, standalone)
    process, root = procctl.run_job("--memory", "1.5g", "--cpus", "150%", "--pids", "1")
    assert procctl("limit", "job") == "job: memory 1.5G, 1.5 CPUs, 1 pid\n"
    with pytest.raises(BlockingIOError):
        root.fork()
    assert procctl("limit", "job", "--pids", "None", "-m", "64M") == "job: memory 64M, 1.5 CPUs\n"
    root.fork()

    family = procctl.json("show", "job")
    assert (family["tracking"], family["memory_limit_bytes"]) == ("cgroup", 64 * MIB)
    assert family["cgroup"] in procctl("show", "job")
    assert re.search(r"^procd_family_cpu_limit_cores{.*} 1.5$", procctl("metrics"), re.M)
    root.start("exit 0")
    assert "Killed 1 process" in finish(process, 0)[1]


def test_a_daemon_that_cannot_enforce_a_limit_is_passed_over(node):
    procctl = Procctl(node, node.start(standalone=True, cgroups=False))
    complaint = procctl.complaint("run", "-m", "24M", program(JOB), "alloc", 100, status=137)
    assert "using a private procd" in complaint and "ran out of memory" in complaint


def test_a_pilot_s_cgroups_are_in_show_and_tree(node, standalone):
    procctl = Procctl(node, standalone)
    root = register(standalone, "pilot")
    wait_until(lambda: standalone.family(root)["tracking"] == "cgroup")
    own = Path(f"/proc/{root.pid}/cgroup").read_text().strip().removeprefix("0::")
    payload = Path(f"/sys/fs/cgroup{own}/payload")
    payload.mkdir()
    (payload / "cgroup.procs").write_text(str(root.fork().pid))
    wait_until(lambda: re.search(r"/payload +cgroup +1 ", procctl("tree")), "the cgroup")
    assert re.search(r"/payload +1 ", procctl("show", "pilot"))
    assert procctl.json()[0]["cgroups"][-1]["processes"] == 1
    procctl("kill", "--wait", "pilot")


def test_a_stuck_process_is_marked_where_ps_hangs(node, daemon):
    procctl = Procctl(node, daemon)
    root = new_family(daemon)
    victim = root.fork()
    DeadServer(node).hang("exec", victim, env=add_marker(daemon, root))
    daemon.stock.snapshot()
    marked = rf" {victim.pid} .* [DS] .* stuck for \d"
    wait_until(lambda: re.search(marked, procctl("tree")), "the mark")
    assert re.search(marked, " " + procctl("show", root.pid).replace("\n", "\n "))
    # The scene has a second process, which shares the victim's memory.
    assert re.search(r"\b[12] stuck", procctl("list"))
    assert re.search(rf"failing stuck .*pid {victim.pid}", procctl("doctor", status=1))


@pytest.mark.layouts("v1")
def test_a_process_that_outlives_its_kill_is_named(node):
    procctl = Procctl(node, node.start(standalone=True, cgroups=False))
    process, root = procctl.run_job()
    survivor = root.fork()
    # In cgroup v1 a frozen process holds out against SIGKILL.
    freezer = Path("/sys/fs/cgroup/freezer/survivor")
    freezer.mkdir()
    node.cleanup.callback(freezer.rmdir)
    node.cleanup.callback(survivor.kill)
    node.cleanup.callback((freezer / "freezer.state").write_text, "THAWED")
    (freezer / "cgroup.procs").write_text(str(survivor.pid))
    (freezer / "freezer.state").write_text("FROZEN")
    wait_until(lambda: (freezer / "freezer.state").read_text() == "FROZEN\n")

    root.start("output 1 /dev/null exit 3")
    assert process.wait(60) == 3
    named = rf"job \(pid {survivor.pid}, state D, (in D for \S+, )?lingering for "
    assert re.search(named, procctl.complaint("kill", "--wait=0.2", "job", status=5))
    assert re.search(rf"{survivor.pid} .* D .* lingering for \d", procctl("tree"))
    assert re.search(named, " ".join(procctl("doctor", status=1).split()))


def test_the_usual_places_are_searched(node):
    procctl = Procctl(node, PROCD_SOCKET=None)
    complaint = procctl.complaint(status=4)
    for place in ("/run/condor/procd_pipe.sock", "/run/procd/procd.sock", procctl.runtime):
        assert str(place) in complaint
    assert "private" not in procctl.complaint("run", "true", status=0)
    daemon = node.daemon(standalone=True)
    daemon.argv, daemon.socket = daemon.argv[:1], Path("/run/procd/procd.sock")
    daemon.start()
    assert procctl.json("doctor")["pid"] == daemon.pid


def test_doctor_says_when_state_cannot_be_saved(node):
    directory = node.make_directory()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", directory], check=True)
    node.cleanup.callback(subprocess.run, ["umount", "--lazy", directory], check=True)
    with pytest.raises(OSError, match="No space"):
        (directory / "filler").write_bytes(bytes(MIB))
    daemon = node.start(directory=directory)
    wait_until(lambda: daemon.feature("state")["state"] == "failing")
    assert re.search(r"failing state .*No space", Procctl(node, daemon)("doctor", status=1))


# Two processes that trace each other. With PTRACE_O_TRACEEXIT each then waits for the other as it
# exits, and without it neither zombie is ever released.
TRACERS = """
import ctypes, os, signal, sys
PTRACE_SEIZE = 0x4206
traced, tell = os.pipe()
if os.fork() == 0:
    first, second = os.getpid(), os.fork()
    os.closerange(0, 3)
    if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, second or first, 0, int(sys.argv[1])) == 0:
        os.write(tell, b"x")
    os.close(tell)
    signal.pause()
os.close(tell)
assert os.read(traced, 1) and os.read(traced, 1)
"""


@pytest.mark.parametrize(("options", "survivors"), [(0x40, 2), (0, 0)], ids=["alive", "zombies"])
def test_run_says_truly_what_it_has_killed(node, options, survivors):
    command = ["/usr/bin/python3", "-c", TRACERS, options]
    said = finish(Procctl(node).start("run", "--no-cgroup", "--", *command), 0)[1]
    assert ("Could not kill 2 processes" in said) == bool(survivors), said
    assert ("Killed 2 processes" in said) != bool(survivors), said
