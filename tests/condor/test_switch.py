"""Observing, switching, upgrading and going back, on pools that are busy throughout."""

import contextlib
import json
import os
import random
import re
import signal
import time
from pathlib import Path

import pytest

from harness import NOBODY, children_of, need_root, proc_status, program, wait_until
from harness.job import JOB, Job
from harness.pool import POOL_TIMEOUT, SLOTS, SUSPENDED, Pool, gid_settings
from harness.procctl import Procctl, finish
from system.support import assert_untouched, escapee, own_cpu, total_cpu

CPU = "RemoteUserCpu + RemoteSysCpu"
TROUBLE = r"ProcD communication error|Create_Process.*(failed|error)|ERROR \"|(?i:error.*famil)"


def procctl_for(pool, uid=None):
    procctl = Procctl(pool.node, uid=uid, PROCD_SOCKET=str(pool.socket))
    procctl.procd = procctl.path.parent.with_name("sbin") / "procd"
    return procctl


def daemons(pool):
    return {pid: name for pid, name in children_of(pool.master).items() if "procd" not in name}


@contextlib.contextmanager
def short_jobs(pool):
    """Meanwhile jobs start and end all the time, and none of them may meet with any trouble."""

    def finished():
        return (pool.directory / "jobs/events").read_text().count("(return value 0)")

    before = daemons(pool)
    submit = "executable = /bin/true\ntransfer_executable = false\nlog = events\n"
    pool.run("condor_submit", "-", text=f"{submit}max_idle = 20\nqueue 5000")
    wait_until(finished, "a short job", POOL_TIMEOUT)
    yield
    so_far = finished()
    wait_until(lambda: finished() > so_far + 4, "more short jobs", POOL_TIMEOUT)
    events = (pool.directory / "jobs/events").read_text()
    assert set(re.findall(r"^(\d{3}) ", events, re.M)) <= {"000", "001", "005", "006", "035", "040"}
    started = re.findall(r"^001 (\S+)", events, re.M)
    assert len(started) == len(set(started))
    for log in (pool.directory / "log").glob("Start*Log*"):
        lines = log.read_text(errors="replace").splitlines()
        assert not [line for line in lines if re.search(TROUBLE, line)], log
    assert daemons(pool) == before
    pool.run("condor_rm", "-constraint", 'Cmd == "/bin/true"')


def await_stock_scan(pool):
    """condor_procd has to have seen a process for its time to count."""
    ctl = [pool.prefix / "sbin/procd_ctl", "-A", pool.address, "SNAPSHOT"]
    env = {"CONDOR_CONFIG": "ONLY_ENV"}
    assert os.spawnve(os.P_WAIT, ctl[0], list(map(str, ctl)), env) == 0


@pytest.mark.parametrize("gids", [False, True], ids=["plain", "gids"])
def test_a_busy_node_is_switched_and_nobody_notices(node, suite, gids):
    if gids:
        need_root()
    pool = Pool(node, suite, gid_settings() if gids else "", procd="stock")
    procctl = procctl_for(pool)
    burner, suspended, removed, *others = jobs = pool.submit(SLOTS - 4)
    worker, middle = burner.fork(), removed.fork()
    worker.do("burn 1100")
    # It has nothing but condor_procd's word for whose it is.
    orphan = middle.fork()
    orphan.set_environment({})
    await_stock_scan(pool)
    orphan.parent = None
    middle.exit()
    worker.parent.do("ignore", signal.SIGCHLD.value)
    worker.exit()
    pool.run("condor_suspend", suspended.job_id)
    pool.await_status([suspended], SUSPENDED)
    config = (pool.directory / "condor_config").read_text()

    assert "Would set PROCD" in procctl("switch", "--dry-run")
    assert (pool.directory / "condor_config").read_text() == config
    with short_jobs(pool):
        assert "now serves HTCondor" in procctl("switch")
    assert pool.child("procd") and not pool.child("condor_procd")

    families = {family["root_pid"]: family for family in pool.call("List")["families"]}
    for job in jobs:
        family, starter = families[job.pid], int(proc_status(job.pid)["PPid"])
        assert (family["watcher_pid"], family["parent_id"]) == (starter, families[starter]["id"])
        groups = list(map(int, proc_status(job.pid)["Groups"].split()))
        assert family.get("tracking_gid") == (max(groups) if gids else None)
        assert family["state"] == ("suspended" if job is suspended else "running")
    pool.run("condor_continue", suspended.job_id)
    assert_untouched(suspended)
    pool.remove(removed)
    wait_until(lambda: not orphan.alive, "the orphan to die")
    rest = [burner, suspended, *others]
    pool.finish(rest)
    assert pool.attribute(rest, "NumJobStarts") == ["1"] * len(rest)
    assert float(*pool.attribute([burner], CPU)) == 1


