"""procctl top, in a real terminal."""

import re
import signal

import pytest

from harness import need, wait_until
from harness.procctl import Procctl, Terminal, register


@pytest.fixture
def terminal(node, standalone):
    procctl = Procctl(node, standalone)
    need("\n  top " in procctl("--help"), "procctl was built without ncurses")
    return Terminal(procctl, width=100, height=24)


def names(screen):
    return re.findall(r"^ *\d+ (\S+) .*\[", screen, re.M)


def bar(screen, name, index):
    return re.findall(r"\[(.*?)\]", re.search(rf"^ *\d+ {name} .*", screen, re.M)[0])[index]


def test_it_sorts_filters_and_opens_a_family(standalone, terminal):
    idle, big, busy = (register(standalone, name) for name in ("idle", "big", "busy"))
    big.do("alloc 100")
    child = big.fork()
    busy.start("burn 20000")
    terminal.type("procctl top -d 0.2; echo status=$?.")
    terminal.wait_for(lambda s: names(s)[:1] == ["busy"] and bar(s, "busy", 0).strip())
    busy.stop()

    terminal.press("m")
    screen = terminal.wait_for(lambda s: "sorted by MEM" in s and names(s)[0] == "big")
    assert set(bar(screen, "big", 1)) == {"█"} and bar(screen, "idle", 1).endswith(" ")
    terminal.press("n", "r")
    terminal.wait_for(lambda screen: names(screen) == ["idle", "busy", "big"])

    terminal.press("Down", "Down", "Enter")
    terminal.wait_for(lambda screen: "Family     big" in screen and f"{child.pid} " in screen)
    standalone.call("Unregister", id=big.family_id)
    terminal.wait_for("This family has finished")
    terminal.press("Escape")
    terminal.wait_for(lambda screen: names(screen) == ["idle", "busy"])
    terminal.press("/", "I", "d", "Enter")
    terminal.wait_for(lambda screen: names(screen) == ["idle"])
    terminal.press("?")
    terminal.wait_for("A full bar")
    terminal.press("q")
    assert "families" not in terminal.wait_for("status=0.")


def test_it_scrolls_and_follows_the_window(standalone, terminal):
    for number in range(40):
        register(standalone, f"job{number}")
    register(standalone, "z\x1b[2J\n")
    terminal.type("procctl top --sort name")
    terminal.wait_for(lambda screen: names(screen) == [f"job{n}" for n in range(20)])
    terminal.press("End")
    terminal.wait_for(lambda screen: names(screen)[-2:] == ["job39", r"z\x1b[2J\n"])
    terminal.tmux("resize-window", "-x", 5, "-y", 2)
    terminal.wait_for("…")
    terminal.tmux("resize-window", "-x", 80, "-y", 50)
    terminal.wait_for(lambda screen: len(names(screen)) == 41)
    terminal.press("C-c")
    terminal.wait_for("ready$")


def test_keys_work_while_the_daemon_hangs_or_is_gone(standalone, terminal):
    register(standalone, "first")
    terminal.type("procctl top -d 0.1 -t 60")
    terminal.wait_for("first")
    standalone.server.stop()
    terminal.wait_for("procd has not answered")
    terminal.press("n")
    terminal.wait_for("sorted by NAME")
    standalone.stop(signal.SIGKILL)
    terminal.wait_for("cannot connect")
    standalone.start()
    register(standalone, "second")
    assert "old" not in terminal.wait_for("second")

    # It ends with its terminal.
    terminal.tmux("respawn-pane", "-k", "cat")
    wait_until(lambda: standalone.status()["connections"] == 1)
