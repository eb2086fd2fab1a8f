"""The commands that only look: list, tree, show, which, history, watch, metrics and doctor."""

import json
import os
import re
import shutil
import signal
import subprocess
import time

import pytest

from harness import MIB, NOBODY, Status, need, wait_until
from harness.base import ready
from harness.procctl import Procctl, Terminal, finish, register
from system.support import refused

HOSTILE = 'x"} 1\n\x1b]0;owned\a\x1b[2J\\ \u009b\u202e%n'


@pytest.fixture
def procctl(node, standalone):
    return Procctl(node, standalone)


def words(text):
    return [line.split() for line in text.splitlines()]


def test_list_is_the_default_and_agrees_with_the_daemon(standalone, procctl):
    assert procctl.json() == []
    assert words(procctl())[0][:2] == ["PID", "NAME"]
    root = register(standalone, "build", labels={"team": "a"})
    root.fork().do("alloc 30 burn 50")
    wait_until(lambda: standalone.family(root)["usage"]["memory_bytes"] >= 30 * MIB)

    (family,) = procctl.json("list")
    known = {"id": root.family_id, "root_pid": root.pid, "name": "build", "processes": 2}
    assert family.items() >= (known | {"tracking": standalone.family(root)["tracking"]}).items()
    assert family["cpu_usec"] == family["cpu_user_usec"] + family["cpu_system_usec"] >= 40_000
    assert family["memory_peak_bytes"] >= family["memory_bytes"] >= 30 * MIB
    assert (family["labels"], family["cgroup"], family["oom_kills"]) == ({"team": "a"}, None, None)
    assert set(family) == {line[1] for line in words(procctl("help", "columns"))[2:]}

    row = dict(zip(*words(procctl()), strict=True))
    assert (row["PID"], row["NAME"], row["PROCS"]) == (str(root.pid), "build", "2")
    assert re.fullmatch(r"\d\d+M", row["MEM"])


def test_columns_and_order_are_chosen_as_typed(standalone, procctl):
    roots = {name: register(standalone, name) for name in ("slot10", "slot2", "slot9")}
    roots["slot9"].fork()

    def names(*options):
        return procctl("list", "-H", "-o", "name", *options).split()

    assert names("--sort", "Name") == ["slot2", "slot9", "slot10"]
    assert names("--sort", "name", "-r") == names("--sort=-name") == ["slot10", "slot9", "slot2"]
    wait_until(lambda: names("--sort", "procs")[0] == "slot9")
    assert names("slot2") == names(roots["slot2"].pid) == ["slot2"]
    assert words(procctl("-o", " PID, memory_bytes "))[0] == ["PID", "MEM"]
    assert words(procctl("-o", "+tracking"))[0][-1] == "TRACKING"
    assert procctl.json("list", "slot2", "-o", "pid") == [{"root_pid": roots["slot2"].pid}]
    assert len({len(line) for line in words(procctl("--raw", "-o", "all"))}) == 1


def test_tree_nests_processes_and_subfamilies(standalone, procctl):
    outer = register(standalone, "outer")
    child = outer.fork()
    inner = register(standalone, "inner", outer.fork())
    register(standalone, "other")
    assert [
        line.rsplit(None, 1) for line in procctl("tree", "outer", "-Ho", "name,pid").splitlines()
    ] == [
        ["outer", str(outer.pid)],
        ["├─job", str(outer.pid)],
        ["│ └─job", str(child.pid)],
        ["└─inner", str(inner.pid)],
        ["  └─job", str(inner.pid)],
    ]
    assert procctl("tree", "-fHo", "name", "--sort", "name") == "other\nouter\n└─inner\n"
    (top,) = procctl.json("tree", "outer")
    assert {member["pid"] for member in top["members"]} == {outer.pid, child.pid}
    assert [[m["pid"] for m in family["members"]] for family in top["subfamilies"]] == [[inner.pid]]


