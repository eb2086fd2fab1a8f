"""procctl jobs, and what it takes to tell why a job is slow."""

import csv
import io
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from harness import MIB, NOBODY, SOURCE, need, program, wait_until
from harness.job import JOB
from harness.procctl import Procctl, Terminal, finish, register
from harness.starter import Starter
from system.support import new_family, usage

SECRET = "--password=hunter2"
OTHER_USER = NOBODY - 1


@pytest.fixture
def procctl(node, daemon):
    return Procctl(node, daemon)


def jobs(procctl, *words):
    return {job["job_id"]: job for job in procctl.json("jobs", *words)}


def start_jobs(procctl, *starters):
    started = [starter.start_job() for starter in starters]
    wait_until(lambda: len(jobs(procctl).keys() - {None}) == len(starters), "the jobs' names")
    return started


def test_each_job_has_one_row_with_its_requests(node, mode):
    daemon = node.start(**mode)
    procctl = Procctl(node, daemon)
    uid = mode.get("uid")
    plain = Starter(daemon, uid=uid, RequestCpus=4, RequestMemory=2048, RequestGPUs=2)
    vague = Starter(daemon, "13.0", "bob", "slot1_8", uid, RequestMemory="ifThenElse(x, 1, 2)")
    job, _ = start_jobs(procctl, plain, vague)
    session = plain.start_job()
    job.do("alloc 20")
    found = jobs(procctl)
    keys = "user", "slot", "request_cpus", "request_memory_bytes", "request_gpus"
    assert {name: [row[key] for key in keys] for name, row in found.items()} == {
        "12.3": ["alice", "slot1_7", 4, 2048 * MIB, 2],
        "13.0": ["bob", "slot1_8", 1, 128 * MIB, 0],
    }
    assert found["12.3"]["root_pid"] == job.pid != session.pid
    assert 0.9 < found["12.3"]["memory_efficiency_percent"] < 1.5


def test_jobs_are_selected_and_totalled(daemon, procctl):
    names = [("12.0", "alice"), ("12.1", "bob"), ("120.0", "alice")]
    start_jobs(procctl, *(Starter(daemon, *name, RequestCpus=2) for name in names))
    assert jobs(procctl, "12").keys() == {"12.0", "12.1"}
    assert jobs(procctl, "12.1", "120").keys() == {"12.1", "120.0"}
    assert jobs(procctl, "--user", "alice", "12").keys() == {"12.0"}
    assert (
        procctl("jobs", "--by", "User", "-Ho", "user,jobs,req-cpu", "--raw")
        == "alice 2 4\nbob 1 2\n"
    )
    assert jobs(procctl, "12.1, 120").keys() == {"12.1", "120.0"}
    assert len(jobs(procctl, "SLOT1_7@node")) == 3
    assert jobs(procctl, "--user", "bob@example.org").keys() == {"12.1"}
    assert "there is no job '99'" in procctl.complaint("jobs", "12", "99", status=3)
    assert "once" in procctl.complaint("jobs", "-u", "alice", "-u", "bob", status=2)
    for column in ("cpu", "memory"):
        assert len(procctl("jobs", "--sort", column).splitlines()) == 4
        assert len(procctl("jobs", "--by", "user", "--sort", column).splitlines()) == 3
    assert "--flag needs" in procctl.complaint("jobs", "--flag", "lazy", status=2)


@pytest.mark.root
def test_flags_single_out_the_jobs_that_need_a_look(node):
    daemon = node.start(events="on")
    procctl = Procctl(node, daemon)
    starters = [Starter(daemon, f"1.{i}", RequestMemory=32) for i in range(4)]
    greedy = Starter(daemon, "2.0", RequestCpus=0.01)
    _, large, forking, blocked, busy = start_jobs(procctl, *starters, greedy)
    large.do("alloc 64")
    blocked.start("vfork 60000")
    forking.start("repeat 4000 [ run [ ] sleep 2 ]")
    busy.start("repeat 600 [ burn 20 sleep 80 ]")
    for flag, expected in (("over", "1.1 2.0"), ("forking", "1.2"), ("blocked", "1.3")):
        wait_until(
            lambda f=flag, e=expected: set(jobs(procctl, "--flag", f)) == set(e.split()), flag
        )

    assert re.search(r"in D for \d\d", procctl("tree", "1.3"))
    (root,) = (p for p in procctl.json("show", "1.3")["members"] if p["pid"] == blocked.pid)
    assert root["blocked_usec"] >= 10_000_000 and re.search("clone|fork", root["wait_channel"])
    metrics = procctl("metrics")
    assert "procd_node_blocked_jobs 1\n" in metrics
    assert float(re.search(r'job_blocked_seconds_total{.*"1.3".* (.*)', metrics)[1]) >= 9
    procctl("upgrade")
    assert jobs(procctl, "--flag", "blocked").keys() == {"1.3"}
    idle = wait_until(lambda: jobs(procctl, "--flag", "idle"), "idle jobs", 90)
    assert "1.0" in idle and "2.0" not in idle


