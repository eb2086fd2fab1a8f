"""A state file that is torn, damaged, newer or not to be trusted."""

import os
import random
import re
import signal
import stat
import struct
import zlib

import pytest

from harness import NOBODY, wait_until
from system.support import assert_untouched, nesting, new_family, pids, wait_for_log


def set_aside(daemon):
    return [path for path in daemon.directory.glob("pipe.state?*") if path.is_file()]


def test_file_is_private(daemon):
    new_family(daemon)
    found = daemon.state_path.lstat()
    assert (found.st_mode, found.st_uid) == (stat.S_IFREG | 0o600, daemon.uid)


def test_torn_tail_loses_only_the_tail(daemon):
    kept = new_family(daemon)
    start = daemon.state_path.stat().st_size
    torn = new_family(daemon)
    daemon.stop(signal.SIGKILL)
    whole = daemon.state_path.read_bytes()
    for size in [*range(start, len(whole), 29), len(whole) - 1]:
        daemon.state_path.write_bytes(whole[:size])
        assert pids(kept) <= nesting(daemon.start()).keys() <= pids(kept, torn)
        assert daemon.stock.members(kept.pid) == {kept.pid}
        # What is appended after a tear must be found again.
        later = new_family(daemon)
        assert later.pid in nesting(daemon.restart())
        later.kill()
        daemon.stop(signal.SIGKILL)
    assert set_aside(daemon) == []


def test_any_flipped_bit_is_noticed(daemon):
    roots = [new_family(daemon) for _ in range(5)]
    daemon.stop(signal.SIGKILL)
    whole = daemon.state_path.read_bytes()
    generator = random.Random(1)
    for place in [0, *generator.sample(range(len(whole) // 2), 15)]:
        damaged = bytearray(whole)
        damaged[place] ^= 1 << generator.randrange(8)
        daemon.state_path.write_bytes(damaged)
        daemon.log_path.write_text("")
        assert nesting(daemon.start()).keys() <= pids(*roots)
        assert damaged in [path.read_bytes() for path in set_aside(daemon)], f"byte {place}"
        wait_for_log(daemon, "aside")
        daemon.stop(signal.SIGKILL)
    for root in roots:
        assert_untouched(root)


def test_file_of_a_later_release_is_set_aside(node):
    daemon = node.start(marks=False)
    new_family(daemon)
    daemon.stop()
    newer = bytearray(daemon.state_path.read_bytes())
    struct.pack_into("<I", newer, 12, 1000)
    struct.pack_into("<I", newer, 52, zlib.crc32(newer[:52]))
    daemon.state_path.write_bytes(newer)
    assert nesting(daemon.start()) == {}
    assert [path.read_bytes() for path in set_aside(daemon)] == [newer]
    wait_until(lambda: re.search("newer|later", daemon.log), "the reason in the log")


def test_second_damaged_file_does_not_overwrite_the_first(daemon):
    contents = [b"first nonsense" * 10, b"second nonsense" * 10]
    for content in contents:
        daemon.stop()
        daemon.state_path.write_bytes(content)
        daemon.start().stock.snapshot()
    assert sorted(path.read_bytes() for path in set_aside(daemon)) == contents


def test_empty_file_is_a_fresh_start(daemon):
    daemon.stop()
    daemon.state_path.write_bytes(b"")
    root = new_family(daemon.start())
    assert nesting(daemon.restart()).keys() == {root.pid}


def as_link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


def as_special(make):
    return lambda path: path.unlink() or make(path)


@pytest.mark.parametrize(
    "spoil",
    [
        pytest.param(lambda path: path.chmod(0o620), id="group-writable"),
        pytest.param(lambda path: path.chmod(0o602), id="world-writable"),
        pytest.param(lambda path: os.chown(path, NOBODY, -1), id="foreign", marks=pytest.mark.root),
        pytest.param(as_link, id="link"),
        pytest.param(as_special(os.mkfifo), id="pipe"),
        pytest.param(as_special(os.mkdir), id="directory"),
    ],
)
def test_file_that_others_could_have_written_is_not_believed(node, spoil):
    daemon = node.start(marks=False)
    new_family(daemon)
    daemon.stop(signal.SIGKILL)
    content = daemon.state_path.read_bytes()
    spoil(daemon.state_path)
    assert nesting(daemon.start()) == {}
    wait_for_log(daemon, "aside")
    root = new_family(daemon)
    assert nesting(daemon.restart()).keys() == {root.pid}
    if spoil is as_link:
        assert (daemon.directory / "elsewhere").read_bytes() == content
