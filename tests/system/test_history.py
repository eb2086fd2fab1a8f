"""What is kept of finished jobs, and the database that keeps it."""

import contextlib
import os
import shutil
import signal
import time

import pytest

from harness import MIB, NOBODY, SOURCE, StockError, children_of, wait_until
from harness.procctl import Procctl, finish, register
from harness.starter import Starter
from system.support import database, new_family, query, wait_for_log, wait_for_rows


@pytest.fixture
def procctl(node, daemon):
    return Procctl(node, daemon)


def turn_over(daemon, count, **parameters):
    """Finishes that many families, and gives their ids, newest first."""
    root, client, ids = daemon.spawn(), daemon.connect(), []
    for _ in range(count):
        ids.insert(0, client.call("Register", pid=root.pid, **parameters)["id"])
        client.call("Unregister", id=ids[0])
    return ids


def listed(daemon, **parameters):
    return [family["id"] for family in daemon.call("History", **parameters)["families"]]


def test_a_record_says_what_happened(node, mode):
    daemon = node.start(**mode)
    procctl = Procctl(node, daemon)
    starter = Starter(daemon, uid=mode.get("uid"), RequestCpus=2, Args='"a b"')
    job = starter.start_job()
    wait_until(lambda: "12.3" in procctl("jobs"))
    job.daemonize().do("name stray")
    job.do("burn 100")
    # Before Linux 6.15, polling has only this to go by.
    log = f"Process exited, pid={job.pid}, status=0\nProcess exited, pid={job.pid}, status=3\n"
    (daemon.directory / "StarterLog.slot1_7").write_text(log)
    starter.end_job(job, 3)
    wait_for_rows(daemon, 1)
    daemon.stock.quit()
    daemon.process.wait()
    daemon.start()

    record = procctl.json("show", "12.3")
    expected = {
        "command_line": "/bin/job.py a b",
        "request_cpus": 2,
        "root_exit_code": 3,
        "leftovers": 1,
        "leftover_commands": "stray",
        "killed_by": None,
        "state": "finished",
    }
    assert {key: record[key] for key in expected} == expected
    # The starter's count of its children's time is two figures, each cut to a tick.
    assert record["cpu_usec"] >= 80_000 and record["series"]
    assert database(daemon).stat().st_mode & 0o777 == 0o600


@pytest.mark.root
def test_a_job_that_fails_at_once_has_its_name(node, daemon, procctl):
    starter = Starter(daemon)
    job = starter.process.fork()
    daemon.stock.register(job.pid, starter.process.pid)
    starter.end_job(job, 1)
    assert (
        wait_until(lambda: procctl("history", "--failed", "-Ho", "job,result")) == "12.3 exit 1\n"
    )


@pytest.mark.root
def test_so_has_one_that_its_starter_does_not_register(node, daemon, procctl):
    starter = Starter(daemon)
    job, tool = starter.process.fork(NOBODY), starter.process.fork()
    job.exec(["/bin/false"], node.env)
    tool.exec(["/bin/true"], node.env)
    assert (job.wait(), tool.wait()) == (1, 0)
    wait_until(lambda: daemon.family(starter.process)["labels"].get("job_id"))
    starter.process.exit()
    daemon.stock.unregister(starter.process.pid)
    (record,) = wait_until(lambda: procctl.json("history", "--failed"))
    assert (record["job_id"], record["root_pid"], record["root_exit_code"]) == ("12.3", job.pid, 1)


def test_a_starters_hooks_and_scripts_are_not_its_job(daemon, procctl):
    starter = Starter(daemon)
    log = [f"** PID = {starter.process.pid}"]
    for name in ("hook", "Pre", "job", "Post"):
        child = starter.start_job()
        child.do("name", name)
        wait_until(lambda: "12.3" in procctl("jobs"))
        if name != "hook":
            log.append("About to exec " + ("/bin/job.py" if name == "job" else f"{name} script: x"))
            log.append(f"Create_Process succeeded, pid={child.pid}")
        lines = [f"12/24/26 18:30:00 (pid:{starter.process.pid}) {line}\n" for line in log]
        (daemon.directory / "StarterLog.slot1_7").write_text("".join(lines))
        starter.end_job(child, 3 if name == "job" else 1)
    wait_for_rows(daemon, 4)
    assert procctl("history", "-Ho", "name").split() == ["Post", "12.3", "Pre", "hook"]
    for words in (["12.3"], ["--failed"]):
        assert procctl("history", *words, "-Ho", "job,result") == "12.3 exit 3\n"
    assert procctl.json("show", "12.3")["root_exit_code"] == 3


