"""libprocd and the example starter against a real daemon."""

import contextlib
import re
import signal
import subprocess

import pytest

from harness import BUILD, DEADLINE, need, program, wait_until

LIVE = "tests/library/live"
SLOTS = 1024


class Run:
    """A program under test, with its output in a file."""

    def __init__(self, node, daemon, argv, **env):
        self.path = node.make_directory() / "output"
        self.job = node.spawn()
        self.job.do("nofile 1024 1024 output 1", self.path, "output", 2, self.path)
        self.job.exec(argv, node.env | {"PROCD_SOCKET": daemon.socket} | env)

    @property
    def output(self):
        return self.path.read_text()

    def finish(self, status=0):
        wait_until(lambda: not self.job.alive, "the program to end", timeout=5 * DEADLINE)
        assert self.job.wait() == status, self.output[-2000:]
        return self.output


def start_case(node, daemon, case):
    need((BUILD / LIVE).exists(), "needs Check")
    return Run(node, daemon, [program(LIVE)], CK_RUN_CASE=case)


def start_starter(node, daemon, *arguments):
    return Run(node, daemon, [program("examples/starter"), *arguments])


@pytest.mark.parametrize(
    "case", ["queries", "actions", "errors", "blocking", "pipelining", "stopped", "late"]
)
def test_library(node, unguarded, case):
    start_case(node, unguarded, case).finish()


def test_requests_and_watches_outlive_the_daemon(node, standalone):
    run = start_case(node, standalone, "restart")
    assert standalone.process.wait() == -signal.SIGKILL
    standalone.start()
    run.finish()


def test_starter_runs_1024_slots_at_once(node, standalone):
    run = start_starter(node, standalone, "-t", "60000", "sleep", "120")
    wait_until(
        lambda: f"0 starting, {SLOTS} running" in run.output, "all slots", timeout=3 * DEADLINE
    )
    client = standalone.connect()
    families = client.call("List")["families"]
    assert {f["name"] for f in families} == {f"slot{n + 1}" for n in range(SLOTS)}
    for family in families:
        client.call("Signal", id=family["id"], signal=signal.SIGTERM)
    assert run.finish().count("ended: status 143") == SLOTS
    assert client.call("List")["families"] == []


@pytest.mark.root
def test_starter_kills_what_jobs_leave_behind(node):
    daemon = node.start(standalone=True, events="on")
    script = ["daemon", "[", "sleep", "60000", "]", "burn", "30", "exit", "3"]
    run = start_starter(node, daemon, "-s", "4", "-j", "12", program("tests/harness/job"), *script)
    used = re.findall(r"ended: status 3, (\d+) ms", run.finish())
    assert len(used) == 12
    # Each figure may be the kernel's estimate, in whole ticks.
    assert sum(map(int, used)) >= 12 * 30 / 2
    history = daemon.call("History")["families"]
    assert [f["usage"]["processes"] for f in history] == [0] * 12


def test_starter_keeps_running_while_the_daemon_is_stopped(node, unguarded):
    witness = node.make_directory() / "ran"
    unguarded.server.stop()
    with contextlib.ExitStack() as stack:
        stack.callback(unguarded.server.signal, signal.SIGCONT)
        run = start_starter(node, unguarded, "-t", "150", "touch", witness)
        output = run.finish(status=1)
    assert output.count("failed: timed out") == SLOTS
    assert "slots:" in output
    assert not witness.exists()

    client = unguarded.connect()
    status = wait_until(lambda: (s := client.call("GetStatus")["status"])["connections"] == 1 and s)
    assert status["families"] == 0
    assert 100 < sum(entry["count"] for entry in status["latencies"]) < SLOTS, "it was never full"


def test_starter_says_why_a_program_did_not_run(node, standalone):
    output = start_starter(node, standalone, "-s", "1", "/nonexistent").finish(status=1)
    assert "cannot run the program: No such file or directory" in output


def test_starter_refuses_too_many_slots(node):
    argv = [program("examples/starter"), "-s", str(SLOTS + 1), "true"]
    env = node.env | {"PROCD_SOCKET": str(node.directory / "none")}
    result = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=DEADLINE)
    assert (result.returncode, result.stderr[:6]) == (2, "usage:")
