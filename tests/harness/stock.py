"""A client of HTCondor's pipe protocol that is as strict as HTCondor's own."""

import collections
import contextlib
import enum
import itertools
import os
import struct

from .base import ready

Status = enum.IntEnum(
    "Status",
    "SUCCESS BAD_ROOT_PID BAD_WATCHER_PID BAD_SNAPSHOT_INTERVAL ALREADY_REGISTERED "
    "FAMILY_NOT_FOUND PROCESS_NOT_FOUND PROCESS_NOT_FAMILY UNREGISTER_ROOT BAD_ENVIRONMENT_INFO "
    "BAD_LOGIN_INFO BAD_GLEXEC_INFO NO_GROUP_ID_AVAILABLE NO_GLEXEC NO_CGROUP_ID_AVAILABLE",
    start=0,
)
OLD_COMMANDS = [
    *("register", "environment", "login", "allocated_gid", "associated_gid", "glexec", "signal"),
    *("suspend", "continue", "kill", "usage", "unregister", "snapshot", "dump", "quit", "cgroup"),
]
NEW_COMMANDS = [name for name in OLD_COMMANDS if name != "glexec"]

# Sizes are in KiB and times in whole seconds. A dialect that lacks a field gives None.
Usage = collections.namedtuple(
    "Usage",
    "user_cpu sys_cpu percent_cpu max_image total_image total_rss total_pss pss_available "
    "num_procs block_reads block_writes block_read_bytes block_write_bytes io_wait instructions",
    defaults=(None, None),
)
Family = collections.namedtuple("Family", "parent root watcher processes")
Process = collections.namedtuple("Process", "pid ppid birthday user_cpu sys_cpu")

_serials = itertools.count()


class StockError(Exception):
    """A reply whose status is not SUCCESS."""

    def __init__(self, status):
        self.status = Status(status)
        super().__init__(self.status.name)


class CommunicationError(Exception):
    """What makes HTCondor recover: a readable watchdog, a failed write or a short read."""


def ints(*values):
    return struct.pack(f"<{len(values)}i", *values)


def marker_block(markers, dialect="E"):
    slot = struct.Struct("<B73s" if dialect == "E" else "<i73s3x")
    used = b"".join(slot.pack(1, marker.encode()) for marker in markers)
    return ints(32) + used.ljust(32 * slot.size, b"\0")


class StockClient:
    """Families are named by their root's pid. Unlike HTCondor it gives up at the deadline."""

    def __init__(self, address, dialect="E"):
        self.address = address
        self.dialect = dialect
        self.commands = OLD_COMMANDS if dialect in "ABC" else NEW_COMMANDS
        self.serial = next(_serials)
        self.reply_path = f"{address}.{os.getpid()}.{self.serial}"
        self.reply = None
        self.watchdog = os.open(f"{address}.watchdog", os.O_RDONLY | os.O_NONBLOCK)
        self.pipe = os.open(address, os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(self.pipe, True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close_reply()
        os.close(self.pipe)
        os.close(self.watchdog)

    def encode(self, command, arguments=b""):
        """A whole request; command is a name or a number."""
        number = self.commands.index(command) if isinstance(command, str) else command
        return ints(os.getpid(), self.serial, number) + arguments

    def open_reply(self):
        self.close_reply()
        os.mkfifo(self.reply_path, 0o600)
        # HTCondor's clients run as the user who owns the request pipe.
        os.chown(self.reply_path, os.fstat(self.pipe).st_uid, -1)
        self.reply = os.open(self.reply_path, os.O_RDWR)

    def close_reply(self):
        if self.reply is not None:
            os.close(self.reply)
            self.reply = None
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.reply_path)

    def write(self, data):
        found = ready([self.watchdog], [self.pipe])
        assert found, "the daemon does not read its pipe"
        if self.watchdog in found:
            raise CommunicationError("the watchdog is readable")
        try:
            os.write(self.pipe, data)
        except BrokenPipeError as error:
            raise CommunicationError("the pipe has no reader") from error

    def read(self, layout):
        """One piece of the reply, in one read."""
        found = ready([self.reply, self.watchdog])
        assert found, "no reply: an HTCondor daemon would hang here"
        if self.reply not in found:
            raise CommunicationError("the watchdog is readable")
        data = os.read(self.reply, struct.calcsize(layout))
        if len(data) < struct.calcsize(layout):
            raise CommunicationError(f"short read of {len(data)} bytes")
        return struct.unpack(layout, data)

    def send(self, command, arguments=b""):
        """The first half of a request."""
        self.open_reply()
        self.write(self.encode(command, arguments))

    def receive(self, read_rest=lambda: None):
        """The second half."""
        try:
            (status,) = self.read("<i")
            if status:
                raise StockError(status)
            return read_rest()
        finally:
            self.close_reply()

    def request(self, command, arguments=b"", read_rest=lambda: None):
        self.send(command, arguments)
        return self.receive(read_rest)

    def read_usage(self):
        tail = {"A": "", "B": "d"}.get(self.dialect, "qd")
        fields = self.read("<qqdQQQQ?3xiqqqq" + tail)
        return Usage(*fields[:13], *reversed(fields[13:]))

    def read_dump(self):
        families = []
        for _ in range(self.read("<i")[0]):
            parent, root, watcher, count = (self.read("<i")[0] for _ in range(4))
            processes = [Process(*self.read("<iiQqq")) for _ in range(count)]
            families.append(Family(parent, root, watcher, processes))
        return families

    def register(self, root, watcher=0, interval=15):
        self.request("register", ints(root, watcher, interval))

    def track_environment(self, family, markers):
        block = marker_block(markers, self.dialect)
        self.request("environment", ints(family, len(block)) + block)

    def track_login(self, family, name):
        self.request("login", ints(family, len(name) + 1) + name.encode() + b"\0")

    def allocate_gid(self, family):
        return self.request("allocated_gid", ints(family), lambda: self.read("<I")[0])

    def associate_gid(self, family, gid):
        self.request("associated_gid", struct.pack("<iI", family, gid))

    def use_glexec(self, family, proxy):
        self.request("glexec", ints(family, len(proxy) + 1) + proxy.encode() + b"\0")

    def track_cgroup(self, family, name):
        self.request("cgroup", struct.pack("<iQ", family, len(name)) + name.encode())

    def signal(self, family, number):
        self.request("signal", ints(family, number))

    def suspend(self, family):
        self.request("suspend", ints(family))

    def resume(self, family):
        self.request("continue", ints(family))

    def kill(self, family):
        self.request("kill", ints(family))

    def usage(self, family=0):
        return self.request("usage", ints(family), self.read_usage)

    def unregister(self, family):
        self.request("unregister", ints(family))

    def snapshot(self):
        self.request("snapshot")

    def dump(self, family=0):
        return self.request("dump", ints(family), self.read_dump)

    def quit(self):
        self.request("quit")

    def members(self, family=0):
        """The pids in a family itself, after a snapshot."""
        self.snapshot()
        return {process.pid for process in self.dump(family)[0].processes}
