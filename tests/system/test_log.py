"""The log: its form, its rotation, and that no trouble with it stops the service."""

import os
import re

import pytest

from harness import Status, wait_until
from system.support import new_family, refused, wait_for_log


def churn(daemon, rounds):
    """Requests that are worth a line each."""
    job = daemon.spawn()
    for _ in range(rounds):
        daemon.stock.register(job.pid)
        daemon.stock.unregister(job.pid)


def test_log_is_appended_to_in_stock_form(node):
    daemon = node.daemon()
    daemon.log_path.write_text("01/02/03 04:05:06 : earlier\n")
    root = new_family(daemon.start())
    daemon.stock.kill(root.pid)
    wait_until(lambda: daemon.log.count(str(root.pid)) >= 2, "both requests in the log")
    lines = daemon.log.splitlines()
    assert lines[0].endswith("earlier")
    assert any("STARTING UP" in line for line in lines)
    assert all(re.match(r"\d\d/\d\d/\d\d \d\d:\d\d:\d\d : ", line) for line in lines)


def test_no_log_unless_asked(node):
    daemon = node.daemon()
    daemon.argv[3:5] = []
    churn(daemon.start(), 1)
    assert not daemon.log_path.exists()


def test_rotation_keeps_one_old_file_and_every_line(node):
    daemon = node.start("-R", 65536)
    old = daemon.directory / "log.old"
    wait_until(lambda: churn(daemon, 100) or old.exists(), "a rotation")
    last = new_family(daemon)
    wait_for_log(daemon, str(last.pid))
    assert 65536 <= old.stat().st_size < 65536 + 4096
    assert old.read_text().endswith("\n")
    assert "STARTING UP" in old.read_text()


def test_tiny_cap_does_not_rotate_at_every_line(node):
    daemon = node.start("-R", 10)
    churn(daemon, 20)
    wait_for_log(daemon, str(new_family(daemon).pid))
    assert "STARTING UP" in daemon.log


@pytest.mark.parametrize("trouble", ["full", "unread-pipe", "unopened-pipe", "no-directory"])
def test_service_goes_on_and_drops_are_counted(node, trouble):
    path = node.directory / ("absent/log" if trouble == "no-directory" else "log")
    if trouble == "full":
        path.symlink_to("/dev/full")
    elif trouble.endswith("pipe"):
        os.mkfifo(path)
    if trouble == "unread-pipe":
        node.cleanup.callback(os.close, os.open(path, os.O_RDWR))
    daemon = node.start("-L", path)
    client, job = daemon.connect(), daemon.spawn()

    def write_long_lines():
        for _ in range(100):
            client.call("Unregister", id=client.call("Register", pid=job.pid, name="é" * 120)["id"])

    wait_until(lambda: write_long_lines() or daemon.status()["log_lines_dropped"], "a drop")
    daemon.stock.quit()
    assert daemon.process.wait() == 0


def test_repeated_warning_is_limited(daemon):
    for _ in range(100):
        with refused(Status.PROCESS_NOT_FOUND):
            daemon.stock.request(99)
    wait_for_log(daemon, str(new_family(daemon).pid))
    assert daemon.status()["bad_requests"] == 100
    assert len(daemon.log.splitlines()) < 50


def test_polls_are_not_logged(daemon):
    root = new_family(daemon)
    for _ in range(200):
        daemon.stock.usage(root.pid)
    wait_for_log(daemon, str(new_family(daemon).pid))
    assert len(daemon.log.splitlines()) < 50


def test_what_a_job_chose_stays_text(node):
    daemon = node.start(log_level="debug")
    root = daemon.spawn()
    root.do("name", b"a\nb\x1b[2J%n\xff")
    daemon.stock.register(root.pid)
    daemon.stock.track_login(root.pid, "x\nforged\x1b[2J%s")
    daemon.call("Register", pid=daemon.spawn().pid, name="y\nforged\u009b")
    daemon.stock.kill(root.pid)
    wait_for_log(daemon, str(new_family(daemon).pid))
    assert "forged" in daemon.log
    assert all(re.fullmatch(r"\d\d/[ -~]*", line) for line in daemon.log.split("\n")[:-1])
