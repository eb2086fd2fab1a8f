"""procctl's command line: help, manual, completion, mistakes, and daemons that are not there."""

import contextlib
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import SOURCE, need, wait_until
from harness.procctl import Procctl, Terminal, finish, register

COMPLETION = Path("/usr/share/bash-completion/bash_completion")
# Every command that asks a daemon, but for run and top.
REQUESTS = [
    *("list", "tree", "show a", "which 1", "history", "watch", "kill a", "signal a HUP"),
    *("suspend a", "continue a", "limit a", "register 1", "unregister a", "doctor", "metrics"),
]


@pytest.fixture
def procctl(node):
    return Procctl(node)


def test_every_command_and_option_is_in_the_manual(procctl):
    need(shutil.which("mandoc"), "needs mandoc")
    page = subprocess.check_output(["mandoc", "-Tascii", "-Owidth=1000", SOURCE / "man/procctl.1"])
    page = re.sub(".\b", "", page.decode())
    commands = re.findall(r"^  ([a-z]+) ", procctl("--help"), re.M)
    assert {request.split()[0] for request in REQUESTS} | {"run", "help"} <= set(commands)
    for command in commands:
        text = procctl(command, "--help")
        assert text == procctl("help", command)
        assert max(map(len, text.splitlines())) <= 80
        assert re.search(rf"^ +{command}\b", page.partition("\nCOMMANDS")[2], re.M), command
        for short, long in re.findall(r"^  (-\w)?,? +(--[a-z-]+)", text, re.M):
            assert re.search(rf"{short}[, |]*{long}(?![\w-])", page), (short, long)


def test_version(procctl):
    assert re.fullmatch(r"procctl \d+\.\d+\.\d+\n", procctl("--version"))


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("lsit", "Did you mean 'procctl list'?"),
        ("list --srot mem", "Did you mean --sort?"),
        ("list -Z", "no option -Z"),
        ("list --sort", "--sort needs a value"),
        ("list --raw=1", "--raw takes no value"),
        ("list -o name,peek", "Did you mean PEAK?"),
        ("list -o ,", "empty"),
        ("kill --sort mem a", "kill has no option --sort"),
        ("kill", "FAMILY or --orphaned"),
        ("show", "procctl show FAMILY"),
        ("show a b", "does not expect 'b'"),
        ("show id:x", "'x' is not a family's id"),
        ("which 0", "'0' is not a pid"),
        ("signal a TREM", "'TREM' is not a signal"),
        ("limit a --memory 2X", "--memory needs a size above 0 with its unit, such as 512M"),
        ("limit a --memory 4096", "with its unit"),
        ("limit a --pid 4711", "Did you mean --pids?"),
        ("--timeot=60 list", "Did you mean --timeout?"),
        ("list --rev", "Did you mean --reverse?"),
        ("limit a --cpus 0", "--cpus needs at least 0.001"),
        ("--timeout soon", "--timeout needs a time"),
        ("register 1 -l a=1 -l a=2", "each KEY once"),
        ("register 1 --no-cgroup --pids 5", "--no-cgroup contradicts --pids"),
        ("register 1 --kill-with-watcher", "needs --watcher"),
        ("top", "top"),
    ],
)
def test_a_mistake_is_named_before_any_daemon_is_asked(procctl, words, expected):
    assert expected in procctl.complaint(*words.split(), status=2)


def test_without_a_daemon_every_command_says_where_it_looked(procctl):
    for request in REQUESTS:
        complaint = procctl.complaint(*request.split(), status=4)
        assert f"{procctl.env['PROCD_SOCKET']} ($PROCD_SOCKET): no such socket" in complaint


def test_the_socket_option_wins_and_the_pipe_is_recognised(node, daemon, procctl):
    assert procctl.json("list", "--socket", daemon.socket)[0]["root_pid"] == daemon.master.pid
    assert str(daemon.socket) in procctl.complaint("--socket", daemon.address, status=4)


def test_htcondor_s_variable_leads_to_the_daemon(node, daemon):
    procctl = Procctl(node, PROCD_SOCKET=None, CONDOR_PROCD_ADDRESS=str(daemon.address))
    assert procctl.json("doctor")["pid"] == daemon.pid


def test_every_command_gives_up_on_a_daemon_that_hangs(node, unguarded):
    procctl = Procctl(node, unguarded)
    unguarded.server.stop()
    by_default = procctl.start("list")
    for process in [procctl.start("-t", "200ms", *request.split()) for request in REQUESTS]:
        assert f"{unguarded.socket} did not answer within 200ms" in finish(process, 5)[1]
    assert "within 5.00s" in finish(by_default, 5)[1]
    unguarded.server.signal(signal.SIGCONT)


def test_output_that_cannot_be_written_is_a_failure(procctl):
    with open("/dev/full", "w") as full:
        assert "No space left" in finish(procctl.start("--help", stdout=full), 1)[1]


def test_completion_offers_commands_options_columns_and_inert_names(node, standalone):
    need(COMPLETION.exists(), "needs bash-completion")
    register(standalone, "build $(touch owned)")
    register(standalone, "4711")
    procctl = Procctl(node, standalone)
    terminal = Terminal(procctl)
    terminal.run(f". {COMPLETION}; . {SOURCE}/client/procctl/procctl.bash")
    for typed, completed in [
        ("procctl hist", "procctl history"),
        ("procctl run --mem", "procctl run --memory"),
        ("procctl list -o name,thro", "name,throttled"),
        ("procctl signal a WIN", "signal a WINCH"),
        ("procctl run -q -- procc", "-- procctl"),
        ("procctl kill na", "procctl kill name:4711"),
        ("procctl -t 5 show bu", r"show build\ \$\(touch\ owned\)"),
    ]:
        # Completion waits only a second for the daemon, so on a busy machine one tries again.
        for _ in range(4):
            terminal.press("C-u", typed, "Tab")
            with contextlib.suppress(AssertionError):
                wait_until(lambda text=completed: text in terminal.screen(), timeout=5)
                break
        terminal.wait_for(completed)
    terminal.press("Enter")
    terminal.wait_for("Family     build $(touch owned)")
    assert not (procctl.directory / "owned").exists()
