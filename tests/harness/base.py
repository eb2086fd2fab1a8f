"""Where things are, what a test needs, and how to wait."""

import atexit
import contextlib
import functools
import os
import select
import shutil
import tempfile
import time
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PROCD_BUILD", SOURCE / "build")).resolve()
IN_GUEST = "PROCD_TEST_LAYOUT" in os.environ
# Seconds after which a wait fails. Only a broken test ever waits this long.
DEADLINE = 120 if IN_GUEST else 30
NOBODY = 65534
MIB = 1 << 20


def need(condition, reason):
    """Skip the test, saying why, unless the condition holds."""
    if not condition:
        pytest.skip(reason)


def need_root():
    need(os.geteuid() == 0, "needs root")


def condor_directory(suite):
    """Where condor-fetch has unpacked the HTCondor of a Debian suite."""
    path = Path(os.environ.get("PROCD_TEST_CACHE", "/var/cache/procd-tests")) / f"condor-{suite}"
    need(path.is_dir(), f"needs HTCondor in {path} (scripts/test fetches it)")
    return path


def short_directory():
    """A new directory that every user can enter, with room for a socket's name."""
    path = Path(tempfile.mkdtemp(prefix="pd", dir="/tmp"))
    path.chmod(0o755)
    return path


@functools.cache
def program(name):
    """A copy that every user can run of a program in the build tree, such as procd/procd."""
    directory = short_directory()
    atexit.register(shutil.rmtree, directory)
    copy = Path(shutil.copy(BUILD / name, directory))
    copy.chmod(0o755)
    return copy


def wait_until(condition, what=None, timeout=DEADLINE):
    """Call condition until it gives something true, and return that."""
    __tracebackhide__ = True
    end = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > end:
            raise AssertionError(f"waited {timeout} s for {what or 'a condition'}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return result


def ready(readers, writers=(), timeout=DEADLINE):
    """Those of the descriptors that are ready or hung up; select() stops at 1023."""
    poller = select.poll()
    for fd in readers:
        poller.register(fd, select.POLLIN)
    for fd in writers:
        poller.register(fd, select.POLLOUT)
    return {fd for fd, _ in poller.poll(timeout * 1000)}


@contextlib.contextmanager
def as_user(uid):
    """Act as another user meanwhile; None changes nothing."""
    if uid in (None, os.geteuid()):
        yield
        return
    need_root()
    gid = os.getegid()
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(gid)


def proc_status(pid):
    """The fields of /proc/PID/status, which never blocks; empty if the process is gone."""
    try:
        text = Path(f"/proc/{pid}/status").read_bytes().decode(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return {}
    fields = (line.partition(":") for line in text.split("\n"))
    return {name: value.strip() for name, _, value in fields}


def children_of(pid):
    """The living children of a process, as {pid: command name}."""
    found = {}
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            found |= {int(child): proc_status(child) for child in listing.read_text().split()}
    return {child: s["Name"] for child, s in found.items() if s and s["State"][0] not in "ZX"}
