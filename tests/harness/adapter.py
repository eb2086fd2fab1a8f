"""A job that plays one of HTCondor's daemons, with the adapter loaded."""

import copy
import io
import struct

from .base import program
from .job import JOB
from .stock import NEW_COMMANDS, StockClient, ints

ADAPTER = "adapter/.libs/libprocd-condor.so"


class Starter(StockClient):
    """A child of parent, which makes the requests of a StockClient itself."""

    def __init__(self, daemon, parent=None, name="condor_starter", others=()):
        self.dialect, self.commands = "E", NEW_COMMANDS
        self.address = daemon.address
        directory = daemon.node.make_directory()
        self.reply_file = directory / "reply"
        self.reply_file.touch()
        self.reply_file.chmod(0o666)
        (directory / name).symlink_to(program(JOB))
        self.process = parent.fork() if parent else daemon.spawn()
        preload = ":".join(map(str, [*others, program(ADAPTER)]))
        self.process.set_environment({"LD_PRELOAD": preload}, directory / name)
        self.sender = self.process
        self.connect()

    @property
    def pid(self):
        return self.process.pid

    def connect(self):
        self.process.do("ignore 13 open-pipes", self.address)

    def send(self, command, arguments=b""):
        request = ints(self.pid, 0, self.commands.index(command)) + arguments
        self.sender.start("request", request.hex(), self.reply_file)

    def receive(self, read_rest=lambda: None):
        self.sender.result()
        self.reply = io.BytesIO(self.reply_file.read_bytes())
        return super().receive(read_rest)

    def read(self, layout):
        return struct.unpack(layout, self.reply.read(struct.calcsize(layout)))

    def close_reply(self):
        pass

    def start_job(self, uid=None):
        """As in HTCondor, the child registers itself, and then becomes the job."""
        child = copy.copy(self)
        root = child.sender = self.process.fork()
        child.register(root.pid, self.pid)
        if uid is not None:
            root.do(f"group 0 user {uid}")
        root.set_environment({})
        return root
