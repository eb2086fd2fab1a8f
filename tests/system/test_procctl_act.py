"""The commands that change a family."""

import signal

import pytest

from harness import NOBODY, wait_until
from harness.procctl import Procctl, register


@pytest.fixture
def procctl(node, standalone):
    return Procctl(node, standalone)


def test_kill_waits_for_every_process_of_every_family(standalone, procctl):
    first, second, spared = (register(standalone, name) for name in "abc")
    members = [first, first.fork(), second]
    second.do("alloc 200")  # This takes a while to die.
    assert procctl("kill", "--wait", "a", second.pid) == ""
    assert not any(member.alive for member in members)
    assert spared.alive


def test_a_typing_error_kills_nothing(standalone, procctl):
    root = register(standalone, "a")
    assert "no family 'b'" in procctl.complaint("kill", "a", "b", status=3)
    assert root.do("sleep 1") == 0


@pytest.mark.parametrize("words", ["a usr1", f"a {signal.SIGUSR1.value}", "SIGUSR1 a"])
def test_signal_reaches_the_whole_family(standalone, procctl, words):
    root = register(standalone, "a")
    child = root.fork()
    procctl("signal", *words.split())
    assert root.wait() == -signal.SIGUSR1
    wait_until(lambda: not child.alive)


def test_signal_can_keep_to_the_root(standalone, procctl):
    root = register(standalone, "a")
    child = root.fork()
    procctl("signal", "--root", "a", "TERM")
    assert root.wait() == -signal.SIGTERM
    assert child.do("sleep 1") == 0


def test_suspension_is_visible_until_continue(standalone, procctl):
    root = register(standalone, "a")
    child = root.fork()
    procctl("suspend", "a")
    wait_until(lambda: root.stopped and child.stopped)
    assert procctl("-Ho", "state,note").split()[:2] == ["suspended", "for"]
    procctl("continue", "a")
    assert child.do("sleep 1") == 0
    assert procctl.json()[0]["state"] == "running"


def test_register_passes_on_its_options(standalone, procctl):
    root, watcher = standalone.spawn(), standalone.spawn()
    options = "--name", "a b", "-l", "k=v=w", "--watcher", watcher.pid, "--kill-with-watcher"
    family = procctl.json("register", root.pid, *options)
    assert (family["name"], family["labels"]) == ("a b", {"k": "v=w"})
    assert family["id"] == standalone.family(root)["id"]
    assert "already" in procctl.complaint("register", root.pid, status=1)
    watcher.kill()
    assert root.wait() == -signal.SIGKILL
    assert "no such process" in procctl.complaint("register", root.pid, status=3)


def test_unregister_prints_the_last_usage_and_spares_the_processes(standalone, procctl):
    first, second = register(standalone, "a"), standalone.spawn()
    assert f"pid {second.pid} as id:" in procctl("register", second.pid)
    first.do("burn 50")
    assert procctl.json("unregister", "a")[0]["cpu_usec"] >= 40_000
    assert procctl("unregister", second.pid).startswith("job: CPU ")
    assert procctl.json() == []
    assert first.do("sleep 1") == 0


def test_a_limit_without_a_cgroup_is_an_error(standalone, procctl):
    register(standalone, "a")
    assert procctl("limit", "a") == "a: none\n"
    assert "cannot limit a" in procctl.complaint("limit", "a", "--memory", "1G", status=1)
    assert "doctor" in procctl.complaint(
        "register", standalone.spawn().pid, "--cpus", "1", status=1
    )
    assert len(procctl.json()) == 1


@pytest.mark.root
def test_under_htcondor_a_user_only_looks(node, daemon):
    root = register(daemon, "a", daemon.spawn(NOBODY))
    procctl = Procctl(node, daemon, NOBODY)
    assert procctl("-Ho", "name,user") == "a    nobody\n"
    assert "cannot kill a: not permitted" in procctl.complaint("kill", "a", status=6)
    assert root.do("sleep 1") == 0