def test_show_and_which(node, standalone, procctl):
    watcher = standalone.spawn()
    root = register(standalone, "build", labels={"job_id": "7.0"}, watcher_pid=watcher.pid)
    child = root.fork()
    page = procctl("show", "7.0")
    reason = standalone.family(root)["tracking_reason"]
    for text in ("build", "job_id=7.0", f"pid {watcher.pid}", reason, f"{child.pid} "):
        assert text in page
    shown = procctl.json("show", f"id:{root.family_id}")
    assert shown["tracking_reason"] == reason
    assert {(p["pid"], p["stuck_usec"]) for p in shown["members"]} == {
        (root.pid, None),
        (child.pid, None),
    }

    assert procctl("which", child.pid, "-Ho", "name") == "build\n"
    assert procctl.json("which", child.pid)["id"] == root.family_id
    assert "in no family" in procctl.complaint("which", watcher.pid, status=3)
    assert f"member of id:{root.family_id} (build" in procctl.complaint("show", child.pid, status=3)


def test_a_family_is_named_without_doubt_or_not_at_all(standalone, procctl):
    first, second = register(standalone, "twin"), register(standalone, "twin")
    complaint = procctl.complaint("kill", "twin", status=1)
    assert f"root pid {first.pid}" in complaint and f"id:{second.family_id} " in complaint
    assert first.alive and second.alive

    numeric = register(standalone, str(first.pid))
    assert f"say pid:{first.pid} or name:" in procctl.complaint("kill", first.pid, status=1)
    assert first.alive and numeric.alive
    assert procctl.json("show", f"pid:{first.pid}")["id"] == first.family_id
    assert procctl.json("show", f"name:{first.pid}")["id"] == numeric.family_id
    procctl("unregister", f"pid:{first.pid}")
    assert procctl.json("show", first.pid)["id"] == numeric.family_id
    assert "no family 'none'" in procctl.complaint("show", "none", status=3)


def test_history_has_final_usage_newest_first(standalone, procctl):
    for name in ("a", "b", "a"):
        root = register(standalone, name)
        root.do("burn 30")
        procctl("unregister", root.pid)
    history = procctl.json("history")
    assert [family["name"] for family in history] == ["a", "b", "a"]
    assert history[0]["id"] == root.family_id
    assert all(
        f["cpu_usec"] >= 20_000 and f["finished_usec"] > f["registered_usec"] for f in history
    )
    assert procctl("history", "-n", "2", "-Ho", "name") == "a\nb\n"
    assert procctl("history", "a", "-Ho", "name") == "a\na\n"
    assert "has finished" in procctl.complaint("kill", "b", status=3)
    assert "no family 'c'" in procctl.complaint("history", "c", status=3)


def lines_until(process, text):
    """Reads byte by byte, so that the wait has a deadline."""
    seen = b""
    while text.encode() not in seen or not seen.endswith(b"\n"):
        assert ready([process.stdout]) and (byte := os.read(process.stdout.fileno(), 1)), seen
        seen += byte
    return seen.decode().splitlines()


def test_watch_follows_a_family_across_a_restart_to_its_end(standalone, procctl):
    root = register(standalone, "build")
    text, data = procctl.start("watch", "build"), procctl.start("watch", "--json")
    assert f"root pid {root.pid}" in lines_until(text, "synced")[0]
    lines_until(data, "synced")
    standalone.restart()
    assert "disconnected" in lines_until(text, "synced")[0]
    lines_until(data, "synced")

    procctl("kill", "--wait", "build")
    procctl("unregister", "build")
    assert re.search(r"killed +build .*\n(.*\n)*.* finished +build .*CPU", finish(text, 0)[0])
    events = [json.loads(line) for line in lines_until(data, '"kind":"finished"')]
    assert (events[0]["kind"], events[0]["family"]) == ("killed", None)
    assert events[-1]["family"]["root_pid"] == root.pid


