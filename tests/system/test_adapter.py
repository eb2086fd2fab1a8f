"""The adapter, in a job that makes the system calls of HTCondor's client."""

import os
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from harness import NOBODY, as_user, condor_directory, program, wait_until
from harness.adapter import ADAPTER, Starter
from harness.job import JOB
from harness.procctl import Procctl
from system.support import (
    GID,
    assert_killed,
    assert_untouched,
    escapee,
    gid_pool,
    nesting,
    pids,
    total_cpu,
)

RECORDS_OFFSET, RECORD_SIZE, MAX_RECORDS = 2 << 20, 128, 1 << 20


@pytest.fixture(params=["events", "polling", "unprivileged"])
def daemon(node, request):
    if request.param == "events":
        return node.start(hang_timeout=0, events="on")
    uid = NOBODY if request.param == "unprivileged" and os.geteuid() == 0 else None
    return node.start(hang_timeout=0, events="off", uid=uid)


@pytest.fixture
def plain(node):
    return node.start(hang_timeout=0)


@pytest.fixture(params=["resumed", "killed"])
def end_stall(request):
    if request.param == "resumed":
        return lambda daemon: daemon.server.signal(signal.SIGCONT)
    return lambda daemon: daemon.restart(signal.SIGKILL)


def queue_of(daemon):
    return Path(f"{daemon.address}.queue")


def pipe_requests(daemon):
    return next(x["count"] for x in daemon.status()["latencies"] if x["protocol"] == "stock")


def await_drained(daemon):
    wait_until(lambda: daemon.status()["adapter_queue_depth"] == 0, "the queue to be drained")


def finished(daemon, root):
    def find():
        return [f for f in daemon.call("History")["families"] if f["root_pid"] == root.pid]

    return wait_until(find, "the family to finish")[0]


def test_a_job_is_steered_through_the_queue(daemon):
    starter = Starter(daemon)
    root, neighbour = starter.start_job(), starter.start_job()
    child = root.fork()
    child.do("burn 1100")
    wait_until(lambda: starter.usage(root.pid).num_procs == 2, "the usage")
    assert starter.usage(root.pid).user_cpu == 1

    starter.suspend(root.pid)
    wait_until(lambda: root.stopped and child.stopped, "the job to stop")
    starter.resume(root.pid)
    assert_untouched(child)
    starter.signal(root.pid, signal.SIGUSR1)
    assert root.wait() == -signal.SIGUSR1
    starter.kill(root.pid)
    assert_killed(child)
    starter.unregister(root.pid)
    assert finished(daemon, root)["root_exit_signal"] == signal.SIGUSR1
    assert_untouched(neighbour)
    assert pipe_requests(daemon) == 0
    assert daemon.feature("adapter")["detail"] == "used by condor_starter"


def test_a_whole_job_runs_in_a_stall_and_nothing_of_it_is_lost(daemon, end_stall):
    starter = Starter(daemon)
    daemon.server.stop()
    root = starter.start_job()
    starter.track_environment(root.pid, ["_CONDOR_ANCESTOR_1=2:3:4"])
    orphan = escapee(root)
    root.do("repeat 75 [ daemon [ burn 8 ] sleep 8 ] run [ burn 700 ]")
    orphan.do("burn 1000")
    root.exit(3)
    starter.kill(root.pid)
    wait_until(lambda: starter.usage(root.pid).num_procs == 0, "the family to be empty")
    usage = starter.usage(root.pid)
    assert usage.user_cpu + usage.sys_cpu == 2 and not orphan.alive
    starter.unregister(root.pid)

    end_stall(daemon)
    family = finished(daemon, root)
    assert 2_300_000 <= total_cpu(family["usage"]) <= 2_700_000
    assert family["root_exit_code"] == 3


def test_an_orphan_that_dies_only_after_the_unregistration_is_charged(daemon, end_stall):
    starter = Starter(daemon)
    daemon.server.stop()
    root = starter.start_job()
    orphan = escapee(root)
    orphan.do("burn 500")
    starter.usage(root.pid)
    root.exit()
    starter.kill(root.pid)
    starter.unregister(root.pid)
    starter.process.kill()
    wait_until(lambda: not Path(f"/proc/{orphan.pid}").exists(), "the orphan to be reaped")
    end_stall(daemon)
    assert 500_000 <= total_cpu(finished(daemon, root)["usage"]) <= 700_000


def test_a_late_registration_holds_from_the_roots_birth(daemon, end_stall):
    starter = Starter(daemon)
    daemon.server.stop()
    root = starter.start_job()
    child, orphan = root.fork(), escapee(root)
    root.exit()
    end_stall(daemon)
    await_drained(daemon)
    stock = daemon.connect_stock()
    assert stock.members(root.pid) == pids(child, orphan)


