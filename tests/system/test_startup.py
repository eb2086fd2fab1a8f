"""HTCondor's options, the start-up handshake and the daemon's privileges."""

import fcntl
import os
import re
import select
import stat
from pathlib import Path

import pytest

from harness import NOBODY, StartError, Status, proc_status, wait_until
from harness.stock import ints
from system.support import (
    ABSENT_PID,
    assert_untouched,
    helper,
    new_family,
    open_files,
    refused,
    run_procd,
)

CAPABILITIES = {"chown": 0, "dac_override": 1, "dac_read_search": 2, "kill": 5, "setgid": 6}
CAPABILITIES |= {"setuid": 7, "net_admin": 12, "sys_ptrace": 19, "sys_nice": 23, "perfmon": 38}


def test_help_and_version(node):
    text = run_procd(node, "--help")
    assert text.returncode == 0
    for option in ("-A", "-L", "-R", "-S", "-D", "-C", "-G", "-I", "-E", "-P", "--socket"):
        assert option in text.stdout
    assert re.fullmatch(r"procd \d+\.\d+\.\d+\n", run_procd(node, "--version").stdout)


def test_pipes_and_socket_are_ready_when_stderr_closes(node, mode):
    daemon = node.start("-R", 1000000, "-S", 60, **mode)
    for path in (daemon.address, f"{daemon.address}.watchdog"):
        found = os.lstat(path)
        assert (found.st_mode, found.st_uid) == (stat.S_IFIFO | 0o600, daemon.uid)
    assert daemon.status()["master_pid"] == daemon.master.pid
    top = daemon.stock.dump()[0]
    assert top[:3] == (0, daemon.master.pid, daemon.master.pid)


@pytest.mark.root
def test_pipes_belong_to_the_client_user(node):
    daemon = node.start("-C", NOBODY)
    assert os.stat(daemon.address).st_uid == NOBODY
    assert os.stat(f"{daemon.address}.watchdog").st_uid == NOBODY
    root = new_family(daemon)
    daemon.restart()
    assert daemon.stock.usage(root.pid).num_procs == 1


def test_unprivileged_daemon_cannot_serve_another_user(node):
    with pytest.raises(StartError, match="-C|uid|user"):
        node.start("-C", 4321, uid=NOBODY if os.geteuid() == 0 else None)


@pytest.mark.parametrize("standalone", [False, True], ids=["htcondor", "standalone"])
def test_inherited_descriptors_are_closed(node, standalone):
    daemon = node.daemon(standalone=standalone)
    leaked = node.directory / "leaked"
    for fd in (40, 900):
        daemon.master.do("output", fd, leaked)
    assert str(leaked) not in open_files(daemon.start())


def test_standard_streams_lead_nowhere(daemon):
    for fd in (0, 1, 2):
        assert os.readlink(f"/proc/{daemon.pid}/fd/{fd}") == os.devnull


@pytest.mark.parametrize(
    "arguments",
    [
        ("-S", -1),
        ("-S", "60s"),
        ("-Snapshots", 5),
        ("-R", 0),
        ("-R", -5),
        ("-R", "10 Mb"),
        ("-G", 0, 0),
        ("-E", "-G", 900, 900),
        ("-I", "/bin/killer", "/bin/glexec", 3, 5),
    ],
    ids=str,
)
def test_what_the_stock_daemon_accepts(node, arguments):
    daemon = node.start(*arguments, dialect="A")
    assert daemon.connect_stock("A").dump()[0].root == daemon.master.pid


@pytest.mark.parametrize(
    "arguments",
    [
        ("-S", -2),
        ("-S",),
        ("-G", 9, 8),
        ("-G", 9),
        ("-I", "a", "b"),
        ("-P", 0),
        ("-P", 1),
        ("-P", ABSENT_PID),
        ("-Z",),
        ("--no-such-flag",),
        ("stray",),
    ],
    ids=str,
)
def test_bad_option_is_named_within_the_bytes_that_the_master_logs(node, arguments):
    daemon = node.daemon(*arguments)
    with pytest.raises(StartError) as error:
        daemon.start()
    assert any(str(word) in str(error.value)[:80] for word in arguments)
    assert daemon.process.returncode == 1


def test_address_in_a_missing_directory(node):
    with pytest.raises(StartError, match="No such file"):
        node.start("-A", node.directory / "absent/pipe")


def test_relative_address(node):
    daemon = node.start("-A", "pipe")
    assert daemon.stock.dump()[0].root == daemon.master.pid


def test_address_too_long_for_a_socket_still_serves_the_pipes(node):
    directory = node.make_directory() / ("d" * 120)
    directory.mkdir()
    daemon = node.start(directory=directory)
    assert daemon.stock.usage(new_family(daemon).pid).num_procs == 1


def test_debug_option_waits_before_anything_else(node):
    daemon = node.daemon("-D")
    process = daemon.master.fork()
    process.exec(daemon.argv, daemon.env)
    with pytest.raises(AssertionError, match="waited"):
        wait_until(lambda: daemon.address.exists() or not process.alive, timeout=0.5)
    process.kill()