def test_a_glidein_is_observed_compared_switched_and_switched_back(node, suite):
    uid = NOBODY if os.geteuid() == 0 else None
    pool = Pool(node, suite, slots=2, uid=uid, procd="stock")
    procctl = procctl_for(pool, uid)
    config = (pool.directory / "condor_config").read_text()
    (early,) = pool.submit(1)
    assert "'procctl observe'" in procctl.complaint("tree", status=4)
    assert "is observing" in procctl("observe")
    (job,) = pool.submit(1)
    wait_until(lambda: {job.job_id, early.job_id} <= {f["name"] for f in procctl.json("list")})

    middle = job.fork()
    lost = middle.fork()
    lost.set_environment({})
    procctl("tree")
    middle.exit()
    job.do("repeat 110 [ run [ burn 20 ] ]")
    early.do("burn 600")
    compared = procctl.json("compare")
    assert [process["pid"] for process in compared["lost"]] == [lost.pid]
    missed = {each["job_id"]: each["missed_cpu_usec"] for each in compared["jobs"]}
    assert missed[job.job_id] >= 1_000_000 and missed[early.job_id] == 0
    assert "has lost 1 process," in procctl("compare")
    assert "only observes" in procctl.complaint("kill", job.job_id, status=6)
    assert "can escape" in procctl("doctor", status=1)
    assert (
        "unlimited"
        in re.search("realtime timeout.*", Path(f"/proc/{job.pid}/limits").read_text())[0]
    )

    procctl("switch")
    assert procctl.json("doctor")["mode"] == "htcondor"
    procctl("switch", "--back")
    assert (pool.directory / "condor_config").read_text() == config
    wait_until(lambda: "peaceful" in pool.log("StartLog").lower(), "the startd to drain")
    assert_untouched(job)
    pool.finish([early])
    job.start("exit 0")
    wait_until(lambda: pool.child("condor_procd"), "condor_procd", POOL_TIMEOUT)
    assert "signal" not in pool.log("ShadowLog").lower()


def test_a_switch_that_fails_leaves_the_node_as_it_was(node):
    pool = Pool(node, "forky", slots=1, procd="stock")
    procctl = procctl_for(pool)
    config, stock = (pool.directory / "condor_config").read_text(), pool.child("condor_procd")
    (job,) = pool.submit(1)
    pool.address.with_suffix(".handover").mkdir()
    process = procctl.start("switch")
    assert "The node is as it was" in process.communicate()[1] and process.returncode == 1
    assert (pool.directory / "condor_config").read_text() == config

    procctl.procd.unlink()
    procctl.procd.symlink_to("/bin/true")
    assert "does not work" in procctl.complaint("switch", status=1)
    assert pool.child("condor_procd") == stock
    pool.finish([job])


def test_a_switch_by_hand_keeps_the_startd_and_its_jobs(node, suite):
    pool = Pool(node, suite, slots=4, procd="stock")
    removed, *jobs = pool.submit(4)
    orphan = removed.daemonize()
    jobs[0].do("run [ burn 1100 ]")
    before = daemons(pool)
    with (pool.directory / "condor_config").open("a") as config:
        config.write(f"PROCD = {program('procd/procd')}\n")
    os.kill(pool.master, signal.SIGHUP)
    wait_until(lambda: "condor_procd" not in pool.run("condor_config_val", "-master", "PROCD"))
    os.kill(pool.child("condor_procd"), signal.SIGTERM)
    wait_until(pool.answers, "procd")

    pool.remove(removed)
    wait_until(lambda: not orphan.alive, "the orphan to die")
    pool.finish(jobs)
    assert float(*pool.attribute(jobs[:1], CPU)) == 1
    pool.finish(pool.submit(4))
    assert daemons(pool) == before


def test_200_crashes_and_upgrades_go_unseen(node, suite):
    pool = Pool(node, suite, slots=8)
    procctl, chance = procctl_for(pool), random.Random(2)

    def doctor():
        """Whatever its status, since a process that is short of CPU can seem stuck for a moment."""
        return json.loads(procctl.start("--json", "doctor").communicate(timeout=POOL_TIMEOUT)[0])

    (job,) = pool.submit(1)
    orphan = escapee(job)
    with short_jobs(pool):
        for count in range(200):
            job.start("repeat 4 [ run [ burn 4 ] ]")
            time.sleep(chance.uniform(0, 0.05))
            if count % 3 == 0:
                procctl("upgrade")
            else:
                os.kill(doctor()["server_pid"], signal.SIGKILL)
            job.result()
    wait_until(lambda: doctor()["healthy"], "doctor to find nothing")
    status = doctor()
    assert (status["restarts"], status["upgrades"]) == (133, 67)
    charged = total_cpu(
        pool.call("Get", **pool.call("Lookup", root_pid=job.pid))["family"]["usage"]
    )
    used = job.do("reaped-cpu") + own_cpu(job) + own_cpu(orphan)
    assert charged == pytest.approx(used, rel=0.05)
    pool.finish([job])
    wait_until(lambda: not orphan.alive, "the orphan to die")