@pytest.mark.root
def test_a_shared_account_does_not_see_the_commands_of_earlier_owners(node, daemon, procctl):
    for job_id, owner in (("1.0", "alice"), ("2.0", "nobody")):
        starter = Starter(daemon, job_id, owner, uid=NOBODY)
        job = starter.start_job()
        wait_until(lambda job_id=job_id: job_id in procctl("jobs"))
        starter.end_job(job)

    def commands(procctl):
        return {row["job_id"]: row["command_line"] for row in procctl.json("history")}

    wait_until(lambda: len(listed(daemon)) == 2)
    for _ in ("from memory", "from the database"):
        assert commands(Procctl(node, daemon, NOBODY)) == {"1.0": None, "2.0": "/bin/job.py"}
        wait_for_rows(daemon, 2)
    assert commands(procctl)["1.0"] == "/bin/job.py"


def test_it_sorts_by_what_was_used(standalone, node):
    for name, work in (("busy", "burn 200"), ("large", "alloc 30"), ("last", "alloc 1")):
        root = register(standalone, name)
        root.do(work)
        number = standalone.family(root)["id"]
        root.exit()
        standalone.call("Unregister", id=number)
    for column, first in (("cpu", "busy"), ("memory", "large")):
        names = Procctl(node, standalone)("history", "--sort", column, "-Ho", "name")
        assert names.split()[0] == first


def test_the_record_and_the_log_say_who_killed(daemon, procctl):
    starter = Starter(daemon)
    job = starter.start_job()
    job.fork()
    wait_until(lambda: "12.3" in procctl("jobs"))
    killer = procctl.start("kill", "--wait", "12.3")
    finish(killer, 0)
    daemon.stock.unregister(job.pid)
    caller = f"procctl (pid {killer.pid}, uid {os.geteuid()})"
    (record,) = wait_until(lambda: procctl.json("history", "12.3"))
    assert (record["killed_by"], record["leftovers"]) == (caller, 0)
    wait_for_log(daemon, f"killing family {job.pid} (12.3) for {caller}")
    with pytest.raises(StockError):
        daemon.stock.kill(job.pid)
    wait_for_log(daemon, "fails: there is no such family")


@pytest.mark.root
@pytest.mark.parametrize("history", [True, False])
def test_selection_is_the_same_in_the_database_and_in_memory(node, history):
    daemon = node.start(history=history)
    procctl = Procctl(node, daemon)
    for job_id, owner, status in (("1.0", "alice", 0), ("1.1", "bob", 2), ("2.0", "alice", 1)):
        between = time.time_ns() // 1000
        starter = Starter(daemon, job_id, owner, uid=NOBODY if owner == "bob" else None)
        job = starter.start_job()
        wait_until(lambda job_id=job_id: job_id in procctl("jobs"))
        starter.end_job(job, status)
        daemon.stock.unregister(starter.process.pid)
        wait_until(lambda since=between: len(listed(daemon, since_usec=since)) == 2, "both records")
    procctl("unregister", register(daemon, "native", labels={"owner": "alice"}).pid)
    if history:
        wait_for_rows(daemon, 7)
        daemon.stock.quit()
        daemon.process.wait()
        daemon.start()

    def names(*words, procctl=procctl):
        return procctl("history", *words, "-Ho", "name").split()

    assert names("--user", "alice") == names("--user", "Alice@example.org") == ["2.0", "1.0"]
    assert names("--user", "root") == names("--user", "0") == ["native"]
    assert names("--failed") == ["2.0", "1.1"]
    assert names("--failed", "--user", "bob", "--since", "1h") == ["1.1"]
    assert names("--since", "yesterday", "--last", "2") == ["native", "2.0"]
    assert names("--since", "2100-01-01") == []
    assert names("1.1") == ["1.1"] and names("1") == ["1.1", "1.0"]
    assert names("SLOT1_7@node.example.org") == names("slot1_7")
    assert sorted(names("slot1_7")) == ["1.0", "1.1", "2.0", *["slot1_7"] * 3]
    assert "--since needs" in procctl.complaint("history", "--since", "2026-02-31", status=2)
    assert len(listed(daemon, since_usec=between)) == 3
    for words in ((), ("slot1_7",), ("--failed",), ("--user", "bob")):
        assert names(*words, procctl=Procctl(node, daemon, NOBODY)) == ["1.1"]


def test_it_holds_more_than_memory_does_and_each_once(standalone):
    ids = turn_over(standalone, 2500)
    assert listed(standalone, limit=9999) == ids
    wait_for_rows(standalone, 2500)
    ids = turn_over(standalone.restart(), 5) + ids
    assert listed(standalone, limit=9999) == ids
    wait_for_rows(standalone, 2505)
    assert listed(standalone, family_id=ids[-1]) == ids[-1:]


