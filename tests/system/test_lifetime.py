"""How the daemon ends, and who may hold an address."""

import os
import signal
import time

import pytest

from harness import CommunicationError, StartError, StockClient, proc_status, wait_until
from harness.base import ready
from system.support import NEVER, assert_untouched, helper, is_running, new_family


def test_quit_replies_cleans_up_and_kills_nothing(node, mode):
    daemon = node.start(**mode)
    root = new_family(daemon)
    daemon.stock.quit()
    assert daemon.process.wait() == 0
    assert set(os.listdir(daemon.directory)) <= {"log", "pipe.lock"}
    assert_untouched(root)


@pytest.mark.parametrize("reaped", [True, False], ids=["reaped", "zombie"])
def test_ends_with_its_master_without_polling(node, mode, reaped):
    parent = node.daemon(**mode).master
    daemon = node.start("-S", -1, **mode, master=parent.fork(), poll_interval=NEVER)
    root = new_family(daemon)
    daemon.stock.dump()
    helpers = daemon.helpers()
    daemon.master.signal(signal.SIGKILL)
    if reaped:
        daemon.master.wait()
    assert ready([daemon.process.pidfd], timeout=5)
    wait_until(lambda: not any(map(is_running, helpers)), "the helpers to end")
    assert_untouched(root)


def test_clients_see_a_death_even_if_the_helpers_are_stopped(daemon):
    daemon.stock.dump()
    # A helper takes its name once it has closed the daemon's descriptors.
    wait_until(lambda: "procd" not in daemon.helpers().values())
    handles = [os.pidfd_open(pid) for pid in daemon.helpers()]
    for handle in handles:
        signal.pidfd_send_signal(handle, signal.SIGSTOP)
    daemon.stop(signal.SIGKILL)
    with pytest.raises(CommunicationError):
        daemon.stock.snapshot()
    for handle in handles:
        if not ready([handle], timeout=0.05):
            signal.pidfd_send_signal(handle, signal.SIGCONT)
        os.close(handle)


@pytest.mark.parametrize("name", ["procd-worker", "procd-log"])
def test_a_killed_helper_is_replaced(daemon, name):
    daemon.stock.dump()
    helper(daemon, name)
    victims = [pid for pid, command in daemon.helpers().items() if command == name]
    for victim in victims:
        os.kill(victim, signal.SIGKILL)
    wait_until(lambda: not any(map(proc_status, victims)), "them to be reaped")
    root = new_family(daemon)
    assert daemon.stock.dump(root.pid)[0].processes[0].birthday > 0
    assert helper(daemon, name) not in victims


@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGHUP], ids=lambda n: n.name)
def test_signal_that_must_not_end_it(daemon, number):
    daemon.process.signal(number)
    assert daemon.stock.dump()[0].root == daemon.master.pid


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
def test_newcomers_from_other_masters_exit_and_name_the_holder(node, stopped):
    holder = node.start(hang_timeout=0)
    root = new_family(holder)
    if stopped:
        holder.server.stop()
    for _ in range(9):
        with pytest.raises(StartError) as error:
            node.start(directory=holder.directory)
        assert str(holder.pid) in str(error.value)[:80]
    holder.server.signal(signal.SIGCONT)
    assert holder.connect_stock().usage(root.pid).num_procs == 1
    assert holder.status()["pid"] == holder.pid


def test_of_ten_started_together_one_serves(node):
    directory = node.make_directory()
    daemons = [node.daemon(directory=directory) for _ in range(10)]
    processes = [daemon.master.fork() for daemon in daemons]
    for daemon, process in zip(daemons, processes, strict=True):
        settings = [word for pair in daemon.env.items() for word in ("setenv", *pair)]
        process.start("output 2", os.devnull, *settings, "exec", *daemon.argv)
    wait_until(lambda: sum(process.alive for process in processes) <= 1, "nine to give up")
    (winner,) = (process for process in processes if process.alive)
    wait_until(daemons[0].socket.exists)
    assert daemons[0].status()["pid"] == winner.pid
    assert daemons[0].stock.dump()[0].root == winner.parent.pid
    daemons[0].stock.quit()
    assert winner.wait() == 0


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
def test_newcomer_replaces_a_holder_with_the_same_master(node, mode, stopped):
    daemon = node.start(**mode, hang_timeout=0)
    root = new_family(daemon)
    old = daemon.process
    if stopped:
        old.stop()
    daemon.start()
    old.wait()
    assert daemon.connect_stock().usage(root.pid).num_procs == 1
    assert daemon.status()["pid"] == daemon.pid


def test_newcomer_replaces_a_holder_whose_master_is_dead(node):
    old = node.start(hang_timeout=0)
    old.server.stop()
    old.master.kill()
    new = node.start(directory=old.directory)
    old.process.wait()
    assert new.stock.dump()[0].root == new.master.pid


def test_stale_lock_that_names_a_stranger_harms_nobody(node):
    daemon = node.daemon()
    bystander = daemon.spawn()
    (daemon.directory / "pipe.lock").write_text(f"{bystander.pid} {daemon.master.pid}\n")
    daemon.start().stock.snapshot()
    assert_untouched(bystander)


@pytest.mark.parametrize("name", ["pipe", "pipe.watchdog", "pipe.sock"])
@pytest.mark.parametrize("kind", ["file", "link"])
def test_leftover_in_the_way_is_replaced_and_not_followed(node, name, kind):
    daemon = node.daemon()
    precious = node.directory / "precious"
    precious.write_text("kept")
    before = precious.stat()
    (os.symlink if kind == "link" else os.link)(precious, daemon.directory / name)
    assert daemon.start().stock.dump()[0].root == daemon.master.pid
    after = precious.stat()
    assert (precious.read_text(), after.st_mode) == ("kept", before.st_mode)


def reachable(daemon):
    try:
        with StockClient(daemon.address) as client:
            return client.dump()[0].root == daemon.master.pid
    except (OSError, CommunicationError):
        return False


@pytest.mark.parametrize("name", ["pipe", "pipe.watchdog"])
def test_removed_pipe_is_made_again_or_ends_the_daemon(node, name):
    daemon = node.start("-S", 60)
    (daemon.directory / name).unlink()
    wait_until(lambda: not daemon.process.alive or reachable(daemon))
    if not daemon.process.alive:
        assert daemon.process.wait() == 1


def test_holder_that_lost_its_files_leaves_a_successors_alone(node):
    old = node.start(hang_timeout=0)
    new_family(old)
    with old.server.paused():
        for path in old.directory.glob("pipe*"):
            path.unlink()
        new = node.start(directory=old.directory)
        root = new_family(new)
    assert old.process.wait() == 1
    assert reachable(new)
    assert new.status()["pid"] == new.pid
    assert new.restart().stock.usage(root.pid).num_procs == 1


def test_files_are_kept_fresh_for_cleaners_of_temporary_files(node):
    daemon = node.start("-S", 1)
    new_family(daemon)
    paths = list(daemon.directory.glob("pipe*"))
    for path in paths:
        os.utime(path, (0, 0))
    recent = time.time() - 3600
    wait_until(lambda: all(path.stat().st_mtime > recent for path in paths), "fresh times")