def test_a_suspended_job_is_flagged(daemon, procctl):
    job, _ = start_jobs(procctl, Starter(daemon), Starter(daemon, "13.0"))
    daemon.stock.suspend(job.pid)
    assert procctl("jobs", "--flag", "suspended", "-Ho", "job,flags") == "12.3 suspended\n"


def test_a_dash_is_standard_output(daemon, procctl):
    start_jobs(procctl, Starter(daemon))
    assert "</svg>" in procctl("plot", "12.3", "-o", "-")
    assert "procd_families" in procctl("metrics", "-o", "-")


def test_io_is_counted_once_without_a_cgroup(node, mode):
    daemon = node.start(**mode)
    folder = node.make_directory(mode.get("uid"), mode=0o777)
    need(subprocess.check_output(["stat", "-fc%T", folder]) != b"tmpfs\n", "needs a disk")
    starter = new_family(daemon)
    root = new_family(daemon, starter, starter)

    def expect(family, mib):
        for _ in range(2):
            wait_until(lambda: usage(daemon, family)["io_write_bytes"] >= mib * MIB)
            assert usage(daemon, family)["io_write_bytes"] < (mib + 3) * MIB

    root.do("write", folder / "a", 4)
    expect(root, 4)
    root.do("run [ write", folder / "b", 4, "]")
    expect(root, 8)
    for child, total in ((root.fork(), 12), (root.daemonize(), 16)):
        child.do("write", folder / str(total), 4)
        expect(root, total)
        child.exit()
        expect(root, total)
    daemon.restart()
    expect(root, 16)
    assert daemon.connect_stock().usage(root.pid).block_write_bytes == -1
    root.exit()
    expect(starter, 16)
    daemon.connect_stock().unregister(root.pid)
    expect(starter, 16)


@pytest.mark.root
def test_command_lines_are_for_their_user_and_stay_text(node, daemon, procctl):
    hostile = "\x1b[2J\n"
    arguments = f"\"{SECRET} \\\"x\\\" a' 'b 'it''s'\""
    starter = Starter(daemon, owner="nobody", uid=NOBODY, Arguments=arguments)
    (job,) = start_jobs(procctl, starter)
    child = job.fork()
    child.exec(["/bin/sh", "-c", "sleep 60; :", SECRET, hostile], node.env)
    wait_until(lambda: SECRET + r" \x1b[2J\n" in procctl("tree"))
    owner, stranger = Procctl(node, daemon, NOBODY), Procctl(node, daemon, OTHER_USER)
    assert owner.json("show", "12.3")["command_line"] == f'/bin/job.py {SECRET} "x" a b it\'s'
    assert "sleep 60; : " + SECRET in owner("show", "12.3")
    assert SECRET not in stranger("tree") + stranger("jobs", "--json")

    starter.end_job(job)
    wait_until(lambda: SECRET in owner("history", "-o", "cmd"))
    daemon.restart()
    assert SECRET not in stranger("history", "--json") + procctl("metrics") + daemon.log
    assert SECRET not in procctl("plot", "12.3")


@pytest.mark.root
def test_a_member_of_another_user_keeps_its_command_line(node, standalone):
    root = node.spawn()
    child = root.fork(OTHER_USER)
    root.do("user", NOBODY)
    register(standalone, "mixed", root)
    members = Procctl(node, standalone, NOBODY).json("show", "mixed")["members"]
    shown = {member["pid"]: member["command_line"] is not None for member in members}
    assert shown == {root.pid: True, child.pid: False}


def test_a_series_has_the_peak_and_outlives_the_daemon(node, mode):
    daemon = node.start(**mode)
    procctl = Procctl(node, daemon)
    starter = Starter(daemon, uid=mode.get("uid"), owner="<a&b>\x01", RequestMemory=100)
    (job,) = start_jobs(procctl, starter)
    job.do("sleep 1200 alloc 60 burn 400")
    wait_until(lambda: jobs(procctl)["12.3"]["memory_bytes"] > 55 * MIB)
    job.do("free")
    wait_until(lambda: len(procctl.json("series", "12.3")) >= 6)
    daemon.restart()
    del daemon.stock

    def check():
        steps = list(csv.DictReader(io.StringIO(procctl("series", " Slot1_7@node\r"))))
        memory = [int(step["memory_bytes"]) / MIB for step in steps]
        assert memory[0] < 10 and memory[-1] < 10 and 55 < max(memory) < 70
        assert 0.35 < sum(float(step["cpu_cores"]) for step in steps) < 0.7
        page = procctl("show", "12.3")
        assert re.search(r"^Memory +▁+.*█.*▁  up to 6\dM$", page, re.M)
        assert (
            1.2 <= float(re.search(r"memory peaked at \S+, ([\d.]+)s after", page)[1]) < len(steps)
        )
        procctl("plot", "12.3", "-o", "plot.svg")
        plot = ElementTree.parse(procctl.directory / "plot.svg").getroot()
        assert "<a&b>\\x01" in "".join(plot.itertext()) and "request 100M" in "".join(
            plot.itertext()
        )
        assert len(plot.findall("{*}path[@class='request']")) == 2

    check()
    starter.end_job(job)
    check()