def test_orders_are_carried_out_in_order_though_their_sender_has_died(daemon, end_stall):
    starter = Starter(daemon)
    stopped, continued = starter.start_job(), starter.start_job()
    daemon.server.stop()
    for root, orders in ((stopped, ["resume", "suspend"]), (continued, ["suspend", "resume"])):
        for order in orders:
            getattr(starter, order)(root.pid)
    starter.process.kill()
    end_stall(daemon)
    finished(daemon, continued)
    wait_until(lambda: stopped.stopped, "the job to stop")
    assert_untouched(continued)


def test_a_dead_starters_orders_wait_behind_a_long_backlog(daemon, end_stall):
    busy, starter = Starter(daemon), Starter(daemon)
    neighbour, root = busy.start_job(), starter.start_job()
    daemon.server.stop()
    late = starter.start_job()
    late.do("run [ burn 300 ]")
    for _ in range(5000):
        busy.resume(neighbour.pid)
    late.exit(3)
    starter.kill(late.pid)
    starter.unregister(late.pid)
    starter.signal(root.pid, signal.SIGKILL)
    starter.process.kill()
    end_stall(daemon)
    wait_until(lambda: not root.alive, "the signal")
    record = finished(daemon, late)
    assert (record["end_reason"], record["root_exit_code"]) == ("unregistered", 3)
    assert total_cpu(record["usage"]) >= 280_000
    assert finished(daemon, root)["end_reason"] == "watcher_died"


@pytest.mark.root
def test_a_killed_family_with_a_gid_is_seen_to_be_empty_in_a_stall(node):
    daemon = node.start(*gid_pool(4), hang_timeout=0)
    starter = Starter(daemon)
    root = starter.start_job()
    starter.allocate_gid(root.pid)
    assert starter.usage(root.pid).num_procs == 1
    with daemon.server.paused():
        root.exit()
        starter.kill(root.pid)
        assert starter.usage(root.pid).num_procs == 0


def test_a_successor_repeats_no_order(plain):
    starter = Starter(plain)
    root = starter.start_job()
    starter.signal(root.pid, signal.SIGSTOP)
    wait_until(lambda: root.stopped, "the signal")
    starter.dump(root.pid)
    root.signal(signal.SIGCONT)
    plain.restart()
    starter.dump(root.pid)
    assert not root.stopped


@pytest.mark.root
def test_a_reused_pid_is_not_taken_for_a_late_root(daemon, end_stall):
    starter = Starter(daemon)
    bystander = daemon.node.keeper.fork()
    daemon.server.stop()
    root = starter.start_job()
    root.exit()
    starter.kill(root.pid)
    namesake = bystander.fork(daemon.uid, pid=root.pid)
    end_stall(daemon)
    await_drained(daemon)
    assert daemon.connect_stock().members(root.pid) == set()
    assert_untouched(namesake)


def test_late_families_nest(daemon, end_stall):
    startd = Starter(daemon, name="condor_startd")
    daemon.server.stop()
    slot = startd.start_job()
    starter = Starter(daemon, slot)
    root = starter.start_job()
    end_stall(daemon)
    await_drained(daemon)
    assert nesting(daemon) == {slot.pid: daemon.master.pid, root.pid: slot.pid}


def test_short_lived_orphans_are_charged(node):
    daemon = node.start(events="off")
    starter = Starter(daemon)
    root = starter.start_job()
    root.do("repeat 260 [ daemon [ burn 8 ] sleep 8 ]")
    wait_until(lambda: root.do("tally") >= 2_080_000, "the orphans to end")
    root.exit()
    usage = starter.usage(root.pid)
    assert usage.user_cpu + usage.sys_cpu == 2


@pytest.mark.root
def test_what_needs_an_answer_comes_from_the_daemon(node):
    starter = Starter(node.start(*gid_pool(1)))
    root = starter.start_job()
    assert starter.allocate_gid(root.pid) == GID
    assert [p.pid for p in starter.dump(root.pid)[0].processes] == [root.pid]


def test_a_dump_has_a_deadline(plain):
    starter = Starter(plain)
    with plain.server.paused(), pytest.raises(BrokenPipeError):
        starter.dump()
    assert starter.dump()


