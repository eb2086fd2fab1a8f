"""procctl run as a wrapper: status, input, signals, terminal, leftovers and daemons."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from harness import BUILD, MIB, NOBODY, children_of, proc_status, program, wait_until
from harness.job import JOB
from harness.procctl import Procctl, Terminal, finish
from system.support import is_running
from system.test_memory import data_file


@pytest.fixture(params=["shared", "private"])
def procctl(node, request):
    """With a daemon that is running, and with none. No private daemon may leave its folder."""
    procctl = Procctl(node, node.start(standalone=True) if request.param == "shared" else None)
    yield procctl
    wait_until(lambda: not any(procctl.runtime.iterdir()), "the private folder to go")


def report(procctl):
    return json.loads((procctl.directory / "report").read_text())


def test_input_output_and_status_are_the_command_s(procctl):
    process = procctl.start(
        "run", "sh", "-c", "tr a-z A-Z; echo own >&2; exit 3", stdin=subprocess.PIPE
    )
    stdout, stderr = process.communicate("text")
    assert (stdout, process.returncode) == ("TEXT", 3)
    assert "own\n" in stderr and "procctl: sh exited with status 3 after " in stderr
    assert "peak memory" in stderr
    assert finish(procctl.start("run", "-q", "--", "true"), 0) == ("", "")
    assert "killed by SIGKILL" in procctl.complaint("run", "sh", "-c", "kill -9 $$", status=137)


def test_failures_to_start_have_their_own_statuses(procctl):
    assert "'absent': command not found" in procctl.complaint("run", "absent", status=127)
    assert "Permission denied" in procctl.complaint("run", os.devnull, status=126)
    for options, cause in [
        ("--memory lots", "--memory needs"),
        ("--report absent/report", "No such file"),
        ("--memory 64M", "not running 'touch'"),
        ("--cgroup", "cgroup"),
        (f"--name {'x' * 256}", "at most 255"),
    ]:
        assert cause in procctl.complaint("run", *options.split(), "touch", "ran", status=125)
    assert not (procctl.directory / "ran").exists()
    assert "No space" in procctl.complaint("run", "--report", "/dev/full", "true", status=125)


def test_the_command_inherits_what_procctl_was_given_and_no_more(procctl):
    def as_a_launcher_might():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        os.close(0)

    for command in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
        alone = subprocess.check_output(command, preexec_fn=as_a_launcher_might, text=True)
        assert procctl("run", "--report=report", *command, preexec_fn=as_a_launcher_might) == alone


def test_the_report_counts_a_command_however_short(procctl):
    command = [
        str(program(JOB)),
        "alloc",
        "40",
        "child",
        "[",
        "burn",
        "100",
        "]",
        "wait",
        "exit",
        "7",
    ]
    line = procctl.complaint(
        "run", "--json", "--name", "a", "--report", "report", *command, status=7
    )
    outcome = report(procctl)
    assert outcome == json.loads(line)
    assert (outcome["name"], outcome["command"], outcome["exit_status"]) == ("a", command, 7)
    assert outcome["wall_usec"] >= 90_000 and outcome["cpu_usec"] >= 90_000
    assert outcome["memory_peak_bytes"] >= 40 * MIB
    assert (outcome["left_behind"], outcome["root_exit_signal"]) == (0, None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGRTMIN])
def test_signals_are_passed_on(procctl, number):
    process, _ = procctl.run_job(preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    process.send_signal(number)
    assert f"killed by {number.name}" in finish(process, 128 + number)[1]


@pytest.mark.parametrize("events", ["auto", "off"])
def test_nothing_is_left_behind_even_with_polling(node, events):
    procctl = Procctl(node, PROCD_EVENTS=events, PROCD_POLL_INTERVAL="600")
    process, root = procctl.run_job("--report", "report")
    child, escapee = root.fork(), root.daemonize()
    escapee.set_environment({})
    grandchild = escapee.fork()
    root.start("exit 0")
    assert "Killed 3 processes that it left behind" in finish(process, 0)[1]
    assert not (child.alive or escapee.alive or grandchild.alive)
    assert not any(procctl.runtime.iterdir())


def test_a_child_from_before_is_not_the_command_s(node):
    procctl = Procctl(node)
    script = "sleep 60 >&- 2>&- & echo $!; exec procctl run -q true"
    pid = int(subprocess.check_output(["sh", "-c", script], env=procctl.env))
    assert is_running(pid)
    os.kill(pid, signal.SIGKILL)


def test_the_family_dies_with_procctl(procctl):
    process, root = procctl.run_job()
    child = root.fork()
    daemons = [pid for pid in children_of(process.pid) if pid != root.pid]
    process.kill()
    wait_until(lambda: not root.alive and not child.alive)
    wait_until(lambda: all(proc_status(pid).get("State", "Z")[0] == "Z" for pid in daemons))


def test_the_family_is_listed_and_then_in_the_history(node, standalone):
    procctl = Procctl(node, standalone)
    process, root = procctl.run_job("-l", "team=a")
    (family,) = procctl.json()
    assert (family["name"], family["root_pid"], family["watcher_pid"]) == (
        "job",
        root.pid,
        process.pid,
    )
    procctl("kill", "job")
    finish(process, 137)
    assert procctl.json() == []
    assert procctl.json("history")[0]["labels"] == {"team": "a"}


def test_it_waits_for_a_daemon_that_restarts(node, standalone):
    procctl = Procctl(node, standalone)
    process, root = procctl.run_job("--timeout", "60", "--report", "report")
    child = root.fork()
    standalone.stop(signal.SIGKILL)
    root.start("exit 4")
    root.wait()
    standalone.start()
    finish(process, 4)
    assert not child.alive
    assert report(procctl)["id"] == procctl.json("history")[0]["id"]


def test_a_daemon_that_is_gone_costs_neither_status_nor_clean_up(node, standalone):
    procctl = Procctl(node, standalone)
    process, root = procctl.run_job("--timeout", "4", "--report", "report")
    child = root.fork()
    standalone.stop(signal.SIGKILL)
    root.start("burn 50 exit 4")
    assert "lost track" in finish(process, 4)[1]
    assert not child.alive
    assert report(procctl)["id"] is None and report(procctl)["cpu_usec"] >= 40_000


def test_a_daemon_that_hangs_is_passed_over(node, unguarded):
    unguarded.server.stop()
    complaint = Procctl(node, unguarded).complaint("run", "-t", "0.2", "true", status=0)
    assert f"private procd instead of {unguarded.socket}" in complaint
    unguarded.server.signal(signal.SIGCONT)


@pytest.mark.root
def test_a_user_whom_htcondor_s_daemon_refuses_gets_a_private_one(node, daemon):
    procctl = Procctl(node, daemon, NOBODY)
    process, root = procctl.run_job("--report", "report")
    (folder,) = procctl.runtime.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    root.start("exit 0")
    assert "not permitted" in finish(process, 0)[1]
    assert report(procctl)["private_daemon"]


def test_the_daemon_is_found_from_the_build_tree_and_through_a_link(node):
    procctl = Procctl(node, XDG_RUNTIME_DIR="/" + "long" * 30)
    link = procctl.directory / "link"
    link.symlink_to(procctl.path)
    copy = shutil.copy(procctl.path, node.make_directory())
    for procctl.path in (link, BUILD / "client/procctl/procctl"):
        procctl("run", "true")
    procctl.path = copy
    procctl.env["PATH"] += f":{program('procd/procd').parent}"
    procctl("run", "true")


def test_in_a_terminal_it_reads_stops_and_is_interrupted_once(procctl):
    (procctl.directory / "count.py").write_text(
        "import signal\n"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])\n"
        "print('got', input('word? '))\n"
        "signal.sigwait([signal.SIGINT])\n"
        "print('again:', signal.sigtimedwait([signal.SIGINT], 0.3))\n"
    )
    terminal = Terminal(procctl)
    terminal.type("procctl run /usr/bin/python3 count.py")
    terminal.wait_for("word?")
    terminal.press("C-z")
    terminal.wait_for("Stopped")
    terminal.type("fg")
    terminal.wait_for(lambda screen: screen.count("count.py") == 3)
    terminal.type("this")
    terminal.wait_for("got this")
    terminal.press("C-c")
    assert "again: None" in terminal.wait_for("exited with status 0")

    terminal.type(
        "clear; for i in 1 2; do procctl run sh -c 'echo round$0; exec sleep 60' $i; done"
    )
    terminal.wait_for("round1")
    terminal.press("C-c")
    terminal.wait_for("killed by SIGINT")
    terminal.type("echo status=$?")
    assert "round2" not in terminal.wait_for("status=130")


def state_of(process):
    return proc_status(process.pid)["State"][0]


def test_the_result_is_known_when_polling(node):
    procctl = Procctl(node, PROCD_EVENTS="off")
    line = procctl.complaint("--json", "run", "--", "sh", "-c", "exit 3", status=3)
    assert json.loads(line)["result"] == "exit 3"


def test_a_mapped_file_is_not_memory_when_polling(node):
    procctl = Procctl(node, PROCD_EVENTS="off")
    with data_file("/var/tmp", 200) as path:
        line = procctl.complaint("run", "-j", program(JOB), "map-whole", path, "touch", status=0)
    assert json.loads(line)["memory_peak_bytes"] < 20 * MIB


@pytest.mark.parametrize("resumed", ["procctl", "command"])
def test_it_stops_with_its_command_and_goes_on_with_it(procctl, resumed):
    process, root = procctl.run_job()
    root.stop()
    wait_until(lambda: state_of(process) == "T", "procctl to stop")
    os.kill(process.pid if resumed == "procctl" else root.pid, signal.SIGCONT)
    root.start("exit 4")
    finish(process, 4)


def test_it_does_not_stop_without_its_command(procctl):
    # In an orphaned process group, the kernel would discard the signal.
    process, root = procctl.run_job(preexec_fn=os.setpgrp)
    root.do("ignore", signal.SIGTSTP.value)
    process.send_signal(signal.SIGTSTP)
    root.start("sleep 100 exit 4")
    finish(process, 4)


@pytest.mark.parametrize("script", ["exec sleep 600", "trap '' TERM; sleep 600", "kill -STOP $$"])
def test_the_time_limit_ends_the_command(procctl, script):
    options = ["--time-limit", "300ms", "--report", "report"]
    assert "time limit" in procctl.complaint("run", *options, "sh", "-c", script, status=124)
    assert report(procctl)["timed_out"]


def test_timeout_points_to_the_time_limit(procctl):
    assert "--time-limit" in procctl.complaint("run", "--timeout", "20", "true", status=0)
    assert finish(procctl.start("run", "-q", "--time-limit", "1min", "true"), 0) == ("", "")