def test_the_trial_has_the_masters_environment(node):
    settings = node.make_directory(mode=0o755) / "procd.conf"
    settings.write_text("hang_timeot = 5\n")
    pool = Pool(node, "forky", slots=1, procd="stock", PROCD_CONFIG=settings)
    assert "hang_timeot" in procctl_for(pool).complaint("switch", "--dry-run", status=1)


def test_a_switch_outlasts_sigterm_and_undoes_a_return_that_is_under_way(node):
    pool = Pool(node, "forky", slots=1, procd="stock")
    procctl, config = procctl_for(pool), pool.directory / "condor_config"
    (job,) = pool.submit(1)
    before = config.read_text()
    switch = procctl.start("switch")
    wait_until(lambda: config.read_text() != before, "the setting")
    switch.terminate()
    finish(switch, 0)
    switched, server = config.read_text(), pool.server()

    procctl("switch", "--back")
    procctl("switch")
    assert config.read_text() == switched
    assert_untouched(job)
    job.start("exit 0")
    wait_until(lambda: pool.server() not in (None, server), "the restart", POOL_TIMEOUT)


def test_a_setting_that_is_in_place_already_is_not_added_again(node):
    pool = Pool(node, "forky", slots=1, procd="stock")
    procctl, config = procctl_for(pool), pool.directory / "condor_config"
    text = f"{config.read_text()}\nPROCD = {procctl.procd}\n"
    config.write_text(text)
    procctl("switch")
    assert config.read_text() == text and pool.answers()


def add_config_folder(pool, **files):
    folder = pool.node.make_directory(mode=0o755)
    for name, text in files.items():
        (folder / f"{name}.conf").write_bytes(text.encode())
    with (pool.directory / "condor_config").open("a") as config:
        config.write(f"\nLOCAL_CONFIG_DIR = {folder}\n")
    return folder


def refusal(procctl, *words):
    process = procctl.start(*words)
    complaint = process.communicate()[1]
    assert process.returncode == 1
    return complaint


@pytest.mark.parametrize("procd", ["stock", None])
def test_a_later_file_that_sets_procd_is_named_and_nothing_is_changed(node, procd):
    pool = Pool(node, "forky", slots=1, procd=procd)
    folder = add_config_folder(pool, **{"99-site": "PROCD = $(SBIN)/condor_procd\n"})
    for words in (["--dry-run"], []):
        assert f"{folder}/99-site.conf sets PROCD" in refusal(procctl_for(pool), "switch", *words)
    assert [path.name for path in folder.iterdir()] == ["99-site.conf"]


def test_there_is_no_way_back_from_the_masters_environment(node):
    pool = Pool(node, "forky", slots=1, procd="stock", _condor_PROCD=program("procd/procd"))
    for words in (["--dry-run"], []):
        assert "environment sets PROCD" in refusal(procctl_for(pool), "switch", "--back", *words)


def test_going_back_takes_the_setting_out_of_a_file_written_by_hand(node):
    pool = Pool(node, "forky", slots=1, procd="stock")
    procctl = procctl_for(pool)
    text = f"# PROCD = is managed\r\n procd={procctl.procd}\r\nBASE_CGROUP =\r\n"
    folder = add_config_folder(pool, **{"90-procd": text})
    procctl("switch")
    (folder / "90-procd.conf").write_text(f"PROCD = /old\n{text}")
    assert "90-procd.conf sets PROCD" in refusal(procctl, "switch", "--back", "--dry-run")
    (folder / "90-procd.conf").write_bytes(text.encode())
    procctl("switch", "--back")
    assert (folder / "90-procd.conf").read_bytes() == b"# PROCD = is managed\r\nBASE_CGROUP =\r\n"
    wait_until(lambda: pool.child("condor_procd"), "condor_procd", POOL_TIMEOUT)


@pytest.mark.root
def test_what_only_the_observer_knows_is_kept_in_a_switch(node):
    pool = Pool(node, "forky", slots=2, procd="stock")
    procctl = procctl_for(pool)
    procctl("observe")
    assert "= yes" not in procctl("doctor", status=1)
    script = node.make_directory(mode=0o755) / "job.sh"
    command = f"{program(JOB)} serve {node.listener.getsockname()}"
    script.write_text(f"#!/bin/sh\n(env -i setsid {command} &)\nexec sleep 600\n")
    script.chmod(0o755)
    pool.run("condor_submit", "-", text=f"executable = {script}\nqueue")
    node.listener.settimeout(POOL_TIMEOUT)
    orphan = Job(node)
    orphan.do("run [ burn 1300 ]")
    compared = wait_until(lambda: procctl.json("compare")["jobs"])
    assert [(job["job_id"], job["lost_processes"]) for job in compared] == [("1.0", 1)]

    procctl("switch")
    (job,) = procctl.json("jobs")
    assert job["processes"] == 2 and job["cpu_usec"] >= 1_280_000
    assert "forked by 1.0" not in pool.log("ProcLog")
    pool.run("condor_rm", "1.0")
    wait_until(lambda: not orphan.alive, "the orphan to die", POOL_TIMEOUT)