def test_a_full_queue_makes_the_caller_wait_and_drops_nothing(plain):
    starter = Starter(plain)
    root = starter.start_job()
    starter.dump()
    plain.server.stop()
    snapshot = struct.pack("<iiiIq", 9, 0, 0, 0, 1).ljust(RECORD_SIZE, b"\0")
    with queue_of(plain).open("ab") as queue:
        queue.write(snapshot * MAX_RECORDS)
    size = queue_of(plain).stat().st_size
    starter.send("kill", struct.pack("<i", root.pid))
    wchan = Path(f"/proc/{starter.pid}/wchan")
    wait_until(lambda: "sleep" in wchan.read_text(), "the caller to wait")
    assert queue_of(plain).stat().st_size == size

    plain.server.signal(signal.SIGCONT)
    starter.receive()
    assert_killed(root)
    wait_until(lambda: queue_of(plain).stat().st_blocks * 512 < RECORDS_OFFSET, "the space")


def test_the_backlog_shows_in_the_metrics_and_the_clients_in_doctor(plain):
    procctl = Procctl(plain.node, plain)
    Starter(plain, name="condor_startd").start_job()
    await_drained(plain)
    metrics = procctl("metrics")
    assert "\nprocd_adapter_queue_depth 0\n" in metrics
    assert "\nprocd_adapter_queue_age_seconds 0" in metrics
    wait_until(lambda: "used by condor_startd" in procctl("doctor"), "doctor")


@pytest.mark.parametrize("settings", [{"marks": False}, {"state": False}])
def test_it_uses_the_pipes_where_no_queue_is_offered(node, settings):
    daemon = node.start(**settings)
    starter = Starter(daemon)
    root = starter.start_job()
    starter.kill(root.pid)
    assert_killed(root)
    assert pipe_requests(daemon) == 2


def test_it_changes_nothing_in_another_program(plain):
    other = Starter(plain, name="condor_shadow")
    other.start_job()
    assert pipe_requests(plain) == 1


def test_it_falls_back_when_condor_procd_takes_the_address(node, plain):
    starter = Starter(plain)
    starter.start_job()
    plain.stop(signal.SIGKILL)
    plain.argv[0] = condor_directory("trixie") / "sbin/condor_procd"
    for path in (plain.address, f"{plain.address}.watchdog"):
        os.unlink(path)
    plain.start()

    def fails():
        try:
            starter.snapshot()
        except BrokenPipeError:
            return True

    wait_until(fails, "the error after which HTCondor connects again")
    starter.connect()
    root = starter.start_job()
    assert plain.connect_stock().members(root.pid) == pids(root)
    plain.stop(signal.SIGKILL)


def test_a_job_inherits_neither_it_nor_its_descriptors(plain):
    starter = Starter(plain, others=["libm.so.6"])
    child = starter.process.fork()
    # With the environment as it is, like a job under JOB_INHERITS_STARTER_ENVIRONMENT.
    child.start("exec /bin/sleep 100")
    wait_until(lambda: Path(f"/proc/{child.pid}/comm").read_text() == "sleep\n", "the exec")
    # The kernel sets the name before it has laid out the environment.
    assert wait_until(Path(f"/proc/{child.pid}/environ").read_bytes) == b"LD_PRELOAD=libm.so.6\0"
    assert "libprocd" not in Path(f"/proc/{child.pid}/maps").read_text()
    # The loader has files open for a moment.
    wait_until(lambda: "State:\tS" in Path(f"/proc/{child.pid}/status").read_text(), "it to sleep")
    opened = [os.readlink(link) for link in Path(f"/proc/{child.pid}/fd").iterdir()]
    assert not [name for name in opened if str(plain.address) in name]


def test_a_daemon_passes_it_on_to_a_daemon(node, plain):
    master = Starter(plain, name="condor_master", others=["libm.so.6"])
    startd = node.make_directory() / "condor_startd"
    startd.symlink_to(program(JOB))
    child = master.process.fork()
    child.set_environment({"CONDOR_INHERIT": "1", "LD_PRELOAD": "libm.so.6"}, startd)
    maps = Path(f"/proc/{child.pid}/maps").read_text()
    assert "libprocd-condor" in maps and "libm.so" in maps


@pytest.mark.root
@pytest.mark.parametrize("suffix", ["queue", "wakeup"])
def test_no_other_account_can_open_its_files(plain, suffix):
    with as_user(NOBODY), pytest.raises(PermissionError):
        os.open(f"{plain.address}.{suffix}", os.O_RDONLY | os.O_NONBLOCK)


def test_it_needs_libc_alone():
    command = ["readelf", "--dynamic", program(ADAPTER)]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    needed = {line.split("[")[1].split(".")[0] for line in lines if "NEEDED" in line}
    assert {"libc"} <= needed <= {"libc", "libdl"}