def test_run_writes_the_series_and_the_plot(node):
    procctl = Procctl(node)
    words = "--series", "s.csv", "--plot", "p.svg", "--", program(JOB), "alloc", 30, "sleep", 4500
    summary = finish(procctl.start("run", *words), 0)[1]
    assert re.search(r"^  Memory +\S{5,}  up to 3\dM$", summary, re.M)
    steps = list(csv.DictReader((procctl.directory / "s.csv").read_text().splitlines()))
    assert len(steps) >= 5 and max(int(step["memory_bytes"]) for step in steps) > 28 * MIB
    assert "Memory" in ElementTree.parse(procctl.directory / "p.svg").getroot().itertext()
    assert procctl("run", "-q", "--series", "-", "--", "true").startswith("time_usec,")


def test_a_job_that_its_starter_does_not_register_is_a_job_all_the_same(node, daemon, procctl):
    starter = Starter(daemon)
    job = starter.process.fork()
    job.set_environment(node.env)
    job.stop()
    wait_until(lambda: "12.3" in jobs(procctl))
    assert (jobs(procctl)["12.3"]["processes"], jobs(procctl)["12.3"]["state"]) == (1, "running")
    daemon.stock.kill(starter.process.pid)
    wait_until(lambda: not job.alive)


@pytest.mark.root
def test_such_a_job_has_the_orphan_that_it_made_before_it_was_found(node, daemon, procctl):
    starter = Starter(daemon)
    job = starter.process.fork()
    with daemon.server.paused():
        orphan = job.daemonize()
    daemon.stock.usage(starter.process.pid)
    job.set_environment({})
    (row,) = wait_until(lambda: procctl.json("jobs"))
    assert daemon.call("Which", pid=orphan.pid)["id"] == row["id"]


def samples_of(text):
    lines = [line.rsplit(" ", 1) for line in text.splitlines() if line[0] != "#"]
    return {name: float(value) for name, value in lines}


def test_metrics_of_jobs_add_up(daemon, procctl):
    names = [("1.0", "alice"), ("1.1", "alice"), ("2.0", "bob")]
    started = start_jobs(procctl, *(Starter(daemon, *name, RequestCpus=2) for name in names))
    for job in started:
        job.do("burn 200")
    register(daemon, "inner", started[0].fork()).do("burn 200")
    samples = samples_of(procctl("metrics"))
    cpu = [value for name, value in samples.items() if name.startswith("procd_job_cpu_seconds")]
    assert len(cpu) == 3 and 0.8 <= sum(cpu) < 1.1
    assert samples['procd_user_request_cpus{user="alice"}'] == 4
    assert (samples["procd_node_jobs"], samples["procd_node_processes"]) == (3, 4)

    assert not re.search("procd_(job|family)_", procctl("metrics", "--detail", "totals"))
    assert "procd_family_" not in procctl("metrics", "--detail", "jobs")
    manual = (SOURCE / "man/procctl.1").read_text()
    for metric in procctl.json("metrics"):
        short = re.sub("^procd_((job|family|user|node)_)?", "", metric["name"])
        assert re.search(rf"\b{short}\b", manual), metric["name"]


def test_the_metrics_file_is_replaced_in_one_step(daemon, procctl):
    path = procctl.directory / "procd.prom"
    path.write_text("old")
    with path.open() as reader:
        procctl("metrics", "--output", path, umask=0o022)
        assert reader.read() == "old"
    assert "procd_restarts_total 0\n" in path.read_text() and path.stat().st_mode & 0o777 == 0o644
    daemon.stop()
    procctl("metrics", "--output", path, status=4)
    assert os.listdir(procctl.directory) == [path.name] and "procd_info" in path.read_text()


def test_alert_rules(procctl):
    promtool = shutil.which(os.environ.get("PROMTOOL", "promtool"))
    need(promtool, "needs promtool (scripts/test fetches it)")
    folder = SOURCE / "packaging/prometheus"
    subprocess.run([promtool, "test", "rules", folder / "procd-alerts-test.yml"], check=True)
    used = set(re.findall(r"procd_\w+", (folder / "procd-alerts.yml").read_text()))
    assert used <= {metric["name"] for metric in procctl.json("metrics", "--detail", "totals")}


def test_top_opens_on_the_jobs(daemon, procctl):
    need("\n  top " in procctl("--help"), "procctl was built without ncurses")
    start_jobs(procctl, Starter(daemon))
    terminal = Terminal(procctl)
    terminal.type("procctl top")
    assert re.search(r"^12\.3 +alice +slot1_7", terminal.wait_for("1 job,"), re.M)
    terminal.press("Tab")
    terminal.wait_for("3 families,")
    terminal.press("q")
