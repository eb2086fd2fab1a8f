"""Jobs in a real HTCondor pool that differs from any other by the setting PROCD alone."""

import contextlib
import os
import re
import signal
import subprocess

import pytest

from harness import Node, children_of, condor_directory, proc_status, program, wait_until
from harness.adapter import ADAPTER
from harness.pool import POOL_TIMEOUT, RUNNING, SLOTS, SUSPENDED, Pool, gid_settings, tracking_gids
from system.support import escapee

CPU = "RemoteUserCpu + RemoteSysCpu"


@pytest.fixture(scope="module")
def shared_pool(suite):
    with contextlib.closing(Node()) as node:
        yield Pool(node, suite)


@pytest.fixture
def pool(shared_pool):
    """Afterwards the jobs that are left are hung up on, which frees their slots."""
    yield shared_pool
    for job in shared_pool.node.jobs - {shared_pool.node.keeper}:
        job.close()


def procd_ctl(prefix, address, *words):
    command = [prefix / "sbin/procd_ctl", "-A", address, *map(str, words)]
    env = {"CONDOR_CONFIG": "ONLY_ENV"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=POOL_TIMEOUT)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_master_is_served_in_its_dialect(pool):
    status = pool.call("GetStatus")["status"]
    assert (status["mode"], status["master_pid"]) == ("htcondor", pool.master)
    assert status["dialect"].startswith("E")


def test_a_full_node_of_jobs_finishes(pool):
    jobs = pool.submit(SLOTS)
    assert len(set(pool.attribute(jobs, "RemoteHost"))) == SLOTS
    pool.finish(jobs, status=3)
    assert pool.attribute(jobs, "ExitCode") == ["3"] * SLOTS
    assert pool.attribute(jobs, "NumJobStarts") == ["1"] * SLOTS


def check_suspend_continue_and_remove(pool, job, neighbour):
    members = [job, job.fork(), escapee(job)]

    pool.run("condor_suspend", job.job_id)
    pool.await_status([job], SUSPENDED)
    wait_until(lambda: all(member.stopped for member in members), "the job to stop")
    assert not neighbour.stopped

    pool.run("condor_continue", job.job_id)
    pool.await_status([job], RUNNING)
    wait_until(lambda: not any(member.stopped for member in members), "the job to go on")

    pool.remove(job)
    wait_until(lambda: not any(member.alive for member in members), "the job to die")
    assert neighbour.alive


def test_suspend_continue_and_remove_reach_a_whole_job_and_no_other(pool):
    check_suspend_continue_and_remove(pool, *pool.submit(2))


@pytest.mark.root
@pytest.mark.parametrize("adapter", [False, True], ids=["pipes", "adapter"])
def test_jobs_are_steered_with_tracking_by_gid_and_in_pid_namespaces(node, suite, adapter):
    gids = tracking_gids()
    config = gid_settings() + "USE_PID_NAMESPACES = true\nUSE_CLONE_TO_CREATE_PROCESSES = true"
    pool = Pool(node, suite, config, 2, LD_PRELOAD=program(ADAPTER) if adapter else "")
    jobs = pool.submit(2)
    held = [set(map(int, proc_status(job.host_pid)["Groups"].split())) & set(gids) for job in jobs]
    assert [len(own) for own in held] == [1, 1] and held[0] != held[1]
    check_suspend_continue_and_remove(pool, *jobs)


def test_shutdown_leaves_no_process(node, suite):
    pool = Pool(node, suite)
    jobs = pool.submit(4)
    members = [*jobs, *map(escapee, jobs)]
    procd = pool.child("procd")
    daemons = [pool.master, *children_of(pool.master), *children_of(procd)]
    pool.stop()
    wait_until(lambda: not any(member.alive for member in members), "the jobs to die")
    assert [pid for pid in daemons if proc_status(pid).get("State", "Z")[0] != "Z"] == []
    assert not any(pool.address.with_suffix(end).exists() for end in ("", ".sock", ".state"))


def test_a_daemonized_child_dies_with_its_job(pool):
    job, neighbour = pool.submit(2)
    orphan, other = escapee(job), escapee(neighbour)
    pool.finish([job])
    wait_until(lambda: not orphan.alive, "the daemonized child to die")
    assert other.alive


def test_short_lived_children_are_charged(pool):
    (job,) = pool.submit(1)
    for _ in range(8):
        job.do("repeat 10 [ child [ burn 50 ] wait ]")
    pool.finish([job])
    assert 3 <= float(*pool.attribute([job], CPU)) <= 5