def test_it_takes_in_what_the_state_holds(node):
    daemon = node.start(standalone=True, history=False)
    ids = turn_over(daemon, 30)
    del daemon.env["PROCD_HISTORY"]
    wait_for_rows(daemon.restart(), 30)
    daemon.stop()
    daemon.state_path.unlink()
    assert listed(daemon.start()) == ids


def test_what_finishes_just_before_quit_is_kept(daemon):
    daemon.stock.unregister(new_family(daemon).pid)
    daemon.stock.quit()
    daemon.process.wait()
    assert len(listed(daemon.start())) == 1


def test_it_is_bounded_by_size_and_by_age(node):
    daemon = node.start(standalone=True, history_size="1M")
    ids = turn_over(daemon, 1500, labels={"padding": "x" * 250})
    wait_until(lambda: database(daemon).exists() and database(daemon).stat().st_size > MIB / 2)
    wait_until(lambda: query(daemon, "SELECT max(id) FROM families") == [(ids[0],)])
    kept = listed(daemon, limit=9999)
    assert kept == ids[: len(kept)] and 300 < len(kept) < 1500
    assert database(daemon).stat().st_size <= MIB
    daemon.env["PROCD_HISTORY_AGE"] = "1s"
    wait_for_rows(daemon.restart(), 0)


def damage(daemon):
    database(daemon).write_bytes(b"not a database" * 100)


def make_newer(daemon):
    query(daemon, "PRAGMA user_version = 99")


def link_elsewhere(daemon):
    database(daemon).symlink_to(database(daemon).rename(daemon.directory / "elsewhere"))


@pytest.mark.parametrize("spoil", [damage, make_newer, link_elsewhere])
def test_a_database_that_cannot_be_used_is_reported_and_left_alone(node, standalone, spoil):
    ids = turn_over(standalone, 3)
    wait_for_rows(standalone, 3)
    standalone.stop()
    spoil(standalone)
    content = database(standalone).read_bytes()
    ids = turn_over(standalone.start(), 1200) + ids
    wait_until(lambda: standalone.feature("history")["state"] == "failing")
    procctl = Procctl(node, standalone)
    assert str(database(standalone)) in procctl("doctor", status=1)
    stdout, stderr = finish(procctl.start("history", "-n", 9999, "-Ho", "id"), 0)
    assert list(map(int, stdout.split())) == ids and "older families are missing" in stderr
    assert database(standalone).read_bytes() == content

    database(standalone).rename(standalone.directory / "aside")
    wait_for_rows(standalone, len(ids))
    assert standalone.feature("history")["state"] == "ok"


def test_a_new_file_gets_all_that_is_in_memory(standalone):
    turn_over(standalone, 3)
    wait_for_rows(standalone, 3)
    database(standalone).rename(standalone.directory / "aside")
    turn_over(standalone, 1)
    wait_for_rows(standalone, 4)


def writers(daemon):
    def has_database(pid):
        with contextlib.suppress(FileNotFoundError):
            return any(".db" in os.readlink(fd.path) for fd in os.scandir(f"/proc/{pid}/fd"))

    return list(filter(has_database, children_of(daemon.server.host_pid)))


def test_an_idle_writer_ends_and_comes_back(standalone):
    ids = turn_over(standalone, 3)
    wait_for_rows(standalone, 3)
    wait_until(lambda: not writers(standalone), "the writer to end")
    ids = turn_over(standalone, 3) + ids
    wait_for_rows(standalone, 6)
    assert listed(standalone) == ids and standalone.feature("history")["state"] == "ok"


def test_a_hung_database_costs_no_request_and_no_record(node, standalone):
    ids = turn_over(standalone, 3)
    wait_for_rows(standalone, 3)
    (writer,) = writers(standalone)
    os.kill(writer, signal.SIGSTOP)
    ids = turn_over(standalone, 1500) + ids
    wait_until(lambda: standalone.feature("history")["state"] == "failing")
    reply = standalone.call("History", limit=1502)
    assert [family["id"] for family in reply["families"]] == ids[:1500]
    assert "does not respond" in reply["incomplete"]
    os.kill(writer, signal.SIGCONT)
    wait_for_rows(standalone, len(ids))
    assert listed(standalone, limit=9999) == ids


def test_a_database_of_format_1_opens(node):
    daemon = node.daemon(history_age="36500d")
    shutil.copy(SOURCE / "tests/system/history-format-1.db", database(daemon))
    record = Procctl(node, daemon.start()).json("show", "12.3")
    assert (record["user"], record["root_exit_code"], record["request_cpus"]) == ("alice", 3, 2)
    assert record["series"][0]["processes"] >= 1