def test_watch_outlasts_a_reader_that_is_slower_than_its_timeout(standalone, procctl):
    root, labels = register(standalone, "build"), {f"key{n}": 250 * "x" for n in range(16)}
    # What comes before synced is more than the pipe and the socket hold.
    for _ in range(100):
        standalone.call("Register", pid=root.fork().pid, labels=labels)
    watch = procctl.start("--timeout", "3", "watch", "--json", "build")
    assert ready([watch.stdout])
    time.sleep(3.2)
    standalone.call("Unregister", id=root.family_id)
    kinds = [json.loads(line)["kind"] for line in finish(watch, 0)[0].splitlines()]
    assert kinds == 101 * ["present"] + ["synced", "finished"]


def test_watch_prints_forks_on_request(node):
    daemon = node.start(standalone=True, events="on")
    root = register(daemon, "build")
    watch = Procctl(node, daemon).start("watch", "--processes")
    lines_until(watch, "synced")
    child = root.fork()
    child.exit(3)
    fork, end = lines_until(watch, "exited")
    assert fork.endswith(f"pid {child.pid} from {root.pid}")
    assert end.endswith(f"pid {child.pid} exited with status 3")


def test_metrics_satisfy_promtool(node, daemon):
    promtool = shutil.which(os.environ.get("PROMTOOL", "promtool"))
    need(promtool, "needs promtool (scripts/test fetches it)")
    procctl = Procctl(node, daemon)
    root = register(daemon, "build")
    root.do("burn 100")
    register(daemon, HOSTILE)
    register(daemon, "build")
    daemon.stock.snapshot()
    text = procctl("metrics")
    check = subprocess.run(
        [promtool, "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert (check.returncode, check.stdout + check.stderr) == (0, "")

    lines = [line.rsplit(" ", 1) for line in text.split("\n")[:-1] if line[0] != "#"]
    samples = {series: float(value) for series, value in lines}
    assert len(samples) == len(lines)
    labels = f'{{id="{root.family_id}",name="build"}}'
    cpu = sum(
        samples[f"procd_family_cpu_{kind}_seconds_total{labels}"] for kind in ("user", "system")
    )
    assert 0.09 <= cpu < 10
    assert samples["procd_families"] == 4
    assert {"procd_events_lost_total", "procd_stuck_reads_total"} <= set(samples)
    buckets = [v for s, v in samples.items() if '_bucket{protocol="stock"' in s]
    assert buckets == sorted(buckets) and buckets[-1] == 1
    assert sum(len(metric["samples"]) for metric in procctl.json("metrics")) == len(samples)


def test_doctor_says_what_is_off_and_why(node):
    daemon = node.start(standalone=True, events="off")
    procctl = Procctl(node, daemon)
    assert daemon.feature("instructions")
    text = procctl("doctor")
    for feature in daemon.status()["features"]:
        assert re.search(rf"^{feature['state']} +{feature['name']} +\S", text, re.M)
        assert feature["detail"] in text and feature.get("advice", "") in text
    assert "Nothing needs attention" in text
    report = procctl.json("doctor")
    assert (report["healthy"], report["tracking"], report["master_pid"]) == (True, "polling", None)


def test_orphaned_families_are_pointed_out_and_killed(node):
    old = node.start()
    orphan = old.spawn()
    old.stock.register(orphan.pid)
    old.master.kill()
    old.process.wait()
    daemon = node.start(directory=old.directory)
    current = register(daemon, "current")
    procctl = Procctl(node, daemon)

    assert re.search(rf"{orphan.pid} .* orphaned", procctl("list", "--orphaned"))
    assert "current" not in procctl("list", "--orphaned")
    assert "procctl kill --orphaned" in procctl("doctor", status=1)
    procctl("kill", "--orphaned", "--wait")
    assert not orphan.alive and current.alive
    wait_until(lambda: daemon.status()["orphaned_families"] == 0)
    assert procctl.json("doctor")["healthy"]


def test_doctor_tells_the_log_s_rate_limit_from_a_full_disk(node):
    def findings(daemon):
        for _ in range(100):
            with refused(Status.PROCESS_NOT_FOUND):
                daemon.stock.request(99)
        return {item["name"]: item for item in Procctl(node, daemon).json("doctor")["findings"]}

    healthy = node.start()
    found = findings(healthy)
    assert "disk" not in json.dumps(found)
    assert "rate limit" in found["log repeats"]["detail"]
    assert healthy.status()["log_lines_dropped"] == 0 < healthy.status()["log_lines_suppressed"]

    (node.directory / "full").symlink_to("/dev/full")
    full = node.start("-L", node.directory / "full")
    wait_until(lambda: full.status()["log_lines_dropped"], "a failed write")
    assert "disk" in findings(full)["log"]["advice"]


def test_hostile_names_stay_text(standalone, procctl):
    root = register(standalone, HOSTILE, labels={HOSTILE: HOSTILE, "job_id": HOSTILE})
    child = standalone.spawn()
    child.do("name", b"\xff\x1b[H\n) S 1 (")
    standalone.call("Register", pid=child.pid)
    watch = procctl.start("watch", root.pid)
    outputs = lines_until(watch, "synced")
    for command in (["list", "-o", "all"], ["tree"], ["show", HOSTILE], ["limit", root.pid]):
        outputs.append(procctl(*command))
        assert r'x"} 1\n\x1b]0;owned\x07' in outputs[-1]
    assert len(procctl("tree", "-H").splitlines()) == 4
    assert procctl.json("show", root.pid)["name"] == HOSTILE
    assert "\x1b[H" in procctl.json("show", child.pid)["members"][0]["command"]
    outputs.append(procctl("tree", "--json"))
    outputs.append(procctl.complaint("show", HOSTILE.encode() + b"\xff", status=3))
    outputs += [procctl("unregister", root.pid), procctl("history")]
    assert "".join(outputs).replace("\n", "").isprintable()


def test_tables_fit_the_terminal_and_honour_no_color(node, standalone, procctl):
    register(standalone, "日本語" * 25)
    terminal = Terminal(procctl, width=64)
    for command, lines in (("list", 2), ("tree", 3)):
        screen = terminal.run(f"procctl {command}").partition("status=0")[0]
        assert len(screen.splitlines()) == lines
        assert "日本語" in screen and "…" in screen and "MEM" in screen
        assert "\x1b[1m" in terminal.screen("-e")
    terminal.run("NO_COLOR=1 procctl")
    assert "\x1b[" not in terminal.screen("-e")
    assert "日本語" * 25 in procctl() and "\x1b" not in procctl()
    assert "\x1b[1m" in procctl("--color", "always")


@pytest.mark.root
def test_two_users_neither_see_nor_touch_each_other(node, standalone):
    ours, theirs = Procctl(node, standalone, NOBODY), Procctl(node, standalone, NOBODY - 1)
    secret, own = standalone.spawn(NOBODY - 1), standalone.spawn(NOBODY)
    theirs("register", "--name", "secret", secret.pid)
    ours("register", "--name", "own", own.pid)

    for command in ("list", "tree", "metrics"):
        assert "own" in ours(command) and "secret" not in ours(command)
    identity = f"id:{theirs.json('show', 'secret')['id']}"
    for family in ("secret", secret.pid, identity):
        for command in ("show", "watch", "kill", "suspend", "continue", "limit", "unregister"):
            assert f"no family '{family}'\n  'procctl list'" in ours.complaint(
                command, family, status=3
            )
    ours.complaint("signal", identity, "TERM", status=3)
    ours.complaint("which", secret.pid, status=3)
    assert "not permitted" in ours.complaint("register", secret.fork().pid, status=6)
    assert secret.do("sleep 1") == 0

    theirs("kill", "--wait", "secret")
    assert secret.wait() == -signal.SIGKILL
    theirs("unregister", "secret")
    wait_until(lambda: theirs.json("history"))
    assert ours.json("history") == []