def test_procctl_tree_shows_the_pool_by_slot_and_job(pool):
    jobs = pool.submit(3)
    slots = [host.split("@")[0] for host in pool.attribute(jobs, "RemoteHost")]
    orphans = [job.daemonize() for job in jobs]

    def tree(*family):
        command = [program("client/procctl/procctl"), "--socket", pool.socket, "tree", *family]
        return subprocess.run(command, capture_output=True, text=True).stdout

    def shows(text, *words):
        return all(re.search(rf"\b{re.escape(str(word))}\b", text) for word in words)

    names = [*slots, *(job.job_id for job in jobs)]
    wait_until(lambda: shows(tree(), *names), f"{names} in the tree")
    assert shows(tree(), "condor_master", "condor_startd", "condor_schedd")
    for slot, job, orphan in zip(slots, jobs, orphans, strict=True):
        wait_until(lambda s=slot, o=orphan: shows(tree(s), o.pid), "the daemonized child")
        assert shows(tree(slot), slot, job.job_id, job.pid)
        assert [other for other in jobs if shows(tree(job.job_id), other.pid)] == [job]


def test_procd_ctl_steers_a_family_within_a_job(pool):
    def ctl(*words):
        return procd_ctl(pool.prefix, pool.address, *words)

    (job,) = pool.submit(1)
    root = job.fork()
    ctl("REGISTER_FAMILY", root.pid, job.pid, 15)
    child = root.fork()
    child.do("burn 1200")
    ctl("SNAPSHOT")

    usage = ctl("GET_USAGE", root.pid)
    assert "Number of Processes: 2\n" in usage and "User CPU Time (s): 1\n" in usage
    head, *members = (line.split() for line in ctl("DUMP", root.pid).splitlines())
    assert head == [str(job.pid), str(root.pid), str(job.pid), "2"]
    assert {int(m[0]): int(m[1]) for m in members} == {root.pid: job.pid, child.pid: root.pid}
    listed = [line.split()[0] for line in ctl("LIST").splitlines()]
    assert {"PID", str(pool.master), str(job.pid), str(child.pid)} <= set(listed)

    ctl("SUSPEND_FAMILY", root.pid)
    wait_until(lambda: root.stopped and child.stopped, "the family to stop")
    ctl("CONTINUE_FAMILY", root.pid)
    wait_until(lambda: not root.stopped and not child.stopped, "the family to go on")
    ctl("SIGNAL_PROCESS", signal.SIGUSR1.value, root.pid)
    assert root.wait() == -signal.SIGUSR1 and child.alive
    ctl("KILL_FAMILY", root.pid)
    wait_until(lambda: not child.alive, "the family to die")
    assert job.alive
    ctl("UNREGISTER_FAMILY", root.pid)
    with pytest.raises(AssertionError, match="GET_USAGE command failed"):
        ctl("GET_USAGE", root.pid)


@pytest.mark.root
def test_procd_ctl_tracks_by_gid_and_quits(node, suite):
    """No master passes -E or outlives a QUIT unharmed, so this procd has no pool."""
    gid = tracking_gids().start
    daemon = node.start("-E", "-G", gid, gid)

    def ctl(*words):
        return procd_ctl(condor_directory(suite), daemon.address, *words)

    root = daemon.spawn()
    ctl("REGISTER_FAMILY", root.pid, 0, 15)
    ctl("TRACK_BY_ASSOCIATED_GID", gid, root.pid)
    stranger = node.spawn()
    stranger.do("group", gid)
    claimed = stranger.fork()
    ctl("SNAPSHOT")
    assert str(claimed.pid) in [line.split()[0] for line in ctl("LIST", root.pid).splitlines()]
    ctl("QUIT")
    assert daemon.process.wait() == 0 and not daemon.address.exists()


def test_no_job_is_lost_when_procd_is_killed_or_ended(pool):
    jobs = pool.submit(SLOTS)
    victim, *others = jobs
    startd = pool.child("condor_startd")
    early = escapee(victim)
    # HTCondor is told whole seconds, so each burner costs more than one: all of them, once.
    burners = others if pool.suite == "forky" else others[:4]

    def burn():
        """Half of a job's CPU time, in a child that is gone by the time of the next step."""
        for job in burners:
            job.do("child [ burn 600 ] wait")

    def replace_procd(number):
        old = pool.call("GetStatus")["status"]["pid"]
        assert old == pool.child("procd")
        os.kill(old, number)
        wait_until(lambda: pool.child("procd") not in (None, old), "a new procd", POOL_TIMEOUT)
        wait_until(pool.answers, "the new procd's socket")

    burn()
    pool.call("ListUsage")
    for _ in range(5):
        replace_procd(signal.SIGKILL)
    late = escapee(victim)
    # Members are saved once they are reported, or else a moment after they are seen.
    pool.call("ListUsage")
    replace_procd(signal.SIGTERM)
    burn()

    pool.remove(victim)
    wait_until(lambda: not early.alive and not late.alive, "the daemonized children to die")
    pool.finish(others)
    assert pool.attribute(others, "ExitCode") == ["0"] * len(others)
    assert pool.attribute(others, "NumJobStarts") == ["1"] * len(others)
    assert [float(cpu) for cpu in pool.attribute(burners, CPU)] == [1] * len(burners)
    assert pool.child("condor_startd") == startd
    pool.finish(pool.submit(1))