def test_chosen_root_is_the_root_family_and_may_die(node, mode):
    master = node.daemon(**mode).master
    chosen = master.fork()
    earlier = chosen.fork()
    daemon = node.start("-P", chosen.pid, **mode, master=master)
    assert daemon.stock.members() == {chosen.pid, earlier.pid}
    assert daemon.stock.dump()[0][:3] == (0, chosen.pid, 0)
    with refused(Status.PROCESS_NOT_FAMILY):
        daemon.stock.register(master.fork().pid)
    chosen.exit()
    daemon.stock.kill(0)
    earlier.wait()
    assert daemon.stock.members() == set()
    assert_untouched(master)


def test_processes_older_than_the_daemon_are_found(node, mode):
    daemon = node.daemon(**mode)
    child = daemon.spawn()
    grandchild = child.fork()
    sibling = child.fork()
    daemon.start().stock.register(grandchild.pid)
    assert {child.pid, sibling.pid} <= daemon.stock.members()


@pytest.mark.root
def test_only_needed_capabilities_are_kept(daemon):
    allowed = sum(1 << bit for bit in CAPABILITIES.values())
    new_family(daemon)
    daemon.stock.dump()
    helper(daemon, "procd-worker")
    for pid in (daemon.server.host_pid, *daemon.helpers()):
        status = proc_status(pid)
        for kind in ("CapPrm", "CapEff", "CapInh", "CapAmb"):
            assert int(status[kind], 16) & ~allowed == 0, (status["Name"], kind)


@pytest.mark.root
def test_reduced_capabilities_reach_another_users_job(node):
    daemon = node.start(env={"_condor_USE_PSS": "TRUE"})
    root = new_family(daemon, uid=NOBODY)
    root.do("dumpable 0")
    assert daemon.stock.usage(root.pid).total_pss > 0
    daemon.stock.kill(root.pid)
    assert root.wait() == -9


def session_niceness(pid):
    return int(Path(f"/proc/{pid}/autogroup").read_text().split()[-1])


@pytest.mark.root
@pytest.mark.parametrize("standalone", [False, True])
def test_daemon_takes_priority_for_itself_alone(node, standalone):
    os.setpriority(os.PRIO_PROCESS, node.keeper.pid, 0)
    daemon = node.start(standalone=standalone)
    assert os.getpriority(os.PRIO_PROCESS, daemon.server.host_pid) == -10
    if Path("/proc/self/autogroup").exists():
        assert session_niceness(daemon.server.host_pid) == (0 if standalone else -10)
        assert session_niceness(node.keeper.pid) == 0


@pytest.mark.root
def test_daemon_hurries_only_while_requests_queue_up(node):
    def niceness():
        return os.getpriority(os.PRIO_PROCESS, daemon.server.host_pid)

    def hurried_by_a_crowd():
        with daemon.server.paused():
            os.write(fifo, 20 * daemon.stock.encode("usage", ints(0)))
        return niceness() == -20

    os.setpriority(os.PRIO_PROCESS, node.keeper.pid, 0)
    daemon = node.start()
    fifo = os.open(daemon.address, os.O_WRONLY)
    node.cleanup.callback(os.close, fifo)
    wait_until(hurried_by_a_crowd)
    wait_until(lambda: niceness() == -10)


def test_daemon_keeps_a_niceness_that_it_was_given(node):
    os.setpriority(os.PRIO_PROCESS, node.keeper.pid, 19)
    daemon = node.start()
    assert os.getpriority(os.PRIO_PROCESS, daemon.server.host_pid) == 19
    assert os.getsid(daemon.server.host_pid) == os.getsid(daemon.master.pid)


def test_request_fifo_holds_the_markers_of_128_starters(daemon):
    fifo = os.open(daemon.address, os.O_WRONLY | os.O_NONBLOCK)
    size = fcntl.fcntl(fifo, fcntl.F_GETPIPE_SZ)
    os.close(fifo)
    assert size >= 128 * select.PIPE_BUF


def test_helpers_hold_none_of_the_clients_descriptors(daemon):
    daemon.connect().call("Ping")
    daemon.stock.dump()
    helper(daemon, "procd-worker")

    def held():
        paths = [
            f"/proc/{p}/fd/{fd}" for p in daemon.helpers() for fd in os.listdir(f"/proc/{p}/fd")
        ]
        return {os.path.realpath(path) for path in paths}

    forbidden = {f"{daemon.address}{suffix}" for suffix in ("", ".watchdog", ".lock")}
    wait_until(lambda: not held() & forbidden)


@pytest.mark.root
@pytest.mark.parametrize("flag", [0x20000000, 0x40000000], ids=["pid", "network"])
def test_events_are_off_in_a_namespace_and_status_says_why(node, flag):
    # While this one listens, the kernel sends events, with the host's pids, to any listener.
    node.start(events="on")
    inside = node.keeper.fork_namespace() if flag == 0x20000000 else node.keeper.fork()
    inside.do("unshare", flag & ~0x20000000)
    daemon = node.start(master=inside.fork())
    assert daemon.status()["tracking"] == "polling"
    feature = daemon.feature("events")
    assert feature["state"] == "off"
    assert re.search("namespace|container", feature["detail"])
    with pytest.raises(StartError, match="events"):
        node.start(master=inside.fork(), events="on")
